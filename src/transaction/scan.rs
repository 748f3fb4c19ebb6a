//! A transaction's scan: its own writes merged with its snapshot, from either end.
//!
//! The scan notes in the transaction how far each end has come, so a scan that stops early depends only
//! on the part that it has read.

use std::sync::Arc;

use parking_lot::Mutex;
use skipstone_sstable::Direction::{self, Backward, Forward};

use super::own_writes::OwnWrites;
use super::{Footprint, TransactionReader};
use crate::error::Result;
use crate::keys::{KeyRange, ScanRange, next_key};
use crate::read::scan::{Query, Scan};
use crate::store::keyspace::KeyspaceState;
use crate::value::Value;

pub(crate) struct TransactionScan {
    footprint: Arc<Mutex<Footprint>>,
    keyspace: Arc<KeyspaceState>,
    /// It sees so many of the transaction's writes.
    own_count: u64,
    query: Query,
    /// The keys that neither end has passed.
    remaining: KeyRange,
    /// The forward end and the backward one.
    ends: [End; 2],
    /// The entry that was returned last.
    current: Option<Entry>,
}

#[derive(Default)]
struct End {
    scan: Option<Scan>,
    /// Whether the transaction has deleted all that the snapshot has from here on.
    is_rest_deleted: bool,
}

struct Entry {
    key: Vec<u8>,
    value: Value,
    expires_ms: Option<u64>,
}

impl TransactionReader<'_> {
    pub fn scan(&self, range: ScanRange) -> TransactionScan {
        TransactionScan {
            own_count: self.transaction.footprint_with(self.ops).writes.count,
            footprint: self.transaction.footprint.clone(),
            keyspace: self.keyspace.clone(),
            remaining: range.clone().into(),
            query: Query::new(self.snapshot, range),
            ends: Default::default(),
            current: None,
        }
    }
}

impl TransactionScan {
    /// The next key in `direction`, and its value.
    pub fn advance(&mut self, direction: Direction) -> Result<Option<(&[u8], &[u8])>> {
        let shared = self.footprint.clone();
        let footprint = &mut *shared.lock();
        let has_passed_deletes;
        let before = self.remaining.clone();
        (self.current, has_passed_deletes) = self.find_next(direction, footprint)?;

        // What has been read is what is no longer remaining, or everything if nothing was found.
        let read = match (&self.current, direction) {
            (None, _) => {
                // The other end may still be moved back, and this one then has more to find.
                self.remaining = before.clone();
                before
            }
            (Some(_), Forward) => KeyRange { high: Some(self.remaining.low.clone()), ..before },
            (Some(entry), Backward) => KeyRange { low: entry.key.clone(), ..before },
        };
        if has_passed_deletes {
            let emptied = match (&self.current, direction) {
                (None, _) => read.clone(),
                (Some(entry), Forward) => {
                    KeyRange { high: Some(entry.key.clone()), ..read.clone() }
                }
                (Some(entry), Backward) => KeyRange { low: next_key(&entry.key), ..read.clone() },
            };
            footprint.writes.note_emptied(self.keyspace.id, emptied, self.own_count);
        }
        footprint.reads_of(&self.keyspace).ranges.insert(read);
        Ok(self.current.as_ref().map(|entry| (&entry.key[..], &entry.value[..])))
    }

    /// Moves the end that goes in `direction` to `key`.
    pub fn seek(&mut self, direction: Direction, key: &[u8]) -> Result<()> {
        let (bounds, end) = (&self.query.range, &mut self.ends[usize::from(direction == Backward)]);
        match direction {
            Forward => self.remaining.low = key.max(&bounds.low).into(),
            Backward if bounds.ends_after(key) => self.remaining.high = Some(next_key(key)),
            Backward => self.remaining.high = bounds.high.as_deref().map(Vec::from),
        }
        (end.is_rest_deleted, self.current) = (false, None);
        Scan::seek(&mut end.scan, &self.query, direction, key)
    }

    pub fn expires_ms(&self) -> Option<u64> {
        self.current.as_ref()?.expires_ms
    }

    /// Takes keys off the remaining range until one has a value. Also returns whether any had none.
    fn find_next(
        &mut self,
        direction: Direction,
        footprint: &mut Footprint,
    ) -> Result<(Option<Entry>, bool)> {
        let (id, mut has_passed_deletes) = (self.keyspace.id, false);
        while self.skip_emptied(direction, &footprint.writes)? {
            let stored = self.peek_snapshot(direction, &footprint.writes)?;
            let own_key = footprint.writes.first_key(id, &self.remaining, direction);
            let keys = stored.as_ref().map(|entry| &entry.key[..]).into_iter().chain(own_key);
            let Some(key) =
                if direction == Forward { keys.min() } else { keys.max() }.map(Vec::from)
            else {
                break;
            };
            match direction {
                Forward => self.remaining.low = next_key(&key),
                Backward => self.remaining.high = Some(key.clone()),
            }
            let found = match footprint.writes.get(id, &key, self.own_count) {
                Some(own) => own
                    .filter(|own| own.1.is_none_or(|expiry| expiry > self.query.time_ms))
                    .map(|(value, expires_ms)| Entry { key, value, expires_ms }),
                None => stored
                    .filter(|entry| entry.key == key)
                    .inspect(|entry| footprint.note_expiry(entry.expires_ms)),
            };
            if found.is_some() {
                return Ok((found, has_passed_deletes));
            }
            has_passed_deletes = true;
        }
        Ok((None, has_passed_deletes))
    }

    /// Moves past any range that an earlier scan found emptied. Returns whether keys may remain.
    fn skip_emptied(&mut self, direction: Direction, writes: &OwnWrites) -> Result<bool> {
        let emptied = writes.emptied(self.keyspace.id, self.own_count);
        let Some(range) = emptied.and_then(|all| all.at_start_of(&self.remaining, direction))
        else {
            return Ok(true);
        };
        let Some(end) = range.end(direction) else { return Ok(false) };
        match direction {
            Forward => self.remaining.low = end.into(),
            Backward => self.remaining.high = Some(end.into()),
        }
        let scan = &mut self.ends[usize::from(direction == Backward)].scan;
        Scan::seek(scan, &self.query, direction, end).map(|()| true)
    }

    /// The snapshot's first entry in the remaining range that the transaction has not deleted by range.
    fn peek_snapshot(&mut self, direction: Direction, writes: &OwnWrites) -> Result<Option<Entry>> {
        let (query, end) = (&self.query, &mut self.ends[usize::from(direction == Backward)]);
        if end.scan.is_none() {
            end.scan = Some(Scan::new(query, direction)?);
        }
        while let Some(scan) = end.scan.as_mut().filter(|_| !end.is_rest_deleted)
            && scan.advance(query)?
        {
            let (key, version) = scan.current(query).expect("it has just advanced");
            let (is_below, is_above) =
                (key < &self.remaining.low[..], !self.remaining.ends_after(key));
            let (is_behind, is_beyond) =
                if direction == Forward { (is_below, is_above) } else { (is_above, is_below) };
            let deleted = writes.covering(self.keyspace.id, key, self.own_count);
            match deleted.map(|range| range.end(direction)) {
                _ if is_behind => {}
                None if !is_beyond => {
                    let entry = Entry {
                        key: key.into(),
                        value: version.payload().into(),
                        expires_ms: version.kind.expires_ms(),
                    };
                    scan.put_back();
                    return Ok(Some(entry));
                }
                None => {
                    scan.put_back();
                    break;
                }
                Some(None) => end.is_rest_deleted = true,
                // Going backward, the range's end is a key of it, which has just been passed.
                Some(Some(range_end)) if range_end == key => {}
                Some(Some(range_end)) => Scan::seek(&mut end.scan, query, direction, range_end)?,
            }
        }
        Ok(None)
    }
}
