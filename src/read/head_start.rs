//! Remembering where a scan's first live key was, so that a queue does not pay for its past.
//!
//! A queue takes the first key and deletes it, again and again. Each scan would step over all the
//! earlier deletes until a compaction met them, which is quadratic. So a scan that began with many
//! dead entries leaves a note of where they ended. The next scan of the same range checks the note
//! against the writes since, and starts there. Notes are only ever a shortcut.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use skipstone_sstable::Direction;

use super::scan::Query;
use crate::keys::KeyRange;

/// Fewer dead entries than this are quicker to step over than to note.
pub(crate) const WORTH_A_NOTE: u64 = 128;
const MAX_NOTES: usize = 64;

/// One keyspace's notes, the most recently used last.
#[derive(Default)]
pub(crate) struct HeadStarts {
    has_any: AtomicBool,
    notes: Mutex<Vec<Note>>,
}

/// As of `seq` and `time_ms`, a scan of `range` meets no live key before `first_key`.
pub(crate) struct Note {
    range: KeyRange,
    direction: Direction,
    seq: u64,
    time_ms: u64,
    /// `None` if it meets none at all.
    pub first_key: Option<Vec<u8>>,
    /// A memtable's log number and an offset in it, before which no write is newer than `seq`.
    checked: (u64, usize),
}

impl Note {
    pub fn new(query: &Query, direction: Direction) -> Self {
        Self {
            range: query.range.clone(),
            direction,
            seq: query.seq,
            time_ms: query.time_ms,
            first_key: None,
            checked: (0, 0),
        }
    }

    /// Moves `first_key` back to any value that has been written before it since.
    fn bring_up_to(&mut self, query: &Query) {
        for memtable in query.view.memtables.iter().rev() {
            let offset = match memtable.log_number.cmp(&self.checked.0) {
                std::cmp::Ordering::Less => continue,
                std::cmp::Ordering::Equal => self.checked.1,
                std::cmp::Ordering::Greater => 0,
            };
            for (key, version, end) in
                memtable.writes_from(offset).take_while(|write| write.1.seq <= query.seq)
            {
                let is_before =
                    |first: &[u8]| (key < first) == (self.direction == Direction::Forward);
                let is_new_value = version.seq > self.seq && version.value.is_some();
                if is_new_value
                    && self.range.contains(key)
                    && self.first_key.as_deref().is_none_or(is_before)
                {
                    self.first_key = Some(key.to_vec());
                }
                self.checked = (memtable.log_number, end);
            }
        }
        (self.seq, self.time_ms) = (query.seq, query.time_ms);
    }
}

impl HeadStarts {
    /// Takes the note for this scan, if there is one that can be brought up to date.
    #[inline]
    pub fn take(&self, query: &Query, direction: Direction) -> Option<Note> {
        if !self.has_any.load(Relaxed) {
            return None;
        }
        let mut notes = self.notes.lock();
        // Once newer writes have been flushed, the memtables cannot say what has happened since.
        notes.retain(|note| note.seq >= query.view.floor_seq);
        self.has_any.store(!notes.is_empty(), Relaxed);
        let fits = |note: &Note| {
            note.direction == direction
                && note.seq <= query.seq
                && note.time_ms <= query.time_ms
                && note.range == query.range
        };
        let at = notes.iter().rposition(fits)?;
        let mut note = notes.remove(at);
        drop(notes);
        note.bring_up_to(query);
        Some(note)
    }

    pub fn put(&self, note: Note) {
        let mut notes = self.notes.lock();
        if notes.len() == MAX_NOTES {
            notes.remove(0);
        }
        notes.push(note);
        self.has_any.store(true, Relaxed);
    }
}
