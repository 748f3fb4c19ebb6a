//! Repairs of stores of format 1, whose files say less about themselves.
#![cfg(feature = "zstd")]

use std::collections::BTreeSet;

use fastrand::Rng;
use skipstone::ReadMode;
use skipstone::fs::MemoryFs;

use super::interrupted::check_interrupted;
use super::sample::{Sample, damage};
use super::{builder, change, contents, path, paths, remove, repair};
use crate::simulation::put_files;
use crate::support::{Files, PATH, effort, files_of_format_1};

fn format_1(name: &str) -> MemoryFs {
    let disk = MemoryFs::default();
    put_files(&disk, PATH, &files_of_format_1(name));
    disk
}

#[test]
fn a_store_of_format_1_opens_with_damage_and_is_repaired() {
    let whole = format_1("store");
    let writes = contents(&whole).into_iter().map(|(place, value)| (place, vec![(0, Some(value))]));
    let sample = Sample { disk: whole, writes: writes.collect(), seq: 0, older_manifests: vec![] };
    let (tables, mut rng, mut unsure) = (paths(&sample.disk, "sst"), Rng::with_seed(1), 0);
    for case in 0..effort(40, 1000) {
        let disk = sample.disk.after_kill();
        damage(&disk, &tables[rng.usize(..tables.len())], &tables, &Files::new(), &mut rng);
        if case % 2 == 0 {
            builder(&disk).open().unwrap().close().unwrap();
        }
        let report = repair(&disk, ReadMode::Mmap);
        sample.check(&disk, &report);
        unsure += report.unknowns.len();
    }
    assert!(unsure > 0, "it says that it cannot tell where a lost table ended");

    let disk = sample.disk.after_kill();
    change(&disk, &path("MANIFEST"), |bytes| bytes[100] ^= 4);
    change(&disk, &tables[0], |bytes| *bytes.last_mut().unwrap() ^= 1);
    check_interrupted(&disk);
    let report = repair(&disk, ReadMode::Mmap);
    assert!(report.is_lossless() && sample.check(&disk, &report) == 0, "{report}");

    let disk = sample.disk.after_kill();
    remove(&disk, &tables[20]);
    check_interrupted(&disk);
}

#[test]
fn a_store_of_format_1_without_its_manifest_keeps_its_keys_and_says_what_is_not_known() {
    let disk = format_1("deep");
    let before = contents(&disk);
    remove(&disk, &path("MANIFEST"));
    check_interrupted(&disk);
    let report = repair(&disk, ReadMode::Mmap);
    assert!(report.to_string().contains("not known: which keyspace each table of format 1 is of"));
    let after = contents(&disk);
    assert_eq!(BTreeSet::from_iter(after.keys().map(|place| &*place.0)), ["recovered"].into());
    assert!(after.iter().map(|it| (&it.0.1, it.1)).eq(before.iter().map(|it| (&it.0.1, it.1))));
}
