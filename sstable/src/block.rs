//! A data block: up to 128 entries behind a header that finds one by its hash or its position.
//!
//! ```text
//! checksum (4) | count (2) | padding (2) | tags (1 each) | offsets (2 each) | entries | zeros
//! ```
//!
//! The header has a checksum, and each entry starts with its own, so a lookup checks only the
//! few bytes that its answer rests on. A tag is one byte of the key's hash.

use std::hint::select_unpredictable;
use std::ops::Range;

use skipstone_filter::memory::prefetch;

use crate::codec::{Decoder, checksum};
use crate::entry::{Entry, Version};
use crate::history::{self, History, MAX_PLAIN_BYTES};
use crate::key::is_less;

/// Blocks start at multiples of this, which lets a 32-bit index address 64 GiB.
pub(crate) const ALIGN: usize = 16;
/// More entries would make a tag match the wrong key too often.
const MAX_ENTRIES: usize = 128;
pub(crate) const CHECKSUM_BYTES: usize = 4;
const FIXED_BYTES: usize = 8;
pub(crate) const MAX_HEADER_BYTES: usize = FIXED_BYTES + 3 * MAX_ENTRIES;
/// Each round of a [`Search`] narrows it to one of so many parts.
const SEARCH_PARTS: usize = 8;
const FAILS_CHECKSUM: &str = "an entry fails its checksum";

/// What is wrong with a block, and how far into it.
pub(crate) struct Damage {
    pub at: usize,
    pub what: &'static str,
}

/// What a block's checksums are seeded with: the table's ID plus the block's offset. A block that
/// was checked as a whole before it was decompressed has `None`, and zeros for checksums.
pub(crate) type Seed = Option<u64>;

#[inline]
pub(crate) fn tag(hash: u64) -> u8 {
    (hash >> 24) as u8
}

#[inline]
pub(crate) fn header_bytes(count: usize) -> usize {
    FIXED_BYTES + 3 * count
}

/// The payload of `block[range]`, which starts with a checksum of the rest.
#[inline(always)]
fn checked(block: &[u8], range: Range<usize>, seed: Seed) -> Option<&[u8]> {
    let at = range.start as u64;
    let (stored, payload) = block.get(range)?.split_first_chunk::<CHECKSUM_BYTES>()?;
    let matches = |seed: u64| checksum(seed.wrapping_add(at), payload).to_le_bytes() == *stored;
    seed.is_none_or(matches).then_some(payload)
}

#[inline(always)]
fn well_formed(entry: Option<Entry<'_>>, at: usize) -> Result<Entry<'_>, Damage> {
    match entry {
        Some(entry) if entry.is_well_formed() => Ok(entry),
        _ => Err(Damage { at, what: "an entry does not decode" }),
    }
}

/// Fills in the checksum at the start of `part`, which will lie `at` bytes into its block.
#[inline]
fn seal(part: &mut [u8], at: usize, seed: Seed) {
    let (stored, payload) = part.split_at_mut(CHECKSUM_BYTES);
    let sum = seed.map_or(0, |seed| checksum(seed.wrapping_add(at as u64), payload));
    stored.copy_from_slice(&sum.to_le_bytes());
}

/// A block's header. Its methods take the bytes that it was read from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Header {
    pub count: usize,
    /// Where the last entry ends and the padding begins.
    pub end: usize,
    seed: Seed,
}

impl Header {
    /// Reads the header without checking it.
    #[inline]
    pub fn peek(block: &[u8]) -> Option<Self> {
        let (count, end) = Self::count_and_end(block, block.len())?;
        Some(Self { count, end, seed: None })
    }

    #[inline]
    pub fn read(block: &[u8], seed: Seed) -> Result<Self, Damage> {
        match Self::peek(block) {
            Some(header) if checked(block, 0..header_bytes(header.count), seed).is_some() => {
                Ok(Self { seed, ..header })
            }
            _ => Err(Damage { at: 0, what: "a block's header fails its checksum" }),
        }
    }

    /// Whether `bytes` start with a header that passes its checksum, however long its block is.
    pub fn is_whole(bytes: &[u8], seed: u64) -> bool {
        Self::of_block(bytes, u32::MAX as usize, seed).is_some_and(|header| {
            header.count <= MAX_ENTRIES
                && checked(bytes, 0..header_bytes(header.count), header.seed).is_some()
                && header.span(bytes, 0).start == header_bytes(header.count)
        })
    }

    /// The unchecked header in `head`, for a block of `len` bytes that need not follow it there.
    pub fn of_block(head: &[u8], len: usize, seed: u64) -> Option<Self> {
        let (count, end) = Self::count_and_end(head, len)?;
        Some(Self { count, end, seed: Some(seed) })
    }

    /// In place of a header that is lost. It can only check the entry in a span that it is given.
    pub fn lost(seed: u64) -> Self {
        Self { seed: Some(seed), ..Self::default() }
    }

    #[inline(always)]
    fn count_and_end(head: &[u8], len: usize) -> Option<(usize, usize)> {
        let mut input = Decoder::new(head.get(CHECKSUM_BYTES..)?);
        let (count, padding) = (usize::from(input.u16()?), usize::from(input.u16()?));
        let end = len.checked_sub(padding)?;
        (count > 0 && header_bytes(count) <= end).then_some((count, end))
    }

    pub fn tag_at(&self, block: &[u8], position: usize) -> u8 {
        block[FIXED_BYTES + position]
    }

    /// The positions of the entries whose key may have this hash.
    #[inline]
    pub fn tagged<'a>(&self, block: &'a [u8], hash: u64) -> impl Iterator<Item = usize> + 'a {
        memchr::memchr_iter(tag(hash), &block[FIXED_BYTES..FIXED_BYTES + self.count])
    }

    /// Where the entry at `position` lies, its checksum included.
    #[inline(always)]
    pub fn span(&self, block: &[u8], position: usize) -> Range<usize> {
        let offsets = block[FIXED_BYTES + self.count..header_bytes(self.count)].as_chunks().0;
        let offset = |bytes: &[u8; 2]| usize::from(u16::from_le_bytes(*bytes));
        offset(&offsets[position])..offsets.get(position + 1).map_or(self.end, offset)
    }

    /// The checked entry that lies in `span`. For a reader `as_of` a sequence number, it may lack the
    /// versions that the reader does not need.
    #[inline(always)]
    pub fn entry<'a>(
        &self,
        block: &'a [u8],
        span: Range<usize>,
        as_of: Option<u64>,
    ) -> Result<Entry<'a>, Damage> {
        let at = span.start;
        if span.len() > MAX_PLAIN_BYTES
            && let Some(found) = self.history(block, span.clone(), as_of)
        {
            return found;
        }
        let payload = checked(block, span, self.seed).ok_or(Damage { at, what: FAILS_CHECKSUM })?;
        well_formed(Entry::decode(payload), at)
    }

    /// As [`Header::entry`], if the entry is a history.
    #[inline(never)]
    fn history<'a>(
        &self,
        block: &'a [u8],
        span: Range<usize>,
        as_of: Option<u64>,
    ) -> Option<Result<Entry<'a>, Damage>> {
        let (at, history) = (span.start, History::parse(block.get(span)?)?);
        let seed = self.seed.map(|seed| seed.wrapping_add(at as u64));
        let head = checked(block, at..at + history.head_bytes, self.seed);
        Some(match head.and_then(|_| history.entry(seed, as_of)) {
            None => Err(Damage { at, what: FAILS_CHECKSUM }),
            entry => well_formed(entry, at),
        })
    }

    /// The entry of `key` in a block whose header has not been read yet.
    #[inline]
    pub fn find<'a>(
        block: &'a [u8],
        seed: Seed,
        key: &[u8],
        hash: u64,
        as_of: Option<u64>,
    ) -> Result<Option<Entry<'a>>, Damage> {
        // A key has one entry, so a checked entry with the key is proof by itself. Every other
        // answer rests on the header.
        let mut found = Ok(None);
        if let Some(header) = Self::peek(block).map(|header| Self { seed, ..header }) {
            for position in header.tagged(block, hash) {
                match header.entry(block, header.span(block, position), as_of) {
                    Ok(entry) if entry.key == key => return Ok(Some(entry)),
                    Ok(_) => {}
                    Err(damage) => found = Err(damage),
                }
            }
        }
        Self::read(block, seed).and(found)
    }
}

/// A search for how many of a block's keys are less than some key.
///
/// A plain binary search would miss the cache at each step, one after the other. This one goes in
/// rounds of three steps, and all that a round may read can be prefetched at once.
///
/// It reads unchecked keys. But it compares both neighbours of its answer, and the block was written
/// in order. So if those two are whole, the answer is right.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// The answer is from `low` to `high`, both included.
    low: usize,
    high: usize,
    /// The positions that the next round divides: so many, from the first.
    first: usize,
    width: usize,
}

impl Search {
    /// Its first round looks at the few keys that lie about `share` 256ths into the block. Among
    /// evenly spread keys that is mostly the only round.
    #[inline(always)]
    pub fn near(header: &Header, share: u8) -> Self {
        let width = header.count.min(SEARCH_PARTS);
        let first = (header.count * usize::from(share) / 256).saturating_sub(SEARCH_PARTS / 2);
        Self { low: 0, high: header.count, first: first.min(header.count - width), width }
    }

    #[inline(always)]
    pub fn answer(self) -> Option<usize> {
        (self.low == self.high).then_some(self.low)
    }

    /// The position of the last key before `part`, which is from 1.
    #[inline(always)]
    fn probe(self, part: usize) -> usize {
        self.first + self.width * part / SEARCH_PARTS
    }

    /// Starts fetching what [`Search::narrow`] will read.
    #[inline(always)]
    pub fn prefetch(self, header: &Header, block: &[u8]) {
        for part in 1..SEARCH_PARTS {
            let key = header.span(block, self.probe(part)).start + CHECKSUM_BYTES;
            prefetch(block.as_ptr().wrapping_add(key));
        }
    }

    /// One round, of a search that has no answer yet.
    #[inline(always)]
    pub fn narrow(self, header: &Header, block: &[u8], key: &[u8]) -> Self {
        let is_below = |position| {
            let start = header.span(block, position).start + CHECKSUM_BYTES;
            let entry = Entry::decode(block.get(start..).unwrap_or_default());
            entry.is_some_and(|entry| is_less(entry.key, key))
        };
        let (mut part, mut next) = (0, self);
        for step in [SEARCH_PARTS / 2, SEARCH_PARTS / 4, SEARCH_PARTS / 8] {
            let position = self.probe(part + step);
            let is_below = is_below(position);
            part = select_unpredictable(is_below, part + step, part);
            next.low = select_unpredictable(is_below, position + 1, next.low);
            next.high = select_unpredictable(is_below, next.high, position);
        }
        Self { first: next.low, width: next.high - next.low, ..next }
    }
}

/// Gathers entries into a block. An entry is first staged, so that its size is known, and then
/// accepted, either into this block or, after [`Builder::finish`], into the next.
#[derive(Default)]
pub(crate) struct Builder {
    tags: Vec<u8>,
    /// Where each accepted entry ends in `entries`.
    ends: Vec<usize>,
    entries: Vec<u8>,
    header: Vec<u8>,
}

impl Builder {
    /// Encodes an entry after the accepted ones.
    #[inline]
    pub fn stage<'v>(&mut self, key: &[u8], versions: impl IntoIterator<Item = Version<'v>>) {
        self.entries.extend_from_slice(&[0; CHECKSUM_BYTES]);
        let start = self.entries.len();
        Entry::encode(key, versions, &mut self.entries);
        if CHECKSUM_BYTES + self.entries.len() - start > MAX_PLAIN_BYTES {
            history::add_lines(&mut self.entries, start);
        }
    }

    /// Whether the staged entry must go to the next block, if this one may take `limit` bytes.
    #[inline]
    pub fn overflows(&self, limit: usize) -> bool {
        let count = self.tags.len();
        count == MAX_ENTRIES || (count > 0 && header_bytes(count + 1) + self.entries.len() > limit)
    }

    #[inline]
    pub fn accept(&mut self, hash: u64) {
        self.tags.push(tag(hash));
        self.ends.push(self.entries.len());
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    /// The size of a block of the accepted entries, without padding.
    pub fn len(&self) -> usize {
        header_bytes(self.tags.len()) + self.ends.last().unwrap_or(&0)
    }

    /// Hands the header and the accepted entries to `emit`, which adds `padding` zeros.
    pub fn finish<R>(
        &mut self,
        seed: Seed,
        padding: usize,
        emit: impl FnOnce([&[u8]; 2]) -> R,
    ) -> R {
        let first_entry = header_bytes(self.tags.len());
        let narrow = |n: usize| u16::try_from(n).expect("only a block's last entry is large");
        self.header.clear();
        self.header.extend_from_slice(&[0; CHECKSUM_BYTES]);
        self.header.extend_from_slice(&narrow(self.tags.len()).to_le_bytes());
        self.header.extend_from_slice(&narrow(padding).to_le_bytes());
        self.header.append(&mut self.tags);
        let mut start = 0;
        for end in self.ends.drain(..) {
            self.header.extend_from_slice(&narrow(first_entry + start).to_le_bytes());
            let (mut entry, at) = (&mut self.entries[start..end], first_entry + start);
            if entry.len() > MAX_PLAIN_BYTES {
                let len = history::seal_lines(entry, seed.map(|seed| seed.wrapping_add(at as u64)));
                entry = &mut entry[..len];
            }
            seal(entry, at, seed);
            start = end;
        }
        seal(&mut self.header, 0, seed);
        let result = emit([&self.header, &self.entries[..start]]);
        self.entries.drain(..start);
        result
    }
}
