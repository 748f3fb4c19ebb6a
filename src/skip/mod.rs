//! The skip layer: what lets a read pass over the tables that cannot hold its key.
//!
//! A key may lie in any run of its partition, and looking in one costs a seek. So a lookup first
//! narrows each run down to at most one [candidate](candidates) table by key range, and then asks that
//! table's filter. A filter's "no" is certain. Only a "maybe" is followed by a seek.
//!
//! - [`candidates`] finds the tables and asks their filters.
//! - [`prefetch`] makes a single lookup's cache misses overlap.
//! - [`disk`] tells when reads are reaching the disk, so that those can be overlapped too.
//! - [`policy`] chooses each new table's filter, and [`range_bits`] the size of its range filter.

pub(crate) mod candidates;
pub(crate) mod disk;
pub(crate) mod policy;
pub(crate) mod prefetch;
pub(crate) mod range_bits;
