//! What compaction remembers of a partition between its steps.
//!
//! None of it is stored. Each step leaves ordinary runs behind, so after a close the picker starts
//! from those.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::partition::Added;
use crate::keys::KeyRange;

#[derive(Default)]
pub(crate) struct Upkeep {
    /// The merges that have been begun. They take turns, a slice at a time.
    pub merges: VecDeque<Merge>,
    /// The regions of the slices that threads are working on. No two meet.
    pub running: Vec<Region>,
    /// When the garbage was last estimated.
    pub estimated: Option<Estimated>,
    /// What scans had lost in all runs when the picker last looked.
    pub scan_cost_ns: u64,
}

/// A range of keys in neighbouring runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    /// By number.
    pub runs: RangeInclusive<u64>,
    pub keys: KeyRange,
}

impl Region {
    /// Whether it has any of the keys from `min_key` to `max_key`.
    pub fn has_keys_in(&self, min_key: &[u8], max_key: &[u8]) -> bool {
        self.keys.low.as_slice() <= max_key && self.keys.ends_after(min_key)
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.has_runs_in(&other.runs)
            && self.keys.ends_after(&other.keys.low)
            && other.keys.ends_after(&self.keys.low)
    }

    pub fn has_runs_in(&self, runs: &RangeInclusive<u64>) -> bool {
        self.runs.start() <= runs.end() && runs.start() <= self.runs.end()
    }
}

/// The task of bringing all of a region into its oldest run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Merge {
    pub region: Region,
    /// The tables with lower numbers are rewritten even if they overlap no other.
    pub rewrites_below: u64,
}

/// The circumstances of an estimate of garbage. While they hold, so does the estimate.
#[derive(Clone, Copy)]
pub(crate) struct Estimated {
    /// It saw the flushes and loads up to here.
    pub added: Added,
    /// It saw the writes up to here, and so many snapshots that were older.
    pub seq: u64,
    pub snapshots: usize,
    /// When much more will have expired.
    pub until_ms: u64,
    /// Whether it was held to the share that an idle store may keep.
    pub was_idle: bool,
}
