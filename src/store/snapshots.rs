//! The list of live snapshots, which tells a flush or a compaction what it must keep.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Store;
use crate::catalog::view::View;

/// A point in the order of writes, and the time that expiry is judged by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub seq: u64,
    pub time_ms: u64,
}

/// How many snapshots there are of each moment.
#[derive(Default)]
pub(super) struct SnapshotList(BTreeMap<Moment, usize>);

/// Each keyspace's view, by ID.
pub(crate) type Views = BTreeMap<u32, Arc<View>>;

impl Store {
    /// Registers a snapshot of this moment, until [`Store::remove_snapshot`].
    ///
    /// Another process's compactions know nothing of a read-only store's snapshots, so those are
    /// given the views to hold on to.
    pub fn add_snapshot(&self) -> (Moment, Option<Views>) {
        let mut list = self.snapshots.lock();
        let moment = Moment { seq: self.sequences.visible(), time_ms: self.clock.now_ms() };
        *list.0.entry(moment).or_default() += 1;
        (moment, self.is_read_only().then(|| self.views()))
    }

    pub fn remove_snapshot(&self, moment: Moment) {
        let list = &mut self.snapshots.lock().0;
        match list.get_mut(&moment) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(list.remove(&moment)),
        }
    }

    /// The live snapshots in order of sequence number, and the time now. Any snapshot that is not
    /// among them is of a later moment.
    pub fn snapshots(&self) -> (Vec<Moment>, u64) {
        let list = self.snapshots.lock();
        (list.0.keys().copied().collect(), self.clock.now_ms())
    }

    pub fn views(&self) -> Views {
        self.keyspaces().iter().map(|keyspace| (keyspace.id, keyspace.last_view())).collect()
    }
}
