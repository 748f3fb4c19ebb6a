//! The lock under which the writers of one filter file take turns.
//!
//! It is on an empty file beside the filter, `.NAME.lock`. The filter itself would not do: Windows
//! and SMB keep readers out of a locked file, and NFS locks only a file that is open for writing.
//! The holder removes the lock's file. If it is killed first, the next writer does.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use same_file::Handle;

/// A waiting writer tries again each time that another has had its turn.
const MOST_ATTEMPTS: usize = 10_000;

/// One writer's turn, until it is dropped.
pub(super) struct Lock {
    path: PathBuf,
    file: Handle,
}

impl Lock {
    /// Waits until no other writer holds the lock on `filter`, which need not exist.
    pub fn take(filter: &Path) -> io::Result<Self> {
        let name = filter.file_name().ok_or(ErrorKind::InvalidFilename)?;
        let path =
            filter.with_file_name(OsString::from_iter([".".as_ref(), name, ".lock".as_ref()]));
        for _ in 0..MOST_ATTEMPTS {
            let file = open(&path)?;
            // The writer that we waited for has probably removed the file that we locked.
            let locked = file.lock().and_then(|()| Handle::from_file(file));
            match locked.and_then(|file| Ok((file == Handle::from_path(&path)?).then_some(file))) {
                Ok(Some(file)) => return Ok(Self { path, file }),
                Err(error) if !is_gone(&error) => return Err(error),
                _ => {}
            }
        }
        Err(io::Error::other("other writers took its lock each time that it was free"))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = skipstone_os::remove_file(&self.path);
        // Closing is not enough: a child between `fork` and `exec` shares the lock.
        let _ = self.file.as_file().unlock();
    }
}

fn open(path: &Path) -> io::Result<File> {
    match File::options().read(true).write(true).create(true).truncate(false).open(path) {
        // It may be another user's, which a local disk lets a reader lock.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            File::open(path).or(Err(error))
        }
        opened => opened,
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
}
