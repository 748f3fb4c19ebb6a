//! What a build is asked for, and the number and size of shards that follow from it.

use std::path::PathBuf;

use skipstone_filter::{Kind, Target};

use crate::{Error, Route};

/// The most shards that a filter can have.
pub const MAX_SHARDS: usize = 4096;
/// The most metadata that a filter can hold.
pub const MAX_METADATA_BYTES: usize = 1024;

/// Bounds the memory of a build, which holds the hashes of one shard.
const SHARD_ITEMS: f64 = 8e6;
/// A server stalls for as long as it takes to move a shard to another.
const SHARD_BITS: f64 = 8.0 * (16 << 20) as f64;
/// What a scaling filter spends, at most, to leave half its rate for growth.
const SCALING_BITS_PER_ITEM: f64 = 3.0;

/// The filter to build. The default is a Bloom filter at 1%, sized for the items that it is given.
#[derive(Clone, Debug)]
pub struct Spec {
    /// Bloom takes more items later, and Ribbon is smaller.
    pub kind: Kind,
    /// The share of absent items that may get a "maybe".
    pub rate: f64,
    /// How items are spread over the shards.
    pub route: Route,
    /// How many items a Bloom filter has room for in all, if more than it is built with.
    pub capacity: Option<u64>,
    /// The number of shards. By default each has at most 8 million items and 16 MiB.
    pub shards: Option<usize>,
    /// A few bytes of the user's own, to keep with the filter.
    pub metadata: Vec<u8>,
    /// Where temporary files go. By default that is beside a filter file, whose file system it must
    /// share, and otherwise the system's temporary folder.
    pub scratch_dir: Option<PathBuf>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            kind: Kind::Bloom,
            rate: 0.01,
            route: Route::Hash,
            capacity: None,
            shards: None,
            metadata: Vec::new(),
            scratch_dir: None,
        }
    }
}

impl Spec {
    /// Checks that the fields are in range and agree, as every builder does first.
    pub fn validate(&self) -> Result<(), Error> {
        Target::Rate(self.rate).validate()?;
        let fault = match (self.shards, self.capacity) {
            _ if self.metadata.len() > MAX_METADATA_BYTES => {
                format!("a filter's metadata has at most {MAX_METADATA_BYTES} bytes")
            }
            (Some(shards), _) if !(1..=MAX_SHARDS).contains(&shards) => {
                format!("a filter has from 1 to {MAX_SHARDS} shards, not {shards}")
            }
            (_, Some(_)) if self.kind == Kind::Ribbon => {
                "a Ribbon filter takes no keys later, so it has no capacity to set".to_owned()
            }
            _ => {
                return Ok(self.kind.bytes_for(self.capacity.unwrap_or(0), self.rate).map(drop)?);
            }
        };
        Err(Error::Invalid(fault))
    }

    /// The number of shards for `items`: as asked, or else as needed but no fewer than `least`.
    pub fn shard_count(&self, items: u64, least: usize) -> Result<usize, Error> {
        let bits_per_item = self.kind.bits_per_key_for(self.rate)? + SCALING_BITS_PER_ITEM;
        let items = items.max(self.capacity.unwrap_or(0)) as f64;
        let needed = (items / SHARD_ITEMS.min(SHARD_BITS / bits_per_item)).ceil() as usize;
        Ok(self.shards.unwrap_or(needed.max(least).clamp(1, MAX_SHARDS)))
    }

    /// The capacity of a Bloom shard, one of `shards`, that is built with `items`.
    pub fn shard_capacity(&self, items: usize, shards: usize) -> u64 {
        let share = self.capacity.unwrap_or(0) as f64 / shards as f64;
        // Chance gives some shards more than their share, but hardly by five standard deviations.
        let luck = 5.0 * (share * (1.0 - 1.0 / shards as f64)).sqrt();
        ((share + luck).ceil() as u64).max(items as u64).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_shards_stay_small_enough_to_move() {
        for rate in [0.1, 0.01, 1e-4, 1e-6] {
            let spec = Spec { rate, capacity: Some(10_000_000_000), ..Spec::default() };
            let shards = spec.shard_count(0, 1).unwrap();
            let bytes = Kind::Bloom.bytes_for(spec.shard_capacity(0, shards), rate / 2.0).unwrap();
            assert!((4 << 20..=16 << 20).contains(&bytes), "{bytes} bytes at {rate}");
        }
        assert_eq!(
            [0, 1, 24].map(|least| Spec::default().shard_count(0, least).unwrap()),
            [1, 1, 24]
        );
    }
}
