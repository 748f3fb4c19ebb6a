//! Tests of the two programs and the key-file reader, one module a scenario.

// The scenarios run the programs through `sh`.
#![cfg(unix)]

mod format;
mod golden;
mod inspection;
mod key_files;
mod manners;
#[cfg(target_os = "linux")]
mod manual;
mod pipes;
mod repair;
mod round_trip;
mod seeks;
mod support;
mod tour;
mod watching;
