//! Skipstone's table format: an immutable, sorted file of entries with an index and filters.
//!
//! ```text
//! | data blocks | index | filters | properties | directory | footer |
//! ```
//!
//! A [`Writer`] takes keys in ascending order. A [`Table`] answers [`may_contain`] from its
//! filters, [`get`] with a visit to one block, and scans through a [`Cursor`]. Every byte is
//! checked each time it is read from the file. The crate opens no files and starts no threads: it
//! writes to any [`std::io::Write`] and reads from any [`Source`].
//!
//! ```
//! use skipstone_filter::{Kind, Target, hash};
//! use skipstone_sstable::{Table, Version, Writer, WriterOptions};
//!
//! let mut writer = Writer::new(Vec::new(), WriterOptions::new(7));
//! writer.add(b"apple", [Version::put(1, b"red")])?;
//! writer.add(b"lime", [Version::put(2, b"green")])?;
//! let file = writer.finish(&[(Kind::Ribbon, Target::Rate(0.01))])?;
//!
//! let table = Table::open("fruit.sst", bytes::Bytes::from(file))?.resident()?;
//! assert!(table.may_contain(hash(b"lime"))?);
//! let seq = table.get(b"lime", hash(b"lime"), |entry| entry.versions().next().unwrap().seq)?;
//! assert_eq!(seq, Some(2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The file format is stable. The API serves the store and its tools, and beyond [`Table`]'s
//! methods for inspection it may change in any release.
//!
//! [`may_contain`]: Table::may_contain
//! [`get`]: Table::get

// The parts of a table, from the smallest up.
pub mod codec;
pub mod key;

mod block;
mod compression;
mod entry;
mod filters;
mod footer;
mod history;
mod index;
mod pages;
mod properties;
mod range_filter;

// Writing and reading whole tables.
mod cursor;
mod error;
mod inspect;
mod salvage;
mod sample;
mod seek;
mod source;
mod table;
mod writer;

pub use compression::{BlockCache, Compression};
pub use cursor::{Cursor, Direction};
pub use entry::{Entry, EntryKind, MAX_SEQ, Version, Versions};
pub use error::{Error, Result};
pub use filters::{FilterBlock, PrefixRule};
pub use footer::FORMAT_VERSION;
pub use index::{BlockRef, Leaf};
pub use inspect::Part;
pub use properties::{Outline, Owner, Properties};
pub use range_filter::RangeFilterBlock;
pub use salvage::{Found, Gap, Salvage};
pub use sample::Measure;
pub use source::{READ_AHEAD_BYTES, Source};
pub use table::Table;
pub use writer::{Writer, WriterOptions};

/// The longest key that a table holds.
pub const MAX_KEY_BYTES: usize = u16::MAX as usize;
