//! An embedded LSM key-value store, built for point lookups.
//!
//! Tables carry Bloom or Ribbon filters, and a read seeks only into those whose filter says "maybe".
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

// The modules, from the top of the store to the bottom. Each uses only those after it.
// A `Db` is a handle on an `Engine`, which is a `Store` (the shared state), a `Writer` and threads.
// `docs/tour.md` explains the design, and suggests an order for reading.
mod api; // The handles that users call.
pub mod inspect; // Reading a store's files without opening it.

mod repair; // Making a damaged store whole again.

mod metrics; // The health of the whole store, in this process and from outside.

mod stats; // What a keyspace holds, and what its filters have saved.

mod transaction; // Optimistic transactions.

mod bulk; // Bulk loads, resharding, moving slots, checkpoints and backups.

mod engine; // Opening and recovery, the background threads, and closing.

mod compaction; // From memtables to tables, and from many runs to fewer.

mod write; // Committing a batch: the write-ahead log and group commit.

mod store; // The shared state: publishing edits, snapshots, queues and health.

mod read; // Lookups, and scans that merge all runs.

mod catalog; // Which tables there are, in memory.

mod manifest; // Which tables there are, on disk.

mod skip; // The skip layer: passing over the tables that cannot hold a key.

mod memtable; // The recent writes, in memory.

mod run; // Tables, and sorted runs of them.

pub mod fs; // The file system, the store's directory and table files.

// Small parts that all of the above rest on, in alphabetical order. They use only each other.
mod arguments;
mod clock;
mod counters;
mod dead_stretches;
mod error;
mod explanation;
mod fields;
mod heads;
mod ids;
mod keys;
pub mod limits;
mod options;
mod range_tombstones;
mod sync;
mod value;

pub use api::batch::Batch;
pub use api::builder::{Builder, restore};
pub use api::db::Db;
pub use api::ingestion::{IngestProgress, Ingestion};
pub use api::iter::Iter;
pub use api::keyspace::Keyspace;
pub use api::reads::Readable;
pub use api::snapshot::Snapshot;
pub use api::transaction::Transaction;
pub use arguments::{KeyBounds, Pair};
pub use bulk::backup::BackupReport;
pub use bulk::reshard::ReshardReport;
pub use bulk::slots::SlotReport;
pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{Error, Result};
pub use explanation::{
    Explanation, FilterAnswer, Outcome, RangeExplanation, RangeVerdict, RunVerdict, TableVerdict,
    Verdict,
};
pub use metrics::{BackgroundError, DamagedTable, KeyspaceMetrics, Latency, Metrics};
pub use options::{Durability, FilterPolicy, KeyspaceConfig, KeyspaceOptions, ReadMode};
pub use repair::{LostRange, LostWrites, RepairReport, repair};
pub use skipstone_filter::Target;
pub use skipstone_shard::{self as shard, Routing};
pub use skipstone_sstable::{Compression, PrefixRule};
pub use stats::{LevelStats, MemoryStats, PartitionStats, Stats};
pub use value::{Key, Value};

/// The manual's examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/filters.md")]
#[doc = include_str!("../docs/sharding.md")]
struct Manual;
