//! One adapter for each engine, over its public API and tuned as its expert would.
//!
//! The work is generic over these traits, so no call in a timed loop goes through a pointer, and
//! each adapter hands over borrowed bytes wherever its engine can.

pub mod fjall;
pub mod lmdb;
pub mod parity;
pub mod redb;
#[cfg(feature = "rocksdb")]
pub mod rocksdb;
pub mod skipstone;

use std::path::Path;

use anyhow::{Result, bail};

use crate::plan::{Contender, Setup};

/// A key and its value.
pub type Pair<'a> = (&'a [u8], &'a [u8]);

/// The entries in one atomic batch.
pub const BATCH: usize = 1000;

/// The size of an LSM's filters and block indexes, and the entries that they cover.
pub struct TableSizes {
    pub entries: u64,
    pub filter_bytes: u64,
    pub index_bytes: u64,
}

/// An open store.
pub trait Engine: Sized + Sync {
    /// Whether it keeps its keys in order, and so can scan.
    const IS_ORDERED: bool = true;

    /// Opens the store in `dir`, creating it if the directory is empty.
    fn open(dir: &Path, contender: Contender, setup: &Setup) -> Result<Self>;

    /// A reader for one thread's round. An LSM's sees later writes. A B-tree's is a transaction.
    fn reader(&self) -> Result<impl Reader>;

    /// Writes one entry as its own commit.
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write_batch(std::iter::once((key, value)))
    }

    /// Writes entries as one commit.
    fn write_batch<'a>(&self, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()>;

    /// Writes entries in commits of [`BATCH`].
    fn write_batches<'a>(&self, mut pairs: impl ExactSizeIterator<Item = Pair<'a>>) -> Result<()> {
        while pairs.len() > 0 {
            self.write_batch(pairs.by_ref().take(BATCH))?;
        }
        Ok(())
    }

    /// Loads unsorted entries by the engine's fastest way, ending with them sorted on disk.
    fn ingest<'a>(&self, _pairs: impl ExactSizeIterator<Item = Pair<'a>>) -> Result<()> {
        bail!("it has no bulk load for unsorted entries")
    }

    /// Writes the pairs whose keys are absent, and shows `found` what each key held before.
    fn insert_if_absent(&self, pairs: &[Pair], mut found: impl FnMut(Option<&[u8]>)) -> Result<()> {
        let keys: Vec<&[u8]> = pairs.iter().map(|pair| pair.0).collect();
        let mut absent = Vec::with_capacity(keys.len());
        self.reader()?.multi_get(&keys, |value| {
            absent.push(value.is_none());
            found(value);
        })?;
        self.write_batch(pairs.iter().zip(absent).filter_map(|(&pair, new)| new.then_some(pair)))
    }

    /// Removes the keys from `low` up to, but not including, `high`.
    fn remove_range(&self, low: &[u8], high: &[u8]) -> Result<()>;

    /// Moves the memtable, if there is one, into tables.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Returns once no flush or compaction is running or due.
    fn wait_until_idle(&self) -> Result<()> {
        Ok(())
    }

    /// Merges all the tables into one run.
    fn compact(&self) -> Result<()> {
        bail!("only Skipstone's compaction is measured")
    }

    /// Checks every byte of the closed store in `dir`, and counts its entries.
    fn verify_files(_dir: &Path) -> Result<u64> {
        bail!("only Skipstone's verification is measured")
    }

    /// Writes whatever a load left only in the engine's own memory. This is not timed.
    fn write_out(&self) -> Result<()> {
        Ok(())
    }

    /// The sizes of filters and indexes, if the engine has them.
    fn table_sizes(&self) -> Result<Option<TableSizes>> {
        Ok(None)
    }

    /// Runs `misses`, and counts the data blocks that it visited, if the engine can.
    fn count_false_seeks(&self, _misses: impl FnOnce() -> Result<()>) -> Result<Option<u64>> {
        Ok(None)
    }
}

/// One thread's way to read a store.
pub trait Reader {
    /// Shows `found` the value of `key`.
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()>;

    /// Shows `found` the value of each key in turn. Without a batch call, this is a loop.
    fn multi_get(&mut self, keys: &[&[u8]], mut found: impl FnMut(Option<&[u8]>)) -> Result<()> {
        keys.iter().try_for_each(|key| self.get(key, &mut found))
    }

    /// Shows `visit` up to `limit` entries, from `start` on.
    fn scan(&mut self, start: &[u8], limit: usize, visit: impl FnMut(Pair)) -> Result<()>;

    /// Shows `visit` the entries from `low` up to, but not including, `high`.
    fn scan_range(&mut self, low: &[u8], high: &[u8], visit: impl FnMut(Pair)) -> Result<()>;

    /// Shows `visit` the last entry before `end`, if there is one.
    fn last_before(&mut self, end: &[u8], visit: impl FnOnce(Pair)) -> Result<()>;
}
