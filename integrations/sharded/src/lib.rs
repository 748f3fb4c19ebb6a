//! One filter in many shards, and the file that holds one.
//!
//! Each item belongs to one shard, so a filter of any size is built a shard at a time in bounded
//! memory, and its shards can lie on different machines. [`FilterFile`] keeps them in a local file.
//! The `skipstone-cluster` crate keeps them on servers, with the same [`Route`], [`Spec`],
//! [`Spool`] and [`Report`].
//!
//! ```
//! use skipstone_filter::Kind;
//! use skipstone_sharded::{FileBuilder, FilterFile, Spec};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("trees.filter");
//! let mut builder = FileBuilder::new(&path, Spec { kind: Kind::Ribbon, ..Spec::default() })?;
//! for tree in ["ash", "birch", "cedar"] {
//!     builder.push(tree)?;
//! }
//! builder.commit(|_done, _shards| ())?;
//!
//! let trees = FilterFile::open(&path)?;
//! assert_eq!(trees.contains_many(&["cedar", "oak"])?, [true, false]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// From items to shards, wherever those are kept.
mod route;
mod spec;
mod spool;

// Shards in a file.
mod file;

mod error;
mod report;

pub use error::Error;
pub use file::{FileAdder, FileBuilder, FilterFile};
pub use report::{Report, ShardReport};
pub use route::{Route, shard_at};
pub use spec::{MAX_METADATA_BYTES, MAX_SHARDS, Spec};
pub use spool::{Keep, Spool};
