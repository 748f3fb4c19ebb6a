//! Replacing and removing files that others may have open, on Windows.
//!
//! Unix does both at once, and so does NTFS on a recent Windows. On other Windows volumes an open
//! file cannot be replaced, and a removed one keeps its name until it is closed.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::windows::{is_refusal, open_to_delete_on_close};

/// How long to wait for a reader, or a virus scanner, to close a file.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

/// Renames a file, atomically replacing any at `to`. Where an open file cannot be replaced, this
/// waits for it to be closed, so the caller must not have `to` open itself.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    patiently(|| fs::rename(from, to))
}

/// Removes a file. Its name is free at once, and whoever has it open or mapped can still read it.
pub fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    let path = path.as_ref();
    if path.symlink_metadata()?.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    // The file may stay until the last handle on it closes, and so first gets some other name.
    let aside = format!(".skipstone-removed-{:016x}", RandomState::new().hash_one(path));
    let aside = path.with_file_name(aside);
    rename(path, &aside)?;
    let removed = fs::remove_file(&aside).or_else(|_| open_to_delete_on_close(&aside).map(drop));
    removed.inspect_err(|_| _ = fs::rename(&aside, path))
}

fn patiently(call: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match call() {
            Err(error) if is_refusal(&error) && start.elapsed() < PATIENCE => {
                std::thread::sleep((start.elapsed() / 8).clamp(PAUSES.0, PAUSES.1));
            }
            result => return result,
        }
    }
}
