//! LMDB, through heed: a writable map, no sync while loading, and one read transaction a round.
//! Read-ahead is off when reads reach the disk.
#![allow(unsafe_code)]

use std::mem::transmute;
use std::ops::Bound;
use std::path::Path;

use anyhow::Result;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, RoTxn, WithTls};

use super::{Engine, Pair, Reader};
use crate::plan::{Contender, Setup};

/// An open LMDB environment.
pub struct Lmdb {
    /// It lives no longer than `env`, whatever its type says.
    pub table: Database<'static, Bytes, Bytes>,
    pub env: Env,
}

impl Engine for Lmdb {
    fn open(dir: &Path, _: Contender, setup: &Setup) -> Result<Self> {
        let mut options = EnvOpenOptions::new();
        options.map_size((setup.ample_bytes() * 4).next_power_of_two());
        let mut flags = EnvFlags::empty();
        flags.set(EnvFlags::NO_SYNC | EnvFlags::WRITE_MAP, !setup.synced);
        flags.set(EnvFlags::NO_READ_AHEAD, setup.cold);
        // SAFETY: only this process opens the directory, and only once. These flags risk the data
        // if the machine fails, and the data can be loaded again.
        let env = unsafe { options.flags(flags).open(dir)? };
        let created = env.create_databases_and_commit(env.write_txn()?, |opener, txn| {
            heed::Result::Ok(CommitOrAbort::<_, ()>::Commit(opener.create_database(txn, None)?))
        })?;
        type Table<'env> = Database<'env, Bytes, Bytes>;
        // SAFETY: only the lifetime changes. A table is a number that is valid while its
        // environment is open, and it is used only through this struct, which owns that.
        let table = unsafe { transmute::<Table<'_>, Table<'static>>(created.unwrap_commit()) };
        Ok(Lmdb { table, env })
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(Transaction { txn: self.env.read_txn()?, table: self.table })
    }

    fn write_batch<'a>(&self, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
        let mut txn = self.env.write_txn()?;
        for (key, value) in pairs {
            self.table.put(&mut txn, key, value)?;
        }
        Ok(txn.commit()?)
    }

    fn remove_range(&self, low: &[u8], high: &[u8]) -> Result<()> {
        let mut txn = self.env.write_txn()?;
        self.table.delete_range(&mut txn, &(Bound::Included(low), Bound::Excluded(high)))?;
        Ok(txn.commit()?)
    }
}

struct Transaction<'a> {
    txn: RoTxn<'a, WithTls>,
    table: Database<'a, Bytes, Bytes>,
}

impl Reader for Transaction<'_> {
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        found(self.table.get(&self.txn, key)?);
        Ok(())
    }

    fn scan(&mut self, start: &[u8], limit: usize, mut visit: impl FnMut(Pair)) -> Result<()> {
        let range = (Bound::Included(start), Bound::Unbounded);
        for entry in self.table.range(&self.txn, &range)?.take(limit) {
            let (key, value) = entry?;
            visit((key, value));
        }
        Ok(())
    }

    fn scan_range(&mut self, low: &[u8], high: &[u8], mut visit: impl FnMut(Pair)) -> Result<()> {
        for entry in self.table.range(&self.txn, &(Bound::Included(low), Bound::Excluded(high)))? {
            visit(entry?);
        }
        Ok(())
    }

    fn last_before(&mut self, end: &[u8], visit: impl FnOnce(Pair)) -> Result<()> {
        if let Some(entry) = self.table.get_lower_than(&self.txn, end)? {
            visit(entry);
        }
        Ok(())
    }
}
