//! An embedded LSM key-value store, built for point lookups.
//!
//! Every table carries a Bloom or Ribbon filter, and a read asks the filters across files before
//! it seeks into any.
//!
//! ```
//! use skipstone::{Db, FilterPolicy, KeyspaceOptions};
//!
//! # let dir = tempfile::tempdir()?;
//! let db = Db::open(&dir)?;
//! let options = KeyspaceOptions::default().partitions(4).filter(FilterPolicy::ribbon(0.01));
//! let seen = db.keyspace_with("seen", options)?;
//! seen.insert("apple", "red")?;
//! assert_eq!(seen.get("apple")?.as_deref(), Some(&b"red"[..]));
//! assert_eq!(seen.multi_contains(&["apple", "pear"])?, [true, false]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start at [`Db`] and [`Keyspace`].
#![deny(clippy::disallowed_methods)]

// Each module uses only those after it.
mod api; // What users call.
pub mod inspect; // Reading a store's files without opening it.

mod lifecycle; // Opening, background threads and closing.

mod compaction; // From memtables to tables, and from tables to fewer tables.

mod store; // The shared state: commits, and edits of the catalog.

mod write; // The log, its syncs and its replay.

mod read; // Lookups through the skip layer, and merging scans.

mod version; // Which tables there are, and the manifest.

mod memtable;

// What everything rests on.
mod arguments;
mod clock;
mod counters;
mod directory;
mod error;
pub mod fs;
mod keys;
pub mod limits;
mod options;
mod range_deletes;
mod sync;
mod value;

pub use api::batch::Batch;
pub use api::builder::Builder;
pub use api::db::Db;
pub use api::explain::{Explanation, FilterAnswer, Outcome, TableVerdict, Verdict};
pub use api::ingest::{IngestProgress, Ingestion};
pub use api::iter::Iter;
pub use api::keyspace::Keyspace;
pub use api::reshard::ReshardReport;
pub use api::slots::SlotReport;
pub use api::snapshot::Snapshot;
pub use api::stats::{LevelStats, MemoryStats, PartitionStats, Stats};
pub use arguments::{KeyBounds, Pair};
pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{Error, Result};
pub use options::{Durability, FilterPolicy, KeyspaceConfig, KeyspaceOptions, ReadMode};
pub use skipstone_filter::Target;
pub use skipstone_shard::{self as shard, Routing};
pub use skipstone_sstable::{Compression, PrefixRule};
pub use value::{Key, Value};

/// The manual's examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/filters.md")]
#[doc = include_str!("../docs/sharding.md")]
struct Manual;
