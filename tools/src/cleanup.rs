//! Folders that must not outlive a command that fails or is interrupted.
//!
//! A store needs no help to survive Ctrl-C, which to it is one more crash. This only keeps
//! temporary stores, and a new store whose first load never finished, from being left behind.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use anyhow::{Context, Result, ensure};

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED_STATUS: i32 = 130;

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A folder that is removed on drop and on Ctrl-C if this process made it, unless it is kept.
pub struct Provisional(PathBuf);

impl Provisional {
    /// Creates the folder if there is none. One that was already there is never removed.
    pub fn if_new(path: &Path) -> Result<Self> {
        ensure!(
            !skipstone::fs::is_url(path),
            "this command needs a local folder; only `backup` writes to object storage, at s3://BUCKET/PATH"
        );
        let created = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::create_dir(path));
        match created {
            Ok(()) => Ok(Self::watch(path.to_owned())),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Self(path.to_owned())),
            Err(error) => Err(error).context(format!("cannot create {}", path.display())),
        }
    }

    /// Creates a folder in the system's place for temporary files.
    pub fn temporary() -> Result<Self> {
        Ok(Self::watch(tempfile::Builder::new().prefix("skipstone-").tempdir()?.keep()))
    }

    fn watch(path: PathBuf) -> Self {
        static HANDLER: Once = Once::new();
        // This fails where Ctrl-C is ignored, as in a background job, and then it should stay so.
        HANDLER.call_once(|| drop(ctrlc::try_set_handler(on_interrupt)));
        folders().push(path.clone());
        Self(path)
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Lets the folder stay.
    pub fn keep(self) {
        folders().retain(|path| *path != self.0);
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        folders().extract_if(.., |path| *path == self.0).for_each(|path| remove(&path));
    }
}

fn folders() -> MutexGuard<'static, Vec<PathBuf>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn on_interrupt() {
    // The lock is held to the end, so that no command can report success for a folder that is gone.
    let folders = folders();
    folders.iter().for_each(|path| remove(path));
    std::process::exit(INTERRUPTED_STATUS);
}

/// Other threads may still be adding files, so one attempt can find the folder not yet empty.
fn remove(path: &Path) {
    let _removed = (0..10).any(|_| std::fs::remove_dir_all(path).is_ok());
}
