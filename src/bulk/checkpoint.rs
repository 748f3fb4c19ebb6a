//! Checkpoints: a copy of the store as of one moment, made while it is in use.

use std::path::Path;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::catalog::layout::Layout;
use crate::catalog::view::View;
use crate::compaction::flush::write_memtable;
use crate::compaction::retention::Retention;
use crate::compaction::sink::Destination;
use crate::engine::Engine;
use crate::error::{IoContext, Result};
use crate::fs::directory::{Directory, TABLE};
use crate::fs::table_files::{Access, TableFiles};
use crate::ids::StoreId;
use crate::manifest::{Edit, ManifestWriter};
use crate::range_tombstones::RangeTombstones;
use crate::run::StoredTable;
use crate::store::Store;

const COPY_STEP_BYTES: u64 = 2 << 20;

pub(crate) fn checkpoint(engine: &Engine, path: &Path) -> Result<()> {
    let target = Directory::create_empty(engine.store.directory.fs(), path)?;
    write(engine, &target).inspect_err(|_| target.discard_all())
}

/// The checkpoint shares the store's tables, and gets the memtables as new ones.
fn write(engine: &Engine, target: &Arc<Directory>) -> Result<()> {
    let store = &*engine.store;
    let (next_keyspace_id, seq, views) = store.with_catalog(|catalog| {
        (catalog.next_keyspace_id, store.sequences.visible(), store.views())
    })?;
    let (source_id, edit_number) = engine.stamp()?;
    let store_id = source_id.map_or_else(StoreId::new, StoreId::for_a_copy);

    let shared = || views.values().flat_map(|view| view.layout.tables());
    target.use_numbers_from(shared().map(|table| table.number() + 1).max().unwrap_or(0));
    shared().try_for_each(|table| share_table(table, target))?;

    let files = TableFiles::new(
        target.clone(),
        Access { is_read_only: false, ..store.table_files.access.clone() },
        0,
    );
    let mut catalog = Catalog { flushed_seq: seq, next_keyspace_id, ..Default::default() };
    for (&id, view) in &views {
        let destination = Destination::in_another_store(&files, store_id, edit_number, id);
        catalog
            .keyspaces
            .insert(id, with_memtables_written(store, view, seq, &destination)?.into());
    }
    let state = catalog.edit_from(&Catalog::default(), seq, target.next_number());
    ManifestWriter::create(
        target,
        store_id,
        &Edit { number: edit_number, ..state },
        store.clock.time_to_remember(),
    )?;
    target.release();
    Ok(())
}

/// The layout of `view`, with a new run for each memtable's writes up to `seq`.
fn with_memtables_written(
    store: &Store,
    view: &View,
    seq: u64,
    destination: &Destination,
) -> Result<Layout> {
    let mut layout = (*view.layout).clone();
    for memtable in view.memtables.iter().rev() {
        let tombstones = memtable.range_tombstones.iter().filter(|tombstone| tombstone.seq <= seq);
        let retention = Retention {
            range_tombstones: RangeTombstones::new(tombstones.cloned()),
            ..Retention::newest_only(seq)
        };
        let mut tables = write_memtable(store, destination.clone(), memtable, &layout, &retention)?;
        // A later memtable's range tombstones have not been applied to this one.
        tables.iter_mut().flatten().for_each(|table| table.applied_seq = 0);
        layout.add(tables, retention.range_tombstones.iter());
    }
    Ok(layout)
}

/// Gives `target` the table under the same name: by a hard link, or else as a checked copy.
fn share_table(stored: &StoredTable, target: &Directory) -> Result<()> {
    let path = target.file_path(stored.number(), TABLE);
    if target.fs().hard_link(&stored.file.path(), &path).is_ok() {
        return Ok(());
    }
    // From the open table, since another process may have removed its name.
    stored.table.verify()?;
    let (file, size) = (target.fs().create(&path).doing("create", &path)?, stored.file_bytes());
    for offset in (0..size).step_by(COPY_STEP_BYTES as usize) {
        let bytes = stored.table.raw_bytes(offset..size.min(offset + COPY_STEP_BYTES))?;
        file.write_at(&bytes, offset).doing("write", &path)?;
    }
    file.sync().doing("sync", &path)
}
