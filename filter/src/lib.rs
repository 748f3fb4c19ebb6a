//! Fast Bloom, Ribbon and range filters.
//!
//! A filter answers "is this key in the set?" with "no" or "maybe", in a few bits a key. It never
//! says "no" to a key that it holds.
//!
//! | type | takes keys | bits a key at 1% |
//! |---|---|---|
//! | [`Ribbon`] | all at once | 6.75 |
//! | [`Bloom`] | at any time, up to a capacity | 9.9 |
//! | [`ScalableBloom`] | at any time, with no known bound | more with each growth |
//!
//! A [`RangeFilter`] answers "is any key between these two?" in the same way.
//!
//! [`Kind`] sizes a filter on paper. [`Filter`] is a Bloom or a Ribbon, chosen at run time, and
//! [`Shape`] asks one that stays on disk. The crate does no I/O.
//!
//! ```
//! use skipstone_filter::{Ribbon, Target};
//!
//! let ribbon = Ribbon::from_keys(["ash", "birch", "cedar"], Target::Rate(0.001))?;
//! assert!(ribbon.contains("birch"));
//!
//! let loaded = Ribbon::from_bytes(ribbon.to_bytes())?;
//! assert_eq!(loaded.contains_many(["cedar", "oak"]), [true, false]);
//! # Ok::<(), skipstone_filter::Error>(())
//! ```

mod error;
mod hash;
mod target;

mod format;
mod kernel;
pub mod memory;
mod query;

mod bloom;
mod range;
mod ribbon;

mod filter;
mod scalable;
mod shape;
mod sizing;

pub use bloom::Bloom;
pub use bytes::Bytes;
pub use error::Error;
pub use filter::{Filter, Kind};
pub use hash::hash;
pub use kernel::Kernel;
pub use range::{RangeFilter, RangeFilterBuilder, RangeProbe};
pub use ribbon::{Effort, Ribbon, RibbonBuilder};
pub use scalable::{ScalableBloom, ScalableBuilder, SubFilter};
pub use shape::Shape;
pub use target::Target;
