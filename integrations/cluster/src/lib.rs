//! One filter sharded over a Valkey or Redis Cluster, or over the keys of a single server.
//!
//! The servers do the replication, failover and resharding. This crate spreads the shards over the
//! slots, splits batches between them, and replaces the whole filter under its readers. A shard
//! that is missing or out of reach is an error, and never reads as "absent".
//!
//! ```no_run
//! use skipstone_cluster::{Address, ClusterBuilder, ClusterFilter, Spec};
//!
//! let address: Address = "redis://127.0.0.1:6379/seen".parse()?;
//! let mut builder = ClusterBuilder::new(&address, Spec { capacity: Some(50_000_000), ..Spec::default() })?;
//! builder.push("ash")?;
//! builder.commit(|_done, _shards| ())?;
//!
//! let mut seen = ClusterFilter::open(&address)?;
//! seen.insert_many(&["birch", "cedar"])?;
//! assert_eq!(seen.contains_many(&["ash", "cedar", "oak"])?, [true, true, false]);
//! # Ok::<(), skipstone_cluster::Error>(())
//! ```

// Reaching the servers.
mod address;
mod exchange;
mod replicas;
mod servers;
mod topology;

// What is kept on them.
mod catalog;
mod layout;
mod lease;
mod shard;

// The filter.
mod build;
mod filter;
mod growth;
mod info;

mod error;

pub use address::Address;
pub use build::ClusterBuilder;
pub use error::Error;
pub use filter::ClusterFilter;
pub use layout::Keys;
pub use skipstone_filter::Kind;
pub use skipstone_sharded::{Report, Route, ShardReport, Spec};
