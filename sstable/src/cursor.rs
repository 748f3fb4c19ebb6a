//! Scanning a table's entries in one direction.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use skipstone_filter::memory::prefetch;

use crate::block::Header;
use crate::entry::{Entry, MAX_SEQ};
use crate::error::Result;
use crate::index::BlockRef;
use crate::seek::prefetch_large;
use crate::table::Table;

/// The most that one `pread` fetches. A merge of many tables holds this much for each.
const MAX_READ_BYTES: u64 = 64 << 10;
/// How far a scan of a map goes before it asks for read-ahead, and the most that it asks for.
const ADVICE_BYTES: Range<u64> = 32 << 10..2 << 20;
/// How far ahead of its entry a scan prefetches. A merge reads more streams than the processor
/// follows by itself.
const PREFETCH_BYTES: usize = 1024;

/// Which way a scan goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From smaller keys to larger.
    Forward,
    /// From larger keys to smaller.
    Backward,
}

/// A place in a table, which moves one way. It stands on nothing until the first
/// [`Cursor::seek`], and after a move that returned `false` or an error.
pub struct Cursor {
    /// The current block's bytes are `window[block_bytes]`.
    window: Bytes,
    block_bytes: Range<usize>,
    header: Header,
    position: usize,
    place: Place,
    direction: Direction,
    block: BlockRef,
    table: Arc<Table>,
    read_ahead: ReadAhead,
    fills_cache: bool,
}

/// Where the parts of the current entry lie in the window.
#[derive(Clone, Copy, Default)]
struct Place {
    key: usize,
    versions: usize,
    /// Where the value starts, and its sequence number, if the entry is a plain one.
    value: usize,
    plain_seq: u64,
    end: usize,
}

/// The stretch of the file that a scan has fetched or asked for. It grows as the scan goes on, so
/// that a short scan reads little and a long one streams.
#[derive(Default)]
struct ReadAhead {
    range: Range<u64>,
    bytes: Bytes,
    scanned_bytes: u64,
}

impl ReadAhead {
    /// The stored bytes of `block`, as a buffer and a range of it.
    fn fetch(
        &mut self,
        table: &Table,
        block: BlockRef,
        direction: Direction,
    ) -> Result<(&Bytes, Range<usize>)> {
        let (file, data_bytes) = (&table.file, table.properties.data_bytes);
        if block.start > block.end || block.end > data_bytes {
            return Err(file.damaged(block.start, "the index points outside the data blocks"));
        }
        let ahead = |bytes: u64| table.extended(block, direction, bytes);
        let is_covered = self.range.start <= block.start && block.end <= self.range.end;
        let base = if let Some(map) = &file.map {
            if self.bytes.is_empty() {
                self.bytes = map.clone();
            }
            if !is_covered && self.scanned_bytes >= ADVICE_BYTES.start {
                self.range = ahead(ADVICE_BYTES.end.min(4 * self.scanned_bytes));
                file.source.will_need(self.range.clone());
            }
            0
        } else {
            if !is_covered {
                let range = ahead(self.scanned_bytes.min(MAX_READ_BYTES));
                self.bytes = file.read(range.clone())?.into_owned().into();
                self.range = range;
            }
            self.range.start
        };
        self.scanned_bytes += block.end - block.start;
        Ok((&self.bytes, (block.start - base) as usize..(block.end - base) as usize))
    }
}

impl Cursor {
    /// A cursor that stands on nothing yet.
    pub fn new(table: Arc<Table>, direction: Direction) -> Self {
        Self {
            window: Bytes::new(),
            block_bytes: 0..0,
            header: Header::default(),
            position: 0,
            place: Place::default(),
            direction,
            block: BlockRef::default(),
            table,
            read_ahead: ReadAhead::default(),
            fills_cache: true,
        }
    }

    /// Keeps the scan out of the block cache, for one that will not come back.
    pub fn without_cache(self) -> Self {
        Self { fills_cache: false, ..self }
    }

    /// Moves to the first key at or above `key`, or going backward to the last key below it. With
    /// no key, moves to the table's first or last. Returns whether there is such a key.
    pub fn seek(&mut self, key: Option<&[u8]>) -> Result<bool> {
        let table = &*self.table;
        let properties = &table.properties;
        let forward = self.direction == Direction::Forward;
        let (block, inside) = match key {
            Some(key) if key <= properties.min_key.as_slice() && !forward => return Ok(false),
            Some(key) if key > properties.max_key.as_slice() && forward => return Ok(false),
            Some(key)
                if properties.min_key.as_slice() < key && key <= properties.max_key.as_slice() =>
            {
                (table.find_block(table.find_leaf(key)?, key)?, Some(key))
            }
            _ if forward => (table.index.block(&table.file, 0)?, None),
            _ => (table.index.block(&table.file, properties.blocks as usize - 1)?, None),
        };
        self.read_ahead.scanned_bytes = 0;
        self.enter(block)?;
        let Some(key) = inside else { return self.stand() };
        let bytes = &self.window[self.block_bytes.clone()];
        let below =
            self.header.rank(bytes, key).map_err(|damage| self.table.block_error(block, damage))?;
        self.position = if forward { below } else { below.wrapping_sub(1) };
        if self.position < self.header.count {
            let start = self.header.span(bytes, self.position).start;
            let first = if forward { start } else { start.wrapping_sub(PREFETCH_BYTES) };
            for at in (0..PREFETCH_BYTES).step_by(64) {
                prefetch(bytes.as_ptr().wrapping_add(first).wrapping_add(at));
            }
        }
        self.stand()
    }

    /// Moves to the next key in the cursor's direction. Returns whether there is one.
    #[inline]
    pub fn step(&mut self) -> Result<bool> {
        self.position = match self.direction {
            Direction::Forward => self.position.wrapping_add(1),
            Direction::Backward => self.position.wrapping_sub(1),
        };
        self.stand()
    }

    /// Goes on with the block after the one where an error was met, to read what is left of a
    /// damaged table.
    pub fn skip_block(&mut self) -> Result<bool> {
        self.position = usize::MAX;
        self.stand()
    }

    /// The entry that the cursor stands on.
    #[inline(always)]
    pub fn entry(&self) -> Entry<'_> {
        let Place { key, versions, end, .. } = self.place;
        let (key, versions) = self.window[key..end].split_at(versions - key);
        Entry { key, versions }
    }

    /// Whether the entry is a plain one, which is a single value that never expires, and its
    /// sequence number is at most `seq`.
    #[inline(always)]
    pub fn is_plain_at(&self, seq: u64) -> bool {
        self.place.plain_seq <= seq.min(MAX_SEQ)
    }

    /// The key and the value of a [plain](Cursor::is_plain_at) entry, with nothing to decode.
    #[inline(always)]
    pub fn plain_entry(&self) -> (&[u8], &[u8]) {
        let Place { key, versions, value, end, .. } = self.place;
        (&self.window[key..versions], &self.window[value..end])
    }

    /// Checks the entry at `position`, in the next block if this one has run out.
    #[inline(always)]
    fn stand(&mut self) -> Result<bool> {
        if self.position >= self.header.count && !self.enter_next()? {
            return Ok(false);
        }
        let bytes = &self.window[self.block_bytes.clone()];
        let span = self.header.span(bytes, self.position);
        let ahead = match self.direction {
            Direction::Forward => span.start + PREFETCH_BYTES,
            Direction::Backward => span.start.wrapping_sub(PREFETCH_BYTES),
        };
        prefetch(bytes.as_ptr().wrapping_add(ahead));
        prefetch(bytes.as_ptr().wrapping_add(ahead).wrapping_add(64));
        let end = self.block_bytes.start + span.end;
        match self.header.entry(bytes, span) {
            Ok(entry) => {
                let versions = end - entry.versions.len();
                let (plain_seq, value) = entry.plain().unwrap_or((u64::MAX, &[]));
                self.place = Place {
                    key: versions - entry.key.len(),
                    versions,
                    value: end - value.len(),
                    plain_seq,
                    end,
                };
                Ok(true)
            }
            Err(damage) => Err(self.table.block_error(self.block, damage)),
        }
    }

    #[inline(never)]
    fn enter_next(&mut self) -> Result<bool> {
        let number = match self.direction {
            Direction::Forward => self.block.number + 1,
            Direction::Backward => self.block.number.wrapping_sub(1),
        };
        if number as u64 >= self.table.properties.blocks {
            return Ok(false);
        }
        self.block.number = number;
        let block = self.table.index.block(&self.table.file, number)?;
        self.enter(block)?;
        if self.table.has_large_entries() {
            // The next block is probably about as long.
            let len = block.end - block.start;
            let start = if self.direction == Direction::Forward {
                block.end
            } else {
                block.start.saturating_sub(len)
            };
            prefetch_large(
                self.table
                    .mapped_block(BlockRef { start, end: start + len, ..block })
                    .unwrap_or_default(),
            );
        }
        Ok(true)
    }

    /// Makes `block` the current one, with `position` at the end that the scan enters by.
    fn enter(&mut self, block: BlockRef) -> Result<()> {
        let (table, direction) = (&*self.table, self.direction);
        (self.block, self.header, self.place) = (block, Header::default(), Place::default());
        if table.is_compressed() {
            let mut load = |block| {
                let (buffer, range) = self.read_ahead.fetch(table, block, direction)?;
                table.decompress(block, &buffer[range])
            };
            self.window = if self.fills_cache { table.cached(block, load) } else { load(block) }?;
            self.block_bytes = 0..self.window.len();
        } else {
            let (buffer, range) = self.read_ahead.fetch(table, block, direction)?;
            // Cloning a map for every block would fight other threads over its reference count.
            if !std::ptr::eq(&self.window[..], &buffer[..]) {
                self.window = buffer.clone();
            }
            self.block_bytes = range;
        }
        self.header = Header::read(&self.window[self.block_bytes.clone()], table.seed(block))
            .map_err(|damage| table.block_error(block, damage))?;
        self.position = if direction == Direction::Forward { 0 } else { self.header.count - 1 };
        Ok(())
    }
}
