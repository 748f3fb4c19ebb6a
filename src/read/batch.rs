//! The skip layer for many keys at once.
//!
//! These are the steps of [`Reader::get`], but each is taken for a whole group of keys before the
//! next, with a loop of nothing but prefetches in between. The keys' cache misses then overlap.

use std::ops::Range;

use skipstone_filter::hash;
use skipstone_sstable::{BlockRef, Entry, Leaf};
use smallvec::SmallVec;

use super::{Reader, Time};
use crate::counters::PartitionCounts;
use crate::error::Result;
use crate::version::skip_index::Candidate;

/// Enough keys to hide a miss, and few enough that what is fetched stays in the nearest cache.
const GROUP_KEYS: usize = 64;

/// A key that has no answer yet.
struct Lookup<'a> {
    /// Its place in the group.
    place: usize,
    key: &'a [u8],
    hash: u64,
    counts: &'a PartitionCounts,
    /// The candidates that it has not been through, as a stretch of the group's list.
    candidates: Range<usize>,
    leaf: Leaf,
    block: BlockRef,
}

impl Reader<'_> {
    /// Calls `found` with the place and the value of each key that has one, in any order.
    /// Expiry is judged by one time for them all.
    pub fn for_each_found<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        found: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        Self { time: Time::Frozen(self.time.now_ms()), ..*self }.find_each(keys, found)
    }

    fn find_each<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        mut found: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let mut lookups = Vec::with_capacity(GROUP_KEYS);
        let mut candidates = Vec::with_capacity(8 * GROUP_KEYS);
        for (group, keys) in keys.chunks(GROUP_KEYS).enumerate() {
            let mut found = |place, value: &[u8]| found(group * GROUP_KEYS + place, value);
            candidates.clear();
            for (place, key) in keys.iter().map(K::as_ref).enumerate() {
                let (hash, first) = (hash(key), candidates.len());
                let tree = self.view.version.tree_for(key)?;
                tree.skip.locate(key, |candidate| candidates.push((candidate, hash)));
                let (counts, candidates) = (tree.counts.mine(), first..candidates.len());
                counts.lookups.add(1);
                lookups.push(Lookup {
                    place,
                    key,
                    hash,
                    counts,
                    candidates,
                    leaf: Leaf::default(),
                    block: BlockRef::default(),
                });
            }
            for memtable in &self.view.memtables {
                lookups.iter().for_each(|lookup| memtable.prefetch_sieve(lookup.hash));
            }
            candidates.iter().for_each(|(candidate, hash)| candidate.prefetch_filter(*hash));
            self.settle_in_memtables(&mut lookups, &mut found);
            while !lookups.is_empty() {
                self.seek_once(&mut lookups, &candidates, &mut found)?;
            }
        }
        Ok(())
    }

    fn settle_in_memtables(&self, lookups: &mut Vec<Lookup>, found: &mut impl FnMut(usize, &[u8])) {
        const _: () = assert!(GROUP_KEYS <= 64);
        let mut likely = 0u64;
        for memtable in &self.view.memtables {
            let mut hashes = SmallVec::<[u64; GROUP_KEYS]>::new();
            for lookup in lookups.iter().filter(|lookup| memtable.may_contain(lookup.hash)) {
                likely |= 1 << lookup.place;
                hashes.push(lookup.hash);
            }
            hashes.iter().for_each(|&hash| memtable.prefetch_slot(hash));
            hashes.iter().for_each(|&hash| memtable.prefetch_record(hash));
        }
        if likely != 0 {
            lookups.retain(|lookup| {
                let Lookup { place, key, hash, .. } = *lookup;
                likely >> place & 1 == 0
                    || self.ask_memtables(key, hash, |value| found(place, value)).is_none()
            });
        }
    }

    /// Takes each lookup through its next "maybe", and keeps those that this leaves unanswered.
    fn seek_once(
        &self,
        lookups: &mut Vec<Lookup>,
        candidates: &[(&Candidate, u64)],
        found: &mut impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let table = |lookup: &Lookup| &*candidates[lookup.candidates.start].0.stored.table;
        for lookup in &mut *lookups {
            while !lookup.candidates.is_empty() {
                if candidates[lookup.candidates.start].0.may_contain(lookup.hash, lookup.counts)? {
                    lookup.leaf = table(lookup).find_leaf(lookup.key)?;
                    break;
                }
                lookup.candidates.start += 1;
            }
        }
        lookups.retain(|lookup| !lookup.candidates.is_empty());
        lookups.iter().for_each(|lookup| table(lookup).prefetch_leaf(lookup.leaf));
        for lookup in &mut *lookups {
            lookup.block = table(lookup).find_block(lookup.leaf, lookup.key)?;
        }
        lookups.iter().for_each(|lookup| table(lookup).prefetch_header(lookup.block));
        lookups.iter().for_each(|lookup| table(lookup).prefetch_entry(lookup.block, lookup.hash));
        for lookup in &mut *lookups {
            let candidate = candidates[lookup.candidates.start].0;
            let ask =
                |entry: Entry| self.ask_entry(candidate, entry, |value| found(lookup.place, value));
            let answer = table(lookup).get_in(lookup.block, lookup.key, lookup.hash, ask)?;
            candidate.count_seek(answer.is_some(), lookup.counts);
            lookup.candidates.start = match answer {
                Some(Some(_)) => lookup.candidates.end,
                _ => lookup.candidates.start + 1,
            };
        }
        lookups.retain(|lookup| !lookup.candidates.is_empty());
        Ok(())
    }
}
