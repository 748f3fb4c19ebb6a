//! From a key to its slot, exactly as Redis Cluster does it: CRC-16/XMODEM of the key's hash tag,
//! or of the whole key if it has none.

use crc::{CRC_16_XMODEM, Crc, Table};
use memchr::memchr;

/// The number of slots in Redis Cluster, and in the default scheme.
pub const SLOT_COUNT: usize = 16384;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// The key's slot, from 0 to 16383: what `CLUSTER KEYSLOT` answers.
///
/// ```
/// assert_eq!(skipstone_shard::slot("user:101"), 13437);
/// ```
#[inline]
pub fn slot(key: impl AsRef<[u8]>) -> u16 {
    slot_among(hashed_part(key.as_ref()), SLOT_COUNT)
}

/// The bytes between the key's first `{` and the next `}`, unless there are none.
///
/// Only the first `{` counts, so a prefix that has a tag shares it with every key that it starts.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr(b'{', key)? + 1..];
    let tag = &rest[..memchr(b'}', rest)?];
    (!tag.is_empty()).then_some(tag)
}

/// The part of a key that decides where it goes, in the schemes that honour tags.
#[inline]
pub(crate) fn hashed_part(key: &[u8]) -> &[u8] {
    if is_short_and_plain(key) { key } else { hash_tag(key).unwrap_or(key) }
}

/// Whether the key has 8 to 32 bytes and no `{`. Most keys are like that, and for them a few
/// overlapping vector compares cost far less than a call to `memchr`.
#[inline]
fn is_short_and_plain(key: &[u8]) -> bool {
    fn ends_are_plain<const N: usize>(key: &[u8]) -> bool {
        let (Some(first), Some(last)) = (key.first_chunk::<N>(), key.last_chunk::<N>()) else {
            return false;
        };
        (0..N).fold(true, |plain, i| plain & (first[i] != b'{') & (last[i] != b'{'))
    }
    match key.len() {
        ..16 => ends_are_plain::<8>(key),
        16..=32 => ends_are_plain::<16>(key),
        _ => false,
    }
}

/// The slot of a [`hashed_part`] when there are `slot_count` slots.
#[inline]
pub(crate) fn slot_among(part: &[u8], slot_count: usize) -> u16 {
    (u32::from(crc16(part)) % slot_count as u32) as u16
}

/// The library takes whole 16-byte blocks quickly, but each odd byte waits for the one before it.
/// This CRC starts from zero, so odd bytes taken first can all be looked up at once: table i holds
/// the CRC of a byte followed by i zeros.
#[inline]
fn crc16(bytes: &[u8]) -> u16 {
    let (odd, blocks) = bytes.split_at(bytes.len() % 16);
    let lookups = odd.iter().rev().zip(CRC16.table());
    let crc = lookups.fold(0, |crc, (&byte, table)| crc ^ table[usize::from(byte)]);
    if blocks.is_empty() {
        return crc;
    }
    let mut digest = CRC16.digest_with_initial(crc);
    digest.update(blocks);
    digest.finalize()
}
