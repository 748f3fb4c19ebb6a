//! The background threads: one that flushes, and a few that compact.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Engine;
use super::reclaim::Unflushed;
use crate::compaction::{self, flush::flush};
use crate::error::{Error, IoContext, Result};
use crate::store::Store;
use crate::store::compaction_queue::PartitionId;
use crate::write::commit::Writer;

/// How often the flush thread looks for space to give back.
const TICK: Duration = Duration::from_secs(1);
/// How many ticks tombstones may wait in a memtable that is still being written to.
const BUSY_TICKS: u32 = 60;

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
    let (mut ticks, mut seq_at_last_tick, mut sampled_at_seq) = (0u32, store.sequences.logged(), 0);
    while !store.health.is_stopped() {
        let tick_at = Instant::now() + TICK;
        while let Some(set) = store.flushes.next(&store.health, tick_at) {
            store.flushes.finish(attempt(store, || flush(writer, &set)));
        }
        if store.health.is_stopped() {
            return;
        }
        ticks = ticks.wrapping_add(1);
        let seq = store.sequences.logged();
        let is_quiet = std::mem::replace(&mut seq_at_last_tick, seq) == seq;
        // A writer may hold the lock while it waits for this thread.
        if let Some(lock) =
            (is_quiet || ticks % BUSY_TICKS == 0).then(|| writer.try_lock()).flatten()
        {
            let unflushed = Unflushed::of(store, &lock);
            drop(lock);
            let is_new = std::mem::replace(&mut sampled_at_seq, seq) != seq;
            if unflushed.has_many_dead || (is_new && unflushed.is_worth_a_flush(store)) {
                // Failing the lock, it is looked at again.
                sampled_at_seq = writer.try_lock().map_or(0, |mut lock| {
                    lock.freeze();
                    seq
                });
            }
        }
        if is_quiet {
            store.compactions.set_idle_at(seq);
        }
        compaction::enqueue_changed(store);
    }
}

fn compact_loop(writer: &Writer) {
    let store = &*writer.store;
    while let Some(claimed) = store.compactions.claim(&store.health) {
        compact(store, claimed);
    }
}

/// Does a slice in a claimed partition if one is due, and releases it.
fn compact(store: &Store, (id, partition): PartitionId) {
    let slice = || {
        store
            .keyspace(id)
            .map_or(Ok(false), |keyspace| compaction::compact_if_due(store, &keyspace, partition))
    };
    store.compactions.release((id, partition), attempt(store, slice));
}

/// Does a closing program's share of the compaction that is due, so that a store which is only ever open
/// briefly stays in shape. A program that has added no tables does none.
pub(super) fn pay_debt(store: &Store) {
    while store.compactions.has_added_tables()
        && store.health.check_not_failed().is_ok()
        && let Some((id, partition)) = store.compactions.try_claim()
    {
        let is_far_behind = || {
            store
                .keyspace(id)
                .is_some_and(|keyspace| compaction::is_far_behind(&keyspace, partition))
        };
        if store.compactions.has_debt() || is_far_behind() {
            compact(store, (id, partition));
        } else {
            store.compactions.release((id, partition), Ok(false));
        }
    }
}

/// Runs `job`, and leaves any failure for the next caller.
fn attempt<T>(store: &Store, job: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| {
        let panicked = Err(std::io::Error::other("a background thread panicked"));
        panicked.doing("maintain", &store.directory.path).map_err(Error::needing_reopen)
    });
    match &result {
        Ok(_) | Err(Error::Closed) => {}
        Err(error) => store.report(error.clone()),
    }
    result
}

fn enqueue_all_partitions(store: &Store) {
    let partitions = store
        .views()
        .into_iter()
        .flat_map(|(id, view)| (0..view.layout.partitions.len()).map(move |at| (id, at)));
    store.compactions.enqueue(partitions);
}

impl Engine {
    /// Returns once no flush or compaction is due.
    pub fn wait_until_idle(&self) -> Result<()> {
        let store = &*self.store;
        let unflushed = Unflushed::of(store, &self.writer.lock()?);
        if unflushed.is_worth_a_flush(store) {
            self.writer.lock()?.freeze();
        }
        drop(unflushed);
        store.flushes.wait_for_at_most(0, &store.health)?;
        store.compactions.set_idle_at(store.sequences.logged());
        enqueue_all_partitions(store);
        store.compactions.wait_until_idle(&store.health)
    }
}
