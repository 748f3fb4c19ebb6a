//! Publishing a change to the catalog: first in the manifest, and then to readers.

use super::Store;
use crate::catalog::Catalog;
use crate::catalog::draft::Draft;
use crate::catalog::residency::Totals;
use crate::error::{Error, Result};
use crate::ids::StoreId;
use crate::manifest::{Edit, ManifestWriter};
use crate::memtable::Memtable;

/// The catalog, and the manifest that records it.
#[derive(Default)]
pub(super) struct Current {
    pub catalog: Catalog,
    pub totals: Totals,
    /// `None` in a read-only store.
    manifest: Option<ManifestWriter>,
}

impl Store {
    /// Applies `change` to a draft of the catalog, and makes that the current one, atomically and
    /// durably. After any error but [`Error::NeedsReopen`], nothing has changed.
    pub fn publish<R>(&self, change: impl FnOnce(&mut Draft) -> Result<R>) -> Result<R> {
        let mut current = self.current.lock();
        self.health.check_not_failed()?;
        let Current { catalog, totals, manifest } = current.as_mut().ok_or(Error::Closed)?;
        let manifest = manifest.as_mut().ok_or(Error::ReadOnly)?;
        manifest.check_is_ours().inspect_err(|error| self.stop_if_fatal(error))?;

        let mut draft = Draft::new(catalog);
        let result = change(&mut draft)?;
        let next_totals = draft.fit_in_memory(*totals, self.budget.table_memory_bytes)?;
        let Draft { before, after, .. } = draft;
        match manifest.append(self.edit_between(&before, &after), || {
            self.edit_between(&Catalog::default(), catalog)
        }) {
            Ok(None) => {}
            Ok(Some(missed_copy)) => self.report(missed_copy),
            Err(error @ Error::NeedsReopen(_)) => {
                // Recovery may find either catalog, so the tables of both must stay.
                after.tables().for_each(|table| table.file.set_listed(true));
                self.report(error.clone());
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        before.tables_apart_from(&after).for_each(|table| table.file.set_listed(false));
        after.tables_apart_from(&before).for_each(|table| table.file.set_listed(true));

        let is_unflushed =
            |memtable: &&Memtable| after.logs.iter().any(|log| log.number == memtable.log_number);
        self.install(&before, &after, next_totals, after.flushed_seq, |_, view| {
            view.memtables.iter().filter(is_unflushed).cloned().collect()
        });
        catalog.apply(&before, after);
        *totals = next_totals;
        // Dropping the old layouts may delete large files, which need not hold up the next edit.
        drop(current);
        drop(before);
        Ok(result)
    }

    /// As [`Store::publish`], for a flush or a load of so many bytes, which may leave work for compaction.
    pub fn publish_tables<R>(
        &self,
        bytes: u64,
        change: impl FnOnce(&mut Draft) -> Result<R>,
    ) -> Result<R> {
        self.compactions.note_adding();
        self.publish(change).inspect(|_| self.compactions.note_added(bytes))
    }

    /// The edit that turns `old` into `new`.
    pub fn edit_between(&self, old: &Catalog, new: &Catalog) -> Edit {
        new.edit_from(old, self.sequences.durable(), self.directory.next_number())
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
        let Some(Current { catalog, manifest: Some(manifest), .. }) = &mut *current else {
            return Ok(());
        };
        let has_expiring = has_expiring_memtable
            || catalog.tables().any(|each| each.table.properties().expiring > 0);
        manifest.close(self.sequences.durable(), self.clock.time_to_remember(), has_expiring)
    }
}
