//! A log, replayed by a store that is then read and written.
#![no_main]

use skipstone_fuzz::store::{file, use_with};

skipstone_fuzz::target!(|| vec![file(".wal")], |bytes| use_with(&[".wal"], bytes));
