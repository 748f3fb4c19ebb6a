//! What a Bloom filter's bits say about it, whatever inserts and unions set them.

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
    let Layout { probes, spread, .. } = bloom.layout();
    let per_line = mean_over_lines(
        bloom,
        #[inline(always)]
        |mut fills| {
            // One product for each sector at which a key's run of sectors can start.
            let mut products = [1.0; 8];
            for _ in 0..probes {
                products = array::from_fn(|start| products[start] * fills[start]);
                fills = array::from_fn(|sector| fills[(sector + 1) % 8]);
            }
            products.iter().sum::<f32>() / 8.0
        },
    );
    (libm::pow(per_line, spread.into()) + collision_rate(bloom.keys)).min(1.0)
}

/// The number of distinct keys that would give this fill on average.
pub(super) fn keys(bloom: &Bloom) -> u64 {
    let Layout { lines, probes, spread } = bloom.layout();
    let set_by_a_visit = f64::from(probes) / (lines as f64 * LINE_BITS as f64);
    let visits = libm::log1p(-fill(bloom)) / libm::log1p(-set_by_a_visit);
    (visits / f64::from(spread)).round() as u64
}

/// The mean of a function of the fills of a line's sectors.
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
