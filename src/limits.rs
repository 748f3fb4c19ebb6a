//! What the store accepts. Past a limit it refuses with [`Error::InvalidInput`], before anything
//! is logged.

use crate::error::{Error, Result};

/// The longest key. The empty key is a key like any other.
pub const MAX_KEY_BYTES: usize = skipstone_sstable::MAX_KEY_BYTES;
/// The longest value.
pub const MAX_VALUE_BYTES: usize = 512 << 20;
/// The largest batch, as [`Batch::size_bytes`](crate::Batch::size_bytes) counts it.
pub const MAX_BATCH_BYTES: usize = 1 << 30;
/// The most partitions in a keyspace.
pub const MAX_PARTITIONS: usize = skipstone_shard::MAX_PARTITIONS;
/// The most keyspaces in a store.
pub const MAX_KEYSPACES: usize = 4096;
/// The longest keyspace name. A name is any text that is not empty, and never becomes a path.
pub const MAX_NAME_BYTES: usize = 255;
/// The most metadata in a keyspace.
pub const MAX_METADATA_BYTES: usize = 1024;
/// The smallest memory budget.
pub const MIN_MEMORY_BUDGET_BYTES: usize = 16 << 10;

#[inline]
pub(crate) fn check(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit { Ok(()) } else { Err(too_long(what, bytes, limit)) }
}

#[cold]
fn too_long(what: &str, bytes: usize, limit: usize) -> Error {
    Error::InvalidInput(format!("{what} of {bytes} bytes is over the limit of {limit} bytes"))
}
