//! The background threads: one that flushes, and a few that compact.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::compaction::{self, flush};
use crate::error::{Error, IoContext, Result};
use crate::store::Store;
use crate::store::commit::WriteLock;
use crate::store::work::{FlushTask, PartitionId, is_disk_full};
use crate::write::generation::Generation;

/// How often the flush thread looks for space to give back.
const TICK: Duration = Duration::from_secs(1);
/// How many ticks deletes may wait in a memtable that is still being written to.
const BUSY_TICKS: u32 = 60;
/// How often a store that counts its own time puts it in the manifest, for readers and recovery.
const SAVE_TIME_TICKS: u32 = 60;
/// A keyspace smaller than this has no space worth a flush.
const RECLAIM_MIN_BYTES: u64 = 64 << 10;

/// Starts the threads. They end when the store refuses writes.
pub(super) fn start(store: &Arc<Store>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
    let compactors = std::iter::repeat_n(
        ("skipstone-compact", compact_loop as fn(&Store)),
        store.settings.compactors,
    );
    for (name, run) in [("skipstone-flush", flush_loop as fn(&Store))].into_iter().chain(compactors)
    {
        let shared = store.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || run(&shared));
        threads.push(thread.doing("start a thread for", &store.directory.path)?);
    }
    Ok(())
}

/// Runs `job`, and leaves any failure for the next caller.
fn attempt(store: &Store, job: impl FnOnce() -> Result<()>) -> Result<()> {
    let result = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| {
        let panicked = Err(std::io::Error::other("a background thread panicked"));
        panicked
            .doing("maintain", &store.directory.path)
            .map_err(|error| Error::NeedsReopen(error.into()))
    });
    match &result {
        Ok(()) | Err(Error::Closed) => {}
        Err(error) => store.work.fail(error.clone()),
    }
    result
}

fn flush_loop(store: &Store) {
    let (mut tick_at, mut seen_seq, mut ticks) = (Instant::now() + TICK, 0, 0u32);
    loop {
        match store.work.next_flush_task(tick_at) {
            FlushTask::Stop => return,
            FlushTask::Flush(generation) => {
                if attempt(store, || flush::flush(store, &generation)).is_ok() {
                    store.work.finish_flush();
                }
            }
            FlushTask::Tick => {
                (tick_at, ticks) = (Instant::now() + TICK, ticks.wrapping_add(1));
                if store.clock.keep_pace(TICK) && ticks % SAVE_TIME_TICKS == 1 {
                    let _ = attempt(store, || store.publish(|_| Ok(())));
                }
                store.work.retry_on_full_disk();
                let is_quiet =
                    std::mem::replace(&mut seen_seq, store.sequences.logged()) == seen_seq;
                if let Some(writer) =
                    (is_quiet || ticks % BUSY_TICKS == 0).then(|| store.writer.try_lock()).flatten()
                {
                    store.freeze_to_reclaim(&mut WriteLock::from_guard(store, writer));
                }
                if store.work.is_time_to_look_again(store.clock.now_ms()) {
                    store.work.mark_due(store.partitions());
                }
            }
        }
    }
}

fn compact_loop(store: &Store) {
    while let Some((id, partition)) = store.work.claim_partition() {
        if let Some(space) = store.space(id) {
            match attempt(store, || compaction::compact_if_due(store, &space, partition)) {
                Err(error) if is_disk_full(&error) => store.work.mark_due(vec![(id, partition)]),
                Err(error) if error.io_kind().is_some() => store.work.look_again_at(0),
                // From the next flush on, compaction goes round the damage.
                _ => {}
            }
        }
        store.work.release_partition((id, partition));
    }
}

impl Store {
    fn partitions(&self) -> Vec<PartitionId> {
        let spaces = self.spaces().into_iter();
        spaces
            .flat_map(|space| {
                (0..space.last_view().version.trees.len()).map(move |at| (space.id, at))
            })
            .collect()
    }

    /// Deletes free nothing while they sit in a memtable, so enough of them call for a flush.
    fn freeze_to_reclaim(&self, lock: &mut WriteLock) {
        if !self.work.is_paused()
            && lock.writer.active.as_ref().is_some_and(|(_, active)| self.would_free_space(active))
        {
            lock.freeze();
        }
    }

    fn would_free_space(&self, generation: &Generation) -> bool {
        generation.members().any(|(id, member)| {
            let Some(version) = self.space(id).map(|space| space.last_view().version.clone())
            else {
                return true;
            };
            let memtable = member.writer.memtable();
            let bytes = version.runs().map(|run| run.file_bytes()).sum::<u64>()
                + memtable.used_bytes() as u64;
            let entries =
                version.runs().map(|run| run.entries()).sum::<u64>() + memtable.keys() as u64;
            let is_much = !memtable.range_deletes.is_empty()
                || 4 * member.dead_entries(self.clock.now_ms()) >= entries;
            is_much && bytes >= RECLAIM_MIN_BYTES
        })
    }

    /// Returns once no flush or compaction is due.
    pub fn wait_until_idle(&self) -> Result<()> {
        self.freeze_to_reclaim(&mut WriteLock::take(self)?);
        self.work.mark_due(self.partitions());
        self.work.wait_until_idle()
    }
}
