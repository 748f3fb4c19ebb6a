//! After a power cut or a kill at any moment, the store opens with every synced write and only
//! whole batches, in order.

use std::io::ErrorKind;
use std::path::Path;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Durability, KeyspaceOptions};

use crate::simulation::{FirstOpening, Plan, Simulation};
use crate::support::{
    Files, PATH, builder, commit, effort, files_in, has_extension, keys_of, open_roomy,
};

/// Runs seed after seed, with mishaps, until so many different disks have been checked, and each
/// kind of mishap has had an effect.
fn check_states(first_seed: u64, least: usize, plan: Plan) {
    let (mut states, mut seeds, mut mishaps) = (0, 0, [0, 0, 0]);
    let kinds = if cfg!(unix) { 3 } else { 2 };
    while states < least || mishaps[..kinds].contains(&0) {
        assert!(states < least + 10_000, "a kind of mishap never has an effect: {mishaps:?}");
        let tally =
            Simulation::run(first_seed + seeds, effort(1, 2), Plan { has_mishaps: true, ..plan });
        states += tally.crash_states.len();
        let counts = [tally.swaps, tally.lapsed, tally.shortages];
        mishaps = std::array::from_fn(|kind| mishaps[kind] + counts[kind]);
        seeds += 1;
    }
    let [swaps, lapsed, shortages] = mishaps;
    println!("{states} distinct crash states in {seeds} workloads");
    println!("{swaps} swaps, {lapsed} values expired, {shortages} calls without a descriptor");
}

#[test]
fn a_power_cut_before_every_call() {
    check_states(0, effort(1500, 70_000), Plan { cuts_per_call: 2, ..Plan::default() });
}

#[test]
fn crash_after_crash_with_recovery_in_between() {
    let plan = Plan { cuts_per_call: 1, crash_chance: 0.03, ..Plan::default() };
    check_states(1000, effort(800, 20_000), plan);
}

#[test]
fn crashes_on_a_disk_that_also_fails() {
    let plan =
        Plan { cuts_per_call: 1, crash_chance: 0.01, failure_chance: 0.01, ..Plan::default() };
    check_states(2000, effort(800, 20_000), plan);
}

#[test]
#[cfg(feature = "zstd")]
fn the_upgrade_from_format_1_can_stop_anywhere() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1/store");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect();
    let mut opening = FirstOpening::of(&files);
    assert_eq!(opening.expected.entries.len(), 8 * 278);
    assert!(opening.under_power_cuts(effort(1, 2)) > 10);
    assert!(opening.under_failing_calls() > 20);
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
    assert!(opening.under_power_cuts(cuts_in_a_row) > 3, "three files are replaced in turn");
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
