//! Carrying out one slice: writing its outputs, and then swapping them for its inputs in one edit.

use std::sync::Arc;
use std::time::Instant;

use super::output::{self, Output};
use super::retention::{Retention, is_past};
use super::rewrite::rewrite;
use super::sink::Destination;
use super::slices::{Action, Slice};
use crate::catalog::view::View;
use crate::error::Result;
use crate::keys::KeyRange;
use crate::options::KeyspaceConfig;
use crate::read::input::Input;
use crate::run::{Run, StoredTable};
use crate::skip::policy::{FilterPlan, RunShare};
use crate::store::Store;

pub(super) struct Job<'a> {
    store: &'a Store,
    keyspace: (u32, Arc<str>),
    partition: usize,
    slice: Slice,
    steps: Vec<Step>,
    config: KeyspaceConfig,
    retention: Retention,
    filters: FilterPlan,
    destination: Destination,
}

/// Inputs that become tables of one run.
struct Step {
    target_run: u64,
    /// Each run's, newest run first.
    inputs: Vec<Arc<[StoredTable]>>,
    /// Whether no run beneath the target holds keys in the inputs' range.
    is_bottom: bool,
}

impl Step {
    fn new(runs: &[Run], target_run: u64, inputs: Vec<Arc<[StoredTable]>>) -> Self {
        let tables = || inputs.iter().flat_map(|tables| tables.iter());
        let (min, max) =
            (tables().map(StoredTable::min_key).min(), tables().map(StoredTable::max_key).max());
        let keys = KeyRange::new(min.unwrap_or_default()..=max.unwrap_or_default());
        let mut beneath = runs.iter().filter(|run| run.number < target_run);
        Self { target_run, is_bottom: beneath.all(|run| run.overlapping(&keys).is_empty()), inputs }
    }

    fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.inputs.iter().flat_map(|tables| tables.iter())
    }
}

impl<'a> Job<'a> {
    pub fn new(
        store: &'a Store,
        keyspace_id: u32,
        view: &View,
        partition: usize,
        slice: &Slice,
    ) -> Result<Self> {
        let runs = &view.layout.partitions[partition].runs;
        let inputs_in = |run: &Run| {
            let inputs = run.tables.iter().filter(|table| slice.inputs.contains(&table.number()));
            Some((run.number, inputs.cloned().collect::<Arc<[_]>>()))
                .filter(|each| !each.1.is_empty())
        };
        let inputs = runs.iter().rev().filter_map(inputs_in);
        let steps = match slice.action {
            Action::Cut => inputs.map(|(run, tables)| Step::new(runs, run, vec![tables])).collect(),
            _ => vec![Step::new(
                runs,
                *slice.region.runs.start(),
                inputs.map(|each| each.1).collect(),
            )],
        };
        let (merged, others): (Vec<&Run>, Vec<_>) =
            runs.iter().partition(|run| slice.region.runs.contains(&run.number));
        Ok(Self {
            store,
            keyspace: (keyspace_id, view.layout.name.clone()),
            partition,
            slice: slice.clone(),
            steps,
            config: view.layout.config.clone(),
            retention: Retention::for_tables(store, view),
            filters: FilterPlan {
                run_entries: merged.into_iter().map(Run::entries).sum(),
                other_runs: vec![others.into_iter().map(RunShare::of).collect()],
                ..output::filter_plan(store)
            },
            destination: Destination::new(store, keyspace_id)?
                .counted_in(&store.written.compaction_bytes)
                .leaving_room_for_the_log(store),
        })
    }

    /// For a run that a user asked for, which is not expected to get others on top of it.
    pub fn for_a_lone_run(mut self) -> Self {
        self.filters.stays_alone = true;
        self
    }

    pub fn run(self) -> Result<()> {
        let (started, action) = (Instant::now(), self.slice.action);
        let write = |step: &Step| match action {
            Action::Drop => Ok((step.target_run, Vec::new())),
            Action::Move => Ok((step.target_run, step.tables().cloned().collect())),
            Action::Merge | Action::Cut => {
                self.rewrite(step).map(|tables| (step.target_run, tables))
            }
        };
        let outputs = self.steps.iter().map(write).collect::<Result<Vec<_>>>()?;
        self.store.publish(|catalog| {
            // A slice that is left out is picked again.
            if is_past(self.store, self.retention.time_ms)
                && let Some(layout) = catalog.layout_mut(self.keyspace.0)
            {
                let partition = &mut layout.partitions[self.partition];
                *partition = partition.replacing(&self.slice.inputs, &outputs).into();
                layout.drop_obsolete_range_tombstones();
            }
            Ok(())
        })?;
        let output_bytes: u64 =
            outputs.iter().flat_map(|each| &each.1).map(StoredTable::file_bytes).sum();
        let input_bytes: u64 =
            self.steps.iter().flat_map(Step::tables).map(StoredTable::file_bytes).sum();
        // A cut only prepares a merge, and a merge that frees half of what it reads has paid for itself.
        if action == Action::Merge && 2 * output_bytes > input_bytes {
            self.store.compactions.note_rewritten(output_bytes);
        }
        tracing::info!(
            keyspace = &*self.keyspace.1,
            partition = self.partition,
            ?action,
            input_bytes,
            output_bytes,
            elapsed = ?started.elapsed(),
            "compacted"
        );
        Ok(())
    }

    fn rewrite(&self, step: &Step) -> Result<Vec<StoredTable>> {
        let retention = Retention { is_bottom: step.is_bottom, ..self.retention.clone() };
        let mut output = Output::to_partition(
            self.store,
            self.destination.clone(),
            &self.config,
            self.partition,
            self.filters.clone(),
        );
        output.applied_seq = retention.oldest_reader();
        output.set_fences(&self.slice.fences, self.slice.action == Action::Cut);
        let inputs = step.inputs.iter().cloned().filter_map(Input::to_rewrite);
        rewrite(self.store, inputs.collect(), &retention, &mut output)?;
        Ok(output.finish()?.concat())
    }
}
