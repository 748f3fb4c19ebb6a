//! Writes that go into a map of the log, and a disk that hands out such maps.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use skipstone::Durability;
use skipstone::fs::{FileSystem, Identity, Source, WritableFile, WritableMap};

use super::Simulation;

impl Simulation {
    /// A log is mapped once it has gone 64 KiB without a sync.
    pub(super) fn write_into_a_map(&mut self) {
        self.reopen_with_room(true);
        self.step(self.latest(), false, |db| {
            let (mut batch, keyspace) = (db.batch(), db.existing_keyspace("a")?);
            batch.insert(&keyspace, "large", [1; 64 << 10]);
            batch.remove(&keyspace, "large");
            batch.set_durability(Durability::Buffered);
            batch.commit()
        });
        for is_synced in [false, false, false, false, true, false] {
            self.commit_as(is_synced);
        }
        self.reopen_with_room(false);
    }
}

/// A file system or a file that can be mapped for writing, and that counts the writes into maps.
pub(super) struct Mappable<T: ?Sized> {
    pub inner: Arc<T>,
    pub writes: Arc<AtomicUsize>,
}

impl<T: ?Sized> Mappable<T> {
    fn wrap<U: ?Sized>(&self, inner: Arc<U>) -> Mappable<U> {
        Mappable { inner, writes: self.writes.clone() }
    }
}

impl FileSystem for Mappable<dyn FileSystem> {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.wrap::<dyn WritableFile>(self.inner.create(path)?.into())))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.wrap::<dyn WritableFile>(self.inner.reopen(path)?.into())))
    }

    fn hold_dir(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        Ok(self.inner.hold_dir(path)?.map(|held| Arc::new(self.wrap(held)) as _))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        self.inner.open(path)
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        self.inner.map(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.inner.rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.inner.hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.inner.remove(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.inner.create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.inner.list(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.inner.sync_dir(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.inner.lock(path)
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        self.inner.identify(path)
    }
}

impl WritableFile for Mappable<dyn WritableFile> {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.inner.write_at(bytes, offset)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.inner.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }

    fn map_written(&self, range: Range<u64>) -> Option<Box<dyn WritableMap>> {
        Some(Box::new(Map { file: self.wrap(self.inner.clone()), range }))
    }
}

struct Map {
    file: Mappable<dyn WritableFile>,
    range: Range<u64>,
}

impl WritableMap for Map {
    fn write_at(&mut self, bytes: &[u8], offset: u64) {
        assert!(self.range.start <= offset && offset + bytes.len() as u64 <= self.range.end);
        self.file.writes.fetch_add(1, Relaxed);
        // A copy into memory cannot fail, so the saboteur gets only its power cuts.
        while self.file.write_at(bytes, offset).is_err() {}
    }
}
