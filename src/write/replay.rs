//! Reading the logs back into memtables. It changes no file.
//!
//! Batches are replayed while their sequence numbers run on without a gap. Whatever follows a gap
//! is a torn tail and is dropped, unless the manifest or any record witnesses that the missing
//! write had been synced. Then it is damage, and nothing is dropped.

use std::path::Path;

use skipstone_sstable::Table;

use super::generation::Generation;
use super::log::{self, FILE_HEADER_BYTES, LogWriter};
use super::ops;
use crate::directory::{Directory, FileId, LOG, MANIFEST};
use crate::error::{Error, IoContext, Result};
use crate::version::manifest::Manifest;

/// One log, replayed.
pub(crate) struct ReplayedLog {
    pub generation: Generation,
    id: FileId,
    bytes: Vec<u8>,
    /// Where each replayed record ends, and its last sequence number.
    records: Vec<(usize, u64)>,
    /// The newest write that is known to have been synced, in any log.
    witnessed_seq: u64,
}

impl ReplayedLog {
    fn end_of(&self, records: usize) -> usize {
        self.records[..records].last().map_or(FILE_HEADER_BYTES, |record| record.0)
    }

    fn end(&self) -> usize {
        self.end_of(self.records.len())
    }

    /// Cuts off any torn tail and makes the rest durable, so that writing can go on.
    pub fn resume(self, directory: &Directory) -> Result<(LogWriter, Generation)> {
        let witnessed =
            self.end_of(self.records.partition_point(|record| record.1 <= self.witnessed_seq));
        Ok((
            LogWriter::resume(directory, self.id, &self.bytes, witnessed, self.end())?,
            self.generation,
        ))
    }
}

/// Fails if a file proves that there was a later manifest. This one may be a copy from a
/// backup or from another store, and recovery would remove all that it does not list.
fn check_is_latest(directory: &Directory, manifest: &Manifest) -> Result<()> {
    // A log takes writes only once it is listed.
    let has_writes = |path: &Path| {
        let bytes = directory.read(path)?;
        let id = log::read_id(path, &bytes)?;
        Ok(log::records(id, &bytes).next().is_some())
    };
    // A table can be ahead of the manifest only while a listed log is being flushed.
    let is_ahead = |path: &Path| {
        let table = Table::open(path, directory.fs().open(path).doing("open", path)?)?;
        Ok(manifest.next_keyspace_id == 0 || table.properties().max_seq > manifest.flushed_seq)
    };
    let mut files = directory.numbered_files()?.into_iter();
    while let Some((_, path)) = files.find(|file| file.0 >= manifest.next_file_number) {
        let is_proof: Result<bool> = match path.extension() == Some(LOG.as_ref()) {
            true => has_writes(&path),
            false if manifest.logs.is_empty() => is_ahead(&path),
            false => Ok(false),
        };
        // What a crash tore, or a writer has just removed, proves nothing.
        match is_proof.map_err(Error::missing_is_damage) {
            Ok(false) | Err(Error::Damaged { .. }) => {}
            Ok(true) => return Err(Manifest::outdated_by(directory, &path)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Replays the logs that `manifest` lists, oldest first.
pub(crate) fn replay(
    directory: &Directory,
    manifest: &Manifest,
    capacity_bytes: usize,
) -> Result<Vec<ReplayedLog>> {
    check_is_latest(directory, manifest)?;
    let mut logs: Vec<ReplayedLog> = Vec::new();
    let mut last_seq = manifest.flushed_seq;
    for &id in &manifest.logs {
        let log = replay_one(directory, id, last_seq, capacity_bytes)?;
        if log.generation.members().any(|(keyspace, _)| keyspace >= manifest.next_keyspace_id) {
            return Err(Manifest::outdated_by(directory, &directory.file_path(id.number, LOG)));
        }
        last_seq = log.generation.last_seq;
        logs.push(log);
    }
    let witnessed_seq =
        logs.iter().map(|log| log.witnessed_seq).fold(manifest.durable_seq, u64::max);
    if witnessed_seq > last_seq {
        let what = format!(
            "writes {} to {witnessed_seq} were synced, but cannot all be read",
            last_seq + 1
        );
        return Err(match place_of_gap(&logs) {
            Some(log) => {
                Error::damaged(&directory.file_path(log.id.number, LOG), log.end() as u64, what)
            }
            None => Error::damaged(&directory.path.join(MANIFEST), 0, what),
        });
    }
    logs.iter_mut().for_each(|log| log.witnessed_seq = witnessed_seq);
    Ok(logs)
}

fn replay_one(
    directory: &Directory,
    id: FileId,
    last_seq: u64,
    capacity_bytes: usize,
) -> Result<ReplayedLog> {
    let path = directory.file_path(id.number, LOG);
    let bytes = directory.read(&path).map_err(Error::missing_is_damage)?;
    if log::read_id(&path, &bytes)? != id.id {
        return Err(Error::damaged(&path, 0, "it is not the log that the manifest lists"));
    }

    let (mut seq, mut end, mut cost_bytes, mut witnessed_seq) = (last_seq, FILE_HEADER_BYTES, 0, 0);
    let (mut payloads, mut records) = (Vec::new(), Vec::new());
    for record in log::records(id.id, &bytes) {
        witnessed_seq = record.durable_seq.max(witnessed_seq);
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

    let mut generation = Generation::new(id.number, last_seq, capacity_bytes.max(cost_bytes));
    for (keyspace, op) in payloads.into_iter().flat_map(ops::decode).flatten() {
        generation.admit(keyspace, || 0, &directory.path)?;
        generation.apply(keyspace, op);
    }
    Ok(ReplayedLog { generation, id, bytes, records, witnessed_seq })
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
        log::records(rest[at].id.id, &rest[at].bytes).any(|record| record.start == rest[at].end());
    Some(&rest[if starts_whole { at.saturating_sub(1) } else { at }])
}
