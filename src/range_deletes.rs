//! Range deletes, which belong to the keyspace and not to any table.
//!
//! A lookup consults them only once it has found a value, so a filter's "absent" is always final
//! and a miss pays nothing for them.

use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::keys::{self, Heads, KeyRange};

/// Deletes every version in `range` whose sequence number is less than `seq`.
#[derive(Clone, Debug)]
pub(crate) struct RangeDelete {
    pub range: KeyRange,
    pub seq: u64,
}

/// An immutable set of range deletes that is cheap to clone and to add to: a few searchable
/// groups, oldest and largest first, merged geometrically.
#[derive(Clone, Default)]
pub(crate) struct RangeDeletes {
    groups: Vec<Arc<Group>>,
}

impl RangeDeletes {
    /// `deletes` are in order of sequence.
    pub fn new(deletes: impl IntoIterator<Item = RangeDelete>) -> Self {
        let deletes: Vec<_> = deletes.into_iter().map(Arc::new).collect();
        let group = (!deletes.is_empty()).then(|| Arc::new(Group::new(deletes)));
        Self { groups: group.into_iter().collect() }
    }

    /// Adds a delete that is newer than the others.
    pub fn push(&mut self, delete: RangeDelete) {
        let mut deletes = vec![Arc::new(delete)];
        while let Some(older) =
            self.groups.pop_if(|older| older.deletes.len() <= 16 * deletes.len())
        {
            deletes.splice(0..0, older.deletes.iter().cloned());
        }
        self.groups.push(Arc::new(Group::new(deletes)));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The deletes, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &RangeDelete> {
        self.groups.iter().flat_map(|group| &group.deletes).map(|delete| &**delete)
    }

    /// A delete that hides the version of `key` written at `written` from a reader at `read`.
    #[inline]
    pub fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeDelete> {
        self.groups.iter().rev().find_map(|group| group.covering(key, written, read))
    }
}

/// Deletes, with the key space cut at each of their ends into fragments.
struct Group {
    deletes: Vec<Arc<RangeDelete>>,
    /// The ends at which the fragments start, in key order.
    starts: Vec<u32>,
    heads: Heads,
    /// For each fragment, the newest of `deletes` that covers it.
    newest: Vec<Option<u32>>,
}

/// The key at an end: `2n` is where delete `n` begins, and `2n + 1` where it stops.
#[inline]
fn key_at(deletes: &[Arc<RangeDelete>], end: u32) -> &[u8] {
    let range = &deletes[end as usize / 2].range;
    range.high.as_ref().filter(|_| end % 2 == 1).unwrap_or(&range.low)
}

impl Group {
    fn new(deletes: Vec<Arc<RangeDelete>>) -> Self {
        let range = |number: u32| &deletes[number as usize].range;
        let exists = |&end: &u32| end % 2 == 0 || range(end / 2).high.is_some();
        let mut starts: Vec<u32> = (0..2 * deletes.len() as u32).filter(exists).collect();
        let heads = keys::sort(&mut starts, |end| key_at(&deletes, end));

        // Where ends coincide, only the last one's fragment holds any key, and it sees them all.
        let (mut open, mut has_stopped) = (BinaryHeap::new(), vec![false; deletes.len()]);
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
        Self { newest: sweep.collect(), deletes, starts, heads }
    }

    fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeDelete> {
        if self.deletes.last()?.seq <= written {
            return None;
        }
        let fragment = self
            .heads
            .rank(key, &self.newest, |at| key_at(&self.deletes, self.starts[at]) <= key)
            .checked_sub(1)?;
        let (newest, older) = self.deletes[..=self.newest[fragment]? as usize].split_last()?;
        if newest.seq <= read {
            return (newest.seq > written).then_some(newest);
        }
        // Only a snapshot from before the newest delete has to search.
        let visible = &older[..older.partition_point(|delete| delete.seq <= read)];
        let mut newer = visible.iter().rev().take_while(|delete| delete.seq > written);
        newer.find(|delete| delete.range.contains(key)).map(|delete| &**delete)
    }
}
