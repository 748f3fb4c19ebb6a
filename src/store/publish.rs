//! Publishing a change to the catalog: first in the manifest, and then to readers.

use std::sync::Arc;

use super::Store;
use super::keyspace::KeyspaceState;
use crate::catalog::Catalog;
use crate::catalog::layout::Layout;
use crate::catalog::partition::Partition;
use crate::catalog::view::View;
use crate::error::{Error, Result};
use crate::ids::StoreId;
use crate::manifest::{Edit, ManifestWriter};
use crate::memtable::{Memtable, MemtableSet};
use crate::run::Run;

/// The catalog, and the manifest that records it.
#[derive(Default)]
pub(super) struct Current {
    catalog: Catalog,
    /// `None` in a read-only store.
    manifest: Option<ManifestWriter>,
}

impl Store {
    /// Applies `change` to a copy of the catalog, and makes that the current one, atomically and
    /// durably. After any error but [`Error::NeedsReopen`], nothing has changed.
    pub fn publish<R>(&self, change: impl FnOnce(&mut Catalog) -> Result<R>) -> Result<R> {
        let mut current = self.current.lock();
        self.health.check_not_failed()?;
        let Current { catalog, manifest } = current.as_mut().ok_or(Error::Closed)?;
        let manifest = manifest.as_mut().ok_or(Error::ReadOnly)?;
        manifest.check_is_ours().inspect_err(|error| self.stop_if_fatal(error))?;

        let mut next = catalog.clone();
        let result = change(&mut next)?;
        let resident_bytes = next.fit_in_memory(self.budget.table_memory_bytes)?;
        match manifest.append(self.edit_between(catalog, &next), || {
            self.edit_between(&Catalog::default(), catalog)
        }) {
            Ok(None) => {}
            Ok(Some(missed_copy)) => self.report(missed_copy),
            Err(error @ Error::NeedsReopen(_)) => {
                // Recovery may find either catalog, so the tables of both must stay.
                next.tables().for_each(|table| table.file.set_listed(true));
                self.report(error.clone());
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        catalog.tables().for_each(|table| table.file.set_listed(false));
        next.tables().for_each(|table| table.file.set_listed(true));

        let is_unflushed =
            |memtable: &&Memtable| next.logs.iter().any(|log| log.number == memtable.log_number);
        self.install(&next, resident_bytes, next.flushed_seq, |_, view| {
            view.memtables.iter().filter(is_unflushed).cloned().collect()
        });
        let old = std::mem::replace(catalog, next);
        // Dropping the old catalog may delete large files, which need not hold up the next edit.
        drop(current);
        drop(old);
        Ok(result)
    }

    /// The edit that turns `old` into `new`.
    pub fn edit_between(&self, old: &Catalog, new: &Catalog) -> Edit {
        new.edit_from(old, self.sequences.durable(), self.directory.next_number())
    }

    /// Shows readers a catalog that was read from the disk, with the memtables of its logs.
    pub fn install_loaded(&self, mut catalog: Catalog, sets: &[&MemtableSet]) -> Result<()> {
        let resident_bytes = catalog.fit_in_memory(self.budget.table_memory_bytes)?;
        let mut current = self.current.lock();
        let current = current.as_mut().ok_or(Error::Closed)?;
        let last_seq = sets.last().map_or(catalog.flushed_seq, |set| set.last_seq);
        // A read-only store's new view is not an extension of its old one, so readers jump ahead.
        let min_read_seq = if self.is_read_only() { last_seq } else { catalog.flushed_seq };
        self.install(&catalog, resident_bytes, min_read_seq, |id, _| {
            sets.iter().rev().filter_map(|set| set.memtable(id).cloned()).collect()
        });
        self.sequences.advance_all_to(last_seq);
        current.catalog = catalog;
        Ok(())
    }

    /// Gives each keyspace of `catalog` a new view, with the memtables that `memtables` picks.
    fn install(
        &self,
        catalog: &Catalog,
        resident_bytes: usize,
        min_read_seq: u64,
        memtables: impl Fn(u32, &View) -> Vec<Memtable>,
    ) {
        self.table_files.block_cache.set_capacity(self.budget.table_memory_bytes - resident_bytes);
        let mut changed = Vec::new();
        {
            // A snapshot sees all of an edit or none of it.
            let _no_new_snapshot = self.snapshots.lock();
            let mut keyspaces = self.keyspaces.write();
            for (_, dropped) in
                keyspaces.extract_if(.., |id, _| !catalog.keyspaces.contains_key(id))
            {
                dropped.end(Error::NotFound(format!(
                    "the keyspace {:?} has been dropped",
                    dropped.name
                )));
            }
            for (&id, layout) in &catalog.keyspaces {
                let empty = || View::new(Vec::new(), layout.emptied().into(), 0, self.disk.clone());
                keyspaces.entry(id).or_insert_with(|| KeyspaceState::new(id, empty())).update(
                    |view| {
                        // A range tombstone that was just flushed may cover tables in any partition.
                        let affects_all = !layout.range_tombstones.is_empty()
                            && view.min_read_seq != min_read_seq;
                        let old = (!affects_all).then_some(&*view.layout);
                        changed.extend(
                            layout.partitions_changed_from(old).map(|partition| (id, partition)),
                        );
                        View::new(
                            memtables(id, view),
                            layout.clone(),
                            min_read_seq,
                            self.disk.clone(),
                        )
                    },
                );
            }
            self.sequences.advance_all_to(min_read_seq);
        }
        let most_runs =
            catalog.keyspaces.iter().map(|(&id, layout)| (id, most_mergeable_runs(layout)));
        self.compactions.note_edit(changed, most_runs.collect());
    }

    /// Lets a store that has been loaded publish edits.
    pub fn start_publishing(&self, manifest: ManifestWriter) {
        if let Some(current) = &mut *self.current.lock() {
            current.manifest = Some(manifest);
        }
    }

    /// Runs `read` on the catalog. No edit happens meanwhile.
    pub fn with_catalog<R>(&self, read: impl FnOnce(&Catalog) -> R) -> Result<R> {
        Ok(read(&self.current.lock().as_ref().ok_or(Error::Closed)?.catalog))
    }

    /// The store's ID and the number of its last edit, for new files to carry.
    pub fn stamp(&self) -> Result<(StoreId, u64)> {
        let current = self.current.lock();
        let manifest =
            current.as_ref().ok_or(Error::Closed)?.manifest.as_ref().ok_or(Error::ReadOnly)?;
        Ok((manifest.store_id(), manifest.edit_number()))
    }

    /// Records in the manifest that the store was closed with all its writes durable.
    pub fn record_close(&self, has_expiring_memtable: bool) -> Result<()> {
        let mut current = self.current.lock();
        let Some(Current { catalog, manifest: Some(manifest) }) = &mut *current else {
            return Ok(());
        };
        let has_expiring = has_expiring_memtable
            || catalog.tables().any(|each| each.table.properties().expiring > 0);
        manifest.close(self.sequences.durable(), self.clock.time_to_remember(), has_expiring)
    }
}

/// The most runs in any partition. Those at or below a damaged table don't count: compaction cannot
/// merge them, so they are no reason to slow writers.
fn most_mergeable_runs(layout: &Layout) -> usize {
    let is_whole = |run: &&Run| !run.tables.iter().any(|table| table.file.is_damaged());
    let mergeable =
        |partition: &Arc<Partition>| partition.runs.iter().rev().take_while(is_whole).count();
    layout.partitions.iter().map(mergeable).max().unwrap_or(0)
}
