//! The frozen memtable sets, which take no more writes and wait for the flush thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::health::Health;
use super::retry::Retry;
use super::wakeup::Wakeup;
use crate::error::Result;
use crate::memtable::MemtableSet;

#[derive(Default)]
pub(crate) struct FlushQueue {
    state: Mutex<State>,
    changed: Wakeup,
    flushing: Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Oldest first. A set stays here until its flush is published.
    frozen: VecDeque<Arc<MemtableSet>>,
    retry: Retry,
}

impl FlushQueue {
    pub fn push(&self, set: MemtableSet) {
        self.state.lock().frozen.push_back(Arc::new(set));
        self.changed.notify_all();
    }

    pub fn frozen_count(&self) -> usize {
        self.state.lock().frozen.len()
    }

    pub fn oldest(&self) -> Option<Arc<MemtableSet>> {
        self.state.lock().frozen.front().cloned()
    }

    /// Waits for a set to flush. It gives up at `deadline`, or when the store stops.
    pub fn next(&self, health: &Health, deadline: Instant) -> Option<Arc<MemtableSet>> {
        let mut state = self.state.lock();
        while !health.is_stopped() && Instant::now() < deadline {
            if let Some(set) = state.frozen.front().filter(|_| state.retry.is_due()).cloned() {
                state.retry.begin();
                return Some(set);
            }
            self.changed.wait_until(&mut state, deadline);
        }
        None
    }

    /// Notes how the flush of the oldest set went.
    pub fn finish(&self, result: Result<()>) {
        let mut state = self.state.lock();
        match result {
            Ok(()) => (_, state.retry) = (state.frozen.pop_front(), Retry::default()),
            Err(error) => state.retry.note_failure(error),
        }
        self.changed.notify_all();
    }

    /// A flush holds this, so that no reshard changes the routing under it. The last step of a reshard
    /// holds it too, so that no flush adds a run.
    pub fn lock_against_reshard(&self) -> impl Sized {
        self.flushing.lock()
    }

    /// Returns once at most `count` sets are frozen.
    pub fn wait_for_at_most(&self, count: usize, health: &Health) -> Result<()> {
        self.wait(health, |frozen| frozen.len() <= count)
    }

    /// Returns once the writes up to `seq`, which must all be frozen, are in tables.
    pub fn wait_through(&self, seq: u64, health: &Health) -> Result<()> {
        self.wait(health, |frozen| frozen.front().is_none_or(|oldest| oldest.last_seq > seq))
    }

    fn wait(
        &self,
        health: &Health,
        is_done: impl Fn(&VecDeque<Arc<MemtableSet>>) -> bool,
    ) -> Result<()> {
        let (mut state, mut has_retried) = (self.state.lock(), false);
        loop {
            health.check()?;
            if is_done(&state.frozen) {
                return Ok(());
            }
            if state.retry.retry_now(has_retried)? {
                has_retried = true;
                self.changed.notify_all();
            }
            self.changed.wait(&mut state);
        }
    }

    /// Has all who wait look at the store's health again.
    pub(super) fn wake(&self) {
        let _state = self.state.lock();
        self.changed.notify_all();
    }
}
