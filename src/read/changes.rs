//! Telling whether keys have been written since some point, without reading older data.
//!
//! These look only at the memtables, unless newer writes have been flushed. Then they also look at the
//! tables that hold such writes. A snapshot at that point must be registered for that to be sure,
//! since a compaction otherwise drops a tombstone together with the value that it deleted.

use skipstone_filter::hash;
use skipstone_sstable::{Direction, Entry};
use smallvec::SmallVec;

use super::Reader;
use super::scan::Query;
use crate::error::Result;
use crate::keys::KeyRange;

impl Reader<'_> {
    /// Whether all the writes after `seq` are still in the memtables.
    #[inline]
    pub fn has_flushed_nothing_since(&self, seq: u64) -> bool {
        self.view.min_read_seq <= seq
    }

    /// Whether `key` has been written, or covered by a range tombstone, after `seq`.
    pub fn was_written_since(&self, key: &[u8], seq: u64) -> Result<bool> {
        let hash = hash(key);
        let newest = self.view.find_in_memtables(key, hash, self.seq);
        if newest.is_some_and(|version| version.seq > seq)
            || self.view.covering(key, seq, self.seq).is_some()
        {
            return Ok(true);
        }
        if self.has_flushed_nothing_since(seq) {
            return Ok(false);
        }
        let mut candidates = SmallVec::<[_; 16]>::new();
        // A reshard may have brought a routing that refuses the key, which then cannot be there.
        let Ok(number) = self.view.layout.routing.partition_of(key) else { return Ok(false) };
        self.view.layout.partitions[number]
            .skip_index
            .for_each_candidate(key, |candidate| candidates.push(candidate));
        for candidate in candidates.into_iter().filter(|candidate| candidate.stored.max_seq() > seq)
        {
            let is_newer = |entry: Entry| {
                candidate.version_at(entry, self.seq).is_some_and(|version| version.seq > seq)
            };
            if candidate.may_contain(hash)?
                && candidate.table().get(key, hash, is_newer)? == Some(true)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The same for all the keys of `ranges`, which are in order and don't overlap.
    pub fn was_any_written_since(&self, ranges: &[&KeyRange], seq: u64) -> Result<bool> {
        let first_reaching =
            |key: &[u8]| ranges.get(ranges.partition_point(|range| !range.ends_after(key)));
        let is_new = |written: u64| seq < written && written <= self.seq;
        let newer = self.view.range_tombstones().rev().take_while(|tombstone| tombstone.seq > seq);
        for tombstone in newer.filter(|tombstone| is_new(tombstone.seq)) {
            if first_reaching(&tombstone.range.low)
                .is_some_and(|range| tombstone.range.ends_after(&range.low))
            {
                return Ok(true);
            }
        }
        let records = self.view.memtables.iter().flat_map(|memtable| memtable.records());
        for record in records.take_while(|record| record.version().seq > seq) {
            if is_new(record.version().seq)
                && first_reaching(record.key()).is_some_and(|range| range.contains(record.key()))
            {
                return Ok(true);
            }
        }
        for &range in ranges.iter().filter(|_| !self.has_flushed_nothing_since(seq)) {
            let mut merge = Query::new(*self, range.clone())
                .merge(Direction::Forward, |input| !input.is_older_than(seq + 1))?;
            while let Some((_, version)) = merge
                .top()
                .map(|input| input.entry_at(self.seq))
                .filter(|(key, _)| range.ends_after(key))
            {
                if version.is_some_and(|version| version.seq > seq) {
                    return Ok(true);
                }
                merge.step()?;
            }
        }
        Ok(false)
    }
}
