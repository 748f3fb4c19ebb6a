//! The skip layer: a lookup asks the filters across files before it seeks into any.
//!
//! A lookup's time is the length of its chain of dependent cache misses. So it hashes the key
//! once, finds each run's one candidate table in a flat array, starts fetching the memtable's slot
//! and all the candidates' filters together, and only then looks at any of them.

use std::ops::Range;
use std::sync::Arc;

use skipstone_filter::{Filter, hash};
use skipstone_sstable::Entry;
use skipstone_sstable::key::head;
use smallvec::SmallVec;

use super::Reader;
use crate::counters::{PartitionCounts, PerThread, RunCounts};
use crate::error::Result;
use crate::keys::common_prefix;
use crate::version::tree::{Run, StoredTable};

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

/// What a source said about a key: nothing, or the answer.
pub(super) type Answer<R> = Option<Option<R>>;

impl Candidate {
    #[inline(always)]
    pub(super) fn prefetch_filter(&self, hash: u64) {
        if let Some(filter) = &self.first_filter {
            filter.prefetch_hash(hash);
        }
    }

    /// Asks the table's filters, and counts a "no" as a seek saved.
    #[inline(always)]
    pub(super) fn may_contain(&self, hash: u64, counts: &PartitionCounts) -> Result<bool> {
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
    pub(super) fn count_seek(&self, found: bool, counts: &PartitionCounts) {
        let run = self.counts.mine();
        counts.seeks.add(1);
        run.seeks.add(1);
        counts.false_seeks.add((!found).into());
        run.false_seeks.add((!found).into());
    }
}

impl Reader<'_> {
    /// What `make` makes of the key's value, if it has one.
    #[inline]
    pub fn get<R>(&self, key: &[u8], make: impl Fn(&[u8]) -> R) -> Result<Option<R>> {
        let hash = hash(key);
        let tree = self.view.version.tree_for(key)?;
        let mut candidates = SmallVec::<[&Candidate; 16]>::new();
        tree.skip.locate(key, |candidate| candidates.push(candidate));
        let counts = tree.counts.mine();
        counts.lookups.add(1);

        // While this thread's lookups end in tables, it fetches the index of the two oldest runs,
        // which hold most keys, together with the filters.
        let mut leaves = [None; 2];
        if counts.ended_in_table.is_likely() {
            for (leaf, candidate) in leaves.iter_mut().zip(candidates.iter().rev()) {
                *leaf = candidate
                    .first_filter
                    .as_ref()
                    .map(|_| candidate.stored.table.find_leaf(key))
                    .transpose()?;
            }
            for (leaf, candidate) in leaves.iter().zip(candidates.iter().rev()) {
                leaf.inspect(|&leaf| candidate.stored.table.prefetch_leaf(leaf));
            }
        }
        self.view.memtables.iter().for_each(|memtable| memtable.prefetch(hash));
        candidates.iter().for_each(|candidate| candidate.prefetch_filter(hash));

        if let Some(answer) = self.ask_memtables(key, hash, &make) {
            counts.ended_in_table.note(false);
            return Ok(answer);
        }
        for (at, candidate) in candidates.iter().enumerate() {
            if candidate.may_contain(hash, counts)? {
                let ask = |entry: Entry| self.ask_entry(candidate, entry, &make);
                let table = &*candidate.stored.table;
                let leaf = leaves.get(candidates.len() - 1 - at).copied().flatten();
                let found = table.get_under(
                    leaf.map_or_else(|| table.find_leaf(key), Ok)?,
                    key,
                    hash,
                    ask,
                )?;
                candidate.count_seek(found.is_some(), counts);
                if let Some(Some(answer)) = found {
                    counts.ended_in_table.note(true);
                    return Ok(answer);
                }
            }
        }
        counts.ended_in_table.note(false);
        Ok(None)
    }

    #[inline(always)]
    pub(super) fn ask_memtables<R>(
        &self,
        key: &[u8],
        hash: u64,
        make: impl FnOnce(&[u8]) -> R,
    ) -> Answer<R> {
        let version =
            self.view.memtables.iter().find_map(|memtable| memtable.get(key, hash, self.seq))?;
        Some(self.value_of(key, version).map(make))
    }

    #[inline(always)]
    pub(super) fn ask_entry<R>(
        &self,
        candidate: &Candidate,
        entry: Entry,
        make: impl FnOnce(&[u8]) -> R,
    ) -> Answer<R> {
        let version = candidate.stored.version_at(entry, self.seq)?;
        Some(self.value_of(entry.key(), version).map(make))
    }
}
