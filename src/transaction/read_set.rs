//! What a transaction has read of one keyspace.

use std::collections::HashSet;

use smallvec::SmallVec;

use super::range_set::RangeSet;
use crate::error::Result;
use crate::read::Reader;

#[derive(Default)]
pub(super) struct ReadSet {
    keys: HashSet<SmallVec<[u8; 32]>>,
    /// What its scans have been through.
    pub ranges: RangeSet,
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
        let ranges: Vec<_> = self.ranges.iter().collect();
        Ok(!ranges.is_empty() && reader.was_any_written_since(&ranges, seq)?)
    }
}
