//! The state that all of a store's handles and background threads share.
//!
//! A keyspace's reads start at [`Store::read`], and a writable store changes its tables only through
//! [`Store::publish`]. Each part below keeps its own lock. They nest in this order: a keyspace's routing
//! lock, the write lock, the flush lock, a partition's upkeep, `current`, `snapshots`, `keyspaces`, a
//! keyspace's `updating`, a queue, `health`.

pub(crate) mod budget;
pub(crate) mod compaction_queue;
pub(crate) mod flush_queue;
pub(crate) mod health;
mod install;
pub(crate) mod keyspace;
mod publish;
mod retry;
pub(crate) mod sequences;
pub(crate) mod snapshots;
mod wakeup;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, RwLock};

use self::budget::Budget;
use self::compaction_queue::CompactionQueue;
use self::flush_queue::FlushQueue;
use self::health::Health;
use self::keyspace::KeyspaceState;
use self::publish::Current;
use self::sequences::Sequences;
use self::snapshots::SnapshotList;
use crate::clock::{Clock, StoreClock};
use crate::counters::{Stopwatch, Tally, WrittenBytes};
use crate::error::{Error, Result};
use crate::fs::directory::Directory;
use crate::fs::table_files::{Access, TableFiles};
use crate::read::{Reader, Time};
use crate::skip::disk::DiskMonitor;

pub(crate) struct Store {
    pub directory: Arc<Directory>,
    pub table_files: Arc<TableFiles>,
    pub budget: Budget,
    pub clock: StoreClock,
    pub sequences: Sequences,
    pub health: Health,
    pub flushes: FlushQueue,
    pub compactions: CompactionQueue,
    pub written: CachePadded<WrittenBytes>,
    /// Runs while a write is held back for flushes or compaction.
    pub stalls: Stopwatch,
    disk: Arc<DiskMonitor>,
    /// `None` once the store is closed.
    current: Mutex<Option<Current>>,
    snapshots: Mutex<SnapshotList>,
    keyspaces: RwLock<Keyspaces>,
    table_entries: AtomicU64,
}

#[derive(Default)]
struct Keyspaces {
    by_id: BTreeMap<u32, Arc<KeyspaceState>>,
    by_name: BTreeMap<Arc<str>, Arc<KeyspaceState>>,
    /// What was counted in the keyspaces that have been dropped.
    dropped: Tally,
}

impl Keyspaces {
    fn get_or_add(&mut self, id: u32, new: impl FnOnce() -> Arc<KeyspaceState>) -> &KeyspaceState {
        self.by_id.entry(id).or_insert_with(|| {
            let keyspace = new();
            self.by_name.insert(keyspace.name.clone(), keyspace.clone());
            keyspace
        })
    }

    fn remove(&mut self, id: u32) -> Option<Arc<KeyspaceState>> {
        self.by_id.remove(&id).inspect(|keyspace| drop(self.by_name.remove(&keyspace.name)))
    }
}

impl Store {
    /// A store that has read nothing from its directory yet.
    pub fn new(
        directory: Arc<Directory>,
        access: Access,
        budget: Budget,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        Arc::new(Self {
            table_files: TableFiles::new(directory.clone(), access, budget.table_memory_bytes),
            disk: Arc::new(DiskMonitor::new(directory.fs().clone())),
            directory,
            budget,
            clock: StoreClock::new(clock),
            sequences: Default::default(),
            health: Default::default(),
            flushes: Default::default(),
            compactions: Default::default(),
            written: Default::default(),
            stalls: Default::default(),
            current: Mutex::new(Some(Current::default())),
            snapshots: Default::default(),
            keyspaces: Default::default(),
            table_entries: Default::default(),
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.table_files.access.is_read_only
    }

    /// In order of ID.
    pub fn keyspaces(&self) -> Vec<Arc<KeyspaceState>> {
        self.keyspaces.read().by_id.values().cloned().collect()
    }

    /// Both at one moment, so that no count is in both or in neither.
    pub fn keyspaces_and_dropped_tally(&self) -> (Vec<Arc<KeyspaceState>>, Tally) {
        let keyspaces = self.keyspaces.read();
        (keyspaces.by_id.values().cloned().collect(), keyspaces.dropped)
    }

    pub fn keyspace(&self, id: u32) -> Option<Arc<KeyspaceState>> {
        self.keyspaces.read().by_id.get(&id).cloned()
    }

    pub fn keyspace_named(&self, name: &str) -> Option<Arc<KeyspaceState>> {
        self.keyspaces.read().by_name.get(name).cloned()
    }

    /// The entries in all tables of all keyspaces.
    pub fn table_entries(&self) -> u64 {
        self.table_entries.load(Relaxed)
    }

    /// Runs `read` on the keyspace as it is now.
    #[inline(always)]
    pub fn read<R>(
        &self,
        keyspace: &KeyspaceState,
        read: impl FnOnce(Reader) -> Result<R>,
    ) -> Result<R> {
        self.read_from(self.sequences.visible(), keyspace, read)
    }

    /// Runs `read` on the keyspace with at least the writes up to `seq`. `seq` must be read before the
    /// view, so that the view holds every write up to it. If a later flush has dropped older versions,
    /// the read moves up to that flush.
    #[inline(always)]
    pub fn read_from<R>(
        &self,
        seq: u64,
        keyspace: &KeyspaceState,
        read: impl FnOnce(Reader) -> Result<R>,
    ) -> Result<R> {
        let view = keyspace.view()?;
        read(Reader { view: &view, seq: seq.max(view.min_read_seq), time: Time::Live(&self.clock) })
    }

    /// Refuses all writes from now on, and ends the background threads.
    pub fn refuse_writes(&self, reason: Error) {
        self.health.refuse(reason);
        self.wake_waiters();
    }

    /// Records a failure for the next caller. [`Error::NeedsReopen`] stops all writes for good.
    pub fn report(&self, error: Error) {
        self.health.report(error, self.clock.source().now_ms());
        self.wake_waiters();
    }

    /// Stops all writes if `error` leaves unknown what the disk holds.
    #[cold]
    pub fn stop_if_fatal(&self, error: &Error) {
        if matches!(error, Error::NeedsReopen(_)) {
            self.report(error.clone());
        }
    }

    fn wake_waiters(&self) {
        self.flushes.wake();
        self.compactions.wake();
    }

    /// Lets go of the tables and the manifest, and makes every later call fail.
    pub fn end(&self) {
        *self.current.lock() = None;
        self.keyspaces().iter().for_each(|keyspace| keyspace.end(Error::Closed));
        self.directory.release();
    }
}
