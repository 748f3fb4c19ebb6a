//! The read path.
//!
//! A [lookup](get) goes through the memtables and then the runs, newest first, and stops at the first
//! version of its key. A [scan] [chooses](query) the runs that may hold keys of its range,
//! [seeks] into them all at once, and [merges](merge) them into one stream in key order.

mod changes;
mod count;
mod explain;
mod get;
pub(crate) mod lookups;
mod multi_get;

pub(crate) mod input;
pub(crate) mod merge;
mod query;
pub(crate) mod scan;
mod seeks;

use std::sync::Arc;

use skipstone_sstable::{EntryKind, Version};

use crate::catalog::view::View;
use crate::clock::StoreClock;

/// The time that expiry is judged by.
#[derive(Clone, Copy)]
pub(crate) enum Time<'a> {
    /// The clock, which is read only when a value with an expiry time is met.
    Live(&'a StoreClock),
    Fixed(u64),
}

impl Time<'_> {
    #[inline]
    pub fn now_ms(self) -> u64 {
        match self {
            Self::Live(clock) => clock.now_ms(),
            Self::Fixed(time_ms) => time_ms,
        }
    }

    /// Whether `time_ms` has come. `u64::MAX` stands for never, and spares a reading of the clock.
    #[inline]
    pub fn has_reached(self, time_ms: u64) -> bool {
        time_ms != u64::MAX && time_ms <= self.now_ms()
    }
}

/// A keyspace at one point in the order of writes. It sees the versions up to `seq`, and no later ones.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub view: &'a Arc<View>,
    pub seq: u64,
    pub time: Time<'a>,
}

/// A value that a reader has found, borrowed from where it is stored.
#[derive(Clone, Copy)]
pub(crate) struct Hit<'a> {
    pub value: &'a [u8],
    pub expires_ms: Option<u64>,
}

/// What a key holds, as far as one memtable or table, or all of them, can tell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lookup<T> {
    Found(T),
    /// Its newest version is a tombstone.
    Deleted,
    /// Its newest version is covered by a range tombstone.
    RangeDeleted,
    Expired,
    /// It has no version here. Only this answer sends a lookup on to older data.
    NotFound,
}

impl<T> Lookup<T> {
    #[inline(always)]
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::NotFound)
    }

    #[inline(always)]
    pub fn found(self) -> Option<T> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }
}

impl Reader<'_> {
    /// What `key` holds, given the newest of its versions that this reader sees. A value is lent to
    /// `take`.
    #[inline(always)]
    pub fn resolve<T>(
        &self,
        key: &[u8],
        version: Option<Version>,
        take: impl FnOnce(Hit) -> T,
    ) -> Lookup<T> {
        let Some(Version { seq, kind }) = version else { return Lookup::NotFound };
        let EntryKind::Put { value, expires_ms } = kind else { return Lookup::Deleted };
        if self.view.covering(key, seq, self.seq).is_some() {
            Lookup::RangeDeleted
        } else if expires_ms.is_some_and(|expiry| expiry <= self.time.now_ms()) {
            Lookup::Expired
        } else {
            Lookup::Found(take(Hit { value, expires_ms }))
        }
    }
}
