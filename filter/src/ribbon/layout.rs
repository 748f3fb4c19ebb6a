//! A key's equation, and where its slots lie in a Ribbon's bytes.
//!
//! Slots come in blocks of 16. A block holds one little-endian 16-bit word for each column, that is,
//! for each bit of the fingerprint. An equation covers four whole blocks, so a query reads about
//! 8 bytes a column, all in a row, and shifts nothing.
//!
//! After the common header:
//!
//! | bytes | field |
//! |---|---|
//! | 1 | columns, 1 to 32 |
//! | 1 | number of layers |
//! | 4 | narrow blocks: equations that start in the first so many blocks have one column fewer |
//! | 4 a layer | the blocks in which the layer's equations start; each layer follows the last |
//! | 2 bits a bucket | the code of its threshold |
//! | | the narrow blocks, if any, and the three after them that their equations reach into |
//! | | the other blocks at full width, and three more |
//! | 16 | zeros, so that a vector load stays inside the filter |

use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::error::{Error, ensure};
use crate::format::HEADER_BYTES;
use crate::hash::{fold_multiply, scale};
use crate::kernel::{Columns, Kernel};

pub(super) const BLOCK_SLOTS: usize = 16;
/// The blocks that an equation covers beyond its first.
pub(super) const REACH_BLOCKS: usize = 3;
/// The positions that share a threshold.
pub(super) const BUCKET_SLOTS: usize = 128;
/// A key goes on to the next layer if its offset in its bucket is below the bucket's threshold.
pub(super) const THRESHOLDS: [u8; 4] = [0, 16, 36, BUCKET_SLOTS as u8];
pub(super) const MAX_COLUMNS: usize = 32;
pub(super) const MAX_LAYERS: usize = 32;
/// The most that a query reads of the blocks.
pub(crate) const MAX_WINDOW_BYTES: usize = (REACH_BLOCKS + 1) * 2 * MAX_COLUMNS;
const PADDING_BYTES: usize = size_of::<Columns>();

/// A key's hash as one layer sees it. Its position, coefficient and fingerprint all come from this.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub u64);

impl Key {
    /// The first layer's key from a hash, or the next layer's from this one's. No two values give
    /// the same key, so distinct keys stay distinct.
    #[inline(always)]
    pub fn mix(value: u64) -> Self {
        Self((value ^ value >> 32).wrapping_add(1).wrapping_mul(0xD1B5_4A32_D192_ED03))
    }

    /// Which of 64 slots the equation adds up. The fingerprint must not be a linear function of
    /// this, or one solution would fit absent keys too: hence the multiplication.
    #[inline(always)]
    pub fn coefficient(self) -> u64 {
        fold_multiply(self.0, 0xAEF1_7502_108E_F2D9) | 1
    }

    /// What those slots must add up to.
    #[inline(always)]
    pub fn fingerprint(self) -> u32 {
        self.0 as u32
    }
}

/// A stretch of blocks, for the keys that the layers before it bumped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layer {
    pub first_block: usize,
    pub first_bucket: usize,
    pub slots: usize,
}

impl Layer {
    /// The layer of `blocks` that follows `before`.
    pub fn after(before: &[Self], blocks: usize) -> Self {
        let (first_block, first_bucket) =
            before.last().map_or((0, 0), |last| (last.end_block(), last.end_bucket()));
        Self { first_block, first_bucket, slots: blocks * BLOCK_SLOTS }
    }

    pub fn end_block(self) -> usize {
        self.first_block + self.slots / BLOCK_SLOTS
    }

    pub fn end_bucket(self) -> usize {
        self.first_bucket + self.slots.div_ceil(BUCKET_SLOTS)
    }

    /// The key's position in the layer. Its equation starts with the block that holds it.
    #[inline(always)]
    pub fn position(self, key: Key) -> usize {
        scale(key.0, self.slots)
    }

    /// The block in which the key's equation starts, or `None` if this layer bumped it.
    #[inline(always)]
    fn block_of<E>(
        self,
        key: Key,
        codes_at: &mut impl FnMut(usize) -> Result<u8, E>,
    ) -> Result<Option<usize>, E> {
        let position = self.position(key);
        let bucket = self.first_bucket + position / BUCKET_SLOTS;
        let code = codes_at(bucket / 4)? >> (bucket % 4 * 2) & 3;
        let kept = position % BUCKET_SLOTS >= THRESHOLDS[usize::from(code)].into();
        Ok(kept.then_some(self.first_block + position / BLOCK_SLOTS))
    }
}

/// A filter's dimensions.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The first layer answers most queries, so its size is kept where they need no pointer to it.
    first_slots: usize,
    /// The offset of the thresholds' codes.
    pub codes_at: usize,
    /// The offset of the blocks.
    pub blocks_at: usize,
    /// Where block 0 would lie if all blocks were full width, modulo the size of `usize`.
    wide_origin: usize,
    pub(super) narrow_blocks: usize,
    pub(super) columns: usize,
    pub(super) layers: Arc<[Layer]>,
}

/// The four blocks of a key's equation.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub offset: usize,
    pub columns: usize,
}

impl Layout {
    pub(super) fn new(layers: &[Layer], columns: usize, narrow_blocks: usize) -> Self {
        let codes_at = HEADER_BYTES + 6 + 4 * layers.len();
        let blocks_at = codes_at + layers[layers.len() - 1].end_bucket().div_ceil(4);
        let stored_narrow = if narrow_blocks == 0 { 0 } else { narrow_blocks + REACH_BLOCKS };
        let wide_at = blocks_at + stored_narrow * 2 * (columns - 1);
        Self {
            first_slots: layers[0].slots,
            codes_at,
            blocks_at,
            wide_origin: wide_at.wrapping_sub(narrow_blocks * 2 * columns),
            narrow_blocks,
            columns,
            layers: layers.into(),
        }
    }

    /// Reads the fields that follow the common header of a filter of `total_bytes`.
    pub fn read(mut fields: &[u8], total_bytes: usize) -> Result<Self, Error> {
        let columns = usize::from(fields.try_get_u8()?);
        let layer_count = usize::from(fields.try_get_u8()?);
        let narrow_blocks = fields.try_get_u32_le()? as usize;
        ensure((1..=MAX_COLUMNS).contains(&columns), "the columns are out of range")?;
        ensure((1..=MAX_LAYERS).contains(&layer_count), "the layers are out of range")?;
        let mut layers = Vec::with_capacity(layer_count);
        for _ in 0..layer_count {
            let blocks = fields.try_get_u32_le()? as usize;
            // The upper bound keeps offsets from overflowing where `usize` has 32 bits.
            let room = usize::MAX / 128 - Layer::after(&layers, 0).first_block;
            ensure((1..room).contains(&blocks), "a layer's size is out of range")?;
            layers.push(Layer::after(&layers, blocks));
        }
        ensure(narrow_blocks < layers[layer_count - 1].end_block(), "too many blocks are narrow")?;
        let layout = Self::new(&layers, columns, narrow_blocks);
        ensure(layout.size_bytes() == total_bytes, "the length is wrong")?;
        Ok(layout)
    }

    /// Writes the fields that follow the common header, and each bucket's threshold code.
    pub(super) fn write(&self, codes: &[u8], mut fields: &mut [u8]) {
        fields.put_slice(&[self.columns as u8, self.layers.len() as u8]);
        fields.put_u32_le(self.narrow_blocks as u32);
        for layer in self.layers.iter() {
            fields.put_u32_le((layer.slots / BLOCK_SLOTS) as u32);
        }
        for four in codes.chunks(4) {
            fields.put_u8(four.iter().rfold(0, |byte, code| byte << 2 | code));
        }
    }

    /// The blocks in which equations start.
    pub(super) fn blocks(&self) -> usize {
        self.layers[self.layers.len() - 1].end_block()
    }

    pub fn size_bytes(&self) -> usize {
        self.window(self.blocks() + REACH_BLOCKS).offset + PADDING_BYTES
    }

    /// Finds the first block of a hash's equation, and its key there. `codes_at` gives a byte of the
    /// thresholds' codes. `None` means that every layer bumped the key, so it is absent.
    #[inline(always)]
    pub fn locate<E>(
        &self,
        hash: u64,
        mut codes_at: impl FnMut(usize) -> Result<u8, E>,
    ) -> Result<Option<(usize, Key)>, E> {
        let key = Key::mix(hash);
        let first = Layer { first_block: 0, first_bucket: 0, slots: self.first_slots };
        match first.block_of(key, &mut codes_at)? {
            Some(block) => Ok(Some((block, key))),
            None => self.locate_bumped(key, codes_at),
        }
    }

    #[inline]
    fn locate_bumped<E>(
        &self,
        mut key: Key,
        mut codes_at: impl FnMut(usize) -> Result<u8, E>,
    ) -> Result<Option<(usize, Key)>, E> {
        std::hint::cold_path();
        for layer in self.layers.iter().skip(1) {
            key = Key::mix(key.0);
            if let Some(block) = layer.block_of(key, &mut codes_at)? {
                return Ok(Some((block, key)));
            }
        }
        Ok(None)
    }

    /// The blocks of an equation that starts in `block`.
    #[inline(always)]
    pub fn window(&self, block: usize) -> Window {
        let narrow = block < self.narrow_blocks;
        let columns = self.columns - usize::from(narrow);
        let origin = std::hint::select_unpredictable(narrow, self.blocks_at, self.wide_origin);
        Window { offset: origin.wrapping_add(block * 2 * columns), columns }
    }
}

impl Window {
    /// The bytes of the four blocks.
    #[inline(always)]
    pub fn len(self) -> usize {
        (REACH_BLOCKS + 1) * 2 * self.columns
    }

    /// Whether the key's equation holds in `bytes`, which go on for 16 bytes past the window.
    #[inline(always)]
    pub fn satisfies(self, kernel: Kernel, bytes: &[u8], key: Key) -> bool {
        if self.columns > 8 {
            return self.satisfies_wide(kernel, bytes, key);
        }
        self.mismatches(kernel, bytes, key, 0) & ((1 << self.columns) - 1) == 0
    }

    #[inline(never)]
    fn satisfies_wide(self, kernel: Kernel, bytes: &[u8], key: Key) -> bool {
        (0..self.columns).step_by(8).all(|first| {
            let columns = (self.columns - first).min(8);
            self.mismatches(kernel, bytes, key, first) & ((1 << columns) - 1) == 0
        })
    }

    /// A bit for each of eight columns from `first`, set if it differs from the fingerprint.
    #[inline(always)]
    fn mismatches(self, kernel: Kernel, bytes: &[u8], key: Key, first: usize) -> u32 {
        let stride = 2 * self.columns;
        let bytes = &bytes[self.offset + 2 * first..][..REACH_BLOCKS * stride + PADDING_BYTES];
        let block = |index: usize| bytes[index * stride..].first_chunk().expect("just sliced");
        let sums = kernel.parities([block(0), block(1), block(2), block(3)], key.coefficient());
        sums ^ key.fingerprint() >> first
    }
}
