//! A running store: [opening](open) it, its background [threads], and closing it.
//!
//! A read-only store has no threads, and [follows](follow) a writer in another process instead.

pub(crate) mod follow;
#[cfg(all(test, loom))]
mod interleavings;
mod keyspaces;
mod open;
mod reclaim;
pub(crate) mod snapshot;
mod threads;
pub(crate) mod unlisted;

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use self::follow::Follower;
pub(crate) use self::open::Opening;
use crate::compaction::flush::flush;
use crate::compaction::live_keys::LiveKeys;
use crate::error::{Error, Result};
use crate::ids::StoreId;
use crate::metrics::collect::Collector;
use crate::metrics::post::Poster;
use crate::store::Store;
use crate::write::commit::Writer;

/// An open store. All the handles that users hold share one, and dropping the last closes it.
pub(crate) struct Engine {
    pub store: Arc<Store>,
    pub writer: Arc<Writer>,
    pub metrics: Arc<Collector>,
    /// `None` unless the store is read-only.
    follower: Option<Follower>,
    /// `None` if the store is read-only or closed.
    running: Mutex<Option<Running>>,
    live_keys: LiveKeys,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    poster: Option<Poster>,
    opened_at_seq: u64,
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
            // A program that owes compaction lets the slices that are running end.
            self.store.health.set_cancelled(!self.store.compactions.has_debt());
            running.threads.drain(..).for_each(|thread| drop(thread.join()));
            result = self.finish_writing(running.opened_at_seq);
            self.store.health.set_cancelled(true);
            running.poster = None;
            self.metrics.note_damage();
        }
        self.store.end();
        *running = None;
        result.and(self.store.health.take_unreported().map_or(Ok(()), Err))
    }

    /// Flushes a large memtable, syncs the log, does any compaction that is owed and records a clean
    /// close. The next opening then reports a bad log record as damage, and not as a crash.
    fn finish_writing(&self, opened_at_seq: u64) -> Result<()> {
        let (store, mut lock) = (&*self.store, self.writer.lock_unchecked());
        store.health.check_not_failed()?;
        // A short log is quicker to replay than to flush, and leaves no small tables.
        let is_long =
            lock.active().is_some_and(|set| set.used_bytes > store.budget.memtable_bytes / 16);
        let has_written = store.sequences.logged() > opened_at_seq;
        if is_long || (has_written && reclaim::Unflushed::of(store, &lock).is_worth_a_flush(store))
        {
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

        let has_expiring = lock.active().is_some_and(|set| set.has_expiring());
        // The writes are synced even if a flush failed, or the zeros after them cannot be cut off.
        let tidied = flushed.and(lock.close_log());
        self.writer.sync()?;
        threads::pay_debt(store);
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
