//! Opening a store: taking its lock, and recovering from however the last writer ended.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::follow::Follower;
use super::{Engine, Running, threads, unlisted};
use crate::catalog::{Catalog, OpenTables};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::fs::directory::Directory;
use crate::fs::table_files::Access;
use crate::ids::StoreId;
use crate::limits::MIN_MEMORY_BUDGET_BYTES;
use crate::manifest::{ManifestWriter, StoredManifest};
use crate::metrics::collect::Collector;
use crate::metrics::post::Poster;
use crate::options::Durability;
use crate::store::Store;
use crate::store::budget::Budget;
use crate::write::commit::Writer;
use crate::write::replay::{read_logs, replay};

/// All that a store is opened with.
pub(crate) struct Opening {
    pub access: Access,
    pub budget: Budget,
    pub clock: Arc<dyn Clock>,
    pub durability: Durability,
    /// Whether to make a store if there is none.
    pub may_create: bool,
}

impl Opening {
    /// For a small store beside `store`, such as an export, on the same file system and clock.
    pub fn beside(store: &Store, is_read_only: bool) -> Result<Self> {
        Ok(Self {
            access: Access { is_read_only, ..store.table_files.access.clone() },
            budget: Budget::new(
                Some((store.budget.total_bytes / 4).max(MIN_MEMORY_BUDGET_BYTES)),
                None,
                Some(1),
            )?,
            clock: store.clock.source(),
            durability: Durability::Synced,
            may_create: !is_read_only,
        })
    }

    pub fn open(self, path: &Path) -> Result<Arc<Engine>> {
        let directory = match Directory::open(&self.access.fs, path) {
            Err(Error::NotFound(_)) if self.may_create => Directory::create(&self.access.fs, path),
            opened => opened,
        };
        self.open_in(directory?)
    }

    pub fn open_in(self, directory: Arc<Directory>) -> Result<Arc<Engine>> {
        let store = Store::new(directory, self.access, self.budget, self.clock);
        let writer = Arc::new(Writer::new(store.clone(), self.durability));
        let metrics = Collector::new(&writer);
        if store.is_read_only() {
            store.refuse_writes(Error::ReadOnly);
            let follower = Follower::default();
            follower.catch_up(&store)?;
            return Ok(Arc::new(Engine {
                store,
                writer,
                metrics,
                follower: Some(follower),
                running: Mutex::default(),
                live_keys: Default::default(),
            }));
        }
        let (lock, stored) = lock_or_create(&store, self.may_create)?;
        recover(&writer, &stored)?;
        let running = Mutex::new(Some(Running {
            threads: Vec::new(),
            poster: Poster::start(&metrics)?,
            opened_at_seq: store.sequences.logged(),
            _lock: lock,
        }));
        let engine = Engine {
            store,
            writer,
            metrics,
            follower: None,
            running,
            live_keys: Default::default(),
        };
        threads::start(
            &engine.writer,
            &mut engine.running.lock().as_mut().expect("it was just set").threads,
        )?;
        engine.flush_what_exceeds_the_budget();
        Ok(Arc::new(engine))
    }
}

/// Takes the lock and reads the manifest, after making a new store if need be.
fn lock_or_create(
    store: &Store,
    may_create: bool,
) -> Result<(Box<dyn Send + Sync>, StoredManifest)> {
    let directory = &store.directory;
    // A folder that is refused is left as it was, without a lock file.
    if !StoredManifest::is_in(directory)? && !may_create {
        return Err(Error::no_store(&directory.path));
    }
    let lock = directory.lock()?;
    if let Some(stored) = StoredManifest::find(directory)? {
        return Ok((lock, stored));
    }
    directory.sync_parents()?;
    let empty = Catalog::default();
    ManifestWriter::create(
        directory,
        StoreId::new(),
        &store.edit_between(&empty, &empty),
        store.clock.time_to_remember(),
    )?;
    Ok((lock, StoredManifest::read(directory)?))
}

/// Loads the store, and then tidies up after the last writer. No file changes until all are read.
fn recover(writer: &Writer, stored: &StoredManifest) -> Result<()> {
    let (store, manifest) = (&*writer.store, &stored.manifest);
    let directory = &store.directory;
    let unlisted = unlisted::find(directory, manifest)?;
    let capacity = |used_bytes| store.budget.memtable_bytes.max(used_bytes);
    let logs = replay(directory, manifest, &[], read_logs(directory, &manifest.logs)?, capacity)?;
    let catalog =
        Catalog::open(manifest, &mut OpenTables::new(&store.table_files, &Catalog::default()))?;
    store.clock.remember(manifest.closed_at_ms);
    store.install_loaded(
        catalog.clone(),
        &logs.iter().map(|log| &log.memtables).collect::<Vec<_>>(),
    )?;

    stored
        .problems
        .iter()
        .for_each(|problem| tracing::warn!(%problem, "a file of the manifest is written again"));
    for error in catalog.unreadable_tables().filter_map(|stored| stored.file.damage()) {
        tracing::error!(%error, "the reads that need this table will fail until it is repaired");
    }
    directory.use_numbers_from(manifest.counters.next_file_number.max(unlisted.next_number));
    let state = || {
        catalog.edit_from(
            &Catalog::default(),
            manifest.counters.durable_seq,
            directory.next_number(),
        )
    };
    store.start_publishing(ManifestWriter::resume(
        directory,
        stored,
        state,
        store.clock.time_to_remember(),
    )?);
    // The manifest is durable now, so what it does not list will never be needed. But while a table
    // is missing, one of those files may be that table, or hold its keys.
    if catalog.unreadable_tables().next().is_none() {
        unlisted.garbage.iter().for_each(|path| directory.discard(path));
    }

    let mut lock = writer.lock_unchecked();
    for log in logs {
        let (log, memtables) = log.resume(directory)?;
        lock.activate(log, memtables);
    }
    Ok(())
}

impl Engine {
    /// The last writer may have had a larger budget, and left more in its logs than this one allows.
    fn flush_what_exceeds_the_budget(&self) {
        let (store, mut lock) = (&*self.store, self.writer.lock_unchecked());
        if lock.active().is_some_and(|set| set.used_bytes > store.budget.memtable_bytes) {
            lock.freeze();
        }
        let views = store.views();
        let used_bytes: usize =
            views.values().flat_map(|view| &view.memtables).map(|each| each.used_bytes()).sum();
        drop(views);
        if used_bytes > (store.budget.max_frozen + 1) * store.budget.memtable_bytes
            && let Err(error) = store.flushes.wait_for_at_most(0, &store.health)
        {
            // The store is readable all the same.
            store.report(error);
        }
    }
}
