//! A filter whose kind is chosen at run time, or by its bytes.

use std::fmt;

use bytes::Bytes;

use crate::format::{Header, Tag};
use crate::query::queries;
use crate::{Bloom, Error, Ribbon, Target};

/// The two kinds of filter that are built from a known set of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// See [`Bloom`].
    Bloom,
    /// See [`Ribbon`].
    Ribbon,
}

impl Kind {
    pub(crate) fn of(header: Header) -> Result<Self, Error> {
        match header.tag {
            Tag::Bloom => Ok(Self::Bloom),
            Tag::Ribbon => Ok(Self::Ribbon),
            other => Err(Error::Unsupported(format!("a {other:?} filter, not a Bloom or Ribbon"))),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bloom => "bloom",
            Self::Ribbon => "ribbon",
        })
    }
}

/// A filter of either [`Kind`]. Clones of one that was built or read from bytes share those bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Filter {
    /// A Bloom filter.
    Bloom(Bloom),
    /// A Ribbon filter.
    Ribbon(Ribbon),
}

macro_rules! either {
    ($self:ident.$($call:tt)*) => {
        match $self {
            Self::Bloom(bloom) => bloom.$($call)*,
            Self::Ribbon(ribbon) => ribbon.$($call)*,
        }
    };
}

impl Filter {
    /// Builds a filter on the calling thread, sized for the number of distinct `hashes`.
    pub fn build(kind: Kind, hashes: Vec<u64>, target: Target) -> Result<Self, Error> {
        match kind {
            Kind::Bloom => Bloom::from_hashes(hashes, target).map(Self::Bloom),
            Kind::Ribbon => {
                Ribbon::builder(target).threads(1).build_from_hashes(hashes).map(Self::Ribbon)
            }
        }
    }

    /// Checks the bytes of either kind, then uses them in place. Any alignment works, and a 64-byte
    /// boundary is fastest.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        match Kind::of(Header::read(&mut &bytes[..])?)? {
            Kind::Bloom => Bloom::from_bytes(bytes).map(Self::Bloom),
            Kind::Ribbon => Ribbon::from_bytes(bytes).map(Self::Ribbon),
        }
    }

    /// The filter as versioned, checksummed bytes.
    pub fn to_bytes(&self) -> Bytes {
        either!(self.to_bytes())
    }

    queries!();

    /// [`contains`](Self::contains) for a ready hash.
    #[inline]
    pub fn contains_hash(&self, hash: u64) -> bool {
        either!(self.contains_hash(hash))
    }

    /// Starts loading what [`contains_hash`](Self::contains_hash) will read. Call it on several
    /// filters before asking any, and their cache misses overlap.
    #[inline]
    pub fn prefetch_hash(&self, hash: u64) {
        either!(self.prefetch_hash(hash));
    }

    fn answer_batch(&self, hashes: &[u64], answers: &mut [bool]) {
        either!(self.answer_batch(hashes, answers));
    }

    /// Which kind of filter this is.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Bloom(_) => Kind::Bloom,
            Self::Ribbon(_) => Kind::Ribbon,
        }
    }

    /// The number of keys.
    pub fn keys(&self) -> u64 {
        either!(self.keys())
    }

    /// The length of [`to_bytes`](Self::to_bytes), which is also the memory that the filter takes.
    pub fn size_bytes(&self) -> usize {
        either!(self.size_bytes())
    }

    /// The share of absent keys that get a "maybe".
    pub fn expected_rate(&self) -> f64 {
        either!(self.expected_rate())
    }
}
