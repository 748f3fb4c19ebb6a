//! Flushing: a frozen generation's memtables become the newest runs, and its log goes.

use std::time::Instant;

use skipstone_sstable::Direction;

use super::filter_plan::FilterPlan;
use super::output::Output;
use super::rewrite::rewrite;
use crate::directory::LOG;
use crate::error::Result;
use crate::memtable::Memtable;
use crate::read::source::Source;
use crate::store::Store;
use crate::version::KeyspaceVersion;
use crate::version::retention::Retention;
use crate::write::generation::Generation;

/// Flushes `generation`, which must be the oldest.
pub(crate) fn flush(store: &Store, generation: &Generation) -> Result<()> {
    let started = Instant::now();
    // A write whose sync fails must never be seen, so tables get only what readers have.
    if store.sequences.visible() < generation.last_seq {
        store.sync_through(generation.last_seq)?;
    }
    let _routing_stays = store.flushing.lock();
    let mut flushed = Vec::new();
    for space in store.spaces() {
        let Some(memtable) = generation.memtable(space.id) else { continue };
        let version = space.last_view().version.clone();
        let retention = Retention {
            range_deletes: memtable.range_deletes.clone(),
            is_bottom: version.tables().next().is_none(),
            ..store.retention_at(generation.last_seq)
        };
        let mut output = output_for(store, &version, memtable.keys() as u64, retention.horizon());
        write_memtable(store, memtable, &retention, &mut output)?;
        flushed.push((space.id, output.finish()?, memtable));
    }
    let bytes: u64 =
        flushed.iter().flat_map(|each| &each.1).flatten().map(|each| each.table.file_bytes()).sum();
    store.publish(|catalog| {
        for (id, tables, memtable) in flushed {
            if let Some(version) = catalog.version_mut(id) {
                version.add(tables, memtable.range_deletes.iter());
            }
        }
        catalog.flushed_seq = generation.last_seq;
        catalog.logs.retain(|log| log.number > generation.log_number);
        Ok(())
    })?;
    store.directory.discard(&store.directory.file_path(generation.log_number, LOG));
    store.sequences.retire_logs(generation.log_number);
    tracing::info!(bytes, last_seq = generation.last_seq, elapsed = ?started.elapsed(), "flushed");
    Ok(())
}

/// An output for about `entries` new keys, which will lie on top of `version`.
pub(crate) fn output_for(
    store: &Store,
    version: &KeyspaceVersion,
    entries: u64,
    swept_seq: u64,
) -> Output {
    Output::new(
        store,
        &version.config,
        Some(&version.routing),
        plan_on_top(store, version, entries),
        swept_seq,
    )
}

pub(crate) fn plan_on_top(store: &Store, version: &KeyspaceVersion, entries: u64) -> FilterPlan {
    FilterPlan {
        run_entries: entries / version.trees.len() as u64,
        other_runs: version.trees.iter().map(|tree| tree.runs.clone()).collect(),
        adds_entries: true,
        ..FilterPlan::new(store)
    }
}

pub(crate) fn write_memtable(
    store: &Store,
    memtable: &Memtable,
    retention: &Retention,
    output: &mut Output,
) -> Result<()> {
    rewrite(store, Source::of_memtable(memtable, Direction::Forward).collect(), retention, output)
}
