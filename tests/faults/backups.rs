//! Whatever happens during a refresh, the backup is whole afterwards, and the next refresh works.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Builder, Db, Error, KeyspaceOptions, ReadMode};

use crate::support::{PATH, effort, files_in, has_extension, keys_of, overwrite};

const BACKUP: &str = "/spare/backup";

fn at(disk: &MemoryFs, path: &str) -> Builder {
    Db::builder(path).file_system(disk.clone()).memory_budget(8 << 20).read_mode(ReadMode::Pread)
}

fn contents(db: &Db) -> Vec<Vec<String>> {
    db.keyspace_names().iter().map(|name| keys_of(&db.keyspace(name).unwrap())).collect()
}

/// The contents of a store that verifies.
#[track_caller]
fn checked(disk: &MemoryFs, path: &str) -> Vec<Vec<String>> {
    let problems = at(disk, path).verify().unwrap().problems;
    assert!(problems.is_empty(), "{problems:?}");
    contents(&at(disk, path).open_read_only().unwrap())
}

/// A closed store that has changed since its backup, if it `has_backup`: a table is kept, others are
/// gone or new, and there are writes in the log.
fn changed_store(has_backup: bool) -> MemoryFs {
    let disk = MemoryFs::default();
    let db = at(&disk, PATH).open().unwrap();
    db.pause_compaction();
    let options = KeyspaceOptions::default().partitions(2);
    let (kept, busy) = (db.keyspace("kept").unwrap(), db.keyspace_with("busy", options).unwrap());
    let pairs = |name: &'static str| (0..300).map(move |at| (format!("{name}{at}"), ""));
    kept.ingest(pairs("kept")).unwrap();
    busy.ingest(pairs("old")).unwrap();
    busy.insert("logged", "").unwrap();
    has_backup.then(|| db.backup(BACKUP).unwrap());
    busy.ingest(pairs("new")).unwrap();
    busy.compact().unwrap();
    busy.remove_prefix("old1").unwrap();
    busy.insert("logged later", "").unwrap();
    db.close().unwrap();
    disk
}

fn back_up(disk: &MemoryFs) -> Result<skipstone::BackupReport, Error> {
    at(disk, PATH).open_read_only().unwrap().backup(BACKUP)
}

/// The next refresh must work, and leave no file behind.
#[track_caller]
fn check_recovers(disk: &MemoryFs) {
    let report = back_up(disk).unwrap();
    assert_eq!(checked(disk, BACKUP), checked(disk, PATH));
    assert_eq!(files_in(disk, BACKUP).len() as u64, report.tables + 5);
}

/// What a kill or a power cut would leave before each call that `work` makes, and after the last.
fn crashes_during(disk: &MemoryFs, work: impl FnOnce()) -> Vec<MemoryFs> {
    let (left, source) = (Arc::new(Mutex::new(Vec::new())), disk.clone());
    let all = left.clone();
    disk.set_hook(move |_, _| {
        let mut all = all.lock().unwrap();
        let seed = all.len() as u64;
        all.push(source.after_kill());
        all.extend((0..effort(1, 30)).map(|cut| source.after_power_cut(seed + cut)));
        Ok(())
    });
    work();
    disk.clear_hook();
    std::mem::take(&mut *left.lock().unwrap())
}

#[test]
fn a_crash_at_any_point_of_a_refresh_leaves_the_old_backup_or_the_new() {
    let disk = changed_store(true);
    let (old, new) = (checked(&disk, BACKUP), checked(&disk, PATH));
    let db = at(&disk, PATH).open_read_only().unwrap();
    let mut seen = [0, 0];
    for crashed in crashes_during(&disk, || _ = db.backup(BACKUP).unwrap()) {
        let found = checked(&crashed, BACKUP);
        assert!(found == old || found == new);
        seen[usize::from(found == new)] += 1;
        // It also opens for writing, as it must if it is all that is left.
        assert_eq!(contents(&at(&crashed.after_kill(), BACKUP).open_existing().unwrap()), found);
        check_recovers(&crashed);
    }
    assert!(seen[0] > 100 && seen[1] > 20, "{seen:?}");
    (0..8).for_each(|seed| assert_eq!(checked(&disk.after_power_cut(seed), BACKUP), new));
}

#[test]
fn a_second_crash_during_the_next_refresh_does_no_harm_either() {
    let disk = changed_store(true);
    let (old, new) = (checked(&disk, BACKUP), checked(&disk, PATH));
    for once in crashes_during(&disk, || _ = back_up(&disk).unwrap()).iter().step_by(effort(71, 7))
    {
        for twice in crashes_during(once, || _ = back_up(once).unwrap()).iter().step_by(5) {
            let found = checked(twice, BACKUP);
            assert!(found == old || found == new);
            check_recovers(twice);
        }
    }
}

#[test]
fn a_first_backup_or_a_restore_that_crashes_never_passes_for_a_whole_one() {
    let disk = changed_store(false);
    let whole = checked(&disk, PATH);
    let check = |crashed: &MemoryFs, path| match at(crashed, path).open_read_only() {
        Ok(db) => assert_eq!(contents(&db), whole),
        Err(error) => {
            assert!(matches!(error, Error::NotFound(_) | Error::Damaged { .. }), "{error}")
        }
    };
    for crashed in crashes_during(&disk, || _ = back_up(&disk).unwrap()) {
        check(&crashed, BACKUP);
        check_recovers(&crashed);
    }
    let restore = || _ = at(&disk, "/restored").restore_from(BACKUP).unwrap();
    crashes_during(&disk, restore).iter().for_each(|crashed| check(crashed, "/restored"));
    (0..8).for_each(|seed| assert_eq!(checked(&disk.after_power_cut(seed), "/restored"), whole));
}

#[test]
fn a_failure_of_any_call_leaves_the_old_backup_or_the_new() {
    let start = changed_store(true);
    let (old, new) = (checked(&start, BACKUP), checked(&start, PATH));
    // Either one call fails, or all do from then on.
    for is_lasting in [false, true] {
        for failing in 0.. {
            let (disk, calls) = (start.after_kill(), Arc::new(AtomicUsize::new(0)));
            let (db, counted) = (at(&disk, PATH).open_read_only().unwrap(), calls.clone());
            disk.set_hook(move |_, _| match counted.fetch_add(1, Relaxed) {
                call if call == failing || (is_lasting && call > failing) => {
                    Err(ErrorKind::StorageFull.into())
                }
                _ => Ok(()),
            });
            let result = db.backup(BACKUP);
            disk.clear_hook();
            if calls.load(Relaxed) <= failing {
                assert!(failing > 80 && result.is_ok());
                break;
            }
            assert!(matches!(result, Ok(_) | Err(Error::Io { .. })), "{result:?}");
            for left in [disk.after_power_cut(failing as u64), disk] {
                let found = checked(&left, BACKUP);
                assert!(found == new || (found == old && result.is_err()), "call {failing}");
                check_recovers(&left);
                assert_eq!(checked(&left.after_power_cut(failing as u64), BACKUP), new);
            }
        }
    }
}

fn tables(disk: &MemoryFs, path: &str) -> Vec<(PathBuf, Vec<u8>)> {
    files_in(disk, path).into_iter().filter(|file| has_extension(&file.0, "sst")).collect()
}

fn flip(disk: &MemoryFs, path: &Path, bytes: &[u8], offset: usize) {
    let mut bytes = bytes.to_vec();
    bytes[offset] ^= 4;
    overwrite(disk, path, &bytes);
}

#[test]
fn damage_in_a_new_table_fails_the_refresh_and_changes_no_byte_of_the_backup() {
    let start = changed_store(true);
    let (path, bytes) = tables(&start, PATH).pop().unwrap();
    for offset in (0..bytes.len()).step_by(effort(37, 1)) {
        let disk = start.after_kill();
        let (db, before) = (at(&disk, PATH).open_read_only().unwrap(), files_in(&disk, BACKUP));
        flip(&disk, &path, &bytes, offset);
        let error = db.backup(BACKUP).unwrap_err();
        assert!(
            matches!(&error, Error::Damaged { path: named, .. } if *named == path),
            "{offset}: {error}"
        );
        assert_eq!(files_in(&disk, BACKUP), before);
        assert!(matches!(db.backup("/first"), Err(Error::Damaged { .. })));
        assert_eq!(files_in(&disk, "/first").len(), 0);
    }
}

#[test]
fn a_copy_that_the_disk_spoils_is_found_out() {
    let disk = changed_store(true);
    let (before, spoiler) = (files_in(&disk, BACKUP), disk.clone());
    disk.set_hook(move |call, path| {
        if call == skipstone::fs::Call::Sync && path.to_string_lossy().ends_with(".sst.tmp") {
            spoiler.reopen(path)?.write_at(b"spoilt", 100)?;
        }
        Ok(())
    });
    let error = back_up(&disk).unwrap_err();
    disk.clear_hook();
    assert!(matches!(&error, Error::Damaged { path, .. } if path.starts_with(BACKUP)), "{error}");
    assert_eq!(files_in(&disk, BACKUP), before);
}

#[test]
fn a_refresh_replaces_what_the_backup_has_lost() {
    let start = changed_store(false);
    back_up(&start).unwrap();
    let is_replaceable = |path: &PathBuf| !path.ends_with("BACKUP");
    for path in files_in(&start, BACKUP).into_keys().filter(is_replaceable) {
        let (removed, cut) = (start.after_kill(), start.after_kill());
        removed.remove(&path).unwrap();
        cut.reopen(&path).unwrap().set_len(20).unwrap();
        check_recovers(&removed);
        check_recovers(&cut);
    }
}

#[test]
fn a_restore_verifies_every_table_and_leaves_nothing_if_one_is_damaged() {
    let start = changed_store(false);
    back_up(&start).unwrap();
    for (path, bytes) in tables(&start, BACKUP) {
        for offset in [20, bytes.len() - 20] {
            let disk = start.after_kill();
            flip(&disk, &path, &bytes, offset);
            let error = at(&disk, "/restored").restore_from(BACKUP).unwrap_err();
            assert!(
                matches!(&error, Error::Damaged { path: named, .. } if *named == path),
                "{error}"
            );
            assert_eq!(files_in(&disk, "/restored").len(), 0);
        }
    }
    // Neither shares a file with what it was made from.
    at(&start, "/restored").restore_from(BACKUP).unwrap();
    for (path, _) in tables(&start, BACKUP) {
        assert!(!start.identify(&path).unwrap().has_other_names);
    }
}

#[test]
fn a_table_that_something_wrote_to_after_the_backup_is_checked_again() {
    let dir = tempfile::tempdir().unwrap();
    let [live, backup] = ["live", "backup"].map(|name| dir.path().join(name));
    let pairs = (0..1000).map(|at| (at.to_string(), ""));
    Db::open(&live).unwrap().keyspace("k").unwrap().ingest(pairs).unwrap();
    let back_up = || Db::builder(&live).open_read_only().unwrap().backup(&backup);
    let spoil = |store: &Path| {
        let mut bytes = std::fs::read(store.join("000001.sst")).unwrap();
        bytes[500] ^= 1;
        std::fs::write(store.join("000001.sst"), bytes).unwrap();
    };
    back_up().unwrap();
    spoil(&backup);
    assert_eq!(back_up().unwrap().tables_copied, 1);
    spoil(&live);
    for _ in 0..2 {
        assert!(matches!(back_up(), Err(Error::Damaged { path, .. }) if path.starts_with(&live)));
    }
    assert!(skipstone::inspect::verify(&backup).unwrap().problems.is_empty());
}
