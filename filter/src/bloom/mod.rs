//! The blocked Bloom filter: all of a key's bits lie in one cache line, or a few at very low rates.
//!
//! A Bloom filter sets a few bits for each key, picked by its hash. A query answers "maybe" if all
//! of the key's bits are set, and "no" otherwise. Keeping them in one line costs a little space,
//! and makes a query one cache miss. *Rate* always means the false-positive rate.
//!
//! `layout` defines the bytes, `prober` tests and sets bits, `sizing` picks the dimensions, `build`
//! makes a filter from a whole set, and `stats` estimates its fill, rate and keys from its bits.

mod build;
mod layout;
mod prober;
mod sizing;
mod stats;

use std::fmt;

use bytes::Bytes;

pub(crate) use layout::{LINE_BYTES, Layout};
pub(crate) use sizing::rate_at;

use self::prober::Prober;
use crate::format::{HEADER_BYTES, Header, Tag};
use crate::hash::{hash, hash_each};
use crate::kernel::{Kernel, Line};
use crate::memory::Buffer;
use crate::query::queries;
use crate::{Error, Target};

/// A batch of inserts is done this many at a time, to bound its scratch memory.
const INSERTED_AT_ONCE: usize = 4096;

/// A Bloom filter that reads one cache line a key. It takes inserts at any time, and about 9.9 bits
/// a key for a rate of 1%.
///
/// ```
/// use skipstone_filter::{Bloom, Target};
///
/// let mut seen = Bloom::with_capacity(1_000_000, Target::Rate(0.01))?;
/// assert!(seen.insert("ash"));
/// assert!(!seen.insert("ash"));
/// assert!(seen.contains("ash") && !seen.contains("oak"));
/// # Ok::<(), skipstone_filter::Error>(())
/// ```
#[derive(Clone)]
pub struct Bloom {
    /// The filter in its serialised form.
    bytes: Buffer,
    prober: Prober,
    keys: u64,
    /// The rate in the header, or `None` if the header is out of date.
    sealed_rate: Option<f64>,
}

impl Bloom {
    /// An empty filter that meets `target` once it holds `capacity` keys. It takes more, at a rate
    /// that climbs towards 1.
    pub fn with_capacity(capacity: u64, target: Target) -> Result<Self, Error> {
        target.validate()?;
        Self::with_layout(Layout::for_target(capacity, target)?)
    }

    pub(crate) fn with_layout(layout: Layout) -> Result<Self, Error> {
        Ok(Self::new(Buffer::try_zeroed(layout.size_bytes())?, layout, None))
    }

    fn new(bytes: Buffer, layout: Layout, header: Option<Header>) -> Self {
        let (keys, sealed_rate) = (header.map_or(0, |it| it.keys), header.map(|it| it.rate));
        Self { bytes, prober: Prober::new(layout), keys, sealed_rate }
    }

    /// A filter of `keys`, sized for the number of distinct ones.
    pub fn from_keys(
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        target: Target,
    ) -> Result<Self, Error> {
        Self::from_hashes(hash_each(keys), target)
    }

    /// [`from_keys`](Self::from_keys) for keys that are already [hashed](crate::hash()).
    pub fn from_hashes(
        hashes: impl IntoIterator<Item = u64>,
        target: Target,
    ) -> Result<Self, Error> {
        target.validate()?;
        build::from_hashes(&hashes.into_iter().collect::<Vec<_>>(), target)
    }

    /// Checks bytes from [`to_bytes`](Self::to_bytes), then uses them in place until the first
    /// insert. Queries are fastest if the bytes start on a 64-byte boundary.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        let (header, fields) = Header::verify(&bytes, Tag::Bloom)?;
        let layout = Layout::read(fields, bytes.len())?;
        Ok(Self::new(Buffer::shared(bytes), layout, Some(header)))
    }

    /// The filter as versioned, checksummed bytes. This copies only a filter that has had inserts.
    pub fn to_bytes(&self) -> Bytes {
        self.clone().sealed().bytes.freeze()
    }

    /// Writes [`to_bytes`](Self::to_bytes) straight into `out`.
    pub(crate) fn write_to(&self, out: &mut [u8]) {
        out.copy_from_slice(&self.bytes);
        seal(out, self.layout(), self.header());
    }

    /// Copies the filter out of any bytes that it shares, as its next insert would.
    pub(crate) fn unshare(&mut self) {
        std::ops::DerefMut::deref_mut(&mut self.bytes);
    }

    fn layout(&self) -> Layout {
        self.prober.layout
    }

    fn header(&self) -> Header {
        Header { tag: Tag::Bloom, keys: self.keys, rate: self.expected_rate() }
    }

    /// The filter with its header up to date, and its bytes shareable.
    fn sealed(mut self) -> Self {
        if self.sealed_rate.is_none() {
            let header = self.header();
            seal(&mut self.bytes, self.prober.layout, header);
            self.bytes = Buffer::shared(self.bytes.freeze());
            self.sealed_rate = Some(header.rate);
        }
        self
    }

    /// The filter's lines, after the header, which is line 0.
    #[inline(always)]
    fn lines(&self) -> &[Line] {
        self.bytes.as_chunks().0
    }

    #[inline(always)]
    fn lines_mut(&mut self) -> &mut [Line] {
        self.sealed_rate = None;
        self.bytes.as_chunks_mut().0
    }

    /// The same filter, run on another kernel.
    #[must_use]
    pub fn with_kernel(mut self, kernel: Kernel) -> Self {
        self.prober.kernel = kernel;
        self
    }

    /// Adds `key`. Returns `true` if it was certainly new, and `false` if the filter already gave
    /// it a "maybe".
    #[inline]
    pub fn insert(&mut self, key: impl AsRef<[u8]>) -> bool {
        self.insert_hash(hash(key.as_ref()))
    }

    /// [`insert`](Self::insert) for a key that is already [hashed](crate::hash()).
    #[inline]
    pub fn insert_hash(&mut self, hash: u64) -> bool {
        self.sealed_rate = None;
        let new = !self.prober.set(self.bytes.as_chunks_mut().0, hash);
        self.keys = self.keys.saturating_add(new.into());
        new
    }

    /// Adds many hashes, overlapping their cache misses. Returns how many were certainly new.
    pub fn insert_hashes(&mut self, hashes: &[u64]) -> usize {
        let maybes = hashes.chunks(INSERTED_AT_ONCE).map(|chunk| self.insert_each(chunk));
        let new = maybes.map(|maybes| maybes.into_iter().filter(|maybe| !maybe).count()).sum();
        self.keys = self.keys.saturating_add(new as u64);
        new
    }

    /// Adds hashes without counting them. Returns for each whether its bits were all set already,
    /// which is so for every duplicate and for a few false positives.
    fn insert_each(&mut self, hashes: &[u64]) -> Vec<bool> {
        let (prober, mut maybes) = (self.prober, vec![false; hashes.len()]);
        prober.set_each(self.lines_mut(), hashes, &mut maybes);
        maybes
    }

    /// Adds every key of `other`, which must have been made with the same capacity and target.
    pub fn union(&mut self, other: &Self) -> Result<(), Error> {
        if self.layout() != other.layout() {
            return Err(Error::Invalid(format!(
                "only Bloom filters of one shape can be united, not {:?} and {:?}",
                self.layout(),
                other.layout()
            )));
        }
        let ours = self.lines_mut()[1..].as_flattened_mut();
        let theirs = other.lines()[1..].as_flattened();
        ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
        self.keys = self.keys.saturating_add(other.keys);
        Ok(())
    }

    queries!();

    /// [`contains`](Self::contains) for a key that is already [hashed](crate::hash()).
    #[inline]
    pub fn contains_hash(&self, hash: u64) -> bool {
        if self.prober.layout.lines_per_key != 1 {
            std::hint::cold_path();
            return self.prober.has(self.lines(), hash);
        }
        // Running the whole query inside `run` takes fewer instructions than picking the line out
        // here and calling the kernel only to test its bits.
        self.prober.kernel.run(
            #[inline(always)]
            move |kernel| self.prober.has_in_one_line(kernel, self.lines(), hash),
        )
    }

    /// Starts loading what [`contains_hash`](Self::contains_hash) will read.
    #[inline]
    pub fn prefetch_hash(&self, hash: u64) {
        self.prober.prefetch(self.lines(), hash);
    }

    pub(crate) fn answer_batch(&self, hashes: &[u64], answers: &mut [bool]) {
        self.prober.has_each(self.lines(), hashes, answers);
    }

    /// The distinct keys that the filter was built from, and the inserts since that were certainly
    /// new. A union adds the two counts, so see also [`estimated_keys`](Self::estimated_keys).
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// The length of [`to_bytes`](Self::to_bytes), which is also the memory that the filter takes.
    pub fn size_bytes(&self) -> usize {
        self.layout().size_bytes()
    }

    /// The false-positive rate: the share of absent keys that get a "maybe" now. After an insert,
    /// this reads the whole filter.
    pub fn expected_rate(&self) -> f64 {
        self.sealed_rate.unwrap_or_else(|| stats::rate(self))
    }

    /// The share of bits that are set: about a half at capacity. This reads the whole filter.
    pub fn fill(&self) -> f64 {
        stats::fill(self)
    }

    /// The number of distinct keys, judged from the [`fill`](Self::fill). It is `u64::MAX` once
    /// every bit is set.
    pub fn estimated_keys(&self) -> u64 {
        stats::keys(self)
    }
}

/// Writes the header, with its checksum, over the first line of `bytes`.
fn seal(bytes: &mut [u8], layout: Layout, header: Header) {
    layout.write(&mut bytes[HEADER_BYTES..]);
    header.seal(bytes);
}

impl fmt::Debug for Bloom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bloom").field("keys", &self.keys).field("layout", &self.layout()).finish()
    }
}
