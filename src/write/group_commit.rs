//! Group commit: writers that wait at the same time share one sync of the write-ahead log.
//!
//! The first to arrive becomes the leader, and syncs everything that has been logged so far. The
//! others wait for it, and one of those that it did not cover leads the next sync.
//!
//! Left at that, busy writers would split into two groups that take turns, each waiting through the
//! other's sync. So a leader first gives those that the last sync released a moment to come back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::wal::LogFile;
use crate::counters::Histogram;
use crate::error::{Error, Result};
use crate::store::sequences::Sequences;
use crate::sync::{Condvar, Mutex, MutexGuard};

/// A leader waits for other writers for half as long as the last sync took, and at most this long.
/// The model checker has no clock.
const MAX_GATHERING: Duration =
    if cfg!(loom) { Duration::ZERO } else { Duration::from_micros(100) };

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
    /// The writers that have come since the last sync began.
    arrivals: usize,
    /// How many were waiting when the last sync ended, and how long it took.
    last_sync: (usize, Duration),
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
        state.arrivals += usize::from(sequences.durable() < seq);
        while sequences.durable() < seq {
            if let Some(error) = &state.failure {
                return Err(error.clone());
            }
            if state.has_leader {
                self.synced.wait(&mut state);
                continue;
            }
            state.has_leader = true;
            let group = gather(&mut state);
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
            let elapsed = started.elapsed();
            state.sync_times.add(elapsed);
            state.last_sync = (group + state.arrivals, elapsed);
            state.has_leader = false;
            self.synced.notify_all();
        }
        Ok(())
    }
}

/// Waits until as many writers have come as there were last time, or patience runs out, and returns
/// their number. A lone writer never waits.
fn gather(state: &mut MutexGuard<State>) -> usize {
    let (expected, patience) = (state.last_sync.0, MAX_GATHERING.min(state.last_sync.1 / 2));
    let started = Instant::now();
    while state.arrivals.max(1) < expected && started.elapsed() < patience {
        MutexGuard::unlocked(state, std::thread::yield_now);
    }
    std::mem::take(&mut state.arrivals)
}
