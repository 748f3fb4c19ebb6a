//! The memtable's keys in order, worked out when a scan or a flush needs them.
//!
//! Each call sorts only the keys that are new since the last, and merges them into a few sorted
//! runs of very different sizes. Writes that alternate with scans never sort everything again.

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

/// Each run is at least this many times larger than the next. A scan pays for every run, while
/// merging a small run into a large one is little more than a copy.
const RUN_RATIO: usize = 64;
/// How many records ahead a cursor prefetches.
const PREFETCH_RECORDS: usize = 6;

#[derive(Default)]
pub(super) struct Order(Mutex<Sorted>);

#[derive(Default)]
struct Sorted {
    /// How much of the arena the runs cover.
    arena_bytes: usize,
    runs: Vec<Arc<SortedRun>>,
}

/// The first records of some keys, in key order.
pub(super) struct SortedRun {
    ids: Vec<u32>,
    heads: Heads,
}

impl Order {
    pub fn sorted_runs(&self, arena: &Arena) -> Vec<Arc<SortedRun>> {
        let sorted = &mut *self.0.lock();
        let arena = arena.bytes();
        let new = Record::all_from(arena, std::mem::replace(&mut sorted.arena_bytes, arena.len()));
        let ids: Vec<u32> = new.filter(Record::is_first).map(|record| record.id).collect();
        if !ids.is_empty() {
            let mut run = SortedRun::new(arena, ids);
            while let Some(older) =
                sorted.runs.pop_if(|older| older.ids.len() < RUN_RATIO * run.ids.len())
            {
                run = older.merged(arena, run);
            }
            sorted.runs.push(Arc::new(run));
        }
        sorted.runs.clone()
    }

    pub fn size_bytes(&self) -> usize {
        self.0
            .lock()
            .runs
            .iter()
            .map(|run| run.ids.len() * (size_of::<u32>() + size_of::<u64>()))
            .sum()
    }
}

impl SortedRun {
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

/// A place in one sorted run of a memtable, which moves one way.
pub(crate) struct MemtableCursor {
    arena: Arc<Arena>,
    index: Arc<Index>,
    run: Arc<SortedRun>,
    position: usize,
    /// 1 or -1.
    stride: isize,
}

impl MemtableCursor {
    pub(super) fn new(memtable: &Memtable, run: Arc<SortedRun>, direction: Direction) -> Self {
        let stride = if direction == Direction::Forward { 1 } else { -1 };
        Self {
            arena: memtable.arena.clone(),
            index: memtable.index.clone(),
            run,
            position: 0,
            stride,
        }
    }

    /// A prefix of all the keys.
    pub fn common_prefix(&self) -> &[u8] {
        &self.run.heads.prefix
    }

    /// As [`skipstone_sstable::Cursor::seek`].
    pub fn seek(&mut self, key: Option<&[u8]>) -> bool {
        let rank = key.map(|key| self.run.rank(self.arena.bytes(), key));
        self.position = match self.stride {
            1 => rank.unwrap_or(0),
            _ => rank.unwrap_or(self.run.ids.len()).wrapping_sub(1),
        };
        (0..=PREFETCH_RECORDS).for_each(|ahead| self.prefetch(ahead));
        self.position < self.run.ids.len()
    }

    #[inline]
    pub fn step(&mut self) -> bool {
        self.position = self.position.wrapping_add_signed(self.stride);
        self.prefetch(PREFETCH_RECORDS);
        self.position < self.run.ids.len()
    }

    #[inline]
    fn prefetch(&self, ahead: usize) {
        if let Some(&id) =
            self.run.ids.get(self.position.wrapping_add_signed(self.stride * ahead as isize))
        {
            (0..3).for_each(|line| self.arena.prefetch(id as usize * record::ALIGN + 64 * line));
        }
    }

    #[inline]
    fn first_record(&self) -> Record<'_> {
        Record::at(self.arena.bytes(), self.run.ids[self.position])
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
