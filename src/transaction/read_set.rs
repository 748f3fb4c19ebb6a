//! What a transaction has read of one keyspace.

use smallvec::SmallVec;

use super::range_set::RangeSet;
use crate::error::Result;
use crate::read::Reader;

#[derive(Default)]
pub(super) struct ReadSet {
    /// Repeats are weeded out only when it is full, so a small transaction neither hashes nor allocates.
    keys: SmallVec<[SmallVec<[u8; 32]>; 4]>,
    /// What its scans have been through.
    pub ranges: RangeSet,
}

impl ReadSet {
    pub fn add_key(&mut self, key: &[u8]) {
        if self.keys.len() == self.keys.capacity() {
            self.keys.sort_unstable();
            self.keys.dedup();
            self.keys.reserve(self.keys.len());
        }
        self.keys.push(SmallVec::from_slice(key));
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
