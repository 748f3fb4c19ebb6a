//! After a power cut or a kill at any moment, the store opens with every synced write and only
//! whole batches, in order.

use std::io::ErrorKind;
use std::path::Path;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Durability, KeyspaceOptions};

use crate::simulation::{Plan, Simulation};
use crate::support::{PATH, builder, commit, effort, has_extension, keys_of, open_roomy};

/// Runs seed after seed until so many different disks have been checked.
fn check_states(least: usize, plan: Plan) {
    let (mut states, mut seeds) = (0, 0);
    while states < least {
        states += Simulation::run(seeds, 2, plan).crash_states.len();
        seeds += 1;
    }
    println!("{states} distinct crash states in {seeds} workloads");
}

#[test]
fn a_power_cut_before_every_call() {
    check_states(effort(2000, 70_000), Plan { cuts_per_call: 2, ..Plan::default() });
}

#[test]
fn crash_after_crash_with_recovery_in_between() {
    let plan = Plan { cuts_per_call: 1, crash_chance: 0.03, ..Plan::default() };
    check_states(effort(1000, 20_000), plan);
}

#[test]
fn crashes_on_a_disk_that_also_fails() {
    let plan =
        Plan { cuts_per_call: 1, crash_chance: 0.01, failure_chance: 0.01, ..Plan::default() };
    check_states(effort(1000, 20_000), plan);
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
