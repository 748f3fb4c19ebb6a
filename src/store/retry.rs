//! When a flush or a compaction that has failed is tried again.
//!
//! Left alone, it backs off. A caller that waits for the work has it tried at once. If that try
//! also runs out of disk, descriptors or memory, the caller gets the error.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(600);
/// A merge that cannot fit may write much before it fails, so the delay grows quickly.
const DELAY_FACTOR: u32 = 4;

#[derive(Default)]
pub(super) struct Retry {
    delay: Duration,
    /// The last failure, and when the next try is due.
    waiting: Option<(Error, Instant)>,
}

impl Retry {
    pub fn note_failure(&mut self, error: Error) {
        self.delay = (DELAY_FACTOR * self.delay).clamp(FIRST_DELAY, MAX_DELAY);
        self.waiting = Some((error, Instant::now() + self.delay));
    }

    /// Whether the work may be tried now.
    pub fn is_due(&self) -> bool {
        self.waiting.as_ref().is_none_or(|(_, due_at)| *due_at <= Instant::now())
    }

    /// Notes that a try has begun. If it fails, that says nothing of how things stand for a later caller.
    pub fn begin(&mut self) {
        self.waiting = None;
    }

    /// Ends any delay for a caller that waits for the work, and returns whether there was one. If the
    /// caller `has_retried` already, a shortage is its error instead.
    pub fn retry_now(&mut self, has_retried: bool) -> Result<bool> {
        match &self.waiting {
            Some((error, _)) if has_retried && error.is_shortage() => Err(error.clone()),
            _ => Ok(self.waiting.take().is_some()),
        }
    }
}
