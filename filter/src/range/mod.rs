//! The range filter: may any key lie between two bounds?
//!
//! The sorted keys are cut into segments of up to a few thousand. Each segment lays a grid over the
//! span of its keys, with a few hundred cells for each key, and records which cells hold one. The
//! grid keeps the keys' order, so a range is empty if the cells between its bounds are.
//!
//! `grid` maps keys to cells, `cells` stores the occupied ones, and `segment` joins the two.
//! `index` finds a bound's segment. `stretch` chooses where segments end, and `build` spends the
//! budget on them.

mod build;
mod cells;
mod grid;
mod index;
mod segment;
mod stretch;

use std::fmt;
use std::ops::Bound;

use bytes::Bytes;

pub use build::RangeFilterBuilder;

use self::cells::Search;
use self::grid::End;
use self::index::Index;
use self::segment::{Query, Sought};
use crate::format::{Header, Tag};
use crate::{Error, Kernel};

/// Only so much of a key is looked at, which bounds the builder's memory and a segment's header.
const MAX_KEY_BYTES: usize = u8::MAX as usize;

/// A filter for ranges of byte keys, built once from all its keys. Clones share their bytes.
///
/// It never says "no" to a range that holds a key. At 10 bits a key it says "maybe" to about 0.45%
/// of short, empty ranges that fall at random among evenly spread keys. It cannot rule out a range
/// that lies right beside a key, and it looks at only the first 255 bytes of each.
///
/// ```
/// use std::ops::Bound::{Excluded, Included};
/// use skipstone_filter::RangeFilter;
///
/// let filter = RangeFilter::from_keys(["ash", "birch", "yew"], 10.0)?;
/// assert!(filter.may_contain_range(Included(b"b"), Excluded(b"c")));
/// assert!(!filter.may_contain_prefix(b"oak"));
/// # Ok::<(), skipstone_filter::Error>(())
/// ```
#[derive(Clone)]
pub struct RangeFilter {
    bytes: Bytes,
    index: Index,
    keys: u64,
    kernel: Kernel,
}

impl RangeFilter {
    /// A filter of `keys`, which may repeat and come in any order.
    pub fn from_keys(
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        bits_per_key: f64,
    ) -> Result<Self, Error> {
        let mut builder = Self::builder(bits_per_key)?;
        let mut keys: Vec<_> = keys.into_iter().collect();
        keys.sort_unstable_by(|a, b| a.as_ref().cmp(b.as_ref()));
        keys.iter().try_for_each(|key| builder.add(key.as_ref()))?;
        builder.finish()
    }

    /// Starts a build from keys in ascending order.
    ///
    /// `bits_per_key` is from 4 to 64 and covers everything, but for under 1 KiB in all. A filter
    /// takes less if that describes its keys exactly, and has no use for more than about 22.
    pub fn builder(bits_per_key: f64) -> Result<RangeFilterBuilder, Error> {
        RangeFilterBuilder::new(bits_per_key)
    }

    /// Checks bytes from [`to_bytes`](Self::to_bytes), then uses them in place, at any alignment.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        let (header, fields) = Header::verify(&bytes, Tag::Range)?;
        let index = Index::read(&bytes, fields)?;
        Ok(Self { bytes, index, keys: header.keys, kernel: Kernel::best() })
    }

    /// The filter as versioned, checksummed bytes, with no copy.
    pub fn to_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Whether a key may lie between `low` and `high`. `false` is certain.
    pub fn may_contain_range(&self, low: Bound<&[u8]>, high: Bound<&[u8]>) -> bool {
        self.locate(low, high).answer_now()
    }

    /// Whether a key may start with `prefix`. `false` is certain.
    pub fn may_contain_prefix(&self, prefix: &[u8]) -> bool {
        self.locate_prefix(prefix).answer_now()
    }

    /// The first step of [`may_contain_range`](Self::may_contain_range). It reads only the index
    /// and a segment's header, which are small enough to stay in the CPU's caches.
    pub fn locate(&self, low: Bound<&[u8]>, high: Bound<&[u8]>) -> RangeProbe<'_> {
        let (high, end) = match high {
            Bound::Included(high) => (high, End::Included),
            Bound::Excluded(high) => (high, End::Excluded),
            Bound::Unbounded => (&[][..], End::Prefix),
        };
        let (low, excludes_low) = match low {
            Bound::Included(low) => (low, false),
            Bound::Excluded(low) => (low, true),
            Bound::Unbounded => (&[][..], false),
        };
        let shared = shared_len(low, high);
        let order = low.get(shared).cmp(&high.get(shared));
        let excludes_a_bound = excludes_low || end == End::Excluded;
        if end != End::Prefix && (order.is_gt() || order.is_eq() && excludes_a_bound) {
            return RangeProbe::known(false);
        }
        self.probe(low, high, end, shared)
    }

    /// The first step of [`may_contain_prefix`](Self::may_contain_prefix).
    pub fn locate_prefix(&self, prefix: &[u8]) -> RangeProbe<'_> {
        self.probe(prefix, prefix, End::Prefix, prefix.len())
    }

    /// `low` and `high` have `shared` bytes in common.
    #[inline(always)]
    fn probe(&self, low: &[u8], high: &[u8], end: End, shared: usize) -> RangeProbe<'_> {
        let end = if high.len() > MAX_KEY_BYTES { End::Included } else { end };
        let (index, shared) = (self.index.over(&self.bytes), shared.min(MAX_KEY_BYTES));
        let low = index.sought(visible(low));
        let high = match visible(high) {
            key if shared > low.shared => Sought { key, ..low },
            key => index.sought(key),
        };
        // If `low` is past the last key of its segment, the next segment decides.
        let first = index.find(low);
        for number in first..first + 2 {
            let Some(segment) = index.segment(number) else { break };
            let cells = segment.cells_of(Query { low, high, end, shared });
            if cells.start > segment.cells.last() {
                continue;
            }
            // A segment's first and last cells always hold a key.
            if cells.is_empty() || cells.start == 0 || cells.end > segment.cells.last() {
                return RangeProbe::known(!cells.is_empty());
            }
            return RangeProbe(Step::Search(segment.cells.search(cells), self.kernel));
        }
        RangeProbe::known(false)
    }

    /// The number of keys that differ within their first 255 bytes.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// The length of [`to_bytes`](Self::to_bytes), which is also the memory that the filter takes.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl fmt::Debug for RangeFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeFilter").field("keys", &self.keys).field("index", &self.index).finish()
    }
}

/// A query that has found its place in a [`RangeFilter`], and has yet to look there.
///
/// To ask several filters, [`locate`](RangeFilter::locate) and [`prefetch`](Self::prefetch) in each
/// before the first [`may_contain`](Self::may_contain). Their cache misses then overlap.
#[derive(Clone, Copy)]
pub struct RangeProbe<'a>(Step<'a>);

#[derive(Clone, Copy)]
enum Step<'a> {
    Known(bool),
    Search(Search<'a>, Kernel),
}

impl RangeProbe<'_> {
    fn known(answer: bool) -> Self {
        Self(Step::Known(answer))
    }

    /// Even with nothing else to do meanwhile, prefetching overlaps the search's own two misses.
    fn answer_now(&self) -> bool {
        self.prefetch();
        self.may_contain()
    }

    /// Starts loading what [`may_contain`](Self::may_contain) will read.
    #[inline]
    pub fn prefetch(&self) {
        if let Step::Search(search, _) = &self.0 {
            search.prefetch();
        }
    }

    /// Whether a key may lie in the range. `false` is certain.
    #[inline]
    pub fn may_contain(&self) -> bool {
        match &self.0 {
            Step::Known(answer) => *answer,
            Step::Search(search, kernel) => kernel.run(
                #[inline(always)]
                |_| search.finds_any(),
            ),
        }
    }
}

impl fmt::Debug for RangeProbe<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeProbe").finish_non_exhaustive()
    }
}

/// The part of `key` that the filter looks at.
#[inline(always)]
fn visible(key: &[u8]) -> &[u8] {
    &key[..key.len().min(MAX_KEY_BYTES)]
}

/// How many bytes `a` and `b` share at their starts.
#[inline(always)]
fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return len + difference.trailing_zeros() as usize / 8;
        }
        len += 8;
    }
    len + a[len..].iter().zip(&b[len..]).take_while(|(a, b)| a == b).count()
}
