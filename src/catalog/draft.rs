//! A change to the catalog in the making. It holds only the keyspaces that it touches, so an edit
//! costs nothing for the others.

use std::sync::Arc;

use super::Catalog;
use super::layout::Layout;
use crate::ids::FileId;
use crate::run::{Run, StoredTable};

pub(crate) struct Draft<'a> {
    current: &'a Catalog,
    /// The touched keyspaces as they were, and as they will be. `after` has the new counters and logs.
    pub before: Catalog,
    pub after: Catalog,
}

impl<'a> Draft<'a> {
    pub fn new(current: &'a Catalog) -> Self {
        let Catalog { flushed_seq, next_keyspace_id, .. } = *current;
        let after = Catalog {
            flushed_seq,
            next_keyspace_id,
            logs: current.logs.clone(),
            ..Default::default()
        };
        Self { current, before: Catalog::default(), after }
    }

    fn touch(&mut self, id: u32) {
        if let Some(layout) = self.current.keyspaces.get(&id)
            && self.before.keyspaces.insert(id, layout.clone()).is_none()
        {
            self.after.keyspaces.insert(id, layout.clone());
        }
    }

    pub(super) fn touch_all(&mut self) {
        self.current.keyspaces.keys().for_each(|&id| self.touch(id));
    }

    /// The keyspace's layout, to change, unless the keyspace has been dropped.
    pub fn layout_mut(&mut self, id: u32) -> Option<&mut Layout> {
        self.touch(id);
        self.after.keyspaces.get_mut(&id).map(Arc::make_mut)
    }

    pub fn add_keyspace(&mut self, layout: Layout) {
        self.after.keyspaces.insert(self.after.next_keyspace_id, layout.into());
        self.after.next_keyspace_id += 1;
    }

    /// Returns whether there was such a keyspace.
    pub fn remove_keyspace(&mut self, id: u32) -> bool {
        self.touch(id);
        self.after.keyspaces.remove(&id).is_some()
    }

    pub fn logs_mut(&mut self) -> &mut Vec<FileId> {
        &mut self.after.logs
    }

    /// The keyspaces that have writes up to `seq` must be touched too, so that their readers see it.
    pub fn set_flushed_seq(&mut self, seq: u64) {
        self.after.flushed_seq = seq;
    }
}

impl Catalog {
    /// Takes on the change that a [`Draft`] has made.
    pub fn apply(&mut self, before: &Self, after: Self) {
        before.keyspaces.keys().for_each(|id| drop(self.keyspaces.remove(id)));
        self.keyspaces.extend(after.keyspaces);
        (self.flushed_seq, self.next_keyspace_id, self.logs) =
            (after.flushed_seq, after.next_keyspace_id, after.logs);
    }

    /// The runs of the partitions that it does not share with `other`.
    pub(super) fn runs_apart_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Run> {
        self.keyspaces.iter().flat_map(|(id, layout)| {
            let changed = layout.partitions_changed_from(other.keyspaces.get(id).map(Arc::as_ref));
            changed.flat_map(|at| &layout.partitions[at].runs)
        })
    }

    /// The tables of those partitions.
    pub fn tables_apart_from<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = &'a StoredTable> {
        self.runs_apart_from(other).flat_map(|run| run.tables.iter())
    }
}
