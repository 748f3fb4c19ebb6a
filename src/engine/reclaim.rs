//! When to flush early. Deletes and overwrites free nothing while they sit in a memtable.

use crate::compaction::garbage;
use crate::memtable::Memtable;
use crate::run::Run;
use crate::store::Store;
use crate::write::commit::WriteLock;

/// A keyspace smaller than this has no space worth a flush.
const RECLAIM_MIN_BYTES: u64 = 64 << 10;
/// The same, for what a few writes hide in tables. It keeps hot keys from causing a flush at each pause.
const SHADOWED_MIN_BYTES: u64 = 1 << 20;

/// The active memtables, to be judged outside the write lock.
#[derive(Default)]
pub(super) struct Unflushed {
    /// Whether the counts alone show that a flush would free much.
    pub has_many_dead: bool,
    memtables: Vec<(u32, Memtable)>,
}

impl Unflushed {
    pub fn of(store: &Store, lock: &WriteLock) -> Self {
        let Some(set) = lock.active().filter(|_| !store.compactions.is_paused()) else {
            return Self::default();
        };
        let has_many_dead = set.memtables().any(|(id, memtable)| {
            let Some(view) = store.keyspace(id).map(|keyspace| keyspace.last_view()) else {
                return true;
            };
            let bytes =
                view.layout.runs().map(Run::file_bytes).sum::<u64>() + memtable.used_bytes() as u64;
            let entries =
                view.layout.runs().map(Run::entries).sum::<u64>() + memtable.keys() as u64;
            let is_much = !memtable.range_tombstones.is_empty()
                || 4 * set.dead_entries(id, store.clock.now_ms()) >= entries;
            is_much && bytes >= RECLAIM_MIN_BYTES
        });
        Self {
            has_many_dead,
            memtables: set.memtables().map(|(id, each)| (id, each.clone())).collect(),
        }
    }

    /// A few writes may hide many bytes, which only sampling the tables shows.
    pub fn is_worth_a_flush(&self, store: &Store) -> bool {
        let shadows_much = |(id, memtable): &(u32, Memtable)| {
            let Some(layout) =
                store.keyspace(*id).map(|keyspace| keyspace.last_view().layout.clone())
            else {
                return true;
            };
            let bytes: u64 = layout.runs().map(Run::file_bytes).sum();
            // A table that cannot be read is no reason to flush. The reads that need it will say so.
            bytes >= SHADOWED_MIN_BYTES
                && garbage::bytes_shadowed_by(memtable, &layout)
                    .is_ok_and(|shadowed| shadowed >= SHADOWED_MIN_BYTES.max(bytes / 8))
        };
        self.has_many_dead || self.memtables.iter().any(shadows_much)
    }
}
