//! Back-substitution: from the banded rows to the bits that a query reads.
//!
//! This is the tuned form of `back_substitute` in `plain.rs`. Read that first.
//!
//! The plain form XORs whole slots, one by one. Here each bit of the fingerprint (a column) is
//! solved separately. One `u64` then holds that bit of all 64 slots that a row can involve, and
//! their XOR is the parity of `values & coefficient`. Each pass over the rows solves eight columns.

use super::band::Rows;
use super::layout::{BLOCK_SLOTS, GROUP_COLUMNS, Layout, REACH_BLOCKS};

/// Fills in the blocks of `bytes`. A row involves only its own slot and later ones, so going from
/// the last slot to the first leaves one unknown in each. A slot with no row may take any value,
/// and gets 0.
#[inline(always)]
pub(super) fn solve(rows: &Rows<'_>, layout: &Layout, bytes: &mut [u8]) {
    let coefficients = rows.coefficients.as_chunks::<BLOCK_SLOTS>().0;
    let fingerprints = rows.fingerprints.as_chunks::<BLOCK_SLOTS>().0;
    for first in (0..layout.columns).step_by(GROUP_COLUMNS) {
        // For each column, its bit of the 64 slots solved last, with the latest in bit 0.
        let mut solved = [0_u64; GROUP_COLUMNS];
        for (block, rows) in coefficients.iter().zip(fingerprints).enumerate().rev() {
            for (coefficient, fingerprint) in rows.0.iter().zip(rows.1).rev() {
                let fingerprint = fingerprint >> first;
                for (column, values) in solved.iter_mut().enumerate() {
                    // Bit 0 becomes this row's slot, and is set if the other slots give the wrong
                    // bit.
                    *values <<= 1;
                    let sum = (*values & coefficient).count_ones() ^ fingerprint >> column;
                    *values |= u64::from(sum & 1);
                }
            }
            store(layout, bytes, block, first, solved.map(|values| (values as u16).to_le_bytes()));
        }
    }
}

/// Writes up to eight of a block's columns, starting with column `first`.
#[inline(always)]
fn store(
    layout: &Layout,
    bytes: &mut [u8],
    block: usize,
    first: usize,
    words: [[u8; 2]; GROUP_COLUMNS],
) {
    let mut write = |offset: usize, columns: usize| {
        let words = words[..(columns - first).min(GROUP_COLUMNS)].as_flattened();
        bytes[offset + 2 * first..][..words.len()].copy_from_slice(words);
    };
    let window = layout.window(block);
    write(window.offset, window.columns);
    // An equation that starts in the last narrow blocks reaches into the first full-width ones. A
    // query needs its four blocks to be of one width, so those are also stored narrow.
    let narrow = layout.narrow_blocks;
    if narrow > 0 && (narrow..narrow + REACH_BLOCKS).contains(&block) {
        write(layout.blocks_at + block * 2 * (layout.columns - 1), layout.columns - 1);
    }
}
