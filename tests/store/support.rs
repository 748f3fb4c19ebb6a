//! What the scenarios share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Builder, Db, Durability, FilterPolicy, Iter, Keyspace};

pub const PATH: &str = "/db";

pub fn policies() -> [FilterPolicy; 5] {
    [
        FilterPolicy::auto(),
        FilterPolicy::none(),
        FilterPolicy::bloom(0.01),
        FilterPolicy::ribbon(0.01),
        FilterPolicy::bloom_and_ribbon(0.1, 0.1),
    ]
}

pub fn builder(disk: &MemoryFs) -> Builder {
    Db::builder(PATH).file_system(disk.clone()).durability(Durability::Buffered)
}

pub fn open() -> Db {
    builder(&MemoryFs::default()).open().unwrap()
}

/// Distinct 16-byte keys in no order.
pub fn key(number: u64) -> [u8; 16] {
    (u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)).to_be_bytes()
}

pub fn keys(numbers: std::ops::Range<u64>) -> Vec<[u8; 16]> {
    numbers.map(key).collect()
}

/// Writes each of `numbers`' keys, with itself as the value.
pub fn fill(db: &Db, keyspace: &Keyspace, numbers: std::ops::Range<u64>) {
    for some in keys(numbers).chunks(100) {
        let mut batch = db.batch();
        some.iter().for_each(|key| batch.insert(keyspace, key, key));
        batch.commit().unwrap();
    }
}

pub fn entries(scan: Iter) -> Vec<(Vec<u8>, Vec<u8>)> {
    scan.map(|entry| entry.map(|(key, value)| (key.into(), value.into())).unwrap()).collect()
}

/// Counts the calls of one kind on tables from now on.
pub fn count_table_calls(disk: &MemoryFs, kind: Call) -> impl Fn() -> u64 + use<> {
    let count = Arc::new(AtomicU64::new(0));
    let counted = count.clone();
    disk.set_hook(move |call, path| {
        counted.fetch_add(
            (call == kind && path.extension().is_some_and(|it| it == "sst")).into(),
            Relaxed,
        );
        Ok(())
    });
    move || count.load(Relaxed)
}

pub fn table_files(disk: &MemoryFs) -> u64 {
    disk.list(PATH.as_ref()).unwrap().iter().filter(|name| name.ends_with(".sst")).count() as u64
}
