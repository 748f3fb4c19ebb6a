//! Where sorted keys become tables: one new run for each partition that they route to.
//!
//! The tables are synced and open when they are returned, but not yet listed. If they are dropped
//! before an edit publishes them, their files go too.

use std::io;
use std::sync::Arc;

use skipstone_shard::Routing;
use skipstone_sstable::{Owner, Version, Writer};

use crate::catalog::layout::Layout;
use crate::error::{IoContext, Result};
use crate::fs::WritableFile;
use crate::fs::directory::TABLE;
use crate::fs::table_files::{TableFile, TableFiles};
use crate::ids::StoreId;
use crate::options::{FilterPolicy, KeyspaceConfig};
use crate::run::{Run, StoredTable};
use crate::skip::policy::FilterPlan;
use crate::skip::range_bits::range_filter_bits;
use crate::store::Store;

/// With more partitions than this, a table's file is open only while it is being written to.
const MAX_OPEN_FILES: usize = 32;

/// The store and the keyspace that new tables are for.
#[derive(Clone)]
pub(crate) struct Destination {
    files: Arc<TableFiles>,
    owner: Owner,
    /// Writing fails as if the disk were full once less than this is free.
    reserved_bytes: u64,
}

impl Destination {
    pub fn new(store: &Store, keyspace_id: u32) -> Result<Self> {
        let (store_id, edit_number) = store.stamp()?;
        Ok(Self::in_another_store(&store.table_files, store_id, edit_number, keyspace_id))
    }

    pub fn in_another_store(
        files: &Arc<TableFiles>,
        store_id: StoreId,
        edit_number: u64,
        keyspace_id: u32,
    ) -> Self {
        let owner = Owner { store_id: store_id.0, edit_number, keyspace_id, partition: 0 };
        Self { files: files.clone(), owner, reserved_bytes: 0 }
    }

    /// Keeps a merge that does not fit from filling the disk, where it would fail users' writes too.
    /// The room for a log and its flush is left alone, or a quarter of what is free if that is less.
    pub fn leaving_room_for_the_log(self, store: &Store) -> Self {
        let reserved_bytes =
            (2 * store.budget.memtable_bytes as u64).min(self.free_bytes().unwrap_or(0) / 4);
        Self { reserved_bytes, ..self }
    }

    fn free_bytes(&self) -> Option<u64> {
        self.files.directory.fs().free_bytes(&self.files.directory.path)
    }
}

/// A filter plan that knows of the store, but not yet of the new run.
pub(crate) fn filter_plan(store: &Store) -> FilterPlan {
    FilterPlan {
        store_entries: store
            .views()
            .values()
            .flat_map(|view| view.layout.runs())
            .map(Run::entries)
            .sum(),
        budget_bytes: store.budget.total_bytes,
        ..Default::default()
    }
}

/// A filter plan for about `entries` new keys, which will lie on top of `layout`.
pub(crate) fn filter_plan_on_top(store: &Store, layout: &Layout, entries: u64) -> FilterPlan {
    FilterPlan {
        run_entries: entries / layout.partitions.len() as u64,
        other_runs: layout.partitions.iter().map(|partition| partition.runs.clone()).collect(),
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
    pub table_keys: u64,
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
            write_bytes: 1 << (share_bytes / 2).clamp(8 << 10, 2 << 20).ilog2(),
            open: (0..partitions).map(|_| None).collect(),
            finished: vec![Vec::new(); partitions],
        }
    }

    #[inline]
    pub fn add<'v>(
        &mut self,
        key: &[u8],
        versions: impl IntoIterator<Item = Version<'v>>,
    ) -> Result<()> {
        let partition = self.routing.as_ref().map_or(Ok(0), |routing| routing.partition_of(key))?;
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
        let sink = Sink {
            file: (self.open.len() <= MAX_OPEN_FILES).then_some(writable),
            destination: self.destination.clone(),
            path: file.path(),
            offset: 0,
            is_durable: self.is_durable,
        };
        self.open[partition] = Some((Writer::new(sink, options), file));
        Ok(())
    }

    #[cold]
    fn finish_table(&mut self, partition: usize) -> Result<()> {
        let Some((writer, file)) = self.open[partition].take() else { return Ok(()) };
        let written = self.finished[partition].iter().map(StoredTable::entries).sum();
        let filters =
            self.filters.choose(self.config.filter, partition, written, writer.properties());
        let sink = writer.finish(&filters).doing("write", &file.path())?;
        if self.is_durable {
            sink.with_file(|file| file.sync()).doing("sync", &sink.path)?;
        }
        let mut table = file.open()?;
        if let Some(left) = self.room_bytes.checked_sub(table.filter_bytes() + table.index_bytes())
        {
            (table, self.room_bytes) = (table.resident()?, left);
        }
        // Tables of large values grow with their run, so a small memtable does not mean many files.
        self.table_bytes += table.file_bytes() / 32 * u64::from(self.table_bytes < 256 << 20);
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

/// The file that a table is being written to.
struct Sink {
    file: Option<Box<dyn WritableFile>>,
    destination: Destination,
    path: std::path::PathBuf,
    offset: u64,
    is_durable: bool,
}

impl Sink {
    fn with_file(
        &self,
        action: impl FnOnce(&dyn WritableFile) -> io::Result<()>,
    ) -> io::Result<()> {
        match &self.file {
            Some(file) => action(&**file),
            None => action(&*self.destination.files.directory.reopen(&self.path)?),
        }
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let range = self.offset..self.offset + bytes.len() as u64;
        let Destination { reserved_bytes, .. } = self.destination;
        if reserved_bytes > 0
            && self
                .destination
                .free_bytes()
                .is_some_and(|free| free < reserved_bytes + bytes.len() as u64)
        {
            let cause = "the disk is nearly full, and the rest is kept for the log";
            return Err(io::Error::new(io::ErrorKind::StorageFull, cause));
        }
        self.with_file(|file| {
            file.write_at(bytes, range.start)?;
            // Only through a descriptor that stays open is a failure sure to reach the sync.
            if self.is_durable && self.file.is_some() {
                file.will_sync(range.clone());
            }
            Ok(())
        })?;
        self.offset = range.end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
