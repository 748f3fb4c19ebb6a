//! Group commit: writers that wait at the same time share one sync of the write-ahead log.
//!
//! The first to arrive becomes the leader, and syncs everything that has been logged so far. The
//! others wait for it, and one of those that it did not cover leads the next sync.

use std::sync::Arc;
use std::time::Instant;

use super::wal::LogFile;
use crate::counters::Histogram;
use crate::error::{Error, Result};
use crate::store::sequences::Sequences;
use crate::sync::{Condvar, Mutex, MutexGuard};

#[derive(Default)]
pub(crate) struct GroupCommit {
    state: Mutex<State>,
    synced: Condvar,
}

#[derive(Default)]
struct State {
    /// The logs that may hold unsynced writes, oldest first.
    logs: Vec<Arc<LogFile>>,
    has_leader: bool,
    failure: Option<Error>,
    sync_times: Histogram,
}

impl GroupCommit {
    pub fn add_log(&self, log: Arc<LogFile>) {
        self.state.lock().logs.push(log);
    }

    pub fn sync_times(&self) -> Histogram {
        self.state.lock().sync_times
    }

    /// Forgets the logs up to `number`, whose writes are now in tables.
    pub fn retire_logs(&self, number: u64) {
        let retired: Vec<_> =
            self.state.lock().logs.extract_if(.., |log| log.id.number <= number).collect();
        // Closing a removed file frees its pages, which is too slow to do under the lock.
        drop(retired);
    }

    /// Returns once the writes up to `seq` are durable and visible.
    pub fn sync_through(&self, seq: u64, sequences: &Sequences) -> Result<()> {
        let mut state = self.state.lock();
        while sequences.durable() < seq {
            if let Some(error) = &state.failure {
                return Err(error.clone());
            }
            if state.has_leader {
                self.synced.wait(&mut state);
                continue;
            }
            state.has_leader = true;
            let (target, logs) = (sequences.logged(), state.logs.clone());
            let newest = logs.last().map_or(0, |log| log.id.number);
            let started = Instant::now();
            match MutexGuard::unlocked(&mut state, move || {
                logs.iter().try_for_each(|log| log.sync())
            }) {
                Ok(()) => {
                    state.logs.retain(|log| log.id.number >= newest);
                    sequences.set_durable(target);
                }
                Err(error) => state.failure = Some(error),
            }
            state.sync_times.add(started.elapsed());
            state.has_leader = false;
            self.synced.notify_all();
        }
        Ok(())
    }
}
