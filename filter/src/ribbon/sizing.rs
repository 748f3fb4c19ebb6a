//! How many columns a banded Ribbon gets, and the false-positive rate that follows.
//!
//! An absent key passes each column with a chance of one half. Rates between two powers of two come
//! from giving the first blocks one column fewer than the rest.

use super::layout::{BLOCK_SLOTS, BUCKET_SLOTS, Layer, Layout, MAX_COLUMNS, THRESHOLDS};
use crate::{Error, Target};

/// What a large filter spends on each key: slots, the empty ones included, and bits of thresholds.
const SLOTS_PER_KEY: f64 = 1.001;
const THRESHOLD_BITS_PER_KEY: f64 = SLOTS_PER_KEY * 2.0 / BUCKET_SLOTS as f64;

/// The false-positive rate of a large filter with this many bits a key.
pub(crate) fn rate_at(bits_per_key: f64) -> f64 {
    let columns = (bits_per_key - THRESHOLD_BITS_PER_KEY) / SLOTS_PER_KEY;
    let columns = columns.clamp(0.0, MAX_COLUMNS as f64);
    let narrow_share = columns.ceil() - columns;
    rate_of(columns.ceil() as usize) * (1.0 + narrow_share)
}

/// The size to expect of a filter. Beyond the bits for its keys, it has a header and padding, and
/// about 56 slots that are empty or stored twice.
pub(crate) fn bytes_at(keys: u64, bits_per_key: f64) -> u64 {
    (64.0 + (keys as f64 + 56.0) * bits_per_key / 8.0).ceil() as u64
}

fn rate_of(columns: usize) -> f64 {
    1.0 / (1_u64 << columns) as f64
}

/// The layout of banded `layers` that meets a valid `target`, and its rate.
pub(super) fn fit(layers: &[Layer], codes: &[u8], target: Target) -> Result<(Layout, f64), Error> {
    let layout = match target {
        Target::Rate(rate) => for_rate(layers, codes, rate),
        Target::BitsPerKey(bits) => for_rate(layers, codes, rate_at(bits)),
        Target::Bytes(bytes) => for_bytes(layers, bytes)?,
    };
    let narrow_share: f64 = shares(layers, codes).take(layout.narrow_blocks).sum();
    let rate = rate_of(layout.columns) * (1.0 + narrow_share);
    Ok((layout, rate.min(1.0)))
}

/// The fewest columns, and then the most narrow blocks, that keep the filter within `rate`.
fn for_rate(layers: &[Layer], codes: &[u8], rate: f64) -> Layout {
    let columns = (1..MAX_COLUMNS).find(|&columns| rate_of(columns) <= rate).unwrap_or(MAX_COLUMNS);
    let mut narrow_share = 0.0;
    let affordable = shares(layers, codes).take_while(|share| {
        narrow_share += share;
        rate_of(columns) * (1.0 + narrow_share) <= rate
    });
    let wide = Layout::new(layers, columns, 0);
    let mixed = Layout::new(layers, columns, affordable.count().min(wide.blocks() - 1));
    // With any narrow blocks, three blocks are stored twice, which can cost more than is saved.
    if mixed.size_bytes() < wide.size_bytes() { mixed } else { wide }
}

/// The most columns, and then the fewest narrow blocks, that keep the filter within `bytes`.
fn for_bytes(layers: &[Layer], bytes: usize) -> Result<Layout, Error> {
    let mut least_bytes = 0;
    for columns in (1..=MAX_COLUMNS).rev() {
        let wide = Layout::new(layers, columns, 0);
        if wide.size_bytes() <= bytes {
            return Ok(wide);
        }
        // Each narrow block after the first saves one word.
        let excess = Layout::new(layers, columns, 1).size_bytes().saturating_sub(bytes);
        let narrow_blocks = 1 + excess.div_ceil(2);
        if narrow_blocks < wide.blocks() {
            return Ok(Layout::new(layers, columns, narrow_blocks));
        }
        least_bytes = wide.size_bytes();
    }
    Err(Error::Invalid(format!(
        "{bytes} bytes cannot hold a Ribbon of these keys: one bit for each takes {least_bytes}"
    )))
}

/// For each block, the share of all hashes whose equation starts there.
fn shares<'a>(layers: &'a [Layer], codes: &'a [u8]) -> impl Iterator<Item = f64> + 'a {
    // The share of all hashes that every layer so far has bumped.
    let mut arriving = 1.0;
    layers.iter().flat_map(move |layer| {
        let kept = (0..layer.slots).step_by(BLOCK_SLOTS).map(move |position| {
            let code = codes[layer.first_bucket + position / BUCKET_SLOTS];
            let end = position % BUCKET_SLOTS + BLOCK_SLOTS;
            end.saturating_sub(THRESHOLDS[usize::from(code)].into()).min(BLOCK_SLOTS)
        });
        let per_position = arriving / layer.slots as f64;
        arriving = per_position * (layer.slots - kept.clone().sum::<usize>()) as f64;
        kept.map(move |positions| per_position * positions as f64)
    })
}
