//! The partitions that may need a compaction, and which of them the threads may work on.
//!
//! A partition is queued whenever its tables change. A thread claims it, asks the picker, does the
//! slice that it says, and releases it. Several threads may work on one partition, each on its own slice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::health::Health;
use super::retry::Retry;
use super::wakeup::Wakeup;
use crate::error::{Error, Result};

/// Writers are slowed once a partition has more runs than this. That leaves room for two long merges,
/// one above the other, and the flushes above those.
pub(super) const SLOWDOWN_RUNS: usize = 20;
/// For each byte of tables that a program adds, it owes at most this many bytes of compaction.
const DEBT_FACTOR: u64 = 8;

/// A keyspace's ID and a partition's number.
pub(crate) type PartitionId = (u32, usize);

#[derive(Default)]
pub(crate) struct CompactionQueue {
    state: Mutex<State>,
    changed: Wakeup,
    excess_runs: AtomicUsize,
    /// One more than the sequence number at which the writes were last seen to have stopped.
    idle_seq: AtomicU64,
    has_added_tables: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Longest waiting first.
    queue: VecDeque<PartitionId>,
    is_queued: BTreeSet<PartitionId>,
    /// A partition is here once for each thread that works on it.
    claimed: Vec<PartitionId>,
    /// The partitions whose last compaction failed.
    retries: BTreeMap<PartitionId, Retry>,
    /// The keyspaces that a manual compaction or a reshard has to itself.
    reserved: BTreeSet<u32>,
    /// The keyspaces with a partition that is over [`SLOWDOWN_RUNS`], and by how much.
    excess_runs: BTreeMap<u32, usize>,
    /// The compaction that this program owes for the tables that it has added since none was due.
    debt_bytes: u64,
    is_paused: bool,
}

impl State {
    fn enqueue(&mut self, partitions: impl IntoIterator<Item = PartitionId>) {
        self.queue
            .extend(partitions.into_iter().filter(|&partition| self.is_queued.insert(partition)));
    }

    fn may_claim(&self, partition: &PartitionId) -> bool {
        !self.is_paused
            && !self.reserved.contains(&partition.0)
            && self.retries.get(partition).is_none_or(Retry::is_due)
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.claimed.is_empty()
    }

    fn claim(&mut self) -> Option<PartitionId> {
        let at = self.queue.iter().position(|partition| self.may_claim(partition))?;
        let partition = self.queue.remove(at)?;
        self.is_queued.remove(&partition);
        self.claimed.push(partition);
        self.retries.entry(partition).and_modify(Retry::begin);
        Some(partition)
    }
}

impl CompactionQueue {
    /// Changes the state, and wakes all who wait.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock();
        change(state);
        let is_compacted = |id: &u32| !state.is_paused && !state.reserved.contains(id);
        let excess =
            state.excess_runs.iter().filter(|(id, _)| is_compacted(id)).map(|(_, &runs)| runs);
        self.excess_runs.store(excess.max().unwrap_or(0), Relaxed);
        self.changed.notify_all();
    }

    pub fn enqueue(&self, partitions: impl IntoIterator<Item = PartitionId>) {
        self.update(|state| state.enqueue(partitions));
    }

    pub(super) fn note_edit(&self, changed: Vec<PartitionId>, excess_runs: Vec<(u32, usize)>) {
        self.update(|state| {
            state.enqueue(changed);
            for (id, runs) in excess_runs {
                match runs {
                    0 => state.excess_runs.remove(&id),
                    _ => state.excess_runs.insert(id, runs),
                };
            }
        });
    }

    /// How far the worst partition that compaction is free to work on is over [`SLOWDOWN_RUNS`].
    #[inline]
    pub fn excess_runs(&self) -> usize {
        self.excess_runs.load(Relaxed)
    }

    /// Notes that the writes have stopped at `seq`. Until the next, less garbage is put up with.
    pub fn set_idle_at(&self, seq: u64) {
        self.idle_seq.store(seq + 1, Relaxed);
    }

    pub fn is_idle_at(&self, seq: u64) -> bool {
        self.idle_seq.load(Relaxed) == seq + 1
    }

    /// Notes a flush or a load that is about to be published.
    pub fn note_adding(&self) {
        self.has_added_tables.store(true, Relaxed);
    }

    /// Notes that it has been, with tables of this size. One of range tombstones alone has none.
    pub fn note_added(&self, bytes: u64) {
        let state = &mut self.state.lock();
        if !state.is_idle() {
            state.debt_bytes += DEBT_FACTOR * bytes.max(1);
        }
    }

    pub fn note_rewritten(&self, bytes: u64) {
        let debt_bytes = &mut self.state.lock().debt_bytes;
        *debt_bytes = debt_bytes.saturating_sub(bytes);
    }

    pub fn has_added_tables(&self) -> bool {
        self.has_added_tables.load(Relaxed)
    }

    /// Whether this program has yet to do its share of the compaction that is due.
    pub fn has_debt(&self) -> bool {
        self.state.lock().debt_bytes > 0
    }

    /// Waits for a partition to look at, and claims it. `None` means that the store has stopped.
    pub fn claim(&self, health: &Health) -> Option<PartitionId> {
        let mut state = self.state.lock();
        while !health.is_stopped() {
            if let Some(partition) = state.claim() {
                return Some(partition);
            }
            self.changed.wait(&mut state);
        }
        None
    }

    /// Claims a partition if one is waiting, even though the store has stopped.
    pub fn try_claim(&self) -> Option<PartitionId> {
        self.state.lock().claim()
    }

    /// Ends a claim, and notes whether a slice was done, or how it failed.
    pub fn release(&self, partition: PartitionId, result: Result<bool>) {
        self.update(|state| {
            let at = state.claimed.iter().position(|&each| each == partition);
            state.claimed.swap_remove(at.expect("it was claimed"));
            match result {
                Ok(true) => {
                    state.retries.remove(&partition);
                    state.enqueue([partition]);
                }
                // Another thread's slice may yet fail, or may just have.
                Ok(false)
                    if state.claimed.contains(&partition)
                        || state.is_queued.contains(&partition) => {}
                Ok(false) => _ = state.retries.remove(&partition),
                // The closing thread may yet take it up.
                Err(Error::Closed) => state.enqueue([partition]),
                Err(error) => {
                    state.retries.entry(partition).or_default().note_failure(error);
                    state.enqueue([partition]);
                }
            }
            if state.is_idle() {
                state.debt_bytes = 0;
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
                if retry.retry_now(had_retried)? {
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
