//! The time of day, which only expiry depends on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// Tells the store the time. Give one to [`Builder::clock`](crate::Builder::clock) to test expiry.
///
/// The store's time never runs back. If this clock is more than a day behind it, the store counts
/// on by itself.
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

/// A clock that is behind by up to a day is waited for, which ends no key's life early.
const MAX_STANDSTILL_MS: u64 = 24 * 60 * 60 * 1000;

/// A clock held to never run back, so that an expired key stays expired.
pub(crate) struct SteadyClock {
    clock: Arc<dyn Clock>,
    latest_ms: AtomicU64,
}

impl SteadyClock {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, latest_ms: AtomicU64::new(0) }
    }

    pub fn source(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }

    pub fn now_ms(&self) -> u64 {
        self.at_least(self.clock.now_ms())
    }

    /// Moves the time up to `time_ms` if it is behind, and returns it.
    pub fn at_least(&self, time_ms: u64) -> u64 {
        // Readers share this cache line, so it is written only when the millisecond changes.
        match self.latest_ms.load(Relaxed) {
            latest if latest >= time_ms => latest,
            _ => self.latest_ms.fetch_max(time_ms, Relaxed).max(time_ms),
        }
    }

    /// Notes that `elapsed` has passed. While the source is far behind, as after a wrong date was
    /// put right, only this moves the time on and lets keys expire. Returns whether it did.
    pub fn keep_pace(&self, elapsed: Duration) -> bool {
        let latest = self.latest_ms.load(Relaxed);
        let is_far_behind = latest.saturating_sub(self.clock.now_ms()) > MAX_STANDSTILL_MS;
        if is_far_behind {
            self.at_least(latest.saturating_add(millis(elapsed)));
        }
        is_far_behind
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
    fn a_small_step_back_is_waited_for_and_a_large_one_is_not() {
        let (source, second) = (ManualClock::default(), Duration::from_secs(1));
        let clock = SteadyClock::new(Arc::new(source.clone()));
        clock.at_least(3_600_000);
        assert_eq!((clock.keep_pace(second), clock.now_ms()), (false, 3_600_000));

        clock.at_least(100_000_000);
        assert_eq!((clock.keep_pace(second), clock.now_ms()), (true, 100_001_000));

        // A source that is put forward again adds nothing to its own time.
        source.advance(100_002 * second);
        assert_eq!((clock.keep_pace(second), clock.now_ms()), (false, 100_002_000));
    }
}
