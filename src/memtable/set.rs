//! A memtable set: the memtables of all keyspaces that hold the writes of one write-ahead log.
//!
//! They are frozen together and flushed in one edit. So a flush never keeps half a batch, and an idle
//! keyspace never keeps a log alive. They share one arena, so the memory that they reserve does not
//! grow with their number.

use std::collections::BTreeMap;
use std::io;

use skipstone_filter::hash;
use skipstone_sstable::{EntryKind, Version};

use super::arena::ArenaWriter;
use super::{Memtable, MemtableWriter, record};
use crate::keys::KeyRange;
use crate::range_tombstones::RangeTombstone;

pub(crate) struct MemtableSet {
    pub log_number: u64,
    /// The sequence number of the last write in it, or before it.
    pub last_seq: u64,
    /// The most memory that its writes can take.
    pub used_bytes: usize,
    /// Set once it takes live writes. A read-only store starts no thread, and so survives a `fork`.
    pub sorts_in_background: bool,
    capacity_bytes: usize,
    arena: ArenaWriter,
    members: BTreeMap<u32, Member>,
}

/// One keyspace's part of the set.
struct Member {
    writer: MemtableWriter,
    tombstones: u64,
    expiring: u64,
    expiry_sum_ms: u128,
}

impl MemtableSet {
    /// Reserves `capacity_bytes` of address space. Only what is used takes memory.
    pub fn new(log_number: u64, last_seq: u64, capacity_bytes: usize) -> io::Result<Self> {
        let (arena, members) = (record::new_arena(capacity_bytes)?, BTreeMap::new());
        Ok(Self {
            log_number,
            last_seq,
            used_bytes: 0,
            sorts_in_background: false,
            capacity_bytes,
            arena,
            members,
        })
    }

    #[inline]
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.used_bytes + bytes <= self.capacity_bytes
    }

    /// Gives `keyspace` a memtable if it has none. That must come before its first write.
    #[inline]
    pub fn add_keyspace(&mut self, keyspace: u32, expected_keys: impl FnOnce() -> usize) {
        self.members.entry(keyspace).or_insert_with(|| Member {
            writer: MemtableWriter::new(self.log_number, &self.arena, expected_keys()),
            tombstones: 0,
            expiring: 0,
            expiry_sum_ms: 0,
        });
    }

    /// Adds a version of `key` under the next sequence number.
    #[inline]
    pub fn insert(&mut self, keyspace: u32, key: &[u8], kind: EntryKind) {
        self.last_seq += 1;
        let member = self.members.get_mut(&keyspace).expect("the keyspace was added");
        member.tombstones += u64::from(kind == EntryKind::Tombstone);
        if let Some(expires_ms) = kind.expires_ms() {
            member.expiring += 1;
            member.expiry_sum_ms += u128::from(expires_ms);
        }
        member.writer.insert(&mut self.arena, key, hash(key), Version { seq: self.last_seq, kind });
        if self.sorts_in_background {
            member.writer.sort_if_due();
        }
    }

    /// Adds a range tombstone under the next sequence number.
    pub fn delete_range(&mut self, keyspace: u32, range: KeyRange) {
        self.last_seq += 1;
        let member = self.members.get_mut(&keyspace).expect("the keyspace was added");
        member.writer.add_range_tombstone(RangeTombstone { range, seq: self.last_seq });
    }

    /// The keyspace's memtable, if readers must be given it again to see the latest writes.
    #[inline]
    pub fn take_replaced(&mut self, keyspace: u32) -> Option<Memtable> {
        self.members.get_mut(&keyspace)?.writer.take_replaced()
    }

    #[inline]
    pub fn memtable(&self, keyspace: u32) -> Option<&Memtable> {
        Some(self.members.get(&keyspace)?.writer.memtable())
    }

    /// Each keyspace's ID with its memtable.
    pub fn memtables(&self) -> impl Iterator<Item = (u32, &Memtable)> {
        self.members.iter().map(|(&keyspace, member)| (keyspace, member.writer.memtable()))
    }

    /// About how many of a keyspace's writes are tombstones, or have expired by now.
    pub fn dead_entries(&self, keyspace: u32, now_ms: u64) -> u64 {
        let Member { tombstones, expiring, expiry_sum_ms, .. } = self.members[&keyspace];
        let mean_has_passed = expiry_sum_ms <= u128::from(now_ms) * u128::from(expiring);
        tombstones + if mean_has_passed { expiring } else { 0 }
    }

    /// Whether any of its values has an expiry time.
    pub fn has_expiring(&self) -> bool {
        self.members.values().any(|member| member.expiring > 0)
    }
}
