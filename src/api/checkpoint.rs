//! Checkpoints: a copy of the store as of one moment, made while it is in use.

use std::path::Path;
use std::sync::Arc;

use super::db::Db;
use crate::compaction::flush::{output_for, write_memtable};
use crate::directory::{Directory, TABLE};
use crate::error::{Error, IoContext, Result};
use crate::range_deletes::RangeDeletes;
use crate::version::Catalog;
use crate::version::retention::Retention;
use crate::version::tree::StoredTable;

const COPY_STEP_BYTES: u64 = 2 << 20;

impl Db {
    /// Makes a store of its own in `path`, which must be new or empty, with every write that had
    /// returned when the call began. Reads and writes go on meanwhile, and a read-only store can
    /// make one too.
    ///
    /// Tables are hard-linked where the file system allows, which takes no time or space, and
    /// copied otherwise. For a backup that outlives the disk, give a path on another one.
    ///
    /// ```
    /// # use skipstone::Db;
    /// # let dir = tempfile::tempdir()?;
    /// let db = Db::open(dir.path().join("live"))?;
    /// db.keyspace("k")?.insert("saved", "")?;
    /// db.checkpoint(dir.path().join("copy"))?;
    /// let copy = Db::builder(dir.path().join("copy")).open_existing()?;
    /// assert!(copy.keyspace("k")?.contains_key("saved")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let target = self.store.directory.another(path.as_ref())?;
        target.create_empty()?;
        self.checkpoint_into(&target)
            .inspect_err(|_| target.discard_all())
            .map_err(Error::of_another_store)
    }

    fn checkpoint_into(&self, target: &Arc<Directory>) -> Result<()> {
        let store = &self.store;
        // No edit happens under the catalog's lock, so the views fit together.
        let current = store.catalog.lock();
        let (next_keyspace_id, seq) =
            (current.as_ref().ok_or(Error::Closed)?.next_keyspace_id, store.sequences.visible());
        let views: Vec<_> =
            store.spaces().iter().map(|space| (space.id, space.last_view())).collect();
        drop(current);

        let shared = || views.iter().flat_map(|(_, view)| view.version.tables());
        target
            .use_numbers_from(shared().map(|table| table.name.file.number + 1).max().unwrap_or(0));
        shared().try_for_each(|table| share_table(table, target))?;

        let mut catalog =
            Catalog { flushed_seq: seq, durable_seq: seq, next_keyspace_id, ..Default::default() };
        for (id, view) in &views {
            let mut version = (*view.version).clone();
            for memtable in view.memtables.iter().rev() {
                let range_deletes = RangeDeletes::new(
                    memtable.range_deletes.iter().filter(|delete| delete.seq <= seq).cloned(),
                );
                let retention = Retention { range_deletes, ..Retention::newest_only(seq) };
                // A later memtable's range deletes are not applied to this one.
                let mut output =
                    output_for(store, &version, memtable.keys() as u64, 0).in_directory(target);
                write_memtable(store, memtable, &retention, &mut output)?;
                version.add(output.finish()?, retention.range_deletes.iter());
            }
            catalog.keyspaces.insert(*id, version.into());
        }
        catalog.to_manifest(target.next_number(), store.clock.now_ms()).write(target)?;
        target.release();
        Ok(())
    }
}

/// Gives `target` the table under the same name: by a hard link, or else as a checked copy.
fn share_table(stored: &StoredTable, target: &Directory) -> Result<()> {
    let path = target.file_path(stored.name.file.number, TABLE);
    if target.fs().hard_link(&stored.name.path(), &path).is_ok() {
        return Ok(());
    }
    // From the open table, since another process may have removed its name.
    stored.table.verify()?;
    let (file, size) =
        (target.fs().create(&path).doing("create", &path)?, stored.table.file_bytes());
    for offset in (0..size).step_by(COPY_STEP_BYTES as usize) {
        let bytes = stored.table.raw_bytes(offset..size.min(offset + COPY_STEP_BYTES))?;
        file.write_at(&bytes, offset).doing("write", &path)?;
    }
    file.sync().doing("sync", &path)
}
