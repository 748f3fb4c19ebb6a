//! The skip layer: a lookup asks the filters across files before it seeks into any.
//!
//! A lookup's time is the length of its chain of dependent cache misses. So it hashes the key
//! once, finds each run's one candidate table in a flat array, starts fetching the memtable's sieve
//! and all the candidates' filters together, and only then looks at any of them.

use skipstone_filter::hash;
use skipstone_sstable::Entry;
use smallvec::SmallVec;

use super::Reader;
use crate::error::Result;
use crate::version::skip_index::Candidate;

/// What a source said about a key: nothing, or the answer.
pub(super) type Answer<R> = Option<Option<R>>;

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
                    .is_resident()
                    .then(|| candidate.stored.table.find_leaf(key))
                    .transpose()?;
            }
            for (leaf, candidate) in leaves.iter().zip(candidates.iter().rev()) {
                leaf.inspect(|&leaf| candidate.stored.table.prefetch_leaf(leaf));
            }
        }
        for memtable in &self.view.memtables {
            memtable.prefetch_sieve(hash);
            if counts.ended_in_memtable.is_likely() {
                memtable.prefetch_slot(hash);
            }
        }
        candidates.iter().for_each(|candidate| candidate.prefetch_filter(hash));

        let answer = self.ask_memtables(key, hash, &make);
        counts.ended_in_memtable.note(answer.is_some());
        if let Some(answer) = answer {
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
