//! Whether the store takes writes, and the background failures that callers have yet to hear of.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Health {
    state: Mutex<State>,
    /// Whether `state` holds any error, so that a write need not take the lock to find none.
    has_error: AtomicBool,
    is_cancelled: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Why users may not write: the store is closed or read-only.
    refusal: Option<Error>,
    /// Why the manifest and the log must not be written again.
    fatal: Option<Error>,
    /// A background failure that no caller has been told of.
    unreported: Option<Error>,
    /// How many failures there have been, and the last with its time.
    failures: (u64, Option<(Error, u64)>),
}

impl Health {
    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *self.state.lock();
        let result = change(state);
        let has_error =
            state.refusal.is_some() || state.fatal.is_some() || state.unreported.is_some();
        self.has_error.store(has_error, Relaxed);
        result
    }

    /// Fails if users may not write. It also fails once for a background failure.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if !self.has_error.load(Relaxed) {
            return Ok(());
        }
        let first = |state: &mut State| {
            state.refusal.clone().or(state.fatal.clone()).or_else(|| state.unreported.take())
        };
        self.update(first).map_or(Ok(()), Err)
    }

    /// Fails if not even the store itself may write.
    pub fn check_not_failed(&self) -> Result<()> {
        self.state.lock().fatal.clone().map_or(Ok(()), Err)
    }

    /// Whether the background threads should end.
    pub fn is_stopped(&self) -> bool {
        let state = self.state.lock();
        state.refusal.is_some() || state.fatal.is_some()
    }

    /// Fails while the store is closing, so that a long rewrite gives up.
    pub fn check_not_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    pub fn set_cancelled(&self, is_cancelled: bool) {
        self.is_cancelled.store(is_cancelled, Relaxed);
    }

    pub fn take_unreported(&self) -> Option<Error> {
        self.update(|state| state.unreported.take())
    }

    /// How many failures have been reported, and the last with its time in milliseconds.
    pub fn failures(&self) -> (u64, Option<(Error, u64)>) {
        self.state.lock().failures.clone()
    }

    pub(super) fn refuse(&self, reason: Error) {
        self.update(|state| state.refusal = Some(reason));
    }

    /// A shortage, such as a full disk, is not kept: it may be over by the next call, which should
    /// then succeed. The calls that wait for the work [try it again](super::retry) instead.
    pub(super) fn report(&self, error: Error, time_ms: u64) {
        tracing::error!(%error, "the store met a failure");
        self.update(|state| {
            state.failures = (state.failures.0 + 1, Some((error.clone(), time_ms)))
        });
        self.update(|state| match error {
            Error::NeedsReopen(_) => _ = state.fatal.get_or_insert(error),
            _ if error.is_shortage() => {}
            _ => _ = state.unreported.get_or_insert(error),
        });
    }
}
