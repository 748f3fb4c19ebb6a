//! The time of day, which only expiry depends on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// Tells the store the time. Give one to [`Builder::clock`](crate::Builder::clock) to test expiry.
///
/// The store follows it, except that it waits out a step back of up to ten seconds.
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

/// The store's time: that of its [`Clock`], but standing still through a small step back, so that
/// a key that has just expired does not return.
pub(crate) struct StoreClock {
    clock: Arc<dyn Clock>,
    latest_ms: AtomicU64,
}

impl StoreClock {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, latest_ms: AtomicU64::new(0) }
    }

    pub fn source(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }

    /// Notes a time that the store showed before it was opened.
    pub fn remember(&self, time_ms: u64) {
        self.latest_ms.fetch_max(time_ms, Relaxed);
    }

    pub fn now_ms(&self) -> u64 {
        let (latest, now) = (self.latest_ms.load(Relaxed), self.clock.now_ms());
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
