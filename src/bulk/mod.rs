//! Work on whole tables at a time, which bypasses the write-ahead log and the memtables.

pub(crate) mod checkpoint;
pub(crate) mod export;
pub(crate) mod ingest;
pub(crate) mod reshard;
pub(crate) mod slots;
mod sort_buffer;
