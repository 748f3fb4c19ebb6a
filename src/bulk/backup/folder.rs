//! A backup in a directory.
//!
//! Tables are copied under temporary names, so until the switch every file that the backup had is as
//! it was. The switch itself is the rename of the manifest's first copy.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::Previous;
use super::label::{Edition, Label, Origin};
use crate::bulk::image::{Image, copy_table};
use crate::compaction::sink::Destination;
use crate::error::{Error, IoContext, Result};
use crate::fs::FileSystem;
use crate::fs::directory::{Directory, LOCK, TABLE};
use crate::fs::table_files::TableFiles;
use crate::ids::StoreId;
use crate::manifest::{Change, Edit, ManifestWriter, StoredManifest, TableEntry};
use crate::run::StoredTable;
use crate::store::Store;

const LABEL: &str = "BACKUP";

pub(super) struct Folder {
    directory: Arc<Directory>,
    /// The tables, through a handle that is released before the switch. Until then, those that were
    /// made of memtables remove their files when they are dropped.
    files: Arc<TableFiles>,
    origin: Origin,
    /// The backup's own ID, and the number of its manifest's edit.
    stamp: (StoreId, u64),
    /// When the last refresh ended, if there was one and the file system knows.
    refreshed_at: Option<SystemTime>,
    was_empty: bool,
    /// The numbers of the tables that wait under temporary names.
    copied: Vec<u64>,
    _lock: Box<dyn Send + Sync>,
}

/// A directory that is locked, and known to be empty or a backup of the store.
pub(super) struct Claim {
    directory: Arc<Directory>,
    origin: Origin,
    was_empty: bool,
    previous: Option<Previous>,
    lock: Box<dyn Send + Sync>,
}

impl Claim {
    /// Creates the directory if need be. One that is refused is left as it was.
    pub fn new(fs: &Arc<dyn FileSystem>, path: &Path, origin: Origin) -> Result<Self> {
        let directory = Directory::create(fs, path)?;
        read_label(&directory, origin)?;
        let path = directory.path.join(LOCK);
        let lock = match directory.fs().lock(&path) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(Error::Locked { path });
            }
            locked => locked.doing("lock", &path)?,
        };
        // Another backup may have come and gone meanwhile.
        let label = read_label(&directory, origin)?;
        let was_empty = label.is_none();
        let previous = label.map(|label| read_previous(&directory, label)).transpose()?.flatten();
        Ok(Self { directory, origin, was_empty, previous, lock })
    }

    /// Readies it for the tables of `image`. It changes no file.
    pub fn into_folder(self, image: &Image) -> (Folder, Option<Previous>) {
        let Self { directory, origin, was_empty, previous, lock } = self;
        let manifest = previous.as_ref().map(|previous| &previous.manifest);
        let stamp = manifest.and_then(|it| Some((it.store_id()?, it.edit_number)));
        let files = image.files_in(directory.share());
        files.directory.use_numbers_from(manifest.map_or(0, |it| it.counters.next_file_number));
        let folder = Folder {
            refreshed_at: directory.fs().modified(&directory.path.join(LABEL)),
            stamp: stamp.unwrap_or_else(|| (image.id_for_a_copy(), 0)),
            copied: Vec::new(),
            _lock: lock,
            directory,
            files,
            origin,
            was_empty,
        };
        (folder, previous)
    }
}

/// The label, or `None` if the directory is empty. It fails if that holds anything but a backup of `origin`.
fn read_label(directory: &Directory, origin: Origin) -> Result<Option<Label>> {
    let (names, path) = (directory.names()?, directory.path.join(LABEL));
    let refuse = |what| Err(Error::InvalidInput(format!("{} {what}", directory.path.display())));
    if !names.iter().any(|name| name == LABEL) {
        // A first backup that was killed at once leaves these two.
        let is_empty = names.iter().all(|name| name == LOCK || *name == format!("{LABEL}.tmp"));
        return if is_empty { Ok(None) } else { refuse("is not empty, and is not a backup") };
    }
    let label = Label::decode(&path, &directory.read(&path)?)?;
    match origin.continues(label.origin) {
        true if origin.last_loss == label.origin.last_loss => Ok(Some(label)),
        true => {
            refuse("may hold data that a repair of the store has lost; back up to a new folder")
        }
        false => {
            refuse("is a backup of another store; a copy or a restored store needs a new folder")
        }
    }
}

/// What the backup holds, or `None` if the first one was never completed.
fn read_previous(directory: &Directory, label: Label) -> Result<Option<Previous>> {
    let manifest = match StoredManifest::read(directory) {
        Err(Error::Damaged { .. } | Error::NotFound(_)) if label.current.is_none() => {
            return Ok(None);
        }
        stored => stored?.manifest,
    };
    let fingerprint = manifest.store_id().map(|_| manifest.state().fingerprint());
    let mut editions = label.next.into_iter().chain(label.current);
    let Some(edition) = editions.find(|edition| Some(edition.fingerprint) == fingerprint) else {
        return Err(Error::Conflict(format!(
            "{} has been written to since it was backed up, and a refresh would undo that; back up to a new folder",
            directory.path.display()
        )));
    };
    Ok(Some(Previous { manifest, edition }))
}

impl Folder {
    pub fn path(&self) -> &Path {
        &self.directory.path
    }

    /// Clears away an earlier try's drafts, and has new tables numbered from `first_number` or later.
    pub fn begin(&self, first_number: u64) -> Result<()> {
        if self.was_empty {
            self.directory.sync_parents()?;
            self.write_label(None, None)?;
        }
        self.discard_drafts();
        let present = self.directory.numbered_files()?.into_iter().map(|file| file.0 + 1);
        self.files.directory.use_numbers_from(present.fold(first_number, u64::max));
        Ok(())
    }

    /// A file number that nothing else has.
    pub fn new_number(&self) -> u64 {
        let number = self.files.directory.next_number();
        self.files.directory.use_numbers_from(number + 1);
        number
    }

    /// One of the backup's tables, or `None` if it must be written again. Only one that something has
    /// written to is read in full.
    pub fn open_table(&self, entry: &TableEntry) -> Result<Option<StoredTable>> {
        let file = self.files.file(entry.file, true);
        let open = || {
            let table = file.open()?;
            if self.was_modified(&**self.directory.fs(), &file.path()) {
                table.verify()?;
            }
            Ok(Arc::new(table))
        };
        let TableEntry { base_seq, applied_seq, .. } = *entry;
        match open() {
            Ok(table) => Ok(Some(StoredTable { table, file, base_seq, applied_seq })),
            Err(Error::Damaged { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether something has written to a table of `store` since the last refresh. Nothing should.
    pub fn has_changed_since(&self, store: &Store, stored: &StoredTable) -> bool {
        self.was_modified(&**store.directory.fs(), &stored.file.path())
    }

    fn was_modified(&self, fs: &dyn FileSystem, path: &Path) -> bool {
        self.refreshed_at.is_some_and(|time| fs.modified(path) >= Some(time))
    }

    pub fn copy_table(&mut self, stored: &StoredTable, number: u64) -> Result<()> {
        self.copied.push(number);
        copy_table(stored, &self.directory, &self.draft_path(number))
    }

    fn draft_path(&self, number: u64) -> PathBuf {
        self.directory.file_path(number, TABLE).with_added_extension("tmp")
    }

    /// Where the tables go that are made of a keyspace's memtables.
    pub fn destination(&self, keyspace_id: u32) -> Destination {
        Destination::in_another_store(&self.files, self.stamp.0, self.stamp.1, keyspace_id)
    }

    /// Makes `state` the backup. If this fails or is killed, the backup is either that or `previous`.
    pub fn switch(
        &self,
        previous: Option<Previous>,
        state: Edit,
        edition: Edition,
        time_ms: u64,
    ) -> Result<()> {
        let (directory, (store_id, edit_number)) = (&self.directory, self.stamp);
        let number = edition.source_edit_number.max(edit_number + 1);
        if let Some(Previous { manifest, .. }) = &previous {
            // Tables from a later edit would make the manifest look like an old copy, which no store
            // opens with. So it first says the same again, under a number that allows for them.
            let mut same = Edit { number, ..manifest.state() };
            same.counters.next_file_number = state.counters.next_file_number;
            ManifestWriter::create(directory, store_id, &same, time_ms)?;
        }
        for &number in &self.copied {
            let (draft, path) = (self.draft_path(number), directory.file_path(number, TABLE));
            directory.fs().rename(&draft, &path).doing("rename", &draft)?;
        }
        self.write_label(previous.map(|previous| previous.edition), Some(edition.clone()))?;
        self.files.directory.release();
        let state = Edit { number: number + 1, ..state };
        ManifestWriter::create(directory, store_id, &state, time_ms)?;
        self.write_label(Some(edition), None)?;

        let number_of = |(_, change): &(u32, Change)| match change {
            Change::PutTable(table) => Some(table.file.number),
            _ => None,
        };
        let listed: HashSet<u64> = state.changes.iter().filter_map(number_of).collect();
        // The backup is complete. What stays behind now, the next refresh removes.
        let present = directory.numbered_files().unwrap_or_default();
        present
            .iter()
            .filter(|file| !listed.contains(&file.0))
            .for_each(|file| directory.discard(&file.1));
        Ok(())
    }

    fn write_label(&self, current: Option<Edition>, next: Option<Edition>) -> Result<()> {
        let label = Label { origin: self.origin, current, next };
        self.directory.replace(&self.directory.path.join(LABEL), &label.encode())?;
        self.directory.sync()
    }

    /// Frees the room that a refresh which failed has taken.
    pub fn give_up(&self) {
        if self.was_empty { self.directory.discard_all() } else { self.discard_drafts() }
    }

    fn discard_drafts(&self) {
        let (names, ending) = (self.directory.names().unwrap_or_default(), format!(".{TABLE}.tmp"));
        for name in names.iter().filter(|name| name.ends_with(&ending)) {
            self.directory.discard(&self.directory.path.join(name));
        }
    }
}
