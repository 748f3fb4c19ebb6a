//! Remembering where a scan's first live key was, so that a queue does not pay for its past.
//!
//! A queue takes the first key and deletes it, again and again. Each scan would step over all the
//! earlier tombstones until a compaction met them, which is quadratic. So a scan that began with many
//! dead entries leaves a hint of where they ended. The next scan of the same range checks the hint
//! against the writes since, and starts there. Hints are only ever a shortcut.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use skipstone_sstable::Direction;

use super::scan::Query;
use crate::keys::KeyRange;

/// Fewer dead entries than this are quicker to step over than to remember.
pub(crate) const MIN_DEAD_ENTRIES: u64 = 128;
const MAX_HINTS: usize = 64;

/// One keyspace's hints, the most recently used last.
#[derive(Default)]
pub(crate) struct StartHints {
    has_any: AtomicBool,
    hints: Mutex<Vec<StartHint>>,
}

/// As of `seq` and `time_ms`, a scan of `range` meets no live key before `first_key`.
pub(crate) struct StartHint {
    range: KeyRange,
    direction: Direction,
    seq: u64,
    time_ms: u64,
    /// `None` if it meets none at all.
    pub first_key: Option<Vec<u8>>,
}

impl StartHint {
    pub fn new(query: &Query, direction: Direction) -> Self {
        Self {
            range: query.range.clone(),
            direction,
            seq: query.seq,
            time_ms: query.time_ms,
            first_key: None,
        }
    }

    /// Moves `first_key` back to any value that has been written before it since.
    fn bring_up_to(&mut self, query: &Query) {
        let records = query.view.memtables.iter().flat_map(|memtable| memtable.records());
        for record in records.take_while(|record| record.version().seq > self.seq) {
            let (key, version) = (record.key(), record.version());
            let is_before = |first: &[u8]| (key < first) == (self.direction == Direction::Forward);
            let is_value = version.seq <= query.seq && !version.is_tombstone();
            if is_value
                && self.range.contains(key)
                && self.first_key.as_deref().is_none_or(is_before)
            {
                self.first_key = Some(key.to_vec());
            }
        }
        (self.seq, self.time_ms) = (query.seq, query.time_ms);
    }
}

impl StartHints {
    /// Takes the hint for this scan, if there is one that can be brought up to date.
    #[inline]
    pub fn take(&self, query: &Query, direction: Direction) -> Option<StartHint> {
        if !self.has_any.load(Relaxed) {
            return None;
        }
        let mut hints = self.hints.lock();
        // Once newer writes have been flushed, the memtables cannot say what has happened since.
        hints.retain(|hint| hint.seq >= query.view.min_read_seq);
        self.has_any.store(!hints.is_empty(), Relaxed);
        let fits = |hint: &StartHint| {
            hint.direction == direction
                && hint.seq <= query.seq
                && hint.time_ms <= query.time_ms
                && hint.range == query.range
        };
        let at = hints.iter().rposition(fits)?;
        let mut hint = hints.remove(at);
        drop(hints);
        hint.bring_up_to(query);
        Some(hint)
    }

    pub fn put(&self, hint: StartHint) {
        let mut hints = self.hints.lock();
        if hints.len() == MAX_HINTS {
            hints.remove(0);
        }
        hints.push(hint);
        self.has_any.store(true, Relaxed);
    }
}
