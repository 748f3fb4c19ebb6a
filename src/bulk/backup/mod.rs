//! Backups that can be refreshed.
//!
//! A backup is a store of its own with no log, and a [label] that says whose backup it is. A refresh
//! has three steps. It finds which tables of an [image](super::image) the backup lacks, by their
//! IDs. It copies and verifies those, where no reader looks. Then it switches to a new manifest, and
//! only after that removes what the old one needed. This file has the steps, and [folder] has all
//! that depends on the backup being a directory.

mod folder;
mod label;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use skipstone_shard::Routing;

use self::folder::{Claim, Folder};
use self::label::{Edition, Origin};
use super::image::Image;
use super::layers::OpenLayer;
use crate::catalog::Catalog;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fs::FileSystem;
use crate::fs::directory::Directory;
use crate::ids::random_id;
use crate::manifest::{Change, Manifest, TableEntry};
use crate::run::StoredTable;

/// The tables that a backup makes of memtables are numbered from the next multiple of this, so that
/// the store's later tables can keep their names.
const OWN_NUMBERS_FROM: u64 = 1_000_000;
const LOSS_MARK: &str = "REPAIRED";

/// What a backup or a restore holds, and how much of that had to be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BackupReport {
    /// The tables that it consists of.
    pub tables: u64,
    /// Their size.
    pub bytes: u64,
    /// Those that were written and verified this time.
    pub tables_copied: u64,
    /// Their size.
    pub bytes_copied: u64,
}

impl BackupReport {
    pub(super) fn of(catalog: &Catalog, was_copied: impl Fn(&StoredTable) -> bool) -> Self {
        let copied = || catalog.tables().filter(|table| was_copied(table));
        Self {
            tables: catalog.tables().count() as u64,
            bytes: catalog.tables().map(StoredTable::file_bytes).sum(),
            tables_copied: copied().count() as u64,
            bytes_copied: copied().map(StoredTable::file_bytes).sum(),
        }
    }
}

/// What a backup holds before it is refreshed.
struct Previous {
    manifest: Manifest,
    edition: Edition,
}

/// Marks a store that is about to lose data in a repair. Its earlier backups may then have the only
/// copy of that, so they are no longer refreshed.
pub(crate) fn note_loss(directory: &Directory) -> Result<()> {
    directory.replace(&directory.path.join(LOSS_MARK), &random_id(0).to_le_bytes())?;
    directory.sync()
}

pub(crate) fn backup(
    engine: &Engine,
    fs: &Arc<dyn FileSystem>,
    path: &Path,
) -> Result<BackupReport> {
    let directory = &engine.store.directory;
    let mark = directory.read_if_present(&directory.path.join(LOSS_MARK))?;
    let last_loss = mark.map_or(0, |mark| skipstone_filter::hash(&mark));
    let origin = Origin { store_id: engine.stamp()?.0, home: directory.identity()?, last_loss };
    engine.metrics.recall_damage();
    let claim = Claim::new(fs, path, origin)?;
    // Taken under the claim, so that of two backups in a row the second has the later image.
    let image = Image::of(engine)?;
    let (mut folder, previous) = claim.into_folder(&image);
    refresh(&image, &mut folder, previous).inspect_err(|_| folder.give_up())
}

fn refresh(image: &Image, folder: &mut Folder, previous: Option<Previous>) -> Result<BackupReport> {
    if let Some(Previous { manifest, edition }) = &previous
        && (image.seq < manifest.counters.flushed_seq
            || image.edit_number < edition.source_edit_number)
    {
        return Err(Error::Conflict(format!(
            "the backup in {} is newer than the store; back up to a new folder, or restore from it",
            folder.path().display()
        )));
    }
    let manifest = previous.as_ref().map(|previous| &previous.manifest);
    let listed: HashMap<u64, &TableEntry> = manifest
        .into_iter()
        .flat_map(Manifest::tables)
        .map(|entry| (entry.file.id, entry))
        .collect();
    folder.begin((image.next_number() + 1).next_multiple_of(OWN_NUMBERS_FROM))?;

    // The number that each of the image's tables has in the backup, and those that are copied now.
    let (mut numbers, mut copied) = (HashMap::new(), HashSet::new());
    let taken: HashSet<u64> = listed.values().map(|entry| entry.file.number).collect();
    for stored in image.tables() {
        let entry = listed.get(&stored.file.id.id);
        let number = match entry {
            Some(entry) => entry.file.number,
            None if taken.contains(&stored.number()) => folder.new_number(),
            None => stored.number(),
        };
        if entry.map(|entry| folder.open_table(entry)).transpose()?.flatten().is_none() {
            folder.copy_table(stored, number)?;
            copied.insert(stored.file.id.id);
        } else if stored.file.damage().is_some() || folder.has_changed_since(image.store, stored) {
            // The backup's copy is good, but nobody should go on thinking that the store is.
            stored.table.verify()?;
        }
        numbers.insert(stored.file.id.id, number);
    }

    let earlier = |id, routing: &Routing| {
        previous
            .as_ref()
            .map_or(Ok(Vec::new()), |previous| previous.layers(folder, &listed, id, routing))
    };
    let (catalog, layers) = image.catalog(|id| folder.destination(id), earlier)?;
    let report = BackupReport::of(&catalog, |table| {
        copied.contains(&table.file.id.id) || !listed.contains_key(&table.file.id.id)
    });
    let mut state = catalog.edit_from(&Catalog::default(), image.seq, folder.new_number());
    for (_, change) in &mut state.changes {
        if let Change::PutTable(TableEntry { file, .. }) = change {
            file.number = numbers.get(&file.id).copied().unwrap_or(file.number);
        }
    }
    let edition =
        Edition { fingerprint: state.fingerprint(), source_edit_number: image.edit_number, layers };
    folder.switch(previous, state, edition, image.store.clock.time_to_remember())?;
    Ok(report)
}

impl Previous {
    /// A keyspace's layers, oldest first, as far as they are whole and were split by `routing`.
    fn layers(
        &self,
        folder: &Folder,
        listed: &HashMap<u64, &TableEntry>,
        id: u32,
        routing: &Routing,
    ) -> Result<Vec<OpenLayer>> {
        let mut opened = Vec::new();
        if self.manifest.keyspaces.get(&id).is_none_or(|old| old.settings.routing != *routing) {
            return Ok(opened);
        }
        for layer in self.edition.layers.iter().filter(|layer| layer.keyspace_id == id) {
            let mut tables = vec![Vec::new(); routing.partitions()];
            for file_id in &layer.file_ids {
                let Some(entry) = listed.get(file_id) else { return Ok(opened) };
                let Some(stored) = folder.open_table(entry)? else { return Ok(opened) };
                tables[entry.partition].push(stored);
            }
            opened.push(OpenLayer { layer: layer.clone(), tables });
        }
        Ok(opened)
    }
}
