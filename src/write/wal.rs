//! The write-ahead log. A batch is appended here before it goes into the memtables, so that it can
//! be replayed if the process dies before they are flushed.
//!
//! Each batch is one record, which makes it atomic across keyspaces and partitions.
//!
//! ```text
//! log    = header (40) | record...
//! record = checksum (4) | length (4) | payload checksum (4) | first sequence (8)
//!          | durable sequence (8) | payload
//! ```
//!
//! The durable sequence says how far the log had been synced when the record was written.
//! [Replay](super::replay) uses it to tell damage from a record that a crash cut short.
//!
//! Zeros are written ahead of small records. A sync then has no blocks to allocate and no length to
//! record. And the disk has given its room, so a record can be copied into a map of the zeros, with no
//! system call and no way to fail.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use skipstone_sstable::MAX_SEQ;
use skipstone_sstable::codec::{Decoder, checksum};

use crate::error::{Error, IoContext, Result};
use crate::fs::directory::{Directory, LOG};
use crate::fs::frame::{FRAME_BYTES, frame, unframe};
use crate::fs::{WritableFile, WritableMap};
use crate::ids::{FileId, StoreId};

pub(crate) const RECORD_HEADER_BYTES: usize = 28;
const MAGIC: &[u8; 8] = b"SKIPLOG\n";
/// Each stretch of zeros doubles the file, within these bounds.
const ZEROS_BYTES: (u64, u64) = (4 << 10, 1 << 20);
/// A log that is synced within this many bytes is not mapped, since each sync makes the map's pages
/// fault again. Records up to this size are worth their zeros to it.
const OFTEN_SYNCED_BYTES: u64 = 64 << 10;
/// For a larger record, a system call costs less than writing and mapping zeros.
const MAX_MAPPED_RECORD_BYTES: u64 = 2 << 10;

/// An open log, which one thread may sync while another appends.
pub(crate) struct LogFile {
    pub id: FileId,
    path: PathBuf,
    file: Box<dyn WritableFile>,
    sync_failure: Mutex<Option<Error>>,
}

impl LogFile {
    /// Syncs the log. After one failure it always fails: that sync may have thrown its bytes away, and
    /// a second would wrongly succeed.
    pub fn sync(&self) -> Result<()> {
        let mut failure = self.sync_failure.lock();
        if failure.is_none() {
            *failure = self.file.sync().doing("sync", &self.path).err();
        }
        failure.clone().map_or(Ok(()), |error| Err(error.needing_reopen()))
    }
}

/// Appends records to a log.
pub(crate) struct LogWriter {
    pub log: Arc<LogFile>,
    end: u64,
    /// All between `end` and here is zeros that were really written, and not a hole.
    file_len: u64,
    /// The durable sequence, and where the log ended when that last changed.
    last_sync: (u64, u64),
    /// A map of the zeros, and where it ends.
    map: Option<(Box<dyn WritableMap>, u64)>,
    may_map: bool,
}

impl LogWriter {
    /// Creates a log whose header is durable. It counts once the manifest lists it.
    pub fn create(directory: &Directory, store_id: StoreId) -> Result<Self> {
        let (id, file) = directory.create_file(LOG)?;
        let path = directory.file_path(id.number, LOG);
        let header = frame(MAGIC, &[&id.id.to_le_bytes()[..], &store_id.0.to_le_bytes()].concat());
        let written = file.write_at(&header, 0).and_then(|()| file.sync());
        written.doing("write", &path).inspect_err(|_| directory.discard(&path))?;
        Ok(Self::at(id, path, file, header.len()))
    }

    /// Reopens a log to append after `bytes[..end]`, and makes those durable.
    ///
    /// The bytes past `synced` may be only in the page cache, even marked as clean if a sync once
    /// failed, so they are written again. The file is also cut to length again. A crash may have left
    /// half-written records at its end (a *torn tail*), which must not follow the new ones.
    pub fn resume(
        directory: &Directory,
        id: FileId,
        bytes: &[u8],
        synced: usize,
        end: usize,
    ) -> Result<Self> {
        let path = directory.file_path(id.number, LOG);
        // A copy of the store that was made with hard links must not get this one's new writes.
        if directory.fs().identify(&path).doing("open", &path)?.has_other_names {
            let file = directory.replace(&path, &bytes[..end])?;
            return directory.sync().map(|()| Self::at(id, path, file, end));
        }
        let file = directory.reopen(&path).doing("open", &path)?;
        file.write_at(&bytes[synced..end], synced as u64).doing("write", &path)?;
        file.set_len(end as u64).doing("truncate", &path)?;
        file.sync().doing("sync", &path)?;
        Ok(Self::at(id, path, file, end))
    }

    fn at(id: FileId, path: PathBuf, file: Box<dyn WritableFile>, end: usize) -> Self {
        let log = LogFile { id, path, file, sync_failure: Mutex::default() };
        let (log, end) = (Arc::new(log), end as u64);
        Self { log, end, file_len: end, last_sync: (0, end), map: None, may_map: true }
    }

    /// Fills in the header of `record` and writes it. After an error the log is as it was.
    pub fn append(&mut self, record: &mut [u8], first_seq: u64, durable_seq: u64) -> Result<()> {
        let seed = self.log.id.id.wrapping_add(self.end);
        let (header, payload) = record.split_at_mut(RECORD_HEADER_BYTES);
        header[4..8].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        header[8..12].copy_from_slice(&checksum(seed, payload).to_le_bytes());
        header[12..20].copy_from_slice(&first_seq.to_le_bytes());
        header[20..].copy_from_slice(&durable_seq.to_le_bytes());
        let sum = checksum(seed, &header[4..]);
        header[..4].copy_from_slice(&sum.to_le_bytes());

        if durable_seq != self.last_sync.0 {
            (self.last_sync, self.map) = ((durable_seq, self.end), None);
        }
        let end = self.end + record.len() as u64;
        match &mut self.map {
            Some((map, map_end)) if end <= *map_end => map.write_at(record, self.end),
            _ => self.write(record).doing("write", &self.log.path).map_err(|error| {
                // What was written must be gone for good before another batch takes its numbers.
                if self.trim().is_ok() { error } else { error.needing_reopen() }
            })?,
        }
        self.end = end;
        Ok(())
    }

    /// Writes `record` with a system call, and prepares the file for more records like it.
    fn write(&mut self, record: &[u8]) -> io::Result<()> {
        let (len, end) = (record.len() as u64, self.end + record.len() as u64);
        let is_often_synced = self.end - self.last_sync.1 < OFTEN_SYNCED_BYTES;
        let wants_map = self.may_map && !is_often_synced && len <= MAX_MAPPED_RECORD_BYTES;
        let wants_zeros = wants_map || (is_often_synced && len <= OFTEN_SYNCED_BYTES);
        let needs_zeros = wants_zeros && end >= self.file_len;
        (self.map, self.file_len) = (None, self.file_len.max(end));
        // The zeros go first, so that no reader sees a record whose append then fails.
        if needs_zeros {
            self.write_zeros()?;
        }
        self.log.file.write_at(record, self.end)?;
        if wants_map {
            self.map =
                self.log.file.map_written(end..self.file_len).map(|map| (map, self.file_len));
            self.may_map = self.map.is_some();
        }
        Ok(())
    }

    fn write_zeros(&mut self) -> io::Result<()> {
        static ZEROS: [u8; 64 << 10] = [0; _];
        let mut start = self.file_len;
        let step = start.next_power_of_two().clamp(ZEROS_BYTES.0, ZEROS_BYTES.1);
        self.file_len = (start + 1).next_multiple_of(step);
        while start < self.file_len {
            let end = (start + 1).next_multiple_of(ZEROS.len() as u64).min(self.file_len);
            self.log.file.write_at(&ZEROS[..(end - start) as usize], start)?;
            start = end;
        }
        Ok(())
    }

    /// Keeps the log from being mapped, so that a failing device is an error and never a signal.
    pub fn forbid_maps(&mut self) {
        self.may_map = false;
    }

    /// Durably cuts off whatever follows the last record.
    pub fn trim(&mut self) -> Result<()> {
        self.map = None;
        if self.file_len > self.end {
            self.log.file.set_len(self.end).doing("truncate", &self.log.path)?;
            self.file_len = self.end;
            self.log.sync()?;
        }
        Ok(())
    }
}

/// A record whose checksums hold.
pub(crate) struct Record<'a> {
    pub start: usize,
    pub first_seq: u64,
    pub durable_seq: u64,
    pub payload: &'a [u8],
}

impl Record<'_> {
    pub fn end(&self) -> usize {
        self.start + RECORD_HEADER_BYTES + self.payload.len()
    }
}

/// The start of a log.
#[derive(Clone, Copy)]
pub(crate) struct LogHeader {
    pub id: u64,
    /// `None` in format 1.
    pub store_id: Option<StoreId>,
    pub len: usize,
}

impl LogHeader {
    pub const MAX_BYTES: usize = FRAME_BYTES + 24;
    /// In format 1 it is shorter, without the store's ID.
    const FORMAT_1_BYTES: usize = FRAME_BYTES + 8;

    /// The header of the log at `path`. A missing file counts as damage.
    pub fn of_file(directory: &Directory, path: &Path) -> Result<Self> {
        let file =
            directory.fs().open(path).doing("open", path).map_err(Error::missing_is_damage)?;
        let mut bytes = vec![0; file.size().min(Self::MAX_BYTES as u64) as usize];
        file.read_at(&mut bytes, 0).doing("read", path)?;
        Self::read(path, &bytes)
    }

    /// What it takes to read the records of the log with this `id`, even if its header is damaged.
    pub fn assumed(id: u64, bytes: &[u8]) -> Self {
        let len = match Self::read(Path::new(""), bytes) {
            Ok(header) => header.len,
            Err(_) if record_at(id, bytes, Self::FORMAT_1_BYTES).is_some() => Self::FORMAT_1_BYTES,
            Err(_) => Self::MAX_BYTES,
        };
        Self { id, store_id: None, len }
    }

    pub fn read(path: &Path, bytes: &[u8]) -> Result<Self> {
        let read = |len| {
            unframe(path, MAGIC, bytes.get(..len).unwrap_or_default(), |_, input| {
                Some(Self { id: input.u64()?, store_id: input.u128().map(StoreId), len })
            })
        };
        match read(Self::MAX_BYTES) {
            Err(Error::Damaged { .. }) => read(Self::FORMAT_1_BYTES),
            header => header,
        }
    }
}

/// The record at `start` of the log with this `id`, if it is whole.
#[inline]
pub(crate) fn record_at(id: u64, bytes: &[u8], start: usize) -> Option<Record<'_>> {
    let seed = id.wrapping_add(start as u64);
    let mut input = Decoder::new(bytes.get(start..)?);
    let (header_sum, header) = (input.u32()?, input.rest().get(..RECORD_HEADER_BYTES - 4)?);
    let (len, payload_sum) = (input.u32().filter(|&len| len > 0)?, input.u32()?);
    let (first_seq, durable_seq) = (input.u64()?, input.u64()?);
    let payload = input.take(len as usize)?;
    let is_whole = header_sum == checksum(seed, header) && payload_sum == checksum(seed, payload);
    // No store counts so far, and counting on from there could overflow.
    let is_possible = first_seq.max(durable_seq) <= MAX_SEQ / 4;
    (is_whole && is_possible).then_some(Record { start, first_seq, durable_seq, payload })
}

/// The payload's length and the first sequence number that a record claims, which may be damaged.
pub(crate) fn unchecked_header(record: &[u8]) -> Option<(usize, u64)> {
    let mut input = Decoder::new(record.get(4..RECORD_HEADER_BYTES)?);
    let (len, _payload_sum) = (input.u32()?, input.u32()?);
    Some((len as usize, input.u64()?))
}

/// Every whole record of a log, in order, those that lie beyond a bad stretch included.
pub(crate) fn records(header: LogHeader, bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let LogHeader { id, len: first_start, .. } = header;
    // A length is never zero, so no record starts in the zeros at the end.
    let zeros = bytes.rchunks_exact(64).take_while(|&chunk| chunk == [0; 64]).count() * 64;
    let next_from =
        move |start| (start..bytes.len() - zeros).find_map(|at| record_at(id, bytes, at));
    std::iter::successors(next_from(first_start), move |record| next_from(record.end()))
}
