//! The key hash, and the arithmetic that spreads it over a filter. All of it is part of the format.

/// The 64-bit hash by which every filter knows a key: XXH3 with no seed, the same on every CPU.
///
/// Hash a key once to ask many filters with `contains_hash`.
#[inline]
pub fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

/// The hash of each key, in order.
pub(crate) fn hash_each(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> impl Iterator<Item = u64> {
    keys.into_iter().map(|key| hash(key.as_ref()))
}

/// Folds the halves of a 128-bit product together, so that every bit depends on all of `value`.
#[inline(always)]
pub(crate) fn fold_multiply(value: u64, odd: u64) -> u64 {
    let product = u128::from(value) * u128::from(odd);
    product as u64 ^ (product >> 64) as u64
}

/// Maps `value` evenly onto `0..range` by its high bits, keeping order, with no division.
#[inline(always)]
pub(crate) fn scale(value: u64, range: usize) -> usize {
    ((u128::from(value) * range as u128) >> 64) as usize
}
