//! The files that new tables are written to: whose they are, the room that they may take, and their syncs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use skipstone_sstable::Owner;

use crate::counters::SharedCount;
use crate::error::{IoContext, Result};
use crate::fs::WritableFile;
use crate::fs::table_files::TableFiles;
use crate::ids::StoreId;
use crate::store::Store;

/// How many files a [`SyncGroup`] keeps open.
const GROUP_FILES: usize = 16;

/// The store and the keyspace that new tables are for.
#[derive(Clone)]
pub(crate) struct Destination {
    pub(super) files: Arc<TableFiles>,
    pub(super) owner: Owner,
    /// Writing fails as if the disk were full once less than this is free.
    reserved_bytes: u64,
    /// With none, each table is synced as soon as it is written.
    syncs: Option<SyncGroup>,
    written_bytes: SharedCount,
}

impl Destination {
    pub fn new(store: &Store, keyspace_id: u32) -> Result<Self> {
        let (store_id, edit_number) = store.stamp()?;
        Ok(Self::in_another_store(&store.table_files, store_id, edit_number, keyspace_id))
    }

    pub fn in_another_store(
        files: &Arc<TableFiles>,
        store_id: StoreId,
        edit_number: u64,
        keyspace_id: u32,
    ) -> Self {
        let owner = Owner { store_id: store_id.0, edit_number, keyspace_id, partition: 0 };
        Self {
            files: files.clone(),
            owner,
            reserved_bytes: 0,
            syncs: None,
            written_bytes: SharedCount::default(),
        }
    }

    /// Has the bytes that are written added to `count`.
    pub fn counted_in(self, count: &SharedCount) -> Self {
        Self { written_bytes: count.clone(), ..self }
    }

    /// Keeps a merge that does not fit from filling the disk, where it would fail users' writes too.
    /// The room for a log and its flush is left alone, or a quarter of what is free if that is less.
    pub fn leaving_room_for_the_log(self, store: &Store) -> Self {
        let reserved_bytes =
            (2 * store.budget.memtable_bytes as u64).min(self.free_bytes().unwrap_or(0) / 4);
        Self { reserved_bytes, ..self }
    }

    /// Leaves the tables to be synced with `group`, which must happen before they are published.
    pub fn syncing_with(self, group: &SyncGroup) -> Self {
        Self { syncs: Some(group.clone()), ..self }
    }

    fn free_bytes(&self) -> Option<u64> {
        self.files.directory.fs().free_bytes(&self.files.directory.path)
    }
}

/// Files that are synced together. The disk writes them all meanwhile, and a journal takes one commit,
/// so a flush of many keyspaces does not wait for each table in turn.
#[derive(Clone, Default)]
pub(crate) struct SyncGroup(Arc<Mutex<Vec<Sink>>>);

impl SyncGroup {
    fn add(&self, sink: Sink) -> Result<()> {
        self.0.lock().push(sink);
        if self.0.lock().len() < GROUP_FILES { Ok(()) } else { self.sync() }
    }

    pub fn sync(&self) -> Result<()> {
        self.0.lock().drain(..).try_for_each(Sink::finish)
    }
}

/// The file that a table is being written to.
pub(super) struct Sink {
    file: Option<Box<dyn WritableFile>>,
    destination: Destination,
    path: PathBuf,
    offset: u64,
    is_durable: bool,
}

impl Sink {
    /// With no `file`, it is opened again for each write.
    pub fn new(
        destination: &Destination,
        path: PathBuf,
        file: Option<Box<dyn WritableFile>>,
        is_durable: bool,
    ) -> Self {
        Self { file, destination: destination.clone(), path, offset: 0, is_durable }
    }

    /// Makes the file durable, now or with its group, unless it is temporary.
    pub fn finish(mut self) -> Result<()> {
        match self.destination.syncs.take() {
            _ if !self.is_durable => Ok(()),
            Some(group) => group.add(self),
            None => self.with_file(|file| file.sync()).doing("sync", &self.path),
        }
    }

    fn with_file(
        &self,
        action: impl FnOnce(&dyn WritableFile) -> io::Result<()>,
    ) -> io::Result<()> {
        match &self.file {
            Some(file) => action(&**file),
            None => action(&*self.destination.files.directory.reopen(&self.path)?),
        }
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let range = self.offset..self.offset + bytes.len() as u64;
        let Destination { reserved_bytes, .. } = self.destination;
        if reserved_bytes > 0
            && self
                .destination
                .free_bytes()
                .is_some_and(|free| free < reserved_bytes + bytes.len() as u64)
        {
            let cause = "the disk is nearly full, and the rest is kept for the log";
            return Err(io::Error::new(io::ErrorKind::StorageFull, cause));
        }
        self.with_file(|file| {
            file.write_at(bytes, range.start)?;
            // Only through a descriptor that stays open is a failure sure to reach the sync.
            if self.is_durable && self.file.is_some() {
                file.will_sync(range.clone());
            }
            Ok(())
        })?;
        self.offset = range.end;
        self.destination.written_bytes.add(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
