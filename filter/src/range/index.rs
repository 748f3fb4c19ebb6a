//! The layout of a whole range filter, and the search for a bound's segment.
//!
//! | bytes | field, after the common header |
//! |---|---|
//! | 4 | segments |
//! | 1 | the length of the prefix that all keys share |
//! | 1 | the length of the first key |
//! | | the first key |
//! | 12 each | a segment's [`head`], and its offset from the first segment |
//! | | the segments |
//! | 8 | zeros, so that a word can be read at any byte of a segment |

use bytes::{Buf, BufMut, Bytes};

use super::segment::{Segment, Sought};
use super::shared_len;
use crate::error::{Error, ensure};
use crate::format::{HEADER_BYTES, Header, Tag};
use crate::memory::Buffer;

pub(super) const ENTRY_BYTES: usize = 12;
const FIRST_KEY_AT: usize = HEADER_BYTES + 6;
const PADDING_BYTES: usize = 8;

type Entry = [u8; ENTRY_BYTES];

/// The 8 bytes of `key` after the prefix that all keys share, padded with zeros, as a number.
/// Most searches need to compare nothing else.
#[inline(always)]
fn head(key: &[u8], prefix_len: usize) -> u64 {
    let rest = &key[prefix_len..];
    match rest.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => rest.iter().rev().fold(0, |head, &byte| head >> 8 | u64::from(byte) << 56),
    }
}

#[inline(always)]
fn head_of(entry: &Entry) -> u64 {
    (&entry[..]).get_u64_le()
}

#[inline(always)]
fn offset_of(entry: &Entry) -> usize {
    (&entry[8..]).get_u32_le() as usize
}

/// How many of `entries` have a head of at most `head`. Each step reads three entries at once,
/// which halves the waits of a binary search.
#[inline(always)]
fn count_up_to(entries: &[Entry], head: u64) -> usize {
    let is_passed = |entry: &Entry| usize::from(head_of(entry) <= head);
    let (mut start, mut len) = (0, entries.len());
    while len >= 4 {
        let (rest, step) = (&entries[start..start + len], len / 4);
        let quarters: usize =
            [step, 2 * step, 3 * step].map(|at| is_passed(&rest[at])).iter().sum();
        (start, len) = (start + quarters * step, len - 3 * step);
    }
    start + entries[start..start + len].iter().map(is_passed).sum::<usize>()
}

/// Makes a filter of `segments`, which lie end to end. `ends` are its first and last keys.
pub(super) fn write(segments: &[u8], keys: u64, ends: [&[u8]; 2]) -> Result<Bytes, Error> {
    if u32::try_from(segments.len()).is_err() {
        return Err(Error::TooLarge { bytes: segments.len() as u64, limit: u32::MAX.into() });
    }
    let (first_key, prefix_len) = (ends[0], shared_len(ends[0], ends[1]));
    let (mut entries, mut rest) = (Vec::new(), segments);
    while let Some(Segment { separator, cells, .. }) = Segment::read(rest) {
        entries.put_u64_le(head(
            &[&first_key[..separator.shared], separator.rest].concat(),
            prefix_len,
        ));
        entries.put_u32_le((segments.len() - rest.len()) as u32);
        rest = cells.after().expect("the builder writes whole segments");
    }
    let len = FIRST_KEY_AT + first_key.len() + entries.len() + segments.len() + PADDING_BYTES;
    let mut buffer = Buffer::try_zeroed(len)?;
    let mut out = &mut buffer[HEADER_BYTES..];
    out.put_u32_le((entries.len() / ENTRY_BYTES) as u32);
    for part in [&[prefix_len as u8, first_key.len() as u8], first_key, &entries, segments] {
        out.put_slice(part);
    }
    // The rate depends on the queries, so the filter promises none.
    Header { tag: Tag::Range, keys, rate: 1.0 }.seal(&mut buffer);
    Ok(buffer.freeze())
}

/// Where the parts of a filter lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Index {
    segments: usize,
    prefix_len: usize,
    first_key_len: usize,
}

impl Index {
    /// Checks the layout of the filter `bytes`, of which `fields` follow the common header.
    pub fn read(bytes: &[u8], mut fields: &[u8]) -> Result<Self, Error> {
        let index = Self {
            segments: fields.try_get_u32_le()? as usize,
            prefix_len: fields.try_get_u8()?.into(),
            first_key_len: fields.try_get_u8()?.into(),
        };
        ensure(index.prefix_len <= index.first_key_len, "the prefix is longer than the first key")?;
        let needed = index.segments as u64 * ENTRY_BYTES as u64 + index.first_key_len as u64;
        ensure(needed <= fields.len() as u64, "they are cut short")?;
        let view = index.over(bytes);
        let mut rest = view.segments;
        for entry in view.entries {
            let offset = view.segments.len() - rest.len();
            ensure(offset_of(entry) == offset, "the index misplaces a segment")?;
            rest = Segment::read(rest)
                .and_then(|segment| segment.cells.after())
                .ok_or(Error::Damaged("a segment is malformed"))?;
        }
        ensure(rest.len() == PADDING_BYTES, "the length does not match the segments")?;
        Ok(index)
    }

    #[inline(always)]
    pub fn over(self, bytes: &[u8]) -> View<'_> {
        let (first_key, rest) = bytes[FIRST_KEY_AT..].split_at(self.first_key_len);
        let (entries, segments) = rest.split_at(self.segments * ENTRY_BYTES);
        View { first_key, prefix_len: self.prefix_len, entries: entries.as_chunks().0, segments }
    }
}

/// The parts of a filter.
pub(super) struct View<'a> {
    first_key: &'a [u8],
    prefix_len: usize,
    entries: &'a [Entry],
    segments: &'a [u8],
}

impl<'a> View<'a> {
    #[inline(always)]
    pub fn sought<'k>(&self, key: &'k [u8]) -> Sought<'k> {
        let shared = shared_len(key, self.first_key);
        Sought { key, shared, is_above: key.get(shared) > self.first_key.get(shared) }
    }

    /// The first segment that may hold a key at or above `low`. The keys of later ones all are.
    #[inline(always)]
    pub fn find(&self, low: Sought) -> usize {
        if low.shared < self.prefix_len {
            return if low.is_above { self.entries.len() } else { 0 };
        }
        let head = head(low.key, self.prefix_len);
        let mut passed = count_up_to(self.entries, head);
        if self.entries[..passed].last().is_some_and(|entry| head_of(entry) == head) {
            passed = self.break_tie(&self.entries[..passed], head, low);
        }
        passed.saturating_sub(1)
    }

    /// How many of `entries` have a separator at or below `low`. The last ones share its `head`.
    fn break_tie(&self, entries: &[Entry], head: u64, low: Sought) -> usize {
        let below = entries.partition_point(|entry| head_of(entry) < head);
        let is_passed =
            |entry: &Entry| self.read(entry).is_some_and(|it| it.separator.is_at_most(low));
        below + entries[below..].partition_point(is_passed)
    }

    #[inline(always)]
    pub fn segment(&self, number: usize) -> Option<Segment<'a>> {
        self.read(self.entries.get(number)?)
    }

    #[inline(always)]
    fn read(&self, entry: &Entry) -> Option<Segment<'a>> {
        Segment::read(&self.segments[offset_of(entry)..])
    }
}
