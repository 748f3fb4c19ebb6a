//! The store's directory: the names of its files, and the lifetime of its tables.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use skipstone_sstable::codec::{Decoder, checksum};
use skipstone_sstable::{BlockCache, Table};

use crate::error::{Error, IoContext, Result};
use crate::fs::{FileSystem, Source, WritableFile};
use crate::options::ReadMode;

pub(crate) const MANIFEST: &str = "MANIFEST";
pub(crate) const LOCK: &str = "LOCK";
pub(crate) const TABLE: &str = "sst";
pub(crate) const LOG: &str = "wal";

/// The version of the log, manifest and export formats.
const FORMAT_VERSION: u32 = 1;
/// No store counts this far, so a name with a larger number is someone else's.
const MAX_FILE_NUMBER: u64 = 1 << 48;

/// A table or a log: the number in its name, and the random ID that seeds its checksums. The
/// manifest holds both, so a file that was swapped for another is found out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileId {
    pub number: u64,
    pub id: u64,
}

/// How a directory's files are reached.
#[derive(Clone)]
pub(crate) struct Access {
    pub fs: Arc<dyn FileSystem>,
    pub read_mode: ReadMode,
    pub max_open_files: usize,
    /// A read-only process cannot keep the writer from deleting a table, so it holds each open.
    pub read_only: bool,
}

impl Access {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { fs, read_mode: ReadMode::default(), max_open_files: 128, read_only: false }
    }
}

pub(crate) struct Directory {
    pub path: PathBuf,
    pub access: Access,
    pub block_cache: Arc<BlockCache>,
    open_files: quick_cache::sync::Cache<u64, Arc<dyn Source>>,
    next_number: AtomicU64,
    ids: Mutex<fastrand::Rng>,
    /// Once the lock is given up the names belong to the next opener, and must not be touched.
    released: RwLock<bool>,
}

impl Directory {
    pub fn new(path: &Path, access: Access, cache_bytes: usize) -> Arc<Self> {
        let entropy = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), path);
        // What a fuzzer finds must happen again in another process.
        let entropy = if cfg!(fuzzing) { 0 } else { entropy };
        Arc::new(Self {
            path: path.into(),
            block_cache: Arc::new(BlockCache::new(cache_bytes)),
            open_files: quick_cache::sync::Cache::new(access.max_open_files),
            next_number: AtomicU64::new(1),
            ids: Mutex::new(fastrand::Rng::with_seed(entropy)),
            released: RwLock::new(access.read_only),
            access,
        })
    }

    /// Another directory on the same file system, to write to.
    pub fn another(&self, path: &Path) -> Result<Arc<Self>> {
        let path = std::path::absolute(path).doing("resolve", path)?;
        Ok(Self::new(&path, Access { read_only: false, ..self.access.clone() }, 0))
    }

    pub fn fs(&self) -> &dyn FileSystem {
        &*self.access.fs
    }

    pub fn file_path(&self, number: u64, extension: &str) -> PathBuf {
        self.path.join(format!("{number:06}.{extension}"))
    }

    /// The names in the directory, or `None` if there is no directory.
    pub fn names(&self) -> Result<Option<Vec<String>>> {
        match self.fs().list(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            listed => listed.map(Some).doing("list", &self.path),
        }
    }

    /// The numbers and paths of the tables and logs that are present.
    pub fn numbered_files(&self) -> Result<Vec<(u64, PathBuf)>> {
        let ours = |name: String| {
            let (number, extension) = name.split_once('.')?;
            let number = number.parse().ok().filter(|&number| number < MAX_FILE_NUMBER)?;
            let path = self.file_path(number, extension);
            ([TABLE, LOG].contains(&extension) && path.ends_with(&name)).then_some((number, path))
        };
        Ok(self.names()?.unwrap_or_default().into_iter().filter_map(ours).collect())
    }

    /// Creates the directory and any missing parents, durably.
    pub fn create_all(&self) -> Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        create_with_parents(self.fs(), &self.path).doing("create", &self.path)?;
        // Whoever made a parent may not have synced it, and the store would be lost along with it.
        // One that we may not read, or that cannot be synced, is older than that.
        for parent in self.path.ancestors().skip(1) {
            let out_of_reach = [PermissionDenied, ReadOnlyFilesystem, InvalidInput, Unsupported];
            match self.fs().sync_dir(parent) {
                Err(error) if out_of_reach.contains(&error.kind()) => {}
                synced => synced.doing("sync", parent)?,
            }
        }
        Ok(())
    }

    /// Creates the directory, which must not hold anything yet, and claims it with a lock file. Of
    /// two callers that race for it only one goes on, so neither can discard the other's files.
    pub fn create_empty(&self) -> Result<()> {
        let not_empty = || Error::InvalidInput(format!("{} is not empty", self.path.display()));
        if self.names()?.is_some_and(|names| !names.is_empty()) {
            return Err(not_empty());
        }
        self.create_all()?;
        let claim = self.path.join(LOCK);
        match self.fs().create(&claim) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(not_empty()),
            created => created.map(drop).doing("create", &claim),
        }
    }

    /// Removes all files, after something that was to fill the directory has failed.
    pub fn discard_all(&self) {
        let mut names = self.names().ok().flatten().unwrap_or_default();
        names.sort_by_key(|name| (name != MANIFEST, name == LOCK));
        names.iter().for_each(|name| self.discard(&self.path.join(name)));
    }

    pub fn sync(&self) -> Result<()> {
        self.fs().sync_dir(&self.path).doing("sync", &self.path)
    }

    pub fn next_number(&self) -> u64 {
        self.next_number.load(Relaxed)
    }

    pub fn use_numbers_from(&self, number: u64) {
        self.next_number.fetch_max(number, Relaxed);
    }

    pub fn new_number(&self) -> u64 {
        self.next_number.fetch_add(1, Relaxed)
    }

    pub fn create_file(&self, extension: &str) -> Result<(FileId, Box<dyn WritableFile>)> {
        let released = self.released.read();
        if *released {
            return Err(Error::Closed);
        }
        let file = FileId { number: self.new_number(), id: self.ids.lock().u64(..) };
        let path = self.file_path(file.number, extension);
        Ok((file, self.fs().create(&path).doing("create", &path)?))
    }

    /// Opens a file that [`Directory::create_file`] made, while its name is still ours.
    pub fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let released = self.released.read();
        if *released { Err(io::Error::other(Error::Closed)) } else { self.fs().reopen(path) }
    }

    /// Removes a file that nothing lists. If that fails, the next opening tries again.
    pub fn discard(&self, path: &Path) {
        let released = self.released.read();
        if !*released && let Err(error) = self.fs().remove(path) {
            tracing::warn!(path = %path.display(), %error, "cannot remove an obsolete file");
        }
    }

    pub fn release(&self) {
        *self.released.write() = true;
    }

    /// A whole file, even if another process cuts it meanwhile, as it does a log when it closes.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let mut size_before = None;
        loop {
            let file = self.fs().open(path).doing("open", path)?;
            let may_have_shrunk = size_before.replace(file.size()) != Some(file.size());
            let mut bytes = vec![0; file.size() as usize];
            match file.read_at(&mut bytes, 0) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && may_have_shrunk => {}
                read => return read.map(|()| bytes).doing("read", path),
            }
        }
    }

    /// Replaces the small file `name` atomically, after all the other new names are durable.
    ///
    /// If the error is [`Error::NeedsReopen`], a crash may leave either content.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let (path, draft) = (self.path.join(name), self.path.join(format!("{name}.tmp")));
        let create = || match self.fs().create(&draft) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.fs().remove(&draft).and_then(|()| self.fs().create(&draft))
            }
            created => created,
        };
        let file = create().doing("create", &draft)?;
        file.write_at(bytes, 0).doing("write", &draft)?;
        file.sync().doing("sync", &draft)?;
        let publish = || {
            self.sync()?;
            self.fs().rename(&draft, &path).doing("rename", &draft)?;
            self.sync()
        };
        publish().map_err(|error| Error::NeedsReopen(error.into()))
    }

    /// Opens a table, with its index and filters left in the file.
    pub fn open_table(&self, name: Arc<TableName>) -> Result<Table> {
        let path = name.path();
        let Access { read_mode, read_only, .. } = self.access;
        let opened = match read_mode {
            ReadMode::Mmap => self.fs().map(&path),
            ReadMode::Pread => self.fs().open(&path),
        };
        let source = opened.doing("open", &path).map_err(Error::missing_is_damage)?;
        let (size, id) = (source.size(), name.file.id);
        let held = if read_mode == ReadMode::Mmap || read_only {
            Some(source)
        } else {
            self.open_files.insert(name.file.number, source);
            None
        };
        let table = Table::open(&path, TableSource { held, size, name })?;
        if table.id() != id {
            return Err(Error::damaged(&path, 0, "it is not the table that the manifest lists"));
        }
        Ok(table.with_cache(self.block_cache.clone()))
    }
}

fn create_with_parents(fs: &dyn FileSystem, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    let mut created = fs.create_dir(path);
    if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        created = create_with_parents(fs, parent).and_then(|()| fs.create_dir(path));
    }
    created.or_else(|error| (error.kind() == ErrorKind::AlreadyExists).then_some(()).ok_or(error))
}

/// Owns a table's name. When the last reader lets go of a table that the manifest does not list,
/// because it was compacted away or never published, the file is removed.
pub(crate) struct TableName {
    pub file: FileId,
    listed: AtomicBool,
    /// Whether a compaction has met damage in it.
    pub is_damaged: AtomicBool,
    directory: Arc<Directory>,
}

impl TableName {
    pub fn new(directory: &Arc<Directory>, file: FileId, listed: bool) -> Arc<Self> {
        Arc::new(Self {
            file,
            listed: listed.into(),
            is_damaged: false.into(),
            directory: directory.clone(),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.directory.file_path(self.file.number, TABLE)
    }

    pub fn set_listed(&self, listed: bool) {
        self.listed.store(listed, Relaxed);
    }
}

impl Drop for TableName {
    fn drop(&mut self) {
        self.directory.open_files.remove(&self.file.number);
        if !*self.listed.get_mut() {
            self.directory.discard(&self.path());
        }
    }
}

/// A table's bytes: through a map or a descriptor of its own, or one from a bounded cache.
struct TableSource {
    held: Option<Arc<dyn Source>>,
    size: u64,
    name: Arc<TableName>,
}

impl Source for TableSource {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if let Some(source) = &self.held {
            return source.read_at(buffer, offset);
        }
        let TableName { file, directory, .. } = &*self.name;
        let open = || directory.fs().open(&self.name.path());
        directory.open_files.get_or_insert_with(&file.number, open)?.read_at(buffer, offset)
    }

    fn mapped(&self) -> Option<Bytes> {
        self.held.as_ref()?.mapped()
    }

    fn will_need(&self, range: Range<u64>) {
        if let Some(source) = &self.held {
            source.will_need(range);
        }
    }
}

/// Wraps `content` as `magic (8) | version (4) | content | checksum (4)`.
pub(crate) fn frame(magic: &[u8; 8], content: &[u8]) -> Vec<u8> {
    let mut out = [magic, &FORMAT_VERSION.to_le_bytes()[..], content].concat();
    out.extend(checksum(0, &out).to_le_bytes());
    out
}

/// Checks what [`frame`] wrote, and decodes its content.
pub(crate) fn unframe<T>(
    path: &Path,
    magic: &[u8; 8],
    bytes: &[u8],
    decode: impl FnOnce(&mut Decoder) -> Option<T>,
) -> Result<T> {
    let checked =
        bytes.split_last_chunk().filter(|(rest, sum)| checksum(0, rest).to_le_bytes() == **sum);
    let Some(content) = checked.and_then(|(rest, _)| rest.strip_prefix(magic)) else {
        return Err(Error::damaged(path, 0, "it fails its checksum"));
    };
    let mut input = Decoder::new(content);
    if let Some(version) = input.u32().filter(|&version| version != FORMAT_VERSION) {
        let what = format!("it has format version {version}, and this is version {FORMAT_VERSION}");
        return Err(Error::Unsupported { path: path.into(), what: what.into() });
    }
    decode(&mut input).ok_or_else(|| {
        Error::damaged(path, (bytes.len() - 4 - input.rest().len()) as u64, "it does not decode")
    })
}
