//! The store as a whole: its keyspaces, and what spans them.

use std::path::Path;
use std::sync::Arc;

use super::batch::Batch;
use super::builder::Builder;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use crate::error::{Error, Result};
use crate::lifecycle::open::OpenStore;
use crate::limits::{self, MAX_KEYSPACES, MAX_NAME_BYTES};
use crate::options::{KeyspaceConfig, KeyspaceOptions};
use crate::store::commit::WriteLock;
use crate::version::KeyspaceVersion;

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
    pub(super) store: Arc<OpenStore>,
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

    /// The store's directory.
    pub fn path(&self) -> &Path {
        &self.store.directory.path
    }

    /// Opens a keyspace with its stored options, or creates it with the default ones.
    pub fn keyspace(&self, name: impl AsRef<str>) -> Result<Keyspace> {
        self.keyspace_with(name, KeyspaceOptions::default())
    }

    /// Opens a keyspace, or fails with [`Error::NotFound`] if there is none of that name.
    pub fn existing_keyspace(&self, name: impl AsRef<str>) -> Result<Keyspace> {
        let name = name.as_ref();
        let space = self
            .store
            .space_named(name)
            .ok_or_else(|| Error::NotFound(format!("there is no keyspace {name:?}")))?;
        space.view()?;
        Ok(Keyspace { store: self.store.clone(), space })
    }

    /// Opens or creates a keyspace, and stores the options that were set.
    ///
    /// Partitions and routing apply only when it is created. A read-only store ignores the options.
    pub fn keyspace_with(
        &self,
        name: impl AsRef<str>,
        options: KeyspaceOptions,
    ) -> Result<Keyspace> {
        let (name, routing) = (name.as_ref(), options.initial_routing()?);
        if self.store.directory.access.read_only {
            return self.existing_keyspace(name);
        }
        if let Ok(keyspace) = self.existing_keyspace(name)
            && options.applied_to(&keyspace.config())? == keyspace.config()
        {
            return Ok(keyspace);
        }
        let _no_writes_meanwhile = WriteLock::take(&self.store)?;
        if let Ok(keyspace) = self.existing_keyspace(name) {
            return keyspace.configure(&options).map(|()| keyspace);
        }
        if name.is_empty() {
            return Err(Error::InvalidInput("a keyspace's name cannot be empty".into()));
        }
        limits::check("a keyspace name", name.len(), MAX_NAME_BYTES)?;
        let version = KeyspaceVersion::empty(
            name.into(),
            options.applied_to(&KeyspaceConfig::default())?,
            routing,
        );
        self.store.publish(|catalog| {
            if catalog.keyspaces.len() >= MAX_KEYSPACES || catalog.next_keyspace_id == u32::MAX {
                return Err(Error::InvalidInput(format!(
                    "a store holds at most {MAX_KEYSPACES} keyspaces"
                )));
            }
            catalog.keyspaces.insert(catalog.next_keyspace_id, version.into());
            catalog.next_keyspace_id += 1;
            Ok(())
        })?;
        self.existing_keyspace(name)
    }

    /// The keyspaces' names, sorted.
    pub fn keyspace_names(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.store.spaces().iter().map(|space| space.name.to_string()).collect();
        names.sort();
        names
    }

    /// Deletes a keyspace with all its data, and returns whether there was one.
    ///
    /// Its handles fail from then on, in snapshots too. Scans that are open run to their end.
    pub fn drop_keyspace(&self, name: impl AsRef<str>) -> Result<bool> {
        let _no_writes_meanwhile = WriteLock::take(&self.store)?;
        let Some(space) = self.store.space_named(name.as_ref()) else { return Ok(false) };
        // The drop is durable at once, so all that came before it must be.
        self.store.sync_through(self.store.sequences.logged())?;
        self.store.publish(|catalog| Ok(catalog.keyspaces.remove(&space.id).is_some()))
    }

    /// Starts a batch of writes that will be atomic, across partitions and keyspaces.
    pub fn batch(&self) -> Batch {
        Batch::new(self.store.clone())
    }

    /// A view of all keyspaces as they are now, which later writes and expiry don't change.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(&self.store)
    }

    /// Makes all writes so far durable. Only [buffered](crate::Durability::Buffered) ones need it.
    pub fn sync(&self) -> Result<()> {
        self.store.work.check()?;
        self.store.sync_through(self.store.sequences.logged())
    }

    /// Writes the memtables of all keyspaces to tables.
    pub fn flush(&self) -> Result<()> {
        self.store.flush()
    }

    /// Returns once no flush or compaction is due, or with the failure of one. While compaction is
    /// paused, it waits only for flushes.
    pub fn wait_until_idle(&self) -> Result<()> {
        self.store.wait_until_idle()
    }

    /// Stops background compaction, and returns once none is running. Flushes go on, so runs pile
    /// up, and writers are not slowed for it. [`Keyspace::compact`] still works.
    pub fn pause_compaction(&self) {
        self.store.work.set_paused(true);
    }

    /// Lets background compaction go on.
    pub fn resume_compaction(&self) {
        self.store.work.set_paused(false);
    }

    /// Brings a [read-only](Builder::open_read_only) store up to its writer's latest write. It
    /// reads the live logs again, so it takes about as long as opening. A writable store is always
    /// up to date.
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
        if self.store.directory.access.read_only { self.store.catch_up() } else { Ok(()) }
    }

    /// Does what dropping the last handle does, and reports any error: syncs all writes, stops the
    /// background threads and frees the lock. Other handles then fail with [`Error::Closed`].
    pub fn close(self) -> Result<()> {
        self.store.close()
    }
}

impl Keyspace {
    /// Stores `options`. The caller holds the write lock.
    fn configure(&self, options: &KeyspaceOptions) -> Result<()> {
        let (old, config) = (self.config(), options.applied_to(&self.config())?);
        if config.key_length != old.key_length {
            self.store.sync_through(self.store.sequences.logged())?;
            if self.iter().next_ref().transpose()?.is_some() {
                let message = format!(
                    "the key length of {:?} can change only while it is empty",
                    self.name()
                );
                return Err(Error::InvalidInput(message));
            }
        }
        self.store
            .publish(|catalog| {
                Ok(catalog.version_mut(self.space.id).map(|version| version.config = config))
            })
            .map(drop)
    }
}

impl std::fmt::Debug for Db {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Db").field("path", &self.path()).finish_non_exhaustive()
    }
}
