//! Group commit: which writes are logged, durable and visible, and the sync that writers share.
//!
//! A writer that needs its batch durable either syncs the log itself, for everything logged so
//! far, or waits for the one that is doing so. Readers take no part: they only read `visible`.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::log::LogFile;
use crate::error::{Error, Result};
use crate::sync::{AtomicU64, Condvar, Mutex, MutexGuard};

/// Each number is the last of an unbroken series of writes.
#[derive(Default)]
pub(crate) struct Sequences {
    visible: CachePadded<AtomicU64>,
    /// In the log and in the memtables.
    logged: AtomicU64,
    durable: AtomicU64,
    syncing: Mutex<Syncing>,
    synced: Condvar,
}

#[derive(Default)]
struct Syncing {
    /// The logs that may hold unsynced writes, oldest first.
    logs: Vec<Arc<LogFile>>,
    has_leader: bool,
    failure: Option<Error>,
}

impl Sequences {
    #[inline]
    pub fn visible(&self) -> u64 {
        self.visible.load(Acquire)
    }

    #[inline]
    pub fn logged(&self) -> u64 {
        self.logged.load(Acquire)
    }

    #[inline]
    pub fn durable(&self) -> u64 {
        self.durable.load(Acquire)
    }

    /// Only the holder of the write lock calls this.
    #[inline]
    pub fn set_logged(&self, seq: u64) {
        self.logged.store(seq, Release);
    }

    /// Shows the batch from `first` to `last` without a sync. That fails while an earlier batch
    /// waits for its own, since writes become visible in order.
    #[inline]
    pub fn try_show(&self, first: u64, last: u64) -> bool {
        self.visible.compare_exchange(first - 1, last, Release, Relaxed).is_ok()
    }

    /// Notes that all writes up to `seq` are durable, and so may be seen.
    pub fn settle(&self, seq: u64) {
        self.logged.fetch_max(seq, AcqRel);
        self.note_durable(seq);
    }

    fn note_durable(&self, seq: u64) {
        self.visible.fetch_max(seq, AcqRel);
        self.durable.fetch_max(seq, AcqRel);
    }

    pub fn add_log(&self, log: Arc<LogFile>) {
        self.syncing.lock().logs.push(log);
    }

    /// Forgets the logs up to `number`, whose writes are now in tables.
    pub fn retire_logs(&self, number: u64) {
        let retired: Vec<_> =
            self.syncing.lock().logs.extract_if(.., |log| log.id.number <= number).collect();
        // Closing a removed file frees its pages, which is too slow to do under the lock.
        drop(retired);
    }

    /// Fails every sync from now on.
    pub fn fail(&self, error: Error) {
        self.syncing.lock().failure.get_or_insert(error);
    }

    /// Returns once the writes up to `seq` are durable and visible.
    pub fn sync_through(&self, seq: u64) -> Result<()> {
        let mut syncing = self.syncing.lock();
        while self.durable() < seq {
            if let Some(error) = &syncing.failure {
                return Err(error.clone());
            }
            if syncing.has_leader {
                self.synced.wait(&mut syncing);
                continue;
            }
            syncing.has_leader = true;
            let (target, logs) = (self.logged(), syncing.logs.clone());
            let newest = logs.last().map_or(0, |log| log.id.number);
            let result = MutexGuard::unlocked(&mut syncing, move || {
                logs.iter().try_for_each(|log| log.sync())
            });
            match result {
                Ok(()) => {
                    syncing.logs.retain(|log| log.id.number >= newest);
                    self.note_durable(target);
                }
                Err(error) => syncing.failure = Some(error),
            }
            syncing.has_leader = false;
            self.synced.notify_all();
        }
        Ok(())
    }
}
