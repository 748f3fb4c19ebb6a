//! The kernels in plain Rust. They define what the vector kernels must compute.
#![deny(unsafe_code)]

use super::{Columns, Line, Salts};

/// The 64-bit word of a line, and the bit of that word, that a seed and a salt pick.
#[inline(always)]
fn pick(seed: u32, salt: u32) -> (usize, u32) {
    let product = seed.wrapping_mul(salt);
    ((product >> 29) as usize, (product >> 23) % 64)
}

#[inline]
pub(super) fn has_bits(line: &Line, seed: u32, salts: &Salts) -> bool {
    let words = line.as_chunks().0;
    // No early exit: a mispredicted branch costs more than the remaining probes.
    let all = salts.iter().fold(1, |all, &salt| {
        let (word, bit) = pick(seed, salt);
        all & (u64::from_le_bytes(words[word]) >> bit)
    });
    all != 0
}

/// Sets the bits that `seed` and `salts` pick.
#[inline(always)]
pub(crate) fn set_bits(line: &mut Line, seed: u32, salts: &Salts) {
    let words = line.as_chunks_mut().0;
    for &salt in salts {
        let (word, bit) = pick(seed, salt);
        words[word] = (u64::from_le_bytes(words[word]) | 1 << bit).to_le_bytes();
    }
}

/// Works on four 16-bit columns at a time, as the lanes of a `u64`.
#[inline]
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
