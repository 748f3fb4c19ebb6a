//! The settings that a store is opened with. None of them is stored.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::db::Db;
use crate::bulk::backup::BackupReport;
use crate::bulk::checkpoint::{Tables, copy_store};
use crate::clock::{Clock, SystemClock};
use crate::engine::Opening;
use crate::error::Result;
use crate::fs::table_files::Access;
use crate::fs::{FileSystem, RealFs};
use crate::inspect::{self, Verification};
use crate::options::{Durability, ReadMode};
use crate::repair::{RepairReport, repair_with};
use crate::store::budget::Budget;

/// Opens a store with settings other than the defaults.
///
/// ```
/// use skipstone::{Db, Durability};
///
/// # let dir = tempfile::tempdir()?;
/// let db = Db::builder(&dir).memory_budget(256 << 20).durability(Durability::Buffered).open()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    path: PathBuf,
    access: Access,
    clock: Arc<dyn Clock>,
    durability: Durability,
    budget_bytes: Option<usize>,
    memtable_bytes: Option<usize>,
    compaction_threads: Option<usize>,
}

impl Builder {
    pub(crate) fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            access: Access::new(Arc::new(RealFs)),
            clock: Arc::new(SystemClock),
            durability: Durability::default(),
            budget_bytes: None,
            memtable_bytes: None,
            compaction_threads: None,
        }
    }

    /// The memory for memtables, filters, indexes and the cache of decompressed blocks, over all
    /// keyspaces. The default is 512 MiB. Filters and indexes that don't fit are probed in their
    /// files. The operating system's page cache is not counted.
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { budget_bytes: Some(bytes), ..self }
    }

    /// How much all keyspaces together take in before a flush. The default is 64 MiB or an eighth
    /// of the memory budget, whichever is less. It is held to a quarter of a budget that was set,
    /// and raises one that was not.
    pub fn memtable_bytes(self, bytes: usize) -> Self {
        Self { memtable_bytes: Some(bytes), ..self }
    }

    /// How many threads compact, from 1 to 64. They can all work within one partition, and
    /// [`Keyspace::compact`](crate::Keyspace::compact) uses as many. The default is half of the
    /// machine's cores, and at most 4. One more thread flushes.
    pub fn compaction_threads(self, count: usize) -> Self {
        Self { compaction_threads: Some(count), ..self }
    }

    /// When writes return. The default is once they are synced.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// How tables are read. The default is through memory maps.
    pub fn read_mode(mut self, mode: ReadMode) -> Self {
        self.access.read_mode = mode;
        self
    }

    /// How many tables are kept open for `pread`: in [`ReadMode::Pread`], or when the process has no
    /// room to map them. The default is 128. A read-only store in `pread` mode holds them all.
    pub fn max_open_files(mut self, count: usize) -> Self {
        self.access.max_open_files = count.max(1);
        self
    }

    /// Replaces the file system, for example with a [`MemoryFs`](crate::fs::MemoryFs).
    pub fn file_system(mut self, fs: impl FileSystem) -> Self {
        self.access.fs = Arc::new(fs);
        self
    }

    /// Replaces the clock that expiry goes by.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Opens the store, creating it and its directory if need be. It refuses the folder of
    /// another storage engine, such as LevelDB, RocksDB or LMDB.
    pub fn open(self) -> Result<Db> {
        self.open_with(true)
    }

    /// Opens the store, or fails with [`Error::NotFound`](crate::Error::NotFound) if there is none.
    pub fn open_existing(self) -> Result<Db> {
        self.open_with(false)
    }

    /// Opens the store for reading, even while another process writes to it. It changes no file,
    /// and shows the store as it is now until [`Db::catch_up`] is called.
    pub fn open_read_only(mut self) -> Result<Db> {
        self.access.is_read_only = true;
        self.open_with(false)
    }

    /// As [`inspect::verify`], with this builder's file system.
    pub fn verify(self) -> Result<Verification> {
        inspect::verify_with(&self.path, self.access)
    }

    /// As [`repair`](crate::repair()), with this builder's file system and memory budget.
    pub fn repair(self) -> Result<RepairReport> {
        let (opening, path) = self.into_opening(false)?;
        repair_with(opening, &path)
    }

    /// Reports what [`Builder::repair`] would find and lose, and changes no file.
    pub fn repair_dry_run(mut self) -> Result<RepairReport> {
        self.access.is_read_only = true;
        self.repair()
    }

    /// As [`restore`], into this builder's path and with its file system.
    pub fn restore_from(self, source: impl AsRef<Path>) -> Result<BackupReport> {
        let target = self.path.clone();
        let source = Self { path: source.as_ref().into(), ..self }.open_read_only()?;
        copy_store(&source.engine, &target, Tables::Copied)
    }

    fn open_with(self, may_create: bool) -> Result<Db> {
        let (opening, path) = self.into_opening(may_create)?;
        Ok(Db { engine: opening.open(&path)? })
    }

    fn into_opening(self, may_create: bool) -> Result<(Opening, PathBuf)> {
        let Self {
            path,
            access,
            clock,
            durability,
            budget_bytes,
            memtable_bytes,
            compaction_threads,
        } = self;
        let budget = Budget::new(budget_bytes, memtable_bytes, compaction_threads)?;
        Ok((Opening { access, budget, clock, durability, may_create }, path))
    }
}

/// Makes a store in `path`, which must be new or empty, from a [backup](Db::backup), a checkpoint or any
/// other store. Every table is verified as it is copied, and `source` is not changed. If it fails,
/// `path` is left empty.
pub fn restore(source: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<BackupReport> {
    Db::builder(path).restore_from(source)
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("path", &self.path).finish_non_exhaustive()
    }
}
