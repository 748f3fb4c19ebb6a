//! Flushing: a frozen memtable set becomes the newest run of each partition, and its log is deleted.

use std::time::Instant;

use skipstone_sstable::Direction;

use super::output::{Destination, Output, filter_plan_on_top};
use super::retention::Retention;
use super::rewrite::rewrite;
use crate::catalog::layout::Layout;
use crate::error::Result;
use crate::memtable::{Memtable, MemtableSet};
use crate::read::input::Input;
use crate::run::StoredTable;
use crate::store::Store;
use crate::write::commit::Writer;

/// Flushes `set`, which must be the oldest.
pub(crate) fn flush(writer: &Writer, set: &MemtableSet) -> Result<()> {
    let (store, started) = (&*writer.store, Instant::now());
    // A write whose sync fails must never be seen, so tables get only what is visible.
    if store.sequences.visible() < set.last_seq {
        writer.sync_through(set.last_seq)?;
    }
    let no_reshard = store.flushes.exclude_flushes();
    let mut flushed = Vec::new();
    for (id, memtable) in set.memtables() {
        let Some(keyspace) = store.keyspace(id) else { continue };
        let layout = keyspace.last_view().layout.clone();
        let retention = Retention {
            is_bottom: layout.tables().next().is_none(),
            ..Retention::for_readers(store, set.last_seq, &memtable.range_tombstones)
        };
        let tables =
            write_memtable(store, Destination::new(store, id)?, memtable, &layout, &retention)?;
        flushed.push((id, tables, memtable));
    }
    let bytes: u64 =
        flushed.iter().flat_map(|each| &each.1).flatten().map(StoredTable::file_bytes).sum();
    store.publish(|catalog| {
        for (id, tables, memtable) in flushed {
            if let Some(layout) = catalog.layout_mut(id) {
                layout.add(tables, memtable.range_tombstones.iter());
            }
        }
        catalog.flushed_seq = set.last_seq;
        catalog.logs.retain(|log| log.number > set.log_number);
        Ok(())
    })?;
    drop(no_reshard);
    writer.retire_log(set.log_number);
    tracing::info!(bytes, last_seq = set.last_seq, elapsed = ?started.elapsed(), "flushed");
    Ok(())
}

/// Writes `memtable` as the tables of one run for each partition, to lie on top of `layout`.
pub(crate) fn write_memtable(
    store: &Store,
    destination: Destination,
    memtable: &Memtable,
    layout: &Layout,
    retention: &Retention,
) -> Result<Vec<Vec<StoredTable>>> {
    let filters = filter_plan_on_top(store, layout, memtable.keys() as u64);
    let mut output = Output::new(store, destination, layout, filters);
    output.applied_seq = retention.oldest_reader();
    rewrite(
        store,
        Input::of_memtable(memtable, Direction::Forward).collect(),
        retention,
        &mut output,
    )?;
    output.finish()
}
