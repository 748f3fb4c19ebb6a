//! The background threads: one that flushes, and a few that compact.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Engine;
use crate::compaction::{self, flush::flush};
use crate::error::{Error, IoContext, Result};
use crate::memtable::MemtableSet;
use crate::run::Run;
use crate::store::Store;
use crate::write::commit::{WriteLock, Writer};

/// How often the flush thread looks for space to give back.
const TICK: Duration = Duration::from_secs(1);
/// How many ticks tombstones may wait in a memtable that is still being written to.
const BUSY_TICKS: u32 = 60;
/// A keyspace smaller than this has no space worth a flush.
const RECLAIM_MIN_BYTES: u64 = 64 << 10;

/// Starts the threads. They end when the store stops taking writes.
pub(super) fn start(writer: &Arc<Writer>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
    let flusher = ("skipstone-flush", flush_loop as fn(&Writer));
    let compactors = std::iter::repeat_n(
        ("skipstone-compact", compact_loop as fn(&Writer)),
        writer.store.budget.compactors,
    );
    for (name, run) in [flusher].into_iter().chain(compactors) {
        let shared = writer.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || run(&shared));
        threads.push(thread.doing("start a thread for", &writer.store.directory.path)?);
    }
    Ok(())
}

fn flush_loop(writer: &Writer) {
    let store = &*writer.store;
    let (mut ticks, mut seq_at_last_tick) = (0u32, 0);
    while !store.health.is_stopped() {
        let tick_at = Instant::now() + TICK;
        while let Some(set) = store.flushes.next(&store.health, tick_at) {
            store.flushes.finish(attempt(store, || flush(writer, &set)));
        }
        if store.health.is_stopped() {
            return;
        }
        ticks = ticks.wrapping_add(1);
        let is_quiet =
            std::mem::replace(&mut seq_at_last_tick, store.sequences.logged()) == seq_at_last_tick;
        // A writer may hold the lock while it waits for this thread.
        if let Some(mut lock) =
            (is_quiet || ticks % BUSY_TICKS == 0).then(|| writer.try_lock()).flatten()
        {
            freeze_to_reclaim(store, &mut lock);
        }
        if store.compactions.take_recheck(store.clock.now_ms()) {
            enqueue_all_partitions(store);
        }
        store.compactions.wake();
    }
}

fn compact_loop(writer: &Writer) {
    let store = &*writer.store;
    while let Some((id, partition)) = store.compactions.claim(&store.health) {
        let compact = || {
            store
                .keyspace(id)
                .map_or(Ok(()), |keyspace| compaction::compact_if_due(store, &keyspace, partition))
        };
        store.compactions.release((id, partition), attempt(store, compact));
    }
}

/// Runs `job`, and leaves any failure for the next caller.
fn attempt(store: &Store, job: impl FnOnce() -> Result<()>) -> Result<()> {
    let result = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| {
        let panicked = Err(std::io::Error::other("a background thread panicked"));
        panicked.doing("maintain", &store.directory.path).map_err(Error::needing_reopen)
    });
    match &result {
        Ok(()) | Err(Error::Closed) => {}
        Err(error) => store.report(error.clone()),
    }
    result
}

fn enqueue_all_partitions(store: &Store) {
    let partitions = store
        .views()
        .into_iter()
        .flat_map(|(id, view)| (0..view.layout.partitions.len()).map(move |at| (id, at)));
    store.compactions.enqueue(partitions.collect());
}

/// Tombstones free nothing while they sit in a memtable, so enough of them call for a flush.
fn freeze_to_reclaim(store: &Store, lock: &mut WriteLock) {
    if !store.compactions.is_paused()
        && lock.active().is_some_and(|set| would_free_space(store, set))
    {
        lock.freeze();
    }
}

fn would_free_space(store: &Store, set: &MemtableSet) -> bool {
    set.memtables().any(|(id, memtable)| {
        let Some(view) = store.keyspace(id).map(|keyspace| keyspace.last_view()) else {
            return true;
        };
        let bytes =
            view.layout.runs().map(Run::file_bytes).sum::<u64>() + memtable.used_bytes() as u64;
        let entries = view.layout.runs().map(Run::entries).sum::<u64>() + memtable.keys() as u64;
        let is_much = !memtable.range_tombstones.is_empty()
            || 4 * set.dead_entries(id, store.clock.now_ms()) >= entries;
        is_much && bytes >= RECLAIM_MIN_BYTES
    })
}

impl Engine {
    /// Returns once no flush or compaction is due.
    pub fn wait_until_idle(&self) -> Result<()> {
        let store = &*self.store;
        freeze_to_reclaim(store, &mut self.writer.lock()?);
        store.flushes.wait_for_at_most(0, &store.health)?;
        enqueue_all_partitions(store);
        store.compactions.wait_until_idle(&store.health)
    }
}
