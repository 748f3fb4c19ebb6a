//! redb: a cache that holds the data, no sync while loading, and one read transaction a round.

use std::path::Path;

use anyhow::Result;
use redb::{
    Database, Durability, ReadOnlyTable, ReadableDatabase, ReadableTable, Table, TableDefinition,
};

use super::{Engine, Pair, Reader};
use crate::plan::{Contender, Setup};

type Bytes = &'static [u8];
pub const TABLE: TableDefinition<Bytes, Bytes> = TableDefinition::new("bench");

/// An open redb database.
pub struct Redb(pub Database);

impl Redb {
    fn commit(&self, change: impl FnOnce(&mut Table<Bytes, Bytes>) -> redb::Result) -> Result<()> {
        let mut txn = self.0.begin_write()?;
        txn.set_durability(Durability::None)?;
        change(&mut txn.open_table(TABLE)?)?;
        Ok(txn.commit()?)
    }
}

impl Engine for Redb {
    fn open(dir: &Path, _: Contender, setup: &Setup) -> Result<Self> {
        // Random inserts leave a B-tree's pages about two thirds full, so it needs more cache.
        let cache_bytes = setup.cache_bytes() * 2;
        Ok(Redb(Database::builder().set_cache_size(cache_bytes).create(dir.join("data.redb"))?))
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(self.0.begin_read()?.open_table(TABLE)?)
    }

    fn write_batch<'a>(&self, mut pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
        self.commit(|table| pairs.try_for_each(|(key, value)| table.insert(key, value).map(drop)))
    }

    /// Commits that are not durable may stay in redb's cache, where the disk figures miss them.
    fn write_out(&self) -> Result<()> {
        Ok(self.0.begin_write()?.commit()?)
    }

    fn remove_range(&self, low: &[u8], high: &[u8]) -> Result<()> {
        self.commit(|table| table.retain_in(low..high, |_, _| false))
    }
}

impl Reader for ReadOnlyTable<Bytes, Bytes> {
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        found(ReadableTable::get(self, key)?.as_ref().map(|guard| guard.value()));
        Ok(())
    }

    fn scan(&mut self, start: &[u8], limit: usize, mut visit: impl FnMut(Pair)) -> Result<()> {
        for entry in self.range(start..)?.take(limit) {
            let (key, value) = entry?;
            visit((key.value(), value.value()));
        }
        Ok(())
    }

    fn scan_range(&mut self, low: &[u8], high: &[u8], mut visit: impl FnMut(Pair)) -> Result<()> {
        for entry in self.range(low..high)? {
            let (key, value) = entry?;
            visit((key.value(), value.value()));
        }
        Ok(())
    }

    fn last_before(&mut self, end: &[u8], visit: impl FnOnce(Pair)) -> Result<()> {
        if let Some((key, value)) = self.range(..end)?.next_back().transpose()? {
            visit((key.value(), value.value()));
        }
        Ok(())
    }
}
