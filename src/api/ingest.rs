//! Bulk loads, which bypass the log and the memtable and write tables directly.
//!
//! While keys arrive in order they go straight to their final tables. Otherwise each full buffer
//! is sorted and spilled to a temporary run, and the commit merges those.

use std::time::Duration;

use skipstone_sstable::{MAX_SEQ, Version};

use super::keyspace::Keyspace;
use crate::arguments::Pair;
use crate::compaction::filter_plan::FilterPlan;
use crate::compaction::flush::plan_on_top;
use crate::compaction::output::Output;
use crate::compaction::rewrite::rewrite_reporting;
use crate::compaction::sort_buffer::SortBuffer;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::range_deletes::RangeDelete;
use crate::read::source::Source;
use crate::store::commit::WriteLock;
use crate::version::KeyspaceVersion;
use crate::version::retention::Retention;
use crate::version::tree::{Run, StoredTable};
use crate::write::ops::Op;

const PAIRS_BETWEEN_REPORTS: u64 = 1 << 16;
/// What reading one spill may take, which bounds how many are merged at once.
const SPILL_READ_BYTES: usize = 128 << 10;

/// How far a bulk load has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IngestProgress {
    /// The pairs pushed so far.
    pub pushed: u64,
    /// How many of them the commit has dealt with. It equals `pushed` once the load is visible.
    pub committed: u64,
}

/// A bulk load in progress. It takes pairs in any order, in at most a quarter of the memory budget.
/// If a key repeats, the last wins.
///
/// Nothing is visible until the commit, and then all of it is, durably, as newer than every earlier
/// write. Dropped without a commit, or after an I/O error, it leaves nothing behind.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let list = skipstone::Db::open(&dir)?.keyspace("list")?;
/// list.insert("yesterday", "")?;
/// let mut load = list.ingestion()?;
/// load.on_progress(|progress| eprintln!("{} of {}", progress.committed, progress.pushed));
/// load.push("today", "")?;
/// load.commit_replacing()?;
/// assert_eq!(list.multi_contains(&["yesterday", "today"])?, [false, true]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a load does nothing until it is committed"]
pub struct Ingestion {
    /// The keyspace's settings and routing when the load began, without its tables.
    start: KeyspaceVersion,
    buffer: SortBuffer,
    /// The final tables of the keys that have arrived in order.
    in_order: Option<Output>,
    /// Oldest first, each with how many times it has been merged.
    spills: Vec<(Run, u32)>,
    progress: IngestProgress,
    report: Box<dyn FnMut(IngestProgress) + Send>,
    failure: Option<Error>,
    /// Last, so that the store is still open while the fields above remove their files.
    keyspace: Keyspace,
}

impl Keyspace {
    /// Starts a bulk load, which is several times faster than batches for large inputs.
    pub fn ingestion(&self) -> Result<Ingestion> {
        self.store.work.check()?;
        Ok(Ingestion {
            keyspace: self.clone(),
            start: self.space.view()?.version.emptied(),
            buffer: SortBuffer::new((self.store.settings.budget_bytes / 4).min(256 << 20)),
            in_order: None,
            spills: Vec::new(),
            progress: IngestProgress::default(),
            report: Box::new(|_| {}),
            failure: None,
        })
    }

    /// Loads `pairs` as one [`Ingestion`].
    pub fn ingest(&self, pairs: impl IntoIterator<Item: Pair>) -> Result<()> {
        let mut load = self.ingestion()?;
        for pair in pairs {
            let (key, value) = pair.key_and_value();
            load.push(key, value)?;
        }
        load.commit()
    }
}

impl Ingestion {
    /// Calls `report` now and then, during pushes and during the commit.
    pub fn on_progress(&mut self, report: impl FnMut(IngestProgress) + Send + 'static) {
        self.report = Box::new(report);
    }

    /// Adds a pair. If it is refused as [`Error::InvalidInput`], the load can go on without it.
    #[inline]
    pub fn push(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let expires_ms = self.keyspace.store.clock.expiry_ms(self.start.config.default_ttl);
        self.push_version(key.as_ref(), Version { expires_ms, ..Version::put(0, value.as_ref()) })
    }

    /// Adds a pair that expires once `ttl` has passed from now.
    pub fn push_with_ttl(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        let expires_ms = self.keyspace.store.clock.expiry_ms(Some(ttl));
        self.push_version(key.as_ref(), Version { expires_ms, ..Version::put(0, value.as_ref()) })
    }

    pub(super) fn push_version(&mut self, key: &[u8], version: Version) -> Result<()> {
        Op::Set(key, version).check_limits()?;
        self.start.config.check_key(key)?;
        self.start.routing.check_key(key)?;
        if self.buffer.is_full() && self.failure.is_none() {
            self.failure = self.drain().err();
        }
        if let Some(error) = &self.failure {
            (self.in_order, self.spills) = (None, Vec::new());
            return Err(error.clone());
        }
        self.buffer.push(key, Version { seq: 0, ..version });
        self.progress.pushed += 1;
        if self.progress.pushed.is_multiple_of(PAIRS_BETWEEN_REPORTS) {
            (self.report)(self.progress);
        }
        Ok(())
    }

    /// Adds the pairs to the keyspace.
    pub fn commit(self) -> Result<()> {
        self.commit_if(false, || Ok(()))
    }

    /// Makes the pairs the whole keyspace. There is no moment at which it is empty or mixed.
    pub fn commit_replacing(self) -> Result<()> {
        self.commit_if(true, || Ok(()))
    }

    #[cold]
    fn drain(&mut self) -> Result<()> {
        self.keyspace.store.work.check_not_cancelled()?;
        if self.buffer.has_been_in_order() {
            let store = &self.keyspace.store;
            let filters =
                || FilterPlan { is_settled: true, adds_entries: true, ..FilterPlan::new(store) };
            let new =
                || Output::new(store, &self.start.config, Some(&self.start.routing), filters(), 0);
            return self.buffer.drain_to(self.in_order.get_or_insert_with(new), true);
        }
        self.spill()?;
        // Spills merge like the digits of a counter, so each pair is rewritten a few times at most.
        let store = self.keyspace.store.clone();
        let fan_in = (store.settings.build_bytes / SPILL_READ_BYTES).clamp(16, 512);
        while let Some(first) = self.spills.len().checked_sub(fan_in)
            && self.spills[first].1 == self.spills[self.spills.len() - 1].1
        {
            let (merges, mut output) = (self.spills[first].1 + 1, Output::temporary(&store));
            self.merge_spills(first, &mut output, false)?;
            self.add_spills(output, merges)?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        if let Some(output) = self.in_order.take() {
            self.add_spills(output, 1)?;
        }
        let mut output = Output::temporary(&self.keyspace.store);
        self.buffer.drain_to(&mut output, false)?;
        self.add_spills(output, 0)
    }

    fn add_spills(&mut self, output: Output, merges: u32) -> Result<()> {
        let runs = output.finish()?.into_iter().filter(|tables| !tables.is_empty()).map(Run::new);
        self.spills.extend(runs.map(|run| (run, merges)));
        Ok(())
    }

    fn merge_spills(&mut self, first: usize, output: &mut Output, is_final: bool) -> Result<()> {
        let sources = self
            .spills
            .drain(first..)
            .rev()
            .filter_map(|(run, _)| Source::to_rewrite(&run, 0..run.tables.len()))
            .collect();
        let mut report = |keys: u64| {
            if is_final && keys.is_multiple_of(PAIRS_BETWEEN_REPORTS) {
                (self.report)(IngestProgress { committed: keys, ..self.progress });
            }
        };
        rewrite_reporting(
            &self.keyspace.store,
            sources,
            &Retention::newest_only(MAX_SEQ),
            output,
            &mut report,
        )
    }

    /// The final tables, under the routing of `version`.
    fn finish(&mut self, version: &KeyspaceVersion) -> Result<Vec<Vec<StoredTable>>> {
        let store = self.keyspace.store.clone();
        let filters =
            FilterPlan { is_settled: true, ..plan_on_top(&store, version, self.progress.pushed) };
        let mut output = Output::new(&store, &version.config, Some(&version.routing), filters, 0);
        if self.buffer.has_been_in_order() && version.routing == self.start.routing {
            output = self.in_order.take().unwrap_or(output);
        }
        if self.in_order.is_none() && self.spills.is_empty() {
            self.buffer.drain_to(&mut output, false)?;
        } else {
            self.spill()?;
            self.buffer = SortBuffer::new(0);
            self.merge_spills(0, &mut output, true)?;
        }
        output.finish()
    }

    /// Commits, if `check` passes while no other write can happen.
    pub(super) fn commit_if(
        mut self,
        replaces: bool,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let Keyspace { store, space } = self.keyspace.clone();
        let _routing_stays = space.routing_lock.read();
        let version = space.view()?.version.clone();
        let mut tables =
            self.finish(&if replaces { version.emptied() } else { (*version).clone() })?;

        // All earlier writes must lie beneath the load. Most are flushed before writers are stopped.
        store.flush()?;
        let mut lock = WriteLock::take(&store)?;
        lock.freeze();
        store.work.wait_for_flushes(|frozen| frozen.is_empty())?;
        if space.view()?.version.config.key_length != self.start.config.key_length {
            return Err(Error::Conflict(
                "the keyspace's key length changed during the load".into(),
            ));
        }
        check()?;
        let everything =
            RangeDelete { range: KeyRange::default(), seq: store.sequences.logged() + 1 };
        let seq = everything.seq + 1;
        tables
            .iter_mut()
            .flatten()
            .for_each(|table| (table.base_seq, table.swept_seq) = (seq, seq));
        store.publish(|catalog| {
            let version =
                catalog.version_mut(space.id).expect("keyspaces are dropped under the write lock");
            version.add(tables, replaces.then_some(&everything).into_iter());
            catalog.flushed_seq = seq;
            Ok(())
        })?;
        drop(lock);
        (self.report)(IngestProgress { committed: self.progress.pushed, ..self.progress });
        Ok(())
    }
}

impl std::fmt::Debug for Ingestion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ingestion").field("progress", &self.progress).finish_non_exhaustive()
    }
}
