//! Range tombstones. Each marks all the keys of a range as deleted, in one small write.
//!
//! They belong to the keyspace and not to any table. A lookup consults them only once it has found a
//! value, so a filter's "absent" is always final and a miss pays nothing for them.

use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::keys::{self, Heads, KeyRange};

/// Deletes every version in `range` whose sequence number is less than `seq`.
#[derive(Clone, Debug)]
pub(crate) struct RangeTombstone {
    pub range: KeyRange,
    pub seq: u64,
}

/// An immutable set of range tombstones that is cheap to clone and to add to: a few searchable
/// groups, oldest and largest first, merged geometrically.
#[derive(Clone, Default)]
pub(crate) struct RangeTombstones {
    groups: Vec<Arc<Group>>,
}

impl RangeTombstones {
    /// `tombstones` are in order of sequence.
    pub fn new(tombstones: impl IntoIterator<Item = RangeTombstone>) -> Self {
        let tombstones: Vec<_> = tombstones.into_iter().map(Arc::new).collect();
        let group = (!tombstones.is_empty()).then(|| Arc::new(Group::new(tombstones)));
        Self { groups: group.into_iter().collect() }
    }

    /// Adds a tombstone that is newer than the others.
    pub fn push(&mut self, tombstone: RangeTombstone) {
        let mut tombstones = vec![Arc::new(tombstone)];
        while let Some(older) =
            self.groups.pop_if(|older| older.tombstones.len() <= 16 * tombstones.len())
        {
            tombstones.splice(0..0, older.tombstones.iter().cloned());
        }
        self.groups.push(Arc::new(Group::new(tombstones)));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The tombstones, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &RangeTombstone> {
        self.groups.iter().flat_map(|group| &group.tombstones).map(|tombstone| &**tombstone)
    }

    /// A tombstone that hides the version of `key` written at `written` from a reader at `read`.
    #[inline]
    pub fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeTombstone> {
        self.groups.iter().rev().find_map(|group| group.covering(key, written, read))
    }
}

/// Range tombstones, with the key space cut at each of their ends into fragments.
struct Group {
    tombstones: Vec<Arc<RangeTombstone>>,
    /// The ends at which the fragments start, in key order.
    starts: Vec<u32>,
    heads: Heads,
    /// For each fragment, the newest of `tombstones` that covers it.
    newest: Vec<Option<u32>>,
}

/// The key at an end: `2n` is where tombstone `n` begins, and `2n + 1` where it stops.
#[inline]
fn key_at(tombstones: &[Arc<RangeTombstone>], end: u32) -> &[u8] {
    let range = &tombstones[end as usize / 2].range;
    range.high.as_ref().filter(|_| end % 2 == 1).unwrap_or(&range.low)
}

impl Group {
    fn new(tombstones: Vec<Arc<RangeTombstone>>) -> Self {
        let range = |number: u32| &tombstones[number as usize].range;
        let exists = |&end: &u32| end % 2 == 0 || range(end / 2).high.is_some();
        let mut starts: Vec<u32> = (0..2 * tombstones.len() as u32).filter(exists).collect();
        let heads = keys::sort(&mut starts, |end| key_at(&tombstones, end));

        // Where ends coincide, only the last one's fragment holds any key, and it sees them all.
        let (mut open, mut has_stopped) = (BinaryHeap::new(), vec![false; tombstones.len()]);
        let sweep = starts.iter().map(|&end| {
            if end % 2 == 0 {
                open.push(end / 2);
            } else {
                has_stopped[end as usize / 2] = true;
            }
            while open.peek().is_some_and(|&number| has_stopped[number as usize]) {
                open.pop();
            }
            open.peek().copied()
        });
        Self { newest: sweep.collect(), tombstones, starts, heads }
    }

    fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeTombstone> {
        if self.tombstones.last()?.seq <= written {
            return None;
        }
        let fragment = self
            .heads
            .rank(key, &self.newest, |at| key_at(&self.tombstones, self.starts[at]) <= key)
            .checked_sub(1)?;
        let (newest, older) = self.tombstones[..=self.newest[fragment]? as usize].split_last()?;
        if newest.seq <= read {
            return (newest.seq > written).then_some(newest);
        }
        // Only a snapshot from before the newest tombstone has to search.
        let visible = &older[..older.partition_point(|tombstone| tombstone.seq <= read)];
        let mut newer = visible.iter().rev().take_while(|tombstone| tombstone.seq > written);
        newer.find(|tombstone| tombstone.range.contains(key)).map(|tombstone| &**tombstone)
    }
}
