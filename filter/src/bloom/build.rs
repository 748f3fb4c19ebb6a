//! Building a Bloom filter that is sized for the exact number of distinct hashes.
//!
//! Sorting all the hashes to count the distinct ones would cost several times the build. But when a
//! duplicate is inserted, its bits are always set already. So the filter is first built as if there
//! were none, and only the few hashes that found their bits set are checked by sorting. If the true
//! count calls for another size, the filter is built again.

use super::{Bloom, Layout};
use crate::memory::Buffer;
use crate::{Error, Target};

/// Below this many lines, chance can move a filter's real rate by a percent of itself or more.
const FEW_LINES: usize = 640;

/// A filter that meets a valid `target`, with its header written.
pub(super) fn from_hashes(hashes: &[u64], target: Target) -> Result<Bloom, Error> {
    let mut bloom = Bloom::with_capacity(hashes.len() as u64, target)?;
    let maybe_duplicates = select(hashes, &bloom.insert_each(hashes));
    let keys = (hashes.len() - count_duplicates(hashes, &maybe_duplicates)?) as u64;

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
        // A small filter can miss its rate by chance. If so, try again with one more line.
        let missed = matches!(target, Target::Rate(rate) if bloom.expected_rate() > rate);
        if !missed || layout.lines >= FEW_LINES {
            return Ok(bloom);
        }
        layout = Layout::best(keys, layout.lines as u64 + 1)?;
    }
}

impl Bloom {
    /// A copy that shares no bytes with this filter, or [`Error::OutOfMemory`].
    pub(crate) fn try_clone(&self) -> Result<Self, Error> {
        let mut bytes = Buffer::try_zeroed(self.bytes.len())?;
        bytes.copy_from_slice(&self.bytes);
        Ok(Self { bytes, ..*self })
    }
}

fn select(hashes: &[u64], marks: &[bool]) -> Vec<u64> {
    hashes.iter().zip(marks).filter(|&(_, &marked)| marked).map(|(&hash, _)| hash).collect()
}

/// How many of `hashes` equal an earlier one, given a list that includes every duplicate.
fn count_duplicates(hashes: &[u64], maybe_duplicates: &[u64]) -> Result<usize, Error> {
    if maybe_duplicates.is_empty() {
        return Ok(0);
    }
    // A second filter finds every occurrence of those hashes. At 32 bits a key it has almost no
    // false positives, and the sort below discounts any that it has.
    let lines = 16 + maybe_duplicates.len() / 16;
    let mut filter = Bloom::with_layout(Layout { lines, probes: 8, lines_per_key: 1 })?;
    filter.insert_each(maybe_duplicates);
    let mut candidates = select(hashes, &filter.contains_hashes(hashes));
    candidates.sort_unstable();
    Ok(candidates.windows(2).filter(|pair| pair[0] == pair[1]).count())
}
