//! The blocked Bloom filter: all of a key's bits lie in one cache line, or a few at very low rates.

mod layout;
mod sizing;

use std::fmt;

use bytes::Bytes;

pub(crate) use layout::{LINE_BYTES, Layout};
pub(crate) use sizing::rate_at;

use self::layout::{LINE_BITS, Probe};
use crate::format::{HEADER_BYTES, Header, Tag};
use crate::hash::{hash, hash_each};
use crate::kernel::{Kernel, Line, Salts, set_bits};
use crate::memory::{Buffer, prefetch};
use crate::query::queries;
use crate::sort::sort_distinct;
use crate::{Error, Target};

/// In a batch, a key's line is fetched this many keys ahead of its turn.
const LOOKAHEAD: usize = 32;
/// Below this many lines, chance moves a filter's real rate by a percent of itself or more.
const FEW_LINES: usize = 640;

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
    storage: Storage,
    layout: Layout,
    salts: Salts,
    kernel: Kernel,
    keys: u64,
}

/// The filter in its serialised form. It is copied on the first write.
#[derive(Clone)]
enum Storage {
    /// With a header that is up to date, and the rate that it gives.
    Sealed(Bytes, f64),
    /// With a header still to be written.
    Open(Buffer),
}

impl Storage {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Sealed(bytes, _) => bytes,
            Self::Open(buffer) => buffer,
        }
    }

    #[inline(always)]
    fn lines(&self) -> &[Line] {
        self.bytes().as_chunks().0
    }

    #[inline]
    fn lines_mut(&mut self) -> &mut [Line] {
        if let Self::Sealed(bytes, _) = self {
            *self = Self::Open(Buffer::from(&bytes[..]));
        }
        let Self::Open(buffer) = self else { unreachable!("just opened") };
        buffer.as_chunks_mut().0
    }
}

impl Bloom {
    /// An empty filter that meets `target` once it holds `capacity` keys. It takes more, at a rate
    /// that climbs towards 1.
    pub fn with_capacity(capacity: u64, target: Target) -> Result<Self, Error> {
        target.validate()?;
        Self::with_layout(Layout::for_target(capacity, target)?)
    }

    pub(crate) fn with_layout(layout: Layout) -> Result<Self, Error> {
        Ok(Self::new(Storage::Open(Buffer::try_zeroed(layout.size_bytes())?), layout, 0))
    }

    fn new(storage: Storage, layout: Layout, keys: u64) -> Self {
        Self { storage, layout, salts: layout.salts(), kernel: Kernel::best(), keys }
    }

    /// A filter of `keys`, sized for the number of distinct ones.
    pub fn from_keys(
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        target: Target,
    ) -> Result<Self, Error> {
        Self::from_hashes(hash_each(keys), target)
    }

    /// [`from_keys`](Self::from_keys) for ready hashes.
    pub fn from_hashes(
        hashes: impl IntoIterator<Item = u64>,
        target: Target,
    ) -> Result<Self, Error> {
        target.validate()?;
        let mut hashes: Vec<u64> = hashes.into_iter().collect();
        sort_distinct(&mut hashes, 1)?;
        let keys = hashes.len() as u64;
        let mut layout = Layout::for_target(keys, target)?;
        loop {
            let mut bloom = Self::with_layout(layout)?;
            bloom.insert_hashes(&hashes);
            let bloom = bloom.sealed();
            // A small filter that was unlucky gets another line.
            let missed = matches!(target, Target::Rate(rate) if bloom.expected_rate() > rate);
            if !missed || layout.lines >= FEW_LINES {
                return Ok(bloom);
            }
            layout = Layout::best(keys, layout.lines as u64 + 1)?;
        }
    }

    /// Checks bytes from [`to_bytes`](Self::to_bytes), then uses them in place until the first
    /// insert. Queries are fastest if the bytes start on a 64-byte boundary.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        let (header, fields) = Header::verify(&bytes, Tag::Bloom)?;
        let layout = Layout::read(fields, bytes.len())?;
        Ok(Self::new(Storage::Sealed(bytes, header.rate), layout, header.keys))
    }

    /// The filter as versioned, checksummed bytes. This copies only a filter that has had inserts.
    pub fn to_bytes(&self) -> Bytes {
        match self.clone().sealed().storage {
            Storage::Sealed(bytes, _) => bytes,
            Storage::Open(_) => unreachable!("just sealed"),
        }
    }

    fn sealed(mut self) -> Self {
        let rate = self.expected_rate();
        if let Storage::Open(mut buffer) = self.storage {
            self.layout.write(&mut buffer[HEADER_BYTES..]);
            Header { tag: Tag::Bloom, keys: self.keys, rate }.seal(&mut buffer);
            self.storage = Storage::Sealed(buffer.freeze(), rate);
        }
        self
    }

    /// The same filter, run on another kernel.
    #[must_use]
    pub fn with_kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    /// Adds `key`. Returns `true` if it was certainly new, and `false` if the filter already gave
    /// it a "maybe".
    #[inline]
    pub fn insert(&mut self, key: impl AsRef<[u8]>) -> bool {
        self.insert_hash(hash(key.as_ref()))
    }

    /// [`insert`](Self::insert) for a ready hash.
    #[inline]
    pub fn insert_hash(&mut self, hash: u64) -> bool {
        let new = !self.contains_hash(hash);
        if new {
            set_key(self.storage.lines_mut(), self.layout, &self.salts, hash);
            self.keys = self.keys.saturating_add(1);
        }
        new
    }

    /// Adds many hashes, overlapping their cache misses. Each counts in [`keys`](Self::keys), new or not.
    pub fn insert_hashes(&mut self, hashes: &[u64]) {
        let (lines, layout, salts) = (self.storage.lines_mut(), self.layout, self.salts);
        self.kernel.run(
            #[inline(always)]
            |_| {
                for (index, &hash) in hashes.iter().enumerate() {
                    if let Some(&ahead) = hashes.get(index + LOOKAHEAD) {
                        prefetch_key(lines, layout, ahead);
                    }
                    set_key(lines, layout, &salts, hash);
                }
            },
        );
        self.keys = self.keys.saturating_add(hashes.len() as u64);
    }

    /// Adds every key of `other`, which must have been made with the same capacity and target.
    pub fn union(&mut self, other: &Self) -> Result<(), Error> {
        if self.layout != other.layout {
            return Err(Error::Invalid(format!(
                "only Bloom filters of one shape can be united, not {:?} and {:?}",
                self.layout, other.layout
            )));
        }
        let ours = self.storage.lines_mut()[1..].as_flattened_mut();
        let theirs = other.storage.lines()[1..].as_flattened();
        ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
        self.keys = self.keys.saturating_add(other.keys);
        Ok(())
    }

    queries!();

    /// [`contains`](Self::contains) for a ready hash.
    #[inline]
    pub fn contains_hash(&self, hash: u64) -> bool {
        self.contains_on(self.kernel, hash)
    }

    #[inline(always)]
    fn contains_on(&self, kernel: Kernel, hash: u64) -> bool {
        if self.layout.spread == 1 {
            self.has_probe(kernel, Probe::first(hash))
        } else {
            self.contains_spread(hash)
        }
    }

    #[inline(never)]
    fn contains_spread(&self, hash: u64) -> bool {
        self.layout.probes_of(hash).all(|probe| self.has_probe(self.kernel, probe))
    }

    #[inline(always)]
    fn has_probe(&self, kernel: Kernel, probe: Probe) -> bool {
        kernel.has_bits(
            &self.storage.lines()[self.layout.line_of(probe)],
            probe.seed(),
            &self.salts,
        )
    }

    /// Starts loading what [`contains_hash`](Self::contains_hash) will read.
    #[inline]
    pub fn prefetch_hash(&self, hash: u64) {
        prefetch_key(self.storage.lines(), self.layout, hash);
    }

    pub(crate) fn answer_batch(&self, hashes: &[u64], answers: &mut [bool]) {
        self.kernel.run(
            #[inline(always)]
            |kernel| {
                hashes.iter().take(LOOKAHEAD).for_each(|&hash| self.prefetch_hash(hash));
                for (index, (&hash, answer)) in hashes.iter().zip(answers).enumerate() {
                    if let Some(&ahead) = hashes.get(index + LOOKAHEAD) {
                        self.prefetch_hash(ahead);
                    }
                    *answer = self.contains_on(kernel, hash);
                }
            },
        );
    }

    /// How many keys were added. A union adds the two counts, so see also
    /// [`estimated_keys`](Self::estimated_keys).
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// The length of [`to_bytes`](Self::to_bytes), which is also the memory that the filter takes.
    pub fn size_bytes(&self) -> usize {
        self.layout.size_bytes()
    }

    /// The share of absent keys that get a "maybe" now. After an insert, this reads the whole filter.
    pub fn expected_rate(&self) -> f64 {
        if let Storage::Sealed(_, rate) = self.storage {
            return rate;
        }
        let Layout { probes, spread, .. } = self.layout;
        let per_line = self.mean_over_lines(|fill| libm::pow(fill, probes.into()));
        (libm::pow(per_line, spread.into()) + sizing::collision_rate(self.keys)).min(1.0)
    }

    /// The share of bits that are set: about a half at capacity. This reads the whole filter.
    pub fn fill(&self) -> f64 {
        self.mean_over_lines(|fill| fill)
    }

    /// The number of distinct keys, judged from the [`fill`](Self::fill). It is `u64::MAX` once every
    /// bit is set.
    pub fn estimated_keys(&self) -> u64 {
        let Layout { lines, probes, spread } = self.layout;
        let set_by_a_visit = 1.0 - libm::pow(1.0 - 1.0 / LINE_BITS as f64, probes.into());
        let visits = libm::log1p(-self.fill()) / libm::log1p(-set_by_a_visit / lines as f64);
        (visits / f64::from(spread)).round() as u64
    }

    /// The mean of a function of each line's fill.
    fn mean_over_lines(&self, of_fill: impl Fn(f64) -> f64) -> f64 {
        let mut lines_with = [0_u64; LINE_BITS + 1];
        self.kernel.run(
            #[inline(always)]
            |_| {
                for line in &self.storage.lines()[1..] {
                    let words = line.as_chunks().0.iter();
                    let ones: u32 = words.map(|&word| u64::from_le_bytes(word).count_ones()).sum();
                    lines_with[ones as usize] += 1;
                }
            },
        );
        let seen = lines_with.iter().enumerate().filter(|&(_, &lines)| lines > 0);
        let terms =
            seen.map(|(ones, &lines)| lines as f64 * of_fill(ones as f64 / LINE_BITS as f64));
        terms.sum::<f64>() / self.layout.lines as f64
    }
}

#[inline(always)]
fn set_key(lines: &mut [Line], layout: Layout, salts: &Salts, hash: u64) {
    if layout.spread == 1 {
        let probe = Probe::first(hash);
        return set_bits(&mut lines[layout.line_of(probe)], probe.seed(), salts);
    }
    for probe in layout.probes_of(hash) {
        set_bits(&mut lines[layout.line_of(probe)], probe.seed(), salts);
    }
}

#[inline(always)]
fn prefetch_key(lines: &[Line], layout: Layout, hash: u64) {
    let fetch = |probe| prefetch(lines.as_ptr().wrapping_add(layout.line_of(probe)));
    if layout.spread == 1 {
        fetch(Probe::first(hash));
    } else {
        layout.probes_of(hash).for_each(fetch);
    }
}

impl fmt::Debug for Bloom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bloom").field("keys", &self.keys).field("layout", &self.layout).finish()
    }
}
