//! A small Bloom filter in front of the memtable's index.
//!
//! Most lookups miss the memtable. The index is too large for the CPU's cache, and this is a
//! sixteenth of its size. A key has three bits in one word, so one thread can add while others ask.

use std::sync::atomic::Ordering::Relaxed;

use skipstone_filter::memory::prefetch;

use super::arena::Slots;
use crate::sync::AtomicU64;

pub(super) struct Bloom {
    words: Slots,
    shift: u32,
}

/// Only the top half of a hash counts, since that is all the index keeps.
#[inline]
fn bits(hash: u64) -> u64 {
    let mixed = (hash >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63)
}

impl Bloom {
    /// `words` is a power of two, and at least 2.
    pub fn new(words: usize) -> Self {
        Self { words: Slots::zeroed(words), shift: 64 - words.ilog2() }
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    #[inline]
    fn word(&self, hash: u64) -> &AtomicU64 {
        &self.words[(hash >> self.shift) as usize]
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(std::ptr::from_ref(self.word(hash)));
    }

    /// A reader is sure to see the bits of every write whose sequence number it has seen.
    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        !self.word(hash).load(Relaxed) & bits(hash) == 0
    }

    /// Only the memtable's writer calls this.
    #[inline]
    pub fn insert(&self, hash: u64) {
        let word = self.word(hash);
        word.store(word.load(Relaxed) | bits(hash), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use skipstone_filter::hash;

    use super::*;

    #[test]
    fn at_its_fullest_it_stops_19_absent_keys_in_20() {
        let (bloom, keys) = (Bloom::new(1 << 13), 1 << 16);
        let hashes = |first: u64| (first..first + keys).map(|n| hash(&n.to_be_bytes()));
        hashes(0).for_each(|hash| bloom.insert(hash));
        assert!(hashes(0).all(|hash| bloom.may_contain(hash)));
        assert!((hashes(keys).filter(|&hash| bloom.may_contain(hash)).count() as u64) < keys / 20);
    }
}
