//! A history: the form in a block of a long entry with several versions.
//!
//! Under many snapshots a key can have thousands of versions. With one checksum over them all, each
//! read would pay for every one. So a history lists its versions, each with its own checksum, and a
//! read finds and checks only the one that it sees.
//!
//! ```text
//! history = checksum (4) | key length (varint) | key | 0xf0 | count (4) | line... | version...
//! line    = where the version starts, from the first (8) | its checksum (4)
//! ```
//!
//! The first checksum covers what comes before the lines. No version's flags are `0xf0`.

use std::ops::Range;

use crate::block::{CHECKSUM_BYTES, Seed};
use crate::codec::{Decoder, checksum};
use crate::entry::{Entry, Version};

/// An entry of at most this size, its checksum included, is never a history.
pub(crate) const MAX_PLAIN_BYTES: usize = 1024;
const MARK: u8 = 0xf0;
const LINE_BYTES: usize = 12;

type Line = [u8; LINE_BYTES];

/// A history whose bytes have not been checked.
pub(crate) struct History<'a> {
    /// The length of all that comes before the lines.
    pub head_bytes: usize,
    key: &'a [u8],
    lines: &'a [Line],
    versions: &'a [u8],
}

/// Turns the entry `out[start..]` into a history, with zeros for checksums, if it has several versions.
pub(crate) fn add_lines(out: &mut Vec<u8>, start: usize) {
    let all = Entry::decode(&out[start..]).expect("the builder encoded it").versions;
    let (mut starts, mut rest) = (Vec::new(), all);
    while let Some((_, older)) = Version::decode(rest) {
        starts.push((all.len() - rest.len()) as u64);
        rest = older;
    }
    if starts.len() > 1 {
        let mut added = vec![MARK];
        added.extend((starts.len() as u32).to_le_bytes());
        for start in starts {
            added.extend(start.to_le_bytes().iter().chain(&[0; CHECKSUM_BYTES]));
        }
        let at = out.len() - all.len();
        out.splice(at..at, added);
    }
}

/// Fills in the lines' checksums if `stored` is a history. Returns how much of it is left for the
/// entry's own checksum to cover.
pub(crate) fn seal_lines(stored: &mut [u8], seed: Seed) -> usize {
    let (Some(history), Some(seed)) = (History::parse(stored), seed) else { return stored.len() };
    let sum = |number| history.checksum_of(number, seed).expect("the builder encoded it");
    let sums: Vec<u32> = (0..history.lines.len()).map(sum).collect();
    let head_bytes = history.head_bytes;
    for (line, sum) in stored[head_bytes..].chunks_mut(LINE_BYTES).zip(sums) {
        line[LINE_BYTES - CHECKSUM_BYTES..].copy_from_slice(&sum.to_le_bytes());
    }
    head_bytes
}

impl<'a> History<'a> {
    /// `None` if `stored`, which starts with a checksum, is an ordinary entry.
    pub fn parse(stored: &'a [u8]) -> Option<Self> {
        let mut input = Decoder::new(stored.get(CHECKSUM_BYTES..)?);
        let key = input.bytes()?;
        input.u8().filter(|&flags| flags == MARK)?;
        let count = input.u32().filter(|&count| count > 0)? as usize;
        let head_bytes = stored.len() - input.rest().len();
        let lines = input.take(count.checked_mul(LINE_BYTES)?)?.as_chunks().0;
        Some(Self { head_bytes, key, lines, versions: input.rest() })
    }

    /// The entry, with all its versions or only with the one that a reader `as_of` a sequence
    /// number needs. It is `None` if one of those is damaged.
    pub fn entry(&self, seed: Seed, as_of: Option<u64>) -> Option<Entry<'a>> {
        let numbers = match as_of {
            Some(seq) => self.search(seq).map(|number| number..number + 1)?,
            None => 0..self.lines.len(),
        };
        let is_whole = |number: usize| {
            let stored = self.lines[number].last_chunk().copied().map(u32::from_le_bytes);
            seed.is_none_or(|seed| self.checksum_of(number, seed) == stored)
        };
        let versions = self.bytes_of(numbers.clone()).filter(|_| numbers.clone().all(is_whole))?;
        Some(Entry { key: self.key, versions })
    }

    /// The number of the newest version at or below `seq`, or else of the oldest.
    fn search(&self, seq: u64) -> Option<usize> {
        let (mut low, mut high) = (0, self.lines.len() - 1);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) =
                if self.seq_of(middle)? > seq { (middle + 1, high) } else { (low, middle) };
        }
        Some(low)
    }

    fn bytes_of(&self, numbers: Range<usize>) -> Option<&'a [u8]> {
        let start = |number| match self.lines.get::<usize>(number) {
            Some(line) => Decoder::new(line).u64()?.try_into().ok(),
            None => Some(self.versions.len()),
        };
        self.versions.get(start(numbers.start)?..start(numbers.end)?)
    }

    fn seq_of(&self, number: usize) -> Option<u64> {
        Some(Version::decode(self.bytes_of(number..number + 1)?)?.0.seq)
    }

    /// The search reads unchecked sequence numbers. So the seed takes in that of the next newer
    /// version, and one checksum proves both sides of the answer.
    fn checksum_of(&self, number: usize, seed: u64) -> Option<u32> {
        let newer_seq = number.checked_sub(1).map_or(Some(0), |newer| self.seq_of(newer))?;
        Some(checksum(seed.wrapping_add(newer_seq), self.bytes_of(number..number + 1)?))
    }
}
