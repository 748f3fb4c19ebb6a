//! Flushing: a frozen memtable set becomes the newest run of each partition, and its log is deleted.

use std::time::Instant;

use skipstone_sstable::Direction;

use super::output::{Output, filter_plan_on_top};
use super::retention::{Retention, is_past};
use super::rewrite::rewrite;
use super::sink::{Destination, SyncGroup};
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
    let bytes = loop {
        if let Some(bytes) = write_and_publish(store, set)? {
            break bytes;
        }
    };
    writer.retire_log(set.log_number);
    tracing::info!(bytes, last_seq = set.last_seq, elapsed = ?started.elapsed(), "flushed");
    Ok(())
}

/// Returns the size of the new tables, or `None` if the clock was put back meanwhile.
fn write_and_publish(store: &Store, set: &MemtableSet) -> Result<Option<u64>> {
    let _routing_stays = store.flushes.lock_against_reshard();
    let (mut flushed, mut time_ms, syncs) = (Vec::new(), 0, SyncGroup::default());
    for (id, memtable) in set.memtables() {
        let Some(keyspace) = store.keyspace(id) else { continue };
        let layout = keyspace.last_view().layout.clone();
        let retention = Retention {
            is_bottom: layout.tables().next().is_none(),
            ..Retention::for_readers(store, set.last_seq, &memtable.range_tombstones)
        };
        time_ms = time_ms.max(retention.time_ms);
        let destination = Destination::new(store, id)?
            .counted_in(&store.written.flush_bytes)
            .syncing_with(&syncs);
        flushed.push((
            id,
            write_memtable(store, destination, memtable, &layout, &retention)?,
            memtable,
        ));
    }
    syncs.sync()?;
    let bytes =
        flushed.iter().flat_map(|each| &each.1).flatten().map(StoredTable::file_bytes).sum();
    store.publish_tables(bytes, |catalog| {
        if !is_past(store, time_ms) {
            return Ok(None);
        }
        for (id, tables, memtable) in flushed {
            if let Some(layout) = catalog.layout_mut(id) {
                layout.add(tables, memtable.range_tombstones.iter());
            }
        }
        catalog.set_flushed_seq(set.last_seq);
        catalog.logs_mut().retain(|log| log.number > set.log_number);
        Ok(Some(bytes))
    })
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
