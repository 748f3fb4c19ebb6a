//! The memtable: a keyspace's recent writes, held in memory until a flush puts them in tables.
//!
//! The writes are [records](record) in an append-only [arena], under a hash [index].
//! One thread writes, and any number read without a lock. The keys are put in [order] later and in
//! batches, so an insert is one append and one probe.

mod arena;
mod bloom;
mod index;
mod list;
mod maxima;
mod order;
mod record;
mod set;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;
use skipstone_sstable::{Direction, Version};

use self::arena::{Arena, ArenaWriter};
use self::index::Index;
pub(crate) use self::list::MemtableCursor;
use self::order::{BATCH_RECORDS, Order};
use self::record::Record;
pub(crate) use self::set::MemtableSet;
use crate::keys::ScanRange;
use crate::range_tombstones::{RangeTombstone, RangeTombstones};
use crate::sync::AtomicUsize;

/// The most memory that an entry takes beyond its key and value: its record, two to four index
/// slots and its place in the order.
pub(crate) const ENTRY_OVERHEAD_BYTES: usize = 56;

/// The readers' side of a memtable. It goes on showing new writes until the writer replaces the
/// index or adds a range tombstone, and then the writer hands out a new one.
#[derive(Clone)]
pub(crate) struct Memtable {
    arena: Arc<Arena>,
    index: Arc<Index>,
    order: Arc<Order>,
    tail: Arc<CachePadded<Tail>>,
    pub range_tombstones: RangeTombstones,
    /// The number of the log that holds the same writes.
    pub log_number: u64,
}

/// What each write changes.
#[derive(Default)]
struct Tail {
    /// The ID of the memtable's latest record, which links to all the earlier ones.
    record: AtomicUsize,
    /// How much of the arena those take.
    bytes: AtomicUsize,
}

impl Memtable {
    /// Starts fetching what [`Memtable::may_contain`] reads.
    #[inline]
    pub fn prefetch_bloom(&self, hash: u64) {
        self.index.bloom.prefetch(hash);
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        self.index.bloom.may_contain(hash)
    }

    /// Starts fetching the key's place in the index.
    #[inline]
    pub fn prefetch_slot(&self, hash: u64) {
        self.index.prefetch_slot(hash);
    }

    /// Starts fetching the key's newest record, once its slot has had time to arrive.
    #[inline]
    pub fn prefetch_record(&self, hash: u64) {
        self.index.prefetch_record(&self.arena, hash);
    }

    /// The newest version of `key` that a reader at `seq` sees.
    #[inline(always)]
    pub fn get(&self, key: &[u8], hash: u64, seq: u64) -> Option<Version<'_>> {
        if !self.may_contain(hash) {
            return None;
        }
        self.index.find(&self.arena, key, hash)?.version_at(seq)
    }

    /// Cursors that between them visit every key, newest first. Several may have the same key.
    #[inline]
    pub fn cursors(&self, direction: Direction) -> impl Iterator<Item = MemtableCursor> {
        let lists = self.order.with_lists(self, <[_]>::to_vec).into_iter().rev();
        lists.map(move |list| MemtableCursor::new(list, direction))
    }

    /// Gives `add` those of the [cursors](Memtable::cursors) that may have a key in `range`.
    #[inline]
    pub fn cursors_in(
        &self,
        range: &ScanRange,
        direction: Direction,
        add: impl FnMut(MemtableCursor),
    ) {
        self.order.with_lists(self, |lists| {
            let wanted = lists.iter().rev().filter(|list| list.may_have_key_in(range));
            wanted.map(|list| MemtableCursor::new(list.clone(), direction)).for_each(add);
        });
    }

    /// All records, the latest first.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        // The ID first: the arena that is loaded after it holds that record.
        let latest = self.tail.record.load(Acquire) as u32;
        Record::back_from(self.arena.bytes(), latest)
    }

    /// The newest records of `count` keys that are as good as drawn at random.
    pub fn sample(&self, count: usize) -> impl Iterator<Item = Record<'_>> {
        self.index.record_ids().take(count).map(|id| Record::at(self.arena.bytes(), id))
    }

    /// Distinct keys.
    pub fn keys(&self) -> usize {
        self.index.keys()
    }

    pub fn used_bytes(&self) -> usize {
        self.tail.bytes.load(Relaxed) + self.index.size_bytes() + self.order.size_bytes()
    }
}

/// The writer's side of a memtable.
struct MemtableWriter {
    memtable: Memtable,
    /// Whether readers need a new [`Memtable`] to see all that was written.
    replaced: bool,
    records: usize,
}

impl MemtableWriter {
    pub fn new(log_number: u64, arena: &ArenaWriter, expected_keys: usize) -> Self {
        let memtable = Memtable {
            arena: arena.arena().clone(),
            index: Arc::new(Index::new(expected_keys)),
            order: Arc::default(),
            tail: Arc::default(),
            range_tombstones: RangeTombstones::default(),
            log_number,
        };
        Self { memtable, replaced: true, records: 0 }
    }

    pub fn memtable(&self) -> &Memtable {
        &self.memtable
    }

    /// The memtable, if readers must be given it again before they may see the latest writes.
    pub fn take_replaced(&mut self) -> Option<Memtable> {
        std::mem::take(&mut self.replaced).then(|| self.memtable.clone())
    }

    #[inline]
    pub fn insert(&mut self, writer: &mut ArenaWriter, key: &[u8], hash: u64, version: Version) {
        let Memtable { arena, index, tail, .. } = &mut self.memtable;
        if index.is_full() {
            *index = Arc::new(index.grown(arena));
            self.replaced = true;
        }
        let (earlier, start) = (tail.record.load(Relaxed) as u32, arena.bytes().len());
        index.set(arena, key, hash, |previous| {
            record::append(writer, key, version, previous, earlier)
        });
        tail.bytes.store(tail.bytes.load(Relaxed) + arena.bytes().len() - start, Relaxed);
        tail.record.store(start / record::ALIGN, Release);
        self.records += 1;
    }

    /// Has another thread sort the latest writes, after each batch of them.
    #[inline]
    pub fn sort_if_due(&self) {
        if self.records.is_multiple_of(BATCH_RECORDS) {
            self.memtable.order.sort_in_background(&self.memtable);
        }
    }

    pub fn add_range_tombstone(&mut self, tombstone: RangeTombstone) {
        self.memtable.range_tombstones.push(tombstone);
        self.replaced = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_share_a_hash_are_all_found() {
        let mut arena = record::new_arena(1 << 20).unwrap();
        let mut writer = MemtableWriter::new(1, &arena, 0);
        for seq in 1..=6000u64 {
            writer.insert(&mut arena, &(seq % 3000).to_be_bytes(), 42, Version::put(seq, b""));
        }
        assert_eq!(writer.memtable().keys(), 3000);
        for n in 1..3000u64 {
            let seen_at =
                |seq| writer.memtable().get(&n.to_be_bytes(), 42, seq).map(|found| found.seq);
            assert_eq!(
                [seen_at(n - 1), seen_at(2999), seen_at(6000)],
                [None, Some(n), Some(n + 3000)]
            );
        }
    }

    #[test]
    fn every_version_of_a_hot_key_is_found() {
        let mut arena = record::new_arena(1 << 20).unwrap();
        let mut writer = MemtableWriter::new(1, &arena, 0);
        for seq in 1..=2000 {
            writer.insert(&mut arena, b"hot", 7, Version::put(2 * seq, b""));
        }
        for seq in 0..4010 {
            let found = writer.memtable().get(b"hot", 7, seq).map_or(0, |version| version.seq);
            assert_eq!(found, (seq & !1).min(4000));
        }
    }
}
