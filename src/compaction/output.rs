//! Where sorted keys become tables: one new run for each partition that they route to.
//!
//! The tables are synced and open when they are returned, but not yet listed. If they are dropped
//! before an edit publishes them, their files go too.

use std::io;
use std::sync::Arc;

use skipstone_shard::Routing;
use skipstone_sstable::{Version, Writer, WriterOptions};

use super::filter_plan::FilterPlan;
use crate::directory::{Directory, TABLE, TableName};
use crate::error::{IoContext, Result};
use crate::fs::WritableFile;
use crate::options::{FilterPolicy, KeyspaceConfig};
use crate::store::Store;
use crate::version::tree::StoredTable;

/// With more partitions than this, a table's file is open only while it is being written to.
const MAX_OPEN_FILES: usize = 32;

pub(crate) struct Output {
    directory: Arc<Directory>,
    config: KeyspaceConfig,
    routing: Option<Routing>,
    filters: FilterPlan,
    swept_seq: u64,
    is_durable: bool,
    table_bytes: u64,
    pub table_keys: u64,
    write_bytes: usize,
    /// The memory that is free for filters and indexes. Loading them here keeps that out of the edit,
    /// for which writers may wait.
    room_bytes: usize,
    open: Vec<Option<(Writer<Sink>, Arc<TableName>)>>,
    finished: Vec<Vec<StoredTable>>,
}

impl Output {
    /// With no `routing`, all keys go to one run.
    pub fn new(
        store: &Store,
        config: &KeyspaceConfig,
        routing: Option<&Routing>,
        filters: FilterPlan,
        swept_seq: u64,
    ) -> Self {
        let partitions = routing.map_or(1, Routing::partitions);
        let share_bytes = store.settings.build_bytes / partitions;
        Self {
            directory: store.directory.clone(),
            config: config.clone(),
            routing: routing.cloned(),
            filters,
            swept_seq,
            is_durable: true,
            table_bytes: store.settings.table_bytes,
            table_keys: store.settings.table_keys(partitions),
            write_bytes: 1 << (share_bytes / 2).clamp(8 << 10, 2 << 20).ilog2(),
            room_bytes: store.directory.block_cache.spare_bytes(),
            open: (0..partitions).map(|_| None).collect(),
            finished: vec![Vec::new(); partitions],
        }
    }

    /// An output for tables that are only read back once: no filters, and no syncs.
    pub fn temporary(store: &Store) -> Self {
        let config = KeyspaceConfig { filter: FilterPolicy::None, ..Default::default() };
        let output = Self::new(store, &config, None, FilterPlan::new(store), 0);
        Self { is_durable: false, room_bytes: 0, ..output }
    }

    /// Writes to another store's directory.
    pub fn in_directory(self, directory: &Arc<Directory>) -> Self {
        Self { directory: directory.clone(), room_bytes: 0, ..self }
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
        let (writer, name) = self.open[partition].as_mut().expect("it was just started");
        if let Err(error) = writer.add(key, versions) {
            return Err(error).doing("write", &name.path());
        }
        if writer.data_bytes() >= self.table_bytes || writer.properties().entries >= self.table_keys
        {
            self.finish_table(partition)?;
        }
        Ok(())
    }

    #[cold]
    fn start_table(&mut self, partition: usize) -> Result<()> {
        let (id, file) = self.directory.create_file(TABLE)?;
        let name = TableName::new(&self.directory, id, false);
        let mut options = WriterOptions::new(id.id);
        options.compression = self.config.compression;
        options.prefix_rule = self.config.prefix_filter;
        options.write_bytes = self.write_bytes;
        let sink = Sink {
            file: (self.open.len() <= MAX_OPEN_FILES).then_some(file),
            directory: self.directory.clone(),
            path: name.path(),
            offset: 0,
            is_durable: self.is_durable,
        };
        self.open[partition] = Some((Writer::new(sink, options), name));
        Ok(())
    }

    #[cold]
    fn finish_table(&mut self, partition: usize) -> Result<()> {
        let Some((writer, name)) = self.open[partition].take() else { return Ok(()) };
        let written = self.finished[partition].iter().map(StoredTable::entries).sum();
        let filters =
            self.filters.choose(self.config.filter, partition, written, writer.properties());
        let sink = writer.finish(&filters).doing("write", &name.path())?;
        if self.is_durable {
            sink.with_file(|file| file.sync()).doing("sync", &sink.path)?;
        }
        let mut table = self.directory.open_table(name.clone())?;
        if let Some(left) = self.room_bytes.checked_sub(table.filter_bytes() + table.index_bytes())
        {
            (table, self.room_bytes) = (table.resident()?, left);
        }
        // Tables of large values grow with their run, so a small memtable does not mean many files.
        self.table_bytes += table.file_bytes() / 32 * u64::from(self.table_bytes < 256 << 20);
        self.finished[partition].push(StoredTable {
            table: Arc::new(table),
            name,
            base_seq: 0,
            swept_seq: self.swept_seq,
        });
        Ok(())
    }

    /// Each partition's tables, in key order.
    pub fn finish(mut self) -> Result<Vec<Vec<StoredTable>>> {
        (0..self.open.len()).try_for_each(|partition| self.finish_table(partition))?;
        Ok(self.finished)
    }
}

struct Sink {
    file: Option<Box<dyn WritableFile>>,
    directory: Arc<Directory>,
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
            None => action(&*self.directory.reopen(&self.path)?),
        }
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let range = self.offset..self.offset + bytes.len() as u64;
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
