//! What Windows knows about files and the standard library does not tell.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, DELETE, FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_DELETE_ON_CLOSE,
    FILE_FLAG_OPEN_REPARSE_POINT, GetDiskFreeSpaceExW, GetFileInformationByHandle,
};

/// What tells a file or a directory from every other.
#[derive(Clone, Copy, Debug)]
pub struct FileId {
    /// The serial number of its volume.
    pub volume: u32,
    /// Its number on that volume.
    pub index: u64,
    /// How many names it has.
    pub links: u32,
}

/// Identifies the file or the directory at `path`.
pub fn identify(path: &Path) -> io::Result<FileId> {
    // Only with this flag does a directory open.
    let file =
        File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?;
    let mut found = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and the call writes only to `found`.
    if unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut found) } == 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(FileId {
        volume: found.dwVolumeSerialNumber,
        index: u64::from(found.nFileIndexHigh) << 32 | u64::from(found.nFileIndexLow),
        links: found.nNumberOfLinks,
    })
}

/// The room that this user has left for files in `directory`.
pub fn free_bytes(directory: &Path) -> Option<u64> {
    // The path of a network share must end in a separator.
    let name: Vec<u16> = directory.join("").as_os_str().encode_wide().chain([0]).collect();
    let mut free = 0;
    // SAFETY: `name` ends in a zero, and the call writes only to `free`.
    let status =
        unsafe { GetDiskFreeSpaceExW(name.as_ptr(), &raw mut free, null_mut(), null_mut()) };
    (status != 0).then_some(free)
}

/// A sync needs a directory to be open for writing. `None` if it is not ours to open so.
pub(crate) fn open_dir_to_sync(path: &Path) -> io::Result<Option<File>> {
    let opened = File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
    opened.map(Some).or_else(|error| if is_refusal(&error) { Ok(None) } else { Err(error) })
}

/// Unlike a plain removal, this also works on a file that is mapped.
pub(crate) fn open_to_delete_on_close(path: &Path) -> io::Result<File> {
    let flags = FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT;
    File::options().access_mode(DELETE).custom_flags(flags).open(path)
}

/// Whether a call lacked the right to a file, or met someone who has it open. Windows often gives
/// the same error for both.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    let code = error.raw_os_error().map(i32::cast_unsigned);
    matches!(code, Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION))
}
