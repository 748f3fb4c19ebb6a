//! What a write is made of: its encoding, the log, the shared sync and the memtables of one log.
//!
//! [`store::commit`](crate::store::commit) takes a batch through them in order.

pub(crate) mod generation;
pub(crate) mod group_sync;
pub(crate) mod log;
pub(crate) mod ops;
pub(crate) mod replay;
