//! The end of a table: the directory of its sections, and the footer that finds the directory.
//!
//! ```text
//! directory = count | { kind (1) | required (1) | offset | length | parameters }...
//! footer    = directory offset (8) | its length (4) | table ID (8) | version (4)
//!             | checksum (4) | magic (8)
//! ```

use crate::codec::{Decoder, checksum, put_bytes, put_varint};
use crate::error::Result;
use crate::pages::Section;
use crate::source::File;

/// The version of the table format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

pub(crate) const FOOTER_BYTES: u64 = 36;
const MAGIC: &[u8; 8] = b"SKIPSST\n";

pub(crate) const INDEX: u8 = 1;
pub(crate) const FILTER: u8 = 2;
pub(crate) const PROPERTIES: u8 = 3;
pub(crate) const RANGE_FILTER: u8 = 4;

/// One line of the directory.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub kind: u8,
    /// Whether a reader that does not know `kind` must refuse the table, or may skip the section.
    pub required: bool,
    pub section: Section,
    pub parameters: Vec<u8>,
}

pub(crate) fn encode_directory(listings: &[Listing]) -> Vec<u8> {
    let mut out = Vec::new();
    put_varint(&mut out, listings.len() as u64);
    for listing in listings {
        out.extend([listing.kind, listing.required.into()]);
        put_varint(&mut out, listing.section.offset);
        put_varint(&mut out, listing.section.len as u64);
        put_bytes(&mut out, &listing.parameters);
    }
    out
}

pub(crate) fn encode_footer(directory: Section) -> Vec<u8> {
    let mut out = Vec::new();
    out.extend(directory.offset.to_le_bytes());
    out.extend((directory.len as u32).to_le_bytes());
    out.extend(directory.table_id.to_le_bytes());
    out.extend(FORMAT_VERSION.to_le_bytes());
    out.extend(checksum(0, &out).to_le_bytes());
    out.extend(MAGIC);
    out
}

/// Finds the directory through the footer.
pub(crate) fn read_footer(file: &File) -> Result<Section> {
    let at = file.size.saturating_sub(FOOTER_BYTES);
    let footer = file.read(at..file.size)?;
    let mut input = Decoder::new(&footer);
    let fields =
        (|| Some((input.u64()?, input.u32()?, input.u64()?, input.u32()?, input.u32()?)))();
    let Some((offset, len, table_id, version, sum)) = fields.filter(|_| input.rest() == MAGIC)
    else {
        return Err(file.damaged(at, "no footer: the file is cut short, or is not a table"));
    };
    if sum != checksum(0, &footer[..24]) {
        return Err(file.damaged(at, "the footer fails its checksum"));
    }
    if !(1..=FORMAT_VERSION).contains(&version) {
        let what = format!("it has format version {version}, and this is version {FORMAT_VERSION}");
        return Err(file.unsupported(what));
    }
    let directory = Section { table_id, offset, len: len as usize };
    if directory.stored().end != at {
        return Err(file.damaged(at, "the file is not as long as its footer says"));
    }
    Ok(directory)
}

/// The sections, which lie end to end from the last data block to the directory.
pub(crate) fn read_directory(file: &File, directory: Section) -> Result<Vec<Listing>> {
    let listing = |input: &mut Decoder| {
        let (kind, required) = (input.u8()?, input.u8()? != 0);
        let (offset, len) = (input.varint()?, input.varint()?.try_into().ok()?);
        let section = Section { offset, len, ..directory };
        Some(Listing { kind, required, section, parameters: input.bytes()?.to_vec() })
    };
    let end_to_end = |listings: &Vec<Listing>| {
        let starts = listings.iter().skip(1).map(|next| next.section.offset);
        listings.iter().map(|each| each.section.stored().end).eq(starts.chain([directory.offset]))
    };
    Decoder::new(&directory.read(file, None, 0, directory.len)?)
        .list(listing)
        .filter(end_to_end)
        .ok_or_else(|| file.damaged(directory.offset, "the directory does not decode"))
}
