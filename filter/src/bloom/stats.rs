//! A Bloom filter's fill, false-positive rate and number of keys, estimated from its bits alone. So
//! they hold after any mix of inserts and unions.

use std::array;

use super::layout::{LINE_BITS, SECTOR_BITS};
use super::sizing::collision_rate;
use super::{Bloom, Layout};

/// The share of bits that are set.
pub(super) fn fill(bloom: &Bloom) -> f64 {
    mean_over_lines(bloom, |fills| fills.iter().sum::<f32>() / 8.0)
}

/// The chance that a random key finds all its bits set.
pub(super) fn rate(bloom: &Bloom) -> f64 {
    let Layout { probes, lines_per_key, .. } = bloom.layout();
    let per_line = mean_over_lines(
        bloom,
        #[inline(always)]
        |mut fills| {
            // A key uses `probes` neighbouring sectors, starting at any of the eight. For each
            // start, the chance that all its bits are set is the product of those sectors' fills.
            let mut products = [1.0; 8];
            for _ in 0..probes {
                products = array::from_fn(|start| products[start] * fills[start]);
                fills = array::from_fn(|sector| fills[(sector + 1) % 8]);
            }
            products.iter().sum::<f32>() / 8.0
        },
    );
    (libm::pow(per_line, lines_per_key.into()) + collision_rate(bloom.keys)).min(1.0)
}

/// The number of distinct keys that would give this fill on average.
pub(super) fn keys(bloom: &Bloom) -> u64 {
    let Layout { lines, probes, lines_per_key } = bloom.layout();
    let share_set_by_one = f64::from(probes) / (lines as f64 * LINE_BITS as f64);
    let line_inserts = libm::log1p(-fill(bloom)) / libm::log1p(-share_set_by_one);
    (line_inserts / f64::from(lines_per_key)).round() as u64
}

/// Calls `of_fills` for each line with the share of bits set in each sector, and takes the mean.
fn mean_over_lines(bloom: &Bloom, of_fills: impl Fn([f32; 8]) -> f32) -> f64 {
    bloom.prober.kernel.run(
        #[inline(always)]
        |_| {
            let mut sum = 0.0;
            for line in &bloom.lines()[1..] {
                let sectors = line.as_chunks().0;
                let ones = |sector: usize| u64::from_le_bytes(sectors[sector]).count_ones();
                sum +=
                    f64::from(of_fills(array::from_fn(|at| ones(at) as f32 / SECTOR_BITS as f32)));
            }
            sum / bloom.layout().lines as f64
        },
    )
}
