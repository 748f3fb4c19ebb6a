//! The store as a whole: its keyspaces, and what spans them.

use std::path::Path;
use std::sync::Arc;

use super::batch::Batch;
use super::builder::Builder;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use crate::bulk::backup::{BackupReport, backup};
use crate::bulk::checkpoint::{Tables, copy_store};
use crate::engine::{Engine, snapshot};
use crate::error::Result;
use crate::fs::FileSystem;
use crate::options::KeyspaceOptions;

/// A store: one directory of keyspaces that share a log and a memory budget.
///
/// Clones, keyspaces, batches and snapshots all keep the store open. Dropping the last of them
/// closes it, and frees its lock before the drop returns.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let db = skipstone::Db::open(&dir)?;
/// db.keyspace("users")?.insert("ada", "1815")?;
/// db.close()?;
///
/// let db = skipstone::Db::open(&dir)?;
/// assert_eq!(db.keyspace_names(), ["users"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Db {
    pub(super) engine: Arc<Engine>,
}

impl Db {
    /// Opens the store at `path` with the default settings, creating it if need be. Every write is
    /// synced before it returns.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder(path).open()
    }

    /// Starts opening the store at `path` with other settings.
    pub fn builder(path: impl AsRef<Path>) -> Builder {
        Builder::new(path.as_ref())
    }

    /// The path that the store was opened by. The store stays with the directory that was there
    /// then, even if that is renamed or the path is made to lead elsewhere.
    pub fn path(&self) -> &Path {
        &self.engine.store.directory.path
    }

    /// Opens a keyspace with its stored options, or creates it with the default ones.
    pub fn keyspace(&self, name: impl AsRef<str>) -> Result<Keyspace> {
        self.keyspace_with(name, KeyspaceOptions::default())
    }

    /// Opens a keyspace, or fails with [`Error::NotFound`](crate::Error::NotFound) if there is none of that name.
    pub fn existing_keyspace(&self, name: impl AsRef<str>) -> Result<Keyspace> {
        Ok(Keyspace {
            engine: self.engine.clone(),
            state: self.engine.existing_keyspace(name.as_ref())?,
        })
    }

    /// Opens or creates a keyspace, and stores the options that were set.
    ///
    /// Partitions and routing apply only when it is created. A read-only store ignores the options.
    pub fn keyspace_with(
        &self,
        name: impl AsRef<str>,
        options: KeyspaceOptions,
    ) -> Result<Keyspace> {
        Ok(Keyspace {
            engine: self.engine.clone(),
            state: self.engine.keyspace_with(name.as_ref(), &options)?,
        })
    }

    /// The keyspaces' names, sorted.
    pub fn keyspace_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .engine
            .store
            .keyspaces()
            .iter()
            .map(|keyspace| keyspace.name.to_string())
            .collect();
        names.sort();
        names
    }

    /// Deletes a keyspace with all its data, and returns whether there was one.
    ///
    /// Its handles fail from then on, in snapshots too. Scans that are open run to their end.
    pub fn drop_keyspace(&self, name: impl AsRef<str>) -> Result<bool> {
        self.engine.drop_keyspace(name.as_ref())
    }

    /// Starts a batch of writes that will be atomic, across partitions and keyspaces.
    pub fn batch(&self) -> Batch {
        Batch::new(self.engine.clone())
    }

    /// A snapshot of all keyspaces as they are now, which later writes and expiry don't change.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(Arc::new(snapshot::Snapshot::new(&self.engine)))
    }

    /// Makes all writes so far durable. Only [buffered](crate::Durability::Buffered) ones need it.
    pub fn sync(&self) -> Result<()> {
        self.engine.store.health.check()?;
        self.engine.writer.sync()
    }

    /// Writes the memtables of all keyspaces to tables.
    pub fn flush(&self) -> Result<()> {
        self.engine.writer.flush()
    }

    /// Returns once no flush or compaction is due, or with the failure of one. While compaction is
    /// paused, it waits only for flushes.
    pub fn wait_until_idle(&self) -> Result<()> {
        self.engine.wait_until_idle()
    }

    /// Stops background compaction, and returns once none is running. Flushes go on, so runs pile
    /// up, and writers are not slowed for it. [`Keyspace::compact`] still works.
    pub fn pause_compaction(&self) {
        self.engine.store.compactions.set_paused(true);
    }

    /// Lets background compaction go on.
    pub fn resume_compaction(&self) {
        self.engine.store.compactions.set_paused(false);
    }

    /// Brings a [read-only](Builder::open_read_only) store up to its writer's latest write. It
    /// reads only the tables and the writes that are new. A writable store is always
    /// up to date. If the directory's files have been replaced with those of another store or of an
    /// older copy, it fails with [`Error::Conflict`](crate::Error::Conflict) and shows what it did before.
    ///
    /// ```
    /// # use skipstone::Db;
    /// # let dir = tempfile::tempdir()?;
    /// let written = Db::open(&dir)?.keyspace("k")?;
    /// let reader = Db::builder(&dir).open_read_only()?;
    /// written.insert("new", "")?;
    /// assert!(!reader.keyspace("k")?.contains_key("new")?);
    /// reader.catch_up()?;
    /// assert!(reader.keyspace("k")?.contains_key("new")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn catch_up(&self) -> Result<()> {
        self.engine.catch_up()
    }

    /// Makes a store of its own in `path`, which must be new or empty, with every write that had
    /// returned when the call began. Reads and writes go on meanwhile, and a read-only store can
    /// make one too.
    ///
    /// Tables are hard-linked where the file system allows, which takes no time or space, and
    /// copied otherwise. Linked tables share any damage, so for a backup use [`Db::backup`].
    ///
    /// ```
    /// # use skipstone::Db;
    /// # let dir = tempfile::tempdir()?;
    /// let db = Db::open(dir.path().join("live"))?;
    /// db.keyspace("k")?.insert("saved", "")?;
    /// db.checkpoint(dir.path().join("copy"))?;
    /// let copy = Db::builder(dir.path().join("copy")).open_existing()?;
    /// assert!(copy.keyspace("k")?.contains_key("saved")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        copy_store(&self.engine, path.as_ref(), Tables::Linked).map(drop)
    }

    /// Makes a backup in `path`, or refreshes the one that is there, with every write that had returned
    /// when the call began. Reads and writes go on meanwhile. A read-only store backs up what it shows.
    ///
    /// It copies only what the backup lacks, verifies that, and switches over atomically. After a
    /// failure or a crash, the backup is whole, and is either the last one or the new one. A backup
    /// shares no file with the store. It can be [opened read-only](Builder::open_read_only),
    /// [verified](Builder::verify) and [restored](crate::restore).
    ///
    /// It fails with [`Error::InvalidInput`](crate::Error::InvalidInput) if `path` holds anything but a
    /// backup of this store, and with [`Error::Conflict`](crate::Error::Conflict) if that backup has been
    /// written to or is newer than the store. A checkpoint or a restored store counts as another store.
    ///
    /// ```
    /// # use skipstone::Db;
    /// # let dir = tempfile::tempdir()?;
    /// # let [live, backup, restored] = ["live", "backup", "restored"].map(|name| dir.path().join(name));
    /// let db = Db::open(live)?;
    /// db.keyspace("k")?.ingest([("old", "")])?;
    /// db.backup(&backup)?;
    /// db.keyspace("k")?.insert("new", "")?;
    /// let report = db.backup(&backup)?;
    /// assert_eq!((report.tables, report.tables_copied), (2, 1));
    ///
    /// skipstone::restore(&backup, &restored)?;
    /// assert_eq!(Db::open(restored)?.keyspace("k")?.len()?, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<BackupReport> {
        backup(&self.engine, self.engine.store.directory.fs(), path.as_ref())
    }

    /// As [`Db::backup`], to a `path` on another file system than the store's.
    pub fn backup_on(&self, fs: impl FileSystem, path: impl AsRef<Path>) -> Result<BackupReport> {
        backup(&self.engine, &(Arc::new(fs) as _), path.as_ref())
    }

    /// Does what dropping the last handle does, and reports any error: syncs all writes, stops the
    /// background threads and frees the lock. Other handles then fail with [`Error::Closed`](crate::Error::Closed).
    ///
    /// A program that has flushed or loaded data first does its share of any compaction that is due.
    /// [`Db::pause_compaction`] spares it that.
    pub fn close(self) -> Result<()> {
        self.engine.close()
    }
}

impl std::fmt::Debug for Db {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Db").field("path", &self.path()).finish_non_exhaustive()
    }
}
