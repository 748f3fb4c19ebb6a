//! The memtable's keys in order, worked out when a scan or a flush needs them.
//!
//! Each call sorts only the keys that are new since the last, and merges them into a few sorted
//! lists of very different sizes. Writes that alternate with scans never sort everything again.

use std::sync::Arc;

use parking_lot::Mutex;
use skipstone_filter::hash;
use skipstone_sstable::Direction;
use skipstone_sstable::key::head;

use super::Memtable;
use super::arena::Arena;
use super::index::Index;
use super::record::{self, Record};
use crate::keys::{self, Heads};

/// Each list is at least this many times larger than the next. A scan pays for every list, while
/// merging a small list into a large one is little more than a copy.
const LIST_RATIO: usize = 64;
/// How many records ahead a cursor prefetches.
const PREFETCH_RECORDS: usize = 6;

#[derive(Default)]
pub(super) struct Order(Mutex<Sorted>);

#[derive(Default)]
struct Sorted {
    /// The ID of the latest record that the lists cover.
    latest_id: u32,
    lists: Vec<Arc<SortedList>>,
}

/// The first records of some keys, in key order.
pub(super) struct SortedList {
    ids: Vec<u32>,
    heads: Heads,
}

impl Order {
    pub fn sorted_lists(&self, memtable: &Memtable) -> Vec<Arc<SortedList>> {
        let sorted = &mut *self.0.lock();
        let (covered_id, mut ids) = (sorted.latest_id, Vec::new());
        for record in memtable.records().take_while(|record| record.id > covered_id) {
            sorted.latest_id = sorted.latest_id.max(record.id);
            ids.extend(record.is_first().then_some(record.id));
        }
        ids.reverse();
        let arena = memtable.arena.bytes();
        if !ids.is_empty() {
            let mut list = SortedList::new(arena, ids);
            while let Some(older) =
                sorted.lists.pop_if(|older| older.ids.len() < LIST_RATIO * list.ids.len())
            {
                list = older.merged(arena, list);
            }
            sorted.lists.push(Arc::new(list));
        }
        sorted.lists.clone()
    }

    pub fn size_bytes(&self) -> usize {
        self.0
            .lock()
            .lists
            .iter()
            .map(|list| list.ids.len() * (size_of::<u32>() + size_of::<u64>()))
            .sum()
    }
}

impl SortedList {
    fn new(arena: &[u8], mut ids: Vec<u32>) -> Self {
        let heads = keys::sort(&mut ids, |id| Record::at(arena, id).key());
        Self { ids, heads }
    }

    fn rank(&self, arena: &[u8], key: &[u8]) -> usize {
        self.heads.rank(key, &self.ids, |at| Record::at(arena, self.ids[at]).key() < key)
    }

    fn merged(&self, arena: &[u8], newer: Self) -> Self {
        let prefix = &self.heads.prefix;
        if newer.ids.len() > self.ids.len() / 4 || !newer.heads.prefix.starts_with(prefix) {
            return Self::new(arena, [&self.ids[..], &newer.ids].concat());
        }
        let len = self.ids.len() + newer.ids.len();
        let (mut ids, mut heads) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let mut copied = 0;
        for id in newer.ids {
            let key = Record::at(arena, id).key();
            let rank = self.rank(arena, key);
            ids.extend_from_slice(&self.ids[copied..rank]);
            heads.extend_from_slice(&self.heads.heads[copied..rank]);
            ids.push(id);
            heads.push(head(key, prefix.len()));
            copied = rank;
        }
        ids.extend_from_slice(&self.ids[copied..]);
        heads.extend_from_slice(&self.heads.heads[copied..]);
        Self { ids, heads: Heads::new(prefix.clone(), heads) }
    }
}

/// A place in one sorted list of a memtable, which moves one way.
pub(crate) struct MemtableCursor {
    arena: Arc<Arena>,
    index: Arc<Index>,
    list: Arc<SortedList>,
    position: usize,
    /// 1 or -1.
    stride: isize,
}

impl MemtableCursor {
    pub(super) fn new(memtable: &Memtable, list: Arc<SortedList>, direction: Direction) -> Self {
        let stride = if direction == Direction::Forward { 1 } else { -1 };
        Self {
            arena: memtable.arena.clone(),
            index: memtable.index.clone(),
            list,
            position: 0,
            stride,
        }
    }

    /// A prefix of all the keys.
    pub fn common_prefix(&self) -> &[u8] {
        &self.list.heads.prefix
    }

    /// As [`skipstone_sstable::Cursor::seek`].
    pub fn seek(&mut self, key: Option<&[u8]>) -> bool {
        let rank = key.map(|key| self.list.rank(self.arena.bytes(), key));
        self.position = match self.stride {
            1 => rank.unwrap_or(0),
            _ => rank.unwrap_or(self.list.ids.len()).wrapping_sub(1),
        };
        (0..=PREFETCH_RECORDS).for_each(|ahead| self.prefetch(ahead));
        self.position < self.list.ids.len()
    }

    #[inline]
    pub fn step(&mut self) -> bool {
        self.position = self.position.wrapping_add_signed(self.stride);
        self.prefetch(PREFETCH_RECORDS);
        self.position < self.list.ids.len()
    }

    #[inline]
    fn prefetch(&self, ahead: usize) {
        if let Some(&id) =
            self.list.ids.get(self.position.wrapping_add_signed(self.stride * ahead as isize))
        {
            (0..3).for_each(|line| self.arena.prefetch(id as usize * record::ALIGN + 64 * line));
        }
    }

    #[inline]
    fn first_record(&self) -> Record<'_> {
        Record::at(self.arena.bytes(), self.list.ids[self.position])
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.first_record().key()
    }

    #[inline]
    pub fn newest_record(&self) -> Record<'_> {
        let first = self.first_record();
        if !self.index.has_rewrites() {
            return first;
        }
        // A key that this index lacks was written after the reader began, and stays invisible.
        self.index.find(&self.arena, first.key(), hash(first.key())).unwrap_or(first)
    }
}
