//! Answering many keys at once: first find every key's blocks, then read them with prefetching.
//!
//! Keys are taken in chunks, and each step is a short loop over the whole chunk. That avoids
//! branches that depend on a key, which the CPU would often mispredict.

use std::convert::Infallible;

use super::Ribbon;
use super::layout::{GROUP_COLUMNS, Key, Window};
use crate::Kernel;

/// The keys located before any is answered.
const CHUNK: usize = 256;
/// A key's blocks are prefetched this many keys before they are read.
const LOOKAHEAD: usize = 24;

/// Where a chunk's keys lie. Separate arrays let the compiler compute the windows with SIMD.
struct Located {
    keys: [Key; CHUNK],
    blocks: [u32; CHUNK],
    /// Each key's window. Offsets past the chunk's end are only ever prefetched.
    offsets: [usize; CHUNK + LOOKAHEAD],
    columns: [u32; CHUNK],
}

#[inline(always)]
pub(super) fn answer(ribbon: &Ribbon, kernel: Kernel, hashes: &[u64], answers: &mut [bool]) {
    let (bytes, widest) = (&ribbon.bytes[..], ribbon.layout.columns);
    let mut located =
        Located { keys: [Key(0); _], blocks: [0; _], offsets: [0; _], columns: [0; _] };
    for (hashes, answers) in hashes.chunks(CHUNK).zip(answers.chunks_mut(CHUNK)) {
        if located.fill(ribbon, hashes).is_none() {
            hashes
                .iter()
                .zip(answers)
                .for_each(|(&hash, answer)| *answer = ribbon.contains_hash(hash));
            continue;
        }
        let Located { keys, offsets, columns, .. } = &located;
        let widest_at = |index: usize| Window { offset: offsets[index], columns: widest };
        let window =
            |index: usize| Window { offset: offsets[index], columns: columns[index] as usize };
        (0..LOOKAHEAD.min(hashes.len())).for_each(|index| widest_at(index).prefetch(bytes));
        if widest <= GROUP_COLUMNS {
            for (index, answer) in (0..CHUNK).zip(answers) {
                widest_at(index + LOOKAHEAD).prefetch_group(bytes);
                *answer = window(index).group_satisfies(kernel, bytes, keys[index]);
            }
        } else {
            for (index, answer) in (0..CHUNK).zip(answers) {
                widest_at(index + LOOKAHEAD).prefetch(bytes);
                *answer = window(index).satisfies(kernel, bytes, keys[index]);
            }
        }
    }
}

impl Located {
    /// Locates up to a chunk of hashes. `None` means that every layer bumped one of them, as
    /// happens in an empty filter.
    #[inline(always)]
    fn fill(&mut self, ribbon: &Ribbon, hashes: &[u64]) -> Option<()> {
        let (layout, first) = (&ribbon.layout, ribbon.layout.first_layer());
        let codes = &ribbon.bytes[layout.codes_at..];
        let codes_at = |index: usize| Ok::<_, Infallible>(codes[index]);
        let places = self.keys.chunks_mut(64).zip(self.blocks.chunks_mut(64));
        for (hashes, (keys, blocks)) in hashes.chunks(64).zip(places) {
            // A branch on whether a key was bumped would be mispredicted. So note the bumped keys
            // in a bit mask, with the last key in bit 0, and deal with them afterwards.
            let mut bumped = 0_u64;
            for ((&hash, key), block) in hashes.iter().zip(&mut *keys).zip(&mut *blocks) {
                *key = Key::mix(hash);
                let position = first.position(*key);
                *block = first.block(position) as u32;
                let Ok(bumps) = first.bumps(position, codes_at);
                bumped = 2 * bumped + u64::from(bumps);
            }
            while bumped != 0 {
                let index = hashes.len() - 1 - bumped.trailing_zeros() as usize;
                bumped &= bumped - 1;
                let Ok(found) = layout.locate_bumped(keys[index], codes_at);
                (blocks[index], keys[index]) = found.map(|(block, key)| (block as u32, key))?;
            }
        }
        for (index, &block) in self.blocks[..hashes.len()].iter().enumerate() {
            let window = layout.window(block as usize);
            (self.offsets[index], self.columns[index]) = (window.offset, window.columns as u32);
        }
        Some(())
    }
}
