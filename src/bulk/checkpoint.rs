//! Making a new store from an [image](super::image): a checkpoint, or a restore from a backup.

use std::path::Path;
use std::sync::Arc;

use super::backup::BackupReport;
use super::image::{Image, copy_table};
use crate::catalog::Catalog;
use crate::compaction::sink::Destination;
use crate::engine::Engine;
use crate::error::Result;
use crate::fs::directory::{Directory, TABLE};
use crate::manifest::{Edit, ManifestWriter};

/// How the new store gets the tables.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tables {
    /// By hard links where the file system allows, and else as checked copies.
    Linked,
    /// As checked copies, so that nothing that happens to one store's files reaches the other's.
    Copied,
}

pub(crate) fn copy_store(engine: &Engine, path: &Path, tables: Tables) -> Result<BackupReport> {
    let target = Directory::create_empty(engine.store.directory.fs(), path)?;
    let written = Image::of(engine).and_then(|image| write(&image, &target, tables));
    written.inspect_err(|_| target.discard_all())
}

/// The manifest comes last, so that what a crash leaves cannot pass for a store.
fn write(image: &Image, target: &Arc<Directory>, tables: Tables) -> Result<BackupReport> {
    target.use_numbers_from(image.next_number());
    for stored in image.tables() {
        let path = target.file_path(stored.number(), TABLE);
        if tables == Tables::Copied || target.fs().hard_link(&stored.file.path(), &path).is_err() {
            copy_table(stored, target, &path)?;
        }
    }
    let (files, store_id) = (image.files_in(target.clone()), image.id_for_a_copy());
    let destination = |id| Destination::in_another_store(&files, store_id, image.edit_number, id);
    let (catalog, _) = image.catalog(destination, |_, _| Ok(Vec::new()))?;
    let state = catalog.edit_from(&Catalog::default(), image.seq, target.next_number());
    ManifestWriter::create(
        target,
        store_id,
        &Edit { number: image.edit_number, ..state },
        image.store.clock.time_to_remember(),
    )?;
    target.release();
    Ok(BackupReport::of(&catalog, |_| true))
}
