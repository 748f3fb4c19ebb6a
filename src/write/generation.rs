//! A generation: the memtables of all keyspaces that hold the writes of one log.
//!
//! They are frozen and flushed together, in one edit. So a flush never keeps half a batch, and an
//! idle keyspace never keeps a log alive.

use std::collections::BTreeMap;
use std::path::Path;

use skipstone_filter::hash;
use skipstone_sstable::Version;
use smallvec::SmallVec;

use super::ops::Op;
use crate::error::{IoContext, Result};
use crate::memtable::{Memtable, MemtableWriter};
use crate::range_deletes::RangeDelete;

/// How many writes overlap their cache misses.
const GROUP_OPS: usize = 64;

pub(crate) struct Generation {
    pub log_number: u64,
    /// The last write in it, or in the generations before it.
    pub last_seq: u64,
    pub cost_bytes: usize,
    capacity_bytes: usize,
    members: BTreeMap<u32, Member>,
}

/// One keyspace's part of a generation.
pub(crate) struct Member {
    pub writer: MemtableWriter,
    deletes: u64,
    pub expiring: u64,
    expiry_sum_ms: u128,
}

impl Member {
    /// About how many of the writes are deletes, or have expired by now.
    pub fn dead_entries(&self, now_ms: u64) -> u64 {
        let mean_has_passed = self.expiry_sum_ms <= u128::from(now_ms) * u128::from(self.expiring);
        self.deletes + if mean_has_passed { self.expiring } else { 0 }
    }
}

impl Generation {
    pub fn new(log_number: u64, last_seq: u64, capacity_bytes: usize) -> Self {
        Self { log_number, last_seq, cost_bytes: 0, capacity_bytes, members: BTreeMap::new() }
    }

    #[inline]
    pub fn has_room_for(&self, cost_bytes: usize) -> bool {
        self.cost_bytes + cost_bytes <= self.capacity_bytes
    }

    /// Gives `keyspace` a memtable if it has none, so that [`Generation::apply`] cannot fail.
    #[inline]
    pub fn admit(
        &mut self,
        keyspace: u32,
        expected_keys: impl FnOnce() -> usize,
        store: &Path,
    ) -> Result<()> {
        use std::collections::btree_map::Entry;
        if let Entry::Vacant(place) = self.members.entry(keyspace) {
            let writer = MemtableWriter::new(self.log_number, self.capacity_bytes, expected_keys());
            let writer = writer.doing("allocate a memtable for", store)?;
            place.insert(Member { writer, deletes: 0, expiring: 0, expiry_sum_ms: 0 });
        }
        Ok(())
    }

    /// Starts fetching the index slots of the first group of `ops`. Misses overlap only in a loop
    /// that does nothing else, so the keys are hashed beforehand.
    #[inline]
    pub fn prefetch<'a>(&self, ops: impl Iterator<Item = (u32, Op<'a>)>) {
        let mut places = SmallVec::<[_; GROUP_OPS]>::new();
        for (keyspace, op) in ops.take(GROUP_OPS) {
            if let Op::Set(key, _) = op {
                places.push((self.members[&keyspace].writer.memtable(), hash(key)));
            }
        }
        for &(memtable, hash) in &places {
            memtable.prefetch_slot(hash);
            memtable.prefetch_sieve(hash);
        }
    }

    /// Applies `ops`, and prefetches for each group after the first.
    #[inline]
    pub fn apply_all<'a>(&mut self, mut ops: impl Iterator<Item = (u32, Op<'a>)> + Clone) {
        let mut count = 0;
        while let Some((keyspace, op)) = ops.next() {
            self.apply(keyspace, op);
            count += 1;
            if count % GROUP_OPS == 0 {
                self.prefetch(ops.clone());
            }
        }
    }

    /// Applies `op` under the next sequence number.
    #[inline]
    pub fn apply(&mut self, keyspace: u32, op: Op) {
        self.last_seq += 1;
        self.cost_bytes += op.cost_bytes();
        let (seq, member) =
            (self.last_seq, self.members.get_mut(&keyspace).expect("it was admitted"));
        match op {
            Op::Set(key, version) => {
                member.deletes += u64::from(version.value.is_none());
                if let Some(expires_ms) = version.expires_ms {
                    member.expiring += 1;
                    member.expiry_sum_ms += u128::from(expires_ms);
                }
                member.writer.insert(key, hash(key), Version { seq, ..version });
            }
            Op::DeleteRange(range) => member.writer.delete_range(RangeDelete { range, seq }),
        }
    }

    #[inline]
    pub fn take_replaced(&mut self, keyspace: u32) -> Option<Memtable> {
        self.members.get_mut(&keyspace)?.writer.take_replaced()
    }

    pub fn members(&self) -> impl Iterator<Item = (u32, &Member)> {
        self.members.iter().map(|(&keyspace, member)| (keyspace, member))
    }

    pub fn memtable(&self, keyspace: u32) -> Option<&Memtable> {
        Some(self.members.get(&keyspace)?.writer.memtable())
    }
}
