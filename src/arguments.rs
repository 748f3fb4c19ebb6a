//! The traits that let calls take ranges and pairs in the forms that callers have them in.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

/// A range of keys: `a..b`, `a..=b`, `a..`, `..b`, `..=b`, `..` or a pair of [`Bound`]s, of anything
/// `AsRef<[u8]>`. Unlike [`RangeBounds`], it never needs a type annotation.
///
/// Any other [`RangeBounds`], such as a generic one, is accepted by reference. `K` is then the type of
/// its keys, and otherwise unused.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let keyspace = skipstone::Db::open(&dir)?.keyspace("k")?;
/// keyspace.insert("m", "")?;
/// let (low, high) = (String::from("a"), String::from("z"));
/// for scan in [keyspace.range(b"a"..b"z"), keyspace.range(&low..=&high), keyspace.range(..)] {
///     assert_eq!(scan.count(), 1);
/// }
///
/// fn count<K: AsRef<[u8]>>(keyspace: &skipstone::Keyspace, range: impl std::ops::RangeBounds<K>) -> usize {
///     keyspace.range(&range).count()
/// }
/// assert_eq!(count::<String>(&keyspace, low..high), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait KeyBounds<K: ?Sized = ()> {
    /// The lower and the upper bound.
    fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>);
}

macro_rules! key_bounds {
    ($($range:ty),*) => {$(
        impl<K: AsRef<[u8]>> KeyBounds for $range {
            fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
                (self.start_bound().map(K::as_ref), self.end_bound().map(K::as_ref))
            }
        }
    )*};
}

key_bounds!(
    Range<K>,
    RangeInclusive<K>,
    RangeFrom<K>,
    RangeTo<K>,
    RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);

impl<'r, K: AsRef<[u8]> + ?Sized + 'r, R: RangeBounds<K> + ?Sized> KeyBounds<K> for &'r R {
    fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (R::start_bound(self).map(K::as_ref), R::end_bound(self).map(K::as_ref))
    }
}

impl KeyBounds for RangeFull {
    fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

/// A key with its value: a tuple of two things that are `AsRef<[u8]>`, or a reference to one.
pub trait Pair {
    /// The key and the value.
    fn key_and_value(&self) -> (&[u8], &[u8]);
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Pair for (K, V) {
    fn key_and_value(&self) -> (&[u8], &[u8]) {
        (self.0.as_ref(), self.1.as_ref())
    }
}

impl<P: Pair> Pair for &P {
    fn key_and_value(&self) -> (&[u8], &[u8]) {
        (**self).key_and_value()
    }
}
