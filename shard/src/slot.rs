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
    hash_tag(key).unwrap_or(key)
}

/// The slot of a [`hashed_part`] when there are `slot_count` slots.
#[inline]
pub(crate) fn slot_among(part: &[u8], slot_count: usize) -> u16 {
    (u32::from(CRC16.checksum(part)) % slot_count as u32) as u16
}
