//! A transaction's own writes, in a form that its reads can search.
//!
//! The writes themselves wait in a batch. They are indexed here only when a read follows them. Each has
//! its number in the batch, so a scan can go on seeing just those that came before it.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use skipstone_sstable::Direction;

use super::range_set::RangeSet;
use crate::keys::KeyRange;
use crate::range_tombstones::{RangeTombstone, RangeTombstones};
use crate::value::Value;
use crate::write::ops::{Op, Ops};

/// A value and its expiry time, or `None` for a key that the transaction has deleted.
pub(super) type OwnValue = Option<(Value, Option<u64>)>;

#[derive(Default)]
pub(super) struct OwnWrites {
    /// How many writes have been indexed, and the length of their encoding.
    pub count: u64,
    encoded_bytes: usize,
    keyspaces: BTreeMap<u32, KeyspaceWrites>,
}

#[derive(Default)]
struct KeyspaceWrites {
    /// Each key's writes, with their numbers, oldest first.
    keys: BTreeMap<Vec<u8>, Vec<(u64, OwnValue)>>,
    range_tombstones: RangeTombstones,
    /// Where scans have found that the writes leave no key, and how many writes that takes. Without
    /// it, to take the first key again and again would step over all the earlier deletes each time.
    emptied: (RangeSet, u64),
}

impl OwnWrites {
    /// Indexes those of `ops` that are new.
    #[inline]
    pub fn catch_up(&mut self, ops: &Ops) {
        for (keyspace, op) in
            ops.iter_from(std::mem::replace(&mut self.encoded_bytes, ops.encoded_bytes()))
        {
            self.count += 1;
            let writes = self.keyspaces.entry(keyspace).or_default();
            match op {
                Op::Set(key, kind) => {
                    let value = kind.value().map(|value| (value.into(), kind.expires_ms()));
                    if value.is_some() {
                        writes.emptied.0.remove(key);
                    }
                    writes
                        .keys
                        .entry(key.into())
                        .or_insert_with(|| Vec::with_capacity(1))
                        .push((self.count, value));
                }
                Op::DeleteRange(range) => {
                    writes.range_tombstones.push(RangeTombstone { range, seq: self.count })
                }
            }
        }
    }

    /// What the first `count` writes made of `key`, if they touched it.
    pub fn get(&self, keyspace: u32, key: &[u8], count: u64) -> Option<OwnValue> {
        let writes = self.keyspaces.get(&keyspace)?;
        let history = writes.keys.get(key).map_or(&[][..], Vec::as_slice);
        let last = history[..history.partition_point(|write| write.0 <= count)].last();
        match writes.range_tombstones.covering(key, last.map_or(0, |write| write.0), count) {
            Some(_) => Some(None),
            None => last.map(|write| write.1.clone()),
        }
    }

    /// The range of a range delete among the first `count` writes that covers `key`.
    pub fn covering(&self, keyspace: u32, key: &[u8], count: u64) -> Option<&KeyRange> {
        Some(&self.keyspaces.get(&keyspace)?.range_tombstones.covering(key, 0, count)?.range)
    }

    /// Notes that `range` has no key after the first `count` writes.
    pub fn note_emptied(&mut self, keyspace: u32, range: KeyRange, count: u64) {
        if let Some(writes) = self.keyspaces.get_mut(&keyspace).filter(|_| count == self.count) {
            writes.emptied.0.insert(range);
            writes.emptied.1 = count;
        }
    }

    /// Ranges that are known to have no key after the first `count` writes.
    pub fn emptied(&self, keyspace: u32, count: u64) -> Option<&RangeSet> {
        let (ranges, needed_count) = &self.keyspaces.get(&keyspace)?.emptied;
        (*needed_count <= count).then_some(ranges)
    }

    /// Each key that the writes set, with its last value. `None` if they also delete a range.
    pub fn all_keys(&self, keyspace: u32) -> Option<Vec<(Vec<u8>, OwnValue)>> {
        let Some(writes) = self.keyspaces.get(&keyspace) else { return Some(Vec::new()) };
        let last = writes.keys.iter().map(|(key, all)| (key.clone(), all[all.len() - 1].1.clone()));
        writes.range_tombstones.is_empty().then(|| last.collect())
    }

    /// The first key in `range`, going in `direction`, that any of the writes sets.
    pub fn first_key(
        &self,
        keyspace: u32,
        range: &KeyRange,
        direction: Direction,
    ) -> Option<&[u8]> {
        let bounds = (Included(&range.low[..]), range.high.as_deref().map_or(Unbounded, Excluded));
        let mut keys = self
            .keyspaces
            .get(&keyspace)
            .filter(|_| !range.is_empty())?
            .keys
            .range::<[u8], _>(bounds);
        let (key, _) =
            if direction == Direction::Forward { keys.next() } else { keys.next_back() }?;
        Some(key)
    }
}
