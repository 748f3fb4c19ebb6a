//! Where a key's bits lie in a Bloom filter's bytes.
//!
//! The filter is an array of 64-byte cache *lines*, and a line is eight 64-bit *sectors*. A key's
//! hash picks a line, up to eight neighbouring sectors in it, and one bit in each of those.
//!
//! After the common header come the probes per line (1 byte), the lines per key (1 byte) and the
//! number of lines (8 bytes), then zeros up to byte 64, then the 64-byte lines.

use bytes::{Buf, BufMut};

use crate::error::{Error, ensure};
use crate::hash::{fold_multiply, scale};

pub(crate) const LINE_BYTES: usize = 64;
pub(super) const SECTOR_BITS: u32 = 64;
pub(crate) const LINE_BITS: usize = 8 * LINE_BYTES;
/// A key has at most one bit in each sector.
pub(super) const MAX_PROBES: u8 = 8;
pub(super) const MAX_LINES_PER_KEY: u8 = 8;

/// 2^64 divided by the golden ratio: a multiplier that mixes bits well.
const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;

/// A filter's dimensions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    pub lines: usize,
    /// How many bits a key sets in each of its lines. Each is in a different sector.
    pub probes: u8,
    /// One, unless the false-positive rate is very low.
    pub lines_per_key: u8,
}

/// Where a key's bits lie in one of its lines.
#[derive(Clone, Copy, Default)]
pub(crate) struct Probe {
    /// Which line it is, where the header is line 0.
    pub line: usize,
    /// Hash bits, from which the kernel picks the sectors and a bit in each.
    pub seed: u64,
}

impl Layout {
    /// Reads the fields that follow the common header of a filter of `total_bytes`.
    pub fn read(mut fields: &[u8], total_bytes: usize) -> Result<Self, Error> {
        let (probes, lines_per_key) = (fields.try_get_u8()?, fields.try_get_u8()?);
        ensure((1..=MAX_PROBES).contains(&probes), "the probes per line are out of range")?;
        ensure(
            (1..=MAX_LINES_PER_KEY).contains(&lines_per_key),
            "the lines per key are out of range",
        )?;
        let lines = Self::lines_within(total_bytes);
        let whole = lines > 0 && total_bytes.is_multiple_of(LINE_BYTES);
        ensure(whole && fields.try_get_u64_le()? == lines as u64, "the length is wrong")?;
        Ok(Self { lines, probes, lines_per_key })
    }

    pub fn write(self, mut fields: &mut [u8]) {
        fields.put_slice(&[self.probes, self.lines_per_key]);
        fields.put_u64_le(self.lines as u64);
    }

    /// How many lines fit in `bytes`, beside the header.
    pub fn lines_within(bytes: usize) -> usize {
        (bytes / LINE_BYTES).saturating_sub(1)
    }

    pub fn size_bytes(self) -> usize {
        (1 + self.lines) * LINE_BYTES
    }

    /// Each of a key's lines.
    #[inline(always)]
    pub fn probes_of(self, hash: u64) -> impl Iterator<Item = Probe> {
        (0..self.lines_per_key).map(move |round| self.probe(hash, round))
    }

    /// The key's line number `round`, counting from 0. The hash is mixed again because the hashes
    /// in one filter may have bits in common, as when they were assigned to a shard by those bits.
    #[inline(always)]
    pub fn probe(self, hash: u64, round: u8) -> Probe {
        let mixed = fold_multiply(hash ^ MIXER.wrapping_mul(round.into()), MIXER);
        Probe { line: 1 + scale(mixed, self.lines), seed: mixed.wrapping_mul(MIXER) }
    }
}
