//! What a filter is asked to achieve, and the limits on asking.

use crate::Error;

/// What to hold fixed when a filter is sized for its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// The share of absent keys that may get a "maybe": from 1e-9 up to, but not including, 1.
    Rate(f64),
    /// Memory per key, above 0 and at most 64. The header and rounding add up to about 150 bytes.
    /// A Ribbon has no use for more than 32.
    BitsPerKey(f64),
    /// The most that the serialised filter may take, header included: from 128 bytes to 1 TiB.
    Bytes(usize),
}

/// A Ribbon's 32 columns reach this, with a margin.
pub(crate) const MIN_RATE: f64 = 1e-9;
pub(crate) const MAX_BITS_PER_KEY: f64 = 64.0;
pub(crate) const MIN_BYTES: usize = 128;
pub(crate) const MAX_BYTES: u64 = if usize::BITS < 64 { 1 << 30 } else { 1 << 40 };

impl Target {
    /// Checks that the target is in range, as every constructor does.
    pub fn validate(self) -> Result<(), Error> {
        match self {
            Self::Rate(rate) if !(MIN_RATE..1.0).contains(&rate) => Err(Error::Invalid(format!(
                "a false-positive rate must be at least {MIN_RATE:e} and below 1, not {rate:?}"
            ))),
            Self::BitsPerKey(bits) if !(bits > 0.0 && bits <= MAX_BITS_PER_KEY) => {
                Err(Error::Invalid(format!(
                    "bits per key must be above 0 and at most {MAX_BITS_PER_KEY}, not {bits:?}"
                )))
            }
            Self::Bytes(bytes) if bytes < MIN_BYTES => Err(Error::Invalid(format!(
                "a filter needs at least {MIN_BYTES} bytes, not {bytes}"
            ))),
            Self::Bytes(bytes) => check_size(bytes as u64).map(drop),
            _ => Ok(()),
        }
    }
}

/// The least number from `from` on that is `enough`, given that all greater ones are too.
pub(crate) fn least(from: u64, enough: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (from, from);
    while high < u64::MAX && !enough(high) {
        (low, high) = (high + 1, high.saturating_mul(2).max(1));
    }
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if enough(middle) { (low, middle) } else { (middle + 1, high) };
    }
    high
}

/// Refuses a size that no filter may have.
pub(crate) fn check_size(bytes: u64) -> Result<usize, Error> {
    if bytes > MAX_BYTES {
        return Err(Error::TooLarge { bytes, limit: MAX_BYTES });
    }
    Ok(bytes as usize)
}
