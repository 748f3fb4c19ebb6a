//! How a server's Bloom filter shares its false-positive rate among its sub-filters as it grows.
//!
//! Skipstone's module and RedisBloom give the first sub-filter half the rate that was reserved, and
//! each later one half as much again, so together they stay below it. valkey-bloom gives the first
//! the whole rate, so together they pass it. It alone reports its rates in `BF.INFO`.

use std::collections::HashMap;

use redis::{Value, from_redis_value_ref};
use skipstone_filter::Kind;

/// The reply of `BF.INFO`.
pub(crate) type Figures = HashMap<String, Value>;

pub(crate) struct Growth {
    first_rate: f64,
    /// Each sub-filter has this share of the rate of the last.
    tightening: f64,
    /// And this many times its capacity.
    expansion: u64,
}

impl Growth {
    /// The growth of a filter that was reserved with `rate`, unless its figures say otherwise.
    pub fn of(figures: &Figures, rate: f64) -> Self {
        let figure = |name| from_redis_value_ref::<f64>(figures.get(name)?).ok();
        Self {
            first_rate: figure("Error rate").unwrap_or(rate / 2.0),
            tightening: figure("Tightening ratio").unwrap_or(0.5),
            expansion: figure("Expansion rate").map_or(2, |times| times.max(1.0) as u64),
        }
    }

    /// The rate that the filter nears as it grows without end.
    pub fn highest_rate(&self) -> f64 {
        self.first_rate / (1.0 - self.tightening)
    }

    /// The rate of a filter that started with room for `capacity`, once it has `items`.
    pub fn rate_with(&self, mut capacity: u64, mut items: u64) -> f64 {
        let (mut sum, mut rate) = (0.0, self.first_rate);
        while items > 0 && rate > f64::MIN_POSITIVE {
            let held = items.min(capacity);
            let bits_when_full = Kind::Bloom.bits_per_key_for(rate);
            sum += bits_when_full
                .map_or(rate, |bits| Kind::Bloom.rate_at(bits * capacity as f64 / held as f64));
            items -= held;
            (capacity, rate) = (capacity.saturating_mul(self.expansion), rate * self.tightening);
        }
        sum
    }
}
