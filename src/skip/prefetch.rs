//! Prefetching for a single lookup. It changes only the speed, never the answer.
//!
//! A lookup's time is the length of its chain of dependent cache misses. So before it looks at
//! anything, it starts fetching all that it is likely to need, and those misses overlap.

use skipstone_sstable::Leaf;

use super::candidates::Candidate;
use crate::counters::PartitionCounts;
use crate::error::Result;
use crate::memtable::Memtable;

/// The index leaves that were found ahead of time, for the oldest candidates.
pub(crate) struct Prefetched {
    candidates: usize,
    /// Oldest run first.
    leaves: [Option<Leaf>; 2],
}

impl Prefetched {
    /// Starts fetching the memtables' Bloom filters and the candidates' filters. If this thread's
    /// recent lookups have hit, it also fetches the indexes that a hit would go through.
    #[inline(always)]
    pub fn start(
        memtables: &[Memtable],
        candidates: &[&Candidate],
        key: &[u8],
        hash: u64,
        counts: &PartitionCounts,
    ) -> Result<Self> {
        let mut leaves = [None; 2];
        if counts.table_hits.predict() {
            // The two oldest runs hold most keys.
            for (leaf, candidate) in leaves.iter_mut().zip(candidates.iter().rev()) {
                *leaf = candidate
                    .is_resident()
                    .then(|| candidate.table().find_leaf(key))
                    .transpose()?;
            }
            for (leaf, candidate) in leaves.iter().zip(candidates.iter().rev()) {
                leaf.inspect(|&leaf| candidate.table().prefetch_leaf(leaf));
            }
        }
        let expects_memtable_hit = counts.memtable_hits.predict();
        for memtable in memtables {
            memtable.prefetch_bloom(hash);
            if expects_memtable_hit {
                memtable.prefetch_slot(hash);
            }
        }
        candidates.iter().for_each(|candidate| candidate.prefetch_filter(hash));
        Ok(Self { candidates: candidates.len(), leaves })
    }

    /// The leaf of the candidate at `position`, if it has been found already.
    #[inline(always)]
    pub fn leaf(&self, position: usize) -> Option<Leaf> {
        self.leaves.get(self.candidates - 1 - position).copied().flatten()
    }
}
