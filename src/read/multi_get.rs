//! The lookup of many keys at once.
//!
//! These are the steps of [`Reader::lookup`], but each is taken for a whole group of keys before the
//! next. Before each step, a loop asks for all that the step will read: from memory with prefetches,
//! and while the store is [cold](crate::skip::disk) from the disk too. So the keys' waits overlap.

use std::ops::Range;

use skipstone_filter::hash;
use skipstone_sstable::{BlockRef, Entry, Leaf, Table};
use smallvec::SmallVec;

use super::get::Observer;
use super::{Hit, Reader, Time};
use crate::counters::PartitionCounts;
use crate::error::Result;
use crate::skip::candidates::Candidate;

/// Enough keys to hide a cache miss, and few enough that what is fetched stays in the nearest cache.
const WARM_GROUP_KEYS: usize = 64;
/// Enough keys to keep a disk or a network busy.
const COLD_GROUP_KEYS: usize = 1024;
/// So little that a cache still has the first of these blocks when the last has come.
const ANNOUNCED_BYTES: u64 = 16 << 20;

/// The keys that are being looked up together.
struct Group<'a> {
    reader: Reader<'a>,
    is_cold: bool,
    /// The keys that have no answer yet.
    pending: Vec<Pending<'a>>,
    /// All keys' candidates, each with its key's hash.
    candidates: Vec<(&'a Candidate, u64)>,
}

struct Pending<'a> {
    /// Its place among the caller's keys.
    place: usize,
    key: &'a [u8],
    hash: u64,
    counts: &'a PartitionCounts,
    /// The candidates that it has not been through, as a stretch of the group's list.
    candidates: Range<usize>,
    /// Where it lies in the first of those.
    leaf: Leaf,
    block: BlockRef,
    /// Whether a table has had a value for it.
    is_hit: bool,
}

impl Reader<'_> {
    /// What `take` makes of each key's value.
    pub fn multi_get_with<T>(
        &self,
        keys: &[&[u8]],
        take: impl Fn(Hit) -> T,
    ) -> Result<Vec<Option<T>>> {
        if let [key] = keys {
            return Ok(vec![self.get(key, take)?]);
        }
        let mut found = Vec::new();
        found.resize_with(keys.len(), || None);
        self.for_each_hit(keys, |place, hit| found[place] = Some(take(hit)))?;
        Ok(found)
    }

    /// Calls `found` with the place and the value of each key that has one, in any order. Expiry is
    /// judged by one time for them all.
    pub fn for_each_hit<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        mut found: impl FnMut(usize, Hit),
    ) -> Result<()> {
        let mut group = Group::new(Reader { time: Time::Fixed(self.time.now_ms()), ..*self });
        let mut keys = keys.iter().map(K::as_ref).enumerate();
        while keys.len() > 0 {
            group.is_cold = self.view.disk.is_cold();
            let size = if group.is_cold { COLD_GROUP_KEYS } else { WARM_GROUP_KEYS };
            let mut blocks = group.start(keys.by_ref().take(size), &mut found)?;
            if group.is_cold && keys.len() > 0 {
                blocks += group.fill_up(&mut keys, &mut found)?;
            }
            while !group.pending.is_empty() {
                blocks += group.pending.len();
                group.find_blocks()?;
                let mut done = 0;
                while done < group.pending.len() {
                    let end = if group.is_cold {
                        group.announce_blocks(done)
                    } else {
                        group.pending.len()
                    };
                    group.read_blocks(done..end, &mut found)?;
                    done = end;
                }
                group.ask_filters()?;
            }
            self.view.disk.count_blocks(blocks);
        }
        Ok(())
    }
}

impl<'a> Group<'a> {
    #[inline]
    fn new(reader: Reader<'a>) -> Self {
        Self {
            reader,
            is_cold: true,
            pending: Vec::with_capacity(WARM_GROUP_KEYS),
            candidates: Vec::with_capacity(8 * WARM_GROUP_KEYS),
        }
    }

    /// Takes `keys` up to their first seek, and returns how many pages of filters that read.
    #[inline(always)]
    fn start(
        &mut self,
        keys: impl Iterator<Item = (usize, &'a [u8])>,
        found: &mut impl FnMut(usize, Hit),
    ) -> Result<usize> {
        self.find_candidates(keys)?;
        self.ask_memtables(found);
        let pages = self.announce_filters();
        self.ask_filters().map(|()| pages)
    }

    /// [Starts](Self::start) more keys in place of those that the filters have stopped, until the
    /// group is half full again. Otherwise a batch of mostly absent keys would overlap few reads.
    #[inline(never)]
    fn fill_up(
        &mut self,
        keys: &mut impl ExactSizeIterator<Item = (usize, &'a [u8])>,
        found: &mut impl FnMut(usize, Hit),
    ) -> Result<usize> {
        let (mut more, mut pages) = (Self::new(self.reader), 0);
        while self.pending.len() < COLD_GROUP_KEYS / 2 && keys.len() > 0 {
            pages += more.start(keys.take(COLD_GROUP_KEYS - self.pending.len()), found)?;
            for each in more.pending.drain(..) {
                let first = self.candidates.len();
                self.candidates.extend(&more.candidates[each.candidates]);
                self.pending.push(Pending { candidates: first..self.candidates.len(), ..each });
            }
        }
        Ok(pages)
    }

    #[inline]
    fn find_candidates(&mut self, keys: impl Iterator<Item = (usize, &'a [u8])>) -> Result<()> {
        let Self { reader, pending, candidates, .. } = self;
        candidates.clear();
        for (place, key) in keys {
            let (hash, first) = (hash(key), candidates.len());
            let partition = reader.view.layout.partition_of(key)?;
            partition
                .skip_index
                .for_each_candidate(key, |candidate| candidates.push((candidate, hash)));
            let (counts, candidates) = (partition.counts.mine(), first..candidates.len());
            let (leaf, block, is_hit) = Default::default();
            pending.push(Pending { place, key, hash, counts, candidates, leaf, block, is_hit });
        }
        for memtable in &reader.view.memtables {
            pending.iter().for_each(|each| memtable.prefetch_bloom(each.hash));
        }
        candidates.iter().for_each(|(candidate, hash)| candidate.prefetch_filter(*hash));
        Ok(())
    }

    /// Answers the keys that the memtables hold.
    #[inline]
    fn ask_memtables(&mut self, found: &mut impl FnMut(usize, Hit)) {
        let (reader, mut may_hold_any) = (self.reader, false);
        for memtable in &reader.view.memtables {
            let hashes = self.pending.iter().map(|each| each.hash);
            let likely: SmallVec<[u64; WARM_GROUP_KEYS]> =
                hashes.filter(|&hash| memtable.may_contain(hash)).collect();
            likely.iter().for_each(|&hash| memtable.prefetch_slot(hash));
            likely.iter().for_each(|&hash| memtable.prefetch_record(hash));
            may_hold_any |= !likely.is_empty();
        }
        if may_hold_any {
            self.pending.retain(|&Pending { place, key, hash, counts, .. }| {
                let version = reader.view.find_in_memtables(key, hash, reader.seq);
                let answer = reader.resolve(key, version, |hit| found(place, hit));
                if answer.is_final() {
                    counts.answered(answer.found().is_some());
                }
                !answer.is_final()
            });
        }
    }

    /// Starts reading the pages of the filters that are not in memory, and returns their number.
    #[inline]
    fn announce_filters(&self) -> usize {
        if !self.reader.view.has_filters_in_files {
            return 0;
        }
        let candidates =
            self.pending.iter().flat_map(|each| &self.candidates[each.candidates.clone()]);
        let in_files = candidates.filter(|(candidate, _)| !candidate.is_resident());
        if self.is_cold {
            in_files
                .clone()
                .for_each(|(candidate, hash)| candidate.table().will_need_filters(*hash));
        }
        in_files.count()
    }

    /// Moves each key on to its next candidate that says "maybe", and finds its leaf in that table's
    /// index. A key with no such candidate is absent.
    #[inline]
    fn ask_filters(&mut self) -> Result<()> {
        for each in &mut self.pending {
            for &(candidate, hash) in &self.candidates[each.candidates.clone()] {
                if candidate.may_contain(hash)? {
                    each.leaf = candidate.table().find_leaf(each.key)?;
                    break;
                }
                each.counts.skipped(candidate);
                each.candidates.start += 1;
            }
            if each.candidates.is_empty() {
                each.counts.answered(each.is_hit);
            }
        }
        self.pending.retain(|each| !each.candidates.is_empty());
        Ok(())
    }

    #[inline]
    fn find_blocks(&mut self) -> Result<()> {
        let Self { pending, candidates, is_cold, .. } = self;
        let table = |each: &Pending| candidates[each.candidates.start].0.table();
        if *is_cold {
            pending.iter().for_each(|each| table(each).will_need_leaf(each.leaf));
        }
        pending.iter().for_each(|each| table(each).prefetch_leaf(each.leaf));
        for each in &mut *pending {
            each.block = table(each).find_block(each.leaf, each.key)?;
        }
        Ok(())
    }

    /// Starts reading the blocks of the keys from `first` on, with one request for each table. It stops
    /// at [`ANNOUNCED_BYTES`], and returns how far it came.
    #[inline(never)]
    fn announce_blocks(&self, first: usize) -> usize {
        let (mut blocks, mut bytes) = (Vec::<(&Table, BlockRef)>::new(), 0);
        for each in &self.pending[first..] {
            blocks.push((self.candidates[each.candidates.start].0.table(), each.block));
            bytes += each.block.end.saturating_sub(each.block.start);
            if bytes >= ANNOUNCED_BYTES {
                break;
            }
        }
        blocks.sort_unstable_by_key(|(table, block)| (table.id(), block.start));
        for same_table in blocks.chunk_by(|a, b| a.0.id() == b.0.id()) {
            same_table[0].0.will_need_blocks(same_table.iter().map(|&(_, block)| block));
        }
        first + blocks.len()
    }

    /// Looks for each of `keys` in its block. One that gets no answer there keeps its later candidates.
    #[inline]
    fn read_blocks(
        &mut self,
        keys: Range<usize>,
        found: &mut impl FnMut(usize, Hit),
    ) -> Result<()> {
        let (reader, pending) = (self.reader, &mut self.pending[keys]);
        let table = |each: &Pending| self.candidates[each.candidates.start].0.table();
        pending.iter().for_each(|each| table(each).prefetch_header(each.block));
        pending.iter().for_each(|each| table(each).prefetch_entry(each.block, each.hash));
        for each in pending {
            let candidate = self.candidates[each.candidates.start].0;
            let resolve = |entry: Entry| {
                reader.resolve(each.key, candidate.version_at(entry, reader.seq), |hit| {
                    found(each.place, hit)
                })
            };
            let answer = candidate.table().get_in(
                each.block,
                each.key,
                each.hash,
                Some(reader.seq),
                resolve,
            )?;
            each.counts.sought(candidate, answer.is_some());
            each.is_hit = answer.is_some_and(|answer| answer.found().is_some());
            each.candidates.start = match answer {
                Some(answer) if answer.is_final() => each.candidates.end,
                _ => each.candidates.start + 1,
            };
        }
        Ok(())
    }
}
