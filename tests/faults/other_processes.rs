//! The lock, and the worst moments at which another process can act beside a reader or a copy.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use skipstone::Durability::Synced;
use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Error, ReadMode};

use crate::support::{
    builder, commit, effort, end_of_records, has_extension, keys_of, newest_log, open_roomy,
    overwrite, run_in_child, task_from_parent,
};

/// Runs `act` just before each call that `is_moment` picks, until it returns false.
fn interfere(
    disk: &MemoryFs,
    is_moment: fn(Call, &Path) -> bool,
    act: impl FnMut() -> bool + Send + 'static,
) {
    let act = Mutex::new(Some(act));
    disk.set_hook(move |call, path| {
        // The lock is busy during the calls that `act` itself makes.
        if let Some(mut act) = act.try_lock().ok().filter(|_| is_moment(call, path)) {
            act.take_if(|act| !act());
        }
        Ok(())
    });
}

fn is_log_read(call: Call, path: &Path) -> bool {
    call == Call::Read && has_extension(path, "wal")
}

fn keys_seen_by_a_reader(disk: &MemoryFs) -> Vec<String> {
    keys_of(&builder(disk).open_read_only().unwrap().keyspace("k").unwrap())
}

#[test]
fn second_openings_fail_and_leave_the_lock_held() {
    let is_locked = |path: &Path| matches!(Db::open(path), Err(Error::Locked { .. }));
    if let Some(path) = task_from_parent() {
        return assert!(is_locked(&path));
    }
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir).unwrap();
    for _ in 0..2 {
        assert!(is_locked(dir.path()));
        drop(Db::builder(&dir).open_read_only().unwrap());
        run_in_child(dir.path());
    }
    db.close().unwrap();
}

#[test]
fn a_store_reopens_as_soon_as_it_is_dropped() {
    let (dir, times) = (tempfile::tempdir().unwrap(), effort(100, 1000));
    for number in 0..times {
        let keyspace = Db::open(&dir).unwrap().keyspace("k").unwrap();
        assert_eq!(keyspace.iter().count(), number);
        keyspace.insert(number.to_string(), "").unwrap();
    }
    assert_eq!(
        dir.path().read_dir().unwrap().count(),
        5,
        "the lock, one log and the manifest's three"
    );
}

#[test]
fn a_writer_closes_while_a_reader_reads_its_log() {
    let disk = MemoryFs::default();
    let (db, _) = open_roomy(&disk);
    commit(&db, Synced, &["a"], "");
    interfere(&disk, is_log_read, move || db.clone().close().map(|()| false).unwrap());
    assert_eq!(keys_seen_by_a_reader(&disk), ["a"]);
}

#[test]
fn a_writer_overtakes_a_reader_in_the_log_again_and_again() {
    let disk = MemoryFs::default();
    let (db, _) = open_roomy(&disk);
    let keys = ["a", "b", "c", "d", "e"];
    let ends = keys.map(|key| {
        commit(&db, Synced, &[key], "value");
        end_of_records(&newest_log(&disk).1)
    });
    // A slow read finds zeros where a record is about to go, and then the records after it.
    let (disk, (path, log)) = (disk.after_kill(), newest_log(&disk));
    let (writer, mut unfilled) = (disk.clone(), (0..3).map(move |at| ends[at]..ends[at + 1]));
    interfere(&disk, is_log_read, move || {
        let (mut seen, hole) = (log.clone(), unfilled.next());
        seen[hole.clone().unwrap_or_default()].fill(0);
        overwrite(&writer, &path, &seen);
        hole.is_some()
    });
    assert_eq!(keys_seen_by_a_reader(&disk), keys);
}

#[test]
fn a_store_is_made_while_a_reader_looks_for_it() {
    let disk = MemoryFs::default();
    let writer = disk.clone();
    interfere(
        &disk,
        |call, _| call == Call::List,
        move || {
            commit(&open_roomy(&writer).0, Synced, &["a"], "");
            false
        },
    );
    assert_eq!(keys_seen_by_a_reader(&disk), ["a"]);
}

#[test]
fn of_two_checkpoints_to_one_place_the_loser_leaves_the_winners_alone() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    keyspace.ingest([("a", "")]).unwrap();
    let winner = db.clone();
    interfere(
        &disk,
        |call, _| call == Call::CreateDir,
        move || winner.checkpoint("/copy").map(|()| false).unwrap(),
    );
    assert!(matches!(db.checkpoint("/copy"), Err(Error::InvalidInput(_))));
    let copy = Db::builder("/copy").file_system(disk.clone()).open_existing().unwrap();
    assert_eq!(keys_of(&copy.keyspace("k").unwrap()), ["a"]);
}

#[test]
#[cfg_attr(windows, ignore = "Windows may refuse to remove a directory with a mapped file")]
fn a_scan_of_real_maps_outlives_the_store_and_its_files() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir).unwrap();
    let keyspace = db.keyspace("k").unwrap();
    keyspace.ingest((0..5000u32).map(|number| (number.to_be_bytes(), "in a table"))).unwrap();
    keyspace.insert("last", "in the memtable").unwrap();
    let scan = keyspace.iter();
    db.close().unwrap();
    dir.close().unwrap();
    assert_eq!(scan.map(Result::unwrap).count(), 5001);
}

#[test]
fn the_tables_that_a_reader_has_open_do_not_stand_in_a_writers_way() {
    for mode in [ReadMode::Mmap, ReadMode::Pread] {
        let dir = tempfile::tempdir().unwrap();
        let open = || Db::open(&dir).unwrap().keyspace("k").unwrap();
        open().ingest([("old", "")]).unwrap();
        let reader = Db::builder(&dir).read_mode(mode).open_read_only().unwrap();
        let writer = open();
        writer.ingest([("new", "")]).and_then(|()| writer.compact()).unwrap();
        drop(writer);
        assert_eq!(keys_of(&open()), ["new", "old"]);
        assert_eq!(keys_of(&reader.keyspace("k").unwrap()), ["old"]);
        drop(reader);
        let paths = dir.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let is_leftover = |path: &PathBuf| path.file_name().unwrap().as_encoded_bytes()[0] == b'.';
        assert_eq!(paths.filter(|it| has_extension(it, "sst") || is_leftover(it)).count(), 1);
    }
}
