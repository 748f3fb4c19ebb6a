//! Tables as the store holds them, and sorted runs of them.

use std::ops::Range;
use std::sync::Arc;

use skipstone_sstable::key::is_less;
use skipstone_sstable::{Entry, Table, Version};

use crate::counters::{PerThread, RunCounts};
use crate::fs::table_files::TableFile;
use crate::keys::{Bounds, KeyBuffer};

/// An open table, with what the manifest adds to it.
#[derive(Clone)]
pub(crate) struct StoredTable {
    pub table: Arc<Table>,
    pub file: Arc<TableFile>,
    /// The sequence number of all entries in a bulk-loaded table, whose file holds 0 because the
    /// number was not yet known. For any other table it is 0.
    pub base_seq: u64,
    /// The range tombstones up to this sequence number were applied when the table was written, so
    /// it holds nothing that they cover.
    pub applied_seq: u64,
}

impl StoredTable {
    /// The number in its file's name, which no other table of the store has.
    #[inline]
    pub fn number(&self) -> u64 {
        self.file.id.number
    }

    #[inline]
    pub fn min_key(&self) -> &[u8] {
        &self.table.properties().min_key
    }

    #[inline]
    pub fn max_key(&self) -> &[u8] {
        &self.table.properties().max_key
    }

    pub fn entries(&self) -> u64 {
        self.table.properties().entries
    }

    pub fn file_bytes(&self) -> u64 {
        self.table.file_bytes()
    }

    pub fn max_seq(&self) -> u64 {
        self.table.properties().max_seq.max(self.base_seq)
    }

    /// Whether it may hold a version that a range tombstone at `seq` covers.
    pub fn predates(&self, seq: u64) -> bool {
        self.applied_seq < seq && self.table.properties().min_seq < seq
    }
}

/// The newest version in `entry` that a reader at `seq` sees, in a table with this `base_seq`.
#[inline(always)]
pub(crate) fn version_at(entry: Entry<'_>, base_seq: u64, seq: u64) -> Option<Version<'_>> {
    let version = entry.version_at(seq).filter(|_| base_seq <= seq)?;
    Some(Version { seq: version.seq.max(base_seq), ..version })
}

/// A sorted run: one or more tables in key order, whose key ranges don't overlap. So a lookup has
/// at most one table to ask in each run.
#[derive(Clone)]
pub(crate) struct Run {
    /// Its name within its partition. A newer run has a higher number.
    pub number: u64,
    pub tables: Arc<[StoredTable]>,
    pub counts: Arc<PerThread<RunCounts>>,
}

impl Run {
    pub fn new(number: u64, tables: Vec<StoredTable>) -> Self {
        Self { number, tables: tables.into(), counts: Arc::default() }
    }

    /// Adds any `tables` to `runs` as the newest, under `number` or else the next that is free.
    pub fn push(runs: &mut Vec<Self>, number: u64, tables: Vec<StoredTable>) {
        let number = runs.last().map_or(number, |last| number.max(last.number + 1));
        runs.extend((!tables.is_empty()).then(|| Self::new(number, tables)));
    }

    /// Puts `tables` in key order, and returns whether they can be a run.
    pub fn sort(tables: &mut [StoredTable]) -> bool {
        tables.sort_by(|a, b| a.min_key().cmp(b.min_key()));
        tables.is_sorted_by(|a, b| a.max_key() < b.min_key())
    }

    /// The positions of the tables whose key range meets `range`.
    #[inline]
    pub fn overlapping(&self, range: &Bounds<impl KeyBuffer>) -> Range<usize> {
        let start = self.tables.partition_point(|table| is_less(table.max_key(), &range.low));
        let count = self.tables[start..].partition_point(|table| range.ends_after(table.min_key()));
        start..start + count
    }

    pub fn entries(&self) -> u64 {
        self.tables.iter().map(StoredTable::entries).sum()
    }

    pub fn file_bytes(&self) -> u64 {
        self.tables.iter().map(StoredTable::file_bytes).sum()
    }
}
