//! Exact counts that cost a reader one plain add: each thread counts in its own cache line, and
//! only a call for statistics sums them. Writes and syncs are counted under locks that they hold anyway.

use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

/// A count that only one thread at a time adds to.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn add(&self, n: u64) {
        self.0.store(self.0.load(Relaxed) + n, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A count that any thread may add to, through any clone.
#[derive(Clone, Default)]
pub(crate) struct SharedCount(Arc<AtomicU64>);

impl SharedCount {
    pub fn add(&self, n: u64) {
        self.0.fetch_add(n, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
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
        self.0.iter().map(|counts| count(counts).get()).sum()
    }
}

/// What happened in a partition since the store was opened or the keyspace resharded.
#[derive(Default)]
pub(crate) struct PartitionCounts {
    /// The lookups that found no value, and those that found one.
    answers: [Count; 2],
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

impl PartitionCounts {
    /// Counts a lookup.
    #[inline(always)]
    pub fn answered(&self, is_hit: bool) {
        self.answers[usize::from(is_hit)].add(1);
    }
}

/// Declares [`Tally`], with the count that each of its fields is the sum of.
macro_rules! tally {
    ($counts:ident: $($field:ident = $count:expr,)*) => {
        /// [`PartitionCounts`], summed over threads and perhaps over partitions.
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Tally {
            $(pub $field: u64,)*
        }

        impl AddAssign for Tally {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl PerThread<PartitionCounts> {
            pub fn tally(&self) -> Tally {
                Tally { $($field: self.sum(|$counts| &$count),)* }
            }
        }
    };
}

tally! { counts:
    misses = counts.answers[0],
    hits = counts.answers[1],
    writes = counts.writes,
    seeks = counts.seeks,
    false_seeks = counts.false_seeks,
    seeks_saved = counts.seeks_saved,
    scan_seeks = counts.scan_seeks,
    scan_seeks_saved = counts.scan_seeks_saved,
    tables_skipped_by_prefix = counts.tables_skipped_by_prefix,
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

/// What users have written since the store was opened, and what the store wrote for it.
#[derive(Default)]
pub(crate) struct WrittenBytes {
    /// These three are added to under the write lock.
    pub batch_bytes: Count,
    pub loaded_bytes: Count,
    pub log_bytes: Count,
    pub flush_bytes: SharedCount,
    pub ingest_bytes: SharedCount,
    pub compaction_bytes: SharedCount,
}

/// The total length of some waits, which come one at a time.
#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<(Duration, Option<Instant>)>);

impl Stopwatch {
    pub fn time<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.0.lock().1 = Some(Instant::now());
        let result = wait();
        let (total, started) = &mut *self.0.lock();
        *total += started.take().map_or(Duration::ZERO, |started| started.elapsed());
        result
    }

    /// It includes a wait that has not ended, so that one which never does still shows.
    pub fn total(&self) -> Duration {
        let (total, started) = &*self.0.lock();
        *total + started.map_or(Duration::ZERO, |started| started.elapsed())
    }
}

/// Times, counted in buckets whose bounds double.
#[derive(Clone, Copy, Default)]
pub(crate) struct Histogram {
    pub count: u64,
    pub total: Duration,
    pub max: Duration,
    /// How many were within each bound.
    within: [u64; 21],
}

impl Histogram {
    fn bounds() -> impl Iterator<Item = Duration> {
        (4..).map(|power| Duration::from_micros(1 << power))
    }

    pub fn add(&mut self, time: Duration) {
        (self.count, self.total, self.max) =
            (self.count + 1, self.total + time, self.max.max(time));
        for (count, bound) in self.within.iter_mut().zip(Self::bounds()) {
            *count += u64::from(time <= bound);
        }
    }

    /// Each bound, and how many times were within it.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        Self::bounds().zip(self.within)
    }
}
