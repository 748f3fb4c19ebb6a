//! Reading the logs on past damage, and turning what they hold into tables.
//!
//! A damaged record has lost its values. If its keys can be told, they are deleted, so that their older
//! values don't show. If they cannot, nothing can be done but to report the lost sequence numbers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skipstone_sstable::EntryKind;
use skipstone_sstable::codec::undo_bit_flip;

use super::listing::{Listing, Origin};
use super::{LostRange, LostWrites, RepairReport};
use crate::catalog::Catalog;
use crate::compaction::flush::write_memtable;
use crate::compaction::retention::Retention;
use crate::compaction::sink::Destination;
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::{Directory, LOG};
use crate::keys::next_key;
use crate::manifest::Manifest;
use crate::memtable::MemtableSet;
use crate::run::StoredTable;
use crate::store::Store;
use crate::write::ops::{self, Op};
use crate::write::replay::replay;
use crate::write::wal::{self, LogHeader, RECORD_HEADER_BYTES, Record};

/// A flipped bit is sought in records up to this size. The time grows with its square.
const MAX_SEARCHED_BYTES: usize = 16 << 10;

/// What the logs hold, if they must be replaced.
#[derive(Default)]
pub(super) struct LogSurvey {
    files: Vec<PathBuf>,
    batches: Vec<Batch>,
    /// The last write that has been read, or given up as lost.
    last_seq: u64,
}

struct Batch {
    first_seq: u64,
    payload: Vec<u8>,
    trust: Trust,
}

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    /// The payload passes its checksum as it is stored.
    Whole,
    /// It passes once a bit is flipped back. So many tries make that too weak a proof for a value.
    Keys,
    /// It does not pass, and any part may be wrong.
    Guessed,
}

impl Batch {
    /// What to apply in its place.
    fn ops(&self) -> impl Iterator<Item = (u32, Op<'_>)> {
        let ops =
            ops::decode(&self.payload).map_while(|op| op.filter(|op| op.1.check_limits().is_ok()));
        ops.filter_map(|(keyspace, op)| match (op, self.trust) {
            (Op::Set(key, _), Trust::Keys | Trust::Guessed) => Some((keyspace, Op::delete(key))),
            (Op::DeleteRange(_), Trust::Guessed) => None,
            (op, _) => Some((keyspace, op)),
        })
    }

    /// Reports the keys that it deletes only because it is damaged.
    fn report(&self, manifest: &Manifest, file: &Path, report: &mut RepairReport) {
        for (id, op) in ops::decode(&self.payload).map_while(|op| op) {
            if let Op::Set(key, kind) = op
                && (self.trust == Trust::Guessed || kind != EntryKind::Tombstone)
                && let Some(settings) = manifest.keyspaces.get(&id).map(|it| &it.settings)
                && let Ok(partition) = settings.routing.partition_of(key)
            {
                let (low, high) = (key.to_vec(), Some(next_key(key)));
                let (keyspace, file) = (settings.name.clone(), file.into());
                report.lost_ranges.push(LostRange {
                    keyspace,
                    partition,
                    low,
                    high,
                    keys: Some(1),
                    hides_all_older: false,
                    file,
                });
            }
        }
    }
}

/// The keyspaces that the log with this `id` has writes for.
pub(super) fn keyspaces_in(id: u64, bytes: &[u8]) -> BTreeSet<u32> {
    let records = wal::records(LogHeader::assumed(id, bytes), bytes);
    records.flat_map(|record| ops::decode(record.payload).map_while(|op| Some(op?.0))).collect()
}

impl LogSurvey {
    pub fn of(directory: &Directory, listing: &Listing, report: &mut RepairReport) -> Result<Self> {
        let (manifest, mut contents, known_problems) =
            (listing.manifest(), Vec::new(), report.problems.len());
        for &log in &manifest.logs {
            let path = listing.path_of(directory, log, LOG);
            contents.push(match directory.read(&path).map_err(Error::missing_is_damage) {
                Err(problem @ Error::Damaged { .. }) => {
                    report.problems.push(problem);
                    Vec::new()
                }
                read => read?,
            });
        }
        if report.problems.len() == known_problems {
            match replay(directory, manifest, &[], contents.clone(), |used_bytes| used_bytes) {
                Ok(_) if matches!(listing.origin, Origin::DrawnUp(..)) => {}
                Ok(_) => return Ok(Self::default()),
                Err(problem @ Error::Damaged { .. }) => report.problems.push(problem),
                Err(error) => return Err(error),
            }
        }
        let files = manifest.logs.iter().map(|log| directory.file_path(log.number, LOG)).collect();
        let mut survey =
            Self { files, batches: Vec::new(), last_seq: manifest.counters.flushed_seq };
        survey.read(manifest, &contents, report);
        Ok(survey)
    }

    /// As in a replay, a gap among the writes that were never synced is the torn tail of a crash, and
    /// ends the logs.
    fn read(&mut self, manifest: &Manifest, contents: &[Vec<u8>], report: &mut RepairReport) {
        let logs = || {
            let each = manifest.logs.iter().zip(contents);
            each.map(|(log, bytes)| (LogHeader::assumed(log.id, bytes), bytes))
        };
        let records = logs().flat_map(|(header, bytes)| wal::records(header, bytes));
        let synced_seq =
            records.map(|it| it.durable_seq).fold(manifest.counters.durable_seq, u64::max);
        // Whether a whole log is gone since the last record.
        let mut is_log_gone = false;
        for (at, (header, bytes)) in logs().enumerate() {
            let (mut start, path) = (header.len, self.files[at].clone());
            is_log_gone |= !LogHeader::read(&path, bytes).is_ok_and(|found| found.id == header.id);
            for next in wal::records(header, bytes).map(Some).chain([None]) {
                let end = next.as_ref().map_or(bytes.len(), |record| record.start);
                while self.last_seq < synced_seq
                    && let Some(batch) =
                        read_damaged(header.id, &bytes[..end], start, self.last_seq + 1)
                {
                    start += RECORD_HEADER_BYTES + batch.payload.len();
                    if batch.trust != Trust::Whole {
                        batch.report(manifest, &path, report);
                    }
                    self.push(batch);
                }
                let Some(record) = next else { break };
                if record.first_seq > self.last_seq + 1 {
                    if self.last_seq >= synced_seq && !is_log_gone {
                        return;
                    }
                    self.give_up(Some(record.first_seq - 1), report);
                }
                (start, is_log_gone) = (record.end(), false);
                let Record { first_seq, payload, .. } = record;
                if first_seq > self.last_seq {
                    self.push(Batch { first_seq, payload: payload.to_vec(), trust: Trust::Whole });
                }
            }
        }
        if is_log_gone || self.last_seq < synced_seq {
            self.give_up((!is_log_gone).then_some(synced_seq), report);
        }
        self.last_seq = self.last_seq.max(synced_seq);
    }

    fn push(&mut self, batch: Batch) {
        if batch.trust != Trust::Guessed {
            self.last_seq += batch.ops().count() as u64;
        }
        self.batches.push(batch);
    }

    fn give_up(&mut self, last_seq: Option<u64>, report: &mut RepairReport) {
        report.lost_writes.push(LostWrites { first_seq: self.last_seq + 1, last_seq });
        self.last_seq = last_seq.unwrap_or(self.last_seq);
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter()
    }

    /// Gives `catalog` the writes as its newest runs, in place of its logs.
    pub fn flush(
        &self,
        store: &Store,
        catalog: &mut Catalog,
        destination: &impl Fn(u32) -> Destination,
    ) -> Result<()> {
        let cost_bytes = self.batches.iter().flat_map(Batch::ops).map(|op| op.1.cost_bytes()).sum();
        let mut set = MemtableSet::new(0, catalog.flushed_seq, cost_bytes)
            .doing("allocate a memtable for", &store.directory.path)?;
        for batch in &self.batches {
            set.last_seq = set.last_seq.max(batch.first_seq - 1);
            for (id, op) in batch.ops() {
                // A guessed key may be one that its keyspace cannot hold.
                let is_possible = catalog.keyspaces.get(&id).is_some_and(|layout| match op {
                    Op::Set(key, _) => layout.routing.partition_of(key).is_ok(),
                    Op::DeleteRange(_) => true,
                });
                if is_possible {
                    set.add_keyspace(id, || 0);
                    ops::apply(&mut set, id, op);
                }
            }
        }
        for (id, memtable) in set.memtables() {
            let layout = Arc::make_mut(catalog.keyspaces.get_mut(&id).expect("it was checked"));
            let range_tombstones = memtable.range_tombstones.clone();
            let retention = Retention { range_tombstones, ..Retention::newest_only(set.last_seq) };
            let tables = write_memtable(store, destination(id), memtable, layout, &retention)?;
            layout.add(tables, memtable.range_tombstones.iter());
        }
        let last_seq = set.last_seq.max(self.last_seq);
        catalog.flushed_seq = catalog.tables().map(StoredTable::max_seq).fold(last_seq, u64::max);
        catalog.logs.retain(|_| self.files.is_empty());
        Ok(())
    }
}

/// What can be made of the damaged record at `start`, which should hold the write `first_seq`.
fn read_damaged(log_id: u64, bytes: &[u8], start: usize, first_seq: u64) -> Option<Batch> {
    let stored = bytes.get(start..)?;
    let (len, claimed_seq) = wal::unchecked_header(stored)?;
    // The checksums are seeded with the log's ID plus the offset, so a part reads as a log of its own.
    let id = log_id.wrapping_add(start as u64);
    let is_whole =
        |bytes: &[u8]| wal::record_at(id, bytes, 0).is_some_and(|it| it.first_seq == first_seq);
    let searched = Some(RECORD_HEADER_BYTES + len).filter(|&len| len <= MAX_SEARCHED_BYTES);
    let mut mended = stored.to_vec();
    let Some(at) = undo_bit_flip(&mut mended, searched.unwrap_or(RECORD_HEADER_BYTES), is_whole)
    else {
        let payload = stored[RECORD_HEADER_BYTES..].iter().take(len).copied().collect();
        return (claimed_seq == first_seq).then_some(Batch {
            first_seq,
            payload,
            trust: Trust::Guessed,
        });
    };
    let trust = if at < RECORD_HEADER_BYTES { Trust::Whole } else { Trust::Keys };
    Some(Batch { first_seq, payload: wal::record_at(id, &mended, 0)?.payload.to_vec(), trust })
}
