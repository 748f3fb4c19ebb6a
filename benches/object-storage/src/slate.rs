//! SlateDB at its best for this work: loaded in key order, so that a key has one table to ask, with its
//! own Bloom filter and its default caches.

use std::sync::Arc;

use anyhow::Result;
use skipstone_object_store::object_store::aws::AmazonS3Builder;
use skipstone_object_store::object_store::limit::LimitStore;
use slatedb::config::{FlushOptions, FlushType};
use slatedb::{Db, DbReader, Settings, WriteBatch};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::{BUCKET, Key, REQUESTS_IN_FLIGHT, value_of};

const PATH: &str = "slatedb";
/// More than may wait for the server, so that it is never short of requests.
const TASKS: usize = 4 * REQUESTS_IN_FLIGHT;

fn bucket() -> AmazonS3Builder {
    AmazonS3Builder::from_env().with_bucket_name(BUCKET).with_allow_http(true)
}

pub fn load(runtime: &Runtime, sorted_keys: &[Key]) -> Result<()> {
    runtime.block_on(async {
        let settings = Settings { wal_enabled: false, ..Settings::default() };
        let db =
            Db::builder(PATH, Arc::new(bucket().build()?)).with_settings(settings).build().await?;
        for keys in sorted_keys.chunks(10_000) {
            let mut batch = WriteBatch::new();
            keys.iter().for_each(|key| batch.put(key, value_of(key)));
            db.write(batch).await?;
        }
        db.flush_with_options(FlushOptions { flush_type: FlushType::MemTable }).await?;
        Ok(db.close().await?)
    })
}

pub struct Reader<'a> {
    runtime: &'a Runtime,
    db: Arc<DbReader>,
}

impl<'a> Reader<'a> {
    pub fn open(runtime: &'a Runtime) -> Result<Self> {
        let store = Arc::new(LimitStore::new(bucket().build()?, REQUESTS_IN_FLIGHT));
        Ok(Self { runtime, db: runtime.block_on(DbReader::builder(PATH, store).build())?.into() })
    }

    pub fn count_present(&self, keys: &[Key]) -> Result<usize> {
        self.runtime.block_on(async {
            let mut tasks = JoinSet::new();
            for share in keys.chunks(keys.len().div_ceil(TASKS)) {
                let (db, share) = (self.db.clone(), share.to_vec());
                tasks.spawn(async move {
                    let mut count = 0;
                    for key in share {
                        count += usize::from(db.get(key).await?.is_some());
                    }
                    anyhow::Ok(count)
                });
            }
            tasks.join_all().await.into_iter().sum()
        })
    }

    pub fn scan(&self, count: usize) -> Result<usize> {
        let options = slatedb::config::ScanOptions {
            read_ahead_bytes: 4 << 20,
            max_fetch_tasks: 4,
            ..Default::default()
        };
        self.runtime.block_on(async {
            let (mut scan, mut seen) = (self.db.scan_with_options(.., &options).await?, 0);
            while seen < count && scan.next().await?.is_some() {
                seen += 1;
            }
            Ok(seen)
        })
    }

    pub fn close(self) -> Result<()> {
        Ok(self.runtime.block_on(self.db.close())?)
    }
}
