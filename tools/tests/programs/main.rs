//! Tests of the two programs and the key-file reader, one module a scenario.

mod key_files;

// The other scenarios run the programs through `sh`. `scripts/platforms.sh` points them at the
// programs for Windows from Linux.
#[cfg(unix)]
mod format;
#[cfg(unix)]
mod golden;
#[cfg(unix)]
mod inspection;
#[cfg(unix)]
mod manners;
#[cfg(target_os = "linux")]
mod manual;
#[cfg(unix)]
mod pipes;
#[cfg(unix)]
mod repair;
#[cfg(unix)]
mod round_trip;
#[cfg(unix)]
mod seeks;
#[cfg(unix)]
mod support;
#[cfg(unix)]
mod tour;
#[cfg(unix)]
mod watching;
