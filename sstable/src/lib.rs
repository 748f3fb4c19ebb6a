//! Skipstone's table format.
