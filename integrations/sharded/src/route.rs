//! Which shard holds an item. Programs in other languages follow this rule, so it never changes.
//!
//! An item has a 32-bit position, and the shards cut the positions into equal ranges.

use std::fmt;

use crate::Error;

/// How an item gets its position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Route {
    /// The item's CRC-32. Every language has it, and it is unrelated to the filters' own hash.
    #[default]
    Hash,
    /// The first four bytes of a binary digest, which are its first eight hex digits.
    Prefix,
    /// The first eight digits of a digest that is kept as hex text.
    HexPrefix,
}

impl Route {
    /// The item's position. Fails if a route by prefix finds no digest.
    #[inline]
    pub fn position(self, item: &[u8]) -> Result<u32, Error> {
        let digit = |sum: u32, &byte: &u8| Some(sum << 4 | char::from(byte).to_digit(16)?);
        let (position, start) = match self {
            Self::Hash => return Ok(crc32fast::hash(item)),
            Self::Prefix => (item.first_chunk().copied().map(u32::from_be_bytes), "four bytes"),
            Self::HexPrefix => {
                (item.get(..8).and_then(|head| head.iter().try_fold(0, digit)), "eight hex digits")
            }
        };
        position.ok_or_else(|| {
            Error::Invalid(format!(
                "this filter routes by prefix, so a key must start with {start}"
            ))
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

/// The shard, of `shards`, that holds `position`.
#[inline]
pub fn shard_at(position: u32, shards: usize) -> usize {
    ((u64::from(position) * shards as u64) >> 32) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_fixed() {
        assert_eq!(Route::Hash.position(b"123456789").unwrap(), 0xcbf4_3926);
        assert_eq!(Route::Prefix.position(b"\x86\xf7\xe4\x37\xfa").unwrap(), 0x86f7_e437);
        assert_eq!(Route::HexPrefix.position(b"86F7e437fa").unwrap(), 0x86f7_e437);
        assert_eq!([0, 0x86f7_e437, u32::MAX].map(|at| shard_at(at, 16)), [0, 8, 15]);
    }

    #[test]
    fn a_prefix_route_needs_a_digest() {
        assert!(Route::Prefix.position(b"abc").is_err());
        assert!(Route::HexPrefix.position(b"86f7e43").is_err());
        assert!(Route::HexPrefix.position(b"+6f7e437").is_err());
    }
}
