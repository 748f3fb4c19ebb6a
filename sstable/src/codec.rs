//! The integers, byte strings and checksum that all of Skipstone's files are made of.

pub use crate::compression::{get_compression, put_compression};
pub use crate::filters::{get_prefix_rule, put_prefix_rule};

/// The low 32 bits of XXH3. The seed says where the bytes belong, so misplaced bytes fail too.
#[inline]
pub fn checksum(seed: u64, bytes: &[u8]) -> u32 {
    // A fuzzer cannot guess checksums, and would test nothing behind them.
    if cfg!(fuzzing) {
        return 0;
    }
    // Both give the same sum. One is faster on short inputs, and the other has AVX2 for long ones.
    if bytes.len() <= 240 {
        xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed) as u32
    } else {
        twox_hash::XxHash3_64::oneshot_with_seed(seed, bytes) as u32
    }
}

/// Flips each bit of the first `len` of `bytes` in turn, until they pass `is_whole`. It leaves that bit
/// flipped, and returns its byte's position.
///
/// Each try is one more chance in 2³² that wrong bytes pass, so the result is weaker than a checksum.
pub fn undo_bit_flip(
    bytes: &mut [u8],
    len: usize,
    is_whole: impl Fn(&[u8]) -> bool,
) -> Option<usize> {
    for bit in 0..8 * len.min(bytes.len()) {
        bytes[bit / 8] ^= 1 << (bit % 8);
        if is_whole(bytes) {
            return Some(bit / 8);
        }
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
    None
}

/// Appends an integer in LEB128: seven bits a byte, lowest first.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut n: u64) {
    while n >= 0x80 {
        out.push(n as u8 | 0x80);
        n >>= 7;
    }
    out.push(n as u8);
}

/// Appends a byte string behind its length.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Appends a count, and then each of `items`.
pub fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    put_varint(out, items.len() as u64);
    items.iter().for_each(|item| put(out, item));
}

/// Takes values off the front of a slice. Each call gives `None` if the input ends too soon.
#[derive(Clone, Debug)]
pub struct Decoder<'a> {
    rest: &'a [u8],
}

impl<'a> Decoder<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What has not been taken yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    /// One byte.
    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    /// Two bytes, little-endian.
    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    /// Four bytes, little-endian.
    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// Eight bytes, little-endian.
    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Sixteen bytes, little-endian.
    pub fn u128(&mut self) -> Option<u128> {
        self.array().map(u128::from_le_bytes)
    }

    /// What [`put_varint`] wrote.
    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        let first = self.u8()?;
        if first < 0x80 {
            return Some(first.into());
        }
        let (n, len) = long_varint(first, self.rest)?;
        self.take(len).map(|_| n)
    }

    /// What [`put_bytes`] wrote.
    #[inline(always)]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.varint()?;
        self.take(len.try_into().ok()?)
    }

    /// A count, then that many items. Memory grows with the items found, whatever the count says.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.varint()?;
        (0..count).map(|_| item(self)).collect()
    }

    /// A list of no item or one. The outer `None` means that it does not decode.
    pub fn optional<T>(&mut self, item: impl FnMut(&mut Self) -> Option<T>) -> Option<Option<T>> {
        self.list(item).filter(|items| items.len() <= 1).map(|mut items| items.pop())
    }
}

/// The varint that begins with `first`, and how many bytes of `rest` it takes.
fn long_varint(first: u8, rest: &[u8]) -> Option<(u64, usize)> {
    let mut n = u64::from(first & 0x7f);
    for (len, &byte) in (1..10).zip(rest) {
        n |= u64::from(byte & 0x7f) << (7 * len);
        if byte < 0x80 {
            return Some((n, len));
        }
    }
    None
}
