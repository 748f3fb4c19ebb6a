//! Banding: Gaussian elimination over GF(2), one equation at a time, bumping those that do not fit.
//!
//! Each slot holds at most one row, an equation whose first term is that slot. A new equation is
//! added to the row in its way until it reaches an empty slot. If it vanishes first, it depends on
//! the others and cannot be stored.

use std::ops::Range;

use super::layout::{BLOCK_SLOTS, BUCKET_SLOTS, Key, Layer, THRESHOLDS};
use crate::Error;
use crate::memory::Buffer;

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
    /// Takes away the rows from `at` on.
    pub fn split_off(&mut self, at: usize) -> Self {
        Self {
            coefficients: self.coefficients.split_off_mut(at..).expect("a slot in range"),
            fingerprints: self.fingerprints.split_off_mut(at..).expect("a slot in range"),
        }
    }

    /// Stores the key's equation, which starts at `slot`. Returns the slot where it came to rest.
    #[inline(always)]
    fn place(&mut self, mut slot: usize, key: Key) -> Option<usize> {
        let (mut coefficient, mut fingerprint) = (key.coefficient(), key.fingerprint());
        while self.coefficients[slot] != 0 {
            coefficient ^= self.coefficients[slot];
            fingerprint ^= self.fingerprints[slot];
            if coefficient == 0 {
                return None;
            }
            let zeros = coefficient.trailing_zeros();
            coefficient >>= zeros;
            slot += zeros as usize;
        }
        (self.coefficients[slot], self.fingerprints[slot]) = (coefficient, fingerprint);
        Some(slot)
    }

    /// Places `keys` from the last to the first, until one does not fit. Lists their slots in `placed`.
    #[inline(always)]
    fn place_backwards(
        &mut self,
        keys: &[u64],
        position: impl Fn(u64) -> usize,
        placed: &mut Vec<usize>,
    ) {
        placed.clear();
        for &key in keys.iter().rev() {
            match self.place(position(key) / BLOCK_SLOTS * BLOCK_SLOTS, Key(key)) {
                Some(slot) => placed.push(slot),
                None => return,
            }
        }
    }

    /// Takes back the rows placed last. No earlier row has had them added to it.
    fn clear(&mut self, slots: &[usize]) {
        for &slot in slots {
            (self.coefficients[slot], self.fingerprints[slot]) = (0, 0);
        }
    }

    /// Places all of a layer's keys or, returning `false`, none.
    pub fn place_all(&mut self, layer: Layer, keys: &[u64]) -> bool {
        let mut placed = Vec::with_capacity(keys.len());
        self.place_backwards(keys, |key| layer.position(Key(key)), &mut placed);
        let fitted = placed.len() == keys.len();
        if !fitted {
            self.clear(&placed);
        }
        fitted
    }
}

/// Consecutive buckets of a layer, which one thread can band alone.
pub(super) struct Segment<'a> {
    pub layer: Layer,
    /// The position in the layer of the first row and the first bucket.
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
            rows.place_backwards(bucket, position, &mut placed);
            let Some(&misfit) = bucket[..count - placed.len()].last() else { continue };

            let offset = |key| (position(key) - first) as u8;
            let least = THRESHOLDS.partition_point(|&threshold| threshold <= offset(misfit));
            let below = bucket.partition_point(|&key| offset(key) < THRESHOLDS[least]);
            rows.clear(&placed[count - below..]);
            bumped.extend_from_slice(&bucket[..below]);
            *code = least as u8;
        }
    }
}
