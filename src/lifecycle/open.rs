//! Opening and closing: the lock, recovery, and following another process's writes.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::background;
use crate::clock::Clock;
use crate::compaction::flush;
use crate::directory::{Access, Directory, LOCK, LOG, MANIFEST};
use crate::error::{Error, IoContext, Result};
use crate::store::Store;
use crate::store::commit::WriteLock;
use crate::store::settings::Settings;
use crate::version::Catalog;
use crate::version::manifest::Manifest;
use crate::write::replay::{ReplayedLog, replay};

/// An open store. Every handle that users hold shares one, and dropping the last closes it.
pub(crate) struct OpenStore {
    store: Arc<Store>,
    running: Mutex<Option<Running>>,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    _lock: Box<dyn Send + Sync>,
}

impl std::ops::Deref for OpenStore {
    type Target = Store;

    #[inline]
    fn deref(&self) -> &Store {
        &self.store
    }
}

impl OpenStore {
    pub fn open(
        path: &Path,
        access: Access,
        settings: Settings,
        clock: Arc<dyn Clock>,
        create: bool,
    ) -> Result<Self> {
        // The process may change its directory while the store is open.
        let path = std::path::absolute(path).doing("resolve", path)?;
        let directory = Directory::new(&path, access, settings.table_memory_bytes);
        let store = Store::new(directory, settings, clock);
        if store.directory.access.read_only {
            store.work.refuse(Error::ReadOnly);
            store.catch_up()?;
            return Ok(Self { store, running: Mutex::new(None) });
        }
        let lock = lock(&store.directory, create)?;
        store.recover()?;
        let opened =
            Self { store, running: Mutex::new(Some(Running { threads: Vec::new(), _lock: lock })) };
        background::start(
            &opened.store,
            &mut opened.running.lock().as_mut().expect("it was just set").threads,
        )?;
        Ok(opened)
    }

    /// Makes every write durable, ends the threads and frees the lock. A second call does nothing.
    pub fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        self.work.refuse(Error::Closed);
        let mut result = Ok(());
        if let Some(running) = running.as_mut() {
            self.work.set_cancelled(true);
            running.threads.drain(..).for_each(|thread| drop(thread.join()));
            result = self.seal();
        }
        *self.catalog.lock() = None;
        self.spaces().iter().for_each(|space| space.end(Error::Closed));
        self.directory.release();
        *running = None;
        result.and(self.work.take_unreported().map_or(Ok(()), Err))
    }
}

impl Drop for OpenStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "the store did not close cleanly");
        }
    }
}

/// Takes the lock, and makes sure that there is a manifest.
fn lock(directory: &Directory, create: bool) -> Result<Box<dyn Send + Sync>> {
    let is_there =
        directory.names()?.is_some_and(|names| names.iter().any(|name| name == MANIFEST));
    if !is_there && create {
        directory.create_all()?;
    } else if !is_there {
        Manifest::read_existing(directory)?;
    }
    let path = directory.path.join(LOCK);
    let lock = match directory.fs().lock(&path) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(Error::Locked { path }),
        locked => locked.doing("lock", &path)?,
    };
    if !is_there && Manifest::read(directory)?.is_none() {
        Manifest { next_file_number: 1, ..Default::default() }.write(directory)?;
    }
    Ok(lock)
}

impl Store {
    /// Reads the store as it is on disk, and shows it to readers. Changes no file.
    fn load(&self, manifest: &Manifest) -> Result<Vec<ReplayedLog>> {
        let mut current = self.catalog.lock();
        let current = current.as_mut().ok_or(Error::Closed)?;
        let logs = replay(&self.directory, manifest, self.settings.memtable_bytes)?;
        let mut catalog = Catalog::open(&self.directory, manifest, current)?;
        let resident_bytes = catalog.fit_in_memory(self.settings.table_memory_bytes)?;
        let last_seq = logs.last().map_or(catalog.flushed_seq, |log| log.generation.last_seq);
        let floor_seq =
            if self.directory.access.read_only { last_seq } else { catalog.flushed_seq };
        self.clock.at_least(manifest.time_ms);
        self.install(&catalog, resident_bytes, |id, _| {
            (
                logs.iter().rev().filter_map(|log| log.generation.memtable(id).cloned()).collect(),
                floor_seq,
            )
        });
        self.sequences.settle(last_seq);
        *current = catalog;
        Ok(logs)
    }

    /// Brings a read-only store up to what its writer has logged.
    pub fn catch_up(&self) -> Result<()> {
        let _one_at_a_time = self.writer.lock();
        beside_writer(&self.directory, |manifest| self.load(manifest).map(drop))
    }

    fn recover(&self) -> Result<()> {
        let directory = &self.directory;
        let manifest = Manifest::read_existing(directory)?;
        let logs = self.load(&manifest)?;
        // All is readable, so now files may change. The last process may have died between renaming
        // the manifest and syncing its name, and nothing may be removed on the word of such a one.
        directory.sync()?;
        directory.use_numbers_from(manifest.next_file_number);
        let mut listed: HashSet<_> =
            manifest.logs.iter().map(|log| directory.file_path(log.number, LOG)).collect();
        listed.extend(
            self.catalog.lock().iter().flat_map(Catalog::tables).map(|table| table.name.path()),
        );
        for (number, path) in
            directory.numbered_files()?.into_iter().filter(|file| !listed.contains(&file.1))
        {
            directory.use_numbers_from(number + 1);
            directory.discard(&path);
        }
        let mut lock = WriteLock::from_guard(self, self.writer.lock());
        for log in logs {
            lock.freeze();
            let (log, generation) = log.resume(directory)?;
            self.sequences.add_log(log.log.clone());
            lock.writer.active = Some((log, generation));
        }
        Ok(())
    }

    /// Leaves the files so that the next opening is quick, and takes any flaw in them for damage.
    fn seal(&self) -> Result<()> {
        let mut lock = WriteLock::from_guard(self, self.writer.lock());
        self.work.check_not_failed()?;
        self.work.set_cancelled(false);
        if lock
            .writer
            .active
            .as_ref()
            .is_some_and(|(_, active)| active.cost_bytes > self.settings.memtable_bytes / 16)
        {
            lock.freeze();
        }
        let mut flushed = Ok(());
        while flushed.is_ok()
            && let Some(generation) = self.work.oldest_frozen()
        {
            flushed = flush::flush(self, &generation);
            self.work.finish_flush();
        }
        self.work.set_cancelled(true);
        // The manifest also holds the time, so that what has expired stays so if the clock runs back.
        let mut has_expiry = false;
        if let Some((mut log, active)) = lock.writer.active.take() {
            has_expiry = active.members().any(|(_, member)| member.expiring > 0);
            // The writes are synced even if the zeros after them cannot be cut off.
            flushed = flushed.and(log.trim());
        }
        self.sync_through(self.sequences.logged())?;
        let is_outdated = |catalog: &Catalog| {
            catalog.durable_seq < self.sequences.durable()
                || catalog.tables().any(|each| each.table.properties().expiring > 0)
        };
        if has_expiry || self.catalog.lock().as_ref().is_some_and(is_outdated) {
            self.publish(|_| Ok(()))?;
        }
        flushed
    }
}

/// Runs `read` on the files that the manifest lists, while another process may be replacing them.
///
/// A file may be gone, or a log may be read just before and just after the writer fills a stretch of
/// it. So damage counts only if it is met twice in the same place, under a manifest that stays.
pub(crate) fn beside_writer<R>(
    directory: &Directory,
    mut read: impl FnMut(&Manifest) -> Result<R>,
) -> Result<R> {
    let mut last_damage = None;
    loop {
        let manifest = Manifest::read_existing(directory)?;
        let result = read(&manifest);
        let Err(Error::Damaged { path, offset, .. }) = &result else { return result };
        let damage = Some((path.clone(), *offset));
        if damage == last_damage
            && Manifest::read_existing(directory)?.encode() == manifest.encode()
        {
            return result;
        }
        last_damage = damage;
    }
}
