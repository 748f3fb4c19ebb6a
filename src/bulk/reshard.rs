//! Resharding: changing a keyspace's routing while reads and writes go on.
//!
//! The tables are copied into the new partitions on the side, and then the runs that were flushed
//! meanwhile, until little is left. One edit then swaps routing and partitions together. Memtables
//! know nothing of routing, so readers and writers never notice, and a crash before that edit leaves
//! the keyspace as it was.

use std::time::{Duration, Instant};

use skipstone_shard::Routing;

use crate::catalog::layout::Layout;
use crate::catalog::partition::Partition;
use crate::catalog::view::View;
use crate::compaction::output::{Output, filter_plan_on_top};
use crate::compaction::retention::{Retention, is_past};
use crate::compaction::rewrite::rewrite;
use crate::compaction::sink::Destination;
use crate::error::Result;
use crate::read::input::Input;
use crate::run::Run;
use crate::skip::policy::FilterPlan;
use crate::store::Store;
use crate::store::keyspace::KeyspaceState;
use crate::write::commit::Writer;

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

/// Gives `keyspace` the routing that `choose` makes of its present one.
pub(crate) fn reshard(
    writer: &Writer,
    keyspace: &KeyspaceState,
    choose: impl FnOnce(&Routing) -> Result<Routing>,
) -> Result<ReshardReport> {
    let (store, started) = (&*writer.store, Instant::now());
    let one_at_a_time = keyspace.own_routing();
    let routing = choose(&keyspace.view()?.layout.routing)?;
    let keys_fit_both = writer.require_routing(keyspace.id, routing.clone())?;
    let copy_and_switch = || {
        // A key that the new routing refuses must come to light before the switch.
        if !routing.takes_any_key() {
            writer.flush()?;
        }
        let _no_compaction = store.compactions.reserve(keyspace.id, &store.health)?;
        loop {
            if let Some(result) = Reshard::new(store, keyspace, routing.clone()).run().transpose() {
                return result;
            }
        }
    };
    let result = copy_and_switch();
    drop(keys_fit_both);
    drop(one_at_a_time);
    let report = ReshardReport { elapsed: started.elapsed(), ..result? };
    tracing::info!(keyspace = &*keyspace.name, %routing, ?report, "resharded");
    Ok(report)
}

struct Reshard<'a> {
    store: &'a Store,
    keyspace: &'a KeyspaceState,
    /// For each old partition, the new one that holds exactly the same keys.
    kept_as: Vec<Option<usize>>,
    /// For each old partition, how many of its runs have been copied.
    copied_runs: Vec<usize>,
    next: Layout,
    /// The latest time at which expiry has been judged.
    time_ms: u64,
}

impl<'a> Reshard<'a> {
    fn new(store: &'a Store, keyspace: &'a KeyspaceState, routing: Routing) -> Self {
        let old = &keyspace.last_view().layout;
        Self {
            store,
            keyspace,
            kept_as: (0..old.partitions.len())
                .map(|at| old.routing.keeps_partition(&routing, at))
                .collect(),
            copied_runs: vec![0; old.partitions.len()],
            next: Layout::empty(old.name.clone(), old.config.clone(), routing),
            time_ms: 0,
        }
    }

    /// `None` means that the clock was put back meanwhile, and nothing has changed.
    fn run(mut self) -> Result<Option<ReshardReport>> {
        let (store, keyspace) = (self.store, self.keyspace);
        let view = || keyspace.view().map(|view| view.clone());
        for _ in 0..MAX_ROUNDS {
            let view = view()?;
            if self.uncopied(&view).map(Run::file_bytes).sum::<u64>()
                <= store.budget.memtable_bytes as u64 / 4
            {
                break;
            }
            self.copy(&view)?;
        }
        let _no_flush = store.flushes.lock_against_reshard();
        self.copy(&*view()?)?;
        let Self { kept_as, mut next, time_ms, .. } = self;
        let report = ReshardReport {
            bytes_rewritten: next.runs().map(Run::file_bytes).sum(),
            partitions_kept: kept_as.iter().flatten().count(),
            ..Default::default()
        };
        store.publish(|catalog| {
            if !is_past(store, time_ms) {
                return Ok(None);
            }
            if let Some(layout) = catalog.layout_mut(keyspace.id) {
                for (partition, place) in layout.partitions.iter().zip(kept_as) {
                    place.inspect(|&place| {
                        next.partitions[place] = Partition::new(partition.runs.clone()).into()
                    });
                }
                (layout.routing, layout.partitions) = (next.routing, next.partitions);
                layout.drop_obsolete_range_tombstones();
            }
            Ok(Some(report))
        })
    }

    /// The runs that are still to be copied, each partition's newest first.
    fn uncopied<'v>(&self, view: &'v View) -> impl Iterator<Item = &'v Run> {
        let changing =
            view.layout.partitions.iter().enumerate().filter(|(at, _)| self.kept_as[*at].is_none());
        changing.flat_map(|(at, partition)| partition.runs[self.copied_runs[at]..].iter().rev())
    }

    /// Merges those runs into one more run in each new partition.
    fn copy(&mut self, view: &View) -> Result<()> {
        let store = self.store;
        let retention = Retention {
            is_bottom: self.next.tables().next().is_none(),
            ..Retention::for_tables(store, view)
        };
        self.time_ms = self.time_ms.max(retention.time_ms);
        let entries = self.uncopied(view).map(Run::entries).sum();
        self.next.config = view.layout.config.clone();
        let filters =
            FilterPlan { adds_entries: false, ..filter_plan_on_top(store, &self.next, entries) };
        let destination = Destination::new(store, self.keyspace.id)?
            .counted_in(&store.written.compaction_bytes)
            .leaving_room_for_the_log(store);
        let mut output = Output::new(store, destination, &self.next, filters);
        output.applied_seq = retention.oldest_reader();
        let inputs = self.uncopied(view).filter_map(|run| Input::to_rewrite(run.tables.clone()));
        rewrite(store, inputs.collect(), &retention, &mut output)?;
        self.next.add(output.finish()?, std::iter::empty());
        self.copied_runs =
            view.layout.partitions.iter().map(|partition| partition.runs.len()).collect();
        Ok(())
    }
}
