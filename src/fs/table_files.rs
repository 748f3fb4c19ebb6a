//! Table files: how they are opened and read, and when they are deleted.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use skipstone_sstable::{BlockCache, Outline, READ_AHEAD_BYTES, Salvage, Table};

use super::directory::{Directory, TABLE};
use super::{FileSystem, Source};
use crate::error::{Error, IoContext, Result};
use crate::ids::FileId;
use crate::options::ReadMode;

/// How a store's files are reached.
#[derive(Clone)]
pub(crate) struct Access {
    pub fs: Arc<dyn FileSystem>,
    pub read_mode: ReadMode,
    pub max_open_files: usize,
    pub is_read_only: bool,
}

impl Access {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { fs, read_mode: ReadMode::default(), max_open_files: 128, is_read_only: false }
    }
}

/// What the tables of one directory share.
pub(crate) struct TableFiles {
    pub directory: Arc<Directory>,
    pub access: Access,
    pub block_cache: Arc<BlockCache>,
    /// The descriptors of tables that are not mapped, by file ID.
    descriptors: quick_cache::sync::Cache<u64, Arc<dyn Source>>,
}

impl TableFiles {
    pub fn new(directory: Arc<Directory>, access: Access, cache_bytes: usize) -> Arc<Self> {
        if access.is_read_only {
            directory.release();
        }
        let descriptors = quick_cache::sync::Cache::new(access.max_open_files);
        let block_cache = Arc::new(BlockCache::new(cache_bytes));
        Arc::new(Self { directory, access, block_cache, descriptors })
    }

    /// The file of a table that the manifest lists, or of one that is still being written.
    pub fn file(self: &Arc<Self>, id: FileId, is_listed: bool) -> Arc<TableFile> {
        let (is_listed, is_damaged) = (is_listed.into(), false.into());
        Arc::new(TableFile {
            id,
            is_listed,
            is_damaged,
            damage: OnceLock::new(),
            files: self.clone(),
        })
    }

    /// Opens whatever table is at `path`, to look at it once. A missing file counts as damage.
    pub fn open_at(&self, path: &Path) -> Result<Table> {
        Ok(Table::open(path, self.source_at(path).map_err(Error::missing_is_damage)?)?)
    }

    /// What is left of the table `id` at `path`, which is nothing if the file is missing.
    pub fn salvage(&self, path: &Path, id: FileId, outline: Option<Outline>) -> Result<Salvage> {
        let bytes = match self.source_at(path).map(|source| source.mapped()) {
            Ok(Some(map)) => map,
            _ => self.directory.read_if_present(path)?.unwrap_or_default().into(),
        };
        Ok(Salvage::new(path.into(), bytes, id.id, outline)?)
    }

    fn source_at(&self, path: &Path) -> Result<Arc<dyn Source>> {
        let fs = self.directory.fs();
        let map = (self.access.read_mode == ReadMode::Mmap).then(|| fs.map(path).ok()).flatten();
        map.map_or_else(|| fs.open(path), Ok).doing("open", path)
    }
}

/// A table's file. Once the manifest does not list it, because it was compacted away or never
/// published, it is deleted when the last reader lets go of it.
pub(crate) struct TableFile {
    pub id: FileId,
    is_listed: AtomicBool,
    is_damaged: AtomicBool,
    damage: OnceLock<Error>,
    files: Arc<TableFiles>,
}

impl TableFile {
    pub fn path(&self) -> PathBuf {
        self.files.directory.file_path(self.id.number, TABLE)
    }

    pub fn set_listed(&self, is_listed: bool) {
        self.is_listed.store(is_listed, Relaxed);
    }

    /// The first damage that anything has met in it.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.get()
    }

    /// Whether compactions must leave it out, because it did not open or one has met damage in it.
    /// Other damage, such as in a filter, goes away when the table is compacted.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Relaxed)
    }

    pub fn set_damaged(&self) {
        self.is_damaged.store(true, Relaxed);
    }

    /// Opens the table, with its index and filters left in the file.
    pub fn open(self: &Arc<Self>) -> Result<Table> {
        let path = self.path();
        let source = self.source().doing("open", &path).map_err(Error::missing_is_damage)?;
        let table = Table::open(&path, source)?;
        Ok(table.with_cache(self.files.block_cache.clone()))
    }

    /// The stand-in for a table that failed to open with `error`, if that was for damage.
    pub fn unreadable(&self, outline: Outline, error: Error) -> Result<Table> {
        let Error::Damaged { offset, what, .. } = &error else { return Err(error) };
        let fault = (*offset, what.to_string());
        self.damage.get_or_init(|| error);
        self.set_damaged();
        Ok(Table::unreadable(self.path(), self.id.id, outline, fault))
    }

    fn source(self: &Arc<Self>) -> io::Result<TableSource> {
        let (fs, access) = (self.files.directory.fs(), &self.files.access);
        let own = match access.read_mode {
            ReadMode::Mmap => match fs.map(&self.path()) {
                // The tables that the process has no room to map are read with `pread`.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => None,
                mapped => Some(mapped?),
            },
            // A reader cannot keep the writer's process from deleting a table, so it holds it open.
            ReadMode::Pread if access.is_read_only => Some(fs.open(&self.path())?),
            ReadMode::Pread => None,
        };
        let size = own.clone().map_or_else(|| self.cached_descriptor(), Ok)?.size();
        Ok(TableSource { own, size, file: self.clone() })
    }

    fn cached_descriptor(&self) -> io::Result<Arc<dyn Source>> {
        let open = || self.files.directory.fs().open(&self.path());
        self.files.descriptors.get_or_insert_with(&self.id.id, open)
    }
}

impl Drop for TableFile {
    fn drop(&mut self) {
        self.files.descriptors.remove(&self.id.id);
        if !*self.is_listed.get_mut() {
            self.files.directory.discard(&self.path());
        }
    }
}

/// A table's bytes: through a map or a descriptor of its own, or else one from the bounded cache.
struct TableSource {
    own: Option<Arc<dyn Source>>,
    size: u64,
    file: Arc<TableFile>,
}

impl Source for TableSource {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match &self.own {
            Some(source) => source.read_at(buffer, offset),
            None => self.file.cached_descriptor()?.read_at(buffer, offset),
        }
    }

    fn mapped(&self) -> Option<Bytes> {
        self.own.as_ref()?.mapped()
    }

    fn read_ahead_bytes(&self) -> u64 {
        self.own.as_ref().map_or(READ_AHEAD_BYTES, |source| source.read_ahead_bytes())
    }

    fn note_damage(&self, offset: u64, what: &str) {
        self.file.damage.get_or_init(|| Error::damaged(&self.file.path(), offset, what));
        self.own.iter().for_each(|source| source.note_damage(offset, what));
    }

    fn will_need(&self, range: Range<u64>) {
        self.will_need_all(&[range]);
    }

    fn will_need_all(&self, ranges: &[Range<u64>]) {
        match &self.own {
            Some(source) => source.will_need_all(ranges),
            // If the file cannot be opened, the read that follows will say so.
            None => _ = self.file.cached_descriptor().map(|source| source.will_need_all(ranges)),
        }
    }
}
