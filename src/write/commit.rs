//! Committing a batch.
//!
//! A batch is checked, given room, appended to the write-ahead log and applied to the memtables, all
//! under the write lock. It then waits for its sync outside the lock, together with other writers,
//! and only after that can readers see it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use skipstone_shard::Routing;

use super::claims::Claims;
use super::group_commit::GroupCommit;
use super::ops::{self, Op, Ops};
use super::wal::LogWriter;
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::LOG;
use crate::memtable::MemtableSet;
use crate::options::{Durability, ReadMode};
use crate::store::Store;
use crate::store::keyspace::KeyspaceState;

/// Writers are slowed once a partition has more runs than this, twice what compaction aims at.
const SLOWDOWN_RUNS: usize = 20;

/// The write side of a store.
pub(crate) struct Writer {
    pub store: Arc<Store>,
    /// That of a write which has none of its own.
    pub durability: Durability,
    state: Mutex<State>,
    group_commit: GroupCommit,
    pub(super) claims: Claims,
}

/// What the write lock guards.
#[derive(Default)]
struct State {
    /// The log and the memtables that take writes. The first write after a freeze starts them.
    active: Option<(LogWriter, MemtableSet)>,
    /// The routing that each keyspace is being resharded to, which new keys must fit as well.
    next_routing: BTreeMap<u32, Routing>,
    /// How many keys each keyspace had in the last memtable set, to size its next index by.
    previous_keys: BTreeMap<u32, usize>,
    /// Delay that writers have been given, and that is still too short to sleep for.
    pending_delay: Duration,
    /// Reused memory for single writes.
    scratch: Ops,
}

/// The write lock. While it is held, no other write happens.
pub(crate) struct WriteLock<'a> {
    writer: &'a Writer,
    state: MutexGuard<'a, State>,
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

    /// Returns once all writes so far are in tables.
    pub fn flush(&self) -> Result<()> {
        let mut lock = self.lock()?;
        lock.freeze();
        let seq = self.store.sequences.logged();
        drop(lock);
        self.store.flushes.wait_through(seq, &self.store.health)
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

    /// Slows writers by the byte, and more with each run too many. So compaction catches up without
    /// the write stall that a hard limit would cause.
    #[inline]
    fn slow_down_for_compaction(&mut self, cost_bytes: usize) {
        const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
        let excess =
            self.writer.store.compactions.most_runs().saturating_sub(SLOWDOWN_RUNS).min(100) as u64;
        if excess > 0 {
            let delay = &mut self.state.pending_delay;
            *delay += Duration::from_nanos(cost_bytes as u64 * excess * excess / 4);
            if *delay >= SHORTEST_SLEEP {
                std::thread::sleep(std::mem::take(delay).min(1000 * SHORTEST_SLEEP));
            }
        }
    }

    /// Makes sure that there is an active memtable set with room for `cost_bytes`.
    #[inline]
    fn make_room(&mut self, cost_bytes: usize) -> Result<()> {
        // A set that was made oversized for one large batch takes no more than its usual share of
        // others, even if that batch failed.
        let has_room = |set: &MemtableSet| {
            set.has_room_for(cost_bytes)
                && (set.used_bytes == 0
                    || set.used_bytes + cost_bytes <= self.writer.store.budget.memtable_bytes)
        };
        if self.active().is_some_and(has_room) { Ok(()) } else { self.start_log(cost_bytes) }
    }

    /// Freezes the active memtables, and starts new ones with a log of their own.
    #[cold]
    fn start_log(&mut self, cost_bytes: usize) -> Result<()> {
        let store = &*self.writer.store;
        self.freeze();
        store.flushes.wait_for_at_most(store.budget.max_frozen, &store.health)?;
        let log = LogWriter::create(&store.directory, store.stamp()?.0)?;
        let (id, capacity_bytes) = (log.log.id, store.budget.memtable_bytes.max(cost_bytes));
        let list = || {
            let memtables = MemtableSet::new(id.number, store.sequences.logged(), capacity_bytes);
            let memtables = memtables.doing("allocate a memtable for", &store.directory.path)?;
            store.publish(|catalog| {
                catalog.logs.push(id);
                Ok(memtables)
            })
        };
        let memtables = list().inspect_err(|error| {
            if !matches!(error, Error::NeedsReopen(_)) {
                store.directory.discard(&store.directory.file_path(id.number, LOG));
            }
        })?;
        self.activate(log, memtables);
        Ok(())
    }

    /// The memtables that take writes.
    #[inline]
    pub fn active(&self) -> Option<&MemtableSet> {
        self.state.active.as_ref().map(|(_, memtables)| memtables)
    }

    /// Sends writes to `log` and `memtables` from now on. Any others are frozen.
    pub fn activate(&mut self, mut log: LogWriter, memtables: MemtableSet) {
        self.freeze();
        if self.writer.store.table_files.access.read_mode == ReadMode::Pread {
            log.forbid_maps();
        }
        self.writer.group_commit.add_log(log.log.clone());
        self.state.active = Some((log, memtables));
    }

    /// Hands the active memtables, if there are any, to the flush thread.
    pub fn freeze(&mut self) {
        if let Some((_, set)) = self.state.active.take() {
            self.state.previous_keys =
                set.memtables().map(|(id, memtable)| (id, memtable.keys())).collect();
            self.writer.store.flushes.push(set);
        }
    }

    /// Lets go of the active memtables, and cuts their log off after its last record.
    pub fn close_log(&mut self) -> Result<()> {
        self.state.active.take().map_or(Ok(()), |(mut log, _)| log.trim())
    }

    /// Makes new keys fit `routing` as well as the keyspace's own, or with `None` ends that.
    pub fn set_next_routing(&mut self, keyspace: u32, routing: Option<Routing>) {
        match routing {
            Some(routing) => self.state.next_routing.insert(keyspace, routing),
            None => self.state.next_routing.remove(&keyspace),
        };
    }
}
