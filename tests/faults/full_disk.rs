//! On a full disk writes fail with an error, reads go on, and the first write after there is room
//! succeeds.

use std::io::ErrorKind::StorageFull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Durability, Keyspace};

use crate::support::{builder, has_extension};

fn value(number: u32) -> [u8; 500] {
    [number as u8; 500]
}

fn assert_holds(keyspace: &Keyspace, count: u32) {
    assert_eq!(keyspace.iter().map(Result::unwrap).count(), count as usize);
    assert!((0..count).all(|n| keyspace.get(n.to_le_bytes()).unwrap().unwrap() == value(n)));
}

/// Writes on from `written` until several writes in a row are refused, and returns the new count.
fn fill(keyspace: &Keyspace, mut written: u32) -> u32 {
    let mut refusals = 0;
    while refusals < 5 {
        match keyspace.insert(written.to_le_bytes(), value(written)) {
            Ok(()) => (written, refusals) = (written + 1, 0),
            Err(error) => {
                assert_eq!(error.io_kind(), Some(StorageFull), "{error}");
                refusals += 1;
            }
        }
    }
    assert_holds(keyspace, written);
    written
}

fn write_more(keyspace: &Keyspace, written: u32, more: u32) -> u32 {
    (written..written + more).for_each(|n| keyspace.insert(n.to_le_bytes(), value(n)).unwrap());
    written + more
}

#[test]
fn whichever_file_finds_no_room() {
    for extension in ["wal", "sst", "tmp"] {
        let (disk, is_full) = (MemoryFs::default(), Arc::new(AtomicBool::new(false)));
        let switch = is_full.clone();
        disk.set_hook(move |call, path| {
            let fails =
                call == Call::Write && has_extension(path, extension) && switch.load(SeqCst);
            if fails { Err(StorageFull.into()) } else { Ok(()) }
        });
        let db = builder(&disk).open().unwrap();
        // With one background job, at most one failure can be on its way when there is room again.
        db.pause_compaction();
        let (keyspace, mut written) = (db.keyspace("k").unwrap(), 0);
        for _ in 0..3 {
            is_full.store(true, SeqCst);
            written = fill(&keyspace, written);
            is_full.store(false, SeqCst);
            written = write_more(&keyspace, written, 20);
        }
        assert_holds(
            &builder(&disk.after_power_cut(1)).open().unwrap().keyspace("k").unwrap(),
            written,
        );
        db.close().unwrap();
    }
}

#[test]
fn a_compaction_that_finds_no_room_is_reported_and_done_later() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace("k").unwrap();
    let written = write_more(&keyspace, 0, 300);
    db.flush().unwrap();
    let runs = keyspace.stats().levels.len();
    disk.set_hook(|call, _| if call == Call::Write { Err(StorageFull.into()) } else { Ok(()) });
    db.resume_compaction();
    assert_eq!(db.wait_until_idle().unwrap_err().io_kind(), Some(StorageFull));
    assert_holds(&keyspace, written);

    disk.clear_hook();
    db.wait_until_idle().unwrap();
    assert!(keyspace.stats().levels.len() < runs / 4);
    assert_holds(&keyspace, written);
}

#[test]
#[ignore = "needs SKIPSTONE_SMALL_DISK, the path of an empty file system of 32 MiB"]
fn a_real_file_system_that_is_full() {
    let mount = std::env::var("SKIPSTONE_SMALL_DISK").expect("scripts/reliability.sh mounts one");
    let dir = tempfile::tempdir_in(mount).unwrap();
    let ballast = |number: u32| dir.path().join(format!("ballast{number}"));
    (0..3).for_each(|number| std::fs::write(ballast(number), vec![1; 8 << 20]).unwrap());
    let open = || Db::builder(dir.path().join("db")).memory_budget(512 << 10).open().unwrap();

    let (mut db, mut written) = (open(), 0);
    for round in 0..3 {
        written = fill(&db.keyspace("k").unwrap(), written);
        assert_eq!(db.keyspace("k").unwrap().compact().unwrap_err().io_kind(), Some(StorageFull));
        if round == 1 {
            // Closing may find no room to tidy up, but the store opens all the same.
            drop(db);
            db = open();
            assert_holds(&db.keyspace("k").unwrap(), written);
        }
        std::fs::remove_file(ballast(round)).unwrap();
        written = write_more(&db.keyspace("k").unwrap(), written, 2000);
    }
    db.close().unwrap();
    assert_holds(&open().keyspace("k").unwrap(), written);
    assert!(skipstone::inspect::verify(dir.path().join("db")).unwrap().problems.is_empty());
}

#[test]
#[ignore = "needs SKIPSTONE_SMALL_DISK, the path of an empty file system of 32 MiB"]
fn a_real_file_system_keeps_room_for_the_log_beside_a_merge_that_cannot_fit() {
    let mount = std::env::var("SKIPSTONE_SMALL_DISK").expect("scripts/reliability.sh mounts one");
    let dir = tempfile::tempdir_in(mount).unwrap();
    let db = Db::open(&dir).unwrap();
    let keyspace = db.keyspace("k").unwrap();
    db.pause_compaction();
    for run in 0..8u32 {
        keyspace.ingest((0..5000).map(|n| ((8 * n + run).to_be_bytes(), value(n)))).unwrap();
    }
    db.resume_compaction();
    let error = db.wait_until_idle().unwrap_err();
    assert!(
        error.io_kind() == Some(StorageFull) && error.to_string().contains("kept for the log"),
        "{error}"
    );
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| _ = db.wait_until_idle().unwrap_err()));
        (0..2000u64).for_each(|n| keyspace.insert(n.to_be_bytes(), value(0)).unwrap());
    });
}

#[test]
#[ignore = "needs SKIPSTONE_SMALL_DISK, the path of an empty file system of 32 MiB"]
fn a_real_file_system_that_fills_under_a_mapped_log_gives_errors_and_no_signal() {
    let mount = std::env::var("SKIPSTONE_SMALL_DISK").expect("scripts/reliability.sh mounts one");
    let dir = tempfile::tempdir_in(mount).unwrap();
    let (path, ballast) = (dir.path().join("db"), dir.path().join("ballast"));
    let db = Db::builder(&path).durability(Durability::Buffered).open().unwrap();
    let (keyspace, mut written) = (db.keyspace("k").unwrap(), 0);
    for round in 0..6 {
        written = write_more(&keyspace, written, 700);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(maps.lines().any(|line| line.ends_with(".wal")), "the log is mapped");
        // Another program takes all the room. Once the zeros are on the disk, their pages fault again.
        std::fs::write(&ballast, vec![1; 32 << 20]).unwrap_err();
        if round % 2 == 1 {
            let files = std::fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path());
            files.for_each(|file| std::fs::File::open(file).unwrap().sync_all().unwrap());
        }
        written = fill(&keyspace, written);
        let reader = Db::builder(&path).open_read_only().unwrap();
        assert_holds(&reader.keyspace("k").unwrap(), written);
        std::fs::remove_file(&ballast).unwrap();
    }
    db.close().unwrap();
    assert_holds(&Db::open(&path).unwrap().keyspace("k").unwrap(), written);
}

#[test]
fn a_large_write_that_fails_leaves_the_memtable_its_size() {
    let disk = MemoryFs::default();
    let db = builder(&disk).memory_budget(256 << 10).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    // The log's header is written, and then there is no room for the record.
    let writes = AtomicUsize::new(0);
    disk.set_hook(move |call, path| {
        let fails =
            call == Call::Write && has_extension(path, "wal") && writes.fetch_add(1, SeqCst) > 0;
        if fails { Err(StorageFull.into()) } else { Ok(()) }
    });
    assert!(keyspace.insert("large", vec![0; 4 << 20]).is_err());
    disk.clear_hook();
    write_more(&keyspace, 0, 2000);
    assert!(keyspace.stats().memtable_entries < 200);
}
