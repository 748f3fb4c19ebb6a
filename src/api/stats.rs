//! The calls for [statistics](crate::stats).

use super::db::Db;
use super::keyspace::Keyspace;
use crate::stats::{MemoryStats, Stats};

impl Db {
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
