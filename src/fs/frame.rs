//! The envelope of a small file or a file's header: `magic (8) | version (4) | content | checksum (4)`.

use std::path::Path;

use skipstone_sstable::codec::{Decoder, checksum};

use crate::error::{Error, Result};

/// The version of the store's formats that this release writes, and the newest that it reads.
const FORMAT_VERSION: u32 = 2;
/// What a frame adds to its content.
pub(crate) const FRAME_BYTES: usize = 16;

/// Wraps `content`. `magic` says what kind of file it is.
pub fn frame(magic: &[u8; 8], content: &[u8]) -> Vec<u8> {
    let mut out = [magic, &FORMAT_VERSION.to_le_bytes()[..], content].concat();
    out.extend(checksum(0, &out).to_le_bytes());
    out
}

/// Checks what [`frame`] wrote, and gives `decode` its format version and its content.
pub fn unframe<T>(
    path: &Path,
    magic: &[u8; 8],
    bytes: &[u8],
    decode: impl FnOnce(u32, &mut Decoder) -> Option<T>,
) -> Result<T> {
    let checked =
        bytes.split_last_chunk().filter(|(rest, sum)| checksum(0, rest).to_le_bytes() == **sum);
    let Some(content) = checked.and_then(|(rest, _)| rest.strip_prefix(magic)) else {
        return Err(Error::damaged(path, 0, "it fails its checksum"));
    };
    let mut input = Decoder::new(content);
    let version = input.u32().unwrap_or(FORMAT_VERSION);
    if !(1..=FORMAT_VERSION).contains(&version) {
        let what = format!("it has format version {version}, and this is version {FORMAT_VERSION}");
        return Err(Error::Unsupported { path: path.into(), what: what.into() });
    }
    decode(version, &mut input).filter(|_| input.rest().is_empty()).ok_or_else(|| {
        Error::damaged(path, (bytes.len() - 4 - input.rest().len()) as u64, "it does not decode")
    })
}
