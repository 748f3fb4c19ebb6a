//! Writing tables: flushes and compactions.
//!
//! A [flush] turns frozen memtables into a new run. Runs pile up, and each costs every read a little,
//! so a *compaction* merges some of them into one. That also drops overwritten and deleted values. The
//! price is *write amplification*: each byte is written again for every merge that it takes part in.
//!
//! Both are a [`rewrite`]: merge some inputs, keep the versions that [`retention`] says someone can
//! still see, and write them to an [`output`]. The [`picker`] only decides what to merge.

pub(crate) mod flush;
pub(crate) mod output;
mod picker;
pub(crate) mod retention;
pub(crate) mod rewrite;
mod summary;

use std::time::Instant;

use self::output::{Destination, Output};
use self::picker::{Action, Plan};
use self::retention::Retention;
use self::rewrite::rewrite;
use crate::catalog::view::View;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::read::input::Input;
use crate::run::{Run, StoredTable};
use crate::skip::policy::FilterPlan;
use crate::store::Store;
use crate::store::keyspace::KeyspaceState;

/// Does the most urgent compaction of a partition, if any is due. The caller has claimed it.
pub(crate) fn compact_if_due(
    store: &Store,
    keyspace: &KeyspaceState,
    partition: usize,
) -> Result<()> {
    let view = keyspace.last_view();
    let Some(tables) = view.layout.partitions.get(partition) else { return Ok(()) };
    let compact = || {
        let summary = summary::summarise(tables, &Retention::for_tables(store, &view))?;
        store.compactions.recheck_at(summary.changes_at_ms);
        let plan =
            picker::pick(&summary.runs, store.budget.table_bytes, store.budget.table_keys(1));
        plan.map_or(Ok(()), |plan| {
            Compaction { store, keyspace, view: &view, partition, plan, is_full: false }.run()
        })
    };
    // The picker goes round a damaged table from now on.
    compact().inspect_err(|error| {
        if let Error::Damaged { path, .. } = error
            && let Some(stored) = tables.tables().find(|each| each.table.path() == path)
        {
            stored.file.set_damaged();
        }
    })
}

/// Merges each of the partitions that `choose` names into one run.
pub(crate) fn compact_fully(
    store: &Store,
    keyspace: &KeyspaceState,
    choose: impl FnOnce(&View) -> Result<Vec<usize>>,
) -> Result<()> {
    let _no_other_compaction = store.compactions.reserve(keyspace.id, &store.health)?;
    for partition in choose(&keyspace.last_view())? {
        let view = keyspace.last_view();
        let tables = &view.layout.partitions[partition];
        let Some(oldest) = tables.runs.first() else { continue };
        let inputs = tables.tables().map(StoredTable::number).collect();
        let plan = Plan { action: Action::Merge, inputs, target_run: oldest.number };
        Compaction { store, keyspace, view: &view, partition, plan, is_full: true }.run()?;
    }
    Ok(())
}

struct Compaction<'a> {
    store: &'a Store,
    keyspace: &'a KeyspaceState,
    view: &'a View,
    partition: usize,
    plan: Plan,
    /// Whether a user asked for one run, which is then not expected to get others on top of it.
    is_full: bool,
}

impl Compaction<'_> {
    /// Writes the outputs, and then swaps them for the inputs in one edit.
    fn run(&self) -> Result<()> {
        let started = Instant::now();
        let outputs = match self.plan.action {
            Action::Drop => Vec::new(),
            Action::Move => self.inputs().cloned().collect(),
            Action::Merge | Action::Split(_) => self.merge()?,
        };
        self.store.publish(|catalog| {
            if let Some(layout) = catalog.layout_mut(self.keyspace.id) {
                let partition = &mut layout.partitions[self.partition];
                *partition =
                    partition.replacing(&self.plan.inputs, self.plan.target_run, &outputs).into();
                layout.drop_obsolete_range_tombstones();
            }
            Ok(())
        })?;
        tracing::info!(
            keyspace = &*self.keyspace.name,
            partition = self.partition,
            action = ?self.plan.action,
            input_bytes = self.inputs().map(StoredTable::file_bytes).sum::<u64>(),
            output_bytes = outputs.iter().map(StoredTable::file_bytes).sum::<u64>(),
            elapsed = ?started.elapsed(),
            "compacted"
        );
        Ok(())
    }

    fn merge(&self) -> Result<Vec<StoredTable>> {
        let store = self.store;
        let retention =
            Retention { is_bottom: self.is_bottom(), ..Retention::for_tables(store, self.view) };
        let (merged, others): (Vec<_>, Vec<_>) =
            self.runs().iter().cloned().partition(|run| self.inputs_in(run).next().is_some());
        let filters = FilterPlan {
            run_entries: merged.iter().map(Run::entries).sum(),
            other_runs: vec![others],
            stays_alone: self.is_full,
            ..output::filter_plan(store)
        };
        let destination =
            Destination::new(store, self.keyspace.id)?.leaving_room_for_the_log(store);
        let mut output = Output::to_partition(
            store,
            destination,
            &self.view.layout.config,
            self.partition,
            filters,
        );
        output.applied_seq = retention.oldest_reader();
        if let Action::Split(keys) = self.plan.action {
            output.table_keys = keys;
        }
        let inputs = merged
            .iter()
            .rev()
            .filter_map(|run| Input::to_rewrite(self.inputs_in(run).cloned().collect()));
        rewrite(store, inputs.collect(), &retention, &mut output)?;
        Ok(output.finish()?.concat())
    }

    /// Whether no run beneath the target holds keys in the inputs' range.
    fn is_bottom(&self) -> bool {
        let (min, max) = (
            self.inputs().map(StoredTable::min_key).min(),
            self.inputs().map(StoredTable::max_key).max(),
        );
        let keys = KeyRange::new(min.unwrap_or_default()..=max.unwrap_or_default());
        let mut beneath = self.runs().iter().filter(|run| run.number < self.plan.target_run);
        beneath.all(|run| run.overlapping(&keys).is_empty())
    }

    fn runs(&self) -> &[Run] {
        &self.view.layout.partitions[self.partition].runs
    }

    fn inputs(&self) -> impl Iterator<Item = &StoredTable> {
        self.runs().iter().flat_map(|run| self.inputs_in(run))
    }

    fn inputs_in<'r>(&self, run: &'r Run) -> impl Iterator<Item = &'r StoredTable> {
        run.tables.iter().filter(|table| self.plan.inputs.contains(&table.number()))
    }
}
