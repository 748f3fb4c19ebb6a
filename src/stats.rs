//! Statistics: what a keyspace holds, and what its filters have saved.

use crate::catalog::partition::Partition;
use crate::catalog::view::View;
use crate::run::{Run, StoredTable};
use crate::store::Store;

/// A partition with this many times its share of keys, lookups or writes is worth a warning.
const SKEW_LIMIT: f64 = 1.5;
/// A filter that lets this many times its expected share through is worth a warning.
const DRIFT_LIMIT: f64 = 1.5;

/// Declares a struct with the figures that a keyspace, a partition and a level all have.
macro_rules! with_common_fields {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct $name {
            /// Keys looked up, by conditional writes too. For a level, those with a candidate in it.
            pub lookups: u64,
            /// Visits of a lookup to a data block.
            pub seeks: u64,
            /// Seeks into a table that did not hold the key.
            pub false_seeks: u64,
            /// Seeks that a filter's "no" made unnecessary.
            pub seeks_saved: u64,
            /// Tables.
            pub tables: u64,
            /// Entries in the tables. A key counts once for each run that has it, deleted or not.
            pub entries: u64,
            /// The size of the filters, in memory or not.
            pub filter_bytes: u64,
            /// The size of the indexes, in memory or not.
            pub index_bytes: u64,
            /// The size of the tables' files.
            pub disk_bytes: u64,
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            fn of_tables<'a>(tables: impl Iterator<Item = &'a StoredTable>) -> Self {
                tables.fold(Self::default(), |sum, StoredTable { table, .. }| Self {
                    tables: sum.tables + 1,
                    entries: sum.entries + table.properties().entries,
                    filter_bytes: sum.filter_bytes + table.filter_bytes() as u64,
                    index_bytes: sum.index_bytes + table.index_bytes() as u64,
                    disk_bytes: sum.disk_bytes + table.file_bytes(),
                    ..sum
                })
            }
        }
    };
}

with_common_fields! {
    /// A keyspace's statistics. Counts run from when the store was opened or caught up, or the
    /// keyspace resharded.
    Stats {
        /// Keys written or deleted one by one or in batches.
        writes: u64,
        /// Keys in the memtables, which the other figures leave out.
        memtable_entries: u64,
        /// Range tombstones that may still cover something.
        range_deletes: u64,
        /// Runs that scans sought into.
        scan_seeks: u64,
        /// Runs that scans left out, because a range filter or a prefix filter said no.
        scan_seeks_saved: u64,
        /// Deleted or expired entries that scans stepped over. A skip over many counts as one.
        scan_dead_entries: u64,
        /// The size of the range filters, which is part of `filter_bytes`.
        range_filter_bytes: u64,
        /// Tables that scans did not open, thanks to a prefix filter.
        tables_skipped_by_prefix: u64,
        /// Tables whose filters and index don't fit the memory budget, and are probed in the file.
        tables_not_resident: u64,
        /// Each partition.
        partitions: Vec<PartitionStats>,
        /// Each level, summed over the partitions.
        levels: Vec<LevelStats>,
        /// What deserves a look, in words: damage, skew, filter drift, or a budget that is too small.
        warnings: Vec<String>,
    }
}

with_common_fields! {
    /// One partition's statistics.
    PartitionStats {
        /// Keys written or deleted one by one or in batches.
        writes: u64,
        /// Its runs, newest first.
        levels: Vec<LevelStats>,
    }
}

with_common_fields! {
    /// The statistics of the runs at one depth. Counts start afresh when a run is rewritten.
    LevelStats {
        /// The depth, from 0 for the newest run.
        level: usize,
        /// The share of absent keys that the filters should let through.
        expected_rate: f64,
        /// The share that they did let through, once any absent key has been asked for.
        measured_rate: Option<f64>,
    }
}

/// How the memory budget is being used, over all keyspaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MemoryStats {
    /// The budget.
    pub budget_bytes: u64,
    /// The memtables, those waiting for their flush included.
    pub memtable_bytes: u64,
    /// The filters that are in memory.
    pub filter_bytes: u64,
    /// The indexes that are in memory.
    pub index_bytes: u64,
    /// The cache of decompressed blocks.
    pub cache_bytes: u64,
}

impl MemoryStats {
    pub(crate) fn of_store(store: &Store) -> Self {
        let views: Vec<_> = store.views().into_values().collect();
        let resident = Stats::of_tables(
            views
                .iter()
                .flat_map(|view| view.layout.tables())
                .filter(|each| each.table.is_resident()),
        );
        Self {
            budget_bytes: store.budget.total_bytes as u64,
            memtable_bytes: views
                .iter()
                .flat_map(|view| &view.memtables)
                .map(|memtable| memtable.used_bytes() as u64)
                .sum(),
            filter_bytes: resident.filter_bytes,
            index_bytes: resident.index_bytes,
            cache_bytes: store.table_files.block_cache.used_bytes() as u64,
        }
    }
}

impl Stats {
    pub(crate) fn of_view(view: &View) -> Self {
        let all = &view.layout.partitions;
        let partitions: Vec<_> = all.iter().map(|partition| partition_stats(partition)).collect();
        let tally = view.layout.tally();
        let runs_at = |level| {
            all.iter()
                .filter_map(|partition| partition.runs.iter().rev().nth(level))
                .collect::<Vec<_>>()
        };
        let depth = all.iter().map(|partition| partition.runs.len()).max().unwrap_or(0);
        let mut stats = Stats {
            lookups: tally.hits + tally.misses,
            seeks: tally.seeks,
            false_seeks: tally.false_seeks,
            seeks_saved: tally.seeks_saved,
            writes: tally.writes,
            memtable_entries: view.memtables.iter().map(|memtable| memtable.keys() as u64).sum(),
            range_deletes: view.range_tombstones().count() as u64,
            scan_seeks: tally.scan_seeks,
            scan_seeks_saved: tally.scan_seeks_saved,
            scan_dead_entries: view.dead_stretches.steps.sum(|count| count),
            range_filter_bytes: (view.layout.tables())
                .filter_map(|each| Some(each.table.range_filter()?.size_bytes() as u64))
                .sum(),
            tables_skipped_by_prefix: tally.tables_skipped_by_prefix,
            tables_not_resident: view
                .layout
                .tables()
                .filter(|each| !each.table.is_resident())
                .count() as u64,
            levels: (0..depth).map(|level| level_stats(level, &runs_at(level))).collect(),
            partitions,
            ..Stats::of_tables(view.layout.tables())
        };
        let damage = view.layout.tables().filter_map(|each| each.file.damage());
        stats.warnings = damage.map(|error| format!("damage: {error}")).collect();
        stats.warnings.extend(warnings(&stats));
        stats
    }
}

fn partition_stats(partition: &Partition) -> PartitionStats {
    let tally = partition.counts.tally();
    PartitionStats {
        lookups: tally.hits + tally.misses,
        seeks: tally.seeks,
        false_seeks: tally.false_seeks,
        seeks_saved: tally.seeks_saved,
        writes: tally.writes,
        levels: partition
            .runs
            .iter()
            .rev()
            .enumerate()
            .map(|(level, run)| level_stats(level, &[run]))
            .collect(),
        ..PartitionStats::of_tables(partition.tables())
    }
}

fn level_stats(level: usize, runs: &[&Run]) -> LevelStats {
    let tables = || runs.iter().flat_map(|run| run.tables.iter());
    let sizes = LevelStats::of_tables(tables());
    let seeks: u64 = runs.iter().map(|run| run.counts.sum(|counts| &counts.seeks)).sum();
    let false_seeks: u64 =
        runs.iter().map(|run| run.counts.sum(|counts| &counts.false_seeks)).sum();
    let seeks_saved: u64 =
        runs.iter().map(|run| run.counts.sum(|counts| &counts.seeks_saved)).sum();
    LevelStats {
        level,
        lookups: seeks + seeks_saved,
        seeks,
        false_seeks,
        seeks_saved,
        expected_rate: expected_rate(tables()),
        measured_rate: measured_rate(false_seeks, seeks_saved),
        ..sizes
    }
}

/// The share of absent keys that the filters of `tables` should let through, weighed by their entries.
pub(crate) fn expected_rate<'a>(tables: impl Iterator<Item = &'a StoredTable>) -> f64 {
    let (passing, entries) = tables.fold((0.0, 0), |(passing, entries), each| {
        (passing + each.entries() as f64 * each.table.expected_rate(), entries + each.entries())
    });
    passing / entries.max(1) as f64
}

/// The share that filters did let through, once they have been asked for any absent key.
pub(crate) fn measured_rate(false_seeks: u64, seeks_saved: u64) -> Option<f64> {
    let absent = false_seeks + seeks_saved;
    (absent > 0).then(|| false_seeks as f64 / absent as f64)
}

/// Whether `count` is over `limit` times what was `expected`, by more than chance explains.
fn stands_out(count: u64, expected: f64, limit: f64) -> bool {
    count as f64 > limit * expected + 5.0 * expected.sqrt() + 20.0
}

fn warnings(stats: &Stats) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut check_skew = |what: &str, figure: fn(&PartitionStats) -> u64| {
        let counts = || stats.partitions.iter().map(figure);
        let mean = counts().sum::<u64>() as f64 / stats.partitions.len() as f64;
        if let Some((partition, most)) = counts()
            .enumerate()
            .max_by_key(|each| each.1)
            .filter(|each| stands_out(each.1, mean, SKEW_LIMIT))
        {
            warnings.push(format!(
                "skew: partition {partition} has {:.1} times its share of the {what}",
                most as f64 / mean
            ));
        }
    };
    check_skew("keys", |each| each.entries);
    check_skew("lookups", |each| each.lookups);
    check_skew("writes", |each| each.writes);
    for level in &stats.levels {
        let expected = level.expected_rate * (level.false_seeks + level.seeks_saved) as f64;
        if let Some(rate) =
            level.measured_rate.filter(|_| stands_out(level.false_seeks, expected, DRIFT_LIMIT))
        {
            warnings.push(format!(
                "drift: the filters of level {} let {:.2}% of absent keys through, where {:.2}% is expected; \
                 the same absent keys may be asked for again and again",
                level.level,
                100.0 * rate,
                100.0 * level.expected_rate,
            ));
        }
    }
    if stats.tables_not_resident > 0 {
        warnings.push(format!(
            "memory: the filters and indexes of {} of {} tables don't fit the budget, so lookups read them from the files",
            stats.tables_not_resident, stats.tables,
        ));
    }
    warnings
}
