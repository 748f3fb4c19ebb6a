//! A repair that is cut short has lost nothing, and the next one ends as it would have.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use skipstone::fs::{Call, FileSystem, MemoryFs};

use super::sample::{Sample, damaged_copy};
use super::{builder, change, contents, manifest_files, path, paths, remove};
use crate::support::{PATH, effort, files_in, newest_log, overwrite, text};

/// Cuts a repair of `disk` short at each of its changes, by a kill, a power cut and an error.
pub fn check_interrupted(disk: &MemoryFs) {
    let (whole, cuts) = (disk.after_kill(), Arc::new(Mutex::new(Vec::new())));
    let is_change = |call| !matches!(call, Call::Open | Call::Map | Call::Read | Call::List);
    let (running, taken) = (whole.clone(), cuts.clone());
    whole.set_hook(move |call, _| {
        let mut taken = taken.lock().unwrap();
        if is_change(call) {
            let seed = taken.len() as u64;
            taken.push([running.after_kill(), running.after_power_cut(seed)]);
        }
        Ok(())
    });
    let report = builder(&whole).repair().unwrap();
    whole.clear_hook();
    let (expected, cuts) = (contents(&whole.after_power_cut(0)), cuts.lock().unwrap());
    assert!(cuts.len() > 20 && expected == contents(&whole));
    for (at, cut) in cuts.iter().enumerate().step_by(effort(3, 1)) {
        let (failing, calls) = (disk.after_kill(), Mutex::new(0..));
        failing.set_hook(move |call, _| {
            let fails = is_change(call) && calls.lock().unwrap().next() == Some(at);
            if fails { Err(io::Error::other("a failing disk")) } else { Ok(()) }
        });
        drop(builder(&failing).repair());
        failing.clear_hook();
        for disk in cut.iter().chain([&failing]) {
            let again = builder(disk).repair().unwrap();
            assert!(builder(disk).verify().unwrap().problems.is_empty(), "at {at}");
            assert!(contents(disk) == expected, "at {at}:\n{again}");
            let read = |path: &PathBuf| text(&disk.map(path).unwrap().mapped().unwrap());
            let told: String =
                again.earlier_reports.iter().map(read).chain([again.to_string()]).collect();
            for line in report.to_string().lines().filter(|line| line.starts_with("lost")) {
                assert!(told.contains(line), "at {at}, {line} is not in\n{told}");
            }
        }
    }
}

#[test]
fn a_repair_can_be_killed_at_any_point_and_run_again() {
    let (sample, twin) = (Sample::new(1), files_in(&Sample::new(1).disk, PATH));
    let (disk, tables) = (sample.disk.after_kill(), paths(&sample.disk, "sst"));
    let files = files_in(&disk, PATH);
    let [swapped, foreign, .., missing, flipped] = &tables[..] else { unreachable!() };
    overwrite(&disk, swapped, &files[&path("MANIFEST.a")]);
    overwrite(&disk, &path("MANIFEST.a"), &files[swapped]);
    overwrite(&disk, foreign, &twin[foreign]);
    remove(&disk, missing);
    change(&disk, flipped, |bytes| bytes[500..600].fill(0));
    change(&disk, &newest_log(&disk).0, |bytes| bytes[2000..4000].fill(0));
    check_interrupted(&disk);

    let disk = sample.disk.after_kill();
    manifest_files(&disk).keys().for_each(|path| remove(&disk, path));
    check_interrupted(&disk);
    for case in 0..effort(0, 40) {
        let disk = damaged_copy(&sample, &twin, &mut Rng::with_seed(case));
        if !builder(&disk).verify().unwrap().problems.is_empty() {
            check_interrupted(&disk);
        }
    }
}
