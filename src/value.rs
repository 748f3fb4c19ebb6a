//! The bytes that a read returns.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use bytes::Bytes;

/// With its length and its tag, an inline value fills two cache lines.
const INLINE_BYTES: usize = 120;

/// A key that a scan returned.
pub type Key = Value;

/// Bytes that a read returned. It derefs to `[u8]`, and converts to [`Bytes`] and `Vec<u8>`.
///
/// It is a copy, so holding it pins nothing in the store. A small one needs no allocation.
#[derive(Clone)]
pub struct Value(Repr);

#[derive(Clone)]
enum Repr {
    Inline { len: u8, bytes: Aligned },
    Heap(Box<[u8]>),
}

/// Bytes that are copied faster for starting on a word.
#[derive(Clone)]
#[repr(align(8))]
struct Aligned([u8; INLINE_BYTES]);

impl From<&[u8]> for Value {
    #[inline]
    fn from(source: &[u8]) -> Self {
        if source.len() > INLINE_BYTES {
            return Self(Repr::Heap(source.into()));
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..source.len()].copy_from_slice(source);
        Self(Repr::Inline { len: source.len() as u8, bytes: Aligned(bytes) })
    }
}

impl Value {
    /// As `*place = Some(source.into())`, without the move, which would wait for the copy.
    #[inline]
    pub(crate) fn copy_into(place: &mut Option<Self>, source: &[u8]) {
        let empty =
            Self(Repr::Inline { len: source.len() as u8, bytes: Aligned([0; INLINE_BYTES]) });
        match &mut place.insert(empty).0 {
            Repr::Inline { bytes, .. } if source.len() <= INLINE_BYTES => {
                bytes.0[..source.len()].copy_from_slice(source)
            }
            large => *large = Repr::Heap(source.into()),
        }
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, bytes } => &bytes.0[..usize::from(*len)],
            Repr::Heap(bytes) => bytes,
        }
    }
}

impl From<Value> for Vec<u8> {
    fn from(value: Value) -> Self {
        match value.0 {
            Repr::Heap(bytes) => bytes.into(),
            Repr::Inline { .. } => value.to_vec(),
        }
    }
}

impl From<Value> for Bytes {
    fn from(value: Value) -> Self {
        Vec::from(value).into()
    }
}

impl AsRef<[u8]> for Value {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Value {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Value {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Value {}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (**self).cmp(other)
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}
