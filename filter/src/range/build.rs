//! Builds a range filter in one pass over sorted keys, a stretch at a time.

use std::fmt;

use super::stretch::{Piece, Stretch};
use super::{RangeFilter, cells, index, segment, shared_len, visible};
use crate::target::MAX_BITS_PER_KEY;
use crate::{Error, Kernel};

/// The most keys in a segment. At this size a header costs about 0.15 bits a key.
const STRETCH_KEYS: usize = 4096;
/// With this many, a stretch can pay for the largest header that there is.
const MIN_BITS_PER_KEY: f64 = 4.0;
/// What a filter may spend beyond its budget, so that one of a few keys is still of use.
const ALLOWANCE_BITS: f64 = 512.0;
/// The most that a stretch passes on. More would only make grids finer than needed, and slower.
const MAX_SPARE_BITS: f64 = 4.0 * STRETCH_KEYS as f64;

/// Takes keys in ascending order. Made by [`RangeFilter::builder`].
///
/// Besides the filter so far, it holds up to 255 bytes each of the last 4,096 keys.
pub struct RangeFilterBuilder {
    bits_per_key: f64,
    /// What earlier segments left of their budget, or overspent if negative.
    spare_bits: f64,
    keys: u64,
    stretch: Stretch,
    segments: Vec<u8>,
    cells: Vec<u32>,
}

impl RangeFilterBuilder {
    pub(super) fn new(bits_per_key: f64) -> Result<Self, Error> {
        if !(MIN_BITS_PER_KEY..=MAX_BITS_PER_KEY).contains(&bits_per_key) {
            return Err(Error::Invalid(format!(
                "a range filter takes from {MIN_BITS_PER_KEY} to {MAX_BITS_PER_KEY} bits per key, \
                 not {bits_per_key:?}"
            )));
        }
        Ok(Self {
            bits_per_key,
            spare_bits: ALLOWANCE_BITS,
            keys: 0,
            stretch: Stretch::new(),
            segments: Vec::new(),
            cells: Vec::new(),
        })
    }

    /// Adds a key. A repeat is ignored, and a key whose first 255 bytes are below those of the last
    /// one is refused.
    #[inline]
    pub fn add(&mut self, key: &[u8]) -> Result<(), Error> {
        let key = visible(key);
        let mut shared = 0;
        if let Some(last) = self.stretch.last_key() {
            shared = shared_len(last, key);
            if key.get(shared) <= last.get(shared) {
                return if shared == last.len() { Ok(()) } else { Err(self.out_of_order()) };
            }
        } else {
            self.stretch.first_key = key.to_vec();
        }
        self.stretch.push(key, shared);
        self.keys += 1;
        if self.stretch.len() == STRETCH_KEYS {
            self.write_stretch(self.stretch.best_end());
        }
        Ok(())
    }

    #[cold]
    fn out_of_order(&self) -> Error {
        Error::Invalid(format!(
            "a range filter's keys must be added in ascending order, and the one after key {} is lower",
            self.keys
        ))
    }

    /// Ends the filter. It fails only past 4 GiB, or if there is no memory.
    pub fn finish(mut self) -> Result<RangeFilter, Error> {
        let last_key = self.stretch.last_key().unwrap_or_default().to_vec();
        if self.keys > 0 {
            self.write_stretch(self.stretch.len());
        }
        let ends = [&self.stretch.first_key[..], &last_key];
        RangeFilter::from_bytes(index::write(&self.segments, self.keys, ends)?)
    }

    /// Turns the stretch's first `count` keys into segments.
    #[inline(never)]
    fn write_stretch(&mut self, count: usize) {
        let budget = self.bits_per_key * count as f64 + self.spare_bits;
        let (pieces, header_bits) = self.stretch.cut(count, budget / count as f64);
        // A grid rounds its size down. What that saves goes to the next stretch.
        let cell_bits_per_key = (budget - header_bits) / count as f64;
        let start = self.segments.len();
        for piece in &pieces {
            Kernel::best().run(
                #[inline(always)]
                |_| self.write_segment(piece, cell_bits_per_key),
            );
        }
        let spent = 8 * (self.segments.len() - start + pieces.len() * index::ENTRY_BYTES);
        self.spare_bits = (budget - spent as f64).min(MAX_SPARE_BITS);
        self.stretch.drain(count);
    }

    #[inline(always)]
    fn write_segment(&mut self, piece: &Piece, cell_bits_per_key: f64) {
        let stretch = &self.stretch;
        let grid = stretch.grid(piece, cell_bits_per_key);
        let first_number = grid.number(stretch.tail(piece, piece.keys.start));
        stretch.number_keys(piece, grid, &mut self.cells);
        // Keys may share a cell. It is kept once, with no branch to mispredict.
        let (cells, mut count, mut last) = (&mut self.cells[..], 0, u32::MAX);
        for at in 0..cells.len() {
            let cell = cells[at].wrapping_sub(first_number as u32);
            cells[count] = cell;
            (count, last) = (count + usize::from(cell != last), cell);
        }
        segment::write_header(stretch.separator(piece), grid, first_number, &mut self.segments);
        cells::write(&cells[..count], &mut self.segments);
    }
}

impl fmt::Debug for RangeFilterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeFilterBuilder").field("keys", &self.keys).finish_non_exhaustive()
    }
}
