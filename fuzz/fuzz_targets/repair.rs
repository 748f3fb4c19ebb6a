//! A store with one kind of file replaced, and perhaps no manifest. Once repaired, it must verify.
#![no_main]

use std::path::Path;

use skipstone_fuzz::store::{PATH, builder, disk_with, file, put, use_store};
use skipstone_fuzz::{choose, sample_each};

const MANIFEST: [&str; 3] = ["MANIFEST", "MANIFEST.a", "MANIFEST.b"];
/// The files that the input replaces, and those that are emptied.
const CASES: [(&[&str], &[&str]); 6] = [
    (&[".wal"], &[]),
    (&[".wal"], &MANIFEST),
    (&[".sst"], &[]),
    (&[".sst"], &MANIFEST),
    (&["MANIFEST.a", "MANIFEST.b"], &[]),
    (&["MANIFEST.a"], &["MANIFEST", "MANIFEST.b"]),
];

skipstone_fuzz::target!(|| sample_each(&CASES, |case| file(case.0[0])), read);

fn read(input: &[u8]) -> skipstone::Result<()> {
    let ((replaced, emptied), bytes) = choose(&CASES, input);
    let disk = disk_with(replaced, bytes);
    emptied.iter().for_each(|name| put(&disk, &Path::new(PATH).join(name), b""));
    let report = builder(&disk).repair()?;
    let problems = builder(&disk).verify().expect("it was repaired").problems;
    assert!(problems.is_empty(), "{problems:?} after\n{report}");
    use_store(disk, bytes)
}
