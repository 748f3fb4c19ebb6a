//! The simulation's clock, and the values that expire by it.
//!
//! Once the clock has passed a value's expiry time, the value has *lapsed*. If the clock then steps
//! back it may return, or compaction may have dropped it. So the model forgets a value when it
//! lapses: its key must hold that value or nothing, and never the one before.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use skipstone::fs::MemoryFs;
use skipstone::{Builder, Clock, Db, ManualClock};

use crate::support::builder;

#[derive(Default)]
pub struct Calendar {
    pub clock: ManualClock,
    /// The latest time that the clock has shown.
    pub latest: Duration,
    /// By value, since no two values are the same.
    leases: HashMap<String, Lease>,
    /// How many values have lapsed, and the keyspaces and keys that they were written to.
    pub lapsed: usize,
    lapsed_keys: BTreeSet<(String, String)>,
}

struct Lease {
    place: (String, String),
    expires_ms: u64,
    has_lapsed: bool,
}

impl Calendar {
    /// A store on `disk` that goes by this clock.
    pub fn builder(&self, disk: &MemoryFs) -> Builder {
        builder(disk).clock(self.clock.clone())
    }

    /// The same for a store in another folder.
    pub fn builder_at(&self, disk: &MemoryFs, path: &str) -> Builder {
        Db::builder(path)
            .file_system(disk.clone())
            .clock(self.clock.clone())
            .memory_budget(64 << 10)
    }

    pub fn now(&self) -> Duration {
        Duration::from_millis(self.clock.now_ms())
    }

    /// Notes that `value` is about to be written with this time to live.
    pub fn add_lease(&mut self, keyspace: &str, key: &str, value: &str, ttl: Duration) {
        let (place, expires_ms) = ((keyspace.into(), key.into()), (self.now() + ttl).as_millis());
        let lease = Lease { place, expires_ms: expires_ms as u64, has_lapsed: false };
        self.leases.insert(value.into(), lease);
    }

    pub fn set(&mut self, time: Duration) {
        self.clock.set(time);
        self.latest = self.latest.max(time);
        for lease in self.leases.values_mut() {
            if !lease.has_lapsed && lease.expires_ms <= self.clock.now_ms() {
                lease.has_lapsed = true;
                self.lapsed += 1;
                self.lapsed_keys.insert(lease.place.clone());
            }
        }
    }

    pub fn has_lapsed(&self, value: &str) -> bool {
        self.leases.get(value).is_some_and(|lease| lease.has_lapsed)
    }

    /// The keys of `keyspace` under which a value has lapsed.
    pub fn lapsed_keys(&self, keyspace: &str) -> impl Iterator<Item = &String> {
        self.lapsed_keys.iter().filter(move |place| place.0 == keyspace).map(|place| &place.1)
    }

    /// When `value` expires, if it was written with a time to live. It was just read, so this
    /// panics if that time has come.
    pub fn expiry_of_live(&self, value: &str) -> Option<u64> {
        let expires_ms = self.leases.get(value)?.expires_ms;
        assert!(expires_ms > self.clock.now_ms(), "{value} was read after it had expired");
        Some(expires_ms)
    }
}
