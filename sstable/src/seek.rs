//! A seek: a point lookup's visit to one data block.
//!
//! It is a chain of dependent cache misses: the index leaf, the block's header, the entry.
//! [`Table::get`] follows the chain for one key. Each link is also a method of its own, with one
//! that prefetches for it, so a batch can take every key one step at a time and overlap the misses.
//!
//! A prefetch that misses the TLB holds up the instructions behind it until its page is found. So
//! prefetches overlap only if they are issued close together, in a loop that does nothing else.
//!
//! A prefetch does nothing for a page that is still on the disk. The `will_need` methods start
//! those reads instead, at the price of a system call each.

use bytes::Bytes;
use skipstone_filter::memory::prefetch;

use crate::block::{Damage, Header, Seed};
use crate::compression::{self, Compression};
use crate::cursor::Direction;
use crate::entry::Entry;
use crate::error::{Error, Result};
use crate::index::{BlockRef, Leaf};
use crate::table::Table;

const LINE_BYTES: usize = 64;
/// Past this, the processor's own prefetcher has caught on.
const ENTRY_PREFETCH_BYTES: usize = 8 * LINE_BYTES;

/// Starts fetching a block whose one or two entries will be read whole.
pub(crate) fn prefetch_large(block: &[u8]) {
    const MOST_BYTES: usize = 8 << 10;
    block[..block.len().min(MOST_BYTES)]
        .chunks(LINE_BYTES)
        .for_each(|line| prefetch(line.as_ptr()));
}

/// Starts fetching the part of a block that lies `share` 256ths into it. Among evenly spread keys
/// that mostly holds the entry, which then arrives together with the header that points to it.
#[inline]
pub(crate) fn prefetch_around(block: &[u8], share: u8) {
    const BYTES: usize = 16 * LINE_BYTES;
    // The header comes before the entries, and an entry goes on past its key.
    let middle = block.len() * usize::from(share) / 256 + 96;
    let first = middle.saturating_sub(BYTES / 2).min(block.len().saturating_sub(BYTES));
    (0..BYTES).step_by(LINE_BYTES).for_each(|at| prefetch(block.as_ptr().wrapping_add(first + at)));
}

impl Table {
    /// Looks `key` up, without asking the filters, and returns what `read` makes of its entry.
    /// `hash` is the key's [`skipstone_filter::hash`].
    #[inline]
    pub fn get<R>(
        &self,
        key: &[u8],
        hash: u64,
        read: impl FnOnce(Entry) -> R,
    ) -> Result<Option<R>> {
        self.get_under(self.find_leaf(key)?, key, hash, None, read)
    }

    /// All of [`Table::get`] but its first step. For a reader `as_of` a sequence number, the entry
    /// may lack the versions that the reader does not need.
    #[inline]
    pub fn get_under<R>(
        &self,
        leaf: Leaf,
        key: &[u8],
        hash: u64,
        as_of: Option<u64>,
        read: impl FnOnce(Entry) -> R,
    ) -> Result<Option<R>> {
        let (block, share) = self.index.find_place(&self.file, leaf, key)?;
        self.prefetch_header(block);
        if let Some(bytes) = self.mapped_block(block) {
            if self.has_large_entries() {
                prefetch_large(bytes);
            } else {
                prefetch_around(bytes, share);
            }
        }
        self.get_in(block, key, hash, as_of, read)
    }

    /// Searches the index, which is a tree, down to the leaf that points to the key's block.
    #[inline]
    pub fn find_leaf(&self, key: &[u8]) -> Result<Leaf> {
        self.index.find_leaf(&self.file, key)
    }

    /// Starts fetching what [`Table::find_block`] will read.
    #[inline]
    pub fn prefetch_leaf(&self, leaf: Leaf) {
        self.index.prefetch(leaf);
    }

    /// Starts reading from the disk what [`Table::find_block`] will read, if it is not in memory.
    pub fn will_need_leaf(&self, leaf: Leaf) {
        self.index.will_need(&self.file, leaf);
    }

    /// Starts reading from the disk those of `blocks`, which are in order, that are not in the block cache.
    pub fn will_need_blocks(&self, blocks: impl Iterator<Item = BlockRef>) {
        let cache = self.cache.as_ref().filter(|_| self.is_compressed());
        let uncached = blocks
            .filter(|block| cache.is_none_or(|cache| cache.get(self.id(), block.start).is_none()));
        self.file.source.will_need_all(&uncached.map(|block| block.range()).collect::<Vec<_>>());
    }

    /// Starts reading `block` from the disk, and the `more_bytes` that a scan comes to after it.
    pub(crate) fn will_need_from(&self, block: BlockRef, direction: Direction, more_bytes: u64) {
        self.file.source.will_need(self.extended(block, direction, more_bytes));
    }

    /// The stretch of the file from `block` to `more_bytes` past it, within the data blocks.
    pub(crate) fn extended(
        &self,
        block: BlockRef,
        direction: Direction,
        more_bytes: u64,
    ) -> std::ops::Range<u64> {
        match direction {
            Direction::Forward => {
                block.start..self.properties.data_bytes.min(block.end + more_bytes)
            }
            Direction::Backward => block.start.saturating_sub(more_bytes)..block.end,
        }
    }

    /// Finds the block under `leaf` that could hold `key`.
    #[inline]
    pub fn find_block(&self, leaf: Leaf, key: &[u8]) -> Result<BlockRef> {
        self.index.find_block(&self.file, leaf, key)
    }

    /// Starts fetching what [`Table::prefetch_entry`] will read.
    #[inline]
    pub fn prefetch_header(&self, block: BlockRef) {
        if let Some(map) = &self.file.map {
            let start = map.as_ptr().wrapping_add(block.start as usize);
            prefetch(start);
            prefetch(start.wrapping_add(LINE_BYTES));
            if self.has_long_headers {
                prefetch(start.wrapping_add(2 * LINE_BYTES));
                prefetch(start.wrapping_add(3 * LINE_BYTES));
            }
        }
    }

    /// Starts fetching the first line of some pages that a scan from `block` will come to. Finding
    /// a page is the slow part, and this way it overlaps with the seek.
    #[inline]
    pub(crate) fn prefetch_pages_after(&self, block: BlockRef, direction: Direction, pages: usize) {
        let Some(map) = &self.file.map else { return };
        let stride: isize = if direction == Direction::Forward { 4096 } else { -4096 };
        let start = map.as_ptr().wrapping_add(block.start as usize);
        (1..=pages as isize).for_each(|page| prefetch(start.wrapping_offset(page * stride)));
    }

    /// Starts fetching the entry that [`Table::get_in`] will read.
    #[inline]
    pub fn prefetch_entry(&self, block: BlockRef, hash: u64) {
        let Some(bytes) = self.mapped_block(block) else { return };
        let Some(header) = Header::peek(bytes) else { return };
        for position in header.tagged(bytes, hash) {
            let span = header.span(bytes, position);
            let (start, len) = (bytes.as_ptr().wrapping_add(span.start), span.len());
            prefetch(start.wrapping_add(len.wrapping_sub(1)));
            for at in (0..len.min(ENTRY_PREFETCH_BYTES)).step_by(LINE_BYTES) {
                prefetch(start.wrapping_add(at));
            }
        }
    }

    /// The last step of [`Table::get`].
    #[inline]
    pub fn get_in<R>(
        &self,
        block: BlockRef,
        key: &[u8],
        hash: u64,
        as_of: Option<u64>,
        read: impl FnOnce(Entry) -> R,
    ) -> Result<Option<R>> {
        let (stored, decompressed);
        let bytes: &[u8] = if self.is_compressed() {
            decompressed = self
                .cached(block, |block| self.decompress(block, &self.file.read(block.range())?))?;
            &decompressed
        } else {
            stored = self.file.read(block.range())?;
            &stored
        };
        match Header::find(bytes, self.seed(block), key, hash, as_of) {
            Ok(entry) => Ok(entry.map(read)),
            Err(damage) => Err(self.block_error(block, damage)),
        }
    }

    #[inline]
    pub(crate) fn is_compressed(&self) -> bool {
        self.properties.compression != Compression::None
    }

    #[inline]
    pub(crate) fn has_large_entries(&self) -> bool {
        self.properties.entries / 2 <= self.properties.blocks
    }

    #[inline]
    pub(crate) fn mapped_block(&self, block: BlockRef) -> Option<&[u8]> {
        let map = self.file.map.as_ref().filter(|_| !self.is_compressed())?;
        map.get(block.start as usize..block.end as usize)
    }

    #[inline]
    pub(crate) fn seed(&self, block: BlockRef) -> Seed {
        (!self.is_compressed()).then(|| self.id().wrapping_add(block.start))
    }

    /// A compressed block from the cache, or else from `load` and then into the cache.
    pub(crate) fn cached(
        &self,
        block: BlockRef,
        load: impl FnOnce(BlockRef) -> Result<Bytes>,
    ) -> Result<Bytes> {
        let Some(cache) = &self.cache else { return load(block) };
        if let Some(bytes) = cache.get(self.id(), block.start) {
            return Ok(bytes);
        }
        load(block).inspect(|bytes| cache.insert(self.id(), block.start, bytes.clone()))
    }

    pub(crate) fn decompress(&self, block: BlockRef, stored: &[u8]) -> Result<Bytes> {
        compression::decompress(stored, self.id().wrapping_add(block.start))
            .ok_or_else(|| self.file.damaged(block.start, "a compressed block fails its checksum"))
    }

    #[cold]
    pub(crate) fn block_error(&self, block: BlockRef, damage: Damage) -> Box<Error> {
        let within = if self.is_compressed() { 0 } else { damage.at as u64 };
        self.file.damaged(block.start + within, damage.what)
    }
}
