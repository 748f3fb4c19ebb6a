//! The condition variable that background threads sleep on.
//!
//! `parking_lot`'s own keeps its sleepers in one table for the whole process. A forked child inherits
//! that table without the threads in it, and then hangs if it opens a store of its own. So this one
//! sleeps on the standard library's, which keeps them in the kernel.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use parking_lot::MutexGuard;

/// As with any condition variable, a wait may also end for no reason.
#[derive(Default)]
pub(super) struct Wakeup {
    /// A sleeper takes this before it gives up its own lock, so no notice can fall in between.
    gate: Mutex<()>,
    condvar: Condvar,
}

impl Wakeup {
    pub fn notify_all(&self) {
        drop(self.gate.lock());
        self.condvar.notify_all();
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<T>) {
        let gate = self.gate.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard::unlocked(guard, || drop(self.condvar.wait(gate)));
    }

    pub fn wait_until<T>(&self, guard: &mut MutexGuard<T>, deadline: Instant) {
        let gate = self.gate.lock().unwrap_or_else(PoisonError::into_inner);
        let timeout = deadline.saturating_duration_since(Instant::now());
        MutexGuard::unlocked(guard, || drop(self.condvar.wait_timeout(gate, timeout)));
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<T>, mut holds: impl FnMut(&mut T) -> bool) {
        while holds(guard) {
            self.wait(guard);
        }
    }
}
