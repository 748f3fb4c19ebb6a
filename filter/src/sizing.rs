//! Sizing on paper: of keys, memory and false-positive rate, any two give the third.
//!
//! Sizes are those of `size_bytes`, header included. A Ribbon's exact size depends on its keys, by
//! about a hundred bytes or a tenth of a percent.

use crate::target::{MAX_BITS_PER_KEY, MIN_BYTES, check_size, least};
use crate::{Error, Kind, Target, bloom, ribbon};

/// Bits per key are searched for in steps of one over this.
const STEPS_PER_BIT: f64 = 65_536.0;

impl Kind {
    /// The false-positive rate of a large filter of this kind. It is 1 for no bits at all.
    pub fn rate_at(self, bits_per_key: f64) -> f64 {
        match self {
            _ if bits_per_key.is_nan() || bits_per_key <= 0.0 => 1.0,
            Self::Bloom => bloom::rate_at(bits_per_key.min(MAX_BITS_PER_KEY)),
            Self::Ribbon => ribbon::rate_at(bits_per_key),
        }
    }

    /// The bits per key with which a large filter reaches `rate`: the inverse of
    /// [`rate_at`](Self::rate_at).
    pub fn bits_per_key_for(self, rate: f64) -> Result<f64, Error> {
        Target::Rate(rate).validate()?;
        let steps = least(1, |steps| self.rate_at(steps as f64 / STEPS_PER_BIT) <= rate);
        Ok(steps as f64 / STEPS_PER_BIT)
    }

    /// The memory that `keys` take at `rate`.
    ///
    /// ```
    /// use skipstone_filter::Kind;
    ///
    /// assert_eq!(Kind::Ribbon.bytes_for(1_000_000, 0.01)? / 10_000, 84);
    /// assert_eq!(Kind::Bloom.bytes_for(1_000_000, 0.01)? / 10_000, 124);
    /// # Ok::<(), skipstone_filter::Error>(())
    /// ```
    pub fn bytes_for(self, keys: u64, rate: f64) -> Result<usize, Error> {
        Target::Rate(rate).validate()?;
        match self {
            Self::Bloom => Ok(bloom::Layout::for_target(keys, Target::Rate(rate))?.size_bytes()),
            Self::Ribbon => {
                let bytes = ribbon::bytes_at(keys, self.bits_per_key_for(rate)?);
                check_size(bytes.max(MIN_BYTES as u64))
            }
        }
    }

    /// The rate that `keys` get in `bytes`.
    pub fn rate_for(self, keys: u64, bytes: usize) -> Result<f64, Error> {
        Target::Bytes(bytes).validate()?;
        Ok(match self {
            _ if keys == 0 => 0.0,
            Self::Bloom => bloom::Layout::for_target(keys, Target::Bytes(bytes))?.rate(keys),
            Self::Ribbon => {
                let too_many =
                    |steps| ribbon::bytes_at(keys, steps as f64 / STEPS_PER_BIT) > bytes as u64;
                self.rate_at((least(1, too_many) - 1) as f64 / STEPS_PER_BIT)
            }
        })
    }

    /// The most keys that fit in `bytes` at `rate`.
    pub fn keys_for(self, bytes: usize, rate: f64) -> Result<u64, Error> {
        Target::Bytes(bytes).validate()?;
        Target::Rate(rate).validate()?;
        Ok(least(1, |keys| !self.rate_for(keys, bytes).is_ok_and(|reached| reached <= rate)) - 1)
    }
}
