//! How far compaction is behind, for the metrics. It asks the picker what is due, and starts nothing.

use std::collections::{BTreeMap, HashMap};

use super::garbage::{self, Circumstances};
use super::retention::Retention;
use super::summary::{self, Garbage, RunSummary};
use super::{picker, slices};
use crate::catalog::partition::Partition;
use crate::catalog::upkeep::{Estimated, Upkeep};
use crate::catalog::view::View;
use crate::run::StoredTable;
use crate::store::Store;

#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    /// What the merges that are due have yet to rewrite.
    pub debt_bytes: u64,
    pub garbage_bytes: u64,
}

/// The last estimate for each keyspace and partition. The picker's own would not do: it makes none
/// while compaction is paused or behind, which is just when they are wanted.
#[derive(Default)]
pub(crate) struct GarbageEstimates(BTreeMap<(u32, usize), Estimate>);

#[derive(Default)]
struct Estimate {
    made: Option<Estimated>,
    /// By table number.
    tables: HashMap<u64, Garbage>,
}

impl Estimate {
    fn is_out_of_date(&self, now: &Circumstances, view: &View, partition: &Partition) -> bool {
        // A reshard or a catching up starts `added` afresh, so new tables are told by their numbers.
        let is_new = |table: &&StoredTable| !self.tables.contains_key(&table.number());
        let is_much_new = |size: fn(&StoredTable) -> u64| {
            let new: u64 = partition.tables().filter(is_new).map(size).sum();
            new > 0 && garbage::NEW_PARTS * new >= partition.tables().map(size).sum()
        };
        let made = self.made.map(|made| Estimated { added: partition.added, ..made });
        made.is_none()
            || now.call_for_estimate(view, partition, made)
            || is_much_new(StoredTable::entries)
            || is_much_new(StoredTable::file_bytes)
    }
}

impl GarbageEstimates {
    pub fn forget_dropped(&mut self, store: &Store) {
        self.0.retain(|&(id, _), _| store.keyspace(id).is_some());
    }

    /// If it `may_sample`, estimates that are out of date are made again.
    pub fn backlog(&mut self, store: &Store, id: u32, view: &View, may_sample: bool) -> Backlog {
        let mut backlog = Backlog::default();
        if view.layout.runs().next().is_none() {
            return backlog;
        }
        let (now, retention) = (Circumstances::of(store), Retention::for_tables(store, view));
        for (at, partition) in view.layout.partitions.iter().enumerate() {
            let (mut runs, last) =
                (summary::summarise(partition, &retention), self.0.entry((id, at)).or_default());
            // A table that cannot be read leaves the last estimate standing.
            if may_sample
                && last.is_out_of_date(&now, view, partition)
                && let Ok(until_ms) =
                    garbage::estimate(store, &partition.runs, &retention, &mut runs)
            {
                let tables = runs.iter().flat_map(|run| &run.tables);
                last.tables = tables.map(|table| (table.number, table.garbage)).collect();
                last.made = Some(now.of_estimate(view, partition.added, until_ms));
            }
            for table in runs.iter_mut().flat_map(|run| &mut run.tables) {
                table.garbage = last.tables.get(&table.number).copied().unwrap_or_default();
                let Garbage { stale, shadowed, tombstones } = table.garbage;
                let dead_bytes =
                    if table.is_covered { table.bytes } else { stale + shadowed + tombstones };
                backlog.garbage_bytes += dead_bytes.min(table.bytes);
            }
            let merges = partition.upkeep.lock().merges.clone();
            backlog.debt_bytes += debt_bytes(store, &runs, Upkeep { merges, ..Default::default() });
        }
        backlog
    }
}

/// `upkeep` is a copy, with the merges that have been begun.
fn debt_bytes(store: &Store, runs: &[RunSummary], mut upkeep: Upkeep) -> u64 {
    let limits = super::limits_within(store, u64::MAX);
    slices::retire(runs, &mut upkeep);
    picker::begin_merges(runs, &mut upkeep, &limits, false);
    upkeep.merges.iter().map(|merge| slices::bytes_to_rewrite(runs, merge, &limits)).sum()
}
