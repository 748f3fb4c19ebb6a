//! The calls for [statistics](crate::stats) and [metrics](crate::metrics).

use super::db::Db;
use super::keyspace::Keyspace;
use crate::metrics::Metrics;
use crate::stats::{MemoryStats, Stats};

impl Db {
    /// The whole store's health: what its reads and writes have cost, how far compaction is behind,
    /// and what has gone wrong. Other processes get a writer's from [`inspect::metrics`](crate::inspect::metrics).
    ///
    /// Where the tables have changed much since the last call, it samples them for garbage, which
    /// takes some milliseconds for each partition.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = skipstone::Db::open(&dir)?;
    /// let seen = db.keyspace("seen")?;
    /// seen.insert("a", "")?;
    /// seen.multi_get(&["a", "b", "c"])?;
    /// let metrics = db.metrics();
    /// assert_eq!((metrics.hits, metrics.misses, metrics.sync_latency.count), (1, 2, 1));
    /// assert!(metrics.damaged_tables.is_empty() && metrics.last_background_error.is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        self.engine.metrics.collect(true)
    }

    /// How the memory budget is being used.
    pub fn memory_stats(&self) -> MemoryStats {
        MemoryStats::of_store(&self.engine.store)
    }
}

impl Keyspace {
    /// What the keyspace holds and what its lookups have cost, in all, by partition and by level.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let seen = skipstone::Db::open(&dir)?.keyspace("seen")?;
    /// seen.ingest([("a", ""), ("z", "")])?;
    /// seen.multi_get(&["a", "b", "c"])?;
    /// let stats = seen.stats();
    /// assert_eq!((stats.lookups, stats.seeks - stats.false_seeks), (3, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Stats {
        Stats::of_view(&self.state.last_view())
    }
}
