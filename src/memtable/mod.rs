//! The memtable: a keyspace's recent writes, in an append-only arena under a hash index.
//!
//! One thread writes, and any number read without a lock. Nothing is kept in order until a scan
//! or a flush asks for it, so an insert is one append and one probe.

mod arena;
mod index;
mod order;
mod record;
mod sieve;

use std::io;
use std::sync::Arc;

use skipstone_sstable::{Direction, Version};

use self::arena::{Arena, ArenaWriter};
use self::index::Index;
pub(crate) use self::order::MemtableCursor;
use self::order::Order;
use crate::range_deletes::{RangeDelete, RangeDeletes};

/// The most memory that an entry takes beyond its key and value: its record, two to four index
/// slots and its place in the order.
pub(crate) const ENTRY_OVERHEAD_BYTES: usize = 56;

/// The readers' side of a memtable. It goes on showing new writes until the writer replaces the
/// index or adds a range delete, and then the writer hands out a new one.
#[derive(Clone)]
pub(crate) struct Memtable {
    arena: Arc<Arena>,
    index: Arc<Index>,
    order: Arc<Order>,
    pub range_deletes: RangeDeletes,
    /// The number of the log that holds the same writes.
    pub log_number: u64,
}

impl Memtable {
    /// Starts fetching what [`Memtable::may_contain`] reads.
    #[inline]
    pub fn prefetch_sieve(&self, hash: u64) {
        self.index.sieve.prefetch(hash);
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        self.index.sieve.may_contain(hash)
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
    #[inline]
    pub fn get(&self, key: &[u8], hash: u64, seq: u64) -> Option<Version<'_>> {
        self.index.find(&self.arena, key, hash)?.version_at(seq)
    }

    /// Cursors that between them visit each key once.
    pub fn cursors(&self, direction: Direction) -> impl Iterator<Item = MemtableCursor> {
        let runs = self.order.sorted_runs(&self.arena).into_iter();
        runs.map(move |run| MemtableCursor::new(self, run, direction))
    }

    /// The writes from `offset` on, oldest first, each with the offset of the next.
    pub fn writes_from(&self, offset: usize) -> impl Iterator<Item = (&[u8], Version<'_>, usize)> {
        record::Record::all_from(self.arena.bytes(), offset)
            .map(|record| (record.key(), record.version(), record.end))
    }

    /// Distinct keys.
    pub fn keys(&self) -> usize {
        self.index.keys()
    }

    pub fn used_bytes(&self) -> usize {
        self.arena.bytes().len() + self.index.size_bytes() + self.order.size_bytes()
    }
}

/// The writer's side of a memtable.
pub(crate) struct MemtableWriter {
    memtable: Memtable,
    arena: ArenaWriter,
    /// Whether readers need a new [`Memtable`] to see all that was written.
    replaced: bool,
    header: Vec<u8>,
}

impl MemtableWriter {
    /// `capacity_bytes` bounds the keys and values plus [`ENTRY_OVERHEAD_BYTES`] each. Only what is
    /// used takes memory.
    pub fn new(log_number: u64, capacity_bytes: usize, expected_keys: usize) -> io::Result<Self> {
        let mut arena = ArenaWriter::new(capacity_bytes + record::ALIGN)?;
        // No record lies at offset 0, so 0 can mean "none".
        arena.append(&[&[0; record::ALIGN]]);
        let memtable = Memtable {
            arena: arena.arena().clone(),
            index: Arc::new(Index::new(expected_keys)),
            order: Arc::default(),
            range_deletes: RangeDeletes::default(),
            log_number,
        };
        Ok(Self { memtable, arena, replaced: true, header: Vec::new() })
    }

    pub fn memtable(&self) -> &Memtable {
        &self.memtable
    }

    /// The memtable, if readers must be given it again before they may see the latest writes.
    pub fn take_replaced(&mut self) -> Option<Memtable> {
        std::mem::take(&mut self.replaced).then(|| self.memtable.clone())
    }

    #[inline]
    pub fn insert(&mut self, key: &[u8], hash: u64, version: Version) {
        let Memtable { arena, index, .. } = &mut self.memtable;
        if index.is_full() {
            *index = Arc::new(index.grown(arena));
            self.replaced = true;
        }
        index.set(arena, key, hash, |previous| {
            record::append(&mut self.arena, &mut self.header, key, version, previous)
        });
    }

    pub fn delete_range(&mut self, delete: RangeDelete) {
        self.memtable.range_deletes.push(delete);
        self.replaced = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_share_a_hash_are_all_found() {
        let mut writer = MemtableWriter::new(1, 1 << 20, 0).unwrap();
        for seq in 1..=6000u64 {
            writer.insert(&(seq % 3000).to_be_bytes(), 42, Version::put(seq, b""));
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
        let mut writer = MemtableWriter::new(1, 1 << 20, 0).unwrap();
        for seq in 1..=2000 {
            writer.insert(b"hot", 7, Version::put(2 * seq, b""));
        }
        for seq in 0..4010 {
            let found = writer.memtable().get(b"hot", 7, seq).map_or(0, |version| version.seq);
            assert_eq!(found, (seq & !1).min(4000));
        }
    }
}
