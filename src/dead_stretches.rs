//! Dead stretches: ranges of keys that scans have proved to hold nothing live.
//!
//! A queue takes its first key and deletes it, again and again, and each scan would step over all the
//! earlier tombstones. But a scan at sequence number `s` that finds no live key in a range has proved
//! what a range tombstone at `s` says: every version there up to `s` is dead. Later scans use that
//! as they use a range tombstone, and look only at what is newer. No write can make the proof
//! wrong, so writers know nothing of it, and forgetting one costs only time.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::counters::{Count, PerThread};
use crate::keys::KeyRange;

/// A reader cannot use a proof that is newer than itself. So one in every so many stretches that
/// are replaced moves down to an older generation, and a reader that lags finds one there.
const RENEWALS_PER_GENERATION: u32 = 8;
const GENERATIONS: usize = 6;
/// What all generations may take: a little for each entry of the keyspace, within these bounds.
const BYTES_PER_ENTRY: u64 = 2;
const BYTES_RANGE: (u64, u64) = (256 << 10, 16 << 20);
const BOOKKEEPING_BYTES: usize = 160;

/// To a reader at or after `seq` and `time_ms`, every version in `range` up to `seq` is dead.
#[derive(Clone)]
pub(crate) struct DeadStretch {
    pub range: KeyRange,
    pub seq: u64,
    time_ms: u64,
    /// How many stretches it has replaced in its generation, one after another.
    renewals: u32,
}

/// One keyspace's dead stretches.
#[derive(Default)]
pub(crate) struct DeadStretches {
    has_any: AtomicBool,
    known: RwLock<Known>,
    /// The dead entries that scans have stepped over or skipped from.
    pub steps: PerThread<Count>,
}

#[derive(Default)]
struct Known {
    /// Newest first. In each, the stretches don't overlap, and lie under their low ends.
    generations: [BTreeMap<Vec<u8>, Arc<DeadStretch>>; GENERATIONS],
    bytes: usize,
    allowed_bytes: usize,
}

impl DeadStretch {
    /// The newest version in the range that a reader at `seq` can skip. If the proof is of its own
    /// moment, those that it does not cover are too new to see.
    pub fn skips_up_to(&self, seq: u64) -> u64 {
        if self.seq == seq { u64::MAX } else { self.seq }
    }

    fn size_bytes(&self) -> usize {
        BOOKKEEPING_BYTES + 2 * self.range.low.len() + self.range.high.as_ref().map_or(0, Vec::len)
    }
}

impl DeadStretches {
    /// A stretch that a reader at `seq` and `time_ms` can use, and that holds the last possible key
    /// within the upper bound `end`.
    #[inline]
    pub fn find(&self, end: Bound<&[u8]>, seq: u64, time_ms: u64) -> Option<Arc<DeadStretch>> {
        self.has_any.load(Relaxed).then(|| self.search(end, seq, time_ms))?
    }

    fn search(&self, end: Bound<&[u8]>, seq: u64, time_ms: u64) -> Option<Arc<DeadStretch>> {
        let reaches = |range: &KeyRange| match (end, range.high.as_deref()) {
            (_, None) => true,
            (Bound::Included(key), Some(high)) => key < high,
            (Excluded(key), Some(high)) => key <= high,
            (Unbounded, Some(_)) => false,
        };
        let known = self.known.read();
        let mut nearest = (known.generations.iter())
            .filter_map(|stretches| stretches.range::<[u8], _>((Unbounded, end)).next_back());
        let found =
            nearest.find(|(_, it)| it.seq <= seq && it.time_ms <= time_ms && reaches(&it.range))?;
        Some(found.1.clone())
    }

    /// Notes that a scan at `seq` and `time_ms` found no live key in `range`. `entries` gives the
    /// size of the keyspace.
    pub fn add(&self, range: KeyRange, seq: u64, time_ms: u64, entries: impl FnOnce() -> u64) {
        let known = &mut *self.known.write();
        known.insert(0, DeadStretch { range, seq, time_ms, renewals: 0 });
        self.has_any.store(true, Relaxed);
        if known.bytes > known.allowed_bytes {
            known.allowed_bytes =
                (BYTES_PER_ENTRY * entries()).clamp(BYTES_RANGE.0, BYTES_RANGE.1) as usize;
            if known.bytes > known.allowed_bytes {
                known.forget_older_half();
            }
        }
    }
}

impl Known {
    /// Puts `new` in the first generation from this one on that has nothing newer in its range.
    fn insert(&mut self, generation: usize, mut new: DeadStretch) {
        let Some(stretches) = self.generations.get(generation) else { return };
        let KeyRange { low, high } = &new.range;
        let below_high = (Unbounded, high.as_deref().map_or(Unbounded, Excluded));
        let nearest = stretches.range::<[u8], _>(below_high).rev().map(|(_, old)| old);
        let replaced: Vec<_> =
            nearest.take_while(|old| old.range.ends_after(low)).cloned().collect();
        if replaced.iter().any(|old| old.seq > new.seq) {
            return self.insert(generation + 1, new);
        }
        for old in &replaced {
            self.generations[generation].remove(&old.range.low);
            self.bytes -= old.size_bytes();
            if old.range.low < *low {
                let range = KeyRange { low: old.range.low.clone(), high: Some(low.clone()) };
                self.put(generation, DeadStretch { range, ..**old });
            }
            if let Some(high) = high.as_ref().filter(|high| old.range.ends_after(high)) {
                let range = KeyRange { low: high.clone(), high: old.range.high.clone() };
                self.put(generation, DeadStretch { range, ..**old });
            }
        }
        if let Some(old) = replaced.into_iter().max_by_key(|old| old.renewals) {
            new.renewals = old.renewals.wrapping_add(1);
            if new.renewals % RENEWALS_PER_GENERATION == 1 {
                self.insert(
                    generation + 1,
                    DeadStretch { renewals: 0, ..Arc::unwrap_or_clone(old) },
                );
            }
        }
        self.put(generation, new);
    }

    fn put(&mut self, generation: usize, stretch: DeadStretch) {
        self.bytes += stretch.size_bytes();
        self.generations[generation].insert(stretch.range.low.clone(), stretch.into());
    }

    fn forget_older_half(&mut self) {
        let all = self.generations.iter().flat_map(BTreeMap::values);
        let mut seqs: Vec<u64> = all.map(|stretch| stretch.seq).collect();
        let middle = seqs.len() / 2;
        let median = *seqs.select_nth_unstable(middle).1;
        for stretches in &mut self.generations {
            let old = stretches.extract_if(.., |_, stretch| stretch.seq <= median);
            self.bytes -= old.map(|(_, stretch)| stretch.size_bytes()).sum::<usize>();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_found_was_proved_and_memory_stays_bounded() {
        let (stretches, mut rng) = (DeadStretches::default(), fastrand::Rng::with_seed(5));
        let (mut proofs, mut found) = (BTreeMap::new(), 0);
        for seq in (1..20_000).map(|n: u64| n ^ 5) {
            let (low, len) = (rng.u16(..60_000), rng.u16(1..30));
            let range = KeyRange::new(low.to_be_bytes()..(low + len).to_be_bytes());
            stretches.add(range.clone(), seq, seq, || 0);
            proofs.insert(seq, range);
            assert!(stretches.known.read().bytes <= BYTES_RANGE.0 as usize);

            let (key, reader) = ((low + rng.u16(..40)).to_be_bytes(), seq + rng.u64(..8));
            if let Some(stretch) = stretches.find(Bound::Included(&key), reader, reader - 1) {
                let (range, proved) = (&stretch.range, &proofs[&stretch.seq]);
                assert!(stretch.seq < reader && range.contains(&key));
                assert!(proved.low <= range.low && range.high <= proved.high);
                found += 1;
            }
        }
        assert!(found > 5000, "{found}");
    }
}
