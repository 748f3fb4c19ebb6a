//! Reading what is left of a damaged table.
//!
//! Each block and each entry has a checksum that is seeded with the table's ID and its own offset. So
//! the blocks can be found and checked with no footer, index or filter. Where those parts are whole,
//! they narrow down which keys a *gap*, a stretch that cannot be read, may have held.

use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use skipstone_filter::hash;

use crate::block::{ALIGN, CHECKSUM_BYTES, Header, MAX_HEADER_BYTES, header_bytes, tag};
use crate::codec::{checksum, put_bytes, undo_bit_flip};
use crate::compression::{self, Compression};
use crate::entry::Entry;
use crate::error::{Error, Result};
use crate::index;
use crate::properties::Outline;
use crate::table::Table;
use crate::writer::MAX_PADDING_BYTES;

/// With nothing whole behind it, a block's last entry is tried at each length up to this.
const MAX_GUESSED_BYTES: usize = 16 << 10;

/// A damaged table, to be read once from its start.
pub struct Salvage {
    path: PathBuf,
    bytes: Bytes,
    id: u64,
    /// `None` if it does not open.
    table: Option<Table>,
    outline: Option<Outline>,
}

/// What [`Salvage::walk`] comes upon.
pub enum Found<'a> {
    /// An entry whose checksum holds.
    Entry(Entry<'a>),
    /// All that is lost between two such entries.
    Gap(Gap),
}

/// A stretch of a table that cannot be read.
pub struct Gap {
    /// The least key that it may have held.
    pub low: Vec<u8>,
    /// A key above all that it held, if one is known.
    pub high: Option<Vec<u8>>,
    stored: Range<usize>,
    /// Its entries, if the headers of their blocks are whole.
    entries: Option<Vec<LostEntry>>,
}

struct LostEntry {
    tag: u8,
    stored: Range<usize>,
}

impl Gap {
    /// How many keys it held, if that is known.
    pub fn keys(&self) -> Option<usize> {
        self.entries.as_ref().map(Vec::len)
    }
}

struct Block {
    header: Header,
    /// The header's bytes. They differ from the start of `body` if a flipped bit was put right.
    head: Bytes,
    body: Bytes,
    /// Where it ends in the file. If that could not be told, its last entry is left out.
    end: Option<usize>,
}

impl Salvage {
    /// `id` and `outline` are what the store knows of the table in `bytes`.
    pub fn new(path: PathBuf, bytes: Bytes, id: u64, outline: Option<Outline>) -> Result<Self> {
        let table = match Table::open(&path, bytes.clone()) {
            Err(error) if !matches!(*error, Error::Damaged { .. }) => return Err(error),
            opened => opened.ok().filter(|table| table.id() == id),
        };
        let table = table.map(|table| table.resident().unwrap_or(table));
        let outline = table.as_ref().map(Table::outline).or(outline);
        Ok(Self { path, bytes, id, table, outline })
    }

    /// Gives `visit` the entries and the gaps between them, in key order.
    pub fn walk<E: From<Box<Error>>>(
        &self,
        mut visit: impl FnMut(Found) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let min_key = self.outline.as_ref().map(|outline| outline.min_key.clone());
        let end_key = self.outline.as_ref().map(|outline| [&outline.max_key[..], &[0]].concat());
        let mut walk = Walk { low: min_key.unwrap_or_default(), gap: None };
        let (mut start, mut follows_a_block, starts) = (0, true, self.starts_in_index());
        while Some(&walk.low) != end_key.as_ref() && !self.is_end_of_data(start, follows_a_block) {
            if start >= self.bytes.len() {
                walk.lose(start..usize::MAX, None);
                break;
            }
            let indexed = starts.binary_search_by_key(&start, |block| block.start).ok();
            let end = indexed.map(|at| starts[at].end);
            let block = self.block_at(start, end, follows_a_block || end.is_some())?;
            (start, follows_a_block) = match (block, end) {
                (Some(block), _) => {
                    (walk.pass_block(start, &block, &mut visit)?, block.end.is_some())
                }
                (None, Some(end)) => {
                    self.pass_without_header(start..end, &mut walk, &mut visit)?;
                    (end, true)
                }
                (None, None) => {
                    walk.lose(start..start + ALIGN, None);
                    (start + ALIGN, false)
                }
            };
        }
        walk.gap.map_or(Ok(()), |gap| visit(Found::Gap(Gap { high: end_key, ..gap })))
    }

    /// Finds the entries of a block whose header is lost. One may start wherever the bytes spell a key
    /// that the filters and the index place in this block, and then ends where another may start.
    fn pass_without_header<E>(
        &self,
        stored: Range<usize>,
        walk: &mut Walk,
        visit: &mut impl FnMut(Found) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        const ENDS_TRIED: usize = 16;
        let (body, header) = (&self.bytes[stored.clone()], Header::lost(self.seed(stored.start)));
        let table = self.table.as_ref().filter(|table| !table.is_compressed());
        let may_start = |&at: &usize| {
            let entry = Entry::decode(body.get(at + CHECKSUM_BYTES..).unwrap_or_default());
            entry.zip(table).is_some_and(|(Entry { key, .. }, table)| {
                (&*walk.low..=&*table.properties.max_key).contains(&key)
                    && self.may_lie_in(&stored, key)
            })
        };
        let starts: Vec<_> = (0..body.len().min(u16::MAX.into())).filter(may_start).collect();
        let padding = body.iter().rev().take(MAX_PADDING_BYTES).take_while(|&&it| it == 0).count();
        let last_ends = body.len() - padding..=body.len();
        let entry_from = |(number, &start): (usize, &usize)| {
            let ends =
                starts[number + 1..].iter().copied().take(ENDS_TRIED).chain(last_ends.clone());
            ends.into_iter()
                .find_map(|end| Some((start..end, header.entry(body, start..end, None).ok()?)))
        };
        let found: Vec<_> = starts.iter().enumerate().filter_map(entry_from).collect();
        // If none is missing, they lie end to end behind a header for just so many.
        let mut end = header_bytes(found.len());
        // If some are, zeros at the end may have been entries and not padding.
        let are_some_missing = found.first().is_none_or(|first| first.0.start != end);
        for (span, entry) in found {
            if span.start != end || *entry.key < *walk.low {
                walk.lose(stored.clone(), None);
            }
            if *entry.key >= *walk.low {
                walk.find(entry, visit)?;
            }
            end = span.end;
        }
        if (are_some_missing && end + CHECKSUM_BYTES < body.len()) || !last_ends.contains(&end) {
            walk.lose(stored, None);
        }
        Ok(())
    }

    /// Whether its filters and index can be asked. If not, a gap may have held any key in its bounds.
    pub fn can_rule_keys_out(&self) -> bool {
        self.table.is_some()
    }

    /// Whether `gap` may have held `key`, which is within its bounds. Each of the table's filters, its
    /// index and the blocks' tags that can still be read may rule the key out.
    pub fn may_have_held(&self, gap: &Gap, key: &[u8]) -> bool {
        let key_tag = tag(hash(key));
        gap.entries.as_ref().is_none_or(|entries| entries.iter().any(|entry| entry.tag == key_tag))
            && self.may_lie_in(&gap.stored, key)
    }

    fn may_lie_in(&self, stored: &Range<usize>, key: &[u8]) -> bool {
        self.table.as_ref().is_none_or(|table| {
            let block = || table.find_block(table.find_leaf(key)?, key);
            table.may_contain(hash(key)).unwrap_or(true)
                && block().ok().is_none_or(|block| {
                    block.start < stored.end as u64 && (stored.start as u64) < block.end
                })
        })
    }

    /// Whether `gap` is sure to have held `key`, which is within its bounds: a damaged entry still
    /// spells the key, or passes its checksum once it does.
    pub fn has_held(&self, gap: &Gap, key: &[u8]) -> bool {
        let mut spelt = Vec::new();
        put_bytes(&mut spelt, key);
        let is_its_entry = |entry: &LostEntry| {
            let (sum, rest) =
                self.bytes.get(entry.stored.clone())?.split_at_checked(CHECKSUM_BYTES)?;
            let (stored_key, versions) = rest.split_at_checked(spelt.len())?;
            let respelt = || checksum(self.seed(entry.stored.start), &[&spelt, versions].concat());
            (stored_key == spelt || respelt().to_le_bytes() == sum).then_some(())
        };
        self.may_have_held(gap, key)
            && gap.entries.iter().flatten().any(|entry| is_its_entry(entry).is_some())
    }

    fn seed(&self, offset: usize) -> u64 {
        self.id.wrapping_add(offset as u64)
    }

    /// The blocks that the index can still point to.
    fn starts_in_index(&self) -> Vec<Range<usize>> {
        let Some(table) = &self.table else { return Vec::new() };
        let numbers = 0..table.properties.blocks as usize;
        let blocks = numbers.filter_map(|number| table.index.block(&table.file, number).ok());
        let blocks = blocks.filter(|it| it.start < it.end && it.end <= table.properties.data_bytes);
        blocks.map(|block| block.start as usize..block.end as usize).collect()
    }

    /// Without the properties, the data ends where a block is followed by what looks like an index.
    fn is_end_of_data(&self, offset: usize, follows_a_block: bool) -> bool {
        match &self.table {
            Some(table) => offset as u64 >= table.properties.data_bytes,
            None => follows_a_block && index::may_start_at(&self.bytes, offset),
        }
    }

    /// The block at `start`, if its header is whole. Where one `is_expected`, a single flipped bit in
    /// the header is put right. The entries are still judged by their own checksums.
    fn block_at(
        &self,
        start: usize,
        end: Option<usize>,
        is_expected: bool,
    ) -> Result<Option<Block>> {
        let (rest, seed) = (self.bytes.slice(start..), self.seed(start));
        if let Some(len) = compression::checked_len(&rest, seed) {
            if !Compression::Zstd.is_available() {
                let what = "it needs the zstd feature".into();
                return Err(Error::Unsupported { path: self.path.clone(), what }.into());
            }
            return Ok(compression::decompress(&rest[..len], seed).and_then(|body| {
                let header = Header::read(&body, None).ok()?;
                Some(Block { header, head: body.clone(), body, end: Some(start + len) })
            }));
        }
        let mut head = rest.slice(..rest.len().min(MAX_HEADER_BYTES));
        if is_expected && !Header::is_whole(&head, seed) {
            let mut mended = head.to_vec();
            undo_bit_flip(&mut mended, MAX_HEADER_BYTES, |head| Header::is_whole(head, seed));
            head = mended.into();
        }
        if !Header::is_whole(&head, seed) {
            return Ok(None);
        }
        let end = end.or_else(|| self.find_end(start, &head));
        let len = end.map_or(u32::MAX as usize, |end| end - start);
        let body = rest.slice(..rest.len().min(len));
        Ok(Header::of_block(&head, len, seed).map(|header| Block { header, head, body, end }))
    }

    /// A block does not hold its own length, so this looks for the end at which its last entry passes
    /// its checksum. Each try is a small chance of a false match, so the likely places come first.
    fn find_end(&self, start: usize, head: &[u8]) -> Option<usize> {
        let seed = self.seed(start);
        let last_span = |header: Header| header.span(head, header.count - 1);
        let last = start + last_span(Header::of_block(head, u32::MAX as usize, seed)?).start;
        let fits = |&end: &usize| {
            Header::of_block(head, end - start, seed).is_some_and(|header| {
                header.entry(&self.bytes[start..end], last_span(header), None).is_ok()
            })
        };
        let ends = || ((last + 1).next_multiple_of(ALIGN)..=self.bytes.len()).step_by(ALIGN);
        let mut limit = last + MAX_GUESSED_BYTES;
        for end in ends() {
            let has_block = Header::is_whole(&self.bytes[end..], self.seed(end));
            let is_likely = has_block || end == self.bytes.len() || self.is_end_of_data(end, true);
            if is_likely && fits(&end) {
                return Some(end);
            }
            if has_block || (self.table.is_some() && is_likely) {
                limit = limit.min(end);
                break;
            }
        }
        ends().take_while(|&end| end < limit).find(fits)
    }
}

/// How far [`Salvage::walk`] has come.
struct Walk {
    /// The least key that may come next.
    low: Vec<u8>,
    /// What has been lost since the last entry.
    gap: Option<Gap>,
}

impl Walk {
    /// Goes through the `block` at `start`, and returns where to look for the next.
    fn pass_block<E>(
        &mut self,
        start: usize,
        Block { header, head, body, end }: &Block,
        visit: &mut impl FnMut(Found) -> std::result::Result<(), E>,
    ) -> std::result::Result<usize, E> {
        for position in 0..header.count - usize::from(end.is_none()) {
            let span = header.span(head, position);
            match header.entry(body, span.clone(), None) {
                Ok(entry) if *entry.key >= *self.low => self.find(entry, visit)?,
                _ => {
                    let stored = start + span.start..start + span.end;
                    let tag = header.tag_at(head, position);
                    self.lose(stored.clone(), Some(LostEntry { tag, stored }));
                }
            }
        }
        Ok(end.unwrap_or_else(|| {
            // The walk must move on, whatever the header says.
            let last = header.span(head, header.count - 1).start.max(1);
            let next = (start + last).next_multiple_of(ALIGN);
            self.lose(start..next, None);
            next
        }))
    }

    fn lose(&mut self, stored: Range<usize>, entry: Option<LostEntry>) {
        let gap = self.gap.get_or_insert_with(|| Gap {
            low: self.low.clone(),
            high: None,
            stored: stored.clone(),
            entries: Some(Vec::new()),
        });
        gap.stored.end = gap.stored.end.max(stored.end);
        match (&mut gap.entries, entry) {
            (Some(entries), Some(entry)) => entries.push(entry),
            (entries, _) => *entries = None,
        }
    }

    fn find<E>(
        &mut self,
        entry: Entry,
        visit: &mut impl FnMut(Found) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        if let Some(gap) = self.gap.take().filter(|gap| *gap.low < *entry.key) {
            visit(Found::Gap(Gap { high: Some(entry.key.to_vec()), ..gap }))?;
        }
        entry.key.clone_into(&mut self.low);
        self.low.push(0);
        visit(Found::Entry(entry))
    }
}
