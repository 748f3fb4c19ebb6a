//! How far the writes have come.
//!
//! Every write gets the next sequence number. It is first *logged*: in the write-ahead log and the
//! memtable. It is *durable* once the log has been synced, and *visible* once readers may see it.
//! A synced write becomes visible when it is durable, and a buffered one before. No write overtakes
//! an earlier one, so one number for each stage says how far they have come.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::sync::AtomicU64;

#[derive(Default)]
pub(crate) struct Sequences {
    visible: CachePadded<AtomicU64>,
    logged: AtomicU64,
    durable: AtomicU64,
}

impl Sequences {
    #[inline]
    pub fn visible(&self) -> u64 {
        self.visible.load(Acquire)
    }

    #[inline]
    pub fn logged(&self) -> u64 {
        self.logged.load(Acquire)
    }

    #[inline]
    pub fn durable(&self) -> u64 {
        self.durable.load(Acquire)
    }

    /// Only the holder of the write lock calls this.
    #[inline]
    pub fn set_logged(&self, seq: u64) {
        self.logged.store(seq, Release);
    }

    /// Makes the batch from `first` to `last` visible without a sync. That fails while an earlier
    /// batch still waits for its own.
    #[inline]
    pub fn try_make_visible(&self, first: u64, last: u64) -> bool {
        self.visible.compare_exchange(first - 1, last, Release, Relaxed).is_ok()
    }

    /// Notes that the writes up to `seq` are durable, and so visible.
    pub fn set_durable(&self, seq: u64) {
        self.visible.fetch_max(seq, AcqRel);
        self.durable.fetch_max(seq, AcqRel);
    }

    /// As [`Sequences::set_durable`], for writes that did not come through this process's log.
    pub fn advance_all_to(&self, seq: u64) {
        self.logged.fetch_max(seq, AcqRel);
        self.set_durable(seq);
    }
}
