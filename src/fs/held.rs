//! The operating system's file system, seen through open directories.
//!
//! A path is looked up anew at each call, so a rename or a changed symlink would send a store's next
//! write into another directory. A descriptor keeps meaning the directory that was opened.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self as at, AtFlags, CWD, Mode, OFlags};

use super::{FileSystem, Identity, RealFs, Source, WritableFile, real};

/// Each held directory with the path that it was opened by, the latest last.
#[derive(Clone, Default)]
pub(super) struct HeldFs(Vec<(PathBuf, Arc<File>)>);

impl HeldFs {
    fn held(&self, path: &Path) -> Option<&File> {
        self.0.iter().rfind(|held| held.0 == path).map(|held| &*held.1)
    }

    /// The directory to look a file up in, and its name there.
    fn resolve<'a>(&'a self, path: &'a Path) -> (BorrowedFd<'a>, &'a Path) {
        match (path.parent().and_then(|parent| self.held(parent)), path.file_name()) {
            (Some(directory), Some(name)) => (directory.as_fd(), name.as_ref()),
            _ => (CWD, path),
        }
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (directory, name) = self.resolve(path);
        Ok(at::openat(directory, name, flags | OFlags::CLOEXEC, Mode::from(0o666))?.into())
    }
}

impl FileSystem for HeldFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.open_with(path, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.open_with(path, OFlags::RDWR)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        real::source(self.open_with(path, OFlags::RDONLY)?)
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        real::map(&self.open_with(path, OFlags::RDONLY)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.resolve(from), self.resolve(to));
        Ok(at::renameat(from.0, from.1, to.0, to.1)?)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.resolve(from), self.resolve(to));
        Ok(at::linkat(from.0, from.1, to.0, to.1, AtFlags::empty())?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (directory, name) = self.resolve(path);
        Ok(at::unlinkat(directory, name, AtFlags::empty())?)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        RealFs.create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let Some(directory) = self.held(path) else { return RealFs.list(path) };
        let mut names = Vec::new();
        for entry in at::Dir::read_from(directory)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.held(path).map_or_else(|| RealFs.sync_dir(path), skipstone_os::sync_open_dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        real::lock(self.open_with(path, OFlags::WRONLY | OFlags::CREATE)?)
    }

    fn is_locked(&self, path: &Path) -> io::Result<bool> {
        real::is_locked(self.open_with(path, OFlags::RDONLY)?)
    }

    fn modified(&self, path: &Path) -> Option<SystemTime> {
        self.open_with(path, OFlags::RDONLY).ok()?.metadata().ok()?.modified().ok()
    }

    fn hold_dir(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut holding = self.clone();
        holding.0.push((path.into(), Arc::new(at::open(path, flags, Mode::empty())?.into())));
        Ok(Some(Arc::new(holding)))
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        let metadata = match self.held(path) {
            Some(directory) => directory.metadata()?,
            None => self.open_with(path, OFlags::RDONLY)?.metadata()?,
        };
        // Inode numbers are reused and repeat across disks, so the time of birth is mixed in. The
        // device's number is left out, since it may change at each boot.
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(Identity {
            number: metadata.ino() ^ born.unwrap_or_default().as_nanos() as u64,
            has_other_names: metadata.is_file() && metadata.nlink() > 1,
        })
    }

    fn free_bytes(&self, path: &Path) -> Option<u64> {
        // Some network file systems report a size of zero.
        let disk = at::fstatvfs(self.held(path)?).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn fetched_bytes(&self) -> Option<u64> {
        RealFs.fetched_bytes()
    }
}
