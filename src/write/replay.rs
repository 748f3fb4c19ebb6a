//! Reading the write-ahead logs back into memtables. It changes no file.
//!
//! Each log record notes how far the log had been synced. Records are replayed until one is missing
//! or corrupt. If a later record or the manifest shows that the bad one had been synced, the log is
//! damaged and opening fails. If not, a crash cut it short, and it is dropped with all that follows.

use std::path::Path;

use super::ops;
use super::wal::{self, LogHeader, LogWriter, RECORD_HEADER_BYTES};
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::{Directory, LOG};
use crate::ids::FileId;
use crate::manifest::Manifest;
use crate::memtable::MemtableSet;

/// One log, replayed.
pub(crate) struct ReplayedLog {
    pub memtables: MemtableSet,
    id: FileId,
    header: LogHeader,
    bytes: Vec<u8>,
    /// Where each replayed record ends, and its last sequence number.
    records: Vec<(usize, u64)>,
    /// The newest write that is known to have been synced, in any log.
    synced_seq: u64,
}

impl ReplayedLog {
    fn end_of(&self, records: usize) -> usize {
        self.records[..records].last().map_or(self.header.len, |record| record.0)
    }

    fn end(&self) -> usize {
        self.end_of(self.records.len())
    }

    /// Cuts off any torn tail and makes the rest durable, so that writing can go on.
    pub fn resume(self, directory: &Directory) -> Result<(LogWriter, MemtableSet)> {
        let synced =
            self.end_of(self.records.partition_point(|record| record.1 <= self.synced_seq));
        Ok((
            LogWriter::resume(directory, self.id, &self.bytes, synced, self.end())?,
            self.memtables,
        ))
    }
}

/// A log that has been replayed as far as its writer had come, and can be replayed further.
pub(crate) struct FollowedLog {
    pub memtables: MemtableSet,
    pub id: FileId,
    /// Where the replayed records end.
    end: usize,
    /// Where the last of them starts, and its header. Before any record, it is the log's header.
    landmark: (usize, Vec<u8>),
}

impl From<ReplayedLog> for FollowedLog {
    fn from(log: ReplayedLog) -> Self {
        let start = log.records.len().checked_sub(1).map(|last| log.end_of(last));
        let range = start.map_or(0..log.header.len, |start| start..start + RECORD_HEADER_BYTES);
        let landmark = (range.start, log.bytes[range].to_vec());
        Self { end: log.end(), landmark, memtables: log.memtables, id: log.id }
    }
}

impl FollowedLog {
    /// Replays the records that have been added. `None` means that only a replay from the start can
    /// tell what the log holds now: it was cut back, it is damaged, or it has outgrown its memory.
    pub fn read_on(&mut self, directory: &Directory, manifest: &Manifest) -> Option<()> {
        let path = directory.file_path(self.id.number, LOG);
        let file = directory.fs().open(&path).ok()?;
        let read = |start: usize, len: usize| {
            let mut bytes = vec![0; len];
            file.read_at(&mut bytes, start as u64).ok().map(|()| bytes)
        };
        let bytes = read(self.end, (file.size() as usize).checked_sub(self.end)?)?;
        read(self.landmark.0, self.landmark.1.len()).filter(|now| *now == self.landmark.1)?;

        // A record's checksums are seeded with the log's ID plus its offset, so the rest of a log
        // reads as a whole one with a higher ID.
        let id = self.id.id.wrapping_add(self.end as u64);
        let rest = LogHeader { id, store_id: None, len: 0 };
        let new = Batches::read(&path, rest, &bytes, self.memtables.last_seq).ok()?;
        let last_seq = new.ends.last().map_or(self.memtables.last_seq, |end| end.1);
        if last_seq < new.synced_seq || !self.memtables.has_room_for(new.cost_bytes) {
            return None;
        }
        new.apply(&mut self.memtables);
        if let Some((&(end, _), earlier)) = new.ends.split_last() {
            let start = earlier.last().map_or(0, |end| end.0);
            self.landmark = (self.end + start, bytes[start..][..RECORD_HEADER_BYTES].to_vec());
            self.end += end;
        }
        (!has_unlisted_keyspace(&self.memtables, manifest)).then_some(())
    }
}

/// The records of a log that follow on from some write with no gap.
#[derive(Default)]
struct Batches<'a> {
    payloads: Vec<&'a [u8]>,
    /// Where each ends, and its last sequence number.
    ends: Vec<(usize, u64)>,
    cost_bytes: usize,
    /// The newest write that any whole record shows to have been synced, even one beyond a gap.
    synced_seq: u64,
}

impl<'a> Batches<'a> {
    fn read(path: &Path, header: LogHeader, bytes: &'a [u8], last_seq: u64) -> Result<Self> {
        let (mut batches, mut seq, mut end) = (Self::default(), last_seq, header.len);
        for record in wal::records(header, bytes) {
            batches.synced_seq = record.durable_seq.max(batches.synced_seq);
            if record.start == end && record.first_seq == seq + 1 {
                for op in ops::decode(record.payload) {
                    let op = op.filter(|(_, op)| op.check_limits().is_ok());
                    let (_, op) = op.ok_or_else(|| {
                        Error::damaged(path, end as u64, "a batch does not decode")
                    })?;
                    seq += 1;
                    batches.cost_bytes += op.cost_bytes();
                }
                end = record.end();
                batches.payloads.push(record.payload);
                batches.ends.push((end, seq));
            }
        }
        Ok(batches)
    }

    fn apply(&self, memtables: &mut MemtableSet) {
        for (keyspace, op) in self.payloads.iter().copied().flat_map(ops::decode).flatten() {
            memtables.add_keyspace(keyspace, || 0);
            ops::apply(memtables, keyspace, op);
        }
    }
}

fn has_unlisted_keyspace(memtables: &MemtableSet, manifest: &Manifest) -> bool {
    memtables.memtables().any(|(keyspace, _)| keyspace >= manifest.counters.next_keyspace_id)
}

/// The bytes of each of `logs`.
pub(crate) fn read_logs(directory: &Directory, logs: &[FileId]) -> Result<Vec<Vec<u8>>> {
    let read = |log: &FileId| directory.read(&directory.file_path(log.number, LOG));
    logs.iter().map(read).collect::<Result<_>>().map_err(Error::missing_is_damage)
}

/// Replays the logs that `manifest` lists after the `known` ones, oldest first, from their
/// `contents`. `capacity` gives the size of each one's memtables from what its writes take.
pub(crate) fn replay(
    directory: &Directory,
    manifest: &Manifest,
    known: &[FollowedLog],
    contents: Vec<Vec<u8>>,
    capacity: impl Fn(usize) -> usize,
) -> Result<Vec<ReplayedLog>> {
    let mut logs: Vec<ReplayedLog> = Vec::new();
    let mut last_seq =
        known.last().map_or(manifest.counters.flushed_seq, |log| log.memtables.last_seq);
    for (&id, bytes) in manifest.logs[known.len()..].iter().zip(contents) {
        let log = replay_one(directory, id, bytes, last_seq, &capacity)?;
        if has_unlisted_keyspace(&log.memtables, manifest) {
            return Err(Manifest::outdated_by(directory, &directory.file_path(id.number, LOG)));
        }
        last_seq = log.memtables.last_seq;
        logs.push(log);
    }
    let synced_seq =
        logs.iter().map(|log| log.synced_seq).fold(manifest.counters.durable_seq, u64::max);
    if synced_seq > last_seq {
        let what =
            format!("writes {} to {synced_seq} were synced, but cannot all be read", last_seq + 1);
        return Err(match place_of_gap(&logs) {
            Some(log) => {
                Error::damaged(&directory.file_path(log.id.number, LOG), log.end() as u64, what)
            }
            None => Manifest::damaged(directory, what),
        });
    }
    logs.iter_mut().for_each(|log| log.synced_seq = synced_seq);
    Ok(logs)
}

fn replay_one(
    directory: &Directory,
    id: FileId,
    bytes: Vec<u8>,
    last_seq: u64,
    capacity: impl Fn(usize) -> usize,
) -> Result<ReplayedLog> {
    let path = directory.file_path(id.number, LOG);
    let header = LogHeader::read(&path, &bytes)?;
    if header.id != id.id {
        return Err(Error::damaged(&path, 0, "it is not the log that the manifest lists"));
    }

    let batches = Batches::read(&path, header, &bytes, last_seq)?;
    let mut memtables = MemtableSet::new(id.number, last_seq, capacity(batches.cost_bytes))
        .doing("allocate a memtable for", &directory.path)?;
    batches.apply(&mut memtables);
    let Batches { ends: records, synced_seq, .. } = batches;
    Ok(ReplayedLog { memtables, id, header, bytes, records, synced_seq })
}

/// The log that should have held the write after the last one replayed.
fn place_of_gap(logs: &[ReplayedLog]) -> Option<&ReplayedLog> {
    let rest = &logs[logs.iter().rposition(|log| !log.records.is_empty()).unwrap_or(0)..];
    let Some(at) = rest.iter().position(|log| log.bytes[log.end()..].iter().any(|&byte| byte != 0))
    else {
        return rest.last();
    };
    // If what was not replayed starts with a whole record, then the log before it was cut short.
    let starts_whole =
        wal::records(rest[at].header, &rest[at].bytes).any(|record| record.start == rest[at].end());
    Some(&rest[if starts_whole { at.saturating_sub(1) } else { at }])
}
