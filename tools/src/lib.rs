//! The `skipstone` and `sstdump` programs: arguments, input files and printing.
//!
//! This library exists so that the two programs, their tests and their benchmarks share code. It
//! is not a stable interface.

// The two programs. Start here.
pub mod cli;
pub mod sstdump;

// The commands of `skipstone`.
pub mod check;
mod filter;
mod routing;
pub mod seeks;
mod store;

// Reading arguments and key files.
mod bounds;
pub mod format;
pub mod key_type;
pub mod keyfile;
mod strings;
mod units;

// Printing.
pub mod escape;
pub mod output;
pub mod progress;
pub mod report;

// Leaving nothing behind.
mod cleanup;

#[cfg(not(feature = "network"))]
const NO_NETWORK: &str = "this build has no network clients; for a redis:// or s3:// address, \
    build or install skipstone without --no-default-features, or with --features network";
