//! Whatever happens to a store's files, a repair leaves one that verifies, in which no key has a wrong
//! value and none is lost outside the report.

mod format_1;
mod interrupted;
mod logs;
mod manifest;
mod sample;
mod tables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Builder, Compression, Db, Error, ManualClock, ReadMode, RepairReport};

use self::sample::{Sample, damaged_copy};
use crate::support::{
    Files, PATH, effort, files_in, has_extension, keys_of, open_roomy, overwrite, text,
};

const ZSTD: Compression =
    if cfg!(feature = "zstd") { Compression::Zstd } else { Compression::None };

/// Values by keyspace and key.
type Contents = BTreeMap<(String, String), String>;

fn builder(disk: &MemoryFs) -> Builder {
    Db::builder(PATH)
        .file_system(disk.clone())
        .clock(ManualClock::default())
        .memory_budget(32 << 20)
}

fn key(number: u32) -> String {
    format!("{number:05}")
}

fn contents(disk: &MemoryFs) -> Contents {
    let (db, mut contents) = (builder(disk).open_read_only().unwrap(), Contents::new());
    for name in db.keyspace_names() {
        for (key, value) in db.keyspace(&name).unwrap().iter().map(Result::unwrap) {
            contents.insert((name.clone(), text(&key)), text(&value));
        }
    }
    contents
}

fn paths(disk: &MemoryFs, extension: &str) -> Vec<PathBuf> {
    files_in(disk, PATH).into_keys().filter(|path| has_extension(path, extension)).collect()
}

fn path(name: &str) -> PathBuf {
    Path::new(PATH).join(name)
}

fn manifest_files(disk: &MemoryFs) -> Files {
    let is_manifest = |path: &PathBuf, _: &mut _| path.file_stem() == Some("MANIFEST".as_ref());
    files_in(disk, PATH).extract_if(.., is_manifest).collect()
}

fn change(disk: &MemoryFs, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = disk.map(path).unwrap().mapped().unwrap().to_vec();
    change(&mut bytes);
    overwrite(disk, path, &bytes);
}

fn remove(disk: &MemoryFs, path: &Path) {
    disk.remove(path).and_then(|()| disk.sync_dir(PATH.as_ref())).unwrap();
}

/// Repairs the store, and checks what holds for every repair.
fn repair(disk: &MemoryFs, mode: ReadMode) -> RepairReport {
    let (before, builder) = (files_in(disk, PATH), || builder(disk).read_mode(mode));
    let was_whole = builder().verify().unwrap().problems.is_empty();
    let foreseen = builder().repair_dry_run().unwrap();
    assert!(files_in(disk, PATH) == before && foreseen.set_aside.is_none());
    let report = builder().repair().unwrap();
    assert_eq!(report.to_string(), foreseen.to_string());
    assert_eq!(report.problems.is_empty(), was_whole, "{report}");
    let problems = builder().verify().unwrap().problems;
    assert!(problems.is_empty(), "{problems:?} after\n{report}");

    let after = files_in(disk, PATH);
    let mut kept = report.set_aside.as_ref().map(|it| files_in(disk, it)).unwrap_or_default();
    kept.extend(after.clone());
    for (path, bytes) in &before {
        assert!(kept.values().any(|other| other == bytes), "{path:?} is gone after\n{report}");
    }
    assert!(builder().repair().unwrap().problems.is_empty() && files_in(disk, PATH) == after);
    report
}

#[test]
fn after_any_damage_no_value_is_wrong_and_no_key_is_lost_outside_the_report() {
    let mut outcomes = BTreeMap::<_, u32>::new();
    for seed in 0..effort(4, 50) {
        let (sample, twin) = (Sample::new(seed), files_in(&Sample::new(seed).disk, PATH));
        assert_eq!(sample.check(&sample.disk, &RepairReport::default()), 0);
        for case in 0..60 {
            println!("seed {seed}, case {case}");
            let disk = damaged_copy(&sample, &twin, &mut Rng::with_seed(seed << 32 | case));
            let report = repair(&disk, [ReadMode::Mmap, ReadMode::Pread][case as usize % 2]);
            let changed = sample.check(&disk, &report);
            assert!(report.unknowns.is_empty(), "{report}");
            for (outcome, is_met) in [
                ("nothing lost", report.is_lossless() && !report.problems.is_empty()),
                ("keys lost", changed > 0),
                ("writes lost", !report.lost_writes.is_empty()),
                ("older values hidden", report.hidden_keys > Some(0)),
            ] {
                *outcomes.entry(outcome).or_default() += u32::from(is_met);
            }
        }
    }
    println!("{outcomes:?}");
    assert!(outcomes.values().all(|&count| count >= 10), "{outcomes:?}");
}

#[test]
fn an_open_store_a_missing_one_and_a_damaged_export_are_refused() {
    let disk = MemoryFs::default();
    assert!(matches!(builder(&disk).repair(), Err(Error::NotFound(_))));
    let (_db, keyspace) = open_roomy(&disk);
    for result in [builder(&disk).repair(), builder(&disk).repair_dry_run()] {
        assert!(matches!(result, Err(Error::Locked { .. })));
    }
    keyspace.insert("a", "").and_then(|()| keyspace.export_slots(0..=16383, "/export")).unwrap();
    let table = files_in(&disk, "/export").into_keys().find(|it| has_extension(it, "sst")).unwrap();
    disk.remove(&table).unwrap();
    let refusal = Db::builder("/export").file_system(disk.clone()).repair();
    assert!(matches!(refusal, Err(Error::InvalidInput(_))));
    assert_eq!(keys_of(&keyspace), ["a"]);
}
