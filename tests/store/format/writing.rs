//! What this release writes means the same as the committed files, to a reader that shares no code
//! with it. So a change to the bytes fails here even if the store can read them back.

use std::collections::BTreeSet;
use std::path::Path;

use super::page_reader::{Reader, Reading};
use super::sample::{self, Pairs};
use super::{Files, committed, read_files, write_files};

/// Every kind of thing that the page lists for a store's files.
const KINDS: &str = "\
    change 0, change 1, change 2, change 3, change 4, change 5, compression 0, compression 1, \
    filter 1, filter 2, filter 4, history, operation 0, operation 1, operation 2, operation 3, \
    prefix rule 0, prefix rule 1, prefix rule 2, section 1, section 2, section 3, section 4, \
    version 0, version 1, version 2";

fn read_set(files: &Files) -> Vec<Reading> {
    let mut reader = Reader { files, kinds: BTreeSet::new() };
    let readings =
        ["store", "deep", "edits", "repaired", "backup", "export"].map(|name| reader.store(name));
    reader.check_backup_label("backup", "repaired");
    assert_eq!(reader.export_label("export"), ([0, 1023, 2048], sample::TTL.as_millis() as u64));
    reader.check_note_of_damage("damaged", "000001.sst");
    assert_eq!(Vec::from_iter(reader.kinds).join(", "), KINDS);
    readings.into()
}

#[test]
fn the_bytes_are_those_of_the_format_page_and_mean_what_the_committed_ones_do() {
    let written = sample::write_all();
    if let Some(folder) = std::env::var_os("SKIPSTONE_WRITE_FORMAT") {
        assert!(!Path::new(&folder).exists(), "a version's files are never written again");
        write_files(folder.as_ref(), &written);
    }
    let readings = read_set(&read_files(&committed(2, "")));
    assert!(read_set(&written) == readings);

    let pairs = |store: usize, keyspace: &str| -> Pairs {
        let entries = readings[store][keyspace].entries.iter();
        entries.map(|(key, (value, _))| (key.clone(), value.clone())).collect()
    };
    assert_eq!(pairs(0, "ranges"), sample::expected(false));
    assert_eq!(pairs(1, "deep"), sample::deep_entries());
    assert_eq!(pairs(2, "k"), sample::edited_entries());
    assert_eq!([pairs(3, "k"), pairs(4, "k")], [(); 2].map(|()| sample::repaired_entries()));
}
