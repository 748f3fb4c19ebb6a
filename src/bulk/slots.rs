//! Moving slots between stores: export, import, and then drop at the source.

use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use skipstone_shard::Routing;
use skipstone_sstable::{Direction, EntryKind, Version};

use super::export::{Export, Label};
use super::ingest::{Load, OldKeys};
use crate::catalog::layout::Layout;
use crate::compaction::compact_fully;
use crate::engine::snapshot::Snapshot;
use crate::engine::{Engine, Opening};
use crate::error::{Error, Result};
use crate::fs::directory::Directory;
use crate::keys::KeyRange;
use crate::read::Reader;
use crate::read::scan::{Query, Scan};
use crate::store::keyspace::KeyspaceState;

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

pub(crate) fn export(
    engine: &Engine,
    keyspace: &KeyspaceState,
    slots: RangeInclusive<u16>,
    path: &Path,
) -> Result<SlotReport> {
    let store = &*engine.store;
    let (label, query) = store.read(keyspace, |reader| {
        let label = Label {
            slots,
            slot_count: reader.view.layout.routing.slot_count().unwrap_or(0),
            seq: reader.seq,
        };
        query(&label, reader).map(|query| (label, query))
    })?;
    let directory = Directory::create_empty(store.directory.fs(), path)?;
    let write = || {
        let export = Opening::beside(store, false)?.open_in(directory.share())?;
        let layout = Layout::empty(
            keyspace.name.clone(),
            query.view.layout.config.clone(),
            Routing::default(),
        );
        let mut load =
            Load::new(&export, &export.create_keyspace(&export.writer.lock()?, layout)?)?;
        for_each_in_slots(&label, &query, |key, version| load.push(key, version.kind))?;
        let keys = load.pushed;
        load.commit(OldKeys::Keep, &mut |_| Ok(()), || Ok(()))?;
        export.close()?;
        label.write(&directory)?;
        Ok(SlotReport { slots: label.slots.clone(), keys })
    };
    write().inspect_err(|_| directory.discard_all()).map_err(Error::of_another_store)
}

pub(crate) fn import(
    engine: &Arc<Engine>,
    keyspace: &Arc<KeyspaceState>,
    path: &Path,
) -> Result<SlotReport> {
    let (snapshot, export) = (Snapshot::new(engine), Export::open(&engine.store, path)?);
    let (label, now_ms) = (&export.label, snapshot.moment.time_ms);
    let here = snapshot.read(keyspace, |reader| query(label, reader))?;
    for_each_in_slots(label, &here, |_, _| Err(conflict(label, "already hold keys")))?;
    let (mut load, mut has_left_out) = (Load::new(engine, keyspace)?, false);
    for_each(&export.keys, |key, version| {
        has_left_out |= has_expired(version, now_ms);
        if has_expired(version, now_ms) { Ok(()) } else { load.push(key, version.kind) }
    })?;
    // An export that cannot be written to is a copy, or an archive: `drop_slots` will not be given it.
    let write_receipt = |time_ms| match export.write_receipt(time_ms) {
        Err(error) if matches!(error.io_kind(), Some(PermissionDenied | ReadOnlyFilesystem)) => {
            Ok(())
        }
        written => written,
    };
    if has_left_out {
        write_receipt(Some(now_ms))?;
    }
    let keys = load.pushed;
    let check = || check_unwritten(&snapshot, keyspace, label, "were written to during the import");
    load.commit(OldKeys::Keep, &mut |_| Ok(()), check)?;
    if !has_left_out && let Err(error) = write_receipt(None) {
        engine.store.report(error);
    }
    Ok(SlotReport { slots: export.label.slots, keys })
}

pub(crate) fn drop_exported(
    engine: &Arc<Engine>,
    keyspace: &Arc<KeyspaceState>,
    path: &Path,
) -> Result<SlotReport> {
    const STALE: &str = "have been written to since the export";
    let (snapshot, export) = (Snapshot::new(engine), Export::open(&engine.store, path)?);
    let imported_at_ms = export.read_receipt()?;
    let (label, exported) =
        (export.label, Query { time_ms: snapshot.moment.time_ms, ..export.keys });
    let here = snapshot.read(keyspace, |reader| query(&label, reader))?;
    // Compaction forgets tombstones, so only the contents can show that nothing has changed. That
    // also refuses an export of some other keyspace.
    let (mut load, mut copy) =
        (Load::new(engine, keyspace)?, Scan::new(&exported, Direction::Forward)?);
    for_each_in_slots(&label, &here, |key, version| {
        copy.advance(&exported)?;
        let copied = copy.current(&exported).map(|(key, copied)| (key, copied.kind));
        if version.seq > label.seq || copied != Some((key, version.kind)) {
            return Err(conflict(&label, STALE));
        }
        // A key that the import took for expired stays here, until it expires by this clock too.
        let was_left_out = imported_at_ms.is_some_and(|time_ms| has_expired(version, time_ms));
        if was_left_out { Ok(()) } else { load.push(key, EntryKind::Tombstone) }
    })?;
    if copy.advance(&exported)? {
        return Err(conflict(&label, STALE));
    }
    let keys = load.pushed;
    load.commit(OldKeys::Keep, &mut |_| Ok(()), || {
        check_unwritten(&snapshot, keyspace, &label, STALE)
    })?;

    // Slots are dropped to make room, and so few tombstones might wait long for a compaction.
    drop((copy, here, snapshot));
    match compact_fully(&engine.store, keyspace, |view| {
        Ok(view.layout.routing.partitions_for_slots(label.slots.clone())?)
    }) {
        Ok(()) | Err(Error::Closed) => {}
        // The drop itself has happened, so this is reported as background work's failures are.
        Err(error) => engine.store.report(error),
    }
    Ok(SlotReport { slots: label.slots, keys })
}

fn has_expired(version: Version, time_ms: u64) -> bool {
    version.kind.expires_ms().is_some_and(|expiry| expiry <= time_ms)
}

fn conflict(label: &Label, what: &str) -> Error {
    Error::Conflict(format!("slots {} to {} {what}", label.slots.start(), label.slots.end()))
}

/// A query of the partitions that hold the label's slots.
fn query(label: &Label, reader: Reader) -> Result<Query> {
    let routing = &reader.view.layout.routing;
    let partitions = routing.partitions_for_slots(label.slots.clone())?;
    if let Some(count) = routing.slot_count().filter(|&count| count != label.slot_count) {
        let message =
            format!("the export is of {} slots, and the keyspace has {count}", label.slot_count);
        return Err(Error::InvalidInput(message));
    }
    let skips_partition =
        (0..routing.partitions()).map(|partition| !partitions.contains(&partition)).collect();
    Ok(Query { skips_partition, ..Query::new(reader, KeyRange::default()) })
}

fn is_in_slots(label: &Label, query: &Query, key: &[u8]) -> bool {
    query.view.layout.routing.slot_of(key).is_some_and(|slot| label.slots.contains(&slot))
}

/// Calls `visit` on each live entry of `query`.
fn for_each(query: &Query, mut visit: impl FnMut(&[u8], Version) -> Result<()>) -> Result<()> {
    let mut scan = Scan::new(query, Direction::Forward)?;
    while scan.advance(query)? {
        scan.current(query).map_or(Ok(()), |(key, version)| visit(key, version))?;
    }
    Ok(())
}

fn for_each_in_slots(
    label: &Label,
    query: &Query,
    mut visit: impl FnMut(&[u8], Version) -> Result<()>,
) -> Result<()> {
    for_each(
        query,
        |key, version| if is_in_slots(label, query, key) { visit(key, version) } else { Ok(()) },
    )
}

/// Fails if the slots may have been written to since `snapshot`. It reads only newer runs.
fn check_unwritten(
    snapshot: &Snapshot,
    keyspace: &KeyspaceState,
    label: &Label,
    what: &str,
) -> Result<()> {
    let since = snapshot.moment.seq;
    let now = snapshot.engine.store.read(keyspace, |reader| query(label, reader))?;
    let mut merge = now.merge(Direction::Forward, |input| !input.is_older_than(since + 1))?;
    while let Some(input) = merge.top() {
        let (key, version) = input.entry_at(now.seq);
        if version.is_some_and(|version| version.seq > since) && is_in_slots(label, &now, key) {
            return Err(conflict(label, what));
        }
        merge.step()?;
    }
    // A range tombstone says nothing of slots, so it counts if it took a key from these.
    for tombstone in now.view.range_tombstones().filter(|tombstone| tombstone.seq > since) {
        let before = Query {
            range: tombstone.range.clone().into(),
            ..snapshot.read(keyspace, |reader| query(label, reader))?
        };
        for_each_in_slots(label, &before, |_, _| Err(conflict(label, what)))?;
    }
    Ok(())
}
