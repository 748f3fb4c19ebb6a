//! fjall: no compression, a cache that holds the data, a hash index in each data block, and
//! filters and indexes that are pinned and whole. Under a budget too small for them, they are
//! partitioned, and their parts share the cache.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fjall::config::{HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use super::{Engine, Pair, Reader, TableSizes};
use crate::plan::{Contender, Setup};

/// An open fjall database.
pub struct Fjall {
    keyspace: Keyspace,
    db: Database,
    persist: PersistMode,
}

impl Engine for Fjall {
    fn open(dir: &Path, _: Contender, setup: &Setup) -> Result<Self> {
        // The crate is built without `lz4`, so neither tables nor the journal are compressed.
        let db = Database::builder(dir).cache_size(setup.cache_bytes() as u64).open()?;
        let keyspace = db.keyspace("bench", || {
            KeyspaceCreateOptions::default()
                .max_memtable_size(Setup::MEMTABLE_BYTES as u64)
                .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
                .filter_block_pinning_policy(PinningPolicy::all(!setup.tight))
                .index_block_pinning_policy(PinningPolicy::all(!setup.tight))
                .filter_block_partitioning_policy(PartitioningPolicy::all(setup.tight))
                .index_block_partitioning_policy(PartitioningPolicy::all(setup.tight))
        })?;
        let persist = if setup.synced { PersistMode::SyncData } else { PersistMode::Buffer };
        Ok(Fjall { keyspace, db, persist })
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(&self.keyspace)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.keyspace.insert(key, value)?;
        if self.persist != PersistMode::Buffer {
            self.db.persist(self.persist)?;
        }
        Ok(())
    }

    fn write_batch<'a>(&self, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
        let mut batch = self.db.batch().durability(Some(self.persist));
        pairs.for_each(|(key, value)| batch.insert(&self.keyspace, key, value));
        Ok(batch.commit()?)
    }

    /// fjall has no range delete, so its users remove each key.
    fn remove_range(&self, low: &[u8], high: &[u8]) -> Result<()> {
        for entry in self.keyspace.range(low..high) {
            self.keyspace.remove(entry.key()?)?;
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.keyspace.rotate_memtable_and_wait()?)
    }

    /// fjall has no call for this. Its counters all read zero between one job and the next, so
    /// they must do so several times in a row.
    fn wait_until_idle(&self) -> Result<()> {
        let mut quiet_polls = 0;
        while quiet_polls < 4 {
            let jobs = self.db.outstanding_flushes()
                + self.db.active_compactions()
                + self.keyspace.sealed_memtable_count();
            quiet_polls = if jobs == 0 { quiet_polls + 1 } else { 0 };
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn table_sizes(&self) -> Result<Option<TableSizes>> {
        let tree = &self.keyspace.tree;
        Ok(Some(TableSizes {
            entries: (tree.approximate_len() - tree.active_memtable().len()) as u64,
            filter_bytes: tree.pinned_filter_size() as u64,
            index_bytes: tree.pinned_block_index_size() as u64,
        }))
    }
}

impl Reader for &Keyspace {
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        found(Keyspace::get(self, key)?.as_deref());
        Ok(())
    }

    fn scan(&mut self, start: &[u8], limit: usize, mut visit: impl FnMut(Pair)) -> Result<()> {
        for entry in self.range(start..).take(limit) {
            let (key, value) = entry.into_inner()?;
            visit((&key, &value));
        }
        Ok(())
    }

    fn scan_range(&mut self, low: &[u8], high: &[u8], mut visit: impl FnMut(Pair)) -> Result<()> {
        for entry in self.range(low..high) {
            let (key, value) = entry.into_inner()?;
            visit((&key, &value));
        }
        Ok(())
    }

    fn last_before(&mut self, end: &[u8], visit: impl FnOnce(Pair)) -> Result<()> {
        if let Some(entry) = self.range(..end).next_back() {
            let (key, value) = entry.into_inner()?;
            visit((&key, &value));
        }
        Ok(())
    }
}
