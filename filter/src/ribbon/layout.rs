//! A key's equation, and where its slots lie in a Ribbon's bytes. `plain.rs` explains equations,
//! layers, buckets and thresholds.
//!
//! Slots come in blocks of 16. A block holds one little-endian 16-bit word for each column, that
//! is, for each bit of the fingerprint. An equation covers four whole blocks, so a query reads
//! about 8 bytes a column, from consecutive bytes, and needs no bit shifts to line them up.
//!
//! Each column halves the false-positive rate. For a rate between two powers of two, the first
//! blocks are *narrow*: they have one column fewer than the others.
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
use crate::memory::prefetch;

/// The slots that are stored together. Equations start only at the first slot of a block.
pub(super) const BLOCK_SLOTS: usize = 16;
/// The blocks that an equation covers beyond its first.
pub(super) const REACH_BLOCKS: usize = 3;
/// The positions in a bucket. They share one threshold.
pub(super) const BUCKET_SLOTS: usize = 128;
/// A key is bumped to the next layer if its offset in its bucket is below the bucket's threshold. A
/// bucket stores a 2-bit *code*, which is an index into this list. In simulation these four values
/// left the fewest slots empty.
pub(super) const THRESHOLDS: [u8; 4] = [0, 18, 37, BUCKET_SLOTS as u8];
/// The four thresholds that each byte of codes stands for.
static THRESHOLDS_BY_BYTE: [[u8; 4]; 256] = {
    let mut table = [[0; 4]; 256];
    let mut entry = 0;
    while entry < 4 * 256 {
        let (byte, bucket) = (entry / 4, entry % 4);
        table[byte][bucket] = THRESHOLDS[byte >> (2 * bucket) & 3];
        entry += 1;
    }
    table
};
pub(super) const MAX_COLUMNS: usize = 32;
/// The columns that a kernel takes at once.
pub(super) const GROUP_COLUMNS: usize = 8;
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
        Self((value ^ value >> 32).wrapping_mul(0xD1B5_4A32_D192_ED03))
    }

    /// Which of 64 slots the equation XORs together, as a bit for each.
    ///
    /// The multiplication matters. If the fingerprint were just an XOR of some of these bits, the
    /// solution for the present keys would satisfy absent keys too.
    #[inline(always)]
    pub fn coefficient(self) -> u64 {
        fold_multiply(self.0, 0xAEF1_7502_108E_F2D9) | 1
    }

    /// What the XOR of those slots must be. The low bits of a product are poorly mixed, so the high
    /// half is folded into them.
    #[inline(always)]
    pub fn fingerprint(self) -> u32 {
        (self.0 ^ self.0 >> 32) as u32
    }
}

/// Consecutive blocks of the filter. The first layer is offered every key, and each later one the
/// keys that the layer before it bumped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layer {
    pub first_block: usize,
    pub first_bucket: usize,
    pub slots: usize,
}

impl Layer {
    /// The layer of `blocks` that follows `before`.
    #[inline]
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

    /// The filter's block that holds `position`.
    #[inline(always)]
    pub fn block(self, position: usize) -> usize {
        self.first_block + position / BLOCK_SLOTS
    }

    /// Whether the layer bumped the keys at `position`. `codes_at` gives a byte of the thresholds'
    /// codes.
    #[inline(always)]
    pub fn bumps<E>(
        self,
        position: usize,
        codes_at: impl FnOnce(usize) -> Result<u8, E>,
    ) -> Result<bool, E> {
        let bucket = self.first_bucket + position / BUCKET_SLOTS;
        let thresholds = &THRESHOLDS_BY_BYTE[usize::from(codes_at(bucket / 4)?)];
        Ok(((position % BUCKET_SLOTS) as u8) < thresholds[bucket % 4])
    }
}

/// A filter's dimensions.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// A copy of `layers[0].slots`. Most queries end in that layer, and so never read `layers`.
    first_slots: usize,
    /// The offset of the thresholds' codes.
    pub codes_at: usize,
    /// The offset of the blocks.
    pub blocks_at: usize,
    /// Full-width block `n` lies `n` block sizes after this offset. Narrow blocks take less room,
    /// so it can be negative, and is computed with wrapping arithmetic.
    wide_origin: usize,
    pub(super) narrow_blocks: usize,
    pub(super) columns: usize,
    pub(super) layers: Arc<[Layer]>,
}

/// Where the four blocks of a key's equation lie in the filter's bytes.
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
            // Block numbers must fit 32 bits, and offsets a `usize`.
            let room =
                (usize::MAX / 128).min(u32::MAX as usize) - Layer::after(&layers, 0).first_block;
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

    /// The number of blocks in which an equation can start.
    pub(super) fn blocks(&self) -> usize {
        self.layers[self.layers.len() - 1].end_block()
    }

    pub fn size_bytes(&self) -> usize {
        self.window(self.blocks() + REACH_BLOCKS).offset + PADDING_BYTES
    }

    /// Finds the first block of a hash's equation, and its key there. `codes_at` gives a byte of
    /// the thresholds' codes. `None` means that every layer bumped the key, so it is absent.
    #[inline(always)]
    pub fn locate<E>(
        &self,
        hash: u64,
        mut codes_at: impl FnMut(usize) -> Result<u8, E>,
    ) -> Result<Option<(usize, Key)>, E> {
        let (first, key) = (self.first_layer(), Key::mix(hash));
        let position = first.position(key);
        if !first.bumps(position, &mut codes_at)? {
            return Ok(Some((first.block(position), key)));
        }
        std::hint::cold_path();
        self.locate_bumped(key, codes_at)
    }

    #[inline(always)]
    pub(super) fn first_layer(&self) -> Layer {
        Layer { first_block: 0, first_bucket: 0, slots: self.first_slots }
    }

    /// [`locate`](Self::locate) for a key that the first layer bumped.
    #[inline(always)]
    pub(super) fn locate_bumped<E>(
        &self,
        mut key: Key,
        mut codes_at: impl FnMut(usize) -> Result<u8, E>,
    ) -> Result<Option<(usize, Key)>, E> {
        for layer in &self.layers[1..] {
            key = Key::mix(key.0);
            let position = layer.position(key);
            if !layer.bumps(position, &mut codes_at)? {
                return Ok(Some((layer.block(position), key)));
            }
        }
        Ok(None)
    }

    /// The blocks of an equation that starts in `block`.
    #[inline(always)]
    pub fn window(&self, block: usize) -> Window {
        let (narrow_origin, wide_origin) = (self.blocks_at, self.wide_origin);
        let narrow = block < self.narrow_blocks;
        let columns = self.columns - usize::from(narrow);
        let origin = std::hint::select_unpredictable(narrow, narrow_origin, wide_origin);
        Window { offset: origin.wrapping_add(block * 2 * columns), columns }
    }
}

impl Window {
    /// The bytes of the four blocks.
    #[inline(always)]
    pub fn len(self) -> usize {
        (REACH_BLOCKS + 1) * 2 * self.columns
    }

    /// The window of the columns from `first` on. `columns` stays as it is, because it also gives
    /// the distance from one block to the next.
    #[inline(always)]
    fn skip(self, first: usize) -> Self {
        Self { offset: self.offset + 2 * first, ..self }
    }

    /// Starts loading the window from `bytes`.
    #[inline(always)]
    pub fn prefetch(self, bytes: &[u8]) {
        self.prefetch_group(bytes);
        if self.columns > GROUP_COLUMNS {
            self.prefetch_many_groups(bytes);
        }
    }

    /// [`prefetch`](Self::prefetch) for up to eight columns, which take at most 64 bytes.
    #[inline(always)]
    pub(super) fn prefetch_group(self, bytes: &[u8]) {
        let start = bytes.as_ptr().wrapping_add(self.offset);
        prefetch(start);
        prefetch(start.wrapping_add(63));
    }

    #[inline(never)]
    fn prefetch_many_groups(self, bytes: &[u8]) {
        for at in (64..self.len()).step_by(64).chain([self.len() - 1]) {
            prefetch(bytes.as_ptr().wrapping_add(self.offset + at));
        }
    }

    /// Whether the key's equation holds in `bytes`, which go on for 16 bytes past the window.
    #[inline(always)]
    pub fn satisfies(self, kernel: Kernel, bytes: &[u8], key: Key) -> bool {
        if self.columns > GROUP_COLUMNS {
            return self.many_groups_satisfy(kernel, bytes, key);
        }
        self.group_satisfies(kernel, bytes, key)
    }

    /// [`satisfies`](Self::satisfies) for up to eight columns.
    #[inline(always)]
    pub(super) fn group_satisfies(self, kernel: Kernel, bytes: &[u8], key: Key) -> bool {
        let mismatches = self.sums(kernel, bytes, key) ^ key.fingerprint();
        mismatches.trailing_zeros() as usize >= self.columns
    }

    #[inline(never)]
    fn many_groups_satisfy(self, kernel: Kernel, bytes: &[u8], key: Key) -> bool {
        (0..self.columns).step_by(GROUP_COLUMNS).all(|first| {
            let mismatches = self.skip(first).sums(kernel, bytes, key) ^ key.fingerprint() >> first;
            mismatches.trailing_zeros() as usize >= (self.columns - first).min(GROUP_COLUMNS)
        })
    }

    /// The XOR of the slots that the key picks, for the first eight columns.
    #[inline(always)]
    fn sums(self, kernel: Kernel, bytes: &[u8], key: Key) -> u32 {
        // The cast shows the compiler that nothing overflows, so one bounds check covers all four.
        let stride = 2 * usize::from(self.columns as u8);
        let bytes = &bytes[self.offset..][..REACH_BLOCKS * stride + PADDING_BYTES];
        let block = |index: usize| bytes[index * stride..].first_chunk().expect("just sliced");
        kernel.parities([block(0), block(1), block(2), block(3)], key.coefficient())
    }
}
