//! Banding: Gaussian elimination over GF(2), one equation at a time, bumping those that do not fit.
//!
//! Each slot holds at most one row, an equation whose first term is that slot. A new equation is
//! added to the row in its way until it reaches an empty slot. If it vanishes first, it depends on
//! the others and cannot be stored.

use std::array;
use std::ops::Range;

use super::layout::{BLOCK_SLOTS, BUCKET_SLOTS, Key, Layer, THRESHOLDS};
use crate::Error;
use crate::memory::Buffer;

/// The equations reduced in step: as many as fit the registers.
const LOCKSTEP: usize = 4;
/// The slots from a bucket's start that banding it borrows: those that a byte can number.
pub(super) const STRETCH_SLOTS: usize = 256;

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

/// A stretch of the matrix. Bit 0 of a coefficient is the row's own slot.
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
    fn stretch(&mut self, first: usize) -> Stretch<'_> {
        Stretch {
            coefficients: self.coefficients[first..].first_chunk_mut().expect("a whole stretch"),
            fingerprints: self.fingerprints[first..].first_chunk_mut().expect("a whole stretch"),
        }
    }
}

/// An equation on its way to a slot. Bit 0 of its coefficient is the slot that it has reached.
#[derive(Clone, Copy)]
struct Equation {
    slot: u8,
    coefficient: u64,
    fingerprint: u32,
}

/// The rows from a bucket's start. A slot's number is a byte, so it needs no bounds check.
struct Stretch<'a> {
    coefficients: &'a mut [u64; STRETCH_SLOTS],
    fingerprints: &'a mut [u32; STRETCH_SLOTS],
}

impl Stretch<'_> {
    /// Adds the row in the equation's way, if there is one, and moves on to its next term. It has no
    /// branch. A vanished equation stays where it is, and takes on and loses that row by turns.
    #[inline(always)]
    fn reduce(&self, equation: &mut Equation) {
        equation.coefficient ^= self.coefficients[usize::from(equation.slot)];
        equation.fingerprint ^= self.fingerprints[usize::from(equation.slot)];
        let zeros = equation.coefficient.trailing_zeros() % 64;
        equation.coefficient >>= zeros;
        equation.slot += zeros as u8;
    }

    /// Reduces several equations in step, until none moves. Each step waits on a load, and this way
    /// the waits overlap.
    #[inline(always)]
    fn reduce_together(&self, equations: &mut [Equation; LOCKSTEP]) {
        let mut before = None;
        loop {
            for _ in 0..2 {
                equations.iter_mut().for_each(|equation| self.reduce(equation));
            }
            // If the sum happens to wrap back to itself, `place` finishes the work.
            let progress =
                equations.iter().fold(0, |sum, equation| equation.slot.wrapping_add(sum));
            if before.replace(progress) == Some(progress) {
                return;
            }
        }
    }

    /// Stores an equation, and returns the slot where it came to rest.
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

    /// Places `keys` from the last to the first, until one does not fit. Lists their slots in `placed`.
    #[inline(always)]
    fn place_backwards(&mut self, keys: &[u64], offset: impl Fn(u64) -> u8, placed: &mut Vec<u8>) {
        placed.clear();
        for group in keys.rchunks(LOCKSTEP) {
            // A short group is made up with repeats, which are not placed.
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

    /// Takes back the rows placed last. No earlier row has had them added to it.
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
    /// Takes buckets from left to right, and a bucket's keys from right to left. The keys that meet
    /// the overflow of the bucket before then come last, so one threshold can bump just those.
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
            let (mut stretch, offset) = (rows.stretch(first), |key| (position(key) - first) as u8);
            stretch.place_backwards(bucket, offset, &mut placed);
            let Some(&misfit) = bucket[..count - placed.len()].last() else { continue };

            let least = THRESHOLDS.partition_point(|&threshold| threshold <= offset(misfit));
            let below = bucket.partition_point(|&key| offset(key) < THRESHOLDS[least]);
            stretch.clear(&placed[count - below..]);
            bumped.extend_from_slice(&bucket[..below]);
            *code = least as u8;
        }
    }
}
