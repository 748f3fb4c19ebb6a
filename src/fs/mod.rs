//! The file system seam: every call that touches the disk goes through [`FileSystem`].
//!
//! [`RealFs`] is the default. [`MemoryFs`] can fail any call and lose whatever was not synced,
//! which is how the store's promises are tested. Give either to
//! [`Builder::file_system`](crate::Builder::file_system).

// What the store builds on the seam.
pub(crate) mod directory;
pub(crate) mod foreign;
pub mod frame;
pub(crate) mod table_files;

// The file systems.
#[cfg_attr(windows, path = "held_windows.rs")]
mod held;
mod memory;
mod real;
#[cfg(target_os = "linux")]
mod writable_map;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use bytes::Bytes;
pub use memory::{Call, MemoryFs};
pub use real::RealFs;
pub use skipstone_sstable::Source;

/// What the store asks of a file system.
///
/// A file's bytes are durable only after [`WritableFile::sync`], and a new, renamed or removed
/// name only after [`FileSystem::sync_dir`] on its directory.
pub trait FileSystem: Send + Sync + 'static {
    /// Creates an empty file, failing if the name is taken.
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>>;

    /// Opens an existing file for writing.
    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>>;

    /// Opens a file for reading. It stays readable if it is removed.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>>;

    /// Maps a file that will never change. The map holds no file descriptor. It fails with
    /// [`io::ErrorKind::OutOfMemory`] if the process has no room for another map.
    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>>;

    /// Renames a file within its directory, atomically replacing any at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Gives a file a second name.
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file's name.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Creates a directory whose parent exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;

    /// Makes the changes to a directory's names durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;

    /// Locks a file, creating it if need be, until the result is dropped. Fails with
    /// [`io::ErrorKind::WouldBlock`] if this process or another holds the lock.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;

    /// Whether anyone holds the [lock](FileSystem::lock) on a file, which is not created. The test may
    /// hold it for a moment. The default fails with [`io::ErrorKind::Unsupported`], and then a store
    /// posts no metrics for other processes.
    fn is_locked(&self, path: &Path) -> io::Result<bool> {
        let _ = path;
        Err(io::ErrorKind::Unsupported.into())
    }

    /// When a file was last written to, if that is known.
    fn modified(&self, path: &Path) -> Option<SystemTime> {
        let _ = path;
        None
    }

    /// Opens the directory that is at `path` now, and returns a view of this file system in which
    /// `path` and the files directly in it always mean that directory, however it is later renamed
    /// or replaced. The default, `None`, leaves the store to go by the path.
    fn hold_dir(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        let _ = path;
        Ok(None)
    }

    /// A path to the same place that does not depend on the working directory. The default refuses an
    /// address such as `s3://bucket`, which would otherwise become a local folder of that name.
    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        if is_url(path) {
            let refusal = "it is not a local folder; only a backup can be in object storage, at s3://BUCKET/PATH";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, refusal));
        }
        // Windows would put a drive before `/db`, which is a whole path in a `MemoryFs`.
        if path.has_root() && !path.is_absolute() {
            return Ok(path.into());
        }
        std::path::absolute(path)
    }

    /// Is called before a read-only store reads its manifest. A file system that shows one version of
    /// the files at a time moves to the newest.
    fn refresh(&self) -> crate::Result<()> {
        Ok(())
    }

    /// What tells a file or a directory from a copy of it.
    fn identify(&self, path: &Path) -> io::Result<Identity> {
        let _ = path;
        Ok(Identity::default())
    }

    /// The room that is left for files in the directory at `path`, if that is known.
    fn free_bytes(&self, path: &Path) -> Option<u64> {
        let _ = path;
        None
    }

    /// How many bytes the calling thread has had to fetch from a device so far, if that is known.
    /// While this stands still, the store spares itself the calls to [`Source::will_need`].
    fn fetched_bytes(&self) -> Option<u64> {
        None
    }
}

/// Whether `path` starts with a scheme, as `s3://bucket` does. So does `s3:/bucket`, which is what
/// tidying that as a path leaves of it.
pub fn is_url(path: &Path) -> bool {
    let (scheme, rest) = path.to_str().and_then(|path| path.split_once(":/")).unwrap_or_default();
    // One letter is a drive on Windows.
    let is_scheme = scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric());
    is_scheme && (rest.starts_with('/') || scheme.eq_ignore_ascii_case("s3"))
}

/// The answer to [`FileSystem::identify`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// A number that a rename keeps and a copy does not, such as that of the inode.
    pub number: u64,
    /// Whether a file also has another name, through a hard link.
    pub has_other_names: bool,
}

/// A file open for writing. One thread may sync it while another writes.
pub trait WritableFile: Send + Sync {
    /// Writes all of `bytes` at `offset`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Cuts the file, or extends it with zeros.
    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Makes the file's bytes and length durable.
    fn sync(&self) -> io::Result<()>;

    /// A hint that `range` is final and will be synced, so the disk may as well start on it.
    fn will_sync(&self, range: std::ops::Range<u64>) {
        let _ = range;
    }

    /// Maps `range`, all of which has been written, so that it can be overwritten without system
    /// calls. The file must not be cut while the map lives.
    ///
    /// A write to a map cannot return an error. So the answer must be `None`, the default, unless
    /// overwriting these bytes can never need more room on the disk.
    fn map_written(&self, range: std::ops::Range<u64>) -> Option<Box<dyn WritableMap>> {
        let _ = range;
        None
    }
}

/// The answer to [`WritableFile::map_written`].
pub trait WritableMap: Send {
    /// As [`WritableFile::write_at`], within the mapped range. Other processes see the bytes at once,
    /// and [`WritableFile::sync`] makes them durable.
    fn write_at(&mut self, bytes: &[u8], offset: u64);
}
