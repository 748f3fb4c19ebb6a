//! Compressed blocks, and the cache that spares a lookup from decompressing one again.
//!
//! ```text
//! checksum (4) | block length (varint) | frame length (varint) | zstd frame | zeros
//! ```

use std::io;

use bytes::Bytes;

use crate::block::ALIGN;
use crate::codec::{Decoder, checksum, put_bytes, put_varint};

/// A zstd frame never grows by more than this, so a longer claim is not worth allocating for.
const MAX_RATIO: usize = 1 << 15;

/// How a table stores its data blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As they are. A lookup reads only its entry, straight from the page cache.
    #[default]
    None,
    /// Each block as one zstd frame. Needs the `zstd` feature.
    Zstd,
}

impl Compression {
    /// Whether this build can read and write it.
    pub fn is_available(self) -> bool {
        self == Self::None || cfg!(feature = "zstd")
    }
}

/// Appends the number that stands for `compression`.
pub fn put_compression(out: &mut Vec<u8>, compression: Compression) {
    out.push(compression as u8);
}

/// What [`put_compression`] wrote.
pub fn get_compression(input: &mut Decoder) -> Option<Compression> {
    [Compression::None, Compression::Zstd].get(usize::from(input.u8()?)).copied()
}

impl std::fmt::Display for Compression {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Zstd => "zstd",
        })
    }
}

/// The stored form of `block`, padded to the blocks' alignment.
pub(crate) fn compress(block: &[u8], seed: u64) -> io::Result<Vec<u8>> {
    let mut stored = vec![0; 4];
    put_varint(&mut stored, block.len() as u64);
    put_bytes(&mut stored, &zstd_frame::compress(block)?);
    stored.resize(stored.len().next_multiple_of(ALIGN), 0);
    let sum = checksum(seed, &stored[4..]);
    stored[..4].copy_from_slice(&sum.to_le_bytes());
    Ok(stored)
}

/// The length of the compressed block that `bytes` start with, if one does and passes its checksum.
pub(crate) fn checked_len(bytes: &[u8], seed: u64) -> Option<usize> {
    const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    let mut input = Decoder::new(bytes);
    let (sum, _) = (input.u32()?, input.varint()?);
    input.bytes().filter(|frame| frame.starts_with(&ZSTD_MAGIC))?;
    let len = (bytes.len() - input.rest().len()).next_multiple_of(ALIGN);
    (sum == checksum(seed, bytes.get(4..len)?)).then_some(len)
}

/// The reverse of [`compress`], or `None` if `stored` is damaged.
pub(crate) fn decompress(stored: &[u8], seed: u64) -> Option<Bytes> {
    let mut input = Decoder::new(stored);
    if input.u32()? != checksum(seed, input.rest()) {
        return None;
    }
    let (len, frame) = (usize::try_from(input.varint()?).ok()?, input.bytes()?);
    if len > frame.len().saturating_mul(MAX_RATIO) {
        return None;
    }
    zstd_frame::decompress(frame, len).ok().filter(|block| block.len() == len).map(Bytes::from)
}

#[cfg(feature = "zstd")]
mod zstd_frame {
    use std::cell::RefCell;
    use std::io;

    use zstd::bulk::{Compressor, Decompressor};

    /// On blocks this small, higher levels cost time and save next to nothing.
    const LEVEL: i32 = 1;

    // Making a context costs more than using it on one block.
    thread_local! {
        static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }

    pub fn compress(block: &[u8]) -> io::Result<Vec<u8>> {
        COMPRESSOR.with_borrow_mut(|context| {
            context.set_compression_level(LEVEL)?;
            context.compress(block)
        })
    }

    pub fn decompress(frame: &[u8], len: usize) -> io::Result<Vec<u8>> {
        DECOMPRESSOR.with_borrow_mut(|context| context.decompress(frame, len))
    }
}

#[cfg(not(feature = "zstd"))]
mod zstd_frame {
    use std::io;

    pub fn compress(_: &[u8]) -> io::Result<Vec<u8>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "built without the zstd feature"))
    }

    pub fn decompress(frame: &[u8], _: usize) -> io::Result<Vec<u8>> {
        compress(frame)
    }
}

/// Decompressed blocks, shared by any number of tables. Uncompressed tables never use it: the
/// operating system's page cache already holds their blocks.
pub struct BlockCache(quick_cache::sync::Cache<(u64, u64), Bytes, BlockWeight>);

#[derive(Clone)]
struct BlockWeight;

impl quick_cache::Weighter<(u64, u64), Bytes> for BlockWeight {
    fn weight(&self, _: &(u64, u64), block: &Bytes) -> u64 {
        const BOOKKEEPING_BYTES: u64 = 160;
        block.len() as u64 + BOOKKEEPING_BYTES
    }
}

impl BlockCache {
    /// An empty cache that will hold up to `capacity_bytes`.
    pub fn new(capacity_bytes: usize) -> Self {
        let blocks = capacity_bytes / 4096 + 1;
        Self(quick_cache::sync::Cache::with_weighter(blocks, capacity_bytes as u64, BlockWeight))
    }

    /// Changes the capacity, evicting blocks if need be.
    pub fn set_capacity(&self, capacity_bytes: usize) {
        self.0.set_capacity(capacity_bytes as u64);
    }

    /// The memory that the cached blocks take.
    pub fn used_bytes(&self) -> usize {
        self.0.weight() as usize
    }

    /// How much of the capacity is unused.
    pub fn spare_bytes(&self) -> usize {
        self.0.capacity().saturating_sub(self.0.weight()) as usize
    }

    pub(crate) fn get(&self, table_id: u64, offset: u64) -> Option<Bytes> {
        self.0.get(&(table_id, offset))
    }

    pub(crate) fn insert(&self, table_id: u64, offset: u64, block: Bytes) {
        self.0.insert((table_id, offset), block);
    }
}
