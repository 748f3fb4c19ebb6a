//! Repairs of a manifest that is lost, old, damaged or another store's.

use skipstone::ReadMode;

use super::sample::Sample;
use super::{builder, change, manifest_files, path, repair};
use crate::support::{effort, overwrite};

#[test]
fn with_the_manifest_lost_old_or_another_stores_the_keys_are_kept_under_other_names() {
    for seed in 0..effort(2, 30) {
        let sample = Sample::new(seed);
        let twins = manifest_files(&Sample::new(seed).disk);
        let emptied = twins.keys().map(|path| (path.clone(), Vec::new())).collect();
        for files in sample.older_manifests.iter().chain([&twins, &emptied]) {
            let disk = sample.disk.after_kill();
            files.iter().for_each(|(path, bytes)| overwrite(&disk, path, bytes));
            sample.check_recovered(&disk, &repair(&disk, ReadMode::Mmap));
        }
    }
}

#[test]
fn a_manifest_is_pieced_together_from_two_damaged_copies_or_one_among_strangers() {
    let (sample, twins) = (Sample::new(0), manifest_files(&Sample::new(0).disk));
    let [marker, a, b] = ["MANIFEST", "MANIFEST.a", "MANIFEST.b"].map(path);
    let (spliced, outvoted) = (sample.disk.after_kill(), sample.disk.after_kill());
    change(&spliced, &a, |bytes| bytes[50] ^= 1);
    change(&spliced, &b, |bytes| *bytes.last_mut().unwrap() ^= 1);
    [marker, a].iter().for_each(|path| overwrite(&outvoted, path, &twins[path]));
    for disk in [spliced, outvoted] {
        assert!(builder(&disk).open().is_err());
        let report = repair(&disk, ReadMode::Mmap);
        assert!(report.is_lossless(), "{report}");
        assert_eq!(sample.check(&disk, &report), 0);
    }
}
