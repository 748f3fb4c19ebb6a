//! The partitions that may need a compaction, and which of them the threads may work on.
//!
//! A partition is queued whenever its tables change. A thread claims it, asks the picker, does what
//! that says, and releases it. At most one compaction runs in a partition at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use super::health::Health;
use super::retry::Retry;
use crate::error::Result;

/// A keyspace's ID and a partition's number.
pub(crate) type PartitionId = (u32, usize);

#[derive(Default)]
pub(crate) struct CompactionQueue {
    state: Mutex<State>,
    changed: Condvar,
    most_runs: AtomicUsize,
    recheck_at_ms: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Longest waiting first.
    queue: VecDeque<PartitionId>,
    is_queued: BTreeSet<PartitionId>,
    claimed: BTreeSet<PartitionId>,
    /// The partitions whose last compaction failed.
    retries: BTreeMap<PartitionId, Retry>,
    /// The keyspaces that a manual compaction or a reshard has to itself.
    reserved: BTreeSet<u32>,
    /// For each keyspace, the most runs in any of its partitions.
    most_runs: BTreeMap<u32, usize>,
    is_paused: bool,
}

impl State {
    fn enqueue(&mut self, partitions: impl IntoIterator<Item = PartitionId>) {
        self.queue
            .extend(partitions.into_iter().filter(|&partition| self.is_queued.insert(partition)));
    }

    fn may_claim(&self, partition: &PartitionId) -> bool {
        !self.is_paused
            && !self.claimed.contains(partition)
            && !self.reserved.contains(&partition.0)
            && self.retries.get(partition).is_none_or(Retry::is_due)
    }
}

impl CompactionQueue {
    /// Changes the state, and wakes all who wait.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock();
        change(state);
        let is_compacted = |id: &u32| !state.is_paused && !state.reserved.contains(id);
        let most_runs =
            state.most_runs.iter().filter(|(id, _)| is_compacted(id)).map(|(_, &runs)| runs);
        self.most_runs.store(most_runs.max().unwrap_or(0), Relaxed);
        self.changed.notify_all();
    }

    pub fn enqueue(&self, partitions: Vec<PartitionId>) {
        self.update(|state| state.enqueue(partitions));
    }

    pub(super) fn note_edit(&self, changed: Vec<PartitionId>, most_runs: BTreeMap<u32, usize>) {
        self.update(|state| {
            state.enqueue(changed);
            state.most_runs = most_runs;
        });
    }

    /// The most runs in any partition that compaction is free to work on.
    #[inline]
    pub fn most_runs(&self) -> usize {
        self.most_runs.load(Relaxed)
    }

    /// Asks for all partitions to be queued again at this time of the store's clock, since expiry or
    /// the end of a snapshot can make work without an edit.
    pub fn recheck_at(&self, time_ms: u64) {
        self.recheck_at_ms.fetch_min(time_ms, Relaxed);
    }

    /// Whether that time has come. It says so once.
    pub fn take_recheck(&self, now_ms: u64) -> bool {
        self.recheck_at_ms
            .fetch_update(Relaxed, Relaxed, |at| (at <= now_ms).then_some(u64::MAX))
            .is_ok()
    }

    /// Waits for a partition to look at, and claims it. `None` means that the store has stopped.
    pub fn claim(&self, health: &Health) -> Option<PartitionId> {
        let mut state = self.state.lock();
        while !health.is_stopped() {
            if let Some(at) = state.queue.iter().position(|partition| state.may_claim(partition)) {
                let partition = state.queue.remove(at)?;
                state.is_queued.remove(&partition);
                state.claimed.insert(partition);
                return Some(partition);
            }
            self.changed.wait(&mut state);
        }
        None
    }

    /// Ends a claim, and notes how the compaction went.
    pub fn release(&self, partition: PartitionId, result: Result<()>) {
        self.update(|state| {
            state.claimed.remove(&partition);
            match result {
                Ok(()) => _ = state.retries.remove(&partition),
                Err(error) => {
                    state.retries.entry(partition).or_default().note_failure(error);
                    state.enqueue([partition]);
                }
            }
        });
    }

    /// Keeps background compaction out of a keyspace until the result is dropped.
    pub fn reserve(&self, keyspace: u32, health: &Health) -> Result<Reservation<'_>> {
        self.wait(health, |state| Ok(state.reserved.insert(keyspace)))?;
        let reservation = Reservation(self, keyspace);
        self.update(|_| {});
        self.wait(health, |state| {
            Ok(state.claimed.iter().all(|partition| partition.0 != keyspace))
        })?;
        Ok(reservation)
    }

    pub fn is_paused(&self) -> bool {
        self.state.lock().is_paused
    }

    /// Pausing returns once the compactions that were running have ended.
    pub fn set_paused(&self, is_paused: bool) {
        self.update(|state| state.is_paused = is_paused);
        self.changed.wait_while(&mut self.state.lock(), |state| {
            state.is_paused && !state.claimed.is_empty()
        });
    }

    /// Returns once no compaction is running, and none is queued unless compaction is paused.
    pub fn wait_until_idle(&self, health: &Health) -> Result<()> {
        let mut has_retried = false;
        let is_idle = |state: &mut State| {
            if state.claimed.is_empty() && (state.is_paused || state.queue.is_empty()) {
                return Ok(true);
            }
            let had_retried = has_retried;
            for retry in state.retries.values_mut() {
                if retry.hurry(had_retried)? {
                    has_retried = true;
                    self.changed.notify_all();
                }
            }
            Ok(false)
        };
        self.wait(health, is_idle)
    }

    fn wait(
        &self,
        health: &Health,
        mut is_done: impl FnMut(&mut State) -> Result<bool>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        loop {
            health.check()?;
            if is_done(&mut state)? {
                return Ok(());
            }
            self.changed.wait(&mut state);
        }
    }

    /// Has all who wait look again at the store's health, and at the retries that have come due.
    pub fn wake(&self) {
        let _state = self.state.lock();
        self.changed.notify_all();
    }
}

pub(crate) struct Reservation<'a>(&'a CompactionQueue, u32);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.update(|state| _ = state.reserved.remove(&self.1));
    }
}
