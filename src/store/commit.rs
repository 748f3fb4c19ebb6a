//! Committing a batch.
//!
//! A batch is checked, given room, appended to the log and applied to the memtables, all under one
//! lock. It then waits for its sync outside the lock, together with other writers, and only after
//! that can readers see it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use skipstone_shard::Routing;

use super::Store;
use super::space::Space;
use crate::directory::LOG;
use crate::error::{Error, Result};
use crate::options::Durability;
use crate::write::generation::Generation;
use crate::write::log::LogWriter;
use crate::write::ops::{Op, Ops};

/// What the write lock guards.
#[derive(Default)]
pub(crate) struct Writer {
    /// The log and memtables that take writes. The first write after a flush starts them.
    pub active: Option<(LogWriter, Generation)>,
    /// The routing that each keyspace is being resharded to, which new keys must fit as well.
    pub next_routing: BTreeMap<u32, Routing>,
    /// How many keys each keyspace had in the last generation, to size the next index by.
    previous_keys: BTreeMap<u32, usize>,
    /// Delay that is owed to compaction, and is still too short to sleep for.
    owed: Duration,
    scratch: Ops,
}

/// A turn at writing. While it lasts, no other write happens.
pub(crate) struct WriteLock<'a> {
    store: &'a Store,
    pub writer: MutexGuard<'a, Writer>,
}

impl<'a> WriteLock<'a> {
    /// Waits for a turn. Fails if the store takes no writes, or a background job has failed.
    #[inline]
    pub fn take(store: &'a Store) -> Result<Self> {
        let writer = store.writer.lock();
        store.work.check()?;
        Ok(Self { store, writer })
    }

    /// A turn for closing and for background work, which must leave any failure to users.
    pub fn from_guard(store: &'a Store, writer: MutexGuard<'a, Writer>) -> Self {
        Self { store, writer }
    }

    /// Commits one operation.
    #[inline]
    pub fn commit_one(mut self, space: &Arc<Space>, op: &Op) -> Result<()> {
        let mut ops = std::mem::take(&mut self.writer.scratch);
        let logged =
            ops.push(space.id, op).and_then(|()| self.log(&mut ops, std::slice::from_ref(space)));
        let (count, durability) = (ops.count, self.store.settings.durability);
        ops.clear();
        self.writer.scratch = ops;
        logged.and_then(|()| self.finish(count, durability))
    }

    /// Commits `ops`. `spaces` are the keyspaces that they touch, in order of ID.
    pub fn commit(
        mut self,
        ops: &mut Ops,
        spaces: &[Arc<Space>],
        durability: Durability,
    ) -> Result<()> {
        self.log(ops, spaces)?;
        self.finish(ops.count, durability)
    }

    /// Gives up the lock, and returns once the last `count` writes and all before them are visible.
    #[inline]
    fn finish(self, count: u64, durability: Durability) -> Result<()> {
        let (store, last) = (self.store, self.store.sequences.logged());
        if durability == Durability::Buffered && store.sequences.try_show(last + 1 - count, last) {
            return Ok(());
        }
        drop(self);
        store.sync_through(last)
    }

    /// Puts `ops` in the log and the memtables, or in neither.
    #[inline]
    fn log(&mut self, ops: &mut Ops, spaces: &[Arc<Space>]) -> Result<()> {
        if ops.count == 0 {
            return Ok(());
        }
        self.check_keys(ops, spaces)?;
        self.make_room(ops.cost_bytes)?;
        let (store, Writer { active, previous_keys, .. }) = (self.store, &mut *self.writer);
        let (log, generation) = active.as_mut().expect("room was made");
        for space in spaces {
            let expected_keys = || previous_keys.get(&space.id).copied().unwrap_or(0);
            generation.admit(space.id, expected_keys, &store.directory.path)?;
        }
        // The first index slots arrive while the log is written.
        generation.prefetch(ops.iter());
        log.append(ops.record(), generation.last_seq + 1, store.sequences.durable())
            .inspect_err(|error| store.stop_writes_if_needed(error))?;
        generation.apply_all(ops.iter());
        for space in spaces {
            if let Some(memtable) = generation.take_replaced(space.id) {
                space.show_memtable(memtable);
            }
        }
        store.sequences.set_logged(generation.last_seq);
        Ok(())
    }

    /// Refuses a key that its keyspace cannot hold, and counts each write in its partition.
    #[inline]
    fn check_keys(&self, ops: &Ops, spaces: &[Arc<Space>]) -> Result<()> {
        let mut ops = ops.iter().peekable();
        while let Some(&(id, _)) = ops.peek() {
            let view = spaces[spaces.partition_point(|space| space.id < id)].view()?;
            let next_routing = self.writer.next_routing.get(&id);
            while let Some((_, op)) = ops.next_if(|(keyspace, _)| *keyspace == id) {
                if let Op::Set(key, _) = op {
                    next_routing.map_or(Ok(()), |routing| routing.check_key(key))?;
                    view.version.tree_for(key)?.counts.mine().writes.add(1);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn make_room(&mut self, cost_bytes: usize) -> Result<()> {
        self.yield_to_compaction(cost_bytes);
        // Room that was made for one large batch is not for others, even if that one failed.
        let has_room = |(_, active): &(_, Generation)| {
            active.has_room_for(cost_bytes)
                && (active.cost_bytes == 0
                    || active.cost_bytes + cost_bytes <= self.store.settings.memtable_bytes)
        };
        if self.writer.active.as_ref().is_some_and(has_room) {
            return Ok(());
        }
        self.start_generation(cost_bytes)
    }

    #[cold]
    fn start_generation(&mut self, cost_bytes: usize) -> Result<()> {
        let store = self.store;
        self.freeze();
        store.work.wait_for_flushes(|frozen| frozen.len() <= store.settings.max_frozen)?;
        let log = LogWriter::create(&store.directory)?;
        let id = log.log.id;
        store
            .publish(|catalog| {
                catalog.logs.push(id);
                Ok(())
            })
            .inspect_err(|error| {
                if !matches!(error, Error::NeedsReopen(_)) {
                    store.directory.discard(&store.directory.file_path(id.number, LOG));
                }
            })?;
        store.sequences.add_log(log.log.clone());
        let capacity_bytes = store.settings.memtable_bytes.max(cost_bytes);
        self.writer.active =
            Some((log, Generation::new(id.number, store.sequences.logged(), capacity_bytes)));
        Ok(())
    }

    /// Hands the active generation, if there is one, to the flush thread.
    pub fn freeze(&mut self) {
        if let Some((_, generation)) = self.writer.active.take() {
            let keys =
                generation.members().map(|(id, member)| (id, member.writer.memtable().keys()));
            self.writer.previous_keys = keys.collect();
            self.store.work.queue_flush(generation);
        }
    }

    /// Slows writers by the byte, and more with each run too many, so that compaction catches up
    /// without anyone ever being stopped.
    #[inline]
    fn yield_to_compaction(&mut self, cost_bytes: usize) {
        const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
        let excess = self.store.work.excess_runs().min(100) as u64;
        if excess > 0 {
            self.writer.owed += Duration::from_nanos(cost_bytes as u64 * excess * excess / 4);
            if self.writer.owed >= SHORTEST_SLEEP {
                std::thread::sleep(
                    std::mem::take(&mut self.writer.owed).min(1000 * SHORTEST_SLEEP),
                );
            }
        }
    }
}
