//! The files of an export of slots.
//!
//! An export is a store of its own with one keyspace, and a small *label*, written last, that says
//! which slots it holds and as of when.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use skipstone_sstable::codec::put_varint;

use crate::engine::Opening;
use crate::error::{Error, Result};
use crate::fs::directory::Directory;
use crate::fs::frame::{frame, unframe};
use crate::keys::KeyRange;
use crate::read::scan::Query;
use crate::store::Store;

pub(crate) const LABEL: &str = "EXPORT";
const LABEL_MAGIC: &[u8; 8] = b"SKIPEXP\n";
const RECEIPT: &str = "IMPORTED";
const RECEIPT_MAGIC: &[u8; 8] = b"SKIPIMP\n";

/// What an export holds.
pub(super) struct Label {
    pub slots: RangeInclusive<u16>,
    pub slot_count: usize,
    /// The source's last write that it includes.
    pub seq: u64,
}

impl Label {
    pub fn write(&self, directory: &Directory) -> Result<()> {
        let mut out = Vec::new();
        for number in [
            (*self.slots.start()).into(),
            (*self.slots.end()).into(),
            self.slot_count as u64,
            self.seq,
        ] {
            put_varint(&mut out, number);
        }
        directory.replace(&directory.path.join(LABEL), &frame(LABEL_MAGIC, &out))?;
        directory.sync()
    }
}

/// A finished export, open for reading.
pub(super) struct Export {
    directory: Arc<Directory>,
    pub label: Label,
    /// All its keys, whether they have expired or not.
    pub keys: Query,
}

impl Export {
    pub fn open(store: &Store, path: &Path) -> Result<Self> {
        let unfinished =
            || Error::NotFound(format!("there is no finished export at {}", path.display()));
        let directory = match Directory::open(store.directory.fs(), path) {
            Err(Error::NotFound(_)) => return Err(unfinished()),
            opened => opened?,
        };
        let path = directory.path.join(LABEL);
        let bytes = directory.read_if_present(&path)?.ok_or_else(unfinished)?;
        let label = unframe(&path, LABEL_MAGIC, &bytes, |_, input| {
            let slots = input.varint()?.try_into().ok()?..=input.varint()?.try_into().ok()?;
            Some(Label {
                slots,
                slot_count: input.varint()?.try_into().ok()?,
                seq: input.varint()?,
            })
        })?;
        let export = Opening::beside(store, true)?.open_in(directory.share())?;
        let keyspace = export.store.keyspaces().into_iter().next().ok_or_else(unfinished)?;
        let query =
            export.store.read(&keyspace, |reader| Ok(Query::new(reader, KeyRange::default())))?;
        Ok(Self { directory, label, keys: Query { time_ms: 0, ..query } })
    }

    /// Notes that an import has left out the keys that had expired by its clock's `time_ms`, or with
    /// `None` that it took them all. If that clock is wrong, those keys must not be dropped at the source.
    pub fn write_receipt(&self, time_ms: Option<u64>) -> Result<()> {
        let path = self.directory.path.join(RECEIPT);
        match time_ms {
            Some(time_ms) => {
                drop(self.directory.replace(&path, &frame(RECEIPT_MAGIC, &time_ms.to_le_bytes()))?)
            }
            None if self.read_receipt()?.is_some() => self.directory.discard(&path),
            None => return Ok(()),
        }
        self.directory.sync()
    }

    pub fn read_receipt(&self) -> Result<Option<u64>> {
        let path = self.directory.path.join(RECEIPT);
        let bytes = self.directory.read_if_present(&path)?;
        bytes.map(|bytes| unframe(&path, RECEIPT_MAGIC, &bytes, |_, input| input.u64())).transpose()
    }
}
