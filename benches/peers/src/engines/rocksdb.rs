//! RocksDB, tuned for point reads, in two configurations: with a HyperClockCache that holds the
//! data, and with its tables mapped.

use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::perf::set_perf_stats;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, DBRawIterator,
    DEFAULT_COLUMN_FAMILY_NAME, DataBlockIndexType, MemtableFactory, Options, PerfContext,
    PerfMetric, PerfStatsLevel, ReadOptions, WaitForCompactOptions, WriteBatch, WriteOptions,
};

use super::{Engine, Pair, Reader, TableSizes};
use crate::data::Shape;
use crate::os;
use crate::plan::{Contender, Setup};

/// An open RocksDB database.
pub struct Rocksdb {
    db: DB,
    // Made once: the calls without options allocate a set each time.
    read: ReadOptions,
    write: WriteOptions,
}

fn options(contender: Contender, setup: &Setup) -> Result<Options> {
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(10.0, false);
    table.set_block_cache(&Cache::new_hyper_clock_cache(setup.cache_bytes(), 0));
    table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
    table.set_block_restart_interval(4);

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
    let search = if setup.shape == Shape::Url { "kBinary" } else { "kInterpolation" };
    Ok(options.get_options_from_string(format!(
        "block_based_table_factory={{index_block_search_type={search}}};\
         memtable_batch_lookup_optimization=true;avoid_flush_during_recovery=true"
    ))?)
}

/// Turns the performance counters off. The setting belongs to the calling thread.
fn stop_counting() {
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
        Ok(Rocksdb { db, read: ReadOptions::default(), write })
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
        let iterator = self.iterator.get_or_insert_with(|| self.store.db.raw_iterator());
        iterator.refresh()?;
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
}
