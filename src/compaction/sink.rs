//! The files that new tables are written to: whose they are, the room that they may take, and their syncs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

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
/// How much of a table is written between two [early syncs](Sink::sync_early), at the least.
const EARLY_SYNC_BYTES: u64 = 8 << 20;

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
    file: Option<Arc<dyn WritableFile>>,
    destination: Destination,
    path: PathBuf,
    offset: u64,
    is_durable: bool,
    /// The last early sync, and the offset at which it began.
    early_sync: (Option<JoinHandle<io::Result<()>>>, u64),
}

impl Sink {
    /// With no `file`, it is opened again for each write.
    pub fn new(
        destination: &Destination,
        path: PathBuf,
        file: Option<Box<dyn WritableFile>>,
        is_durable: bool,
    ) -> Self {
        let (file, destination) = (file.map(Arc::from), destination.clone());
        Self { file, destination, path, offset: 0, is_durable, early_sync: (None, 0) }
    }

    /// Makes the file durable, now or with its group, unless it is temporary.
    pub fn finish(mut self) -> Result<()> {
        match self.destination.syncs.take() {
            _ if !self.is_durable => Ok(()),
            Some(group) => group.add(self),
            None => {
                let synced =
                    self.end_early_sync().and_then(|()| self.with_file(|file| file.sync()));
                synced.doing("sync", &self.path)
            }
        }
    }

    /// Syncs what has been written so far, on a thread of its own. A disk empties its write cache only
    /// when it is told to, and without this a large table would wait for all of that at its end.
    fn sync_early(&mut self) -> io::Result<()> {
        let (thread, began_at) = &self.early_sync;
        let is_due = self.offset - began_at >= EARLY_SYNC_BYTES
            && thread.as_ref().is_none_or(JoinHandle::is_finished);
        if let Some(file) = self.file.clone().filter(|_| is_due && self.is_durable) {
            self.end_early_sync()?;
            let thread = std::thread::Builder::new().spawn(move || file.sync());
            self.early_sync = (thread.ok(), self.offset);
        }
        Ok(())
    }

    /// The system reports a failed write to one sync only, so no result may be dropped.
    fn end_early_sync(&mut self) -> io::Result<()> {
        let Some(thread) = self.early_sync.0.take() else { return Ok(()) };
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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

impl Drop for Sink {
    fn drop(&mut self) {
        // The table is being given up, so the result does not matter.
        let _ = self.end_early_sync();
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
        self.sync_early().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
