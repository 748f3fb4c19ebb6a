//! Work on whole tables at a time, which bypasses the write-ahead log and the memtables.

pub(crate) mod backup;
pub(crate) mod checkpoint;
pub(crate) mod export;
mod image;
pub(crate) mod in_place;
pub(crate) mod ingest;
mod layers;
pub(crate) mod reshard;
pub(crate) mod slots;
mod sort_buffer;
