//! Fast Bloom and Ribbon filters.
//!
//! A filter answers "is this key in the set?" with "no" or "maybe", in a few bits a key. It never
//! says "no" to a key that it holds.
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
mod parallel;
mod query;
mod sort;

mod bloom;
mod ribbon;

mod filter;
mod shape;

pub use bloom::Bloom;
pub use bytes::Bytes;
pub use error::Error;
pub use filter::{Filter, Kind};
pub use hash::hash;
pub use kernel::Kernel;
pub use ribbon::{Effort, Ribbon, RibbonBuilder};
pub use shape::Shape;
pub use target::Target;
