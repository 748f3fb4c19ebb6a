//! The header that starts every serialised filter. All numbers are little-endian.
//!
//! | offset | bytes | field |
//! |---|---|---|
//! | 0 | 4 | magic, `SKFL` |
//! | 4 | 4 | CRC-32 of everything after it, to the filter's last byte |
//! | 8 | 1 | format version |
//! | 9 | 1 | [`Tag`] |
//! | 10 | 8 | keys |
//! | 18 | 8 | false-positive rate, an `f64` |
//!
//! What follows is up to each kind's layout.

use bytes::{Buf, BufMut, TryGetError};

use crate::error::{Error, ensure};

const MAGIC: [u8; 4] = *b"SKFL";
const VERSION: u8 = 1;
const CHECKED_FROM: usize = 8;
pub(crate) const HEADER_BYTES: usize = 26;

/// Which filter the bytes hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tag {
    Bloom = 1,
    Ribbon = 2,
    ScalableBloom = 3,
    Range = 4,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub tag: Tag,
    pub keys: u64,
    pub rate: f64,
}

impl Header {
    /// Reads a header and leaves `bytes` just past it. The checksum is for [`Header::verify`].
    pub fn read(bytes: &mut &[u8]) -> Result<Self, Error> {
        ensure(bytes.starts_with(&MAGIC), "they do not start as a Skipstone filter does")?;
        let _magic_and_checksum = bytes.try_get_u64()?;
        let tag = match (bytes.try_get_u8()?, bytes.try_get_u8()?) {
            (VERSION, 1) => Tag::Bloom,
            (VERSION, 2) => Tag::Ribbon,
            (VERSION, 3) => Tag::ScalableBloom,
            (VERSION, 4) => Tag::Range,
            (version, tag) => {
                return Err(Error::Unsupported(format!(
                    "kind {tag} of format version {version} is unknown to this release"
                )));
            }
        };
        let (keys, rate) = (bytes.try_get_u64_le()?, bytes.try_get_f64_le()?);
        ensure((0.0..=1.0).contains(&rate), "the rate is not between 0 and 1")?;
        Ok(Self { tag, keys, rate })
    }

    /// Checks that `bytes` are a whole filter with this `tag`, and returns what follows the header.
    pub fn verify(bytes: &[u8], tag: Tag) -> Result<(Self, &[u8]), Error> {
        let mut rest = bytes;
        let header = Self::read(&mut rest)?;
        ensure(bytes[MAGIC.len()..CHECKED_FROM] == checksum(bytes), "the checksum does not match")?;
        if header.tag != tag {
            return Err(Error::Unsupported(format!("a {:?} filter, not a {tag:?}", header.tag)));
        }
        Ok((header, rest))
    }

    /// Writes the header and checksum over the start of an otherwise finished filter.
    pub fn seal(self, bytes: &mut [u8]) {
        let mut fields = &mut bytes[CHECKED_FROM..HEADER_BYTES];
        fields.put_slice(&[VERSION, self.tag as u8]);
        fields.put_u64_le(self.keys);
        fields.put_f64_le(self.rate);
        let start = [MAGIC, checksum(bytes)];
        bytes[..CHECKED_FROM].copy_from_slice(start.as_flattened());
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(&bytes[CHECKED_FROM..]).to_le_bytes()
}

impl From<TryGetError> for Error {
    fn from(_: TryGetError) -> Self {
        Self::Damaged("they are cut short")
    }
}
