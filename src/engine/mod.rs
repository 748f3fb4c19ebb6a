//! A running store: [opening](open) it, its background [threads], and closing it.
//!
//! A read-only store has no threads, and [follows](follow) a writer in another process instead.

pub(crate) mod follow;
#[cfg(all(test, loom))]
mod interleavings;
mod keyspaces;
mod open;
pub(crate) mod snapshot;
mod threads;
mod unlisted;

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use self::follow::Follower;
pub(crate) use self::open::Opening;
use crate::compaction::flush::flush;
use crate::error::{Error, Result};
use crate::ids::StoreId;
use crate::store::Store;
use crate::write::commit::Writer;

/// An open store. All the handles that users hold share one, and dropping the last closes it.
pub(crate) struct Engine {
    pub store: Arc<Store>,
    pub writer: Arc<Writer>,
    /// `None` unless the store is read-only.
    follower: Option<Follower>,
    /// `None` if the store is read-only or closed.
    running: Mutex<Option<Running>>,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    _lock: Box<dyn Send + Sync>,
}

impl Engine {
    /// Brings a read-only store up to what its writer has logged.
    pub fn catch_up(&self) -> Result<()> {
        self.follower.as_ref().map_or(Ok(()), |follower| follower.catch_up(&self.store))
    }

    /// The store's ID, unless it is of format 1, and the number of the last edit that it has seen.
    pub fn stamp(&self) -> Result<(Option<StoreId>, u64)> {
        match &self.follower {
            Some(follower) => Ok(follower.stamp()),
            None => self.store.stamp().map(|(store_id, edit_number)| (Some(store_id), edit_number)),
        }
    }

    /// Makes every write durable, ends the threads and frees the lock. A second call does nothing.
    pub fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        self.store.refuse_writes(Error::Closed);
        let mut result = Ok(());
        if let Some(running) = running.as_mut() {
            self.store.health.set_cancelled(true);
            running.threads.drain(..).for_each(|thread| drop(thread.join()));
            result = self.finish_writing();
        }
        self.store.end();
        *running = None;
        result.and(self.store.health.take_unreported().map_or(Ok(()), Err))
    }

    /// Leaves the files so that the next opening is quick, and takes any flaw in them for damage.
    fn finish_writing(&self) -> Result<()> {
        let (store, mut lock) = (&*self.store, self.writer.lock_unchecked());
        store.health.check_not_failed()?;
        // A short log is quicker to replay than to flush, and leaves no small tables.
        if lock.active().is_some_and(|set| set.used_bytes > store.budget.memtable_bytes / 16) {
            lock.freeze();
        }
        store.health.set_cancelled(false);
        let mut flushed = Ok(());
        while flushed.is_ok()
            && let Some(set) = store.flushes.oldest()
        {
            flushed = flush(&self.writer, &set);
            store.flushes.finish(flushed.clone());
        }
        store.health.set_cancelled(true);

        let has_expiring = lock.active().is_some_and(|set| set.has_expiring());
        // The writes are synced even if a flush failed, or the zeros after them cannot be cut off.
        let tidied = flushed.and(lock.close_log());
        self.writer.sync()?;
        store.health.check_not_failed()?;
        store.record_close(has_expiring).and(tidied)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "the store did not close cleanly");
        }
    }
}
