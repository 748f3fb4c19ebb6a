//! Only a writer upgrades a store of format 1. The fault tests cut that short at every step.

use std::path::Path;

use skipstone::inspect;

use super::opening::{at, check_store};
use super::sample::{expected, key};
use super::{committed, copy_of, read_files};
use crate::support::entries;

#[test]
fn nothing_that_only_reads_changes_a_byte() {
    let (dir, elsewhere) = (copy_of(1, "store"), tempfile::tempdir().unwrap());
    // Not even a lock file may appear.
    std::fs::remove_file(dir.path().join("LOCK")).unwrap();
    let before = read_files(dir.path());

    let db = at(&dir).open_read_only().unwrap();
    db.catch_up().unwrap();
    let keyspace = db.existing_keyspace("few slots").unwrap();
    assert_eq!(entries(keyspace.iter()), expected(false));
    assert!(db.metrics().damaged_tables.is_empty());
    let [checkpoint, backup, restored, export] =
        ["checkpoint", "backup", "restored", "export"].map(|name| elsewhere.path().join(name));
    db.checkpoint(&checkpoint).unwrap();
    db.backup(&backup).unwrap();
    keyspace.export_slots(0..=99, export).unwrap();
    db.close().unwrap();
    at(&restored).restore_from(&dir).unwrap();
    assert!(inspect::verify(&dir).unwrap().problems.is_empty());
    assert!(at(&dir).repair_dry_run().unwrap().problems.is_empty());
    let log = inspect::read_log(&inspect::list(&dir).unwrap().logs[0]).unwrap();
    assert_eq!(log.parts().count(), 32);

    // The copies are of format 2, and writing to them does not reach the original.
    [checkpoint, backup, restored].iter().for_each(|copy| check_store(copy, 1));
    assert!(read_files(dir.path()) == before);
}

#[test]
fn a_repair_leaves_a_whole_store_in_its_format() {
    let dir = copy_of(1, "store");
    assert!(at(&dir).repair().unwrap().problems.is_empty());
    assert!(read_files(dir.path()) == read_files(&committed(1, "store")));
}

#[test]
fn the_first_writer_replaces_only_the_manifest() {
    let (dir, before) = (copy_of(1, "deep"), read_files(&committed(1, "deep")));
    at(&dir).open_existing().unwrap().close().unwrap();
    let mut changed = read_files(dir.path());
    assert!(before.keys().all(|path| changed.contains_key(path)));
    changed.retain(|path, bytes| before.get(path) != Some(bytes));
    assert!(changed.keys().eq(["MANIFEST", "MANIFEST.a", "MANIFEST.b"].map(Path::new)));
    assert!(changed.values().all(|bytes| bytes[8..12] == 2u32.to_le_bytes()));
}

#[test]
fn a_reader_follows_the_store_through_the_upgrade() {
    let dir = copy_of(1, "store");
    let reader = at(&dir).open_read_only().unwrap();
    let (followed, writer) = (reader.existing_keyspace("id").unwrap(), at(&dir).open().unwrap());
    let mut expected = expected(false);
    for (number, is_flushed) in [(300, false), (301, true)] {
        writer.keyspace("id").unwrap().insert(key(number), "new").unwrap();
        is_flushed.then(|| writer.flush().unwrap());
        expected.push((key(number).into(), "new".into()));
        reader.catch_up().unwrap();
        assert_eq!(entries(followed.iter()), expected);
    }
}
