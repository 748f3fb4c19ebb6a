//! Moving a cursor to a key, in steps.
//!
//! A seek is a chain of cache misses. To overlap those of several cursors, [begin](Cursor::begin_seek)
//! each, and then [prefetch](Cursor::prefetch_for_seek) for all and [continue](Cursor::continue_seek)
//! all, in turns, until all are done.

use skipstone_filter::memory::prefetch;

use super::{Cursor, Direction};
use crate::block::Search;
use crate::entry::MAX_SEQ;
use crate::error::Result;
use crate::index::{BlockRef, Leaf};
use crate::key::is_less;
use crate::seek::prefetch_around;
use crate::table::Table;

/// How many cache lines a seek fetches for the two entries that it ends between.
const ENTRY_LINES: usize = 6;

/// What a seek reads next.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// The top of the index.
    Root,
    Leaf(Leaf),
    /// The block that the key lies in, and a guess of how far in, in 256ths.
    Block(BlockRef, u8),
    /// The table's first or last block, for a key that lies before all that the cursor will meet.
    Edge(BlockRef),
    Keys(Search),
    /// The entries on each side of this position.
    Entries(usize),
    /// Nothing. It says whether the cursor is on a key.
    Done(bool),
}

impl Cursor {
    /// Moves to the first key at or above `key`, or going backward to the last key below it. With
    /// no key, moves to the table's first or last. Returns whether there is such a key.
    pub fn seek(&mut self, key: Option<&[u8]>) -> Result<bool> {
        self.begin_seek();
        loop {
            if let Some(is_on_key) = self.continue_seek(key)? {
                return Ok(is_on_key);
            }
            self.prefetch_for_seek();
        }
    }

    /// Begins a [`Cursor::seek`] that is taken in steps.
    #[inline]
    pub fn begin_seek(&mut self) {
        self.seek = Stage::Root;
    }

    /// Starts reading from the disk what the seek's next step needs. With the block come the
    /// `more_bytes` that a scan reaches after it.
    pub fn will_need_for_seek(&self, more_bytes: u64) {
        match self.seek {
            Stage::Leaf(leaf) => self.table.will_need_leaf(leaf),
            Stage::Block(block, _) | Stage::Edge(block) if !self.is_in(block) => {
                self.table.will_need_from(block, self.direction, more_bytes);
            }
            _ => {}
        }
    }

    /// Starts fetching from memory what the seek's next step needs.
    #[inline(always)]
    pub fn prefetch_for_seek(&self) {
        match self.seek {
            Stage::Leaf(leaf) => self.table.prefetch_leaf(leaf),
            Stage::Block(block, share) => {
                self.table.prefetch_header(block);
                self.table.mapped_block(block).inspect(|bytes| prefetch_around(bytes, share));
            }
            Stage::Edge(block) => self.table.prefetch_header(block),
            Stage::Keys(search) => search.prefetch(&self.header, self.block_bytes()),
            Stage::Entries(below) => {
                let bytes = self.block_bytes();
                let at = self.header.span(bytes, below.saturating_sub(1)).start;
                (0..ENTRY_LINES)
                    .for_each(|line| prefetch(bytes.as_ptr().wrapping_add(at + 64 * line)));
            }
            Stage::Root | Stage::Done(_) => {}
        }
    }

    /// Starts finding the page that [`Cursor::prefetch_for_seek`] will fetch from. That holds up the
    /// instructions behind it, so it overlaps with others only in a loop that does nothing else.
    #[inline(always)]
    pub fn prefetch_page_for_seek(&self) {
        if let (Stage::Block(block, _), Some(map)) = (&self.seek, &self.table.file.map) {
            prefetch(map.as_ptr().wrapping_add(block.start as usize));
        }
    }

    /// Takes the seek's next step towards `key`. After the last, it says whether there is such a key.
    #[inline(always)]
    pub fn continue_seek(&mut self, key: Option<&[u8]>) -> Result<Option<bool>> {
        let sought = key.unwrap_or_default();
        match self.seek {
            Stage::Root => self.descend(key)?,
            Stage::Leaf(leaf) => {
                let (block, share) = self.table.index.find_place(&self.table.file, leaf, sought)?;
                self.seek = Stage::Block(block, share);
            }
            Stage::Block(block, share) => {
                self.jump_to(block)?;
                let search = Search::near(&self.header, share);
                let search = search.narrow(&self.header, self.block_bytes(), sought);
                match search.answer() {
                    Some(below) => self.seek = Stage::Done(self.stand_beside(below)?),
                    None => self.seek = Stage::Keys(search),
                }
            }
            Stage::Edge(block) => {
                self.jump_to(block)?;
                let is_forward = self.direction == Direction::Forward;
                self.seek = Stage::Entries(if is_forward { 0 } else { self.header.count });
            }
            Stage::Keys(search) => {
                let search = search.narrow(&self.header, self.block_bytes(), sought);
                match search.answer() {
                    Some(below) => self.seek = Stage::Entries(below),
                    None => self.seek = Stage::Keys(search),
                }
            }
            Stage::Entries(below) => self.seek = Stage::Done(self.stand_beside(below)?),
            Stage::Done(_) => {}
        }
        Ok(if let Stage::Done(is_on_key) = self.seek { Some(is_on_key) } else { None })
    }

    #[inline(always)]
    fn descend(&mut self, key: Option<&[u8]>) -> Result<()> {
        let Table { properties, index, file, .. } = &*self.table;
        let is_forward = self.direction == Direction::Forward;
        let (is_before, is_after) = match key {
            Some(key) => (!is_less(&properties.min_key, key), is_less(&properties.max_key, key)),
            None => (is_forward, !is_forward),
        };
        match key {
            Some(key) if !is_before && !is_after => {
                self.seek = Stage::Leaf(index.find_leaf(file, key)?)
            }
            _ if is_before != is_forward => self.seek = Stage::Done(false),
            _ => {
                let number = if is_forward { 0 } else { properties.blocks as usize - 1 };
                self.seek = Stage::Edge(index.block(file, number)?);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn block_bytes(&self) -> &[u8] {
        &self.window[self.block_bytes.clone()]
    }

    #[inline(always)]
    fn is_in(&self, block: BlockRef) -> bool {
        self.header.count > 0 && self.block == block
    }

    #[inline(always)]
    fn jump_to(&mut self, block: BlockRef) -> Result<()> {
        if self.is_in(block) {
            return Ok(());
        }
        // Seeks that go from each block to the next are a scan, and earn its read-ahead.
        if block.number.abs_diff(self.block.number) > 1 {
            self.read_ahead.scanned_bytes = 0;
        }
        self.enter(block)
    }

    /// Ends a seek whose key is above the first `below` keys of the block. The entry that it leaves
    /// behind is checked too, since the search rests on it.
    fn stand_beside(&mut self, below: usize) -> Result<bool> {
        let behind;
        (behind, self.position) = match self.direction {
            Direction::Forward => (below.wrapping_sub(1), below),
            Direction::Backward => (below, below.wrapping_sub(1)),
        };
        if behind < self.header.count {
            let bytes = self.block_bytes();
            (self.header.entry(bytes, self.header.span(bytes, behind), Some(MAX_SEQ)))
                .map_err(|damage| self.table.block_error(self.block, damage))?;
        }
        self.stand()
    }
}
