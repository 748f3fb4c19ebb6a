//! What a transaction has read of one keyspace.

use std::collections::HashSet;

use smallvec::SmallVec;

use crate::error::Result;
use crate::keys::KeyRange;
use crate::read::Reader;

#[derive(Default)]
pub(super) struct ReadSet {
    keys: HashSet<SmallVec<[u8; 32]>>,
    /// One for each stretch that a scan has been through. A scan extends its own as it goes.
    pub ranges: Vec<KeyRange>,
}

impl ReadSet {
    pub fn add_key(&mut self, key: &[u8]) {
        self.keys.insert(key.into());
    }

    /// Whether checking it against the memtables takes only a moment.
    pub fn is_small(&self) -> bool {
        self.keys.len() <= 16 && self.ranges.is_empty()
    }

    /// Whether `reader` sees a write after `seq` to anything in the set.
    pub fn was_written_since(&self, reader: &Reader, seq: u64) -> Result<bool> {
        for key in &self.keys {
            if reader.was_written_since(key, seq)? {
                return Ok(true);
            }
        }
        Ok(!self.ranges.is_empty() && reader.was_any_written_since(&self.joined_ranges(), seq)?)
    }

    /// The ranges in order, with those that overlap made one.
    fn joined_ranges(&self) -> Vec<KeyRange> {
        let mut ranges: Vec<_> =
            self.ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
        ranges.sort_by(|a, b| a.low.cmp(&b.low));
        ranges.dedup_by(|next, joined| {
            let overlaps = joined.ends_after(&next.low);
            if overlaps {
                joined.high = joined.high.take().zip(next.high.take()).map(|(a, b)| a.max(b));
            }
            overlaps
        });
        ranges
    }
}
