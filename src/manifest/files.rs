//! The bytes of the manifest's three files.
//!
//! ```text
//! copy   = header (40) | record...
//! record = length (4) | checksum (4) | edit
//! ```

use std::path::Path;

use skipstone_sstable::codec::{Decoder, checksum};

use super::edit::{get_number, put_numbers};
use super::{Edit, Manifest, format_1};
use crate::error::{Error, Result};
use crate::fs::frame::{FRAME_BYTES, frame, unframe};
use crate::ids::StoreId;

pub(super) const MARKER: &str = "MANIFEST";
/// The two copies, in the order that they are written.
pub(super) const COPIES: [&str; 2] = ["MANIFEST.a", "MANIFEST.b"];

pub(super) const MARKER_MAGIC: &[u8; 8] = b"SKIPMAN\n";
const COPY_MAGIC: &[u8; 8] = b"SKIPEDT\n";
const HEADER_BYTES: usize = FRAME_BYTES + 24;

/// The store's ID, and how far it had come when it was last closed. A copy or a log that falls short
/// of that was damaged, and not cut off by a crash.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Marker {
    pub store_id: StoreId,
    /// Both copies hold this edit.
    pub edit_number: u64,
    pub durable_seq: u64,
    pub time_ms: u64,
}

/// What the file `MANIFEST` may hold.
pub(super) enum MarkerFile {
    Marker(Marker),
    Format1(Manifest),
}

impl Marker {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.store_id.0.to_le_bytes().to_vec();
        put_numbers(&mut out, [self.edit_number, self.durable_seq, self.time_ms]);
        frame(MARKER_MAGIC, &out)
    }
}

impl MarkerFile {
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        unframe(path, MARKER_MAGIC, bytes, |version, input| match version {
            1 => format_1::decode(input).map(Self::Format1),
            _ => Some(Self::Marker(Marker {
                store_id: StoreId(input.u128()?),
                edit_number: get_number(input)?,
                durable_seq: get_number(input)?,
                time_ms: input.varint()?,
            })),
        })
    }
}

/// The start of a copy.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Header {
    pub store_id: StoreId,
    /// The identity of the directory that the store was given its ID in.
    pub home: u64,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        frame(COPY_MAGIC, &[&self.store_id.0.to_le_bytes()[..], &self.home.to_le_bytes()].concat())
    }

    pub fn decode(path: &Path, copy: &[u8]) -> Result<Self> {
        unframe(path, COPY_MAGIC, copy.get(..HEADER_BYTES).unwrap_or_default(), |_, input| {
            Some(Self { store_id: StoreId(input.u128()?), home: input.u64()? })
        })
    }

    /// A copy with this header, in which each record is from the first of `copies` that has it whole.
    pub fn splice(&self, copies: [&[u8]; 2]) -> Vec<u8> {
        let mut out = self.encode();
        let record_at = |offset| {
            let in_copy = |&copy: &_| Some((copy, self.edit_at(copy, offset)?.len()));
            copies.iter().find_map(in_copy).map(|(copy, len)| &copy[offset..][..8 + len])
        };
        while let Some(record) = record_at(out.len()) {
            out.extend(record);
        }
        out
    }

    /// The record for `edit`, to be written at `offset`.
    pub fn record(&self, offset: usize, edit: &Edit) -> Vec<u8> {
        let edit = edit.encode();
        let (len, sum) = (edit.len() as u32, self.checksum(offset, &edit));
        [&len.to_le_bytes()[..], &sum.to_le_bytes(), &edit].concat()
    }

    fn checksum(&self, offset: usize, edit: &[u8]) -> u32 {
        checksum((self.store_id.0 as u64).wrapping_add(offset as u64), edit)
    }

    /// The edit in the record at `offset`, if the record is whole.
    fn edit_at<'a>(&self, bytes: &'a [u8], offset: usize) -> Option<&'a [u8]> {
        let mut input = Decoder::new(bytes.get(offset..)?);
        let (len, sum) = (input.u32()?, input.u32()?);
        input.take(len as usize).filter(|edit| len > 0 && sum == self.checksum(offset, edit))
    }
}

/// Replays a copy as far as its records are whole, and returns the result with where they end.
pub(super) fn replay_copy(path: &Path, bytes: &[u8]) -> Result<(Manifest, usize)> {
    let header = Header::decode(path, bytes)?;
    let (mut manifest, mut end) =
        (Manifest { header: Some(header), ..Default::default() }, HEADER_BYTES);
    while let Some(encoded) = header.edit_at(bytes, end) {
        let is_next = |edit: &Edit| end == HEADER_BYTES || edit.number == manifest.edit_number + 1;
        (Edit::decode(encoded).filter(is_next).and_then(|edit| manifest.apply(edit)))
            .ok_or_else(|| Error::damaged(path, end as u64, "an edit does not decode"))?;
        end += 8 + encoded.len();
    }
    if end == HEADER_BYTES || !manifest.is_consistent() {
        return Err(Error::damaged(path, HEADER_BYTES as u64, "its edits do not describe a store"));
    }
    Ok((manifest, end))
}
