//! Reading the write-ahead logs back into memtables. It changes no file.
//!
//! Each log record notes how far the log had been synced. Records are replayed until one is missing
//! or corrupt. If a later record or the manifest shows that the bad one had been synced, the log is
//! damaged and opening fails. If not, a crash cut it short, and it is dropped with all that follows.

use super::ops;
use super::wal::{self, LogHeader, LogWriter};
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

/// The bytes of each log that `manifest` lists.
pub(crate) fn read_logs(directory: &Directory, manifest: &Manifest) -> Result<Vec<Vec<u8>>> {
    let read = |log: &FileId| directory.read(&directory.file_path(log.number, LOG));
    manifest.logs.iter().map(read).collect::<Result<_>>().map_err(Error::missing_is_damage)
}

/// Replays the logs that `manifest` lists, oldest first, from their `contents`.
pub(crate) fn replay(
    directory: &Directory,
    manifest: &Manifest,
    contents: Vec<Vec<u8>>,
    capacity_bytes: usize,
) -> Result<Vec<ReplayedLog>> {
    let mut logs: Vec<ReplayedLog> = Vec::new();
    let mut last_seq = manifest.counters.flushed_seq;
    for (&id, bytes) in manifest.logs.iter().zip(contents) {
        let log = replay_one(directory, id, bytes, last_seq, capacity_bytes)?;
        if log
            .memtables
            .memtables()
            .any(|(keyspace, _)| keyspace >= manifest.counters.next_keyspace_id)
        {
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
    capacity_bytes: usize,
) -> Result<ReplayedLog> {
    let path = directory.file_path(id.number, LOG);
    let header = LogHeader::read(&path, &bytes)?;
    if header.id != id.id {
        return Err(Error::damaged(&path, 0, "it is not the log that the manifest lists"));
    }

    let (mut seq, mut end, mut cost_bytes, mut synced_seq) = (last_seq, header.len, 0, 0);
    let (mut payloads, mut records) = (Vec::new(), Vec::new());
    for record in wal::records(header, &bytes) {
        synced_seq = record.durable_seq.max(synced_seq);
        if record.start == end && record.first_seq == seq + 1 {
            for op in ops::decode(record.payload) {
                let op = op.filter(|(_, op)| op.check_limits().is_ok());
                let (_, op) =
                    op.ok_or_else(|| Error::damaged(&path, end as u64, "a batch does not decode"))?;
                (seq, cost_bytes) = (seq + 1, cost_bytes + op.cost_bytes());
            }
            end = record.end();
            payloads.push(record.payload);
            records.push((end, seq));
        }
    }

    let mut memtables = MemtableSet::new(id.number, last_seq, capacity_bytes.max(cost_bytes))
        .doing("allocate a memtable for", &directory.path)?;
    for (keyspace, op) in payloads.into_iter().flat_map(ops::decode).flatten() {
        memtables.add_keyspace(keyspace, || 0);
        ops::apply(&mut memtables, keyspace, op);
    }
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
