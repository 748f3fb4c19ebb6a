//! The handles that users call. Each is a thin layer over the engine, cheap to clone and to share.

pub(crate) mod builder;
pub(crate) mod db;
pub(crate) mod keyspace;

pub(crate) mod iter;
pub(crate) mod reads;
pub(crate) mod snapshot;

pub(crate) mod batch;
mod conditional;
pub(crate) mod ingestion;
mod sharding;
pub(crate) mod transaction;

pub(crate) mod stats;
