//! A SlateDB in memory whose object reads are counted, with a cache that keeps all but data blocks.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::stream::{BoxStream, TryStreamExt};
use slatedb::config::{FlushOptions, FlushType};
use slatedb::db_cache::{CachedEntry, CachedKey, DbCache};
use slatedb::object_store::memory::InMemory;
use slatedb::object_store::path::Path;
use slatedb::object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use slatedb::{Db, FilterPolicy, Settings, WriteBatch};

const TABLES: &str = "db/compacted";

#[derive(Debug, Default)]
pub struct Bucket {
    objects: InMemory,
    table_reads: AtomicU64,
}

impl Bucket {
    /// Opens the database with an empty cache, and no compaction to change its tables.
    pub async fn open(self: &Arc<Self>, policies: Vec<Arc<dyn FilterPolicy>>) -> Db {
        let settings = Settings {
            compactor_options: None,
            garbage_collector_options: None,
            min_filter_keys: 0,
            ..Settings::default()
        };
        let builder = Db::builder("db", self.clone()).with_settings(settings);
        let builder = builder.with_db_cache(Arc::new(MetadataCache::default()), 0);
        builder.with_filter_policies(policies).build().await.unwrap()
    }

    pub fn table_reads(&self) -> u64 {
        self.table_reads.load(Ordering::Relaxed)
    }

    pub async fn table_bytes(&self) -> u64 {
        let tables: Vec<_> = self.list(Some(&TABLES.into())).try_collect().await.unwrap();
        tables.iter().map(|table| table.size).sum()
    }
}

/// Writes one table. A key with no value is a delete.
pub async fn write_table(db: &Db, entries: impl IntoIterator<Item = (String, Option<&str>)>) {
    let mut batch = WriteBatch::new();
    for (key, value) in entries {
        match value {
            Some(value) => batch.put(key, value),
            None => batch.delete(key),
        }
    }
    db.write(batch).await.unwrap();
    db.flush_with_options(FlushOptions { flush_type: FlushType::MemTable }).await.unwrap();
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bucket")
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.table_reads.fetch_add(path.as_ref().starts_with(TABLES).into(), Ordering::Relaxed);
        self.objects.get_opts(path, options).await
    }

    async fn put_opts(&self, path: &Path, data: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.objects.put_opts(path, data, how).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}

/// As when the data is far larger than memory: filters and indexes stay, and blocks never do.
#[derive(Default)]
struct MetadataCache(Mutex<HashMap<CachedKey, CachedEntry>>);

type Lookup = std::result::Result<Option<CachedEntry>, slatedb::Error>;

#[async_trait]
impl DbCache for MetadataCache {
    async fn get_block(&self, _: &CachedKey) -> Lookup {
        Ok(None)
    }

    async fn get_filter(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    async fn get_index(&self, key: &CachedKey) -> Lookup {
        self.get_filter(key).await
    }

    async fn get_stats(&self, key: &CachedKey) -> Lookup {
        self.get_filter(key).await
    }

    async fn insert(&self, key: CachedKey, entry: CachedEntry) {
        self.0.lock().unwrap().insert(key, entry);
    }

    async fn remove(&self, key: &CachedKey) {
        self.0.lock().unwrap().remove(key);
    }

    fn entry_count(&self) -> u64 {
        self.0.lock().unwrap().len() as u64
    }
}
