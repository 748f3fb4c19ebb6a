//! The `skipstone` and `sstdump` programs: arguments, input files and printing.
//!
//! This library exists so that the two programs, their tests and their benchmarks share code. It
//! is not a stable interface.

// Reading users' keys.
pub mod format;
pub mod keyfile;
mod strings;

// Printing.
pub mod escape;
pub mod output;
pub mod progress;
pub mod report;

// The commands.
pub mod check;
