//! The list of live snapshots, which tells a flush or compaction what it must keep.

use std::collections::BTreeMap;

use crate::clock::SteadyClock;
use crate::version::retention::Retention;

/// A point in the order of writes, and the time that expiry is judged by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub seq: u64,
    pub time_ms: u64,
}

/// How many snapshots there are of each moment. Moments are taken under the list's lock, so their
/// two numbers ascend together.
#[derive(Default)]
pub(crate) struct Snapshots(BTreeMap<Moment, usize>);

impl Snapshots {
    pub fn add(&mut self, moment: Moment) {
        *self.0.entry(moment).or_default() += 1;
    }

    pub fn remove(&mut self, moment: Moment) {
        match self.0.get_mut(&moment) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.0.remove(&moment)),
        }
    }

    pub fn retention(&self, newest_seq: u64, clock: &SteadyClock) -> Retention {
        let mut snapshots: Vec<u64> =
            self.0.keys().map(|moment| moment.seq).take_while(|&seq| seq < newest_seq).collect();
        snapshots.dedup();
        let oldest = self.0.keys().next();
        Retention {
            snapshots,
            time_ms: oldest.map_or_else(|| clock.now_ms(), |moment| moment.time_ms),
            has_snapshots: oldest.is_some(),
            ..Retention::newest_only(newest_seq)
        }
    }
}
