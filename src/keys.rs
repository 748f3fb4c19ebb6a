//! Keys, and ranges of them.

use std::ops::{Bound, DerefMut};

use skipstone_sstable::Direction;
use skipstone_sstable::codec::{Decoder, put_bytes};
use skipstone_sstable::key::{is_less, shared_len};
use smallvec::SmallVec;

use crate::arguments::KeyBounds;

/// The least key above `key`.
pub(crate) fn next_key(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Whether a scan in `direction` meets `key` before the place that a seek to `end` finds. With no
/// `end`, every key is before it.
#[inline(always)]
pub(crate) fn is_before(key: &[u8], end: Option<&[u8]>, direction: Direction) -> bool {
    end.is_none_or(|end| is_less(key, end) == (direction == Direction::Forward))
}

/// A key that needs no allocation unless it is long.
pub(crate) type InlineKey = SmallVec<[u8; 64]>;

/// The keys from `low` up to but not including `high`. The default is every key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bounds<K> {
    pub low: K,
    pub high: Option<K>,
}

/// A range to keep.
pub(crate) type KeyRange = Bounds<Vec<u8>>;
/// A range that is quick to make, for a scan.
pub(crate) type ScanRange = Bounds<InlineKey>;

impl From<KeyRange> for ScanRange {
    fn from(KeyRange { low, high }: KeyRange) -> Self {
        Self { low: low.into(), high: high.map(Into::into) }
    }
}

impl From<ScanRange> for KeyRange {
    fn from(ScanRange { low, high }: ScanRange) -> Self {
        Self { low: low.into_vec(), high: high.map(SmallVec::into_vec) }
    }
}

/// What a range can hold its keys in.
pub(crate) trait KeyBuffer: DerefMut<Target = [u8]> + Extend<u8> {
    fn copied(key: &[u8]) -> Self;
}

impl KeyBuffer for Vec<u8> {
    fn copied(key: &[u8]) -> Self {
        key.to_vec()
    }
}

impl KeyBuffer for InlineKey {
    #[inline]
    fn copied(key: &[u8]) -> Self {
        Self::from_slice(key)
    }
}

impl<K: KeyBuffer> Bounds<K> {
    #[inline]
    pub fn new<B: ?Sized>(bounds: impl KeyBounds<B>) -> Self {
        let above = |key| {
            let mut above = K::copied(key);
            above.extend([0]);
            above
        };
        let (start, end) = bounds.key_bounds();
        let low = match start {
            Bound::Included(key) => K::copied(key),
            Bound::Excluded(key) => above(key),
            Bound::Unbounded => K::copied(&[]),
        };
        let high = match end {
            Bound::Included(key) => Some(above(key)),
            Bound::Excluded(key) => Some(K::copied(key)),
            Bound::Unbounded => None,
        };
        Self { low, high }
    }

    pub fn prefix(prefix: &[u8]) -> Self {
        let high = prefix.iter().rposition(|&byte| byte < 0xff).map(|last| {
            let mut high = K::copied(&prefix[..=last]);
            high[last] += 1;
            high
        });
        Self { low: K::copied(prefix), high }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.low)
    }

    #[inline]
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.high.as_deref().is_none_or(|high| is_less(key, high))
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        !is_less(key, &self.low) && self.ends_after(key)
    }

    /// Where a scan in `direction` leaves the range, as a key to seek to, if it ever does.
    #[inline]
    pub fn end(&self, direction: Direction) -> Option<&[u8]> {
        match direction {
            Direction::Forward => self.high.as_deref(),
            Direction::Backward => Some(&self.low),
        }
    }

    /// A prefix that every key of the range has. The range is not empty.
    #[inline]
    pub fn shared_prefix(&self) -> &[u8] {
        let low = &*self.low;
        let len = match self.high.as_deref() {
            None => 0,
            Some(high) => {
                let shared = shared_len(low, high);
                // No key below `ab` starts with `ab`, so all those from `aa` on start with `aa`.
                match (low.get(shared), &high[shared..]) {
                    (Some(&byte), &[last]) if last - byte == 1 => shared + 1,
                    _ => return &low[..shared],
                }
            }
        };
        &low[..len + low[len..].iter().take_while(|&&byte| byte == 0xff).count()]
    }
}

impl KeyRange {
    /// An empty `high` stands for none, since a stored range is never empty.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_bytes(out, &self.low);
        put_bytes(out, self.high.as_deref().unwrap_or_default());
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        let (low, high) = (input.bytes()?.to_vec(), input.bytes()?);
        Some(Self { low, high: (!high.is_empty()).then(|| high.to_vec()) })
    }
}

/// The longest prefix that all of `keys` share.
pub(crate) fn common_prefix<'a>(keys: impl IntoIterator<Item = &'a [u8]>) -> &'a [u8] {
    let mut keys = keys.into_iter();
    let mut prefix = keys.next().unwrap_or_default();
    while !prefix.is_empty()
        && let Some(key) = keys.next()
    {
        prefix = &prefix[..shared_len(prefix, key)];
    }
    prefix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_keys_of_a_range_have_its_shared_prefix() {
        let longer = |key: &Vec<u8>| [0, 1, 2, 0xfe, 0xff].map(|byte| [key, &[byte][..]].concat());
        let mut keys = vec![vec![]];
        for len in 0..4 {
            keys.extend(keys.clone().iter().filter(|key| key.len() == len).flat_map(longer));
        }
        let bounds = || keys.iter().filter(|key| key.len() < 3).cloned();
        for low in bounds() {
            assert_eq!(KeyRange::prefix(&low).shared_prefix(), low);
            for high in bounds().map(Some).chain([None]) {
                let range = KeyRange { low: low.clone(), high };
                let inside = keys.iter().filter(|key| range.contains(key)).map(Vec::as_slice);
                let shared = common_prefix(inside);
                assert!(range.is_empty() || shared.starts_with(range.shared_prefix()), "{range:?}");
            }
        }
    }

    #[test]
    fn a_prefix_of_high_bytes_ends_where_it_should() {
        assert_eq!(KeyRange::prefix(b"a\xff\xff").high.as_deref(), Some(&b"b"[..]));
        assert_eq!(KeyRange::prefix(b"\xff").high, None);
    }
}
