//! Telling the torn tail that a crash leaves in a log from damage to what was synced.

use std::io;

use skipstone::Durability::{Buffered, Synced};
use skipstone::Error;
use skipstone::fs::{Call, MemoryFs};

use crate::support::{
    PATH, builder, commit, end_of_records, files_in, keys_of, newest_log, open_roomy, overwrite,
};

#[test]
fn an_unsynced_batch_cut_or_zeroed_anywhere_is_dropped_whole_and_writing_goes_on() {
    let disk = MemoryFs::default();
    let (db, _) = open_roomy(&disk);
    commit(&db, Synced, &["a", "b"], "synced");
    let start = end_of_records(&newest_log(&disk).1);
    commit(&db, Buffered, &["x", "y", "z"], "torn");
    let (path, log) = newest_log(&disk);
    for at in start..end_of_records(&log) {
        let zeroed = [&log[..at], &vec![0; log.len() - at]].concat();
        for torn in [&log[..at], &zeroed] {
            let disk = disk.after_kill();
            overwrite(&disk, &path, torn);
            let (db, keyspace) = open_roomy(&disk);
            assert_eq!(keys_of(&keyspace), ["a", "b"]);
            commit(&db, Synced, &["new"], "");
            assert_eq!(keys_of(&open_roomy(&disk.after_power_cut(0)).1), ["a", "b", "new"]);
        }
    }
}

#[test]
fn after_a_crash_damage_to_any_batch_but_the_last_is_refused_at_its_offset() {
    let disk = MemoryFs::default();
    let (db, _) = open_roomy(&disk);
    let ends = ["a", "b", "c", "d"].map(|key| {
        commit(&db, Synced, &[key], "value");
        end_of_records(&newest_log(&disk).1)
    });
    let (path, log) = newest_log(&disk);
    for at in ends[0]..ends[3] {
        let (disk, mut damaged) = (disk.after_kill(), log.clone());
        damaged[at] ^= 0x10;
        overwrite(&disk, &path, &damaged);
        if at >= ends[2] {
            // No later record says that it was synced, so it looks like one that never was.
            assert_eq!(keys_of(&open_roomy(&disk).1), ["a", "b", "c"]);
            continue;
        }
        let (before, batch_start) = (files_in(&disk, PATH), ends[usize::from(at >= ends[1])]);
        match builder(&disk).open() {
            Err(Error::Damaged { path: named, offset, .. }) => {
                assert_eq!((&named, offset), (&path, batch_start as u64));
            }
            other => panic!("{other:?} for byte {at}"),
        }
        assert_eq!(files_in(&disk, PATH), before);
    }
}

#[test]
fn a_batch_beyond_a_torn_one_never_comes_back() {
    let disk = MemoryFs::default();
    commit(&open_roomy(&disk).0, Synced, &["a"], "value");
    let (db, _) = open_roomy(&disk);
    let start = newest_log(&disk).1.len();
    commit(&db, Buffered, &["x"], "value");
    let end = end_of_records(&newest_log(&disk).1);
    commit(&db, Buffered, &["y"], "value");
    let (disk, (path, mut log)) = (disk.after_kill(), newest_log(&disk));
    log[start..end].fill(0);
    overwrite(&disk, &path, &log);

    // The first recovery cuts the tail off, but that never reaches the disk.
    disk.set_hook(|call, _| if call == Call::Sync { Err(io::Error::other("")) } else { Ok(()) });
    builder(&disk).open().unwrap_err();
    disk.clear_hook();
    // This batch is as long as the torn one, and takes its sequence number.
    let (db, _) = open_roomy(&disk);
    commit(&db, Synced, &["b"], "value");
    assert_eq!(keys_of(&open_roomy(&disk.after_power_cut(0)).1), ["a", "b"]);
}
