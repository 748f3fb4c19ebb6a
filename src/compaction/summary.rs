//! A partition as the picker sees it: sizes and key ranges, with no files behind them.

use super::retention::Retention;
use crate::catalog::partition::Partition;
use crate::run::{Run, StoredTable};

#[derive(Clone, Debug, Default)]
pub(super) struct RunSummary<'a> {
    pub number: u64,
    /// In key order.
    pub tables: Vec<TableSummary<'a>>,
    /// The time that scans have spent on this run, beyond reading its live entries.
    pub scan_cost_ns: u64,
    /// Whether one of its tables cannot be read, so that only the runs above it can be merged.
    pub is_damaged: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct TableSummary<'a> {
    pub number: u64,
    /// The number of its run.
    pub run: u64,
    pub min_key: &'a [u8],
    pub max_key: &'a [u8],
    pub bytes: u64,
    pub entries: u64,
    /// Whether a range tombstone hides all of it from all readers.
    pub is_covered: bool,
    /// Zero until it has been [estimated](super::garbage).
    pub garbage: Garbage,
}

/// A table's bytes that no reader needs, by what it takes to free them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Garbage {
    /// Any rewrite: they have expired, lie under a range tombstone, or have outlived their snapshots.
    pub stale: u64,
    /// A merge with the newer runs, which have overwritten or deleted them.
    pub shadowed: u64,
    /// A merge with all older runs, in which these tombstones may hide something.
    pub tombstones: u64,
}

impl RunSummary<'_> {
    pub fn bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.bytes).sum()
    }
}

/// Oldest first.
pub(super) fn summarise<'a>(
    partition: &'a Partition,
    retention: &Retention,
) -> Vec<RunSummary<'a>> {
    let summarise_run = |run: &'a Run| RunSummary {
        number: run.number,
        tables: run
            .tables
            .iter()
            .map(|table| summarise_table(table, run.number, retention))
            .collect(),
        scan_cost_ns: scan_cost_ns(run),
        is_damaged: run.tables.iter().any(|table| table.file.is_damaged()),
    };
    partition.runs.iter().map(summarise_run).collect()
}

pub(super) fn scan_cost_ns(run: &Run) -> u64 {
    run.counts.sum(|counts| &counts.scan_cost)
}

fn summarise_table<'a>(
    stored: &'a StoredTable,
    run: u64,
    retention: &Retention,
) -> TableSummary<'a> {
    let (min_key, max_key) = (stored.min_key(), stored.max_key());
    let covering =
        retention.range_tombstones.covering(min_key, stored.max_seq(), retention.oldest_reader());
    TableSummary {
        number: stored.number(),
        run,
        min_key,
        max_key,
        bytes: stored.file_bytes(),
        entries: stored.entries(),
        is_covered: covering.is_some_and(|tombstone| tombstone.range.contains(max_key)),
        garbage: Garbage::default(),
    }
}
