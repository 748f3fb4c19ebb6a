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

/// Whether something happened in each of one thread's last few tries.
#[derive(Default)]
pub(crate) struct Habit(AtomicU8);

impl Habit {
    #[inline]
    pub fn note(&self, has_happened: bool) {
        self.0.store(self.0.load(Relaxed) << 1 | u8::from(has_happened), Relaxed);
    }

    #[inline]
    pub fn is_likely(&self) -> bool {
        self.0.load(Relaxed) & 0b11 != 0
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
    pub tables_skipped_by_prefix: Count,
    pub ended_in_memtable: Habit,
    pub ended_in_table: Habit,
}

/// What happened in a run since it was written or the store was opened.
#[derive(Default)]
pub(crate) struct RunCounts {
    pub seeks: Count,
    pub false_seeks: Count,
    pub seeks_saved: Count,
}
