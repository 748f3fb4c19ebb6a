//! A partition's tables: a stack of runs, each newer than those below it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skipstone_sstable::{Entry, Table, Version};

use super::skip_index::SkipIndex;
use crate::counters::{PartitionCounts, PerThread, RunCounts};
use crate::directory::TableName;
use crate::keys::KeyRange;

/// A table, with what the manifest adds to it.
#[derive(Clone)]
pub(crate) struct StoredTable {
    pub table: Arc<Table>,
    pub name: Arc<TableName>,
    /// An ingested table is written before its sequence number is known. This is that number.
    pub base_seq: u64,
    /// The range deletes up to this sequence number have been applied to the table.
    pub swept_seq: u64,
}

impl StoredTable {
    pub fn is_damaged(&self) -> bool {
        self.name.is_damaged.load(Relaxed)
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

    pub fn max_seq(&self) -> u64 {
        self.table.properties().max_seq.max(self.base_seq)
    }

    /// Whether it may hold a version that a range delete at `seq` covers.
    pub fn predates(&self, seq: u64) -> bool {
        self.swept_seq < seq && self.table.properties().min_seq < seq
    }

    /// The newest version in `entry`, which is from this table, that a reader at `seq` sees.
    #[inline(always)]
    pub fn version_at<'a>(&self, entry: Entry<'a>, seq: u64) -> Option<Version<'a>> {
        version_at(entry, self.base_seq, seq)
    }
}

#[inline(always)]
pub(crate) fn version_at(entry: Entry<'_>, base_seq: u64, seq: u64) -> Option<Version<'_>> {
    let version = entry.version_at(seq).filter(|_| base_seq <= seq)?;
    Some(Version { seq: version.seq.max(base_seq), ..version })
}

/// One or more tables in key order, whose key ranges don't overlap.
#[derive(Clone)]
pub(crate) struct Run {
    pub tables: Arc<[StoredTable]>,
    pub counts: Arc<PerThread<RunCounts>>,
}

impl Run {
    pub fn new(tables: Vec<StoredTable>) -> Self {
        Self { tables: tables.into(), counts: Arc::default() }
    }

    /// The tables whose key range meets `range`.
    pub fn overlapping(&self, range: &KeyRange) -> Range<usize> {
        let start = self.tables.partition_point(|table| table.max_key() < range.low.as_slice());
        start
            ..start
                + self.tables[start..].partition_point(|table| range.ends_after(table.min_key()))
    }

    pub fn entries(&self) -> u64 {
        self.tables.iter().map(StoredTable::entries).sum()
    }

    pub fn file_bytes(&self) -> u64 {
        self.tables.iter().map(|each| each.table.file_bytes()).sum()
    }
}

/// One partition's runs.
pub(crate) struct Tree {
    pub skip: SkipIndex,
    pub counts: Arc<PerThread<PartitionCounts>>,
    /// Oldest first. A flush adds to the end, so a compaction's positions stay good while it runs.
    pub runs: Vec<Run>,
}

impl Tree {
    pub fn new(runs: Vec<Run>) -> Self {
        Self { skip: SkipIndex::new(&runs), counts: Arc::default(), runs }
    }

    /// The same partition with other runs.
    pub fn with_runs(&self, runs: Vec<Run>) -> Self {
        Self { skip: SkipIndex::new(&runs), counts: self.counts.clone(), runs }
    }

    /// The tree without the tables at `inputs`, and with `outputs` in the run at `target`.
    pub fn replacing(
        &self,
        inputs: &[(usize, Range<usize>)],
        target: usize,
        outputs: &[StoredTable],
    ) -> Self {
        let runs = self.runs.iter().enumerate().filter_map(|(position, run)| {
            let mut tables = run.tables.to_vec();
            for (_, range) in inputs.iter().rev().filter(|input| input.0 == position) {
                tables.drain(range.clone());
            }
            // A run that is wholly rewritten has new filters, and starts counting afresh.
            let counts = if tables.is_empty() { Arc::default() } else { run.counts.clone() };
            if position == target {
                tables.extend_from_slice(outputs);
                tables.sort_by(|a, b| a.min_key().cmp(b.min_key()));
                assert!(
                    tables.is_sorted_by(|a, b| a.max_key() < b.min_key()),
                    "a run's tables never overlap"
                );
            }
            (!tables.is_empty()).then(|| Run { tables: tables.into(), counts })
        });
        self.with_runs(runs.collect())
    }
}
