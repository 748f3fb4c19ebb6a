//! The file system seam: every call that touches the disk goes through [`FileSystem`].
//!
//! [`RealFs`] is the default. [`MemoryFs`] can fail any call and lose whatever was not synced,
//! which is how the store's promises are tested. Give either to
//! [`Builder::file_system`](crate::Builder::file_system).

mod memory;
mod real;

use std::io;
use std::path::Path;
use std::sync::Arc;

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

    /// Maps a file that will never change. The map holds no file descriptor.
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
}
