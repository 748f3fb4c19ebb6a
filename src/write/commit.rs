//! Committing a batch.
//!
//! A batch is checked, given [room](super::rotate) in a memtable, appended to the write-ahead log and
//! applied to the memtables, all under the write lock. It then waits for its sync outside the lock,
//! together with other writers, and only after that can readers see it. A buffered batch needs no sync,
//! and is visible at once unless an earlier batch still waits for one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use skipstone_shard::Routing;

use super::claims::Claims;
use super::group_commit::GroupCommit;
use super::ops::{self, Op, Ops};
use super::wal::{LogWriter, RECORD_HEADER_BYTES};
use crate::counters::Histogram;
use crate::error::Result;
use crate::fs::directory::LOG;
use crate::memtable::MemtableSet;
use crate::options::Durability;
use crate::store::Store;
use crate::store::keyspace::KeyspaceState;

/// The write side of a store.
pub(crate) struct Writer {
    pub store: Arc<Store>,
    /// The durability of a write that does not choose one.
    pub durability: Durability,
    state: Mutex<State>,
    pub(super) group_commit: GroupCommit,
    pub(super) claims: Claims,
}

/// What the write lock guards.
#[derive(Default)]
pub(super) struct State {
    /// The log and the memtables that take writes. The first write after a freeze starts them.
    pub active: Option<(LogWriter, MemtableSet)>,
    /// The routing that each keyspace is being resharded to, which new keys must fit as well.
    next_routing: BTreeMap<u32, Routing>,
    /// How many keys each keyspace had in the last memtable set, to size its next index by.
    pub previous_keys: BTreeMap<u32, usize>,
    /// Delay that writers have been given, and that is still too short to sleep for.
    pub pending_delay: Duration,
    /// Reused memory for single writes.
    scratch: Ops,
}

/// The write lock. While it is held, no other write happens.
pub(crate) struct WriteLock<'a> {
    pub(super) writer: &'a Writer,
    pub(super) state: MutexGuard<'a, State>,
}

impl Writer {
    pub fn new(store: Arc<Store>, durability: Durability) -> Self {
        Self {
            store,
            durability,
            state: Mutex::default(),
            group_commit: GroupCommit::default(),
            claims: Claims::default(),
        }
    }

    /// Commits a batch. `keyspaces` are those that `ops` touch, in order of ID.
    pub fn write(
        &self,
        ops: &mut Ops,
        keyspaces: &[Arc<KeyspaceState>],
        durability: Durability,
    ) -> Result<()> {
        self.lock_unclaimed(|claimed| claimed.covers_any(ops))?.commit(ops, keyspaces, durability)
    }

    /// Commits a batch of one operation.
    #[inline]
    pub fn write_one(&self, keyspace: &Arc<KeyspaceState>, op: &Op) -> Result<()> {
        self.lock_unclaimed(|claimed| claimed.covers(keyspace.id, op))?.commit_one(keyspace, op)
    }

    /// As [`Writer::write_one`], but returns `false` where that might wait for a sync, a lock, a claim,
    /// a flush or compaction.
    #[inline]
    pub fn write_one_without_waiting(
        &self,
        keyspace: &Arc<KeyspaceState>,
        op: &Op,
    ) -> Result<bool> {
        let Some(lock) = self.try_lock() else { return Ok(false) };
        let store = &*self.store;
        store.health.check()?;
        let is_clear = self.durability == Durability::Buffered
            && store.sequences.visible() == store.sequences.logged()
            && !self.claims.has_any()
            && store.compactions.excess_runs() == 0
            && lock.has_room(op.cost_bytes());
        if is_clear { lock.commit_one(keyspace, op).map(|()| true) } else { Ok(false) }
    }

    /// Takes the write lock for a user's call. Fails if the store takes no writes, or a background
    /// job has failed.
    #[inline]
    pub fn lock(&self) -> Result<WriteLock<'_>> {
        let lock = self.lock_unchecked();
        self.store.health.check()?;
        Ok(lock)
    }

    /// Takes the write lock for the store's own work, which must leave any failure for users to see.
    #[inline]
    pub fn lock_unchecked(&self) -> WriteLock<'_> {
        WriteLock { writer: self, state: self.state.lock() }
    }

    /// As [`Writer::lock_unchecked`], without waiting.
    pub fn try_lock(&self) -> Option<WriteLock<'_>> {
        Some(WriteLock { writer: self, state: self.state.try_lock()? })
    }

    /// Returns once the writes up to `seq` are durable and visible.
    pub fn sync_through(&self, seq: u64) -> Result<()> {
        let store = &*self.store;
        if store.sequences.durable() < seq {
            store.health.check_not_failed()?;
        }
        self.group_commit
            .sync_through(seq, &store.sequences)
            .inspect_err(|error| store.stop_if_fatal(error))
    }

    /// Returns once all writes so far are durable and visible.
    pub fn sync(&self) -> Result<()> {
        self.sync_through(self.store.sequences.logged())
    }

    /// How long the log's syncs have taken.
    pub fn sync_times(&self) -> Histogram {
        self.group_commit.sync_times()
    }

    /// Returns once all writes so far are in tables.
    pub fn flush(&self) -> Result<()> {
        let mut lock = self.lock()?;
        lock.freeze();
        let seq = self.store.sequences.logged();
        drop(lock);
        self.store.flushes.wait_through(seq, &self.store.health)
    }

    /// Makes new keys fit `routing` as well as the keyspace's own, until the result is dropped.
    pub fn require_routing(&self, keyspace: u32, routing: Routing) -> Result<impl Sized> {
        self.lock()?.state.next_routing.insert(keyspace, routing);
        Ok(RequiredRouting(self, keyspace))
    }

    /// Deletes a log whose writes are now in tables.
    pub fn retire_log(&self, number: u64) {
        let directory = &self.store.directory;
        directory.discard(&directory.file_path(number, LOG));
        self.group_commit.retire_logs(number);
    }
}

impl WriteLock<'_> {
    /// Commits `ops`. `keyspaces` are those that they touch, in order of ID.
    pub fn commit(
        mut self,
        ops: &mut Ops,
        keyspaces: &[Arc<KeyspaceState>],
        durability: Durability,
    ) -> Result<()> {
        self.log_and_apply(ops, keyspaces)?;
        self.make_visible(ops.count, durability)
    }

    /// Commits one operation, without allocating.
    #[inline]
    pub fn commit_one(mut self, keyspace: &Arc<KeyspaceState>, op: &Op) -> Result<()> {
        let mut ops = std::mem::take(&mut self.state.scratch);
        let logged = (ops.push(keyspace.id, op))
            .and_then(|()| self.log_and_apply(&mut ops, std::slice::from_ref(keyspace)));
        let (count, durability) = (ops.count, self.writer.durability);
        ops.clear();
        self.state.scratch = ops;
        logged.and_then(|()| self.make_visible(count, durability))
    }

    /// Puts `ops` in the log and the memtables, or in neither.
    #[inline]
    fn log_and_apply(&mut self, ops: &mut Ops, keyspaces: &[Arc<KeyspaceState>]) -> Result<()> {
        if ops.count == 0 {
            return Ok(());
        }
        self.check_keys(ops, keyspaces)?;
        self.slow_down_for_compaction(ops.cost_bytes);
        self.make_room(ops.cost_bytes)?;
        let (store, State { active, previous_keys, .. }) = (&*self.writer.store, &mut *self.state);
        let (log, memtables) = active.as_mut().expect("room was made");
        for keyspace in keyspaces {
            memtables.add_keyspace(keyspace.id, || {
                previous_keys.get(&keyspace.id).copied().unwrap_or(0)
            });
        }
        // The first index slots arrive in the cache while the log is written.
        ops::prefetch(memtables, ops.iter());
        log.append(ops.record(), memtables.last_seq + 1, store.sequences.durable())
            .inspect_err(|error| store.stop_if_fatal(error))?;
        ops::apply_all(memtables, ops.iter());
        store.written.log_bytes.add(ops.record().len() as u64);
        store.written.batch_bytes.add((ops.record().len() - RECORD_HEADER_BYTES) as u64);
        // A new memtable, a grown index or a range tombstone must be put in the readers' view.
        for keyspace in keyspaces {
            if let Some(memtable) = memtables.take_replaced(keyspace.id) {
                keyspace.update(|view| view.with_memtable(memtable));
            }
        }
        store.sequences.set_logged(memtables.last_seq);
        Ok(())
    }

    /// Gives up the lock, and returns once the last `count` writes and all before them are visible.
    #[inline]
    fn make_visible(self, count: u64, durability: Durability) -> Result<()> {
        let (writer, sequences) = (self.writer, &self.writer.store.sequences);
        let last = sequences.logged();
        if durability == Durability::Buffered && sequences.try_make_visible(last + 1 - count, last)
        {
            return Ok(());
        }
        drop(self);
        writer.sync_through(last)
    }

    /// Refuses a key that its keyspace cannot hold, and counts each write in its partition.
    #[inline]
    fn check_keys(&self, ops: &Ops, keyspaces: &[Arc<KeyspaceState>]) -> Result<()> {
        let mut ops = ops.iter().peekable();
        while let Some(&(id, _)) = ops.peek() {
            let view = keyspaces[keyspaces.partition_point(|keyspace| keyspace.id < id)].view()?;
            let next_routing = self.state.next_routing.get(&id);
            while let Some((_, op)) = ops.next_if(|(keyspace, _)| *keyspace == id) {
                if let Op::Set(key, _) = op {
                    next_routing.map_or(Ok(()), |routing| routing.check_key(key))?;
                    view.layout.partition_of(key)?.counts.mine().writes.add(1);
                }
            }
        }
        Ok(())
    }
}

/// See [`Writer::require_routing`].
struct RequiredRouting<'a>(&'a Writer, u32);

impl Drop for RequiredRouting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().next_routing.remove(&self.1);
    }
}
