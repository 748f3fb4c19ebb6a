//! Where a key's bits lie in a Bloom filter's bytes.
//!
//! After the common header come the probes per line (1 byte), the lines per key (1 byte) and the
//! number of lines (8 bytes), then zeros up to byte 64, then the 64-byte lines.

use bytes::{Buf, BufMut};

use crate::error::{Error, ensure};
use crate::hash::{fold_multiply, scale};
use crate::kernel::Salts;

pub(crate) const LINE_BYTES: usize = 64;
pub(crate) const LINE_BITS: usize = 8 * LINE_BYTES;
pub(super) const MAX_PROBES: u8 = 8;
pub(super) const MAX_SPREAD: u8 = 8;

const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;
const SALTS: Salts = [
    0x6A09_E667,
    0xBB67_AE85,
    0x3C6E_F373,
    0xA54F_F53B,
    0x510E_527F,
    0x9B05_688D,
    0x1F83_D9AB,
    0x5BE0_CD19,
];

/// A filter's dimensions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    pub lines: usize,
    /// The bits that a key sets in each of its lines.
    pub probes: u8,
    /// The lines that a key has: one, unless the rate is very low.
    pub spread: u8,
}

/// One of a key's lines.
#[derive(Clone, Copy)]
pub(crate) struct Probe(u64);

impl Probe {
    /// The key's first line. Mixing again guards against weak hashes, such as one shard's.
    #[inline(always)]
    pub fn first(hash: u64) -> Self {
        Self(fold_multiply(hash, MIXER))
    }

    #[inline(always)]
    fn next(self) -> Self {
        Self::first(self.0.wrapping_add(MIXER))
    }

    /// What picks the bits within the line.
    #[inline(always)]
    pub fn seed(self) -> u32 {
        self.0 as u32
    }
}

impl Layout {
    /// Reads the fields that follow the common header of a filter of `total_bytes`.
    pub fn read(mut fields: &[u8], total_bytes: usize) -> Result<Self, Error> {
        let (probes, spread) = (fields.try_get_u8()?, fields.try_get_u8()?);
        ensure((1..=MAX_PROBES).contains(&probes), "the probes per line are out of range")?;
        ensure((1..=MAX_SPREAD).contains(&spread), "the lines per key are out of range")?;
        let lines = Self::lines_within(total_bytes);
        let whole = lines > 0 && total_bytes.is_multiple_of(LINE_BYTES);
        ensure(whole && fields.try_get_u64_le()? == lines as u64, "the length is wrong")?;
        Ok(Self { lines, probes, spread })
    }

    pub fn write(self, mut fields: &mut [u8]) {
        fields.put_slice(&[self.probes, self.spread]);
        fields.put_u64_le(self.lines as u64);
    }

    /// How many lines fit in `bytes`, beside the header.
    pub fn lines_within(bytes: usize) -> usize {
        (bytes / LINE_BYTES).saturating_sub(1)
    }

    pub fn size_bytes(self) -> usize {
        (1 + self.lines) * LINE_BYTES
    }

    /// The kernels always make eight probes. Those not wanted repeat the first, and so change nothing.
    pub fn salts(self) -> Salts {
        std::array::from_fn(|probe| SALTS[if probe < self.probes.into() { probe } else { 0 }])
    }

    /// Each of a key's lines.
    #[inline(always)]
    pub fn probes_of(self, hash: u64) -> impl Iterator<Item = Probe> {
        std::iter::successors(Some(Probe::first(hash)), |probe| Some(probe.next()))
            .take(self.spread.into())
    }

    /// The probe's line, where the header is line 0.
    #[inline(always)]
    pub fn line_of(self, probe: Probe) -> usize {
        1 + scale(probe.0, self.lines)
    }
}
