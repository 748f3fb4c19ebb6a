//! Where sorted keys become tables: one new run for each partition that they route to.
//!
//! The tables are synced and open when they are returned, but not yet listed. If they are dropped
//! before an edit publishes them, their files go too.

use std::sync::Arc;

use skipstone_shard::Routing;
use skipstone_sstable::{Owner, Version, Writer};

use super::sink::{Destination, Sink};
use super::slices::TINY_PARTS;
use crate::catalog::layout::Layout;
use crate::error::{IoContext, Result};
use crate::fs::directory::TABLE;
use crate::fs::table_files::TableFile;
use crate::options::{FilterPolicy, KeyspaceConfig};
use crate::run::StoredTable;
use crate::skip::policy::{FilterPlan, RunShare};
use crate::skip::range_bits::range_filter_bits;
use crate::store::Store;

/// With more partitions than this, a table's file is open only while it is being written to.
const MAX_OPEN_FILES: usize = 32;

/// A filter plan that knows of the store, but not yet of the new run.
pub(crate) fn filter_plan(store: &Store) -> FilterPlan {
    FilterPlan {
        store_entries: store.table_entries(),
        budget_bytes: store.budget.total_bytes,
        ..Default::default()
    }
}

/// A filter plan for about `entries` new keys, which will lie on top of `layout`.
pub(crate) fn filter_plan_on_top(store: &Store, layout: &Layout, entries: u64) -> FilterPlan {
    FilterPlan {
        run_entries: entries / layout.partitions.len() as u64,
        other_runs: layout
            .partitions
            .iter()
            .map(|partition| partition.runs.iter().map(RunShare::of).collect())
            .collect(),
        adds_entries: true,
        ..filter_plan(store)
    }
}

pub(crate) struct Output {
    destination: Destination,
    config: KeyspaceConfig,
    /// With none, all keys go to the destination's one partition.
    routing: Option<Routing>,
    filters: FilterPlan,
    /// See [`StoredTable::applied_seq`].
    pub applied_seq: u64,
    is_durable: bool,
    /// A table is ended at so many bytes or keys.
    table_bytes: u64,
    table_keys: u64,
    /// The keys ahead at which a table is ended, the nearest last. See [`slices`](super::slices).
    fences: Vec<Vec<u8>>,
    /// The bytes and keys under which the tables since the last fence are too few to end at the next.
    least_between_fences: (u64, u64),
    tables_at_last_fence: usize,
    write_bytes: usize,
    /// The memory that is free for filters and indexes. Loading them here keeps that out of the edit,
    /// for which writers may wait.
    room_bytes: usize,
    /// For each partition, the table that is being written and those that are done.
    open: Vec<Option<(Writer<Sink>, Arc<TableFile>)>>,
    finished: Vec<Vec<StoredTable>>,
}

impl Output {
    /// An output for keys of any partition, under the options and routing of `layout`.
    pub fn new(
        store: &Store,
        destination: Destination,
        layout: &Layout,
        filters: FilterPlan,
    ) -> Self {
        Self::routed(store, destination, &layout.config, Some(layout.routing.clone()), filters)
    }

    /// An output for keys that all belong to `partition`.
    pub fn to_partition(
        store: &Store,
        mut destination: Destination,
        config: &KeyspaceConfig,
        partition: usize,
        filters: FilterPlan,
    ) -> Self {
        destination.owner.partition = partition as u32;
        Self::routed(store, destination, config, None, filters)
    }

    /// An output for one run that is only read back once: no filters, and no syncs.
    pub fn temporary(store: &Store, destination: Destination) -> Self {
        let config = KeyspaceConfig { filter: FilterPolicy::None, ..Default::default() };
        let output = Self::routed(store, destination, &config, None, FilterPlan::default());
        Self { is_durable: false, room_bytes: 0, ..output }
    }

    fn routed(
        store: &Store,
        destination: Destination,
        config: &KeyspaceConfig,
        routing: Option<Routing>,
        filters: FilterPlan,
    ) -> Self {
        let partitions = routing.as_ref().map_or(1, Routing::partitions);
        let share_bytes = store.budget.build_bytes / partitions;
        Self {
            room_bytes: destination.files.block_cache.spare_bytes(),
            destination,
            config: config.clone(),
            routing,
            filters,
            applied_seq: 0,
            is_durable: true,
            table_bytes: store.budget.table_bytes,
            table_keys: store.budget.table_keys(partitions),
            fences: Vec::new(),
            least_between_fences: (0, 0),
            tables_at_last_fence: 0,
            write_bytes: 1 << (share_bytes / 2).clamp(8 << 10, 2 << 20).ilog2(),
            open: (0..partitions).map(|_| None).collect(),
            finished: vec![Vec::new(); partitions],
        }
    }

    /// Has the tables of an output to one partition end at `fences`, which ascend. Unless they
    /// `are_strict`, those that would leave a tiny table are passed over.
    pub fn set_fences(&mut self, fences: &[Vec<u8>], are_strict: bool) {
        self.fences = fences.iter().rev().cloned().collect();
        if !are_strict {
            self.least_between_fences =
                (self.table_bytes / TINY_PARTS, self.table_keys / TINY_PARTS);
        }
    }

    #[cold]
    fn pass_fences(&mut self, key: &[u8]) -> Result<()> {
        while self.fences.pop_if(|fence| fence.as_slice() <= key).is_some() {}
        let (bytes, keys) = self.least_between_fences;
        let is_enough = |(writer, _): &(Writer<Sink>, _)| {
            writer.data_bytes() >= bytes || writer.properties().entries >= keys
        };
        if self.finished[0].len() > self.tables_at_last_fence
            || self.open[0].as_ref().is_some_and(is_enough)
        {
            self.finish_table(0)?;
            self.tables_at_last_fence = self.finished[0].len();
        }
        Ok(())
    }

    #[inline]
    pub fn add<'v>(
        &mut self,
        key: &[u8],
        versions: impl IntoIterator<Item = Version<'v>>,
    ) -> Result<()> {
        let partition = self.routing.as_ref().map_or(Ok(0), |routing| routing.partition_of(key))?;
        if self.fences.last().is_some_and(|fence| fence.as_slice() <= key) {
            self.pass_fences(key)?;
        }
        if self.open[partition].is_none() {
            self.start_table(partition)?;
        }
        let (writer, file) = self.open[partition].as_mut().expect("it was just started");
        if let Err(error) = writer.add(key, versions) {
            return Err(error).doing("write", &file.path());
        }
        if writer.data_bytes() >= self.table_bytes || writer.properties().entries >= self.table_keys
        {
            self.finish_table(partition)?;
        }
        Ok(())
    }

    #[cold]
    fn start_table(&mut self, partition: usize) -> Result<()> {
        let Destination { files, owner, .. } = &self.destination;
        let (id, writable) = files.directory.create_file(TABLE)?;
        let file = files.file(id, false);
        let mut options = self.config.table_options(id.id);
        options.owner = Some(Owner { partition: owner.partition + partition as u32, ..*owner });
        options.range_filter_bits =
            options.range_filter_bits.map(|bits| range_filter_bits(bits, &self.filters, partition));
        options.write_bytes = self.write_bytes;
        let writable = (self.open.len() <= MAX_OPEN_FILES).then_some(writable);
        let sink = Sink::new(&self.destination, file.path(), writable, self.is_durable);
        self.open[partition] = Some((Writer::new(sink, options), file));
        Ok(())
    }

    #[cold]
    fn finish_table(&mut self, partition: usize) -> Result<()> {
        let Some((writer, file)) = self.open[partition].take() else { return Ok(()) };
        let written = self.finished[partition].iter().map(StoredTable::entries).sum();
        let filters =
            self.filters.choose(self.config.filter, partition, written, writer.properties());
        writer.finish(&filters).doing("write", &file.path())?.finish()?;
        let mut table = file.open()?;
        if let Some(left) = self.room_bytes.checked_sub(table.filter_bytes() + table.index_bytes())
        {
            (table, self.room_bytes) = (table.resident()?, left);
        }
        // Each table raises the limit a little, so that a large run has few files on a small budget.
        if self.table_bytes < 256 << 20 {
            self.table_bytes += table.file_bytes() / 32;
        }
        self.finished[partition].push(StoredTable {
            table: Arc::new(table),
            file,
            base_seq: 0,
            applied_seq: self.applied_seq,
        });
        Ok(())
    }

    /// Each partition's tables, in key order.
    pub fn finish(mut self) -> Result<Vec<Vec<StoredTable>>> {
        (0..self.open.len()).try_for_each(|partition| self.finish_table(partition))?;
        Ok(self.finished)
    }
}
