//! An image: the store as it is at one moment, held still so that it can be copied while in use.
//! Checkpoints, backups and restores all start from one.

use std::path::Path;
use std::sync::Arc;

use skipstone_sstable::Table;

use super::layers::{self, Layer, OpenLayer};
use crate::catalog::Catalog;
use crate::compaction::sink::Destination;
use crate::engine::Engine;
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::Directory;
use crate::fs::table_files::{Access, TableFiles};
use crate::ids::StoreId;
use crate::run::StoredTable;
use crate::store::Store;
use crate::store::snapshots::Views;

const COPY_STEP_BYTES: u64 = 2 << 20;

pub(super) struct Image<'a> {
    pub store: &'a Store,
    /// `None` for a store of format 1.
    pub store_id: Option<StoreId>,
    pub edit_number: u64,
    /// It has every write up to here, and no later one.
    pub seq: u64,
    next_keyspace_id: u32,
    views: Views,
}

impl<'a> Image<'a> {
    pub fn of(engine: &'a Engine) -> Result<Self> {
        let store = &*engine.store;
        let (next_keyspace_id, seq, views) = store.with_catalog(|catalog| {
            (catalog.next_keyspace_id, store.sequences.visible(), store.views())
        })?;
        let (store_id, edit_number) = engine.stamp()?;
        Ok(Self { store, store_id, edit_number, seq, next_keyspace_id, views })
    }

    pub fn id_for_a_copy(&self) -> StoreId {
        self.store_id.map_or_else(StoreId::new, StoreId::for_a_copy)
    }

    pub fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.views.values().flat_map(|view| view.layout.tables())
    }

    /// A file number above those of all its tables.
    pub fn next_number(&self) -> u64 {
        self.tables().map(|table| table.number() + 1).max().unwrap_or(0)
    }

    /// The means to read and write tables in `directory`, as the store does in its own.
    pub fn files_in(&self, directory: Arc<Directory>) -> Arc<TableFiles> {
        let access = Access { is_read_only: false, ..self.store.table_files.access.clone() };
        TableFiles::new(directory, access, 0)
    }

    /// The catalog of a copy: the image's tables, and on top of them its memtables as [layers].
    /// `destination` says where a keyspace's new layers go, and `earlier` gives those that it has.
    pub fn catalog(
        &self,
        destination: impl Fn(u32) -> Destination,
        earlier: impl Fn(u32, &skipstone_shard::Routing) -> Result<Vec<OpenLayer>>,
    ) -> Result<(Catalog, Vec<Layer>)> {
        let (flushed_seq, next_keyspace_id) = (self.seq, self.next_keyspace_id);
        let mut catalog = Catalog { flushed_seq, next_keyspace_id, ..Default::default() };
        let mut all_layers = Vec::new();
        for (&id, view) in &self.views {
            let memtables = layers::Memtables { store: self.store, keyspace_id: id, view };
            let earlier = earlier(id, &view.layout.routing)?;
            let (layout, layers) = memtables.lay_down(self.seq, earlier, destination(id))?;
            catalog.keyspaces.insert(id, layout.into());
            all_layers.extend(layers);
        }
        Ok((catalog, all_layers))
    }
}

/// Copies a table to a new file in `target`, syncs that, and checks every byte of it.
pub(super) fn copy_table(stored: &StoredTable, target: &Directory, path: &Path) -> Result<()> {
    let (file, size) = (target.fs().create(path).doing("create", path)?, stored.file_bytes());
    for start in (0..size).step_by(COPY_STEP_BYTES as usize) {
        let range = start..size.min(start + COPY_STEP_BYTES);
        // From the open table, since another process may have removed its name.
        file.write_at(&stored.table.raw_bytes(range.clone())?, start).doing("write", path)?;
        file.will_sync(range);
    }
    file.sync().doing("sync", path)?;
    let verify = || {
        let copy = Table::open(path, target.fs().open(path).doing("open", path)?)?;
        match copy.id() == stored.file.id.id {
            true => Ok(copy.verify()?),
            false => {
                Err(Error::damaged(&stored.file.path(), 0, "another table has taken its place"))
            }
        }
    };
    // If the original has the same fault, that is the file to name.
    verify().or_else(|error| {
        stored.table.verify()?;
        stored.file.open().and(Err(error))
    })
}
