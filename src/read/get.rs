//! The lookup of one key.

use skipstone_filter::hash;
use skipstone_sstable::{Entry, Leaf};
use smallvec::SmallVec;

use super::{Hit, Lookup, Reader};
use crate::catalog::partition::Partition;
use crate::counters::PartitionCounts;
use crate::error::Result;
use crate::skip::candidates::Candidate;
use crate::skip::prefetch::Prefetched;

impl Reader<'_> {
    /// Looks `key` up in its `partition`, from the newest data to the oldest. `take` turns the
    /// borrowed value into the result, `observer` is told of each step, and `counts` steers prefetching.
    #[inline(always)]
    pub fn lookup<T>(
        &self,
        partition: &Partition,
        counts: &PartitionCounts,
        key: &[u8],
        mut observer: impl Observer,
        mut take: impl FnMut(Hit) -> T,
    ) -> Result<Lookup<T>> {
        let hash = hash(key);
        // Find each run's candidate table first, so that its filter arrives while the memtables are asked.
        let mut candidates = SmallVec::<[&Candidate; 16]>::new();
        partition.skip_index.for_each_candidate(key, |candidate| candidates.push(candidate));
        let prefetched = Prefetched::start(&self.view.memtables, &candidates, key, hash, counts)?;

        if let version @ Some(_) = self.view.find_in_memtables(key, hash, self.seq) {
            observer.found_in_memtable();
            return Ok(self.resolve(key, version, take));
        }
        for (position, candidate) in candidates.iter().enumerate() {
            if !candidate.may_contain(hash)? {
                observer.skipped(candidate);
                continue;
            }
            let answer = self.seek(candidate, prefetched.leaf(position), key, hash, &mut take)?;
            observer.sought(candidate, answer.is_some());
            // A table may hold only versions that are too new for this reader.
            if let Some(answer) = answer.filter(Lookup::is_final) {
                return Ok(answer);
            }
        }
        Ok(Lookup::NotFound)
    }

    /// Reads the one block of `candidate` that could hold `key`. `None` is a false seek: the filter
    /// said "maybe", but the key is not there.
    #[inline(always)]
    fn seek<T>(
        &self,
        candidate: &Candidate,
        leaf: Option<Leaf>,
        key: &[u8],
        hash: u64,
        take: impl FnOnce(Hit) -> T,
    ) -> Result<Option<Lookup<T>>> {
        let table = candidate.table();
        let leaf = leaf.map_or_else(|| table.find_leaf(key), Ok)?;
        let resolve = |entry: Entry| self.resolve(key, candidate.version_at(entry, self.seq), take);
        Ok(table.get_under(leaf, key, hash, Some(self.seq), resolve)?)
    }

    /// What `take` makes of the key's value, if it has one. The lookup counts in the statistics.
    #[inline]
    pub fn get<T>(&self, key: &[u8], take: impl FnMut(Hit) -> T) -> Result<Option<T>> {
        let partition = self.view.layout.partition_of(key)?;
        let counts = partition.counts.mine();
        let found = self.lookup(partition, counts, key, counts, take)?.found();
        counts.answered(found.is_some());
        Ok(found)
    }
}

/// Is told what a lookup does. The statistics are one observer, and `explain` is another.
pub(crate) trait Observer {
    fn found_in_memtable(&mut self);
    /// The candidate's filter said no.
    fn skipped(&mut self, candidate: &Candidate);
    /// The candidate's block was read, and `has_key` says whether the key was in it.
    fn sought(&mut self, candidate: &Candidate, has_key: bool);
}

impl Observer for &PartitionCounts {
    #[inline(always)]
    fn found_in_memtable(&mut self) {
        self.memtable_hits.note_hit();
    }

    #[inline(always)]
    fn skipped(&mut self, candidate: &Candidate) {
        self.seeks_saved.add(1);
        candidate.counts.mine().seeks_saved.add(1);
    }

    #[inline(always)]
    fn sought(&mut self, candidate: &Candidate, has_key: bool) {
        let run = candidate.counts.mine();
        self.seeks.add(1);
        run.seeks.add(1);
        if has_key {
            self.table_hits.note_hit();
        } else {
            self.false_seeks.add(1);
            run.false_seeks.add(1);
        }
    }
}
