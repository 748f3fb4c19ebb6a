//! A sorted list: the keys of some consecutive writes in order, each with its newest record among
//! those. A key that was written again later is in a newer list too.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::sync::{Arc, OnceLock};

use skipstone_sstable::Direction;

use super::arena::Arena;
use super::maxima::Maxima;
use super::record::{self, Record};
use crate::heads::{self, Heads};
use crate::keys::{ScanRange, common_prefix, is_before};

/// How many records ahead a cursor prefetches.
const PREFETCH_RECORDS: usize = 6;
/// A list that is this many times smaller than another is merged in by searching for each key.
const SEARCHING_MERGE_RATIO: usize = 16;

pub(super) struct SortedList {
    arena: Arc<Arena>,
    items: Vec<Item>,
    heads: Heads,
    /// The sequence numbers of the memtable's first record, and of the list's newest.
    first_seq: u64,
    newest_seq: u64,
    /// Of the items' `seq_offset`, made when a scan first skips by age.
    maxima: OnceLock<Maxima>,
}

#[derive(Clone, Copy)]
struct Item {
    id: u32,
    /// The record's sequence number, less `first_seq`.
    seq_offset: u32,
}

impl SortedList {
    /// `records` are the latest first. `older` is any earlier list of the same memtable.
    pub fn new<'a>(
        arena: &Arc<Arena>,
        records: impl Iterator<Item = Record<'a>>,
        older: Option<&Self>,
    ) -> Self {
        let records: Vec<_> = records.map(|it| (it.key(), it.id, it.version().seq)).collect();
        let first_seq = older.map_or(records[records.len() - 1].2, |older| older.first_seq);
        let mut numbers: Vec<u32> = (0..records.len() as u32).collect();
        let Heads { prefix, mut heads, .. } =
            heads::sort(&mut numbers, |at| records[at as usize].0);

        let (mut items, mut last) = (Vec::with_capacity(numbers.len()), None);
        for (at, number) in numbers.into_iter().enumerate() {
            let (key, id, seq) = records[number as usize];
            if last.replace((heads[at], key)) != Some((heads[at], key)) {
                heads[items.len()] = heads[at];
                items.push(Item { id, seq_offset: (seq - first_seq) as u32 });
            }
        }
        heads.truncate(items.len());
        let (arena, heads, newest_seq) = (arena.clone(), Heads::new(prefix, heads), records[0].2);
        Self { arena, items, heads, first_seq, newest_seq, maxima: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.items.capacity() * (size_of::<Item>() + size_of::<u64>())
    }

    #[inline(always)]
    fn record(&self, position: usize) -> Record<'_> {
        Record::at(self.arena.bytes(), self.items[position].id)
    }

    #[inline]
    fn prefetch(&self, position: usize, lines: usize) {
        if let Some(item) = self.items.get(position) {
            let offset = item.id as usize * record::ALIGN;
            (0..lines).for_each(|line| self.arena.prefetch(offset + 64 * line));
        }
    }

    #[inline]
    fn rank(&self, key: &[u8]) -> usize {
        self.heads.rank(key, &self.items, |at| self.record(at).key() < key)
    }

    /// Asks only the heads, and only of a range with two bounds.
    #[inline]
    pub fn may_have_key_in(&self, range: &ScanRange) -> bool {
        let high = range.high.as_deref().filter(|_| !range.low.is_empty());
        high.is_none_or(|high| self.heads.may_have_key_between(&range.low, high))
    }

    /// The keys of both lists. Where both have one, the record of `newer` is kept.
    pub fn merged(&self, newer: &Self) -> Self {
        let prefix = common_prefix([&self.heads.prefix[..], &newer.heads.prefix]);
        let [old_heads, new_heads] = [self, newer].map(|list| list.heads.after(prefix.len()));
        let len = self.len() + newer.len();
        let (mut items, mut heads) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let searches = self.len() >= SEARCHING_MERGE_RATIO * newer.len();
        let (mut old, mut new) = (0, 0);
        while old < self.len() && new < newer.len() {
            if searches {
                let rank = self.rank(newer.record(new).key()).max(old);
                items.extend_from_slice(&self.items[old..rank]);
                heads.extend_from_slice(&old_heads[old..rank]);
                old = rank;
            }
            let Some(&old_head) = old_heads.get(old) else { break };
            let order = old_head.cmp(&new_heads[new]).then_with(|| {
                self.prefetch(old + PREFETCH_RECORDS, 2);
                newer.prefetch(new + PREFETCH_RECORDS, 2);
                self.record(old).key().cmp(newer.record(new).key())
            });
            items.push(select_unpredictable(order.is_lt(), self.items[old], newer.items[new]));
            heads.push(old_head.min(new_heads[new]));
            old += usize::from(order != Ordering::Greater);
            new += usize::from(order != Ordering::Less);
        }
        for (list, list_heads, done) in [(self, &old_heads, old), (newer, &new_heads, new)] {
            items.extend_from_slice(&list.items[done..]);
            heads.extend_from_slice(&list_heads[done..]);
        }
        let (arena, heads) = (self.arena.clone(), Heads::new(prefix.to_vec(), heads));
        Self { arena, items, heads, maxima: OnceLock::new(), ..*newer }
    }

    /// The nearest position from `start` on whose record is newer than `seq`.
    fn next_newer(&self, start: usize, direction: Direction, seq: u64) -> Option<usize> {
        if self.newest_seq <= seq || start >= self.len() {
            return None;
        }
        let Some(offset) = seq.checked_sub(self.first_seq) else { return Some(start) };
        let offset_at = |at: usize| self.items[at].seq_offset;
        let maxima = self.maxima.get_or_init(|| Maxima::new(&self.items, |item| item.seq_offset));
        maxima.next_above(offset as u32, start, direction, self.len(), offset_at)
    }
}

/// A place in one sorted list of a memtable, which moves one way.
pub(crate) struct MemtableCursor {
    list: Arc<SortedList>,
    position: usize,
    direction: Direction,
}

impl MemtableCursor {
    pub(super) fn new(list: Arc<SortedList>, direction: Direction) -> Self {
        Self { list, position: 0, direction }
    }

    /// A prefix of all the keys.
    pub fn common_prefix(&self) -> &[u8] {
        &self.list.heads.prefix
    }

    pub fn newest_seq(&self) -> u64 {
        self.list.newest_seq
    }

    /// As [`skipstone_sstable::Cursor::seek`].
    pub fn seek(&mut self, key: Option<&[u8]>) -> bool {
        let rank = key.map(|key| self.list.rank(key));
        self.position = match self.direction {
            Direction::Forward => rank.unwrap_or(0),
            Direction::Backward => rank.unwrap_or(self.list.len()).wrapping_sub(1),
        };
        self.list.prefetch(self.position, 2);
        self.position < self.list.len()
    }

    /// Starts fetching the records that the first steps after a seek will come to.
    pub fn prefetch_ahead(&self) {
        (1..=PREFETCH_RECORDS).for_each(|steps| self.list.prefetch(self.ahead(steps), 3));
    }

    #[inline]
    pub fn step(&mut self) -> bool {
        self.position = self.ahead(1);
        self.list.prefetch(self.ahead(PREFETCH_RECORDS), 3);
        self.position < self.list.len()
    }

    /// Moves on to the next key that has a version above `seq`, or else as far as `until`.
    pub fn skip_older(&mut self, seq: u64, until: Option<&[u8]>) -> bool {
        match self.list.next_newer(self.ahead(1), self.direction, seq) {
            Some(at) if is_before(self.list.record(at).key(), until, self.direction) => {
                self.position = at;
                true
            }
            _ => until.is_some() && self.seek(until),
        }
    }

    #[inline(always)]
    fn ahead(&self, steps: usize) -> usize {
        match self.direction {
            Direction::Forward => self.position.wrapping_add(steps),
            Direction::Backward => self.position.wrapping_sub(steps),
        }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.newest_record().key()
    }

    /// The key's newest record in this list. It links to all the older ones, in any list.
    #[inline]
    pub fn newest_record(&self) -> Record<'_> {
        self.list.record(self.position)
    }
}
