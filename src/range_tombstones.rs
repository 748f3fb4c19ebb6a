//! Range tombstones. Each marks all the keys of a range as deleted, in one small write.
//!
//! They belong to the keyspace and not to any table. A lookup consults them only once it has found a
//! value, so a filter's "absent" is always final and a miss pays nothing for them.

use std::collections::BinaryHeap;
use std::sync::{Arc, OnceLock};

use crate::heads::{self, Heads};
use crate::keys::KeyRange;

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
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &RangeTombstone> {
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
    /// Made when a snapshot from before one of the tombstones first needs it.
    all: OnceLock<SegmentTree>,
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
        let heads = heads::sort(&mut starts, |end| key_at(&tombstones, end));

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
        Self { newest: sweep.collect(), tombstones, starts, heads, all: OnceLock::new() }
    }

    fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeTombstone> {
        if self.tombstones.last()?.seq <= written || self.tombstones[0].seq > read {
            return None;
        }
        let fragment = self
            .heads
            .rank(key, &self.newest, |at| key_at(&self.tombstones, self.starts[at]) <= key)
            .checked_sub(1)?;
        let mut newest = &self.tombstones[self.newest[fragment]? as usize];
        if newest.seq > read {
            let visible = self.tombstones.partition_point(|tombstone| tombstone.seq <= read);
            let all =
                self.all.get_or_init(|| SegmentTree::new(&self.starts, self.tombstones.len()));
            newest = &self.tombstones[all.newest_below(visible as u32, fragment)? as usize];
        }
        (newest.seq > written).then_some(newest)
    }
}

/// All the tombstones that cover each fragment, and not only the newest.
///
/// The fragments are the leaves of a binary tree, in which node `n` has the children `2n` and
/// `2n + 1`. A tombstone is listed in the few nodes that together span its fragments. So those that
/// cover a fragment are in the lists on the way from its leaf to the root, each list oldest first.
struct SegmentTree(Vec<Vec<u32>>);

impl SegmentTree {
    /// `starts` are those of a [`Group`].
    fn new(starts: &[u32], tombstones: usize) -> Self {
        let leaves = starts.len();
        let mut spans = vec![[2 * leaves; 2]; tombstones];
        for (fragment, &end) in starts.iter().enumerate() {
            spans[end as usize / 2][end as usize % 2] = leaves + fragment;
        }
        let mut nodes = vec![Vec::new(); 2 * leaves];
        for (number, [mut low, mut high]) in (0..).zip(spans) {
            while low < high {
                if low % 2 == 1 {
                    nodes[low].push(number);
                }
                if high % 2 == 1 {
                    nodes[high - 1].push(number);
                }
                (low, high) = (low.div_ceil(2), high / 2);
            }
        }
        Self(nodes)
    }

    /// The lists of the tombstones that cover `fragment`.
    fn lists(&self, fragment: usize) -> impl Iterator<Item = &Vec<u32>> {
        let parent = |&node: &usize| (node > 1).then_some(node / 2);
        std::iter::successors(Some(self.0.len() / 2 + fragment), parent).map(|node| &self.0[node])
    }

    /// The newest tombstone that covers `fragment`, of those whose number is below `limit`.
    fn newest_below(&self, limit: u32, fragment: usize) -> Option<u32> {
        let newest =
            |list: &Vec<u32>| list[..list.partition_point(|&it| it < limit)].last().copied();
        self.lists(fragment).filter_map(newest).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reader_finds_what_a_walk_finds() {
        let mut rng = fastrand::Rng::with_seed(9);
        let mut tombstones = RangeTombstones::default();
        for seq in 1..300 {
            let (low, len) = (rng.u8(..200), rng.u8(1..20));
            let high = (rng.u8(..40) > 0).then(|| vec![low + len]);
            tombstones.push(RangeTombstone { range: KeyRange { low: vec![low], high }, seq });
            for _ in 0..50 {
                let (key, read) = ([rng.u8(..)], rng.u64(..=seq));
                let written = rng.u64(..=read);
                let hides = |it: &&RangeTombstone| {
                    written < it.seq && it.seq <= read && it.range.contains(&key)
                };
                let walked = tombstones.iter().rfind(hides).map(|it| it.seq);
                assert_eq!(tombstones.covering(&key, written, read).map(|it| it.seq), walked);
            }
        }
    }

    #[test]
    fn a_snapshot_beneath_a_clear_searches_a_logarithm_of_lists() {
        let ranges = (0..10_000u16).map(|n| KeyRange::prefix(&n.to_be_bytes()));
        let all = ranges.chain([KeyRange::default()]).zip(2..);
        let tombstones =
            RangeTombstones::new(all.map(|(range, seq)| RangeTombstone { range, seq }));
        assert_eq!(tombstones.covering(&[0, 5], 1, 10_001).map(|it| it.seq), Some(7));
        let group = &tombstones.groups[0];
        let tree = group.all.get().unwrap();
        for fragment in 0..group.starts.len() {
            assert!(tree.lists(fragment).map(|list| 1 + list.len()).sum::<usize>() <= 20);
        }
    }
}
