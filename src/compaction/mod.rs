//! Writing tables: flushes and compactions.
//!
//! Both are a [`rewrite`]: merge some sources, keep the versions that someone can still see, and
//! write them to an [`Output`](output::Output). The [`picker`] only decides what to merge.

pub(crate) mod filter_plan;
pub(crate) mod flush;
pub(crate) mod output;
pub(crate) mod picker;
pub(crate) mod rewrite;
pub(crate) mod sort_buffer;
mod survey;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use self::filter_plan::FilterPlan;
use self::output::Output;
use self::picker::{Action, Plan};
use self::rewrite::rewrite;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::read::source::Source;
use crate::store::Store;
use crate::store::space::Space;
use crate::version::retention::Retention;
use crate::version::tree::StoredTable;
use crate::version::view::View;

/// Does the most urgent compaction of a partition, if any is due. The caller has claimed it.
pub(crate) fn compact_if_due(store: &Store, space: &Space, partition: usize) -> Result<()> {
    let view = space.last_view();
    let Some(tree) = view.version.trees.get(partition) else { return Ok(()) };
    let retention = store.retention(&view);
    let compact = || {
        let survey = survey::survey(tree, &retention)?;
        store.work.look_again_at(survey.changes_at_ms);
        picker::pick(&survey.runs, store.settings.table_bytes, store.settings.table_keys(1))
            .map_or(Ok(()), |plan| carry_out(store, space, &view, partition, &plan, false))
    };
    compact().inspect_err(|error| {
        if let Error::Damaged { path, .. } = error
            && let Some(stored) = view.version.tables().find(|each| each.table.path() == path)
        {
            stored.name.is_damaged.store(true, Relaxed);
        }
    })
}

/// Merges all of a partition into one run. The caller holds the keyspace.
pub(crate) fn compact_fully(store: &Store, space: &Space, partition: usize) -> Result<()> {
    let view = space.last_view();
    let runs = &view.version.trees[partition].runs;
    let inputs: Vec<_> = runs.iter().map(|run| 0..run.tables.len()).enumerate().collect();
    if inputs.is_empty() {
        return Ok(());
    }
    carry_out(
        store,
        space,
        &view,
        partition,
        &Plan { action: Action::Merge, inputs, target: 0 },
        true,
    )
}

fn carry_out(
    store: &Store,
    space: &Space,
    view: &View,
    partition: usize,
    plan: &Plan,
    is_full: bool,
) -> Result<()> {
    let started = Instant::now();
    let runs = &view.version.trees[partition].runs;
    let inputs = || plan.inputs.iter().flat_map(|(run, tables)| &runs[*run].tables[tables.clone()]);
    let outputs = match plan.action {
        Action::Drop => Vec::new(),
        Action::Move => inputs().cloned().collect(),
        Action::Merge | Action::Split(_) => merge(store, view, partition, plan, is_full)?,
    };
    store.publish(|catalog| {
        if let Some(version) = catalog.version_mut(space.id) {
            let tree = &mut version.trees[partition];
            *tree = tree.replacing(&plan.inputs, plan.target, &outputs).into();
            version.forget_spent_deletes();
        }
        Ok(())
    })?;
    tracing::info!(
        keyspace = &*space.name,
        partition,
        action = ?plan.action,
        input_bytes = inputs().map(|each| each.table.file_bytes()).sum::<u64>(),
        output_bytes = outputs.iter().map(|each| each.table.file_bytes()).sum::<u64>(),
        elapsed = ?started.elapsed(),
        "compacted"
    );
    Ok(())
}

fn merge(
    store: &Store,
    view: &View,
    partition: usize,
    plan: &Plan,
    is_full: bool,
) -> Result<Vec<StoredTable>> {
    let runs = &view.version.trees[partition].runs;
    let inputs = || plan.inputs.iter().flat_map(|(run, tables)| &runs[*run].tables[tables.clone()]);
    let (min, max) =
        (inputs().map(StoredTable::min_key).min(), inputs().map(StoredTable::max_key).max());
    let keys = KeyRange::new(min.unwrap_or_default()..=max.unwrap_or_default());
    let is_bottom = runs[..plan.target].iter().all(|older| older.overlapping(&keys).is_empty());
    let retention = Retention { is_bottom, ..store.retention(view) };

    let is_input = |position: usize| plan.inputs.iter().any(|input| input.0 == position);
    let (merged, others): (Vec<_>, Vec<_>) =
        runs.iter().enumerate().partition(|run| is_input(run.0));
    let filters = FilterPlan {
        run_entries: merged.iter().map(|run| run.1.entries()).sum(),
        other_runs: vec![others.into_iter().map(|run| run.1.clone()).collect()],
        is_settled: is_full,
        ..FilterPlan::new(store)
    };
    let mut output = Output::new(store, &view.version.config, None, filters, retention.horizon());
    if let Action::Split(keys) = plan.action {
        output.table_keys = keys;
    }
    let sources = plan
        .inputs
        .iter()
        .rev()
        .filter_map(|(run, tables)| Source::to_rewrite(&runs[*run], tables.clone()));
    rewrite(store, sources.collect(), &retention, &mut output)?;
    Ok(output.finish()?.concat())
}
