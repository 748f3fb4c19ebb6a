//! The memtable's hash index, from a key to its newest record.
//!
//! A slot holds the top half of the key's hash and the record's ID, so a miss never leaves the
//! index and growing never reads a key. Slots are filled by linear probing and never emptied.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;
use parking_lot::RwLock;
use skipstone_filter::memory::prefetch;

use super::arena::{Arena, Slots};
use super::bloom::Bloom;
use super::record::{self, Record};
use crate::sync::{AtomicU64, AtomicUsize};

/// A key that finds this many slots taken goes to the overflow tree. Chance all but never does
/// that, and keys chosen to collide cost a logarithm each instead of a walk.
const MAX_PROBES: usize = 48;
const SLOTS_PER_BLOOM_WORD: usize = 16;
const MIN_SLOTS: usize = 128;
const HASH_BITS: u64 = !(u32::MAX as u64);

pub(super) struct Index {
    /// A power of two of home slots, and then room for the last of them to probe.
    slots: Slots,
    shift: u32,
    pub bloom: Bloom,
    keys: CachePadded<AtomicUsize>,
    overflow: RwLock<BTreeMap<Box<[u8]>, u64>>,
}

/// Where a probe ends.
enum Probe<'a> {
    Found(&'a AtomicU64, Record<'a>),
    Vacant(&'a AtomicU64),
    Overflow,
}

impl Index {
    pub fn new(keys: usize) -> Self {
        let homes = (2 * keys).next_power_of_two().max(MIN_SLOTS);
        Self {
            slots: Slots::zeroed(homes + MAX_PROBES),
            shift: 64 - homes.ilog2(),
            bloom: Bloom::new(homes / SLOTS_PER_BLOOM_WORD),
            keys: CachePadded::default(),
            overflow: RwLock::default(),
        }
    }

    pub fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.slots) + self.bloom.size_bytes()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        2 * self.keys() >= self.slots.len() - MAX_PROBES
    }

    #[inline]
    fn window(&self, hash: u64) -> &[AtomicU64] {
        &self.slots[(hash >> self.shift) as usize..][..MAX_PROBES]
    }

    #[inline]
    pub fn prefetch_slot(&self, hash: u64) {
        prefetch(self.window(hash).as_ptr());
    }

    #[inline]
    pub fn prefetch_record(&self, arena: &Arena, hash: u64) {
        let words = self.window(hash).iter().map(|slot| slot.load(Relaxed));
        let mut taken = words.take_while(|&word| word != 0);
        if let Some(word) = taken.find(|word| (word ^ hash) & HASH_BITS == 0) {
            let offset = word as u32 as usize * record::ALIGN;
            (0..3).for_each(|line| arena.prefetch(offset + 64 * line));
        }
    }

    #[inline]
    fn probe<'a>(&'a self, arena: &'a Arena, key: &[u8], hash: u64) -> Probe<'a> {
        for slot in self.window(hash) {
            // Acquire, so that the arena is seen to hold the record.
            let word = slot.load(Acquire);
            if word == 0 {
                return Probe::Vacant(slot);
            }
            if (word ^ hash) & HASH_BITS == 0 {
                let record = Record::at(arena.bytes(), word as u32);
                if record.key() == key {
                    return Probe::Found(slot, record);
                }
            }
        }
        Probe::Overflow
    }

    #[inline]
    pub fn find<'a>(&'a self, arena: &'a Arena, key: &[u8], hash: u64) -> Option<Record<'a>> {
        match self.probe(arena, key, hash) {
            Probe::Found(_, record) => Some(record),
            Probe::Vacant(_) => None,
            Probe::Overflow => self.find_in_overflow(arena, key),
        }
    }

    #[cold]
    fn find_in_overflow<'a>(&self, arena: &'a Arena, key: &[u8]) -> Option<Record<'a>> {
        let word = *self.overflow.read().get(key)?;
        Some(Record::at(arena.bytes(), word as u32))
    }

    /// Points `key` at the record that `append` makes from its previous one. Only the memtable's
    /// writer calls this.
    #[inline]
    pub fn set(
        &self,
        arena: &Arena,
        key: &[u8],
        hash: u64,
        append: impl FnOnce(Option<Record>) -> u32,
    ) {
        let (slot, previous) = match self.probe(arena, key, hash) {
            Probe::Found(slot, record) => (Some(slot), Some(record)),
            Probe::Vacant(slot) => (Some(slot), None),
            Probe::Overflow => (None, self.find_in_overflow(arena, key)),
        };
        if previous.is_none() {
            self.keys.store(self.keys() + 1, Relaxed);
            self.bloom.insert(hash);
        }
        let word = hash & HASH_BITS | u64::from(append(previous));
        match slot {
            Some(slot) => slot.store(word, Release),
            None => drop(self.overflow.write().insert(key.into(), word)),
        }
    }

    /// The ID of each key's newest record, roughly in the order of the keys' hashes.
    pub fn record_ids(&self) -> impl Iterator<Item = u32> {
        let overflow: Vec<u64> = self.overflow.read().values().copied().collect();
        let taken = self.slots.iter().map(|slot| slot.load(Acquire)).filter(|&word| word != 0);
        taken.chain(overflow).map(|word| word as u32)
    }

    /// A copy with twice the slots.
    pub fn grown(&self, arena: &Arena) -> Self {
        let mut grown = Self::new(2 * self.keys());
        grown.keys.store(self.keys(), Relaxed);
        let overflow = self.overflow.read();
        let taken = self.slots.iter().map(|slot| slot.load(Relaxed)).filter(|&word| word != 0);
        for word in taken.chain(overflow.values().copied()) {
            grown.bloom.insert(word);
            match grown.window(word).iter().find(|slot| slot.load(Relaxed) == 0) {
                Some(slot) => slot.store(word, Relaxed),
                None => {
                    let key = Record::at(arena.bytes(), word as u32).key();
                    grown.overflow.get_mut().insert(key.into(), word);
                }
            }
        }
        grown
    }
}
