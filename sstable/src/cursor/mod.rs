//! Scanning a table's entries in one direction.

mod seek;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use skipstone_filter::memory::prefetch;

use self::seek::Stage;
use crate::block::Header;
use crate::entry::{Entry, MAX_SEQ};
use crate::error::Result;
use crate::index::BlockRef;
use crate::seek::prefetch_large;
use crate::source::READ_AHEAD_BYTES;
use crate::table::Table;

/// The most that one `pread` fetches. A merge of many tables holds this much for each.
const MAX_READ_BYTES: u64 = 64 << 10;
/// How far a scan goes before it asks for read-ahead.
const ADVICE_AFTER_BYTES: u64 = 32 << 10;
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
    as_of: Option<u64>,
    seek: Stage,
}

/// Where the parts of the current entry lie in the window.
#[derive(Clone, Copy, Default)]
struct Place {
    key: usize,
    key_end: usize,
    versions: usize,
    /// Where the value starts, and its sequence number, if the entry is a plain one.
    value: usize,
    plain_seq: u64,
    end: usize,
}

/// The stretches of the file that a scan has asked for and fetched. They grow as the scan goes on, so
/// that a short scan reads little and a long one streams.
#[derive(Default)]
struct ReadAhead {
    advised: Range<u64>,
    /// Where `bytes` are from. A map needs neither.
    fetched: Range<u64>,
    bytes: Bytes,
    scanned_bytes: u64,
}

#[inline(always)]
fn covers(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl ReadAhead {
    /// The stored bytes of `block`, as a buffer and a range of it.
    #[inline(always)]
    fn fetch<'a>(
        &'a mut self,
        table: &'a Table,
        block: BlockRef,
        direction: Direction,
    ) -> Result<(&'a Bytes, Range<usize>)> {
        let (file, data_bytes) = (&table.file, table.properties.data_bytes);
        if block.start > block.end || block.end > data_bytes {
            return Err(file.damaged(block.start, "the index points outside the data blocks"));
        }
        let ahead = |bytes: u64| table.extended(block, direction, bytes);
        let (buffer, base) = if let Some(map) = &file.map {
            if !covers(&self.advised, &block.range()) && self.scanned_bytes >= ADVICE_AFTER_BYTES {
                self.advised = ahead(READ_AHEAD_BYTES.min(4 * self.scanned_bytes));
                file.source.will_need(self.advised.clone());
            }
            (map, 0)
        } else {
            if !covers(&self.fetched, &block.range()) {
                // The next stretch is asked for while half of the last is left, so that it comes in time.
                let lead = file.source.read_ahead_bytes().min(4 * self.scanned_bytes);
                if self.scanned_bytes >= ADVICE_AFTER_BYTES
                    && !covers(&self.advised, &ahead(lead / 2))
                {
                    self.advised = ahead(lead);
                    file.source.will_need(self.advised.clone());
                }
                let range = ahead(self.scanned_bytes.min(MAX_READ_BYTES));
                self.bytes = file.read(range.clone())?.into_owned().into();
                self.fetched = range;
            }
            (&self.bytes, self.fetched.start)
        };
        self.scanned_bytes += block.end - block.start;
        Ok((buffer, (block.start - base) as usize..(block.end - base) as usize))
    }
}

impl Cursor {
    /// A cursor that stands on nothing yet.
    #[inline(always)]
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
            as_of: None,
            seek: Stage::Done(false),
        }
    }

    /// Keeps the scan out of the block cache, for one that will not come back.
    pub fn without_cache(self) -> Self {
        Self { fills_cache: false, ..self }
    }

    /// The same in place: `false` keeps the scan out of the block cache.
    #[inline]
    pub fn set_fills_cache(&mut self, fills_cache: bool) {
        self.fills_cache = fills_cache;
    }

    /// Lets entries lack the versions that a reader at `seq` does not need.
    #[inline]
    pub fn set_as_of(&mut self, seq: Option<u64>) {
        self.as_of = seq;
    }

    /// Starts fetching what the first steps after a seek will come to: so many bytes of entries, and
    /// the addresses of some later pages.
    #[inline]
    pub fn prefetch_ahead(&self, most_bytes: usize, pages: usize) {
        let bytes = most_bytes.min(PREFETCH_BYTES);
        let behind = if self.direction == Direction::Forward { 0 } else { bytes };
        let first = self.window.as_ptr().wrapping_add(self.place.key).wrapping_sub(behind);
        (0..bytes).step_by(64).for_each(|at| prefetch(first.wrapping_add(at)));
        self.table.prefetch_pages_after(self.block, self.direction, pages);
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
        Entry { key: self.key(), versions: &self.window[self.place.versions..self.place.end] }
    }

    /// The key of [`Cursor::entry`].
    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        &self.window[self.place.key..self.place.key_end]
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
        (self.key(), &self.window[self.place.value..self.place.end])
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
        match self.header.entry(bytes, span, self.as_of) {
            Ok(entry) => {
                let offset = |part: &[u8]| part.as_ptr().addr() - self.window.as_ptr().addr();
                let (key, versions) = (offset(entry.key), offset(entry.versions));
                let end = versions + entry.versions.len();
                let (plain_seq, value) = entry.plain().unwrap_or((u64::MAX, &[]));
                let (key_end, value) = (key + entry.key.len(), end - value.len());
                self.place = Place { key, key_end, versions, value, plain_seq, end };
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
        // If the index cannot be read, `skip_block` must still get past this block.
        (self.block.number, self.header) = (number, Header::default());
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
