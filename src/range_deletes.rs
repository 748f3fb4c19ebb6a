//! Range deletes, which belong to the keyspace and not to any table.
//!
//! A lookup consults them only once it has found a value, so a filter's "absent" is always final
//! and a miss pays nothing for them.

use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::keys::{Heads, KeyRange};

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
        let deletes: Vec<_> = deletes.into_iter().collect();
        let group = (!deletes.is_empty()).then(|| Arc::new(Group::new(deletes)));
        Self { groups: group.into_iter().collect() }
    }

    /// Adds a delete that is newer than the others.
    pub fn push(&mut self, delete: RangeDelete) {
        let mut deletes = vec![delete];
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
        self.groups.iter().flat_map(|group| &group.deletes)
    }

    /// A delete that hides the version of `key` written at `written` from a reader at `read`.
    #[inline]
    pub fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeDelete> {
        self.groups.iter().rev().find_map(|group| group.covering(key, written, read))
    }
}

/// Deletes, with the key space cut at each of their ends into fragments.
struct Group {
    deletes: Vec<RangeDelete>,
    starts: Vec<Vec<u8>>,
    heads: Heads,
    /// For each fragment, the newest of `deletes` that covers it.
    newest: Vec<Option<u32>>,
}

impl Group {
    fn new(deletes: Vec<RangeDelete>) -> Self {
        let ends =
            deletes.iter().flat_map(|each| [Some(&each.range.low), each.range.high.as_ref()]);
        let mut starts: Vec<Vec<u8>> = ends.flatten().cloned().collect();
        starts.sort_unstable();
        starts.dedup();

        let range = |number: u32| &deletes[number as usize].range;
        let mut waiting: Vec<u32> = (0..deletes.len() as u32).collect();
        waiting.sort_unstable_by_key(|&number| std::cmp::Reverse(&range(number).low));
        let mut open = BinaryHeap::new();
        let sweep = starts.iter().map(|start| {
            open.extend(std::iter::from_fn(|| waiting.pop_if(|next| range(*next).low <= *start)));
            while open.peek().is_some_and(|&number| !range(number).ends_after(start)) {
                open.pop();
            }
            open.peek().copied()
        });
        let newest = sweep.collect();
        Self { heads: Heads::new(starts.iter().map(Vec::as_slice)), deletes, starts, newest }
    }

    fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeDelete> {
        if self.deletes.last()?.seq <= written {
            return None;
        }
        let fragment =
            self.heads.rank(key, |at| self.starts[at].as_slice() <= key).checked_sub(1)?;
        let (newest, older) = self.deletes[..=self.newest[fragment]? as usize].split_last()?;
        if newest.seq <= read {
            return (newest.seq > written).then_some(newest);
        }
        // Only a snapshot from before the newest delete has to search.
        let visible = &older[..older.partition_point(|delete| delete.seq <= read)];
        let mut newer = visible.iter().rev().take_while(|delete| delete.seq > written);
        newer.find(|delete| delete.range.contains(key))
    }
}
