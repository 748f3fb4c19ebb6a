//! The to-do list of the background threads, and the failures that they leave for callers.
//!
//! A failed flush or compaction changes nothing. Its error waits here for the next call that
//! writes, flushes or waits, and once that call has it the work is tried again.
//!
//! A full disk is a state and not an event, and news of it is stale once the user has made room. So
//! it fails only the calls that wait for the work, and only after a fresh try.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::settings::MAX_RUNS;
use crate::error::{Error, Result};
use crate::write::generation::Generation;

/// Writers are slowed once a partition has more runs than this.
const SLOWDOWN_RUNS: usize = 2 * MAX_RUNS;

/// A keyspace's ID and a partition's number.
pub(crate) type PartitionId = (u32, usize);

#[derive(Default)]
pub(crate) struct Work {
    state: Mutex<State>,
    changed: Condvar,
    // What writers and rewrites need to know without taking the lock.
    needs_attention: AtomicBool,
    is_cancelled: AtomicBool,
    excess_runs: AtomicUsize,
    look_again_at_ms: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Oldest first. A generation stays here until its flush is published.
    frozen: VecDeque<Arc<Generation>>,
    /// The partitions that the picker has not seen as they are now, longest waiting first.
    due: VecDeque<PartitionId>,
    is_due: BTreeSet<PartitionId>,
    busy: BTreeSet<PartitionId>,
    /// The keyspaces that a manual compaction or a reshard has to itself.
    held: BTreeSet<u32>,
    most_runs: BTreeMap<u32, usize>,
    is_paused: bool,
    /// A background failure that no caller has been told of.
    failure: Option<Error>,
    /// Why the manifest and the log must not be written again.
    fatal: Option<Error>,
    /// Why users may not write: the store is closed or read-only.
    refusal: Option<Error>,
}

pub(crate) fn is_disk_full(error: &Error) -> bool {
    matches!(error.io_kind(), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

impl State {
    fn check(&mut self) -> Result<()> {
        let error = self.refusal.clone().or_else(|| self.fatal.clone());
        error.or_else(|| self.take_news()).map_or(Ok(()), Err)
    }

    fn take_news(&mut self) -> Option<Error> {
        self.failure.take_if(|error| !is_disk_full(error))
    }

    fn take_full_disk(&mut self) -> Option<Error> {
        self.failure.take_if(|error| is_disk_full(error))
    }

    fn is_stopped(&self) -> bool {
        self.refusal.is_some() || self.fatal.is_some()
    }

    fn mark_due(&mut self, partitions: impl IntoIterator<Item = PartitionId>) {
        self.due.extend(partitions.into_iter().filter(|&partition| self.is_due.insert(partition)));
    }
}

/// What the flush thread is to do next.
pub(crate) enum FlushTask {
    Flush(Arc<Generation>),
    Tick,
    Stop,
}

impl Work {
    /// Changes the state, and lets everyone know.
    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.announce(&state);
        result
    }

    fn announce(&self, state: &State) {
        let has_news = state.failure.as_ref().is_some_and(|error| !is_disk_full(error));
        self.needs_attention.store(has_news || state.is_stopped(), Relaxed);
        let compacted =
            state.most_runs.iter().filter(|(id, _)| !state.is_paused && !state.held.contains(id));
        let most_runs = compacted.map(|(_, &runs)| runs).max().unwrap_or(0);
        self.excess_runs.store(most_runs.saturating_sub(SLOWDOWN_RUNS), Relaxed);
        self.changed.notify_all();
    }

    /// Waits until `is_done`, or fails with whatever keeps that from happening.
    fn wait_until(&self, is_done: impl Fn(&State) -> bool) -> Result<MutexGuard<'_, State>> {
        let (mut state, mut has_retried) = (self.state.lock(), false);
        loop {
            state.check().inspect_err(|_| self.announce(&state))?;
            if is_done(&state) {
                return Ok(state);
            }
            if let Some(error) = state.take_full_disk() {
                self.announce(&state);
                if std::mem::replace(&mut has_retried, true) {
                    return Err(error);
                }
            }
            self.changed.wait(&mut state);
        }
    }

    /// Fails if users may not write, or with a background failure that is still to be reported.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.needs_attention.load(Relaxed) { self.update(State::check) } else { Ok(()) }
    }

    pub fn check_not_failed(&self) -> Result<()> {
        self.state.lock().fatal.clone().map_or(Ok(()), Err)
    }

    /// Fails while the store is closing, so that a long rewrite gives up.
    pub fn check_not_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    pub fn set_cancelled(&self, is_cancelled: bool) {
        self.is_cancelled.store(is_cancelled, Relaxed);
    }

    /// Stops the background threads and refuses writes.
    pub fn refuse(&self, reason: Error) {
        self.update(|state| state.refusal = Some(reason));
    }

    /// A background failure that no caller has been told of.
    pub fn take_unreported(&self) -> Option<Error> {
        self.update(State::take_news)
    }

    /// Lets the work that a full disk stopped be tried again.
    pub fn retry_on_full_disk(&self) {
        self.update(State::take_full_disk);
    }

    pub fn fail(&self, error: Error) {
        tracing::error!(%error, "the store met a failure");
        self.update(|state| {
            if matches!(error, Error::NeedsReopen(_)) {
                state.fatal.get_or_insert(error);
            } else {
                state.failure = state.take_news().or(Some(error));
            }
        });
    }

    #[inline]
    pub fn excess_runs(&self) -> usize {
        self.excess_runs.load(Relaxed)
    }

    pub fn queue_flush(&self, generation: Generation) {
        self.update(|state| state.frozen.push_back(Arc::new(generation)));
    }

    pub fn oldest_frozen(&self) -> Option<Arc<Generation>> {
        self.state.lock().frozen.front().cloned()
    }

    pub fn finish_flush(&self) {
        self.update(|state| state.frozen.pop_front());
    }

    pub fn wait_for_flushes(
        &self,
        is_done: impl Fn(&VecDeque<Arc<Generation>>) -> bool,
    ) -> Result<()> {
        self.wait_until(|state| is_done(&state.frozen)).map(drop)
    }

    pub fn next_flush_task(&self, tick_at: Instant) -> FlushTask {
        let mut state = self.state.lock();
        while !state.is_stopped() {
            if Instant::now() >= tick_at {
                return FlushTask::Tick;
            }
            if let Some(generation) = state.frozen.front().filter(|_| state.failure.is_none()) {
                return FlushTask::Flush(generation.clone());
            }
            self.changed.wait_until(&mut state, tick_at);
        }
        FlushTask::Stop
    }

    pub fn note_edit(&self, changed: Vec<PartitionId>, most_runs: BTreeMap<u32, usize>) {
        self.update(|state| {
            state.mark_due(changed);
            state.most_runs = most_runs;
        });
    }

    pub fn mark_due(&self, partitions: Vec<PartitionId>) {
        self.update(|state| state.mark_due(partitions));
    }

    /// Asks for every partition to be shown to the picker again, at this time of the store's clock.
    pub fn look_again_at(&self, time_ms: u64) {
        self.look_again_at_ms.fetch_min(time_ms, Relaxed);
    }

    pub fn is_time_to_look_again(&self, now_ms: u64) -> bool {
        self.look_again_at_ms
            .fetch_update(Relaxed, Relaxed, |at| (at <= now_ms).then_some(u64::MAX))
            .is_ok()
    }

    /// Waits for a partition to look at, and claims it. `None` means that the thread should end.
    pub fn claim_partition(&self) -> Option<PartitionId> {
        let mut state = self.state.lock();
        while !state.is_stopped() {
            let is_free = |partition: &PartitionId| {
                !state.busy.contains(partition) && !state.held.contains(&partition.0)
            };
            if !state.is_paused
                && state.failure.is_none()
                && let Some(at) = state.due.iter().position(is_free)
            {
                let partition = state.due.remove(at)?;
                state.is_due.remove(&partition);
                state.busy.insert(partition);
                return Some(partition);
            }
            self.changed.wait(&mut state);
        }
        None
    }

    pub fn release_partition(&self, partition: PartitionId) {
        self.update(|state| state.busy.remove(&partition));
    }

    /// Keeps background compaction out of a keyspace until the result is dropped.
    pub fn hold(&self, keyspace: u32) -> Result<Hold<'_>> {
        self.wait_until(|state| !state.held.contains(&keyspace))?.held.insert(keyspace);
        let hold = Hold(self, keyspace);
        self.announce(
            &*self
                .wait_until(|state| state.busy.iter().all(|partition| partition.0 != keyspace))?,
        );
        Ok(hold)
    }

    pub fn is_paused(&self) -> bool {
        self.state.lock().is_paused
    }

    /// Pausing returns once the compactions that were running have ended.
    pub fn set_paused(&self, is_paused: bool) {
        self.update(|state| state.is_paused = is_paused);
        self.changed
            .wait_while(&mut self.state.lock(), |state| state.is_paused && !state.busy.is_empty());
    }

    pub fn wait_until_idle(&self) -> Result<()> {
        self.wait_until(|state| {
            state.frozen.is_empty()
                && state.busy.is_empty()
                && (state.is_paused || state.due.is_empty())
        })
        .map(drop)
    }
}

pub(crate) struct Hold<'a>(&'a Work, u32);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.held.remove(&self.1));
    }
}
