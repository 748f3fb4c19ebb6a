//! The one error type of the crate.

/// Why a filter could not be made, read or changed. A failed call changes nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is out of range, or the arguments cannot all be met.
    #[error("{0}")]
    Invalid(String),
    /// The filter would pass a size limit. Nothing was allocated.
    #[error("the filter would take {bytes} bytes, over the limit of {limit}")]
    TooLarge {
        /// The size that was called for.
        bytes: u64,
        /// The largest size allowed.
        limit: u64,
    },
    /// The system refused the memory.
    #[error("out of memory: could not allocate {bytes} bytes for a filter")]
    OutOfMemory {
        /// The size of the refused allocation.
        bytes: usize,
    },
    /// A non-scaling filter holds as many items as it was made for.
    #[error("the non-scaling filter is full, at {capacity} items")]
    Full {
        /// The number of items that the filter was made for.
        capacity: u64,
    },
    /// The bytes are not a whole, undamaged filter.
    #[error("bad filter bytes: {0}")]
    Damaged(&'static str),
    /// The bytes are a filter of another kind, or of a format that this version does not read.
    #[error("unsupported filter bytes: {0}")]
    Unsupported(String),
}

/// Fails with [`Error::Damaged`] unless the bytes being read are `sound`.
pub(crate) fn ensure(sound: bool, fault: &'static str) -> Result<(), Error> {
    if sound { Ok(()) } else { Err(Error::Damaged(fault)) }
}
