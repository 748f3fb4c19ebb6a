//! After a power cut or a kill at any moment, the store opens with every synced write and only
//! whole batches, in order.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Durability, KeyspaceOptions};

use crate::simulation::{Event, FirstOpening, Plan, Simulation};
use crate::support::{
    Files, PATH, builder, commit, effort, files_in, has_extension, keys_of, open_roomy,
};

/// Runs seed after seed, with mishaps, until so many different disks have been checked, and each of
/// the `wanted` events has happened.
fn check_states(first_seed: u64, least: usize, plan: Plan, wanted: &[Event]) {
    let (mut states, mut seeds, mut events) = (0, 0, BTreeMap::<Event, usize>::new());
    let mishaps = [Event::Swap, Event::ExpiredValue, Event::CallWithoutDescriptor];
    let wanted = [&mishaps[..if cfg!(unix) { 3 } else { 2 }], wanted].concat();
    while states < least || wanted.iter().any(|event| events.get(event) <= Some(&0)) {
        assert!(states < least + 20_000, "one of {wanted:?} never happens: {events:?}");
        let tally =
            Simulation::run(first_seed + seeds, effort(1, 2), Plan { has_mishaps: true, ..plan });
        states += tally.crash_states.len();
        tally.events.iter().for_each(|(&event, count)| *events.entry(event).or_default() += count);
        seeds += 1;
    }
    println!("{states} distinct crash states in {seeds} workloads, with {events:?}");
}

#[test]
fn a_power_cut_before_every_call() {
    use Event::*;
    let wanted =
        [Transaction, Conflict, WriteIntoMap, CrashBetweenSlices, CrashInBackup, CrashInRepair];
    check_states(0, effort(1500, 600_000), Plan { cuts_per_call: 2, ..Plan::default() }, &wanted);
}

#[test]
fn crash_after_crash_with_recovery_in_between() {
    let plan = Plan { cuts_per_call: 1, crash_chance: 0.03, ..Plan::default() };
    check_states(1000, effort(800, 200_000), plan, &[]);
}

#[test]
fn crashes_on_a_disk_that_also_fails() {
    let plan =
        Plan { cuts_per_call: 1, crash_chance: 0.01, failure_chance: 0.01, ..Plan::default() };
    check_states(2000, effort(800, 200_000), plan, &[]);
}

#[test]
#[cfg(feature = "zstd")]
fn the_upgrade_from_format_1_can_stop_anywhere_and_leaves_one_format_or_the_other() {
    let old = crate::support::files_of_format_1("store");
    let mut opening = FirstOpening::of(&old);
    assert_eq!(opening.expected.entries.len(), 8 * 278);
    let (marker, mut seen) = (Path::new(PATH).join("MANIFEST"), [0, 0]);
    for disk in opening.under_power_cuts(effort(1, 2)) {
        assert!(builder(&disk).verify().unwrap().problems.is_empty());
        let files = files_in(&disk, PATH);
        let is_upgraded = files[&marker] != old[&marker];
        seen[usize::from(is_upgraded)] += 1;
        assert_eq!(files[&marker][8], if is_upgraded { 2 } else { 1 }, "the format's version");
        // So until the marker is replaced, release 0.1 finds all its files as it left them.
        assert!(is_upgraded || old.iter().all(|(path, bytes)| files[path] == *bytes));
    }
    assert!(seen[0] > 8 && seen[1] > 0, "{seen:?}");
    assert!(opening.under_failing_calls() > 20);
    println!("{} crash states of format 1, and {} of format 2", seen[0], seen[1]);
}

/// The files of a store with a key in a table and one in its log, while it is open and once closed.
fn files_to_copy() -> [Files; 2] {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    keyspace.ingest([("in a table", "")]).and_then(|()| keyspace.insert("in the log", "")).unwrap();
    let while_open = files_in(&disk, PATH);
    db.close().unwrap();
    [while_open, files_in(&disk, PATH)]
}

fn check_first_opening_of_copy(files: &Files, cuts_in_a_row: usize) {
    let mut opening = FirstOpening::of(files);
    assert_eq!(opening.expected.entries.len(), 2);
    assert!(opening.under_power_cuts(cuts_in_a_row).len() > 3, "three files are replaced in turn");
    assert!(opening.under_failing_calls() > 20);
}

#[test]
fn the_first_opening_of_a_copy_can_stop_anywhere() {
    files_to_copy().iter().for_each(|files| check_first_opening_of_copy(files, 1));
}

#[test]
fn the_first_opening_of_a_copy_can_stop_twice() {
    check_first_opening_of_copy(&files_to_copy()[1], 2);
}

#[test]
fn the_first_opening_of_a_copy_that_lacks_a_file_of_its_manifest_can_stop_anywhere() {
    for name in ["MANIFEST", "MANIFEST.a", "MANIFEST.b"] {
        let [_, mut files] = files_to_copy();
        files.remove(&Path::new(PATH).join(name)).unwrap();
        check_first_opening_of_copy(&files, 1);
    }
}

#[test]
fn a_store_in_folders_that_nobody_synced_survives() {
    let disk = MemoryFs::default();
    ["/data", PATH].iter().for_each(|folder| disk.create_dir(Path::new(folder)).unwrap());
    let (db, _) = open_roomy(&disk);
    commit(&db, Durability::Synced, &["kept"], "");
    for seed in 0..20 {
        assert_eq!(keys_of(&open_roomy(&disk.after_power_cut(seed)).1), ["kept"]);
    }
}

#[test]
fn a_store_killed_with_all_its_memtables_full_goes_on_in_less_memory() {
    let disk = MemoryFs::default();
    disk.set_hook(|call, path| match call == Call::Create && has_extension(path, "sst") {
        true => Err(ErrorKind::StorageFull.into()),
        false => Ok(()),
    });
    let db = builder(&disk).memory_budget(256 << 10).open().unwrap();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(3)).unwrap();
    let written = (0u32..).find(|n| keyspace.insert(n.to_be_bytes(), [1; 100]).is_err()).unwrap();
    assert!(written > 500, "three memtables are full");

    // Far more than ten of the new, smaller memtables.
    let db = builder(&disk.after_kill()).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    (written..2 * written).for_each(|n| keyspace.insert(n.to_be_bytes(), [1; 100]).unwrap());
    assert_eq!(keyspace.iter().count(), 2 * written as usize);
}
