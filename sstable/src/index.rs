//! The block index: a static search tree whose nodes are two cache lines wide.
//!
//! Between two blocks stands a separator: the shortest string above the last key of the one and
//! not above the first key of the other. A node divides its range among up to 15 children.
//!
//! ```text
//! node = 14 heads (4 each) | skip (2) | separators (2) | suffixes' offset (4) | 16 links (4 each)
//! ```
//!
//! Every key that reaches a node lies between the two separators that bound it, and so shares
//! their first `skip` bytes. A head is a separator's next four bytes. Only when the key ties with a
//! head does the search read the whole suffixes, which follow the nodes. The leaves come first and
//! the root last. A leaf's links are block offsets; other links are node numbers.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use skipstone_filter::memory::prefetch;

use crate::block::ALIGN;
use crate::codec::{Decoder, put_bytes};
use crate::error::Result;
use crate::key::{head, shared_len};
use crate::pages::Section;
use crate::source::File;

const FANOUT: usize = 15;
const NODE_BYTES: usize = 128;
const NODE_WORDS: usize = NODE_BYTES / 4;
const SIZES_WORD: usize = FANOUT - 1;
const SUFFIXES_WORD: usize = FANOUT;
const FIRST_LINK_WORD: usize = FANOUT + 1;

/// The index node under which a key lies: the first step of a seek.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leaf(usize);

/// Where one data block lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockRef {
    /// Its place among the table's blocks, from 0.
    pub number: usize,
    /// The offset of its first byte.
    pub start: u64,
    /// The offset just past its last byte.
    pub end: u64,
}

impl BlockRef {
    pub(crate) fn range(&self) -> Range<u64> {
        self.start..self.end
    }
}

#[inline]
fn short_head(key: &[u8], skip: usize) -> u32 {
    (head(key, skip) >> 32) as u32
}

/// How many nodes each level has, from the leaves to the root.
fn level_sizes(blocks: usize) -> impl Iterator<Item = usize> {
    let parents = |&nodes: &usize| (nodes > 1).then(|| nodes.div_ceil(FANOUT));
    std::iter::successors(Some(blocks.div_ceil(FANOUT)), parents)
}

/// Whether the bytes at `offset` of a table look like the first leaf of its index, whose links start
/// with the first two blocks' offsets. No checksum is involved.
pub(crate) fn may_start_at(table: &[u8], offset: usize) -> bool {
    table.get(offset..offset + NODE_BYTES).map(|bytes| Node(bytes.into())).is_some_and(|node| {
        let (first, suffixes) = (node.block(0, 0), node.word(SUFFIXES_WORD));
        first.start == 0
            && (1..=offset as u64).contains(&first.end)
            && node.word(SIZES_WORD) >> 16 < FANOUT
            && suffixes > 0
            && suffixes % NODE_BYTES == 0
    })
}

/// Gathers separators and offsets while a table is written.
#[derive(Default)]
pub(crate) struct Builder {
    /// The first key, the separators and, at the end, the last key.
    fences: Vec<u8>,
    fence_ends: Vec<usize>,
    offsets: Vec<u64>,
}

impl Builder {
    /// Notes a block that starts at `offset` with `first_key`, after a block that ended with
    /// `previous_key`.
    pub fn add_block(&mut self, offset: u64, previous_key: Option<&[u8]>, first_key: &[u8]) {
        let len = previous_key.map_or(first_key.len(), |key| shared_len(key, first_key) + 1);
        self.fences.extend_from_slice(&first_key[..len]);
        self.fence_ends.push(self.fences.len());
        self.offsets.push(offset);
    }

    fn fence(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.fence_ends[before]);
        &self.fences[start..self.fence_ends[number]]
    }

    /// The index's bytes, or `None` if the table is too large for 32-bit links.
    pub fn finish(mut self, data_end: u64, last_key: &[u8]) -> Option<Vec<u8>> {
        let blocks = self.offsets.len();
        self.add_block(data_end, None, last_key);
        let nodes_bytes = NODE_BYTES * level_sizes(blocks).sum::<usize>();
        let (mut nodes, mut suffixes) = (Vec::with_capacity(nodes_bytes), Vec::new());
        let (mut child_blocks, mut first_child) = (1, 0);
        for level_size in level_sizes(blocks) {
            let level_start = nodes.len() / NODE_BYTES;
            for node in 0..level_size {
                let low = node * FANOUT * child_blocks;
                let high = blocks.min(low + FANOUT * child_blocks);
                let skip = shared_len(self.fence(low), self.fence(high));
                let mut words = [u32::MAX; NODE_WORDS];
                let mut listed = Vec::new();
                let children = (low..high).step_by(child_blocks);
                let separators = children.len() - 1;
                for (word, block) in words.iter_mut().zip(children.clone().skip(1)) {
                    *word = short_head(self.fence(block), skip);
                    put_bytes(&mut listed, &self.fence(block)[skip..]);
                }
                words[SIZES_WORD] = (skip | separators << 16) as u32;
                words[SUFFIXES_WORD] = (nodes_bytes + suffixes.len()).try_into().ok()?;
                suffixes.extend((listed.len() as u32).to_le_bytes().iter().chain(&listed));
                let starts = children.chain([high]);
                for (word, block) in words[FIRST_LINK_WORD..].iter_mut().zip(starts) {
                    *word = match child_blocks {
                        1 => (self.offsets[block] / ALIGN as u64).try_into().ok()?,
                        _ => (first_child + block.div_ceil(child_blocks)) as u32,
                    };
                }
                nodes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            }
            (child_blocks, first_child) = (child_blocks.saturating_mul(FANOUT), level_start);
        }
        nodes.append(&mut suffixes);
        Some(nodes)
    }
}

struct Node<'a>(Cow<'a, [u8]>);

impl Node<'_> {
    #[inline(always)]
    fn words(&self) -> &[[u8; 4]; NODE_WORDS] {
        self.0.as_chunks().0.try_into().expect("a node is read whole")
    }

    #[inline(always)]
    fn word(&self, at: usize) -> usize {
        u32::from_le_bytes(self.words()[at]) as usize
    }

    /// How much of `child` would lie below `key`, in 256ths, if keys were evenly spread. The first
    /// and last child have one separator here, and are taken to be as wide as their neighbour.
    #[inline(always)]
    fn share_below(&self, child: usize, key: &[u8]) -> u8 {
        let wanted = short_head(key, self.word(SIZES_WORD) & 0xffff);
        let inner = child.clamp(1, FANOUT - 2);
        let (low, high) = (self.word(inner - 1) as f32, self.word(inner) as f32);
        let share = (wanted as f32 - low) / (high - low) + (inner as f32 - child as f32);
        (256.0 * share) as u8
    }

    #[inline(always)]
    fn block(&self, leaf: usize, child: usize) -> BlockRef {
        let offset = |child| self.word(FIRST_LINK_WORD + child) as u64 * ALIGN as u64;
        BlockRef { number: leaf * FANOUT + child, start: offset(child), end: offset(child + 1) }
    }
}

/// A table's index, in memory or read in place.
#[derive(Clone)]
pub(crate) struct Index {
    loaded: Option<Bytes>,
    root: usize,
    levels_above_leaves: usize,
    pub section: Section,
}

impl Index {
    pub fn open(file: &File, section: Section, blocks: u64) -> Result<Self> {
        let blocks = usize::try_from(blocks).unwrap_or(usize::MAX);
        let nodes: usize = level_sizes(blocks).sum();
        if nodes > section.len / NODE_BYTES {
            return Err(file.damaged(section.offset, "the index is too short for the blocks"));
        }
        let levels_above_leaves = level_sizes(blocks).count() - 1;
        Ok(Self { loaded: None, root: nodes - 1, levels_above_leaves, section })
    }

    /// The index of a table that cannot be read: one node, which a search must fetch from the file.
    pub fn unreadable(table_id: u64) -> Self {
        let section = Section { table_id, offset: 0, len: NODE_BYTES };
        Self { loaded: None, root: 0, levels_above_leaves: 0, section }
    }

    pub fn is_resident(&self) -> bool {
        self.loaded.is_some()
    }

    pub fn set_resident(&mut self, file: &File, resident: bool) -> Result<()> {
        if !resident {
            self.loaded = None;
        } else if self.loaded.is_none() {
            self.loaded = Some(self.section.load(file)?);
        }
        Ok(())
    }

    #[inline(always)]
    fn read(&self, file: &File, at: usize, len: usize) -> Result<Cow<'_, [u8]>> {
        self.section.read(file, self.loaded.as_ref(), at, len)
    }

    #[inline(always)]
    fn node(&self, file: &File, number: usize) -> Result<Node<'_>> {
        match self.loaded.as_ref().and_then(|loaded| loaded.as_chunks::<NODE_BYTES>().0.get(number))
        {
            Some(bytes) => Ok(Node(Cow::Borrowed(bytes))),
            None => self.node_in_file(file, number),
        }
    }

    #[inline(never)]
    fn node_in_file(&self, file: &File, number: usize) -> Result<Node<'_>> {
        self.read(file, number.saturating_mul(NODE_BYTES), NODE_BYTES).map(Node)
    }

    /// Which of the node's children `key` lies under: the number of separators not above it.
    #[inline(always)]
    fn child(&self, file: &File, node: &Node, key: &[u8]) -> Result<usize> {
        let skip = node.word(SIZES_WORD) & 0xffff;
        let wanted = short_head(key, skip);
        // A binary search with no branch. Unused heads are all ones, and never count.
        let mut below = 0;
        for step in [8, 4, 2, 1] {
            below += step * usize::from(node.word(below + step - 1) < wanted as usize);
        }
        let below = below.min(FANOUT - 1);
        if node.word(below) == wanted as usize && below < node.word(SIZES_WORD) >> 16 {
            return self.child_by_suffix(file, node, key.get(skip..).unwrap_or_default());
        }
        Ok(below)
    }

    #[inline(never)]
    fn child_by_suffix(&self, file: &File, node: &Node, suffix: &[u8]) -> Result<usize> {
        let at = node.word(SUFFIXES_WORD);
        let len = Decoder::new(&self.read(file, at, 4)?).u32().expect("four bytes were read");
        let listed = self.read(file, at + 4, len as usize)?;
        let mut input = Decoder::new(&listed);
        let separators = std::iter::from_fn(|| input.bytes()).take(FANOUT - 1);
        Ok(separators.take_while(|&separator| separator <= suffix).count())
    }

    /// Descends to the leaf for `key`. A key outside the table's bounds
    /// reaches some leaf or other.
    #[inline]
    pub fn find_leaf(&self, file: &File, key: &[u8]) -> Result<Leaf> {
        let mut number = self.root;
        for _ in 0..self.levels_above_leaves {
            let node = self.node(file, number)?;
            // Siblings are numbered in a row, so the first link serves for all and loads early.
            number = node.word(FIRST_LINK_WORD) + self.child(file, &node, key)?;
        }
        Ok(Leaf(number))
    }

    #[inline]
    pub fn prefetch(&self, leaf: Leaf) {
        if let Some(loaded) = &self.loaded {
            let node = loaded.as_ptr().wrapping_add(leaf.0.wrapping_mul(NODE_BYTES));
            prefetch(node);
            prefetch(node.wrapping_add(NODE_BYTES / 2));
        }
    }

    pub fn will_need(&self, file: &File, leaf: Leaf) {
        if self.loaded.is_none() {
            self.section.will_need(file, leaf.0.saturating_mul(NODE_BYTES), NODE_BYTES);
        }
    }

    #[inline]
    pub fn find_block(&self, file: &File, leaf: Leaf, key: &[u8]) -> Result<BlockRef> {
        Ok(self.find_place(file, leaf, key)?.0)
    }

    /// As [`Index::find_block`], with a guess of how far into the block `key` lies, in 256ths.
    #[inline(always)]
    pub fn find_place(&self, file: &File, leaf: Leaf, key: &[u8]) -> Result<(BlockRef, u8)> {
        let node = self.node(file, leaf.0)?;
        let child = self.child(file, &node, key)?;
        Ok((node.block(leaf.0, child), node.share_below(child, key)))
    }

    pub fn block(&self, file: &File, number: usize) -> Result<BlockRef> {
        Ok(self.node(file, number / FANOUT)?.block(number / FANOUT, number % FANOUT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evenly_spread_keys_are_placed_within_every_child() {
        let mut builder = Builder::default();
        let key = |block: u8, share: u8| u32::from(block) << 28 | u32::from(share) << 20;
        for block in 0..FANOUT as u8 {
            let previous = key(block, 0).checked_sub(1).map(u32::to_be_bytes);
            let previous = previous.as_ref().map(|key| &key[..]);
            builder.add_block(4096 * u64::from(block), previous, &key(block, 0).to_be_bytes());
        }
        let node = Node(builder.finish(15 * 4096, &[0xef]).unwrap()[..NODE_BYTES].to_vec().into());
        for (block, share) in [(0, 64), (1, 0), (7, 200), (13, 255), (14, 128)] {
            assert_eq!(node.share_below(block.into(), &key(block, share).to_be_bytes()), share);
        }
    }
}
