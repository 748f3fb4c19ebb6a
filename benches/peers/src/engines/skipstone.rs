//! Skipstone, with default options apart from durability and memory, which match the peers'.

use std::path::Path;

use anyhow::{Result, ensure};
use skipstone::{Compression, Db, Durability, FilterPolicy, Keyspace, KeyspaceOptions, ReadMode};

use super::{Engine, Pair, Reader, TableSizes};
use crate::plan::{Contender, Setup};

/// An open Skipstone store.
pub struct Skipstone {
    keyspace: Keyspace,
    db: Db,
}

impl Engine for Skipstone {
    fn open(dir: &Path, contender: Contender, setup: &Setup) -> Result<Self> {
        // One budget stands for a peer's cache and its two memtables. RocksDB's bulk load has no
        // use for its cache, and takes six memtables.
        let (cache_bytes, memtables) = if setup.bulk { (0, 6) } else { (setup.cache_bytes(), 2) };
        let builder = match setup.budget_bytes {
            Some(bytes) => Db::builder(dir).memory_budget(bytes),
            None => Db::builder(dir)
                .memory_budget(cache_bytes + memtables * Setup::MEMTABLE_BYTES)
                .memtable_bytes(Setup::MEMTABLE_BYTES),
        };
        let db = builder
            .durability(if setup.synced { Durability::Synced } else { Durability::Buffered })
            .read_mode(if setup.pread { ReadMode::Pread } else { ReadMode::default() })
            .open()?;
        let mut options = KeyspaceOptions::default().partitions(setup.partitions);
        if setup.zstd {
            options = options.compression(Compression::Zstd);
        }
        options = match contender {
            Contender::SkipstoneRibbon => options.filter(FilterPolicy::ribbon(0.01)),
            Contender::SkipstoneRangeFilter => options.range_filter(10.0),
            Contender::SkipstonePartitioned => options.partitions(16),
            _ => options,
        };
        Ok(Skipstone { keyspace: db.keyspace_with("bench", options)?, db })
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(&self.keyspace)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.keyspace.insert(key, value)?)
    }

    fn write_batch<'a>(&self, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
        let mut batch = self.db.batch();
        for (key, value) in pairs {
            batch.insert(&self.keyspace, key, value);
        }
        Ok(batch.commit()?)
    }

    fn ingest<'a>(&self, pairs: impl ExactSizeIterator<Item = Pair<'a>>) -> Result<()> {
        self.keyspace.ingest(pairs)?;
        Ok(())
    }

    fn insert_if_absent(&self, pairs: &[Pair], mut found: impl FnMut(Option<&[u8]>)) -> Result<()> {
        let before = self.keyspace.multi_insert_if_absent(pairs.iter().copied())?;
        before.iter().for_each(|value| found(value.as_deref()));
        Ok(())
    }

    fn remove_range(&self, low: &[u8], high: &[u8]) -> Result<()> {
        Ok(self.keyspace.remove_range(low..high)?)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.keyspace.flush()?)
    }

    fn wait_until_idle(&self) -> Result<()> {
        Ok(self.db.wait_until_idle()?)
    }

    fn compact(&self) -> Result<()> {
        Ok(self.keyspace.compact()?)
    }

    fn verify_files(dir: &Path) -> Result<u64> {
        let found = skipstone::inspect::verify(dir)?;
        ensure!(found.problems.is_empty(), "the store is damaged: {:?}", found.problems);
        Ok(found.entries)
    }

    fn table_sizes(&self) -> Result<Option<TableSizes>> {
        let skipstone::Stats { entries, filter_bytes, index_bytes, .. } = self.keyspace.stats();
        Ok(Some(TableSizes { entries, filter_bytes, index_bytes }))
    }

    fn count_false_seeks(&self, misses: impl FnOnce() -> Result<()>) -> Result<Option<u64>> {
        let before = self.keyspace.stats().false_seeks;
        misses()?;
        Ok(Some(self.keyspace.stats().false_seeks - before))
    }
}

impl Reader for &Keyspace {
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        found(Keyspace::get(self, key)?.as_deref());
        Ok(())
    }

    fn multi_get(&mut self, keys: &[&[u8]], mut found: impl FnMut(Option<&[u8]>)) -> Result<()> {
        Keyspace::multi_get(self, keys)?.iter().for_each(|value| found(value.as_deref()));
        Ok(())
    }

    fn scan(&mut self, start: &[u8], limit: usize, mut visit: impl FnMut(Pair)) -> Result<()> {
        let mut entries = self.range(start..);
        for _ in 0..limit {
            let Some((key, value)) = entries.next_ref().transpose()? else { break };
            visit((key, value));
        }
        Ok(())
    }

    fn scan_range(&mut self, low: &[u8], high: &[u8], mut visit: impl FnMut(Pair)) -> Result<()> {
        let mut entries = self.range(low..high);
        while let Some(entry) = entries.next_ref() {
            visit(entry?);
        }
        Ok(())
    }

    fn last_before(&mut self, end: &[u8], visit: impl FnOnce(Pair)) -> Result<()> {
        if let Some(entry) = self.range(..end).next_back_ref().transpose()? {
            visit(entry);
        }
        Ok(())
    }
}
