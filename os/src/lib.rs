//! File calls that keep the same promises on Linux, macOS and Windows, where those of the standard
//! library do not. Skipstone's store and its filter files are both built on them.

#[cfg(windows)]
mod names;
mod positioned;
mod sync;
#[cfg(windows)]
pub mod windows;

#[cfg(unix)]
pub use std::fs::{remove_file, rename};

#[cfg(windows)]
pub use names::{remove_file, rename};
pub use positioned::{read_exact_at, write_all_at};
pub use sync::{sync_all, sync_data, sync_dir, sync_open_dir};
