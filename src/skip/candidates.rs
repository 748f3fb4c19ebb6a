//! Finding the tables that may hold a key, and asking their filters.

use std::ops::Range;
use std::sync::Arc;

use skipstone_filter::Filter;
use skipstone_sstable::key::head;
use skipstone_sstable::{Entry, Table, Version};

use crate::counters::{PerThread, RunCounts};
use crate::error::Result;
use crate::keys::common_prefix;
use crate::run::{self, Run, StoredTable};

/// All of a partition's tables in flat arrays, so that a lookup reaches their filters with few cache
/// misses. Key ranges are compared by their [heads](crate::heads).
pub(crate) struct SkipIndex {
    /// What every key in the tables starts with. The heads are of what follows it.
    prefix: Box<[u8]>,
    /// Each run's stretch of `candidates`, newest run first.
    runs: Box<[Range<usize>]>,
    /// The head of each candidate's last key.
    max_heads: Box<[u64]>,
    candidates: Box<[Candidate]>,
    /// Whether all the tables' filters and indexes are in memory.
    pub is_resident: bool,
}

/// What a lookup needs of one table. The table is a *candidate* for a key if its key range holds it.
pub(crate) struct Candidate {
    min_head: u64,
    /// The table's first filter, if it is in memory: here, so that no pointer is followed to it.
    first_filter: Option<Filter>,
    has_second_filter: bool,
    /// The statistics of its run.
    pub counts: Arc<PerThread<RunCounts>>,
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
        let is_resident = tables().all(|each| each.table.is_resident());
        Self {
            prefix: prefix.into(),
            runs: spans.into(),
            max_heads,
            candidates: candidates.into(),
            is_resident,
        }
    }

    /// Gives `found` each table whose key range holds `key`, newest first.
    #[inline(always)]
    pub fn for_each_candidate<'a>(&'a self, key: &[u8], mut found: impl FnMut(&'a Candidate)) {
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

/// The slow way, for when heads tie.
#[inline(never)]
fn by_whole_key<'a>(run: &'a [Candidate], key: &[u8]) -> Option<&'a Candidate> {
    let at = run.partition_point(|each| each.stored.max_key() < key);
    run.get(at).filter(|each| each.stored.min_key() <= key)
}

impl Candidate {
    #[inline(always)]
    pub fn table(&self) -> &Table {
        &self.stored.table
    }

    /// The newest version in `entry`, which is from this table, that a reader at `seq` sees.
    #[inline(always)]
    pub fn version_at<'a>(&self, entry: Entry<'a>, seq: u64) -> Option<Version<'a>> {
        run::version_at(entry, self.stored.base_seq, seq)
    }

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

    /// Asks the table's filters. `false` means that the key with this hash is certainly not there.
    #[inline(always)]
    pub fn may_contain(&self, hash: u64) -> Result<bool> {
        Ok(match &self.first_filter {
            Some(filter) if !self.has_second_filter => filter.contains_hash(hash),
            Some(filter) if !filter.contains_hash(hash) => false,
            _ => self.table().may_contain(hash)?,
        })
    }
}
