//! Writing pairs that are already in memory as tables, with no copy and no spill.
//!
//! This is a sample sort of the pairs' numbers. A few keys, picked at random, cut the key range into
//! buckets that each sort within the CPU's cache. Each thread then takes a stretch of buckets and writes
//! tables of its own, which together are one run.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::thread::Builder;

use skipstone_filter::memory::prefetch;
use skipstone_sstable::{EntryKind, Version};

use crate::compaction::output::Output;
use crate::error::{Error, Result};
use crate::heads;
use crate::run::StoredTable;

const BUCKET_PAIRS: usize = 4096;
const MAX_BUCKETS: usize = 4096;
/// A thread is worth starting, and its tables worth having, for this many pairs.
const THREAD_PAIRS: usize = 1 << 16;
const MAX_THREADS: usize = 4;
const PREFETCH_PAIRS: usize = 12;

/// Pairs that are numbered from 0. Of two with the same key, the later wins.
pub(crate) struct InPlace<K, V> {
    pub count: u32,
    pub key: K,
    pub value: V,
    pub expires_ms: Option<u64>,
}

/// The numbers of the pairs in each bucket, ascending.
type Buckets = Vec<Vec<u32>>;

impl<'a, K: Fn(u32) -> &'a [u8] + Sync, V: Fn(u32) -> &'a [u8] + Sync> InPlace<K, V> {
    /// Each partition's tables. No table is written unless all pairs pass `check`. The calling thread
    /// asks `go_on` now and then, and an error from that ends the work.
    pub fn write(
        &self,
        check: impl Fn(&[u8], EntryKind) -> Result<()> + Sync,
        new_output: impl Fn() -> Output + Sync,
        go_on: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Vec<StoredTable>>> {
        let count = self.count as usize;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = (count / THREAD_PAIRS).clamp(1, cores.min(MAX_THREADS));
        let mut rng = fastrand::Rng::with_seed(0);
        let cuts = (count / BUCKET_PAIRS).min(MAX_BUCKETS - 1);
        let mut cuts: Vec<_> = (0..cuts).map(|_| rng.u32(..self.count)).collect();
        let cut_heads = heads::sort(&mut cuts, &self.key);

        let shares: Vec<Buckets> = on_threads(threads, go_on, |thread, go_on| {
            let mut buckets = vec![Vec::new(); cuts.len() + 1];
            for number in
                (count * thread / threads..count * (thread + 1) / threads).map(|at| at as u32)
            {
                if (number as usize).is_multiple_of(THREAD_PAIRS) {
                    go_on()?;
                }
                let key = (self.key)(number);
                check(key, self.kind(number))?;
                buckets[cut_heads.rank(key, &cuts, |at| (self.key)(cuts[at]) < key)].push(number);
            }
            Ok(buckets)
        })?;

        let stretches = on_threads(threads, go_on, |thread, go_on| {
            let (mut output, mut numbers, mut before) = (new_output(), Vec::new(), 0);
            for bucket in 0..=cuts.len() {
                if before * threads / count.max(1) == thread {
                    go_on()?;
                    numbers.clear();
                    shares.iter().for_each(|share| numbers.extend(&share[bucket]));
                    self.write_bucket(&mut numbers, &mut output)?;
                }
                before += shares.iter().map(|share| share[bucket].len()).sum::<usize>();
            }
            output.finish()
        })?;
        let join = |mut all: Vec<Vec<_>>, next: Vec<Vec<_>>| {
            all.iter_mut().zip(next).for_each(|(run, tables)| run.extend(tables));
            all
        };
        Ok(stretches.into_iter().reduce(join).expect("there is a thread"))
    }

    #[inline]
    fn kind(&self, number: u32) -> EntryKind<'a> {
        EntryKind::Put { value: (self.value)(number), expires_ms: self.expires_ms }
    }

    fn write_bucket(&self, numbers: &mut [u32], output: &mut Output) -> Result<()> {
        numbers.iter().for_each(|&number| prefetch((self.key)(number).as_ptr()));
        let heads = heads::sort(numbers, &self.key).heads;
        for (at, &number) in numbers.iter().enumerate() {
            if let Some(&ahead) = numbers.get(at + PREFETCH_PAIRS) {
                prefetch((self.key)(ahead).as_ptr());
                let value = (self.value)(ahead).as_ptr();
                (0..3).for_each(|line| prefetch(value.wrapping_add(64 * line)));
            }
            let key = (self.key)(number);
            let is_repeated =
                heads.get(at + 1) == Some(&heads[at]) && (self.key)(numbers[at + 1]) == key;
            if !is_repeated {
                output.add(key, [Version { seq: 0, kind: self.kind(number) }])?;
            }
        }
        Ok(())
    }
}

/// The results of `work` for each thread's number. The calling thread is number 0, and the only one to
/// ask `go_on`. Once one thread has failed, the others are told to give up.
fn on_threads<T: Send>(
    threads: usize,
    go_on: &mut dyn FnMut() -> Result<()>,
    work: impl Fn(usize, &mut dyn FnMut() -> Result<()>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let failure = OnceLock::<Error>::new();
    let run = |thread, go_on: &mut dyn FnMut() -> Result<()>| {
        let mut go_on = || failure.get().cloned().map_or_else(&mut *go_on, Err);
        work(thread, &mut go_on).map_err(|error| failure.get_or_init(|| error).clone())
    };
    let run = &run;
    std::thread::scope(|scope| {
        let spawn =
            |thread| Builder::new().spawn_scoped(scope, move || run(thread, &mut || Ok(())));
        let others: Vec<_> = (1..threads).map(spawn).collect();
        let mut results = vec![run(0, go_on)];
        for (thread, spawned) in (1..).zip(others) {
            results.push(match spawned {
                Ok(other) => other.join().unwrap_or_else(|panic| resume_unwind(panic)),
                // The system has no thread to spare.
                Err(_) => run(thread, go_on),
            });
        }
        results.into_iter().collect()
    })
}
