//! The store's one error type.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of a call to the store.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, grouped by what the caller can do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Change the call: an argument is wrong or past a [limit](crate::limits). Nothing was written.
    #[error("{0}")]
    InvalidInput(String),

    /// Check the name: there is no such store, keyspace or export.
    #[error("{0}")]
    NotFound(String),

    /// Look at the data again: it is not in the state that the call requires. Nothing was written.
    #[error("{0}")]
    Conflict(String),

    /// Wait, or open it read-only: the store is open for writing elsewhere.
    #[error("{} is locked: the store is already open for writing", path.display())]
    #[non_exhaustive]
    Locked {
        /// The lock file.
        path: PathBuf,
    },

    /// Open the store for writing.
    #[error("the store was opened read-only")]
    ReadOnly,

    /// Open the store again.
    #[error("the store has been closed")]
    Closed,

    /// Remove the cause, such as a full disk, and try again. Nothing acknowledged was lost.
    #[error("cannot {action} {}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// What the store was doing.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// What the operating system said.
        source: Arc<io::Error>,
    },

    /// Reopen the store to write again. A sync failed or the store's files were replaced, so only
    /// recovery can tell what the disk holds. Reads go on, and the write that met this may or may not be there after reopening.
    #[error("the store takes no more writes until it is reopened: {0}")]
    NeedsReopen(Box<Error>),

    /// Restore a backup, or [repair](crate::repair()) the store: a file's bytes are not the ones that were written.
    #[error("{} is damaged at offset {offset}: {what}", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the damaged part begins.
        offset: u64,
        /// What is wrong with it.
        what: Box<str>,
    },

    /// Use a newer release, or turn a feature on.
    #[error("{} cannot be read by this build: {what}", path.display())]
    #[non_exhaustive]
    Unsupported {
        /// The file.
        path: PathBuf,
        /// What it needs.
        what: Box<str>,
    },
}

impl Error {
    /// An [`Error::Io`], for a [file system](crate::fs::FileSystem) of one's own to return.
    pub fn io(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Io { action, path: path.into(), source: source.into() }
    }

    pub(crate) fn damaged(path: &Path, offset: u64, what: impl Into<Box<str>>) -> Self {
        Self::Damaged { path: path.into(), offset, what: what.into() }
    }

    pub(crate) fn no_store(path: &Path) -> Self {
        Self::NotFound(format!("there is no store at {}", path.display()))
    }

    /// The same failure, where it leaves unknown what the disk holds.
    pub(crate) fn needing_reopen(self) -> Self {
        Self::NeedsReopen(self.into())
    }

    /// Whether disk space, file descriptors or memory ran out, which may pass by itself.
    pub(crate) fn is_shortage(&self) -> bool {
        use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull};
        let Self::Io { source, .. } = self else { return false };
        #[cfg(unix)]
        if matches!(source.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
            return true;
        }
        matches!(source.kind(), StorageFull | QuotaExceeded | OutOfMemory)
    }

    /// A file that the manifest lists must be there, so its absence is damage.
    pub(crate) fn missing_is_damage(self) -> Self {
        match &self {
            Self::Io { path, .. } if self.io_kind() == Some(io::ErrorKind::NotFound) => {
                Self::damaged(path, 0, "the manifest lists the file, but it is missing")
            }
            _ => self,
        }
    }

    /// A failed sync in a checkpoint or an export is no reason to reopen the store that made it.
    pub(crate) fn of_another_store(self) -> Self {
        if let Self::NeedsReopen(cause) = self { *cause } else { self }
    }

    /// The operating system's reason, if there is one: `StorageFull` for a full disk.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            Self::NeedsReopen(cause) => cause.io_kind(),
            _ => None,
        }
    }
}

/// The error keeps its message, and can be had back with [`io::Error::downcast`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = error.io_kind().unwrap_or(match error {
            Error::InvalidInput(_) => io::ErrorKind::InvalidInput,
            Error::NotFound(_) => io::ErrorKind::NotFound,
            Error::Locked { .. } => io::ErrorKind::ResourceBusy,
            Error::ReadOnly => io::ErrorKind::PermissionDenied,
            Error::Damaged { .. } => io::ErrorKind::InvalidData,
            Error::Unsupported { .. } => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        });
        Self::new(kind, error)
    }
}

impl From<Box<skipstone_sstable::Error>> for Error {
    #[cold]
    fn from(error: Box<skipstone_sstable::Error>) -> Self {
        use skipstone_sstable::Error as Table;
        match *error {
            // Some codes have no kind, and would be lost in a new message.
            Table::Io { path, source, .. } if source.raw_os_error().is_some() => {
                Self::Io { action: "read", path, source: source.into() }
            }
            Table::Io { path, offset, source } => {
                let source = io::Error::new(source.kind(), format!("at offset {offset}: {source}"));
                Self::Io { action: "read", path, source: source.into() }
            }
            Table::Damaged { path, offset, what } => Self::damaged(&path, offset, what),
            Table::Unsupported { path, what } => Self::Unsupported { path, what: what.into() },
        }
    }
}

impl From<skipstone_shard::Error> for Error {
    #[cold]
    fn from(error: skipstone_shard::Error) -> Self {
        Self::InvalidInput(error.to_string())
    }
}

/// Names the action and the file in an I/O error.
pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    #[inline]
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::io(action, path, source))
    }
}
