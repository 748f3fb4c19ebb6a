//! A Bloom filter that grows, as a chain of sub-filters (Almeida, Baquero, Preguiça and Hutchison
//! 2007).
//!
//! When the newest sub-filter is full, a larger one is added, and a query asks them all. Each
//! sub-filter gets half the false-positive rate of the one before, so that their sum stays below
//! the overall rate. Halving stops at the lowest rate that 64-bit hashes can reach, which is so low
//! that many more sub-filters add next to nothing. Nothing is random: the same settings and inserts
//! give the same answers and the same bytes.
//!
//! The bytes are the common header, whose rate is the overall one; the first capacity (8 bytes);
//! the expansion (4 bytes, 0 if non-scaling); the number of sub-filters (4 bytes); each one's
//! length (8 bytes); zeros up to a multiple of 64; and then each as a serialised [`Bloom`].

use bytes::{Buf, BufMut, Bytes};

use crate::bloom::{LINE_BYTES, Layout};
use crate::error::ensure;
use crate::format::{HEADER_BYTES, Header, Tag};
use crate::memory::Buffer;
use crate::query::queries;
use crate::target::MAX_BYTES;
use crate::{Bloom, Error, Target, hash};

/// This bounds the time of a query, which asks them all.
const MAX_SUB_FILTERS: usize = 1024;
/// The share of the overall rate that may go to all the sub-filters whose rate cannot be halved.
const SHARE_AFTER_HALVING: f64 = 1e-3;
/// This bounds what one insert can allocate.
const MAX_EXPANSION: u32 = 1 << 15;

/// A Bloom filter for when the number of keys is not known. It keeps its overall rate as it grows,
/// or else refuses the insert.
///
/// ```
/// use skipstone_filter::ScalableBloom;
///
/// let mut seen = ScalableBloom::new(100, 0.01)?;
/// for id in 0..1_000_u32 {
///     seen.insert(id.to_le_bytes())?;
/// }
/// assert_eq!((seen.sub_filters().len(), seen.capacity()), (4, 1_500));
/// assert!(seen.expected_rate() < 0.01);
/// # Ok::<(), skipstone_filter::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ScalableBloom {
    settings: ScalableBuilder,
    /// Oldest first, and never empty. Only the last takes inserts.
    sub_filters: Vec<SubFilter>,
}

/// One of the Bloom filters that make up a [`ScalableBloom`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SubFilter {
    /// The keys that it takes before the next one starts.
    pub capacity: u64,
    /// Its share of the overall rate.
    pub target_rate: f64,
    /// The filter itself, which reports its keys, size, fill and present rate.
    pub bloom: Bloom,
}

/// The settings of a [`ScalableBloom`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ScalableBuilder {
    capacity: u64,
    rate: f64,
    expansion: u32,
    max_bytes: usize,
}

impl ScalableBuilder {
    /// How many times larger each sub-filter is than the last, up to 32,768. The default is 2,
    /// and 0 means [`non_scaling`](Self::non_scaling).
    pub fn expansion(self, expansion: u32) -> Self {
        Self { expansion, ..self }
    }

    /// Keeps one sub-filter, with the whole rate, and refuses new keys once it is full.
    pub fn non_scaling(self) -> Self {
        self.expansion(0)
    }

    /// Refuses, before allocating, to start or grow beyond this
    /// [`size_bytes`](ScalableBloom::size_bytes).
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// An empty filter.
    pub fn build(self) -> Result<ScalableBloom, Error> {
        self.validate()?;
        let mut filter = ScalableBloom { settings: self, sub_filters: Vec::new() };
        filter.grow()?;
        Ok(filter)
    }

    fn validate(self) -> Result<(), Error> {
        let Self { capacity, rate, expansion, .. } = self;
        if expansion > MAX_EXPANSION {
            return Err(Error::Invalid(format!(
                "the expansion must be at most {MAX_EXPANSION}, not {expansion}"
            )));
        }
        if capacity == 0 || !(rate > 0.0 && rate < 1.0) {
            return Err(Error::Invalid(format!(
                "a filter needs a capacity above 0 and a rate between 0 and 1, not {capacity} and {rate:?}"
            )));
        }
        Ok(())
    }

    /// The capacity and rate of each sub-filter that the filter may come to have.
    pub fn stages(self) -> impl Iterator<Item = (u64, f64)> {
        let scales = self.expansion > 0;
        let first = (self.capacity, if scales { self.rate / 2.0 } else { self.rate });
        let halving = std::iter::successors(Some(first), move |&(capacity, rate)| {
            scales.then(|| (capacity.saturating_mul(self.expansion.into()), rate / 2.0))
        });
        let mut spare_rate = self.rate * SHARE_AFTER_HALVING;
        halving.take(MAX_SUB_FILTERS).map(move |(capacity, rate)| {
            // A Bloom filter's rate must be over twice the chance that a key's hash is already in.
            let collisions = keys_offered(capacity, rate) as f64 / u64::MAX as f64;
            let lowest_rate = 4.0 * collisions;
            if rate > 2.0 * collisions || lowest_rate > spare_rate {
                return (capacity, rate);
            }
            spare_rate -= lowest_rate;
            (capacity, lowest_rate)
        })
    }
}

/// The number of keys to size a sub-filter for. A new key that is a false positive is not counted,
/// so more than `capacity` will have been offered by the time it is full. One standard deviation
/// (the square root) is added, which matters in a small filter.
fn keys_offered(capacity: u64, rate: f64) -> u64 {
    let offered = capacity as f64 * (-libm::log1p(-rate) / rate);
    (offered + offered.sqrt()).max(1.0) as u64
}

impl ScalableBloom {
    /// An empty filter that starts with room for `capacity` keys, and doubles it with each
    /// sub-filter. `rate` bounds the false positives of all of them together.
    pub fn new(capacity: u64, rate: f64) -> Result<Self, Error> {
        Self::builder(capacity, rate).build()
    }

    /// [`new`](Self::new) with a choice of expansion and size limit.
    pub fn builder(capacity: u64, rate: f64) -> ScalableBuilder {
        ScalableBuilder { capacity, rate, expansion: 2, max_bytes: MAX_BYTES as usize }
    }

    /// Changes the size limit for later growth. The limit is not stored in the filter's bytes, so
    /// set it again after [`from_bytes`](Self::from_bytes).
    pub fn set_max_bytes(&mut self, max_bytes: usize) {
        self.settings.max_bytes = max_bytes;
    }

    /// Copies the filter out of the bytes given to [`from_bytes`](Self::from_bytes), so that they
    /// can be freed. Without this, an insert copies only the newest sub-filter, and the older ones
    /// keep the whole buffer alive.
    pub fn unshare(&mut self) {
        self.sub_filters.iter_mut().for_each(|sub_filter| sub_filter.bloom.unshare());
    }

    /// A copy that shares no bytes with this filter, or [`Error::OutOfMemory`].
    pub fn try_clone(&self) -> Result<Self, Error> {
        let copies = self.sub_filters.iter().map(|sub_filter| {
            Ok::<_, Error>(SubFilter { bloom: sub_filter.bloom.try_clone()?, ..*sub_filter })
        });
        Ok(Self { settings: self.settings, sub_filters: copies.collect::<Result<_, _>>()? })
    }

    /// Adds `key`. Returns `true` if it was certainly new, and `false` if it already had a "maybe".
    ///
    /// A new key is refused with [`Error::Full`] by a full non-scaling filter, with
    /// [`Error::TooLarge`] at the size limit, and with [`Error::Invalid`] by a filter that has 1,024
    /// sub-filters, or too many keys for 64-bit hashes to keep its rate.
    pub fn insert(&mut self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        self.insert_hash(hash(key.as_ref()))
    }

    /// [`insert`](Self::insert) for a key that is already [hashed](crate::hash()).
    pub fn insert_hash(&mut self, hash: u64) -> Result<bool, Error> {
        if self.contains_hash(hash) {
            return Ok(false);
        }
        if self.sub_filters.last().is_some_and(|last| last.bloom.keys() >= last.capacity) {
            self.grow()?;
        }
        Ok(self.sub_filters.last_mut().expect("never empty").bloom.insert_hash(hash))
    }

    fn grow(&mut self) -> Result<(), Error> {
        let Some((capacity, target_rate)) = self.settings.stages().nth(self.sub_filters.len())
        else {
            return Err(match self.expansion() {
                None => Error::Full { capacity: self.capacity() },
                Some(_) => Error::Invalid(format!(
                    "the filter has {MAX_SUB_FILTERS} sub-filters, and can grow no more; \
                     make one with a larger capacity or expansion"
                )),
            });
        };
        let keys = keys_offered(capacity, target_rate);
        let layout = Layout::for_target(keys, Target::Rate(target_rate))?;
        let bytes = self.size_with(self.sub_filters.len() + 1) + layout.size_bytes();
        if bytes > self.settings.max_bytes {
            return Err(Error::TooLarge {
                bytes: bytes as u64,
                limit: self.settings.max_bytes as u64,
            });
        }
        self.sub_filters.push(SubFilter {
            capacity,
            target_rate,
            bloom: Bloom::with_layout(layout)?,
        });
        Ok(())
    }

    queries!();

    /// [`contains`](Self::contains) for a key that is already [hashed](crate::hash()).
    pub fn contains_hash(&self, hash: u64) -> bool {
        // Ask the newest first, since it is the largest.
        self.blooms().rev().any(|bloom| bloom.contains_hash(hash))
    }

    fn answer_batch(&self, hashes: &[u64], answers: &mut [bool]) {
        let mut theirs = vec![false; hashes.len()];
        for bloom in self.blooms() {
            bloom.answer_batch(hashes, &mut theirs);
            answers.iter_mut().zip(&theirs).for_each(|(answer, theirs)| *answer |= theirs);
        }
    }

    fn blooms(&self) -> impl DoubleEndedIterator<Item = &Bloom> {
        self.sub_filters.iter().map(|sub_filter| &sub_filter.bloom)
    }

    /// The sub-filters, oldest first.
    pub fn sub_filters(&self) -> &[SubFilter] {
        &self.sub_filters
    }

    /// The keys that fit before the filter next grows.
    pub fn capacity(&self) -> u64 {
        self.sub_filters.iter().map(|sub_filter| sub_filter.capacity).sum()
    }

    /// The items added: the number of inserts that returned `true`.
    pub fn keys(&self) -> u64 {
        self.blooms().map(Bloom::keys).sum()
    }

    /// The share of the [`capacity`](Self::capacity) that is used.
    pub fn fill(&self) -> f64 {
        self.keys() as f64 / self.capacity() as f64
    }

    /// How many times larger each sub-filter is than the last, or `None` if non-scaling.
    pub fn expansion(&self) -> Option<u32> {
        Some(self.settings.expansion).filter(|&expansion| expansion > 0)
    }

    /// The overall rate that the filter was made for.
    pub fn target_rate(&self) -> f64 {
        self.settings.rate
    }

    /// The share of absent keys that get a "maybe" now. This reads the whole filter.
    pub fn expected_rate(&self) -> f64 {
        self.blooms().map(Bloom::expected_rate).fold(0.0, |sum, rate| sum + rate * (1.0 - sum))
    }

    /// The length of [`to_bytes`](Self::to_bytes), which is also the memory that the filter takes.
    pub fn size_bytes(&self) -> usize {
        self.size_with(self.sub_filters.len())
    }

    /// The size of the present sub-filters, plus a header with room to list `count` of them.
    fn size_with(&self, count: usize) -> usize {
        header_bytes(count) + self.blooms().map(Bloom::size_bytes).sum::<usize>()
    }

    /// A copy of the filter as versioned, checksummed bytes.
    pub fn to_bytes(&self) -> Bytes {
        self.write_into(Buffer::zeroed(self.size_bytes()))
    }

    /// [`to_bytes`](Self::to_bytes), or [`Error::OutOfMemory`] where that would abort.
    pub fn try_to_bytes(&self) -> Result<Bytes, Error> {
        Ok(self.write_into(Buffer::try_zeroed(self.size_bytes())?))
    }

    fn write_into(&self, mut bytes: Buffer) -> Bytes {
        let (header, mut rest) = bytes.split_at_mut(header_bytes(self.sub_filters.len()));
        let mut fields = &mut header[HEADER_BYTES..];
        fields.put_u64_le(self.settings.capacity);
        fields.put_u32_le(self.settings.expansion);
        fields.put_u32_le(self.sub_filters.len() as u32);
        for bloom in self.blooms() {
            fields.put_u64_le(bloom.size_bytes() as u64);
            bloom.write_to(rest.split_off_mut(..bloom.size_bytes()).expect("room for each"));
        }
        Header { tag: Tag::ScalableBloom, keys: self.keys(), rate: self.settings.rate }
            .seal(&mut bytes);
        bytes.freeze()
    }

    /// Checks bytes from [`to_bytes`](Self::to_bytes), then uses them in place. Inserts continue as
    /// they would have in the original. The first one copies the newest sub-filter.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        let (header, mut fields) = Header::verify(&bytes, Tag::ScalableBloom)?;
        let settings = Self::builder(fields.try_get_u64_le()?, header.rate)
            .expansion(fields.try_get_u32_le()?);
        ensure(settings.validate().is_ok(), "a setting is out of range")?;
        let count = fields.try_get_u32_le()? as usize;
        let most = if settings.expansion == 0 { 1 } else { MAX_SUB_FILTERS };
        ensure((1..=most).contains(&count), "the number of sub-filters is out of range")?;

        let mut sub_filters: Vec<SubFilter> = Vec::new();
        let mut rest = bytes.slice(header_bytes(count).min(bytes.len())..);
        for (capacity, target_rate) in settings.stages().take(count) {
            let length = fields.try_get_u64_le()?;
            ensure(length <= rest.len() as u64, "they are cut short")?;
            let bloom = Bloom::from_bytes(rest.split_to(length as usize))?;
            // A key takes at least a bit, and at least log2(1 / rate). Without this check, a few
            // bytes could claim a vast capacity, and the next insert would allocate it.
            let least_bits = capacity as f64 * (-libm::log2(target_rate)).max(1.0);
            let is_plausible = least_bits <= 8.0 * length as f64 && bloom.keys() <= capacity;
            ensure(is_plausible, "a sub-filter does not match its capacity")?;
            sub_filters.push(SubFilter { capacity, target_rate, bloom });
        }
        ensure(rest.is_empty(), "the length is wrong")?;
        Ok(Self { settings, sub_filters })
    }
}

fn header_bytes(sub_filters: usize) -> usize {
    (HEADER_BYTES + 16 + 8 * sub_filters).next_multiple_of(LINE_BYTES)
}
