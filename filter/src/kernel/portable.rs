//! The kernels in plain Rust. They define what the vector kernels must compute.
#![deny(unsafe_code)]

use super::{Columns, FIELD_SHIFTS, Line, Sectors};

/// Tests four sectors at a time without branching. The first four reject nine absent keys in ten,
/// so the CPU predicts the one branch between the halves well.
#[inline(always)]
pub(super) fn has_bits(line: &Line, seed: u64, sectors: &Sectors) -> bool {
    let (words, unused) = (line.as_chunks().0, sectors.unused.rotated_by(seed));
    let passes = |sector: usize| {
        u64::from_le_bytes(words[sector]) >> (seed >> FIELD_SHIFTS[sector] & 63) | unused[sector]
    };
    passes(0) & passes(1) & passes(2) & passes(3) & 1 != 0
        && passes(4) & passes(5) & passes(6) & passes(7) & 1 != 0
}

#[inline(always)]
pub(super) fn set_bits(line: &mut Line, seed: u64, sectors: &Sectors) -> bool {
    let mut missing = 0;
    for ((word, used), shift) in
        line.as_chunks_mut().0.iter_mut().zip(sectors.used.rotated_by(seed)).zip(FIELD_SHIFTS)
    {
        let (old, bit) = (u64::from_le_bytes(*word), used << (seed >> shift & 63));
        missing |= bit & !old;
        *word = (old | bit).to_le_bytes();
    }
    missing == 0
}

/// Works on four 16-bit columns at a time, as the lanes of a `u64`.
#[inline(always)]
pub(super) fn parities(blocks: [&Columns; 4], coefficient: u64) -> u32 {
    const LANES: u64 = 0x0001_0001_0001_0001;
    let mut sums = [0; 2];
    for (index, block) in blocks.into_iter().enumerate() {
        let picks = (coefficient >> (16 * index) & 0xFFFF) * LANES;
        for (sum, &half) in sums.iter_mut().zip(block.as_chunks().0) {
            *sum ^= u64::from_le_bytes(half) & picks;
        }
    }
    // Fold each lane to a byte, so that all eight fit one word, and then each byte to a bit.
    let [low, high] = sums.map(|sum| (sum ^ sum >> 8) & (0xFF * LANES));
    let mut folded = low | high << 8;
    for shift in [4, 2, 1] {
        folded ^= folded >> shift;
    }
    // Bytes 0, 2, 4 and 6 are columns 0 to 3. The multiplier gathers four lanes at the top.
    let gather = |bits: u64| (bits & LANES).wrapping_mul(0x1000_2000_4000_8000) >> 60;
    (gather(folded) | gather(folded >> 8) << 4) as u32
}
