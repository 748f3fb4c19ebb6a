//! Resharding while reads and writes go on.
//!
//! The tables are copied into the new partitions on the side, and then the runs that were flushed
//! meanwhile, until little is left. One edit then swaps routing and trees together. Memtables know
//! nothing of routing, so readers and writers never notice, and a crash before that edit leaves the
//! keyspace as it was.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skipstone_shard::Routing;

use super::keyspace::Keyspace;
use crate::compaction::filter_plan::FilterPlan;
use crate::compaction::flush::plan_on_top;
use crate::compaction::output::Output;
use crate::compaction::rewrite::rewrite;
use crate::error::Result;
use crate::read::source::Source;
use crate::store::commit::WriteLock;
use crate::version::KeyspaceVersion;
use crate::version::retention::Retention;
use crate::version::tree::{Run, Tree};
use crate::version::view::View;

/// If writes come as fast as they are copied, flushes have to wait for the last round anyway.
const MAX_ROUNDS: usize = 8;

/// What a reshard did.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ReshardReport {
    /// The size of the tables that it wrote.
    pub bytes_rewritten: u64,
    /// The partitions that hold the same keys as before, and were not touched.
    pub partitions_kept: usize,
    /// How long it took.
    pub elapsed: Duration,
}

impl Keyspace {
    /// Changes the number of partitions under the same scheme, and returns when that is done.
    ///
    /// Reads, writes, snapshots and open scans go on undisturbed. It needs free disk for a copy of
    /// the partitions that change. If it fails or the process dies, the keyspace stays as it was.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let seen = skipstone::Db::open(&dir)?.keyspace("seen")?;
    /// seen.insert("key", "value")?;
    /// seen.reshard(8)?;
    /// assert_eq!(seen.routing().partitions(), 8);
    /// assert!(seen.contains_key("key")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reshard(&self, partitions: usize) -> Result<ReshardReport> {
        self.reshard_with(|routing| Ok(routing.resized(partitions)?))
    }

    /// As [`Keyspace::reshard`], to any routing. It fails if a stored key does not fit the new one,
    /// and while it runs such keys are refused.
    pub fn reshard_to(&self, routing: Routing) -> Result<ReshardReport> {
        self.reshard_with(|_| Ok(routing))
    }

    /// As [`Keyspace::reshard`], but moves half of one partition to a new one and touches no other.
    pub fn split_partition(&self, partition: usize) -> Result<ReshardReport> {
        self.reshard_with(|routing| Ok(routing.split(partition)?))
    }

    fn reshard_with(
        &self,
        choose: impl FnOnce(&Routing) -> Result<Routing>,
    ) -> Result<ReshardReport> {
        let (store, id, started) = (&self.store, self.space.id, Instant::now());
        let _one_at_a_time = self.space.routing_lock.write();
        let old = self.space.view()?.version.routing.clone();
        let routing = choose(&old)?;
        WriteLock::take(store)?.writer.next_routing.insert(id, routing.clone());
        let result = (|| {
            // A key that the new routing refuses must come to light before the switch.
            if !routing.takes_any_key() {
                store.flush()?;
            }
            let _no_compaction = store.work.hold(id)?;
            self.copy_and_switch(Copying::new(&old, &self.space.last_view().version, routing))
        })();
        store.writer.lock().next_routing.remove(&id);
        let report = ReshardReport { elapsed: started.elapsed(), ..result? };
        tracing::info!(keyspace = self.name(), routing = %self.routing(), ?report, "resharded");
        Ok(report)
    }

    fn copy_and_switch(&self, mut copying: Copying) -> Result<ReshardReport> {
        let store = &self.store;
        let view = || self.space.view().map(|view| Arc::clone(&view));
        for _ in 0..MAX_ROUNDS {
            let view = view()?;
            if copying.uncopied(&view).map(Run::file_bytes).sum::<u64>()
                <= store.settings.memtable_bytes as u64 / 4
            {
                break;
            }
            copying.copy(self, &view)?;
        }
        let _no_flush = store.flushing.lock();
        copying.copy(self, &*view()?)?;
        let Copying { kept_as, mut next, .. } = copying;
        let report = ReshardReport {
            bytes_rewritten: next.runs().map(Run::file_bytes).sum(),
            partitions_kept: kept_as.iter().flatten().count(),
            ..Default::default()
        };
        store.publish(|catalog| {
            if let Some(version) = catalog.version_mut(self.space.id) {
                for (tree, place) in version.trees.iter().zip(kept_as) {
                    place.inspect(|&place| next.trees[place] = Tree::new(tree.runs.clone()).into());
                }
                (version.routing, version.trees) = (next.routing, next.trees);
                version.forget_spent_deletes();
            }
            Ok(report)
        })
    }
}

/// A reshard's progress.
struct Copying {
    /// For each old partition, the new one that holds exactly the same keys.
    kept_as: Vec<Option<usize>>,
    /// For each old partition, how many of its runs have been copied.
    copied_runs: Vec<usize>,
    next: KeyspaceVersion,
}

impl Copying {
    fn new(old: &Routing, version: &KeyspaceVersion, routing: Routing) -> Self {
        Self {
            kept_as: (0..old.partitions())
                .map(|partition| old.keeps_partition(&routing, partition))
                .collect(),
            copied_runs: vec![0; old.partitions()],
            next: KeyspaceVersion::empty(version.name.clone(), version.config.clone(), routing),
        }
    }

    /// The runs that are still to be copied, each partition's newest first.
    fn uncopied<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a Run> {
        let changing =
            view.version.trees.iter().enumerate().filter(|(at, _)| self.kept_as[*at].is_none());
        changing.flat_map(|(at, tree)| tree.runs[self.copied_runs[at]..].iter().rev())
    }

    /// Merges those runs into one more run in each new partition.
    fn copy(&mut self, keyspace: &Keyspace, view: &View) -> Result<()> {
        let store = &keyspace.store;
        let is_first = self.next.tables().next().is_none();
        let retention = Retention { is_bottom: is_first, ..store.retention(view) };
        let entries = self.uncopied(view).map(Run::entries).sum();
        let filters = FilterPlan { adds_entries: false, ..plan_on_top(store, &self.next, entries) };
        let mut output = Output::new(
            store,
            &view.version.config,
            Some(&self.next.routing),
            filters,
            retention.horizon(),
        );
        let sources =
            self.uncopied(view).filter_map(|run| Source::to_rewrite(run, 0..run.tables.len()));
        rewrite(store, sources.collect(), &retention, &mut output)?;
        self.next.add(output.finish()?, std::iter::empty());
        self.copied_runs = view.version.trees.iter().map(|tree| tree.runs.len()).collect();
        Ok(())
    }
}
