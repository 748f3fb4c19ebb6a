//! The manifest edit that leads from one catalog to the next.
//!
//! The two share whatever did not change, so most of the comparing is of pointers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Catalog;
use super::layout::Layout;
use crate::manifest::{Change, Counters, Edit, KeyspaceSettings, TableEntry};
use crate::run::StoredTable;

impl Catalog {
    /// The edit that turns `old` into this catalog. From the default catalog, that is one which
    /// builds the store from nothing.
    pub fn edit_from(&self, old: &Self, durable_seq: u64, next_file_number: u64) -> Edit {
        let dropped = old.keyspaces.keys().filter(|id| !self.keyspaces.contains_key(id));
        let mut changes: Vec<_> = dropped.map(|&id| (id, Change::Drop)).collect();
        for (&id, layout) in &self.keyspaces {
            let old = old.keyspaces.get(&id);
            if old.is_none_or(|old| !Arc::ptr_eq(old, layout)) {
                changes.extend(
                    changes_from(old.map(Arc::as_ref), layout)
                        .into_iter()
                        .map(|change| (id, change)),
                );
            }
        }
        let counters = Counters {
            flushed_seq: self.flushed_seq,
            durable_seq: durable_seq.max(self.flushed_seq),
            next_file_number,
            next_keyspace_id: self.next_keyspace_id,
        };
        Edit { number: 0, counters, logs: self.logs.clone(), changes }
    }
}

fn changes_from(old: Option<&Layout>, new: &Layout) -> Vec<Change> {
    let mut changes = Vec::new();
    if old.is_none_or(|old| old.config != new.config || old.routing != new.routing) {
        let (name, config, routing) =
            (new.name.to_string(), new.config.clone(), new.routing.clone());
        changes.push(Change::Settings(KeyspaceSettings { name, config, routing }.into()));
    }

    let mut old_tables = old.map(|old| unshared_tables(old, Some(new))).unwrap_or_default();
    for (number, (place, stored)) in unshared_tables(new, old) {
        if old_tables.remove(&number).is_none_or(|(old_place, _)| old_place != place) {
            let StoredTable { base_seq, applied_seq, .. } = *stored;
            let (file, (partition, run), outline) =
                (stored.file.id, place, Some(stored.table.outline()));
            changes.push(Change::PutTable(TableEntry {
                file,
                partition,
                run,
                base_seq,
                applied_seq,
                outline,
            }));
        }
    }
    changes.extend(old_tables.into_keys().map(Change::RemoveTable));

    let old_tombstones = old.into_iter().flat_map(|old| old.range_tombstones.iter());
    let mut old_seqs: std::collections::BTreeSet<u64> =
        old_tombstones.map(|each| each.seq).collect();
    let added = new.range_tombstones.iter().filter(|tombstone| !old_seqs.remove(&tombstone.seq));
    changes.extend(added.cloned().map(Change::AddRangeTombstone));
    changes.extend(old_seqs.into_iter().map(Change::RemoveRangeTombstone));
    changes
}

/// A partition's number and a run's.
type Place = (usize, u64);

/// The tables in those partitions of `layout` that `other` does not share, by file number.
fn unshared_tables<'a>(
    layout: &'a Layout,
    other: Option<&Layout>,
) -> BTreeMap<u64, (Place, &'a StoredTable)> {
    let mut tables = BTreeMap::new();
    for at in layout.partitions_changed_from(other) {
        for run in &layout.partitions[at].runs {
            tables
                .extend(run.tables.iter().map(|table| (table.number(), ((at, run.number), table))));
        }
    }
    tables
}
