//! Exact counts that cost a reader one plain add: each thread counts in its own cache line, and
//! only a call for statistics sums them.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// One thread's share of a count.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn add(&self, n: u64) {
        self.0.store(self.0.load(Relaxed) + n, Relaxed);
    }
}

/// Predicts whether a thread's next lookup will hit, from its last two, as a CPU predicts a branch.
#[derive(Default)]
pub(crate) struct HitPredictor(AtomicU8);

impl HitPredictor {
    /// Whether either of the last two lookups hit. It starts the next, as a miss until
    /// [`HitPredictor::note_hit`].
    #[inline]
    pub fn predict(&self) -> bool {
        let history = self.0.load(Relaxed);
        self.0.store(history << 1, Relaxed);
        history & 0b11 != 0
    }

    #[inline]
    pub fn note_hit(&self) {
        self.0.store(self.0.load(Relaxed) | 1, Relaxed);
    }
}

/// A set of [`Count`]s for each thread.
#[derive(Default)]
pub(crate) struct PerThread<T: Send>(ThreadLocal<CachePadded<T>>);

impl<T: Default + Send + Sync> PerThread<T> {
    #[inline]
    pub fn mine(&self) -> &T {
        self.0.get_or_default()
    }

    pub fn sum(&self, count: impl Fn(&T) -> &Count) -> u64 {
        self.0.iter().map(|counts| count(counts).0.load(Relaxed)).sum()
    }
}

/// What happened in a partition since the store was opened or the keyspace resharded.
#[derive(Default)]
pub(crate) struct PartitionCounts {
    pub lookups: Count,
    pub writes: Count,
    pub seeks: Count,
    pub false_seeks: Count,
    pub seeks_saved: Count,
    pub scan_seeks: Count,
    pub scan_seeks_saved: Count,
    pub tables_skipped_by_prefix: Count,
    pub memtable_hits: HitPredictor,
    pub table_hits: HitPredictor,
}

/// What happened in a run since it was written or the store was opened.
#[derive(Default)]
pub(crate) struct RunCounts {
    pub seeks: Count,
    pub false_seeks: Count,
    pub seeks_saved: Count,
    /// Roughly how many nanoseconds scans have spent on seeking into it.
    pub scan_cost: Count,
}
