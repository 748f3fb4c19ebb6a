//! Bulk loads, which write tables directly.
//!
//! While keys arrive in order they go straight to their final tables. Otherwise this is an external
//! merge sort: each full buffer is sorted and *spilled* to a temporary run, and the commit merges those.

use std::sync::Arc;

use skipstone_sstable::{EntryKind, MAX_SEQ, Version};

use super::in_place::InPlace;
use super::sort_buffer::SortBuffer;
use crate::catalog::layout::Layout;
use crate::compaction::output::{Output, filter_plan, filter_plan_on_top};
use crate::compaction::retention::Retention;
use crate::compaction::rewrite::rewrite_reporting;
use crate::compaction::sink::Destination;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::range_tombstones::RangeTombstone;
use crate::read::input::Input;
use crate::run::StoredTable;
use crate::skip::policy::FilterPlan;
use crate::store::keyspace::KeyspaceState;
use crate::write::ops::Op;

/// What reading one spill may take, which bounds how many are merged at once.
const SPILL_READ_BYTES: usize = 128 << 10;

pub(crate) struct Load {
    /// The keyspace's settings and routing when the load began, without its tables.
    pub start: Layout,
    pub pushed: u64,
    buffer: SortBuffer,
    /// The final tables of the keys that have arrived in order.
    in_order: Option<Output>,
    /// The final tables of a first push [in place](super::in_place), and how many pairs that had.
    in_place: Option<(Vec<Vec<StoredTable>>, u64)>,
    /// Oldest first.
    spills: Vec<Spill>,
    destination: Option<Destination>,
    failure: Option<Error>,
    keyspace: Arc<KeyspaceState>,
    /// Last, so that the store is still open while the fields above remove their files.
    pub engine: Arc<Engine>,
}

struct Spill {
    tables: Vec<StoredTable>,
    /// How many times its keys have been merged.
    merges: u32,
}

/// What a commit does with the keys that the keyspace has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OldKeys {
    Keep,
    Replace,
}

impl Load {
    pub fn new(engine: &Arc<Engine>, keyspace: &Arc<KeyspaceState>) -> Result<Self> {
        engine.store.health.check()?;
        Ok(Self {
            start: keyspace.view()?.layout.emptied(),
            pushed: 0,
            buffer: SortBuffer::new((engine.store.budget.total_bytes / 4).min(256 << 20)),
            in_order: None,
            in_place: None,
            spills: Vec::new(),
            destination: None,
            failure: None,
            keyspace: keyspace.clone(),
            engine: engine.clone(),
        })
    }

    pub fn push(&mut self, key: &[u8], kind: EntryKind) -> Result<()> {
        Self::check(&self.start, key, kind)?;
        if self.buffer.is_full() && self.failure.is_none() {
            self.failure = self.drain().err();
        }
        if let Some(error) = &self.failure {
            (self.in_order, self.in_place, self.spills) = (None, None, Vec::new());
            return Err(error.clone());
        }
        self.buffer.push(key, Version { seq: 0, kind });
        self.pushed += 1;
        Ok(())
    }

    #[inline]
    fn check(start: &Layout, key: &[u8], kind: EntryKind) -> Result<()> {
        Op::Set(key, kind).check_limits()?;
        start.config.check_key(key)?;
        Ok(start.routing.check_key(key)?)
    }

    /// Adds all of `pairs` or none. Nothing may have been pushed yet.
    pub fn push_in_place<'a>(
        &mut self,
        pairs: InPlace<impl Fn(u32) -> &'a [u8] + Sync, impl Fn(u32) -> &'a [u8] + Sync>,
        go_on: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        assert_eq!(self.pushed, 0);
        let destination = self.destination()?;
        let (store, start, count) = (&*self.engine.store, &self.start, pairs.count.into());
        let new_output = || {
            let filters =
                FilterPlan { stays_alone: true, ..filter_plan_on_top(store, start, count) };
            Output::new(store, destination.clone(), start, filters)
        };
        let mut go_on = || store.health.check_not_cancelled().and_then(|()| go_on());
        let tables =
            pairs.write(|key, kind| Self::check(start, key, kind), new_output, &mut go_on)?;
        (self.in_place, self.pushed) = (Some((tables, count)), count);
        Ok(())
    }

    /// Makes the load visible, if `check` passes while no other write can happen. `progress` is told
    /// how many keys have been merged, and may fail the commit. It is never called under a lock.
    pub fn commit(
        mut self,
        old_keys: OldKeys,
        progress: &mut dyn FnMut(u64) -> Result<()>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let keyspace = self.keyspace.clone();
        let beneath = || {
            let view = keyspace.view()?;
            Ok::<_, Error>(if old_keys == OldKeys::Replace {
                view.layout.emptied()
            } else {
                (*view.layout).clone()
            })
        };
        let written_for = beneath()?;
        let mut tables = self.finish(&written_for, progress)?;
        progress(self.pushed)?;
        let _routing_stays = keyspace.keep_routing();
        let layout = beneath()?;
        if layout.routing != written_for.routing {
            // A reshard has finished meanwhile, so the tables are split again.
            self.add_spills(tables, 0);
            tables = self.finish(&layout, &mut |_| Ok(()))?;
        }
        self.publish(tables, old_keys, check)
    }

    fn publish(
        &self,
        mut tables: Vec<Vec<StoredTable>>,
        old_keys: OldKeys,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (store, writer) = (&self.engine.store, &self.engine.writer);
        // All earlier writes must lie beneath the load. Most are flushed before writers are stopped.
        writer.flush()?;
        let mut lock = writer.lock_unclaimed(|scope| scope.touches(self.keyspace.id))?;
        lock.freeze();
        store.flushes.wait_for_at_most(0, &store.health)?;
        if self.keyspace.view()?.layout.config.key_length != self.start.config.key_length {
            return Err(Error::Conflict(
                "the keyspace's key length changed during the load".into(),
            ));
        }
        check()?;
        let everything =
            RangeTombstone { range: KeyRange::default(), seq: store.sequences.logged() + 1 };
        let seq = everything.seq + 1;
        tables
            .iter_mut()
            .flatten()
            .for_each(|table| (table.base_seq, table.applied_seq) = (seq, seq));
        let bytes = tables.iter().flatten().map(StoredTable::file_bytes).sum();
        let properties = tables.iter().flatten().map(|stored| stored.table.properties());
        let loaded_bytes = properties.map(|each| each.key_bytes + each.value_bytes).sum();
        store.publish_tables(bytes, |catalog| {
            let layout = catalog
                .layout_mut(self.keyspace.id)
                .expect("keyspaces are dropped under the write lock");
            layout.add(tables, (old_keys == OldKeys::Replace).then_some(&everything).into_iter());
            catalog.set_flushed_seq(seq);
            Ok(())
        })?;
        store.written.loaded_bytes.add(loaded_bytes);
        Ok(())
    }

    /// Where the load's tables go.
    ///
    /// An empty edit comes before the first. The tables carry its number, so if an older copy of the
    /// manifest is ever put back, recovery sees that they are newer, and does not delete them as leftovers.
    fn destination(&mut self) -> Result<Destination> {
        if let Some(destination) = &self.destination {
            return Ok(destination.clone());
        }
        let store = &self.engine.store;
        store.publish(|_| Ok(()))?;
        let destination = Destination::new(store, self.keyspace.id)?;
        Ok(self.destination.insert(destination.counted_in(&store.written.ingest_bytes)).clone())
    }

    /// Empties the full buffer into tables.
    #[cold]
    fn drain(&mut self) -> Result<()> {
        let store = self.engine.store.clone();
        store.health.check_not_cancelled()?;
        let destination = self.destination()?;
        if self.buffer.has_been_in_order() {
            let filters =
                || FilterPlan { stays_alone: true, adds_entries: true, ..filter_plan(&store) };
            let output = self
                .in_order
                .get_or_insert_with(|| Output::new(&store, destination, &self.start, filters()));
            return self.buffer.drain_to(output, true);
        }
        self.spill()?;
        // Spills are merged once there are enough of one size, so each is rewritten a few times at most.
        let fan_in = (store.budget.build_bytes / SPILL_READ_BYTES).clamp(16, 512);
        while let Some(first) = self.spills.len().checked_sub(fan_in)
            && self.spills[first].merges == self.spills[self.spills.len() - 1].merges
        {
            let (merges, mut output) =
                (self.spills[first].merges + 1, Output::temporary(&store, destination.clone()));
            self.merge_spills(first, &mut output, &mut |_| Ok(()))?;
            self.add_spills(output.finish()?, merges);
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        if let Some(output) = self.in_order.take() {
            self.add_spills(output.finish()?, 1);
        }
        let destination = self.destination()?;
        let mut output = Output::temporary(&self.engine.store, destination);
        self.buffer.drain_to(&mut output, false)?;
        self.add_spills(output.finish()?, 0);
        Ok(())
    }

    fn add_spills(&mut self, runs: Vec<Vec<StoredTable>>, merges: u32) {
        self.spills.extend(
            runs.into_iter()
                .filter(|tables| !tables.is_empty())
                .map(|tables| Spill { tables, merges }),
        );
    }

    /// Merges the spills from `first` on into `output`.
    fn merge_spills(
        &mut self,
        first: usize,
        output: &mut Output,
        progress: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let inputs = self
            .spills
            .drain(first..)
            .rev()
            .filter_map(|spill| Input::to_rewrite(spill.tables.into()))
            .collect();
        rewrite_reporting(
            &self.engine.store,
            inputs,
            &Retention::newest_only(MAX_SEQ),
            output,
            progress,
        )
    }

    /// The final tables, to lie on top of `layout`.
    fn finish(
        &mut self,
        layout: &Layout,
        progress: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<Vec<Vec<StoredTable>>> {
        if let Some((tables, count)) = self.in_place.take() {
            if count == self.pushed && layout.routing == self.start.routing {
                return Ok(tables);
            }
            let newer = std::mem::take(&mut self.spills);
            self.add_spills(tables, 0);
            self.spills.extend(newer);
        }
        let (destination, store) = (self.destination()?, &self.engine.store);
        let filters =
            FilterPlan { stays_alone: true, ..filter_plan_on_top(store, layout, self.pushed) };
        let mut output = Output::new(store, destination, layout, filters);
        if self.spills.is_empty()
            && self.buffer.has_been_in_order()
            && layout.routing == self.start.routing
        {
            output = self.in_order.take().unwrap_or(output);
        }
        if self.in_order.is_none() && self.spills.is_empty() {
            self.buffer.drain_to(&mut output, false)?;
        } else {
            self.spill()?;
            self.buffer = SortBuffer::new(0);
            self.merge_spills(0, &mut output, progress)?;
        }
        output.finish()
    }
}
