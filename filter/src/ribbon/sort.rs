//! A radix sort for hashes, which takes linear time when they are evenly spread.
//!
//! The leading bits divide the values into parts that fit in the cache. The next bits divide a part
//! into bins of a value or two, and an insertion sort finishes it. A part with a crowded bin gets a
//! comparison sort instead.

use super::parallel;
use crate::Error;
use crate::memory::Buffer;

/// A part of this many values is sorted within the first-level cache.
const PART_VALUES: usize = 2048;
/// Scattering to more places than this at once thrashes the cache.
const MAX_PART_BITS: u32 = 12;
/// The most values in a bin that are left to insertion sort, whose time is quadratic.
const MAX_BIN_VALUES: u32 = 32;

/// Sorts `values` and drops repeats, with 8 bytes of scratch memory a value.
pub(super) fn sort_distinct(values: &mut Vec<u64>, threads: usize) -> Result<(), Error> {
    if u32::try_from(values.len()).is_err() {
        let (most, given) = (u32::MAX, values.len());
        return Err(Error::Invalid(format!("a Ribbon takes at most {most} keys, not {given}")));
    }
    let mut scratch = Buffer::try_zeroed(size_of_val(&values[..]))?;
    let scratch: &mut [u64] = bytemuck::cast_slice_mut(&mut scratch);
    let part_bits = (values.len() / PART_VALUES).max(2).ilog2().min(MAX_PART_BITS);
    let part_of = |value: u64| (value >> (64 - part_bits)) as usize;

    let mut ends = vec![0_u32; 1 << part_bits];
    values.iter().for_each(|&value| ends[part_of(value)] += 1);
    let lengths: Vec<usize> = ends.iter().map(|&count| count as usize).collect();
    scatter(values, scratch, &mut ends, part_of);

    let (mut from, mut to) = (&*scratch, &mut values[..]);
    let split = |len| from.split_off(..len).zip(to.split_off_mut(..len));
    let parts = lengths.into_iter().filter_map(split).collect();
    parallel::for_each(threads, parts, |(from, to)| sort_part(from, to, part_bits));
    values.dedup();
    Ok(())
}

/// Sorts `from`, whose values share their first `shared_bits`, into `to`.
fn sort_part(from: &[u64], to: &mut [u64], shared_bits: u32) {
    // One or two bins a value leave few neighbours out of order.
    let bin_bits = from.len().clamp(1, 1 << 20).ilog2() + 1;
    let bin_of = |value: u64| (value << shared_bits >> (64 - bin_bits)) as usize;
    let mut counts = vec![0_u32; 1 << bin_bits];
    from.iter().for_each(|&value| counts[bin_of(value)] += 1);
    if counts.iter().fold(0, |most, &count| count.max(most)) > MAX_BIN_VALUES {
        to.copy_from_slice(from);
        return to.sort_unstable();
    }
    scatter(from, to, &mut counts, bin_of);
    for unsorted in 1..to.len() {
        let (value, mut at) = (to[unsorted], unsorted);
        while at > 0 && to[at - 1] > value {
            to[at] = to[at - 1];
            at -= 1;
        }
        to[at] = value;
    }
}

/// A counting sort: copies `from` to `to` in the order of their groups. `counts` must hold the size
/// of each group, and is overwritten.
fn scatter(from: &[u64], to: &mut [u64], counts: &mut [u32], group_of: impl Fn(u64) -> usize) {
    let mut start = 0;
    for count in counts.iter_mut() {
        start += std::mem::replace(count, start);
    }
    for &value in from {
        let next = &mut counts[group_of(value)];
        to[*next as usize] = value;
        *next += 1;
    }
}
