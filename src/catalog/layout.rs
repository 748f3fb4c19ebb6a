//! One keyspace's settings and tables.

use std::sync::Arc;

use skipstone_shard::Routing;

use super::partition::Partition;
use crate::counters::Tally;
use crate::error::Result;
use crate::options::KeyspaceConfig;
use crate::range_tombstones::{RangeTombstone, RangeTombstones};
use crate::run::{Run, StoredTable};

#[derive(Clone)]
pub(crate) struct Layout {
    pub name: Arc<str>,
    pub config: KeyspaceConfig,
    /// Says which partition each key belongs to.
    pub routing: Routing,
    pub partitions: Vec<Arc<Partition>>,
    /// The flushed range tombstones that may still cover something in a table.
    pub range_tombstones: RangeTombstones,
}

impl Layout {
    pub fn empty(name: Arc<str>, config: KeyspaceConfig, routing: Routing) -> Self {
        let partitions =
            (0..routing.partitions()).map(|_| Arc::new(Partition::new(Vec::new()))).collect();
        Self { name, config, routing, partitions, range_tombstones: RangeTombstones::default() }
    }

    /// The same settings and routing, with no data.
    pub fn emptied(&self) -> Self {
        Self::empty(self.name.clone(), self.config.clone(), self.routing.clone())
    }

    /// The number of the partition of `key`, or an error if the keyspace cannot hold such a key.
    #[inline(always)]
    pub fn partition_number(&self, key: &[u8]) -> Result<usize> {
        self.config.check_key(key)?;
        Ok(self.routing.partition_of(key)?)
    }

    #[inline(always)]
    pub fn partition_of(&self, key: &[u8]) -> Result<&Partition> {
        Ok(&self.partitions[self.partition_number(key)?])
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.partitions.iter().flat_map(|partition| &partition.runs)
    }

    pub fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.partitions.iter().flat_map(|partition| partition.tables())
    }

    /// The sum of its partitions' counts.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.partitions.iter().for_each(|partition| tally += partition.counts.tally());
        tally
    }

    /// The numbers of the partitions that it does not share with `old`.
    pub fn partitions_changed_from(&self, old: Option<&Self>) -> impl Iterator<Item = usize> {
        (0..self.partitions.len()).filter(move |&at| {
            let old = old.and_then(|old| old.partitions.get(at));
            old.is_none_or(|old| !Arc::ptr_eq(old, &self.partitions[at]))
        })
    }

    /// Adds a newest run to each partition that has tables in `tables`, and range tombstones that are
    /// newer than the others.
    pub fn add<'a>(
        &mut self,
        tables: Vec<Vec<StoredTable>>,
        tombstones: impl Iterator<Item = &'a RangeTombstone>,
    ) {
        for (partition, tables) in self.partitions.iter_mut().zip(tables) {
            if !tables.is_empty() {
                *partition = Arc::new(partition.with_newest_run(tables));
            }
        }
        let new: Vec<_> = tombstones.cloned().collect();
        if !new.is_empty() {
            self.range_tombstones =
                RangeTombstones::new(self.range_tombstones.iter().cloned().chain(new));
        }
        self.drop_obsolete_range_tombstones();
    }

    /// Drops the range tombstones that have nothing left to cover in any table.
    pub fn drop_obsolete_range_tombstones(&mut self) {
        let Some(newest) = self.range_tombstones.iter().next_back() else { return };
        let is_old = |run: &&Run| run.tables.iter().any(|table| table.predates(newest.seq));
        let old_runs: Vec<_> = self.runs().filter(is_old).collect();
        let is_needed = |tombstone: &&RangeTombstone| {
            let mut tables =
                old_runs.iter().flat_map(|run| &run.tables[run.overlapping(&tombstone.range)]);
            tables.any(|table| table.predates(tombstone.seq))
        };
        if !self.range_tombstones.iter().all(|tombstone| is_needed(&tombstone)) {
            self.range_tombstones =
                RangeTombstones::new(self.range_tombstones.iter().filter(is_needed).cloned());
        }
    }
}
