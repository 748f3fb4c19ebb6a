//! The tables and logs in a store's directory that its manifest does not list.
//!
//! Usually a crash left them: the output of an unfinished compaction, or the input of a finished one.
//! Those are garbage. But a file may also be another store's, or show that the manifest is an old copy,
//! and then deleting it would lose data. So each is asked whose it is.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use skipstone_sstable::Table;

use crate::error::{Error, IoContext, Result};
use crate::fs::directory::{Directory, LOG};
use crate::fs::foreign;
use crate::ids::StoreId;
use crate::manifest::Manifest;
use crate::write::wal::{self, LogHeader};

#[derive(Default)]
pub(crate) struct Unlisted {
    /// The files that may be deleted.
    pub garbage: Vec<PathBuf>,
    /// A file number above all of theirs, and above those of the files that must stay.
    pub next_number: u64,
}

/// What an unlisted file says about itself.
struct Origin {
    /// `None` in format 1.
    store_id: Option<StoreId>,
    /// Whether it was written under a later manifest, if it is this store's.
    is_later: bool,
}

/// Sorts out the unlisted files. It fails if they show that `manifest` is not the store's latest.
pub(crate) fn find(directory: &Directory, manifest: &Manifest) -> Result<Unlisted> {
    let listed: HashSet<u64> = manifest.files().map(|file| file.number).collect();
    let is_shared_with_an_engine = foreign::engine_of(&directory.names()?).is_some();
    let identity = directory.identity()?;
    let is_at_home = identity != 0 && manifest.is_at_home(identity);
    let mut unlisted = Unlisted::default();
    for (number, path) in
        directory.numbered_files()?.into_iter().filter(|file| !listed.contains(&file.0))
    {
        unlisted.next_number = unlisted.next_number.max(number + 1);
        let is_new = number >= manifest.counters.next_file_number;
        let read_origin =
            if path.extension() == Some(LOG.as_ref()) { log_origin } else { table_origin };
        let Origin { store_id, is_later } =
            match read_origin(directory, &path, manifest).map_err(Error::missing_is_damage) {
                Ok(origin) => origin,
                // A crash tore it, or a writer has just removed it. Other engines name their files alike.
                Err(Error::Damaged { .. }) => {
                    unlisted.garbage.extend((!is_shared_with_an_engine).then_some(path));
                    continue;
                }
                Err(error) => return Err(error),
            };
        let is_ours = match (store_id, manifest.store_id()) {
            // A copy or a backup has written this since it parted from the store.
            (Some(theirs), Some(ours)) if theirs != ours && is_later && is_at_home => false,
            (Some(theirs), Some(ours)) => theirs.is_related_to(ours),
            // An upgrade from format 1 numbers on from the last file that was there.
            (None, Some(_)) => !is_new,
            (theirs, None) => theirs.is_none(),
        };
        // Another store's file beside this one's is left alone. If there are none, or the manifest
        // has no ID to go by, it may be the manifest that is out of place.
        let is_manifest_in_doubt = listed.is_empty() || manifest.store_id().is_none();
        if (is_ours && is_new && is_later) || (!is_ours && is_manifest_in_doubt) {
            return Err(Manifest::outdated_by(directory, &path));
        }
        unlisted.garbage.extend(is_ours.then_some(path));
    }
    Ok(unlisted)
}

fn log_origin(directory: &Directory, path: &Path, _: &Manifest) -> Result<Origin> {
    let bytes = directory.read(path)?;
    let header = LogHeader::read(path, &bytes)?;
    // A log takes writes only once it is listed.
    Ok(Origin {
        store_id: header.store_id,
        is_later: wal::records(header, &bytes).next().is_some(),
    })
}

fn table_origin(directory: &Directory, path: &Path, manifest: &Manifest) -> Result<Origin> {
    let table = Table::open(path, directory.fs().open(path).doing("open", path)?)?;
    let (properties, counters) = (table.properties(), manifest.counters);
    Ok(match properties.owner {
        Some(owner) => Origin {
            store_id: Some(StoreId(owner.store_id)),
            is_later: owner.edit_number > manifest.edit_number,
        },
        // In format 1, a table can hold unflushed writes only while a listed log is being flushed.
        None => {
            let is_ahead =
                counters.next_keyspace_id == 0 || properties.max_seq > counters.flushed_seq;
            Origin { store_id: None, is_later: manifest.logs.is_empty() && is_ahead }
        }
    })
}
