//! Reading a write-ahead log's batches, even past damage and in a store that does not open.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skipstone_sstable::EntryKind;
use skipstone_sstable::codec::{Decoder, undo_bit_flip};

use crate::error::{Error, Result};
use crate::fs::directory::{Directory, LOG};
use crate::fs::{FileSystem, RealFs};
use crate::manifest::{Manifest, StoredManifest};
use crate::options::KeyspaceConfig;
use crate::write::ops::{self, Op};
use crate::write::wal::{self, LogHeader};

/// A write-ahead log in memory.
pub struct Log {
    /// Each keyspace's name and settings by its ID, if a manifest beside the log can be read.
    pub keyspaces: BTreeMap<u32, (String, KeyspaceConfig)>,
    path: PathBuf,
    bytes: Vec<u8>,
    header: LogHeader,
    /// The writes that the manifest says it starts after and reaches, where it does.
    promised: (Option<u64>, u64),
}

/// One part of a [`Log`].
#[derive(Debug)]
pub enum LogPart<'a> {
    /// A batch whose checksums hold.
    Batch(LogBatch<'a>),
    /// Bytes that were synced and cannot be read, or are missing.
    Damage(Error),
    /// Bytes from this offset that cannot be read, and that nothing shows to have been synced. A crash
    /// leaves those, and the next opening drops them with all that follows.
    Torn(u64),
}

/// The writes of one commit.
#[derive(Debug)]
#[non_exhaustive]
pub struct LogBatch<'a> {
    /// Where its record starts.
    pub offset: u64,
    /// The sequence number of its first write. Each later one has the next.
    pub first_seq: u64,
    /// Every write up to here had been synced when it was logged.
    pub durable_seq: u64,
    /// Each with the ID of its keyspace.
    pub writes: Vec<(u32, LogWrite<'a>)>,
}

/// One write of a [`LogBatch`].
#[derive(Debug)]
pub enum LogWrite<'a> {
    /// A key, and its new value or its deletion.
    Key(&'a [u8], EntryKind<'a>),
    /// The deletion of the keys from the first up to but not including the second.
    RangeDelete(Vec<u8>, Option<Vec<u8>>),
}

/// Reads the log in the file at `path`.
pub fn read_log(path: impl AsRef<Path>) -> Result<Log> {
    let (path, fs): (_, Arc<dyn FileSystem>) = (path.as_ref(), Arc::new(RealFs));
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
    let directory = Directory::open(&fs, folder)?;
    // The manifest comes first, so that beside a writer the log has come at least as far.
    let manifest =
        StoredManifest::read(&directory).map(|stored| stored.manifest).unwrap_or_default();
    let bytes = directory.read(path)?;
    let is_named = |number| directory.file_path(number, LOG).file_name() == path.file_name();
    let listed = manifest.logs.iter().find(|log| is_named(log.number)).map(|log| log.id);
    let header = match LogHeader::read(path, &bytes) {
        Err(Error::Damaged { .. }) => {
            LogHeader::assumed(listed.unwrap_or_else(|| likely_id(path, &bytes)), &bytes)
        }
        read => read?,
    };
    let Manifest { logs, counters, keyspaces, .. } = manifest;
    let is = |log: Option<&crate::ids::FileId>| log.is_some_and(|log| log.id == header.id);
    let promised = (
        is(logs.first()).then_some(counters.flushed_seq),
        if is(logs.last()) { counters.durable_seq } else { 0 },
    );
    let keyspaces =
        keyspaces.into_iter().map(|(id, it)| (id, (it.settings.name, it.settings.config)));
    Ok(Log { keyspaces: keyspaces.collect(), path: path.into(), bytes, header, promised })
}

/// The ID in a damaged header, which seeds the records' checksums.
fn likely_id(path: &Path, bytes: &[u8]) -> u64 {
    let mut header = bytes[..bytes.len().min(LogHeader::MAX_BYTES)].to_vec();
    undo_bit_flip(&mut header, LogHeader::MAX_BYTES, |it| LogHeader::read(path, it).is_ok());
    Decoder::new(header.get(12..).unwrap_or_default()).u64().unwrap_or(0)
}

impl Log {
    /// Its batches, and what lies between them, in order.
    pub fn parts(&self) -> impl Iterator<Item = LogPart<'_>> {
        let records = || wal::records(self.header, &self.bytes);
        let synced_seq = records().map(|record| record.durable_seq).fold(self.promised.1, u64::max);
        let (mut end, mut last_seq) = (self.header.len, self.promised.0);
        let parts = records().map(Some).chain([None]).flat_map(move |record| {
            let until = record.as_ref().map_or(self.bytes.len(), |record| record.start);
            let stretch = self.bytes.get(end..until).unwrap_or_default();
            let is_skipped = record.is_some() && !stretch.is_empty();
            let next_seq = record.as_ref().map_or(synced_seq + 1, |record| record.first_seq);
            let lost = last_seq.map(|seq| seq + 1).filter(|&first| first < next_seq);
            let damage = |what| LogPart::Damage(Error::damaged(&self.path, end as u64, what));
            let gap = match lost {
                Some(first) if first <= synced_seq => {
                    Some(damage(format!("writes #{first} to #{} cannot be read", next_seq - 1)))
                }
                None if is_skipped && next_seq <= synced_seq + 1 => {
                    Some(damage(format!("the writes before #{next_seq} cannot be read")))
                }
                _ if is_skipped || stretch.iter().any(|&byte| byte != 0) => {
                    Some(LogPart::Torn(end as u64))
                }
                _ => None,
            };
            let batch = record.map(|record| {
                let writes: Vec<_> =
                    ops::decode(record.payload).map_while(|op| op.map(write)).collect();
                (end, last_seq) =
                    (record.end(), (record.first_seq + writes.len() as u64).checked_sub(1));
                let wal::Record { start, first_seq, durable_seq, .. } = record;
                LogPart::Batch(LogBatch { offset: start as u64, first_seq, durable_seq, writes })
            });
            gap.into_iter().chain(batch)
        });
        LogHeader::read(&self.path, &self.bytes).err().map(LogPart::Damage).into_iter().chain(parts)
    }
}

fn write((keyspace, op): (u32, Op<'_>)) -> (u32, LogWrite<'_>) {
    match op {
        Op::Set(key, kind) => (keyspace, LogWrite::Key(key, kind)),
        Op::DeleteRange(range) => (keyspace, LogWrite::RangeDelete(range.low, range.high)),
    }
}
