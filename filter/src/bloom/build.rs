//! Building a Bloom filter that is sized for the exact number of distinct hashes.
//!
//! Sorting to count them would cost several times the build. But a repeat always finds its bits set,
//! so the build itself names the few suspects, and only those are sorted.

use super::{Bloom, Layout};
use crate::{Error, Target};

/// Below this many lines, chance can move a filter's real rate by a percent of itself or more.
const FEW_LINES: usize = 640;

/// A sealed filter that meets a valid `target`.
pub(super) fn from_hashes(hashes: &[u64], target: Target) -> Result<Bloom, Error> {
    let mut bloom = Bloom::with_capacity(hashes.len() as u64, target)?;
    let suspects = select(hashes, &bloom.insert_each(hashes));
    let keys = (hashes.len() - count_repeats(hashes, &suspects)?) as u64;

    let mut layout = if keys == hashes.len() as u64 {
        bloom.layout()
    } else {
        Layout::for_target(keys, target)?
    };
    loop {
        if layout != bloom.layout() {
            bloom = Bloom::with_layout(layout)?;
            bloom.insert_each(hashes);
        }
        bloom.keys = keys;
        bloom = bloom.sealed();
        // A small filter that was unlucky gets another line.
        let missed = matches!(target, Target::Rate(rate) if bloom.expected_rate() > rate);
        if !missed || layout.lines >= FEW_LINES {
            return Ok(bloom);
        }
        layout = Layout::best(keys, layout.lines as u64 + 1)?;
    }
}

fn select(hashes: &[u64], marks: &[bool]) -> Vec<u64> {
    hashes.iter().zip(marks).filter(|&(_, &marked)| marked).map(|(&hash, _)| hash).collect()
}

/// How many of `hashes` equal an earlier one, given `suspects` that include all such.
fn count_repeats(hashes: &[u64], suspects: &[u64]) -> Result<usize, Error> {
    if suspects.is_empty() {
        return Ok(0);
    }
    // Roomy enough to pass almost nothing else, yet with one line a key.
    let lines = 16 + suspects.len() / 16;
    let mut sieve = Bloom::with_layout(Layout { lines, probes: 8, spread: 1 })?;
    sieve.insert_each(suspects);
    let mut candidates = select(hashes, &sieve.contains_hashes(hashes));
    candidates.sort_unstable();
    Ok(candidates.windows(2).filter(|pair| pair[0] == pair[1]).count())
}
