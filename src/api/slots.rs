//! Moving slots between stores: export, import, and then drop at the source.
//!
//! An export is a store of its own with one keyspace, and a small file, written last, that says
//! which slots it holds and as of when.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use skipstone_sstable::codec::put_varint;
use skipstone_sstable::{Direction, Version};

use super::builder::Builder;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use crate::compaction::compact_fully;
use crate::directory::{self, Directory};
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::options::KeyspaceOptions;
use crate::read::Reader;
use crate::read::scan::{Query, Scan};
use crate::version::view::View;

const LABEL: &str = "EXPORT";
const MAGIC: &[u8; 8] = b"SKIPEXP\n";

/// What an export, import or drop covered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct SlotReport {
    /// The slots.
    pub slots: RangeInclusive<u16>,
    /// The keys in them.
    pub keys: u64,
}

/// What an export holds.
struct Label {
    slots: RangeInclusive<u16>,
    slot_count: usize,
    /// The source's last write that it includes.
    seq: u64,
}

impl Label {
    fn write(&self, directory: &Directory) -> Result<()> {
        let mut out = Vec::new();
        for number in [
            (*self.slots.start()).into(),
            (*self.slots.end()).into(),
            self.slot_count as u64,
            self.seq,
        ] {
            put_varint(&mut out, number);
        }
        directory.replace(LABEL, &directory::frame(MAGIC, &out))
    }

    fn read(directory: &Directory) -> Result<Self> {
        let path = directory.path.join(LABEL);
        let bytes = directory.read(&path).map_err(|error| match error.io_kind() {
            Some(std::io::ErrorKind::NotFound) => Error::NotFound(format!(
                "there is no finished export at {}",
                directory.path.display()
            )),
            _ => error,
        })?;
        directory::unframe(&path, MAGIC, &bytes, |input| {
            let slots = input.varint()?.try_into().ok()?..=input.varint()?.try_into().ok()?;
            Some(Self { slots, slot_count: input.varint()?.try_into().ok()?, seq: input.varint()? })
        })
    }

    fn conflict(&self, what: &str) -> Error {
        Error::Conflict(format!("slots {} to {} {what}", self.slots.start(), self.slots.end()))
    }

    /// A query of the partitions that hold these slots.
    fn query(&self, reader: Reader, view: &Arc<View>) -> Result<Query> {
        let routing = &view.version.routing;
        let partitions = routing.partitions_for_slots(self.slots.clone())?;
        if let Some(count) = routing.slot_count().filter(|&count| count != self.slot_count) {
            return Err(Error::InvalidInput(format!(
                "the export is of {} slots, and the keyspace has {count}",
                self.slot_count
            )));
        }
        let skips_partition =
            (0..routing.partitions()).map(|partition| !partitions.contains(&partition)).collect();
        Ok(Query { skips_partition, ..Query::new(reader, view.clone(), KeyRange::default()) })
    }

    fn holds(&self, query: &Query, key: &[u8]) -> bool {
        query.view.version.routing.slot_of(key).is_some_and(|slot| self.slots.contains(&slot))
    }
}

/// Calls `visit` on each live entry of `query`.
fn for_each(query: &Query, mut visit: impl FnMut(&[u8], Version) -> Result<()>) -> Result<()> {
    let mut scan = Scan::new(query, Direction::Forward)?;
    while scan.advance(query)? {
        scan.current(query).map_or(Ok(()), |(key, version)| visit(key, version))?;
    }
    Ok(())
}

impl Keyspace {
    /// Writes the keys of `slots`, as they are at one instant, to a new folder of tables with their
    /// filters and expiry times. The keyspace must be routed by hash slots.
    ///
    /// ```
    /// # use skipstone::Db;
    /// # let dir = tempfile::tempdir()?;
    /// let full = Db::open(dir.path().join("full"))?.keyspace("k")?;
    /// let spare = Db::open(dir.path().join("spare"))?.keyspace("k")?;
    /// full.ingest([("user:101", "slot 13437"), ("user:102", "slot 1054")])?;
    ///
    /// let parcel = dir.path().join("parcel");
    /// full.export_slots(8192..=16383, &parcel)?;
    /// spare.import_slots(&parcel)?;
    /// full.drop_slots(&parcel)?;
    /// assert!(spare.contains_key("user:101")? && !full.contains_key("user:101")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn export_slots(
        &self,
        slots: RangeInclusive<u16>,
        path: impl AsRef<Path>,
    ) -> Result<SlotReport> {
        let (label, query) = self.store.read(&self.space, |reader, view| {
            let label = Label {
                slots,
                slot_count: view.version.routing.slot_count().unwrap_or(0),
                seq: reader.seq,
            };
            label.query(reader, view).map(|query| (label, query))
        })?;
        let directory = self.store.directory.another(path.as_ref())?;
        directory.create_empty()?;
        let write = || {
            let export = Builder::like(&self.store, &directory.path).open()?;
            let mut load = export
                .keyspace_with(self.name(), KeyspaceOptions::from(self.config()))?
                .ingestion()?;
            let mut keys = 0;
            for_each(&query, |key, version| {
                let is_exported = label.holds(&query, key);
                keys += u64::from(is_exported);
                if is_exported { load.push_version(key, version) } else { Ok(()) }
            })?;
            load.commit()?;
            export.close()?;
            label.write(&directory)?;
            Ok(SlotReport { slots: label.slots.clone(), keys })
        };
        write().inspect_err(|_| directory.discard_all()).map_err(Error::of_another_store)
    }

    /// Adds the keys of an export atomically, whatever this keyspace's partitions. It fails with
    /// [`Error::Conflict`] if those slots already hold keys.
    pub fn import_slots(&self, path: impl AsRef<Path>) -> Result<SlotReport> {
        let snapshot = Snapshot::new(&self.store);
        let (label, exported) = self.open_export(path.as_ref(), &snapshot)?;
        let here = snapshot.read(self, |reader, view| label.query(reader, view))?;
        for_each(&here, |key, _| {
            if label.holds(&here, key) { Err(label.conflict("already hold keys")) } else { Ok(()) }
        })?;
        let (mut load, mut keys) = (self.ingestion()?, 0);
        for_each(&exported, |key, version| {
            keys += 1;
            load.push_version(key, version)
        })?;
        load.commit_if(false, || {
            self.check_unwritten(&label, &snapshot, "were written to during the import")
        })?;
        Ok(SlotReport { slots: label.slots, keys })
    }

    /// Deletes the keys of the slots that were exported from this keyspace to `path`, atomically. It
    /// fails with [`Error::Conflict`] if those slots have changed since, and the export is stale.
    ///
    /// It then compacts their partitions, one at a time, to give the space back.
    pub fn drop_slots(&self, path: impl AsRef<Path>) -> Result<SlotReport> {
        const STALE: &str = "have been written to since the export";
        let snapshot = Snapshot::new(&self.store);
        let (label, exported) = self.open_export(path.as_ref(), &snapshot)?;
        let here = snapshot.read(self, |reader, view| label.query(reader, view))?;
        // Compaction forgets deletes, so only the contents can show that nothing has changed. That
        // also refuses an export of some other keyspace.
        let (mut load, mut keys) = (self.ingestion()?, 0);
        let mut copy = Scan::new(&exported, Direction::Forward)?;
        for_each(&here, |key, version| {
            if !label.holds(&here, key) {
                return Ok(());
            }
            copy.advance(&exported)?;
            let is_copy = |(copied_key, copied): (&[u8], Version)| {
                copied_key == key && Version { seq: version.seq, ..copied } == version
            };
            if version.seq > label.seq || !copy.current(&exported).is_some_and(is_copy) {
                return Err(label.conflict(STALE));
            }
            keys += 1;
            load.push_version(key, Version::delete(0))
        })?;
        if copy.advance(&exported)? {
            return Err(label.conflict(STALE));
        }
        load.commit_if(false, || self.check_unwritten(&label, &snapshot, STALE))?;
        // Slots are dropped to make room, and so few deletes might wait long for a compaction.
        drop((copy, here, snapshot));
        match self.compact_slots(&label) {
            Ok(()) | Err(Error::Closed) => {}
            // The drop itself has happened, so this is reported as background work's failures are.
            Err(error) => self.store.work.fail(error),
        }
        Ok(SlotReport { slots: label.slots, keys })
    }

    fn compact_slots(&self, label: &Label) -> Result<()> {
        let _hold = self.store.work.hold(self.space.id)?;
        let partitions = self.routing().partitions_for_slots(label.slots.clone())?;
        partitions
            .into_iter()
            .try_for_each(|partition| compact_fully(&self.store, &self.space, partition))
    }

    /// An export's label, and a query of its keys at the time of `snapshot`.
    fn open_export(&self, path: &Path, snapshot: &Snapshot) -> Result<(Label, Query)> {
        let label = Label::read(&*self.store.directory.another(path)?)?;
        let export = Builder::like(&self.store, path).open_read_only()?;
        let keyspace =
            export.existing_keyspace(export.keyspace_names().first().map_or("", String::as_str))?;
        let query = keyspace.store.read(&keyspace.space, |reader, view| {
            Ok(Query::new(reader, view.clone(), KeyRange::default()))
        })?;
        Ok((label, Query { time_ms: snapshot.moment().time_ms, ..query }))
    }

    /// Fails if the slots may have been written to since `snapshot`. It reads only newer runs.
    fn check_unwritten(&self, label: &Label, snapshot: &Snapshot, what: &str) -> Result<()> {
        let since = snapshot.moment().seq;
        let query = self.store.read(&self.space, |reader, view| label.query(reader, view))?;
        let mut merge =
            query.merge(Direction::Forward, |source| !source.is_older_than(since + 1))?;
        while let Some(source) = merge.top() {
            let (key, version) = source.entry_at(query.seq);
            if version.is_some_and(|version| version.seq > since) && label.holds(&query, key) {
                return Err(label.conflict(what));
            }
            merge.step()?;
        }
        // A range delete says nothing of slots, so it counts if it took a key from these.
        for delete in query.view.range_deletes().filter(|delete| delete.seq > since) {
            let before = Query {
                range: delete.range.clone(),
                ..snapshot.read(self, |reader, view| label.query(reader, view))?
            };
            for_each(&before, |key, _| {
                if label.holds(&before, key) { Err(label.conflict(what)) } else { Ok(()) }
            })?;
        }
        Ok(())
    }
}
