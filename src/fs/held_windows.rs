//! The file system of Windows, seen through directories that are checked before each use.
//!
//! Windows has no plain call to open a file within an open directory. So a directory is held by
//! its real path, which a changed link does not affect, and by its identity. If it is moved or
//! replaced, calls fail and leave the newcomer alone. NTFS refuses to move a directory with an open
//! file in it, so a writer's cannot change between the check and the call.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use skipstone_os::windows;

use super::{FileSystem, Identity, RealFs, Source, WritableFile};

/// The held directories, the latest last.
#[derive(Clone, Default)]
pub(super) struct HeldFs(Vec<Held>);

#[derive(Clone)]
struct Held {
    opened_by: PathBuf,
    real_path: PathBuf,
    number: u64,
}

impl Held {
    fn checked_path(&self) -> io::Result<&Path> {
        match identify(&self.real_path) {
            Ok(found) if found.number == self.number => Ok(&self.real_path),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::other("the directory was moved or replaced while it was open")),
        }
    }
}

impl HeldFs {
    /// The real path of a held directory or of a file in one. Any other path stays as it is.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let held = |path: &Path| self.0.iter().rfind(|held| held.opened_by == path);
        match (held(path), path.parent().and_then(held).zip(path.file_name())) {
            (Some(directory), _) => Ok(directory.checked_path()?.into()),
            (None, Some((directory, name))) => Ok(directory.checked_path()?.join(name)),
            (None, None) => Ok(path.into()),
        }
    }
}

/// The time of birth is left out, since NTFS hands it on to the next file of the same name.
fn identify(path: &Path) -> io::Result<Identity> {
    let id = windows::identify(path)?;
    Ok(Identity { number: id.index ^ u64::from(id.volume) << 32, has_other_names: id.links > 1 })
}

impl FileSystem for HeldFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        RealFs.create(&self.resolve(path)?)
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        RealFs.reopen(&self.resolve(path)?)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        RealFs.open(&self.resolve(path)?)
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        RealFs.map(&self.resolve(path)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        RealFs.rename(&self.resolve(from)?, &self.resolve(to)?)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        RealFs.hard_link(&self.resolve(from)?, &self.resolve(to)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        RealFs.remove(&self.resolve(path)?)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        RealFs.create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        RealFs.list(&self.resolve(path)?)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        RealFs.sync_dir(&self.resolve(path)?)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        RealFs.lock(&self.resolve(path)?)
    }

    fn is_locked(&self, path: &Path) -> io::Result<bool> {
        RealFs.is_locked(&self.resolve(path)?)
    }

    fn modified(&self, path: &Path) -> Option<SystemTime> {
        RealFs.modified(&self.resolve(path).ok()?)
    }

    fn hold_dir(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        // The drivers of some RAM disks cannot tell a real path.
        let real_path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if !real_path.metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let (mut holding, number) = (self.clone(), identify(&real_path)?.number);
        holding.0.push(Held { opened_by: path.into(), real_path, number });
        Ok(Some(Arc::new(holding)))
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        identify(&self.resolve(path)?)
    }

    fn free_bytes(&self, path: &Path) -> Option<u64> {
        windows::free_bytes(&self.resolve(path).ok()?)
    }
}
