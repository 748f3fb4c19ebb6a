//! Writing tables: flushes and compactions.
//!
//! A [flush] turns frozen memtables into a new run. Runs pile up, and each costs every read a little,
//! so a *compaction* merges some of them into one. That also drops overwritten and deleted values. The
//! price is *write amplification*: each byte is written again for every merge that it takes part in.
//!
//! Both are a [`rewrite`]: merge some inputs, keep the versions that [`retention`] says someone can
//! still see, and write them to an [`output`]. The [`picker`] decides what to merge, from a [`summary`]
//! and an estimate of [`garbage`]. A merge is divided into [`slices`], and each of those is a [`job`].

pub(crate) mod debt;
pub(crate) mod flush;
pub(crate) mod garbage;
mod job;
pub(crate) mod live_keys;
pub(crate) mod mend;
pub(crate) mod output;
mod picker;
pub(crate) mod retention;
pub(crate) mod rewrite;
#[cfg(test)]
mod simulator;
pub(crate) mod sink;
mod slices;
mod summary;

use self::garbage::Circumstances;
use self::job::Job;
use self::retention::Retention;
use self::slices::{Limits, Slice};
use crate::catalog::partition::Partition;
use crate::catalog::upkeep::Upkeep;
use crate::catalog::view::View;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::store::keyspace::KeyspaceState;

/// Does the next slice of a partition's compaction, and returns whether one was due. The caller has
/// claimed the partition, and other threads may have too.
pub(crate) fn compact_if_due(
    store: &Store,
    keyspace: &KeyspaceState,
    partition: usize,
) -> Result<bool> {
    let Some(upkeep) =
        keyspace.last_view().layout.partitions.get(partition).map(|each| each.upkeep.clone())
    else {
        return Ok(false);
    };
    let mut state = upkeep.lock();
    // A slice is running until after its edit, so a view taken under the lock shows all the others.
    let view = keyspace.last_view();
    let Some(tables) = view.layout.partitions.get(partition) else { return Ok(false) };
    let Some(slice) = pick(store, &view, tables, &mut state)? else { return Ok(false) };
    drop(state);
    // Another thread may find another slice.
    store.compactions.enqueue([(keyspace.id, partition)]);

    let job = Job::new(store, keyspace.id, &view, partition, &slice);
    // The job holds only its own inputs, so that other slices' files go as soon as they are replaced.
    drop(view);
    let result = job.and_then(Job::run);
    let mut state = upkeep.lock();
    state.running.retain(|region| *region != slice.region);
    if let Err(error) = &result {
        // The other merges go on, since they may make the room that this one lacked.
        state.merges.retain(|merge| !merge.region.meets(&slice.region));
        state.estimated = None;
        // Mark a damaged table, so that later compactions leave it out.
        if let Error::Damaged { path, .. } = error
            && let Some(stored) =
                keyspace.last_view().layout.tables().find(|each| each.table.path() == path)
        {
            stored.file.set_damaged();
        }
    }
    result.map(|()| true)
}

fn pick(
    store: &Store,
    view: &View,
    partition: &Partition,
    upkeep: &mut Upkeep,
) -> Result<Option<Slice>> {
    let now = Circumstances::of(store);
    let retention = Retention::for_tables(store, view);
    let mut runs = summary::summarise(partition, &retention);
    upkeep.scan_cost_ns = runs.iter().map(|run| run.scan_cost_ns).sum();
    slices::retire(&runs, upkeep);
    let mut estimated = None;
    if upkeep.merges.is_empty()
        && runs.len() <= picker::FAR_TOO_MANY_RUNS
        && now.call_for_estimate(view, partition, upkeep.estimated)
    {
        let until_ms = garbage::estimate(store, &partition.runs, &retention, &mut runs)?;
        estimated = Some(now.of_estimate(view, partition.added, until_ms));
    }
    let slice = picker::pick(&runs, upkeep, &limits(store), now.is_idle);
    if estimated.is_some() {
        // An estimate stands only if it called for nothing, since other work may have come first.
        upkeep.estimated = estimated.filter(|_| slice.is_none() && upkeep.merges.is_empty());
    }
    Ok(slice)
}

/// On a disk that is nearly full, slices are made small enough to fit.
fn limits(store: &Store) -> Limits {
    limits_within(store, store.directory.fs().free_bytes(&store.directory.path).unwrap_or(u64::MAX))
}

fn limits_within(store: &Store, free_bytes: u64) -> Limits {
    let (table_bytes, table_keys) = (store.budget.table_bytes, store.budget.table_keys(1));
    Limits {
        table_bytes,
        table_keys,
        max_slice_bytes: (Limits::SLICE_TABLES * table_bytes).min(free_bytes / 2),
    }
}

/// Queues the partitions in which work may have come due without an edit: through expiry, the end of a
/// snapshot, scans, or a pause in the writes.
pub(crate) fn enqueue_changed(store: &Store) {
    let (now, mut changed) = (Circumstances::of(store), Vec::new());
    for (id, view) in store.views() {
        for (at, partition) in
            view.layout.partitions.iter().enumerate().filter(|each| !each.1.runs.is_empty())
        {
            // A thread that holds the lock is looking already.
            let Some(upkeep) = partition.upkeep.try_lock() else { continue };
            if now.call_for_estimate(&view, partition, upkeep.estimated)
                || partition.runs.iter().map(summary::scan_cost_ns).sum::<u64>()
                    != upkeep.scan_cost_ns
            {
                changed.push((id, at));
            }
        }
    }
    store.compactions.enqueue(changed);
}

/// Whether a partition has so many runs that even a program which added little must merge some.
pub(crate) fn is_far_behind(keyspace: &KeyspaceState, partition: usize) -> bool {
    let view = keyspace.last_view();
    view.layout
        .partitions
        .get(partition)
        .is_some_and(|each| each.runs.len() > picker::FAR_TOO_MANY_RUNS)
}

/// Rewrites each of the partitions that `choose` names as one run.
pub(crate) fn compact_fully(
    store: &Store,
    keyspace: &KeyspaceState,
    choose: impl FnOnce(&View) -> Result<Vec<usize>>,
) -> Result<()> {
    let _no_other_compaction = store.compactions.reserve(keyspace.id, &store.health)?;
    let partitions = choose(&keyspace.last_view())?;
    let compact = |partition| {
        while let Err(error) = compact_partition(store, keyspace, partition) {
            mend::mend_or_fail(store, keyspace, partition, error)?;
        }
        Ok(())
    };
    // Damage in one partition does not keep the others from being compacted.
    let mut damage = Ok(());
    for result in partitions.into_iter().map(compact) {
        match result {
            Err(Error::Damaged { .. }) => damage = damage.and(result),
            _ => result?,
        }
    }
    damage
}

/// It goes in rounds, with a slice for each of the store's compaction threads.
fn compact_partition(store: &Store, keyspace: &KeyspaceState, partition: usize) -> Result<()> {
    let mut upkeep = None;
    loop {
        let view = keyspace.last_view();
        let runs =
            summary::summarise(&view.layout.partitions[partition], &Retention::newest_only(0));
        let upkeep = upkeep.get_or_insert_with(|| Upkeep {
            merges: picker::rewrite_all(&runs).into_iter().collect(),
            ..Default::default()
        });
        upkeep.running.clear();
        slices::retire(&runs, upkeep);
        let slices = std::iter::from_fn(|| slices::take_next(&runs, upkeep, &limits(store)));
        let jobs = slices.take(store.budget.compactors).map(|slice| {
            Job::new(store, keyspace.id, &view, partition, &slice).map(Job::for_a_lone_run)
        });
        let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
        drop(runs);
        drop(view);
        let Some(own) = jobs.pop() else { return Ok(()) };
        std::thread::scope(|scope| {
            // A slice that gets no thread is still there in the next round.
            let spawn =
                |job| std::thread::Builder::new().spawn_scoped(scope, || Job::run(job)).ok();
            let helpers: Vec<_> = jobs.into_iter().filter_map(spawn).collect();
            let joined = helpers.into_iter().map(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            joined.fold(own.run(), Result::and)
        })?;
    }
}
