//! The occupied cells of a segment, in Elias-Fano form.
//!
//! A cell's low bits are stored as they are, and its other bits name its bucket. The buckets are
//! written in unary: a 1 for each cell in the bucket, then a 0. Samples say how many cells precede
//! every 512th bucket, so a search counts through about one cache line.

use std::ops::Range;

use bytes::BufMut;

use crate::memory::prefetch;

const SAMPLE_BUCKETS: usize = 512;
const SAMPLE_BITS: f64 = 16.0;
/// The bytes of the last cell, the count and the number of low bits.
pub(super) const FIELD_BYTES: usize = 7;
/// A read at any bit of a byte gives at least this many.
const WORD_BITS: usize = 56;

/// The most cells for which any `keys` of them can be stored in `bits_per_key` each.
pub(super) fn affordable(keys: usize, bits_per_key: f64) -> u64 {
    let low_bits = (bits_per_key - 2.0).clamp(0.0, 32.0) as u32;
    // With under 2 bits a key there are fewer cells than keys, and a cell costs 2 bits at most.
    let least = (bits_per_key / 2.0).min(1.0);
    let bucket_bits = (bits_per_key - 1.0 - f64::from(low_bits)).max(least);
    let buckets = keys as f64 * bucket_bits / (1.0 + SAMPLE_BITS / SAMPLE_BUCKETS as f64);
    ((buckets * (1u64 << low_bits) as f64) as u64).clamp(1, u32::MAX.into())
}

/// The numbers that the layout follows from.
#[derive(Clone, Copy)]
struct Sizes {
    last: u32,
    count: u16,
    low_bits: u8,
}

impl Sizes {
    /// The bytes of the samples, the buckets and the low bits.
    #[inline(always)]
    fn part_bytes(self) -> [usize; 3] {
        let (last_bucket, count) = ((self.last >> self.low_bits) as usize, usize::from(self.count));
        [
            last_bucket / SAMPLE_BUCKETS * 2,
            last_bucket.saturating_add(1 + count).div_ceil(8),
            (count * usize::from(self.low_bits)).div_ceil(8),
        ]
    }
}

/// Appends `cells`, which start at 0 and strictly ascend.
#[inline(always)]
pub(super) fn write(cells: &[u32], out: &mut Vec<u8>) {
    let last = cells[cells.len() - 1];
    let low_bits = ((u64::from(last) + 1) / cells.len() as u64).ilog2() as u8;
    let sizes = Sizes { last, count: cells.len() as u16, low_bits };
    out.put_u32_le(last);
    out.put_u16_le(sizes.count);
    out.put_u8(low_bits);

    let [sample_bytes, bucket_bytes, low_bytes] = sizes.part_bytes();
    for sample in 1..=sample_bytes / 2 {
        let is_before = |&cell: &u32| ((cell >> low_bits) as usize) < sample * SAMPLE_BUCKETS;
        out.put_u16_le(cells.partition_point(is_before) as u16);
    }
    let ones = cells.iter().enumerate().map(|(at, &cell)| ((cell >> low_bits) as usize + at, 1));
    write_bits(ones, bucket_bytes, out);
    let (width, mask) = (usize::from(low_bits), (1 << low_bits) - 1);
    write_bits(
        cells.iter().enumerate().map(|(at, &cell)| (at * width, cell & mask)),
        low_bytes,
        out,
    );
}

/// Appends `len` bytes that are zeros but for `fields`: values at ascending bit positions.
#[inline(always)]
fn write_bits(fields: impl Iterator<Item = (usize, u32)>, len: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + len + 8, 0);
    let bytes = &mut out[start..];
    // The word is stored after every field, which costs less than a branch on whether it is full.
    let (mut word, mut word_at) = (0u64, 0);
    for (position, value) in fields {
        let at = position / 8;
        word = word.unbounded_shr((at - word_at) as u32 * 8) | u64::from(value) << (position % 8);
        word_at = at;
        bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
    }
    out.truncate(start + len);
}

/// Cells as [`write`] left them.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    sizes: Sizes,
    /// From the samples to the end of the filter.
    bytes: &'a [u8],
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (&[a, b, c, d, e, f, low_bits], bytes) = bytes.split_first_chunk::<FIELD_BYTES>()?;
        let (last, count) = (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([e, f]));
        (low_bits < 32).then_some(Self { sizes: Sizes { last, count, low_bits }, bytes })
    }

    /// The bytes that follow the cells, or `None` if the cells are cut short.
    pub fn after(self) -> Option<&'a [u8]> {
        self.bytes.get(self.sizes.part_bytes().iter().sum()..)
    }

    /// The highest occupied cell.
    #[inline(always)]
    pub fn last(self) -> u64 {
        self.sizes.last.into()
    }

    /// Prepares a search of `range`, which ends at or before the last cell.
    #[inline(always)]
    pub fn search(self, range: Range<u64>) -> Search<'a> {
        let [sample_bytes, bucket_bytes, _] = self.sizes.part_bytes();
        let (samples, bytes) = self.bytes.split_at(sample_bytes);
        let sample = (range.start >> self.sizes.low_bits) as usize / SAMPLE_BUCKETS;
        let stored = sample.checked_sub(1).map(|at| samples.as_chunks().0[at]);
        let skipped = (range.start >> self.sizes.low_bits) as u32 % SAMPLE_BUCKETS as u32;
        let buckets = (self.sizes.last >> self.sizes.low_bits).saturating_add(1);
        Search {
            bytes,
            likely_cells: (skipped * u32::from(self.sizes.count) / buckets) as u16,
            lows_at: bucket_bytes as u32,
            from: range.start as u32,
            to: range.end as u32,
            sampled_cells: stored.map_or(0, u16::from_le_bytes),
            low_bits: self.sizes.low_bits,
        }
    }
}

/// A search for an occupied cell in a range, which has not yet touched the buckets or the low bits.
#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    /// From the buckets to the end of the filter.
    bytes: &'a [u8],
    lows_at: u32,
    from: u32,
    to: u32,
    /// How many cells precede the sampled bucket that the search starts from.
    sampled_cells: u16,
    /// About how many more lie between that bucket and `from`.
    likely_cells: u16,
    low_bits: u8,
}

impl Search<'_> {
    /// The bit where the sampled bucket starts, and how many buckets lie between it and `from`.
    #[inline(always)]
    fn start(&self) -> (usize, usize) {
        let bucket = (self.from >> self.low_bits) as usize;
        let skipped = bucket % SAMPLE_BUCKETS;
        (bucket - skipped + usize::from(self.sampled_cells), skipped)
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        let (position, skipped) = self.start();
        let cells = usize::from(self.likely_cells);
        let low = (usize::from(self.sampled_cells) + cells) * usize::from(self.low_bits) / 8;
        let low = self.lows_at as usize + low;
        for at in [position / 8, (position + skipped + cells) / 8 + 8, low - low.min(24), low + 24]
        {
            prefetch(self.bytes.as_ptr().wrapping_add(at));
        }
    }

    #[inline(always)]
    pub fn finds_any(&self) -> bool {
        let (start, skipped) = self.start();
        let mut position = self.after_zeros(start, skipped);
        let (from, to) = (u64::from(self.from), u64::from(self.to));
        let mut bucket = from >> self.low_bits;
        loop {
            let empty = (self.bits(position).trailing_zeros() as usize).min(WORD_BITS);
            (position, bucket) = (position + empty, bucket + empty as u64);
            if bucket << self.low_bits >= to {
                return false;
            }
            if empty < WORD_BITS {
                let low_at = (position - bucket as usize) * usize::from(self.low_bits);
                let low =
                    self.bits(self.lows_at as usize * 8 + low_at) & ((1 << self.low_bits) - 1);
                let cell = bucket << self.low_bits | low;
                if cell >= from {
                    return cell < to;
                }
                position += 1;
            }
        }
    }

    /// The position just past the next `count` zeros from `position`.
    #[inline(always)]
    fn after_zeros(&self, mut position: usize, mut count: usize) -> usize {
        loop {
            let zeros = !self.bits(position) & ((1 << WORD_BITS) - 1);
            if count <= zeros.count_ones() as usize {
                return position + bits_holding(zeros, count as u32);
            }
            (position, count) = (position + WORD_BITS, count - zeros.count_ones() as usize);
        }
    }

    /// The bits from `position` on. Past the end of the filter they are zeros.
    #[inline(always)]
    fn bits(&self, position: usize) -> u64 {
        let word = self.bytes.get(position / 8..position / 8 + 8);
        word.and_then(<[u8]>::first_chunk).map_or(0, |&word| u64::from_le_bytes(word))
            >> (position % 8)
    }
}

/// The fewest low bits of `word` that hold `count` ones.
#[inline(always)]
fn bits_holding(word: u64, count: u32) -> usize {
    let mut too_few = 0;
    for step in [32, 16, 8, 4, 2, 1] {
        let ones = (word & ((1 << (too_few + step)) - 1)).count_ones();
        too_few += if ones < count { step } else { 0 };
    }
    too_few + usize::from(count > 0)
}
