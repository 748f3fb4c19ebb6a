//! A partition's tables, laid out so that a lookup reaches their filters with the fewest misses.

use std::ops::Range;
use std::sync::Arc;

use skipstone_filter::Filter;
use skipstone_sstable::key::head;

use super::tree::{Run, StoredTable};
use crate::counters::{PartitionCounts, PerThread, RunCounts};
use crate::error::Result;
use crate::keys::common_prefix;

/// All of a partition's tables in one array, laid out for lookups.
pub(crate) struct SkipIndex {
    /// What every key in the tables starts with. The heads are of what follows it.
    prefix: Box<[u8]>,
    /// Each run's stretch of `candidates`, newest run first.
    runs: Box<[Range<usize>]>,
    max_heads: Box<[u64]>,
    candidates: Box<[Candidate]>,
}

/// A table as a lookup meets it.
pub(crate) struct Candidate {
    min_head: u64,
    /// The table's first filter, if it is in memory: here, so that no pointer is followed to it.
    first_filter: Option<Filter>,
    has_second_filter: bool,
    counts: Arc<PerThread<RunCounts>>,
    pub stored: StoredTable,
}

impl SkipIndex {
    /// `runs` are oldest first.
    pub fn new(runs: &[Run]) -> Self {
        let tables = || runs.iter().flat_map(|run| run.tables.iter());
        let prefix = common_prefix(tables().flat_map(|each| [each.min_key(), each.max_key()]));
        let (mut spans, mut candidates) = (Vec::new(), Vec::new());
        for run in runs.iter().rev() {
            spans.push(candidates.len()..candidates.len() + run.tables.len());
            candidates.extend(run.tables.iter().map(|stored| {
                let filters = stored.table.key_filters();
                Candidate {
                    min_head: head(stored.min_key(), prefix.len()),
                    first_filter: filters.first().and_then(|block| block.filter()).cloned(),
                    has_second_filter: filters.len() > 1,
                    counts: run.counts.clone(),
                    stored: stored.clone(),
                }
            }));
        }
        let max_heads =
            candidates.iter().map(|each| head(each.stored.max_key(), prefix.len())).collect();
        Self { prefix: prefix.into(), runs: spans.into(), max_heads, candidates: candidates.into() }
    }

    /// Gives `found` each table whose key range holds `key`, newest first.
    #[inline(always)]
    pub fn locate<'a>(&'a self, key: &[u8], mut found: impl FnMut(&'a Candidate)) {
        if !self.prefix.is_empty() && !key.starts_with(&self.prefix) {
            return;
        }
        let wanted = head(key, self.prefix.len());
        for run in &self.runs {
            let max_heads = &self.max_heads[run.clone()];
            let at = max_heads.partition_point(|&max_head| max_head < wanted);
            let Some(&max_head) = max_heads.get(at) else { continue };
            let mut candidate = &self.candidates[run.start + at];
            if wanted < candidate.min_head {
                continue;
            }
            if wanted == candidate.min_head || wanted == max_head {
                let Some(exact) = by_whole_key(&self.candidates[run.start + at..run.end], key)
                else {
                    continue;
                };
                candidate = exact;
            }
            found(candidate);
        }
    }
}

#[inline(never)]
fn by_whole_key<'a>(run: &'a [Candidate], key: &[u8]) -> Option<&'a Candidate> {
    let at = run.partition_point(|each| each.stored.max_key() < key);
    run.get(at).filter(|each| each.stored.min_key() <= key)
}

impl Candidate {
    /// Whether the filter, and so the index, is in memory.
    #[inline(always)]
    pub fn is_resident(&self) -> bool {
        self.first_filter.is_some()
    }

    #[inline(always)]
    pub fn prefetch_filter(&self, hash: u64) {
        if let Some(filter) = &self.first_filter {
            filter.prefetch_hash(hash);
        }
    }

    /// Asks the table's filters, and counts a "no" as a seek saved.
    #[inline(always)]
    pub fn may_contain(&self, hash: u64, counts: &PartitionCounts) -> Result<bool> {
        let maybe = match &self.first_filter {
            Some(filter) if !self.has_second_filter => filter.contains_hash(hash),
            Some(filter) if !filter.contains_hash(hash) => false,
            _ => self.stored.table.may_contain(hash)?,
        };
        if !maybe {
            counts.seeks_saved.add(1);
            self.counts.mine().seeks_saved.add(1);
        }
        Ok(maybe)
    }

    /// Counts a seek, which `found` the key's entry or did not.
    #[inline(always)]
    pub fn count_seek(&self, found: bool, counts: &PartitionCounts) {
        let run = self.counts.mine();
        counts.seeks.add(1);
        run.seeks.add(1);
        counts.false_seeks.add((!found).into());
        run.false_seeks.add((!found).into());
    }
}
