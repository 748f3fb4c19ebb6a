//! Small buffered writes go into a map of the log, and are as safe there as if they had been written.
#![cfg(target_os = "linux")]

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use skipstone::{Db, Durability, Keyspace, ReadMode};

use crate::support::{has_extension, task_from_parent};

const WRITES: u32 = 30_000;

/// A directory on a tmpfs, where logs are mapped whatever the machine's disk is.
fn directory() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn open(path: &Path, mode: ReadMode) -> Keyspace {
    let builder = Db::builder(path).durability(Durability::Buffered).read_mode(mode);
    builder.open().unwrap().keyspace("k").unwrap()
}

/// Mostly small, and now and then too large for the map.
fn value(number: u32) -> Vec<u8> {
    vec![number as u8 | 1; if number % 5000 == 4000 { 300_000 } else { number as usize % 200 }]
}

fn write(keyspace: &Keyspace, numbers: std::ops::Range<u32>) {
    numbers.for_each(|number| keyspace.insert(number.to_be_bytes(), value(number)).unwrap());
}

fn assert_holds(db: &Db, count: u32) {
    let found = db.keyspace("k").unwrap().iter().map(|entry| entry.unwrap().1.to_vec());
    assert!(found.eq((0..count).map(value)));
}

fn write_calls() -> u32 {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap()
}

#[test]
fn it_takes_few_system_calls_unless_maps_are_turned_off() {
    let [mapped, written] = [ReadMode::Mmap, ReadMode::Pread].map(|mode| {
        let (dir, before) = (directory(), write_calls());
        write(&open(dir.path(), mode), 0..WRITES);
        write_calls() - before
    });
    assert!(mapped < WRITES / 30 && written >= WRITES, "{mapped} and {written} calls");
}

#[test]
fn a_reader_follows_it() {
    let dir = directory();
    let keyspace = open(dir.path(), ReadMode::Mmap);
    let reader = Db::builder(&dir).open_read_only().unwrap();
    for start in (0..WRITES).step_by(3000) {
        write(&keyspace, start..start + 3000);
        reader.catch_up().unwrap();
        assert_holds(&reader, start + 3000);
    }
}

#[test]
fn it_survives_a_process_that_ends_without_closing() {
    if let Some(dir) = task_from_parent() {
        let keyspace = open(&dir, ReadMode::Mmap);
        let held = keyspace.iter().count() as u32;
        write(&keyspace, held..held + WRITES);
        std::process::exit(0);
    }
    let dir = directory();
    for round in 1..=2 {
        let mut child = crate::this_test::this_test(&[]);
        assert!(child.env("SKIPSTONE_CHILD_TASK", dir.path()).output().unwrap().status.success());
        assert_holds(&Db::builder(&dir).open_read_only().unwrap(), round * WRITES);
    }
}

#[test]
fn a_synced_log_has_no_hole_and_rarely_changes_its_length() {
    let dir = directory();
    let keyspace = Db::open(&dir).unwrap().keyspace("k").unwrap();
    let mut lengths = std::collections::BTreeSet::new();
    for number in 0..500u32 {
        keyspace.insert(number.to_be_bytes(), [1; 4096]).unwrap();
        let mut paths = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        let log = paths.find(|path| has_extension(path, "wal")).unwrap().metadata().unwrap();
        assert!(512 * log.blocks() >= log.len());
        lengths.insert(log.len());
    }
    assert!(lengths.len() < 12, "{lengths:?}");
}
