//! What must level off or come back down, however long a store is used.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use skipstone::ReadMode;
use skipstone::fs::{Call, MemoryFs};

use crate::support::{PATH, builder, effort, files_in, has_extension};

/// How many reads `act` makes.
fn reads_of(disk: &MemoryFs, act: impl FnOnce()) -> usize {
    let reads = Arc::new(AtomicUsize::new(0));
    let (counted, actor) = (reads.clone(), std::thread::current().id());
    disk.set_hook(move |call, _| {
        let is_counted = call == Call::Read && std::thread::current().id() == actor;
        counted.fetch_add(is_counted.into(), SeqCst);
        Ok(())
    });
    act();
    reads.load(SeqCst)
}

#[test]
fn an_idle_keyspace_keeps_no_log_alive_and_the_manifest_stays_small() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    let [idle, busy] = ["idle", "busy"].map(|name| db.keyspace(name).unwrap());
    idle.insert("once", "").unwrap();
    for round in 1..=effort(1000u32, 10_000) {
        busy.insert((round % 50).to_le_bytes(), [1; 50]).and_then(|()| busy.flush()).unwrap();
        // The manifest may be twice the largest state, so compaction must not fall far behind.
        if round % 5 == 0 {
            db.wait_until_idle().unwrap();
        }
        if round % 100 == 0 {
            busy.insert("logged", "").unwrap();
            let (killed, files) = (disk.after_kill(), files_in(&disk, PATH));
            let others = files.iter().filter(|file| !has_extension(file.0, "sst"));
            assert!(others.map(|file| file.1.len()).sum::<usize>() < 12 << 10);
            assert!(files.len() < 18);
            let open = || drop(builder(&killed).read_mode(ReadMode::Pread).open().unwrap());
            assert!(reads_of(&killed, open) < 100);
        }
    }
    assert!(idle.contains_key("once").unwrap());
}

#[test]
fn the_head_of_a_queue_stays_cheap_to_find_and_the_disk_small() {
    const DEPTH: u32 = 200;
    let disk = MemoryFs::default();
    let db = builder(&disk).memory_budget(256 << 10).read_mode(ReadMode::Pread).open().unwrap();
    let queue = db.keyspace("queue").unwrap();
    for number in 0..effort(20_000u32, 200_000) {
        let mut batch = db.batch();
        batch.insert(&queue, (number + DEPTH).to_be_bytes(), [1; 100]);
        batch.remove(&queue, number.to_be_bytes());
        batch.commit().unwrap();
        if number % 4000 == 3999 {
            db.wait_until_idle().unwrap();
            let head =
                || assert_eq!(queue.iter().next().unwrap().unwrap().0, (number + 1).to_be_bytes());
            assert!(reads_of(&disk, head) < 30);
            assert!(queue.stats().disk_bytes < 10 * 110 * u64::from(DEPTH));
        }
    }
}

#[test]
fn deleted_keys_stay_deleted_as_the_store_grows_and_shrinks() {
    let (disk, mut rng) = (MemoryFs::default(), fastrand::Rng::with_seed(4));
    let mut live = std::collections::BTreeSet::new();
    for size in [3000, 30, 1500, 0, 3000, 300] {
        let db = builder(&disk).memory_budget(64 << 10).open().unwrap();
        let keyspace = db.keyspace("k").unwrap();
        while live.len() != size {
            let key = rng.u16(..).to_be_bytes();
            if live.len() < size {
                keyspace.insert(key, [1; 30]).unwrap();
                live.insert(key);
            } else {
                let doomed = *live.range(key..).next().or(live.first()).unwrap();
                keyspace.remove(doomed).unwrap();
                live.remove(&doomed);
            }
        }
        for _ in 0..2 {
            assert!(keyspace.iter().map(|entry| entry.unwrap().0).eq(&live));
            db.wait_until_idle().unwrap();
        }
    }
}
