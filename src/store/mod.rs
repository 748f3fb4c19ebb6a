//! The store: the state that all handles and background threads share.
//!
//! Locks are taken in this order: a keyspace's routing lock, the write lock, `flushing`, `catalog`,
//! `snapshots`, and then the small ones that nest no further.

pub(crate) mod commit;
pub(crate) mod settings;
pub(crate) mod snapshots;
pub(crate) mod space;
pub(crate) mod work;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use self::commit::{WriteLock, Writer};
use self::settings::Settings;
use self::snapshots::Snapshots;
use self::space::Space;
use self::work::Work;
use crate::clock::{Clock, SteadyClock};
use crate::directory::Directory;
use crate::error::{Error, Result};
use crate::read::{Reader, Time};
use crate::version::Catalog;
use crate::version::KeyspaceVersion;
use crate::version::retention::Retention;
use crate::version::tree::{Run, StoredTable};
use crate::version::view::View;
use crate::write::group_sync::Sequences;

pub(crate) struct Store {
    pub directory: Arc<Directory>,
    pub settings: Settings,
    pub clock: SteadyClock,
    pub sequences: Sequences,
    pub writer: Mutex<Writer>,
    /// Held through a flush, so that a reshard can change the routing between two of them.
    pub flushing: Mutex<()>,
    /// What the manifest says, or `None` once the store is closed.
    pub catalog: Mutex<Option<Catalog>>,
    pub snapshots: Mutex<Snapshots>,
    spaces: RwLock<BTreeMap<u32, Arc<Space>>>,
    pub work: Work,
}

impl Store {
    /// A store that has read nothing from its directory yet.
    pub fn new(directory: Arc<Directory>, settings: Settings, clock: Arc<dyn Clock>) -> Arc<Self> {
        Arc::new(Self {
            directory,
            settings,
            clock: SteadyClock::new(clock),
            sequences: Default::default(),
            writer: Default::default(),
            flushing: Default::default(),
            catalog: Mutex::new(Some(Catalog::default())),
            snapshots: Default::default(),
            spaces: Default::default(),
            work: Default::default(),
        })
    }

    pub fn spaces(&self) -> Vec<Arc<Space>> {
        self.spaces.read().values().cloned().collect()
    }

    pub fn space(&self, id: u32) -> Option<Arc<Space>> {
        self.spaces.read().get(&id).cloned()
    }

    pub fn space_named(&self, name: &str) -> Option<Arc<Space>> {
        self.spaces.read().values().find(|space| &*space.name == name).cloned()
    }

    /// Runs `read` on the keyspace as it is now.
    #[inline(always)]
    pub fn read<R>(
        &self,
        space: &Space,
        read: impl FnOnce(Reader, &Arc<View>) -> Result<R>,
    ) -> Result<R> {
        // The number first: the view that is loaded after it holds every write up to it.
        let seq = self.sequences.visible();
        let view = space.view()?;
        read(
            Reader { view: &view, seq: seq.max(view.floor_seq), time: Time::Live(&self.clock) },
            &view,
        )
    }

    /// Publishes an edit of the catalog: atomically in the manifest, and then to readers.
    pub fn publish<R>(&self, edit: impl FnOnce(&mut Catalog) -> Result<R>) -> Result<R> {
        let mut current = self.catalog.lock();
        self.work.check_not_failed()?;
        let catalog = current.as_mut().ok_or(Error::Closed)?;
        let mut next = catalog.clone();
        let result = edit(&mut next)?;
        next.durable_seq = self.sequences.durable().max(next.flushed_seq);
        let resident_bytes = next.fit_in_memory(self.settings.table_memory_bytes)?;

        let written = next
            .to_manifest(self.directory.next_number(), self.clock.now_ms())
            .write(&self.directory);
        match &written {
            Ok(()) => catalog.tables().for_each(|old| old.name.set_listed(false)),
            // A crash may leave either manifest, so the tables of both must stay.
            Err(error @ Error::NeedsReopen(_)) => self.stop_writes_if_needed(error),
            Err(error) => return Err(error.clone()),
        }
        next.tables().for_each(|new| new.name.set_listed(true));
        written?;

        self.install(&next, resident_bytes, |_, view| {
            let is_unflushed = |number| next.logs.iter().any(|log| log.number == number);
            (
                view.memtables
                    .iter()
                    .filter(|memtable| is_unflushed(memtable.log_number))
                    .cloned()
                    .collect(),
                next.flushed_seq,
            )
        });
        let old = std::mem::replace(catalog, next);
        // Dropping the old catalog may delete large files, which need not hold up the next edit.
        drop(current);
        drop(old);
        Ok(result)
    }

    /// Shows `catalog` to readers. `recent` gives a keyspace's memtables, and how far they go.
    pub fn install(
        &self,
        catalog: &Catalog,
        resident_bytes: usize,
        recent: impl Fn(u32, &View) -> (Vec<crate::memtable::Memtable>, u64),
    ) {
        self.directory.block_cache.set_capacity(self.settings.table_memory_bytes - resident_bytes);
        let mut changed = Vec::new();
        {
            // A snapshot sees all of an edit or none of it.
            let _snapshots = self.snapshots.lock();
            let mut spaces = self.spaces.write();
            for (_, space) in spaces.extract_if(.., |id, _| !catalog.keyspaces.contains_key(id)) {
                space.end(Error::NotFound(format!(
                    "the keyspace {:?} has been dropped",
                    space.name
                )));
            }
            let mut newest_seq = catalog.flushed_seq;
            for (&id, version) in &catalog.keyspaces {
                let mut is_new = false;
                let space = spaces.entry(id).or_insert_with(|| {
                    is_new = true;
                    Space::new(id, View::new(Vec::new(), version.clone(), 0))
                });
                space.update(|view| {
                    let has_new_deletes =
                        !version.range_deletes.is_empty() && view.floor_seq != catalog.flushed_seq;
                    let is_same = |at: usize| {
                        view.version
                            .trees
                            .get(at)
                            .is_some_and(|old| Arc::ptr_eq(old, &version.trees[at]))
                    };
                    let partitions = (0..version.trees.len())
                        .filter(|&at| is_new || has_new_deletes || !is_same(at));
                    changed.extend(partitions.map(|at| (id, at)));
                    let (memtables, floor_seq) = recent(id, view);
                    newest_seq = newest_seq.max(floor_seq);
                    View::new(memtables, version.clone(), floor_seq)
                });
            }
            self.sequences.settle(newest_seq);
        }
        // Only runs that compaction can merge are a reason to slow writers.
        let most_runs = |version: &KeyspaceVersion| {
            let is_whole = |run: &&Run| !run.tables.iter().any(StoredTable::is_damaged);
            let trees = version.trees.iter();
            trees.map(|tree| tree.runs.iter().rev().take_while(is_whole).count()).max().unwrap_or(0)
        };
        self.work.note_edit(
            changed,
            catalog.keyspaces.iter().map(|(&id, version)| (id, most_runs(version))).collect(),
        );
    }

    /// Returns once the writes up to `seq` are durable and visible.
    pub fn sync_through(&self, seq: u64) -> Result<()> {
        self.sequences.sync_through(seq).inspect_err(|error| self.stop_writes_if_needed(error))
    }

    #[cold]
    pub fn stop_writes_if_needed(&self, error: &Error) {
        if matches!(error, Error::NeedsReopen(_)) {
            self.sequences.fail(error.clone());
            self.work.fail(error.clone());
        }
    }

    /// Flushes all that has been written so far.
    pub fn flush(&self) -> Result<()> {
        let mut lock = WriteLock::take(self)?;
        lock.freeze();
        let seq = self.sequences.logged();
        drop(lock);
        self.work
            .wait_for_flushes(|frozen| frozen.front().is_none_or(|oldest| oldest.last_seq > seq))
    }

    /// What a rewrite of the tables in `view` must keep.
    pub fn retention(&self, view: &View) -> Retention {
        Retention {
            range_deletes: view.version.range_deletes.clone(),
            ..self.retention_at(view.floor_seq)
        }
    }

    /// What a rewrite of versions up to `newest_seq` must keep, leaving range deletes aside.
    pub fn retention_at(&self, newest_seq: u64) -> Retention {
        self.snapshots.lock().retention(newest_seq, &self.clock)
    }
}
