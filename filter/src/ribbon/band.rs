//! Banding: Gaussian elimination with XOR, one equation at a time, bumping those that do not fit.
//!
//! This is the tuned form of `add_equation` and `band_bucket` in `plain.rs`. Read those first.
//!
//! Each slot has at most one row: the equation that starts at that slot. If a new equation starts
//! at a slot that is taken, it is *reduced*: XORed with that row, so that it starts further on.
//! This repeats until it reaches a free slot. If its coefficient becomes 0 first, it does not fit.

use std::array;
use std::ops::Range;

use super::layout::{BLOCK_SLOTS, BUCKET_SLOTS, Key, Layer, THRESHOLDS};
use crate::Error;
use crate::memory::Buffer;

/// How many equations are reduced side by side: as many as fit in the CPU's registers.
const LOCKSTEP: usize = 4;
/// Banding a bucket touches no row this far from its start, so a byte can number the rows.
pub(super) const BUCKET_REACH_SLOTS: usize = 256;

/// The rows of a whole filter. An empty slot has a coefficient and a fingerprint of 0.
pub(super) struct Matrix {
    coefficients: Buffer,
    fingerprints: Buffer,
}

impl Matrix {
    pub fn new(slots: usize) -> Result<Self, Error> {
        Ok(Self {
            coefficients: Buffer::try_zeroed(slots * size_of::<u64>())?,
            fingerprints: Buffer::try_zeroed(slots * size_of::<u32>())?,
        })
    }

    /// The rows of `slots`. The matrix grows if it ends before they do.
    pub fn rows(&mut self, slots: Range<usize>) -> Result<Rows<'_>, Error> {
        if self.coefficients.len() < slots.end * size_of::<u64>() {
            let old = std::mem::replace(self, Self::new(slots.end + slots.end / 8)?);
            self.coefficients[..old.coefficients.len()].copy_from_slice(&old.coefficients);
            self.fingerprints[..old.fingerprints.len()].copy_from_slice(&old.fingerprints);
        }
        Ok(Rows {
            coefficients: &mut bytemuck::cast_slice_mut(&mut self.coefficients)[slots.clone()],
            fingerprints: &mut bytemuck::cast_slice_mut(&mut self.fingerprints)[slots],
        })
    }
}

/// Consecutive rows of the matrix. Bit 0 of a coefficient is the row's own slot.
#[derive(Default)]
pub(super) struct Rows<'a> {
    pub coefficients: &'a mut [u64],
    pub fingerprints: &'a mut [u32],
}

impl Rows<'_> {
    /// Runs `attempt`, and puts the rows back as they were unless it succeeds.
    pub fn keep_if(&mut self, attempt: impl FnOnce(Rows<'_>) -> bool) -> bool {
        let saved = (self.coefficients.to_vec(), self.fingerprints.to_vec());
        let succeeded =
            attempt(Rows { coefficients: self.coefficients, fingerprints: self.fingerprints });
        if !succeeded {
            self.coefficients.copy_from_slice(&saved.0);
            self.fingerprints.copy_from_slice(&saved.1);
        }
        succeeded
    }

    /// Takes away the rows from `at` on.
    pub fn split_off(&mut self, at: usize) -> Self {
        Self {
            coefficients: self.coefficients.split_off_mut(at..).expect("a slot in range"),
            fingerprints: self.fingerprints.split_off_mut(at..).expect("a slot in range"),
        }
    }

    /// The rows that the bucket which starts at `first` can reach.
    #[inline(always)]
    fn of_bucket(&mut self, first: usize) -> BucketRows<'_> {
        BucketRows {
            coefficients: self.coefficients[first..].first_chunk_mut().expect("rows in reach"),
            fingerprints: self.fingerprints[first..].first_chunk_mut().expect("rows in reach"),
        }
    }
}

/// An equation that is being reduced. Bit 0 of its coefficient stands for `slot`.
#[derive(Clone, Copy)]
struct Equation {
    slot: u8,
    coefficient: u64,
    fingerprint: u32,
}

/// The 256 rows from a bucket's start. Indexing them with a byte needs no bounds check.
struct BucketRows<'a> {
    coefficients: &'a mut [u64; BUCKET_REACH_SLOTS],
    fingerprints: &'a mut [u32; BUCKET_REACH_SLOTS],
}

impl BucketRows<'_> {
    /// One step of elimination: XORs the equation with the row at its slot, and moves it on to the
    /// first slot that it still involves.
    ///
    /// There is no branch, because extra steps do no harm. A free row is all zeros, and changes
    /// nothing. An equation that has become 0 stays at its slot, where it alternates between 0 and
    /// a copy of that row, and `place` refuses both.
    #[inline(always)]
    fn reduce(&self, equation: &mut Equation) {
        equation.coefficient ^= self.coefficients[usize::from(equation.slot)];
        equation.fingerprint ^= self.fingerprints[usize::from(equation.slot)];
        let zeros = equation.coefficient.trailing_zeros() % 64;
        equation.coefficient >>= zeros;
        equation.slot += zeros as u8;
    }

    /// Reduces several equations side by side, until none moves. Each step must wait for a read
    /// from memory, and the CPU can overlap the reads of different equations.
    #[inline(always)]
    fn reduce_together(&self, equations: &mut [Equation; LOCKSTEP]) {
        let mut before = None;
        loop {
            for _ in 0..2 {
                equations.iter_mut().for_each(|equation| self.reduce(equation));
            }
            // The sum of the slots stands still once no equation moves. It can also wrap round to
            // the same value and end the loop early, which is safe: `place` reduces further.
            let slot_sum =
                equations.iter().fold(0, |sum, equation| equation.slot.wrapping_add(sum));
            if before.replace(slot_sum) == Some(slot_sum) {
                return;
            }
        }
    }

    /// Reduces an equation to a free slot and stores it there. `None` means that it does not fit.
    #[inline(always)]
    fn place(&mut self, mut equation: Equation) -> Option<u8> {
        while equation.coefficient != 0 {
            let slot = usize::from(equation.slot);
            if self.coefficients[slot] == 0 {
                self.coefficients[slot] = equation.coefficient;
                self.fingerprints[slot] = equation.fingerprint;
                return Some(equation.slot);
            }
            self.reduce(&mut equation);
        }
        None
    }

    /// Places `keys` from the last to the first, until one does not fit. Lists their slots in
    /// `placed`.
    #[inline(always)]
    fn place_backwards(&mut self, keys: &[u64], offset: impl Fn(u64) -> u8, placed: &mut Vec<u8>) {
        placed.clear();
        for group in keys.rchunks(LOCKSTEP) {
            // A short group is padded with copies of one key. The copies are not placed.
            let mut equations = array::from_fn(|index| {
                let key = group[(group.len() - 1).saturating_sub(index)];
                let (coefficient, fingerprint) = (Key(key).coefficient(), Key(key).fingerprint());
                Equation { slot: offset(key) & !(BLOCK_SLOTS as u8 - 1), coefficient, fingerprint }
            });
            self.reduce_together(&mut equations);
            for &equation in &equations[..group.len()] {
                let Some(slot) = self.place(equation) else { return };
                placed.push(slot);
            }
        }
    }

    /// Erases rows. They must be the last ones placed, so that no other row was reduced by them.
    fn clear(&mut self, slots: &[u8]) {
        for slot in slots.iter().map(|&slot| usize::from(slot)) {
            (self.coefficients[slot], self.fingerprints[slot]) = (0, 0);
        }
    }
}

/// Consecutive buckets of a layer, which one thread can band alone.
pub(super) struct Segment<'a> {
    pub layer: Layer,
    /// The position in the layer at which the rows and the buckets start.
    pub start: usize,
    pub rows: Rows<'a>,
    /// The keys whose positions lie in these buckets, sorted.
    pub keys: &'a [u64],
    /// Receives each bucket's threshold code.
    pub codes: &'a mut [u8],
    /// Receives the keys left for the next layer.
    pub bumped: &'a mut Vec<u64>,
}

impl Segment<'_> {
    /// Bands the buckets from first to last, and each bucket's keys from last to first. A bucket is
    /// most crowded at its start, where the one before spills into it. So the keys that do not fit
    /// have the lowest offsets, and one threshold can bump them.
    #[inline(always)]
    pub fn band(self) {
        let Self { layer, start, mut rows, mut keys, codes, bumped } = self;
        let position = |key| layer.position(Key(key)) - start;
        let mut placed = Vec::new();
        for (index, code) in codes.iter_mut().enumerate() {
            let first = index * BUCKET_SLOTS;
            let count =
                keys.iter().take_while(|&&key| position(key) < first + BUCKET_SLOTS).count();
            let bucket = keys.split_off(..count).expect("a count in range");
            let (mut bucket_rows, offset) =
                (rows.of_bucket(first), |key| (position(key) - first) as u8);
            bucket_rows.place_backwards(bucket, offset, &mut placed);
            let Some(&unplaced) = bucket[..count - placed.len()].last() else { continue };

            // Take the lowest threshold that bumps that key, and erase the others that it bumps.
            let lowest = THRESHOLDS.partition_point(|&threshold| threshold <= offset(unplaced));
            let below = bucket.partition_point(|&key| offset(key) < THRESHOLDS[lowest]);
            bucket_rows.clear(&placed[count - below..]);
            bumped.extend_from_slice(&bucket[..below]);
            *code = lowest as u8;
        }
    }
}
