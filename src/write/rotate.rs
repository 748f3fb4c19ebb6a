//! Making room for writes: freezing full memtables, starting the next with a new log, and slowing
//! writers while compaction is behind.

use std::time::Duration;

use super::commit::WriteLock;
use super::wal::LogWriter;
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::LOG;
use crate::memtable::MemtableSet;
use crate::options::ReadMode;

impl WriteLock<'_> {
    /// Delays a write in proportion to its size, and to the square of the number of runs over the limit.
    /// So compaction catches up without the write stall that a hard limit would cause.
    #[inline]
    pub(super) fn slow_down_for_compaction(&mut self, cost_bytes: usize) {
        const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
        let excess = self.writer.store.compactions.excess_runs().min(100) as u64;
        if excess > 0 {
            let delay = &mut self.state.pending_delay;
            *delay += Duration::from_nanos(cost_bytes as u64 * excess * excess / 4);
            if *delay >= SHORTEST_SLEEP {
                let delay = std::mem::take(delay).min(1000 * SHORTEST_SLEEP);
                self.writer.store.stalls.time(|| std::thread::sleep(delay));
            }
        }
    }

    /// Makes sure that there is an active memtable set with room for `cost_bytes`.
    #[inline]
    pub(super) fn make_room(&mut self, cost_bytes: usize) -> Result<()> {
        if self.has_room(cost_bytes) { Ok(()) } else { self.start_log(cost_bytes) }
    }

    #[inline]
    pub(super) fn has_room(&self, cost_bytes: usize) -> bool {
        // A set may have been enlarged for one big batch. Others may fill it only to the normal size.
        self.active().is_some_and(|set| {
            set.has_room_for(cost_bytes)
                && (set.used_bytes == 0
                    || set.used_bytes + cost_bytes <= self.writer.store.budget.memtable_bytes)
        })
    }

    /// Freezes the active memtables, and starts new ones with a log of their own.
    #[cold]
    fn start_log(&mut self, cost_bytes: usize) -> Result<()> {
        let store = &*self.writer.store;
        self.freeze();
        let max_frozen = store.budget.max_frozen;
        let wait = || store.flushes.wait_for_at_most(max_frozen, &store.health);
        if store.flushes.frozen_count() > max_frozen { store.stalls.time(wait) } else { wait() }?;
        let log = LogWriter::create(&store.directory, store.stamp()?.0)?;
        let (id, capacity_bytes) = (log.log.id, store.budget.memtable_bytes.max(cost_bytes));
        let list = || {
            let memtables = MemtableSet::new(id.number, store.sequences.logged(), capacity_bytes);
            let memtables = memtables.doing("allocate a memtable for", &store.directory.path)?;
            store.publish(|catalog| {
                catalog.logs_mut().push(id);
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
    pub fn activate(&mut self, mut log: LogWriter, mut memtables: MemtableSet) {
        self.freeze();
        memtables.sorts_in_background = true;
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
}
