//! The store's directory: naming, creating, replacing and removing its files.
//!
//! It is held open, so all of that happens in the directory that the store opened, whatever
//! happens to its path afterwards.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{RwLock, RwLockReadGuard};

use super::{FileSystem, WritableFile};
use crate::error::{Error, IoContext, Result};
use crate::ids::{FileId, random_id};

/// The file that a writer locks.
pub(crate) const LOCK: &str = "LOCK";
/// The extension of a table.
pub(crate) const TABLE: &str = "sst";
/// The extension of a write-ahead log.
pub(crate) const LOG: &str = "wal";

/// No store counts this far, so a name with a larger number is someone else's.
const MAX_FILE_NUMBER: u64 = 1 << 48;

pub(crate) struct Directory {
    /// The path that it was opened by. It names files in errors, and may lead elsewhere by now.
    pub path: PathBuf,
    fs: Arc<dyn FileSystem>,
    next_number: AtomicU64,
    /// Once the lock is given up, the files belong to the next writer and must not be changed.
    is_released: RwLock<bool>,
}

impl Directory {
    /// Opens the directory at `path`, or fails with [`Error::NotFound`].
    pub fn open(fs: &Arc<dyn FileSystem>, path: &Path) -> Result<Arc<Self>> {
        let path = fs.absolute(path).doing("use", path)?;
        let held = match fs.hold_dir(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Error::no_store(&path));
            }
            held => held.doing("open", &path)?,
        };
        Ok(Self::new(path, held.unwrap_or_else(|| fs.clone())))
    }

    fn new(path: PathBuf, fs: Arc<dyn FileSystem>) -> Arc<Self> {
        Arc::new(Self { path, fs, next_number: 1.into(), is_released: false.into() })
    }

    /// Opens the directory at `path`, after creating it and its parents if need be.
    pub fn create(fs: &Arc<dyn FileSystem>, path: &Path) -> Result<Arc<Self>> {
        let path = fs.absolute(path).doing("use", path)?;
        create_with_parents(&**fs, &path).doing("create", &path)?;
        Self::open(fs, &path)
    }

    /// Creates a directory that must be new or empty, and claims it with a lock file. Of two callers
    /// that race for it only one goes on, so neither can remove the other's files.
    pub fn create_empty(fs: &Arc<dyn FileSystem>, path: &Path) -> Result<Arc<Self>> {
        let directory = Self::create(fs, path)?;
        let not_empty =
            || Error::InvalidInput(format!("{} is not empty", directory.path.display()));
        if !directory.names()?.is_empty() {
            return Err(not_empty());
        }
        directory.sync_parents()?;
        let claim = directory.path.join(LOCK);
        match directory.fs.create(&claim) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(not_empty()),
            created => created.doing("create", &claim).map(|_| directory.clone()),
        }
    }

    /// Takes the writer's lock, until the result is dropped.
    pub fn lock(&self) -> Result<Box<dyn Send + Sync>> {
        let path = self.path.join(LOCK);
        match self.fs.lock(&path) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Error::Locked { path }),
            locked => locked.doing("lock", &path),
        }
    }

    /// Another handle on the same directory, which is released separately.
    pub fn share(&self) -> Arc<Self> {
        Self::new(self.path.clone(), self.fs.clone())
    }

    /// A number that stays the same when the directory is renamed, and differs in a copy of it.
    pub fn identity(&self) -> Result<u64> {
        Ok(self.fs.identify(&self.path).doing("identify", &self.path)?.number)
    }

    /// Makes the path to the directory durable. Whoever made a parent may not have synced it, and a
    /// new store would be lost along with it.
    pub fn sync_parents(&self) -> Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        // A parent that we may not read, or that cannot be synced, was not made just now.
        let out_of_reach = [PermissionDenied, ReadOnlyFilesystem, InvalidInput, Unsupported];
        self.path.ancestors().skip(1).try_for_each(|parent| match self.fs.sync_dir(parent) {
            Err(error) if out_of_reach.contains(&error.kind()) => Ok(()),
            synced => synced.doing("sync", parent),
        })
    }

    /// The file system, in which [`Directory::path`] means this directory.
    pub fn fs(&self) -> &Arc<dyn FileSystem> {
        &self.fs
    }

    pub fn file_path(&self, number: u64, extension: &str) -> PathBuf {
        self.path.join(format!("{number:06}.{extension}"))
    }

    /// The names in the directory, without those that the system leaves in any empty one.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = match self.fs.list(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed.doing("list", &self.path)?,
        };
        names.retain(|name| !name.starts_with('.') && name != "lost+found");
        Ok(names)
    }

    /// The numbers and paths of the tables and logs that are present.
    pub fn numbered_files(&self) -> Result<Vec<(u64, PathBuf)>> {
        let ours = |name: String| {
            let (number, extension) = name.split_once('.')?;
            let number = number.parse().ok().filter(|&number| number < MAX_FILE_NUMBER)?;
            let path = self.file_path(number, extension);
            ([TABLE, LOG].contains(&extension) && path.ends_with(&name)).then_some((number, path))
        };
        Ok(self.names()?.into_iter().filter_map(ours).collect())
    }

    /// A whole file, even if another process cuts it meanwhile, as it does a log when it closes.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let read = || {
            let file = self.fs.open(path).doing("open", path)?;
            let mut bytes = vec![0; file.size() as usize];
            file.read_at(&mut bytes, 0).map(|()| bytes).doing("read", path)
        };
        let was_cut = |error: &Error| error.io_kind() == Some(ErrorKind::UnexpectedEof);
        let mut tries = std::iter::repeat_with(read).take(8);
        tries.find(|result| !result.as_ref().is_err_and(was_cut)).unwrap_or_else(read)
    }

    /// As [`Directory::read`], for a file that may be missing.
    pub fn read_if_present(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        match self.read(path) {
            Err(error) if error.io_kind() == Some(ErrorKind::NotFound) => Ok(None),
            read => read.map(Some),
        }
    }

    /// The number that the next table or log will get.
    pub fn next_number(&self) -> u64 {
        self.next_number.load(Relaxed)
    }

    pub fn use_numbers_from(&self, number: u64) {
        self.next_number.fetch_max(number, Relaxed);
    }

    /// Creates a table or a log under the next number.
    pub fn create_file(&self, extension: &str) -> Result<(FileId, Box<dyn WritableFile>)> {
        let _ours = self.while_ours()?;
        let number = self.next_number.fetch_add(1, Relaxed);
        let path = self.file_path(number, extension);
        let file = self.fs.create(&path).doing("create", &path)?;
        Ok((FileId { number, id: random_id(number) }, file))
    }

    /// Opens an existing file for writing.
    pub fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let _ours = self.while_ours().map_err(io::Error::other)?;
        self.fs.reopen(path)
    }

    /// Puts a file with these `bytes` at `path`, atomically. Its content is durable, and its name is
    /// after the next [`Directory::sync`].
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<Box<dyn WritableFile>> {
        let _ours = self.while_ours()?;
        let draft = path.with_added_extension("tmp");
        let file = match self.fs.create(&draft) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.fs.remove(&draft).and_then(|()| self.fs.create(&draft))
            }
            created => created,
        };
        let file = file.doing("create", &draft)?;
        file.write_at(bytes, 0).doing("write", &draft)?;
        file.sync().doing("sync", &draft)?;
        self.fs.rename(&draft, path).doing("rename", &draft)?;
        Ok(file)
    }

    /// Makes all changes to the directory's names durable.
    pub fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.path).doing("sync", &self.path)
    }

    /// Removes a file that nothing lists. If that fails, the next opening tries again.
    pub fn discard(&self, path: &Path) {
        if let Ok(Err(error)) = self.while_ours().map(|_ours| self.fs.remove(path)) {
            tracing::warn!(path = %path.display(), %error, "cannot remove an obsolete file");
        }
    }

    /// Removes all files, after something that was to fill an empty directory has failed.
    pub fn discard_all(&self) {
        let mut names = self.names().unwrap_or_default();
        // Without a manifest, what is left cannot pass for a store. The claim goes last.
        names.sort_by_key(|name| (!name.starts_with("MANIFEST"), name == LOCK));
        names.iter().for_each(|name| self.discard(&self.path.join(name)));
    }

    /// Gives up the right to change files, once the changes that are under way have ended.
    pub fn release(&self) {
        *self.is_released.write() = true;
    }

    fn while_ours(&self) -> Result<RwLockReadGuard<'_, bool>> {
        Some(self.is_released.read()).filter(|is_released| !**is_released).ok_or(Error::Closed)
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
