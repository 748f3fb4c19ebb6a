//! The time of day, which only expiry depends on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// Tells the store the time. Give one to [`Builder::clock`](crate::Builder::clock) to test expiry.
///
/// The store follows it, except that it waits out a step back of up to ten seconds, and counts a
/// date in 1970 on from the last real date that it saw, if it has seen one.
pub trait Clock: Send + Sync + 'static {
    /// Milliseconds since the Unix epoch.
    fn now_ms(&self) -> u64;
}

/// The operating system's clock, and the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    fn now_ms(&self) -> u64 {
        SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, millis)
    }
}

/// A clock that starts at the epoch and moves only when told. Clones show the same time.
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(millis(by), Relaxed);
    }

    /// Sets the clock, forward or back, to so long after the epoch.
    pub fn set(&self, since_epoch: Duration) {
        self.0.store(millis(since_epoch), Relaxed);
    }
}

impl Clock for ManualClock {
    fn now_ms(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Rounded up, so that a time to live under a millisecond is not none.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// The largest step back that is waited out. Clocks make such steps when they are adjusted. A larger
/// one means that one of the two times was wrong, and the later reading is the better guess.
const MAX_HELD_STEP_MS: u64 = 10_000;

/// A machine that has no date starts its clock at 1970, and one that has shows 2020 or later.
const UNSET_BEFORE_MS: u64 = 365 * 24 * 60 * 60 * 1000;
const SET_FROM_MS: u64 = 50 * UNSET_BEFORE_MS;

/// The store's time: that of its [`Clock`], with two exceptions.
///
/// It stands still through a small step back, so that a key that has just expired does not return.
/// And a clock that has not been set is counted on from the last real date that the store saw, so that
/// the keys that are written meanwhile don't all expire once it is.
pub(crate) struct StoreClock {
    clock: Arc<dyn Clock>,
    latest_ms: AtomicU64,
    /// The last real date, or 0.
    last_set_ms: AtomicU64,
}

impl StoreClock {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, latest_ms: AtomicU64::new(0), last_set_ms: AtomicU64::new(0) }
    }

    pub fn source(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }

    /// The time for the next opening to [remember](StoreClock::remember).
    pub fn time_to_remember(&self) -> u64 {
        let (now_ms, last_set_ms) = (self.now_ms(), self.last_set_ms.load(Relaxed));
        if last_set_ms > 0 && self.clock.now_ms() < UNSET_BEFORE_MS { last_set_ms } else { now_ms }
    }

    /// Notes a time that the store showed before it was opened.
    pub fn remember(&self, time_ms: u64) {
        self.latest_ms.fetch_max(time_ms, Relaxed);
        if time_ms >= SET_FROM_MS {
            self.last_set_ms.fetch_max(time_ms, Relaxed);
        }
    }

    pub fn now_ms(&self) -> u64 {
        let (latest, mut now) = (self.latest_ms.load(Relaxed), self.clock.now_ms());
        if now < UNSET_BEFORE_MS {
            now = now.saturating_add(self.last_set_ms.load(Relaxed));
        } else if now >= SET_FROM_MS && now != self.last_set_ms.load(Relaxed) {
            self.last_set_ms.store(now, Relaxed);
        }
        // Readers share this cache line, so it is written only when the millisecond changes.
        if now > latest {
            self.latest_ms.fetch_max(now, Relaxed).max(now)
        } else if latest - now <= MAX_HELD_STEP_MS {
            latest
        } else {
            let _ = self.latest_ms.compare_exchange(latest, now, Relaxed, Relaxed);
            now
        }
    }

    /// When something written now with this time to live expires.
    #[inline]
    pub fn expiry_ms(&self, ttl: Option<Duration>) -> Option<u64> {
        ttl.map(|ttl| self.now_ms().saturating_add(millis(ttl)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_step_back_is_waited_out_and_a_large_one_is_followed() {
        let source = ManualClock::default();
        let clock = StoreClock::new(Arc::new(source.clone()));
        let shown = [60_000, 50_000, 60_001, 50_000, 50_001].map(|time_ms| {
            source.set(Duration::from_millis(time_ms));
            clock.now_ms()
        });
        assert_eq!(shown, [60_000, 60_000, 60_001, 50_000, 50_001]);
    }
}
