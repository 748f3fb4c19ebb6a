//! Sorting and searching keys by their heads.
//!
//! A key's *head* is the eight bytes after the prefix that all keys in question share, held as an
//! integer. Most comparisons end there (see [`skipstone_sstable::key`]).

use std::borrow::Cow;

use skipstone_filter::memory::prefetch;
use skipstone_sstable::key::head;

use crate::keys::common_prefix;

/// Sorts numbered keys, and equal keys by number. `key` gives a number's key.
///
/// It sorts by heads, then each group of equal heads by its next ones, so it rarely looks at a key
/// more than once or twice, however long their shared prefixes are.
pub(crate) fn sort<'a>(numbers: &mut [u32], key: impl Fn(u32) -> &'a [u8]) -> Heads {
    const SMALL_GROUP: usize = 4;
    // Sorts a group by its heads after `skip` bytes, and notes the groups that still tie.
    let split = |group: &mut [(u64, u32)], mut start: usize, skip: usize, tied: &mut Vec<_>| {
        for item in group.iter_mut() {
            item.0 = head(key(item.1), skip);
        }
        group.sort_unstable_by_key(|item| item.0);
        for equal in group.chunk_by(|a, b| a.0 == b.0) {
            if equal.len() > 1 {
                tied.push((start..start + equal.len(), skip + 8));
            }
            start += equal.len();
        }
    };
    let prefix = common_prefix(numbers.iter().map(|&number| key(number))).to_vec();
    let mut items: Vec<(u64, u32)> = numbers.iter().map(|&number| (0, number)).collect();
    let mut tied = Vec::new();
    split(&mut items, 0, prefix.len(), &mut tied);
    let heads = items.iter().map(|item| item.0).collect();
    while let Some((range, known)) = tied.pop() {
        let group = &mut items[range.clone()];
        if group.len() <= SMALL_GROUP || group.iter().all(|item| key(item.1).len() <= known) {
            group.sort_unstable_by_key(|item| (key(item.1), item.1));
        } else {
            let rests = group.iter().map(|item| key(item.1).get(known..).unwrap_or_default());
            let skip = known + common_prefix(rests).len();
            split(group, range.start, skip, &mut tied);
        }
    }
    for (number, item) in numbers.iter_mut().zip(items) {
        *number = item.1;
    }
    Heads::new(prefix, heads)
}

/// A compact stand-in for a sorted list of keys, which a search rarely has to leave.
pub(crate) struct Heads {
    pub prefix: Vec<u8>,
    pub heads: Vec<u64>,
    /// The last head of each whole stretch. A search of these few stays in the cache, and leaves
    /// one stretch to fetch, where a search of all the heads would miss at most of its steps.
    samples: Vec<u64>,
}

impl Heads {
    const STRETCH: usize = 32;

    /// `heads` are of what follows `prefix` in each key.
    pub fn new(prefix: Vec<u8>, heads: Vec<u64>) -> Self {
        let samples =
            heads.chunks_exact(Self::STRETCH).map(|stretch| stretch[Self::STRETCH - 1]).collect();
        Self { prefix, heads, samples }
    }

    /// The heads of what follows only the first `len` bytes of the prefix.
    pub fn after(&self, len: usize) -> Cow<'_, [u64]> {
        let (first, shift) = (head(&self.prefix, len), 8 * (self.prefix.len() - len) as u32);
        match shift {
            0 => Cow::Borrowed(&self.heads),
            _ => self.heads.iter().map(|head| first | head.unbounded_shr(shift)).collect(),
        }
    }

    /// Whether a key may lie from `low` to `high`. `false` is certain.
    #[inline]
    pub fn may_have_key_between(&self, low: &[u8], high: &[u8]) -> bool {
        let len = self.prefix.len();
        if len > 0 && !(low.starts_with(&self.prefix) && high.starts_with(&self.prefix)) {
            return low[..len.min(low.len())] <= self.prefix[..] && self.prefix[..] <= *high;
        }
        let (start, stretch) = self.stretch_of(head(low, len));
        let next = self.heads.get(start + stretch.partition_point(|&it| it < head(low, len)));
        next.is_some_and(|&next| next <= head(high, len))
    }

    /// The stretch that holds the first head at or above `wanted`, and where it starts.
    #[inline(always)]
    fn stretch_of(&self, wanted: u64) -> (usize, &[u64]) {
        let start = Self::STRETCH * self.samples.partition_point(|&head| head < wanted);
        let stretch = &self.heads[start..self.heads.len().min(start + Self::STRETCH)];
        stretch.iter().step_by(8).for_each(|head| prefetch(head));
        (start, stretch)
    }

    /// How many of the keys come before `key`. Where heads tie, `is_before` decides for the key at
    /// a position, and so also whether an equal key counts. What `beside` holds near the answer
    /// is fetched along with the heads.
    #[inline]
    pub fn rank<T>(&self, key: &[u8], beside: &[T], is_before: impl Fn(usize) -> bool) -> usize {
        if !self.prefix.is_empty() && !key.starts_with(&self.prefix) {
            return if key < self.prefix.as_slice() { 0 } else { self.heads.len() };
        }
        let wanted = head(key, self.prefix.len());
        let (start, stretch) = self.stretch_of(wanted);
        (0..=Self::STRETCH)
            .step_by(8)
            .for_each(|at| prefetch(beside.as_ptr().wrapping_add(start + at)));
        let mut low = start + stretch.partition_point(|&head| head < wanted);
        if self.heads.get(low) == Some(&wanted) {
            let mut high = low + self.heads[low..].partition_point(|&head| head == wanted);
            while low < high {
                let middle = low + (high - low) / 2;
                (low, high) = if is_before(middle) { (middle + 1, high) } else { (low, middle) };
            }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn awkward_key(rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut key = vec![0; [0, 7, 8, 30][rng.usize(..4)]];
        key.extend((0..rng.usize(..12)).map(|_| [0, 0, 0xff][rng.usize(..3)]));
        key
    }

    #[test]
    fn sorting_and_ranking_agree_with_plain_comparison() {
        let mut rng = fastrand::Rng::with_seed(3);
        for count in [0, 1, 5, 3000] {
            let keys: Vec<_> = (0..count).map(|_| awkward_key(&mut rng)).collect();
            let mut numbers: Vec<u32> = (0..count).collect();
            let mut expected = numbers.clone();
            expected.sort_by_key(|&n| &keys[n as usize]);
            let heads = sort(&mut numbers, |n| &keys[n as usize]);
            assert_eq!(numbers, expected);

            let sorted: Vec<&[u8]> = numbers.iter().map(|&n| &keys[n as usize][..]).collect();
            for key in (0..500).map(|_| awkward_key(&mut rng)) {
                let rank = heads.rank(&key, &numbers, |at| sorted[at] < &key[..]);
                assert_eq!(rank, sorted.partition_point(|other| *other < &key[..]));
                for high in sorted.iter().skip(rank).take(2) {
                    assert!(heads.may_have_key_between(&key, high));
                }
            }
        }
    }
}
