//! When descriptors, maps, address space or memory run short, the store goes on once they don't.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
#[cfg(unix)]
use skipstone::{Db, Durability};
use skipstone::{Error, KeyspaceOptions};

use crate::support::{builder, has_extension, keys_of, open_roomy};
#[cfg(unix)]
use crate::support::{run_in_child_after, task_from_parent};

#[test]
#[cfg(unix)]
fn a_moment_with_few_descriptors_gives_errors_that_pass() {
    let Some(dir) = task_from_parent() else {
        return run_in_child_after("ulimit -n 64", tempfile::tempdir().unwrap().path());
    };
    let db =
        Db::builder(&dir).memory_budget(64 << 10).durability(Durability::Buffered).open().unwrap();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(4)).unwrap();
    let (mut written, mut errors) = (0u32, 0);
    for free in 0..6 {
        let mut hogs: Vec<_> =
            std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
        hogs.truncate(hogs.len() - free);
        for _ in 0..300 {
            match keyspace.insert(written.to_be_bytes(), [0; 100]) {
                Ok(()) => written += 1,
                Err(Error::Io { .. }) => errors += 1,
                Err(error) => panic!("{error}"),
            }
        }
        drop(hogs);
        keyspace.insert("the shortage is over", "").and_then(|()| db.wait_until_idle()).unwrap();
    }
    db.close().unwrap();
    assert!(errors > 0);
    assert_eq!(Db::open(&dir).unwrap().keyspace("k").unwrap().iter().count(), written as usize + 1);
}

#[test]
#[cfg(target_os = "linux")]
fn many_keyspaces_take_no_more_address_space_than_one() {
    let Some(dir) = task_from_parent() else {
        return run_in_child_after("ulimit -v 4194304", tempfile::tempdir().unwrap().path());
    };
    for _ in 0..2 {
        let db = Db::builder(&dir).durability(Durability::Buffered).open().unwrap();
        (0..200).for_each(|name| db.keyspace(name.to_string()).unwrap().insert("key", "").unwrap());
        assert_eq!(keys_of(&db.keyspace("199").unwrap()), ["key"]);
    }
}

#[test]
fn the_tables_that_cannot_be_mapped_are_read_without() {
    let (disk, maps) = (MemoryFs::default(), AtomicUsize::new(0));
    disk.set_hook(move |call, _| match call == Call::Map && maps.fetch_add(1, SeqCst) >= 10 {
        true => Err(ErrorKind::OutOfMemory.into()),
        false => Ok(()),
    });
    let db = builder(&disk).max_open_files(4).open().unwrap();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(40)).unwrap();
    keyspace.ingest((0..1000u32).map(|key| (key.to_be_bytes(), ""))).unwrap();
    for db in [builder(&disk).open_read_only().unwrap(), db] {
        assert_eq!(db.keyspace("k").unwrap().iter().count(), 1000);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_store_larger_than_the_address_space_is_read() {
    let Some(dir) = task_from_parent() else {
        let dir = tempfile::tempdir().unwrap();
        let keyspace =
            Db::builder(&dir).memtable_bytes(4 << 20).open().unwrap().keyspace("k").unwrap();
        keyspace.ingest((0..300u32).map(|key| (key.to_be_bytes(), vec![0; 1 << 20]))).unwrap();
        return run_in_child_after("ulimit -v 262144 && export MALLOC_ARENA_MAX=1", dir.path());
    };
    let db = Db::builder(dir).memory_budget(8 << 20).open_read_only().unwrap();
    assert_eq!(db.keyspace("k").unwrap().iter().count(), 300);
}

#[test]
fn a_merge_that_finds_no_room_backs_off() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    db.pause_compaction();
    (0..7).for_each(|_| keyspace.ingest([("a", ""), ("z", "")]).unwrap());
    let tries = Arc::new(AtomicUsize::new(0));
    let counted = tries.clone();
    disk.set_hook(move |call, path| {
        let fails = call == Call::Write && has_extension(path, "sst");
        counted.fetch_add(fails.into(), SeqCst);
        if fails { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
    db.resume_compaction();
    for number in 0..40 {
        keyspace.insert(number.to_string(), "writes go on").unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    // A slow machine may get as far as the third, after five seconds.
    assert!((1..=3).contains(&tries.load(SeqCst)), "{tries:?}");
    disk.clear_hook();
    db.wait_until_idle().unwrap();
    assert_eq!(keyspace.stats().tables, 1);
}

#[test]
fn a_killed_store_is_back_within_a_smaller_budget_once_it_is_open() {
    let disk = MemoryFs::default();
    let (_db, keyspace) = open_roomy(&disk);
    (0..700u32).for_each(|key| keyspace.insert(key.to_be_bytes(), [0; 1000]).unwrap());
    let db = builder(&disk.after_kill()).memory_budget(128 << 10).open().unwrap();
    assert_eq!(db.memory_stats().memtable_bytes, 0);
    assert_eq!(db.keyspace("k").unwrap().iter().count(), 700);
}

#[test]
fn a_batch_that_met_a_full_disk_is_committed_again() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    let mut batch = db.batch();
    ["a", "b"].iter().for_each(|key| batch.insert(&keyspace, key, ""));
    disk.set_hook(
        |call, _| if call == Call::Write { Err(ErrorKind::StorageFull.into()) } else { Ok(()) },
    );
    assert!(matches!(batch.clone().commit(), Err(Error::Io { .. })));
    assert!(matches!(batch.try_commit(), Err(Error::Io { .. })));
    disk.clear_hook();
    batch.try_commit().unwrap();
    assert_eq!((keys_of(&keyspace), batch.len()), (vec!["a".into(), "b".into()], 0));
}

#[test]
fn a_reader_that_compaction_overtakes_keeps_the_tables_that_it_has_opened() {
    const PARTITIONS: usize = 64;
    let disk = MemoryFs::default();
    let db = builder(&disk).memory_budget(8 << 20).open().unwrap();
    let keyspace =
        db.keyspace_with("k", KeyspaceOptions::default().partitions(PARTITIONS)).unwrap();
    keyspace
        .ingest((0..5000u32).map(|key| (key.to_be_bytes(), "")))
        .and_then(|()| db.wait_until_idle())
        .unwrap();
    // Whenever the reader has nearly opened all tables, the writer replaces the last.
    let (maps, splits) = (Arc::new(AtomicUsize::new(0)), Mutex::new(0..6));
    let counted = maps.clone();
    disk.set_hook(move |call, _| {
        if let (Call::Map, Ok(mut splits)) = (call, splits.try_lock())
            && counted.fetch_add(1, SeqCst) % 64 == 60
            && splits.next().is_some()
        {
            keyspace.split_partition(keyspace.routing().partitions() - 1).unwrap();
        }
        Ok(())
    });
    let reader = builder(&disk).open_read_only().unwrap();
    disk.clear_hook();
    assert_eq!(reader.keyspace("k").unwrap().iter().count(), 5000);
    assert!((PARTITIONS + 2..PARTITIONS + 10).contains(&maps.load(SeqCst)), "{maps:?}");
}
