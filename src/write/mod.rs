//! The write path.
//!
//! A batch is encoded once as [`ops`]. Its [commit] appends those bytes to the [write-ahead log](wal)
//! and applies them to the memtables, and then waits for a sync that it shares with other writers by
//! [group commit](group_commit). When the store opens, [replay] reads the log back into memtables.

pub(crate) mod claims;
pub(crate) mod commit;
pub(crate) mod conditional;
pub(crate) mod group_commit;
pub(crate) mod ops;
pub(crate) mod replay;
mod rotate;
pub(crate) mod wal;
