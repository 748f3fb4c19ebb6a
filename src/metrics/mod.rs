//! Metrics: the health of a whole store, for those who run it.
//!
//! Reads and writes only [count](crate::counters). [`collect`] sums those counts and looks at the
//! tables when it is asked, and a writer [posts](post) the result for other processes to read.

pub(crate) mod collect;
mod damage;
pub(crate) mod post;

use crate::fields::store_fields;
use crate::stats::MemoryStats;

/// Declares a public struct of figures, which is posted with its fields in this order.
macro_rules! figures {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        store_fields!($name: $($field),*);
    };
}

store_fields!(MemoryStats: budget_bytes, memtable_bytes, filter_bytes, index_bytes, cache_bytes);

/// Declares a struct with the figures that the store and each keyspace both have.
macro_rules! with_common_figures {
    ($(#[$meta:meta])* $name:ident { $($own:tt)* }) => {
        figures! {
            $(#[$meta])*
            $name {
                /// Keys looked up, by conditional writes too: the hits and the misses.
                lookups: u64,
                /// Lookups that found a value.
                hits: u64,
                /// Lookups that found none.
                misses: u64,
                /// Visits of a lookup to a data block.
                seeks: u64,
                /// Seeks into a table that did not hold the key.
                false_seeks: u64,
                /// Seeks that a filter's "no" made unnecessary.
                seeks_saved: u64,
                /// The share of absent keys that the filters let through, once they were asked for any.
                false_positive_rate: Option<f64>,
                /// The share that the filters of the present runs should let through, on average.
                expected_false_positive_rate: Option<f64>,
                /// Runs that scans sought into.
                scan_seeks: u64,
                /// Runs that scans left out, because a range filter or a prefix filter said no.
                scan_seeks_saved: u64,
                /// Keys written or deleted one by one or in batches.
                writes: u64,
                /// Tables.
                tables: u64,
                /// Entries in the tables. A key counts once for each run that has it, deleted or not.
                entries: u64,
                /// The size of the tables' files.
                disk_bytes: u64,
                /// The most runs in any partition. Past 20, writers are slowed.
                max_runs: u64,
                /// The size of the tables that the compactions which are due have yet to rewrite.
                compaction_debt_bytes: u64,
                /// About how much of the tables is overwritten, deleted or expired, from a sample.
                garbage_bytes: u64,
                $($own)*
            }
        }
    };
}

with_common_figures! {
    /// A store's health. Counts and times are those of one handle and its clones, since the store
    /// was opened, and they never fall.
    Metrics {
        /// The size of the batches that were committed, and of the keys and values of bulk loads.
        user_bytes: u64,
        /// Bytes appended to the write-ahead log.
        log_bytes: u64,
        /// Bytes of tables written by flushes.
        flush_bytes: u64,
        /// Bytes of tables written by bulk loads and imports, temporary ones included.
        ingest_bytes: u64,
        /// Bytes of tables written by compaction and resharding.
        compaction_bytes: u64,
        /// All of those four over `user_bytes`, once anything has been written.
        write_amplification: Option<f64>,
        /// How long writes have been held back, because flushes or compaction were behind.
        stall_seconds: f64,
        /// How long the syncs of the write-ahead log took.
        sync_latency: Latency,
        /// How the memory budget is being used.
        memory: MemoryStats,
        /// The tables in which damage has been met, by this process or an earlier writer. [`verify`](crate::inspect::verify) finds all.
        damaged_tables: Vec<DamagedTable>,
        /// Failures of flushes and compactions, and any that stopped all writes.
        background_errors: u64,
        /// The latest of those. It stays here after its cause is gone.
        last_background_error: Option<BackgroundError>,
        /// Whether writes fail with [`Error::NeedsReopen`](crate::Error::NeedsReopen).
        needs_reopen: bool,
        /// Each keyspace, by name. The counts above also include those that were dropped.
        keyspaces: Vec<KeyspaceMetrics>,
    }
}

with_common_figures! {
    /// One keyspace's part of the [`Metrics`].
    KeyspaceMetrics {
        /// Its name.
        name: String,
    }
}

figures! {
    /// A histogram of times. The quantiles are the upper bounds of their buckets, so they are at
    /// most twice too high.
    Latency {
        /// How many were measured.
        count: u64,
        /// Their sum.
        total_seconds: f64,
        /// The median.
        p50_seconds: Option<f64>,
        /// The time that 99 in 100 stayed within.
        p99_seconds: Option<f64>,
        /// The longest.
        max_seconds: Option<f64>,
        /// For bounds that double from 16 µs to 17 s: the bound in seconds, and how many stayed within it.
        buckets: Vec<(f64, u64)>,
    }
}

figures! {
    /// A table that cannot be read in full.
    DamagedTable {
        /// The keyspace that it belongs to.
        keyspace: String,
        /// Its name in the store's directory.
        file: String,
        /// The first damage that was met in it, in words.
        problem: String,
    }
}

figures! {
    /// A failure of work that no call was waiting for.
    BackgroundError {
        /// The error, in words.
        message: String,
        /// When it happened, in milliseconds since the Unix epoch.
        time_ms: u64,
    }
}

figures! {
    /// The metrics of a store's writer, as [another process sees them](crate::inspect::metrics).
    PostedMetrics {
        /// The ID of the writer's process.
        pid: u64,
        /// When they were taken, in milliseconds since the Unix epoch. They are posted again within
        /// about a second of any change, so old ones mean that the store is idle.
        time_ms: u64,
        /// The figures.
        metrics: Metrics,
    }
}
