//! Disk space comes back after deletes and expiry, without a call to `compact`.

use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Keyspace, KeyspaceOptions, ManualClock, ReadMode};

use crate::support::{builder, count_table_calls, fill, key, keys, table_files};

const KEYS: u64 = 30_000;

fn loaded(disk: &MemoryFs, clock: &ManualClock, options: KeyspaceOptions) -> (Db, Keyspace, u64) {
    let db = builder(disk)
        .clock(clock.clone())
        .read_mode(ReadMode::Pread)
        .memtable_bytes(32 << 10)
        .open()
        .unwrap();
    let keyspace = db.keyspace_with("k", options).unwrap();
    fill(&db, &keyspace, 0..KEYS);
    db.flush().and_then(|()| db.wait_until_idle()).unwrap();
    let bytes = keyspace.stats().disk_bytes;
    (db, keyspace, bytes)
}

/// Waits, without asking the store for anything, until the background threads have shrunk it.
fn wait_for_shrinking(keyspace: &Keyspace, most_bytes: u64) {
    let has_shrunk = |_| {
        std::thread::sleep(Duration::from_millis(20));
        keyspace.stats().disk_bytes <= most_bytes
    };
    assert!((0..3000).any(has_shrunk), "{:?}", keyspace.stats());
}

#[test]
fn after_point_deletes() {
    let (_db, keyspace, bytes) =
        loaded(&MemoryFs::default(), &ManualClock::default(), KeyspaceOptions::default());
    keys(KEYS / 10..KEYS).iter().for_each(|key| keyspace.remove(key).unwrap());
    wait_for_shrinking(&keyspace, bytes / 5);
    assert_eq!(keyspace.iter().count() as u64, KEYS / 10);
}

#[test]
fn after_a_range_delete_which_itself_reads_nothing() {
    let disk = MemoryFs::default();
    let (db, keyspace, bytes) = loaded(&disk, &ManualClock::default(), KeyspaceOptions::default());
    db.pause_compaction();
    let reads = count_table_calls(&disk, Call::Read);
    keyspace.remove_range(..[0xe0]).unwrap();
    assert_eq!(reads(), 0);
    assert!(keyspace.iter().next().unwrap().unwrap().0[0] >= 0xe0);
    assert!(reads() <= 4 * keyspace.stats().levels.len() as u64, "a scan jumps over the range");
    db.resume_compaction();
    wait_for_shrinking(&keyspace, bytes / 5);
}

#[test]
fn after_expiry_by_the_keyspace_default() {
    let (clock, ttl) = (ManualClock::default(), Duration::from_secs(60));
    let (db, keyspace, bytes) =
        loaded(&MemoryFs::default(), &clock, KeyspaceOptions::default().default_ttl(ttl));
    let snapshot = db.snapshot();
    clock.advance(ttl);
    db.wait_until_idle().unwrap();
    assert_eq!((keyspace.iter().count(), keyspace.stats().disk_bytes), (0, bytes));
    assert_eq!(snapshot.iter(&keyspace).count() as u64, KEYS);
    drop(snapshot);
    wait_for_shrinking(&keyspace, 0);
}

#[test]
fn after_clearing_and_after_dropping() {
    let disk = MemoryFs::default();
    let (db, keyspace, _) =
        loaded(&disk, &ManualClock::default(), KeyspaceOptions::default().partitions(4));
    keyspace.clear().and_then(|()| db.wait_until_idle()).unwrap();
    assert_eq!((table_files(&disk), keyspace.stats().range_deletes), (0, 0));

    fill(&db, &keyspace, 0..KEYS);
    assert!(db.drop_keyspace("k").unwrap());
    db.wait_until_idle().unwrap();
    assert_eq!(table_files(&disk), 0);
}

#[test]
fn a_queue_does_not_read_its_deleted_keys_again_and_again() {
    for is_from_front in [true, false] {
        let disk = MemoryFs::default();
        let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
        db.pause_compaction();
        let queue = db.keyspace("queue").unwrap();
        let mut waiting: std::collections::BTreeSet<_> = keys(0..3000).into_iter().collect();
        queue.ingest(waiting.iter().map(|key| (key, [0; 500]))).unwrap();
        let reads = count_table_calls(&disk, Call::Read);
        for pop in 0..3300 {
            let (found, expected) = match is_from_front {
                true => (queue.iter().next(), waiting.pop_first()),
                false => (queue.iter().next_back(), waiting.pop_last()),
            };
            assert_eq!(found.map(|entry| entry.unwrap().0.to_vec()), expected.map(Vec::from));
            expected.inspect(|key| queue.remove(key).unwrap());
            // Some keys jump the queue, also once it has run empty.
            if pop % 50 == 0 {
                queue.insert(key(5000 + pop), "").unwrap();
                waiting.insert(key(5000 + pop));
            }
            if pop == 1000 {
                queue.flush().unwrap();
            }
        }
        assert!(reads() < 4 * 3300, "{} reads", reads());
    }
}

#[test]
fn after_deleting_or_shrinking_the_few_large_values_among_many_small_ones() {
    for is_deleted in [true, false] {
        let db = builder(&MemoryFs::default()).open().unwrap();
        let keyspace = db.keyspace("k").unwrap();
        fill(&db, &keyspace, 0..KEYS);
        let large = keys(KEYS..KEYS + 40);
        large.iter().for_each(|key| keyspace.insert(key, vec![1; 1 << 19]).unwrap());
        db.flush().and_then(|()| db.wait_until_idle()).unwrap();
        for key in &large {
            if is_deleted { keyspace.remove(key) } else { keyspace.insert(key, "") }.unwrap();
        }
        wait_for_shrinking(&keyspace, 60 * KEYS);
    }
}

#[test]
fn after_overwrites_and_after_the_snapshot_that_kept_them() {
    let (db, keyspace, bytes) =
        loaded(&MemoryFs::default(), &ManualClock::default(), KeyspaceOptions::default());
    fill(&db, &keyspace, 0..KEYS / 2);
    db.flush().unwrap();
    wait_for_shrinking(&keyspace, bytes * 5 / 4);

    let snapshot = db.snapshot();
    fill(&db, &keyspace, 0..KEYS);
    keyspace.compact().and_then(|()| db.wait_until_idle()).unwrap();
    assert!(keyspace.stats().disk_bytes > bytes * 5 / 4);
    drop(snapshot);
    wait_for_shrinking(&keyspace, bytes * 11 / 10);
}
