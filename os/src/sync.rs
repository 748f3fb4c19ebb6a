//! Making files and their names durable, as far as their file system can.

use std::fs::File;
use std::io;
use std::path::Path;

/// Makes a file's bytes and length durable.
pub fn sync_data(file: &File) -> io::Result<()> {
    or_plain_fsync(file.sync_data(), file, cfg!(target_vendor = "apple"))
}

/// Makes a file's bytes and all of its metadata durable.
pub fn sync_all(file: &File) -> io::Result<()> {
    or_plain_fsync(file.sync_all(), file, cfg!(target_vendor = "apple"))
}

/// Makes the changes to the names in the directory at `path` durable.
pub fn sync_dir(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    let directory = File::open(path)?;
    #[cfg(windows)]
    let Some(directory) = crate::windows::open_dir_to_sync(path)? else { return Ok(()) };
    sync_open_dir(&directory)
}

/// As [`sync_dir`]. Some network file systems have no such call, because the server keeps the
/// names. Nothing more can be done there, so that is no error.
pub fn sync_open_dir(directory: &File) -> io::Result<()> {
    sync_all(directory).or_else(|error| if is_not_offered(&error) { Ok(()) } else { Err(error) })
}

/// On Apple's systems the standard library syncs with `F_FULLFSYNC`, which also empties the drive's
/// cache. Network volumes refuse that, and there `fsync` is what hands the bytes to the server.
///
/// Any other failure stands: a second try could succeed although the bytes have been lost.
#[cfg_attr(windows, expect(unused_variables))]
fn or_plain_fsync(synced: io::Result<()>, file: &File, was_full: bool) -> io::Result<()> {
    #[cfg(unix)]
    if was_full && synced.as_ref().is_err_and(is_not_offered) {
        return Ok(rustix::io::retry_on_intr(|| rustix::fs::fsync(file))?);
    }
    synced
}

/// Whether the file system has no such call, as opposed to having tried and failed.
fn is_not_offered(error: &io::Error) -> bool {
    #[cfg(unix)]
    let codes = {
        use rustix::io::Errno;
        [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL].map(Errno::raw_os_error)
    };
    #[cfg(windows)]
    let codes = {
        use windows_sys::Win32::Foundation::*;
        [ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, ERROR_INVALID_PARAMETER].map(u32::cast_signed)
    };
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::fd::OwnedFd;

    use rustix::io::Errno;

    use super::*;

    fn after_full_sync(error: Errno, file: &File) -> Result<(), Option<Errno>> {
        or_plain_fsync(Err(error.into()), file, true).map_err(|error| Errno::from_io_error(&error))
    }

    /// A file on which `fsync` fails.
    fn pipe() -> File {
        OwnedFd::from(io::pipe().unwrap().1).into()
    }

    #[test]
    fn a_volume_that_refuses_a_full_sync_gets_a_plain_one() {
        for refusal in [Errno::NOTSUP, Errno::NOTTY] {
            assert_eq!(after_full_sync(refusal, &tempfile::tempfile().unwrap()), Ok(()));
            let plain = rustix::fs::fsync(pipe()).unwrap_err();
            assert_eq!(after_full_sync(refusal, &pipe()), Err(Some(plain)));
        }
    }

    #[test]
    fn a_full_sync_that_failed_is_never_tried_again() {
        for failure in [Errno::IO, Errno::NOSPC, Errno::DQUOT] {
            let file = tempfile::tempfile().unwrap();
            assert_eq!(after_full_sync(failure, &file), Err(Some(failure)));
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn only_a_directory_may_go_without_a_sync() {
        let unsyncable = File::open("/proc").unwrap();
        assert!(sync_all(&unsyncable).is_err() && sync_data(&unsyncable).is_err());
        sync_open_dir(&unsyncable).unwrap();
    }
}
