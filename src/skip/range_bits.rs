//! How many bits per key a new run's range filters get.
//!
//! A scan asks every run, so their false positives add up. As with [point filters](super::policy),
//! a bit is cheapest in a small run. Each bit halves a range filter's rate, so the sum is least when
//! a run of half the size has one bit more.

use super::policy::FilterPlan;

/// Filters are never rebuilt, so the largest run leaves this much for the smaller ones to come.
const RESERVED_BITS: f64 = 0.75;
/// By how much a new run may push the average over its target, when the others have left nothing.
const EXCESS_BITS: f64 = 0.02;
/// The most that a run gets over the average.
const MAX_EXTRA_BITS: f64 = 5.0;
const BITS_RANGE: (f64, f64) = (4.0, 64.0);

/// The bits per key for the run of `partition` that `plan` is for, when all runs together should
/// have about `average_bits`.
pub(crate) fn range_filter_bits(average_bits: f64, plan: &FilterPlan, partition: usize) -> f64 {
    let others = plan.other_runs.get(partition).map_or(&[][..], Vec::as_slice);
    let saved_bits =
        others.iter().map(|run| average_bits * run.range_filters.entries - run.range_filters.bits);
    let sizes = others.iter().map(|run| run.share.entries);
    let reserved = if plan.stays_alone { 0.0 } else { RESERVED_BITS };
    let extra = extra_bits(plan.run_entries.max(1) as f64, sizes, saved_bits.sum(), reserved);
    (average_bits + extra).clamp(BITS_RANGE.0, BITS_RANGE.1)
}

/// How far over the average a run of `entries` goes, beside `others` that are `saved_bits` under it.
fn extra_bits(
    entries: f64,
    others: impl Iterator<Item = f64>,
    saved_bits: f64,
    reserved: f64,
) -> f64 {
    let (total, weighted) = (others.chain([entries]))
        .fold((0.0, 0.0), |(total, sum), size| (total + size, sum + size * size.log2()));
    let ideal = weighted / total - entries.log2() - reserved * entries / total;
    // Half of what was saved is left for the runs that come later.
    let affordable = (saved_bits / 2.0).max(EXCESS_BITS * (total - entries)) / entries;
    ideal.min(affordable).min(MAX_EXTRA_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_written_largest_first_beat_an_even_share_on_no_more_memory() {
        for sizes in [&[8e6, 1e6, 1e6, 1e6][..], &[64e6, 16e6, 4e6, 1e6, 1e6], &[1e8, 1e5, 1e5]] {
            let (mut saved_bits, mut rate) = (0.0, 0.0);
            for (at, &entries) in sizes.iter().enumerate() {
                let others = sizes[..at].iter().copied();
                let extra = extra_bits(entries, others, saved_bits, RESERVED_BITS);
                (saved_bits, rate) = (saved_bits - entries * extra, rate + (-extra).exp2());
            }
            assert!(saved_bits >= 0.0 && rate < 0.75 * sizes.len() as f64, "{rate} for {sizes:?}");
        }
    }
}
