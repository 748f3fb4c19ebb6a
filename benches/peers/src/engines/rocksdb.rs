//! RocksDB, tuned for point reads, in three configurations: with a HyperClockCache, with that and
//! `async_io`, and with its tables mapped. The first two read batches through io_uring: the
//! crate's `io-uring` feature builds it in, and defines the `RocksDbIOUringEnable` that turns it on.

use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::perf::set_perf_stats;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType,
    DBRawIterator, DEFAULT_COLUMN_FAMILY_NAME, DataBlockIndexType, MemtableFactory, Options,
    PerfContext, PerfMetric, PerfStatsLevel, ReadOptions, WaitForCompactOptions, WriteBatch,
    WriteOptions,
};

use super::{Engine, Pair, Reader, TableSizes};
use crate::os;
use crate::plan::{Contender, Setup};

/// An open RocksDB database.
pub struct Rocksdb {
    db: DB,
    // Made once: the calls without options allocate a set each time.
    read: ReadOptions,
    write: WriteOptions,
    async_io: bool,
}

pub fn options(contender: Contender, setup: &Setup) -> Result<Options> {
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(10.0, false);
    table.set_block_cache(&Cache::new_hyper_clock_cache(setup.cache_bytes(), 0));
    table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
    table.set_block_restart_interval(4);
    // Mapped tables' filters and indexes are read in place, and take none of the budget.
    if setup.tight && contender != Contender::RocksdbMmap {
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_cache_index_and_filter_blocks(true);
        table.set_pin_top_level_index_and_filter(true);
    }

    let mut options = Options::default();
    options.create_if_missing(true);
    options.increase_parallelism(os::cores().max(2) as i32);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(Setup::MEMTABLE_BYTES);
    options.set_allow_mmap_reads(contender == Contender::RocksdbMmap);
    let compression = if setup.zstd { DBCompressionType::Zstd } else { DBCompressionType::None };
    options.set_compression_type(compression);
    if setup.bulk {
        options.prepare_for_bulk_load();
        options.set_memtable_factory(MemtableFactory::Vector);
        options.set_allow_concurrent_memtable_write(false);
        options.set_max_subcompactions(os::cores() as u32);
    } else {
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
    }

    // The crate has no setters for these. Interpolation suits only evenly spread keys. Recovery
    // must not flush, or a copy of a loaded store would not be in the same state.
    let search = if setup.shape.is_text() { "kBinary" } else { "kInterpolation" };
    Ok(options.get_options_from_string(format!(
        "block_based_table_factory={{index_block_search_type={search}}};\
         memtable_batch_lookup_optimization=true;avoid_flush_during_recovery=true"
    ))?)
}

fn read_options(async_io: bool) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_async_io(async_io);
    options
}

/// Turns the performance counters off. The setting belongs to the calling thread.
pub fn stop_counting() {
    set_perf_stats(PerfStatsLevel::Disable);
}

impl Rocksdb {
    fn family(&self) -> &ColumnFamily {
        self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("it was opened by name")
    }
}

impl Engine for Rocksdb {
    fn open(dir: &Path, contender: Contender, setup: &Setup) -> Result<Self> {
        stop_counting();
        let options = options(contender, setup)?;
        let families = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, dir, families)?;
        let mut write = WriteOptions::default();
        write.set_sync(setup.synced);
        write.disable_wal(setup.bulk);
        let async_io = contender == Contender::RocksdbAsync;
        Ok(Rocksdb { db, read: read_options(async_io), write, async_io })
    }

    fn reader(&self) -> Result<impl Reader> {
        stop_counting();
        Ok(Session { store: self, family: self.family(), iterator: None })
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        stop_counting();
        Ok(self.db.put_opt(key, value, &self.write)?)
    }

    fn write_batch<'a>(&self, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
        let mut batch = WriteBatch::default();
        pairs.for_each(|(key, value)| batch.put(key, value));
        Ok(self.db.write_opt(batch, &self.write)?)
    }

    fn ingest<'a>(&self, pairs: impl ExactSizeIterator<Item = Pair<'a>>) -> Result<()> {
        self.write_batches(pairs)?;
        self.flush()?;
        self.db.compact_range(None::<&[u8]>, None::<&[u8]>);
        Ok(())
    }

    fn remove_range(&self, low: &[u8], high: &[u8]) -> Result<()> {
        Ok(self.db.delete_range_cf_opt(self.family(), low, high, &self.write)?)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn wait_until_idle(&self) -> Result<()> {
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }

    fn table_sizes(&self) -> Result<Option<TableSizes>> {
        let text = self.db.property_value("rocksdb.aggregated-table-properties")?;
        let text = text.unwrap_or_default();
        let number = |name: &str| {
            let field = text.split("; ").find(|field| field.starts_with(name));
            let value = field.and_then(|field| field.rsplit('=').next()?.parse().ok());
            value.with_context(|| format!("no {name:?} among the table properties"))
        };
        Ok(Some(TableSizes {
            entries: number("# entries")?,
            filter_bytes: number("filter block size")?,
            index_bytes: number("index block size")?,
        }))
    }

    fn count_false_seeks(&self, misses: impl FnOnce() -> Result<()>) -> Result<Option<u64>> {
        set_perf_stats(PerfStatsLevel::EnableCount);
        let mut counters = PerfContext::default();
        counters.reset();
        misses()?;
        stop_counting();
        Ok(Some(counters.metric(PerfMetric::BloomSstHitCount)))
    }
}

struct Session<'a> {
    store: &'a Rocksdb,
    family: &'a ColumnFamily,
    /// Kept between scans, since refreshing an iterator is cheaper than making one.
    iterator: Option<DBRawIterator<'a>>,
}

impl<'a> Session<'a> {
    fn fresh_iterator(&mut self) -> Result<&mut DBRawIterator<'a>> {
        let Rocksdb { db, async_io, .. } = self.store;
        let make = || db.raw_iterator_opt(read_options(*async_io));
        let iterator = self.iterator.get_or_insert_with(make);
        iterator.refresh()?;
        Ok(iterator)
    }
}

impl Reader for Session<'_> {
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        found(self.store.db.get_pinned_opt(key, &self.store.read)?.as_deref());
        Ok(())
    }

    fn multi_get(&mut self, keys: &[&[u8]], mut found: impl FnMut(Option<&[u8]>)) -> Result<()> {
        let Rocksdb { db, read, .. } = self.store;
        for value in db.batched_multi_get_cf_opt(self.family, keys, false, read) {
            found(value?.as_deref());
        }
        Ok(())
    }

    fn scan(&mut self, start: &[u8], limit: usize, mut visit: impl FnMut(Pair)) -> Result<()> {
        let iterator = self.fresh_iterator()?;
        iterator.seek(start);
        for remaining in (0..limit).rev() {
            let Some((key, value)) = iterator.item() else { break };
            visit((key, value));
            if remaining > 0 {
                iterator.next();
            }
        }
        Ok(iterator.status()?)
    }

    fn scan_range(&mut self, low: &[u8], high: &[u8], mut visit: impl FnMut(Pair)) -> Result<()> {
        // An upper bound would need a new iterator for each range, which costs more than this test.
        let iterator = self.fresh_iterator()?;
        iterator.seek(low);
        while let Some(entry) = iterator.item().filter(|(key, _)| *key < high) {
            visit(entry);
            iterator.next();
        }
        Ok(iterator.status()?)
    }

    fn last_before(&mut self, end: &[u8], visit: impl FnOnce(Pair)) -> Result<()> {
        let iterator = self.fresh_iterator()?;
        iterator.seek_for_prev(end);
        if iterator.key() == Some(end) {
            iterator.prev();
        }
        if let Some(entry) = iterator.item() {
            visit(entry);
        }
        Ok(iterator.status()?)
    }
}
