//! The bumped Ribbon filter (Dillinger and Walzer 2021; Dillinger, Hübschle-Schneider, Sanders and
//! Walzer 2022).
//!
//! The filter is an array of slots. Each key gives an equation: the XOR of some of 64 neighbouring
//! slots must equal the key's fingerprint. Building the filter solves all the equations, and a
//! query checks one. Keys whose equations do not fit are bumped to a further, smaller layer.
//!
//! **Start with `plain.rs`**, which explains the algorithm and writes it out with no tuning. It is
//! the reference that the tests check the other modules against.
//!
//! `layout` defines the equations and the bytes, `band` does the Gaussian elimination, `solve` the
//! back-substitution, `sizing` picks the width of the fingerprint, and `build` runs them in turn.
//! `batch` answers many keys at once.

mod band;
mod batch;
mod build;
mod layout;
mod parallel;
#[cfg(test)]
mod plain;
mod sizing;
mod solve;
mod sort;

use std::convert::Infallible;
use std::fmt;

use bytes::Bytes;

pub use build::{Effort, RibbonBuilder};
pub(crate) use layout::{Layout, MAX_WINDOW_BYTES, Window};
pub(crate) use sizing::{bytes_at, rate_at};

use self::layout::Key;
use crate::format::{Header, Tag};
use crate::query::queries;
use crate::{Error, Kernel, Target};

/// A Ribbon filter: built once from all its keys, in little more than the theoretical minimum of
/// space. A rate of 1% costs about 6.75 bits a key. Clones share their bytes.
#[derive(Clone)]
pub struct Ribbon {
    bytes: Bytes,
    layout: Layout,
    kernel: Kernel,
    header: Header,
}

impl Ribbon {
    /// A filter of `keys`, which may repeat and come in any order.
    pub fn from_keys(
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        target: Target,
    ) -> Result<Self, Error> {
        Self::builder(target).build_from_keys(keys)
    }

    /// [`from_keys`](Self::from_keys) for keys that are already [hashed](crate::hash()).
    pub fn from_hashes(
        hashes: impl IntoIterator<Item = u64>,
        target: Target,
    ) -> Result<Self, Error> {
        Self::builder(target).build_from_hashes(hashes)
    }

    /// A build with a choice of threads and effort.
    pub fn builder(target: Target) -> RibbonBuilder {
        RibbonBuilder::new(target)
    }

    /// Checks bytes from [`to_bytes`](Self::to_bytes), then uses them in place, at any alignment.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        let (header, fields) = Header::verify(&bytes, Tag::Ribbon)?;
        let layout = Layout::read(fields, bytes.len())?;
        Ok(Self { bytes, layout, kernel: Kernel::best(), header })
    }

    /// The filter as versioned, checksummed bytes, with no copy.
    pub fn to_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// The same filter, run on another kernel.
    #[must_use]
    pub fn with_kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    queries!();

    /// [`contains`](Self::contains) for a key that is already [hashed](crate::hash()).
    #[inline]
    pub fn contains_hash(&self, hash: u64) -> bool {
        self.locate(hash)
            .is_some_and(|(window, key)| window.satisfies(self.kernel, &self.bytes, key))
    }

    /// Starts loading what [`contains_hash`](Self::contains_hash) will read.
    #[inline]
    pub fn prefetch_hash(&self, hash: u64) {
        if let Some((window, _)) = self.locate(hash) {
            window.prefetch(&self.bytes);
        }
    }

    #[inline(always)]
    fn locate(&self, hash: u64) -> Option<(Window, Key)> {
        let codes_at = |index| Ok::<_, Infallible>(self.bytes[self.layout.codes_at + index]);
        let Ok(found) = self.layout.locate(hash, codes_at);
        found.map(|(block, key)| (self.layout.window(block), key))
    }

    pub(crate) fn answer_batch(&self, hashes: &[u64], answers: &mut [bool]) {
        self.kernel.run(
            #[inline(always)]
            |kernel| batch::answer(self, kernel, hashes, answers),
        );
    }

    /// The number of distinct keys.
    pub fn keys(&self) -> u64 {
        self.header.keys
    }

    /// The length of [`to_bytes`](Self::to_bytes), which is also the memory that the filter takes.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The false-positive rate: the share of absent keys that get a "maybe".
    pub fn expected_rate(&self) -> f64 {
        self.header.rate
    }

    /// How many layers the keys took. Each holds about a twelfth as many as the one before.
    pub fn layers(&self) -> usize {
        self.layout.layers.len()
    }
}

impl fmt::Debug for Ribbon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ribbon").field("keys", &self.keys()).field("layout", &self.layout).finish()
    }
}
