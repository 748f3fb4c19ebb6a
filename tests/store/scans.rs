//! What scans, old versions and catching up cost, counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Error, ReadMode};

use crate::support::{PATH, builder, count_table_calls, fill, key, open};

#[test]
fn a_near_seek_reads_no_block_again() {
    let disk = MemoryFs::default();
    let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace("k").unwrap();
    for run in 0..3 {
        keyspace.ingest((0..3000u32).map(|n| ((3 * n + run).to_be_bytes(), [0; 20]))).unwrap();
    }
    let (reads, mut scan) = (count_table_calls(&disk, Call::Read), keyspace.iter());
    for wanted in (0..9000u32).step_by(10).map(u32::to_be_bytes) {
        scan.seek(wanted);
        assert_eq!(scan.next().unwrap().unwrap().0, wanted);
    }
    // A new scan for each would read 2,700 blocks.
    assert!(reads() < 90, "{} reads", reads());
    assert_eq!(keyspace.stats().scan_seeks, 3);
}

#[test]
fn a_seek_that_fails_ends_the_scan_with_its_error() {
    let disk = MemoryFs::default();
    let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    keyspace.ingest((0..3000u32).map(|n| (n.to_be_bytes(), ""))).unwrap();
    let mut scan = keyspace.iter();
    scan.next().unwrap().unwrap();
    disk.set_hook(|_, _| Err(std::io::ErrorKind::TimedOut.into()));
    scan.seek(2000u32.to_be_bytes());
    disk.clear_hook();
    scan.seek([]);
    assert!(matches!(scan.next(), Some(Err(Error::Io { .. }))));
    assert!(scan.next().is_none());
}

#[test]
fn a_snapshot_passes_the_keys_that_came_after_it_at_most_once() {
    for (is_flushed, most_steps) in [(false, 5100), (true, 0)] {
        let db = open();
        db.pause_compaction();
        let keyspace = db.keyspace("k").unwrap();
        keyspace.ingest([("z", "")]).unwrap();
        let snapshot = db.snapshot();
        (0..5000u32).for_each(|n| keyspace.insert(n.to_be_bytes(), "").unwrap());
        if is_flushed {
            keyspace.flush().unwrap();
        }
        (0..20).for_each(|_| assert_eq!(snapshot.iter(&keyspace).next().unwrap().unwrap().0, "z"));
        assert!(keyspace.stats().scan_dead_entries <= most_steps);
        assert_eq!(keyspace.iter().count(), 5001);
    }
}

#[test]
fn a_snapshot_skips_each_deleted_prefix_in_one_step_after_a_clear() {
    for is_flushed in [false, true] {
        let db = open();
        db.pause_compaction();
        let keyspace = db.keyspace("k").unwrap();
        let key = |prefix: u16, last: u8| [&prefix.to_be_bytes()[..], &[last]].concat();
        let keys = (0..2000).flat_map(|prefix| (0..20).map(move |last| key(prefix, last)));
        keys.for_each(|key| keyspace.insert(key, "").unwrap());
        if is_flushed {
            keyspace.flush().unwrap();
        }
        (0..1000u16).for_each(|n| keyspace.remove_prefix((2 * n).to_be_bytes()).unwrap());
        let snapshot = db.snapshot();
        keyspace.clear().unwrap();
        assert_eq!((snapshot.iter(&keyspace).count(), keyspace.iter().count()), (20_000, 0));
        assert!(keyspace.stats().scan_dead_entries < 1010);
    }
}

/// A read that checked the other versions would fail on the damaged one.
#[test]
fn a_read_touches_only_the_version_that_it_sees() {
    let disk = MemoryFs::default();
    let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace("k").unwrap();
    let value = |n| format!("version {n:04}");
    let empty = db.snapshot();
    let write = |n| keyspace.insert("hot", value(n)).map(|()| db.snapshot()).unwrap();
    let snapshots: Vec<_> = (0..2000).map(write).collect();
    keyspace.flush().unwrap();

    let name = disk.list(PATH.as_ref()).unwrap().into_iter().find(|it| it.ends_with(".sst"));
    let path = std::path::Path::new(PATH).join(name.unwrap());
    let mut bytes = vec![0; disk.open(&path).unwrap().size() as usize];
    disk.open(&path).unwrap().read_at(&mut bytes, 0).unwrap();
    let at = bytes.windows(12).position(|it| it == value(700).as_bytes()).unwrap();
    disk.reopen(&path).unwrap().write_at(b"V", at as u64).unwrap();

    assert_eq!(keyspace.get("hot").unwrap().unwrap(), value(1999));
    assert_eq!((empty.get(&keyspace, "hot").unwrap(), empty.iter(&keyspace).count()), (None, 0));
    for (n, snapshot) in snapshots.iter().enumerate() {
        let scanned = snapshot.iter(&keyspace).next().unwrap().map(|entry| entry.1);
        for found in [snapshot.get(&keyspace, "hot").map(Option::unwrap), scanned] {
            match n {
                700 => assert!(matches!(found, Err(Error::Damaged { .. }))),
                _ => assert_eq!(found.unwrap(), value(n)),
            }
        }
    }
    assert!(!builder(&disk).verify().unwrap().problems.is_empty());
}

/// A reader that went through the log again would stop at the damage.
#[test]
fn catching_up_replays_only_what_is_new() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    fill(&db, &keyspace, 0..5000);
    let reader = builder(&disk).open_read_only().unwrap();
    let (followed, before) = (reader.keyspace("k").unwrap(), reader.snapshot());
    let name = disk.list(PATH.as_ref()).unwrap().into_iter().find(|it| it.ends_with(".wal"));
    let log = std::path::Path::new(PATH).join(name.unwrap());
    disk.reopen(&log).unwrap().write_at(b"damage", 1000).unwrap();

    let log_reads = Arc::new(AtomicU64::new(0));
    let counted = log_reads.clone();
    disk.set_hook(move |call, path| {
        counted.fetch_add((call == Call::Read && path == log).into(), Relaxed);
        Ok(())
    });
    for round in 0..20 {
        fill(&db, &keyspace, 5000 + 100 * round..5100 + 100 * round);
        keyspace.remove_prefix(key(round)).unwrap();
        reader.catch_up().unwrap();
        reader.catch_up().unwrap();
        assert_eq!(followed.iter().count() as u64, 5099 + 99 * round);
    }
    assert!(log_reads.load(Relaxed) <= 80);
    assert_eq!(before.iter(&followed).count(), 5000);
}

#[test]
fn a_reader_follows_a_writer_that_lost_its_last_writes_and_made_others() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    keyspace.insert("z", "").unwrap();
    let early = disk.after_kill();
    (0..100u8).for_each(|n| keyspace.remove([n]).unwrap());
    let reader = builder(&disk).open_read_only().unwrap();
    let followed = reader.keyspace("k").unwrap();
    assert_eq!(followed.iter().count(), 1);

    let other = builder(&early).open().unwrap().keyspace("k").unwrap();
    let name = disk.list(PATH.as_ref()).unwrap().into_iter().find(|it| it.ends_with(".wal"));
    let log = std::path::Path::new(PATH).join(name.unwrap());
    for round in 1..=4u8 {
        (0..30).for_each(|n| other.insert([30 * (round - 1) + n], "").unwrap());
        let mut bytes = vec![0; early.open(&log).unwrap().size() as usize];
        early.open(&log).unwrap().read_at(&mut bytes, 0).unwrap();
        let file = disk.reopen(&log).unwrap();
        file.set_len(0).and_then(|()| file.write_at(&bytes, 0)).unwrap();
        reader.catch_up().unwrap();
        assert_eq!(followed.iter().count(), 1 + 30 * usize::from(round));
    }
}
