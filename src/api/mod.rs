//! What users call. Each handle is a thin layer over the store, cheap to clone and to share.

pub(crate) mod builder;
pub(crate) mod db;
pub(crate) mod keyspace;

pub(crate) mod batch;
mod conditional;
pub(crate) mod iter;
pub(crate) mod snapshot;

mod checkpoint;
pub(crate) mod ingest;
pub(crate) mod reshard;
pub(crate) mod slots;

pub(crate) mod explain;
pub(crate) mod stats;
