//! Routing of keys to slots and partitions. Everything here is pure: no I/O, threads or clocks.
//!
//! [`slot`] is Redis Cluster's function from a key to one of 16,384 slots. A [`Routing`] sends each
//! key to a partition under one of several schemes, and derives the routing that follows a resize
//! or a split. A [`Plan`] runs real keys through every scheme to show which suits them.
//!
//! ```
//! use skipstone_shard::{Routing, slot};
//!
//! assert_eq!(slot("{ada}:mail"), slot("{ada}:name"));
//!
//! let four = Routing::slots(4)?;
//! assert_eq!(four.partition_of(b"user:101")?, 3);
//!
//! // Splitting partition 3 leaves the others as they were.
//! let five = four.split(3)?;
//! assert_eq!(four.keeps_partition(&five, 0), Some(0));
//! assert_eq!(four.keeps_partition(&five, 3), None);
//! # Ok::<(), skipstone_shard::Error>(())
//! ```

#![forbid(unsafe_code)]

// From a key to a slot.
mod slot;

// The schemes.
mod modulo;
mod ranges;
mod ring;
mod slot_map;
mod splits;

// One type over all the schemes, and its text and byte forms.
mod codec;
mod parse;
mod reshape;
mod routing;

// Helping users to choose: tags that land where they want, and a scheme that suits their keys.
mod plan;
mod tags;

mod error;

pub use error::Error;
pub use parse::SCHEME_HELP;
pub use plan::{Plan, PlanReport, PlanRow, Unfit};
pub use ranges::DigestForm;
pub use ring::{DEFAULT_VIRTUAL_NODES, Node};
pub use routing::Routing;
pub use slot::{SLOT_COUNT, hash_tag, slot};
pub use slot_map::Pin;
pub use tags::{same_slot, tag_for_slot};

/// The most partitions that a routing can have.
pub const MAX_PARTITIONS: usize = 1024;
