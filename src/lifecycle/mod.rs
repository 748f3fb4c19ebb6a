//! A store's life: opening and recovery, the background threads, and closing.

mod background;
#[cfg(all(test, loom))]
mod interleavings;
pub(crate) mod open;
