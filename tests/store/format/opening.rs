//! Each of the committed files gives back all that was put into it.

use std::path::Path;

use skipstone::inspect::{list, verify};
use skipstone::{Builder, Db, Error, KeyspaceOptions, ManualClock, Routing};
use skipstone_filter::{Bloom, RangeFilter, Ribbon, ScalableBloom, hash};
use skipstone_sstable::codec::checksum;

use super::sample::{self, FILTER_KEYS, TTL, expected, key, keyspaces, range_key};
use super::{VERSIONS, committed, copy_of, read_files, write_files};
use crate::support::entries;

pub fn at(path: impl AsRef<Path>) -> Builder {
    Db::builder(path).clock(ManualClock::default())
}

/// Checks a copy of the `store` that `version` wrote, through a writer.
pub fn check_store(dir: &Path, version: u32) {
    assert!(verify(dir).unwrap().problems.is_empty());
    let clock = ManualClock::default();
    let db = Db::builder(dir).clock(clock.clone()).open_existing().unwrap();
    let fresh = crate::support::open();
    for has_expired in [false, true] {
        for (name, options) in keyspaces(version) {
            let (keyspace, twin) =
                (db.existing_keyspace(name).unwrap(), fresh.keyspace_with(name, options).unwrap());
            assert_eq!((keyspace.config(), keyspace.routing()), (twin.config(), twin.routing()));
            assert_eq!(entries(keyspace.iter()), expected(has_expired), "{name}");
            for (key, value) in expected(has_expired) {
                assert_eq!(keyspace.get(&key).unwrap().unwrap(), value, "{name}");
                assert_eq!(keyspace.prefix(&key).count(), 1, "{name}");
            }
            let has_range_filters = keyspace.stats().range_filter_bytes > 0;
            assert_eq!(has_range_filters, twin.config().range_filter.is_some(), "{name}");
        }
        clock.advance(TTL);
    }
}

#[test]
fn the_store_opens_with_its_options_and_its_whole_contents() {
    VERSIONS.into_iter().for_each(|version| check_store(copy_of(version, "store").path(), version));
}

#[test]
fn each_copy_of_the_manifest_is_enough() {
    for lost in ["MANIFEST.a", "MANIFEST.b"] {
        let dir = copy_of(2, "edits");
        std::fs::remove_file(dir.path().join(lost)).unwrap();
        let db = at(&dir).open_existing().unwrap();
        assert_eq!(db.keyspace_names().len(), 2, "one is dropped");
        let keyspace = db.existing_keyspace("k").unwrap();
        assert_eq!(keyspace.config().metadata, b"reconfigured");
        assert_eq!(entries(keyspace.iter()), sample::edited_entries());
    }
}

#[test]
fn a_history_has_all_its_versions() {
    let listing = list(committed(2, "edits")).unwrap();
    let newest = listing.keyspaces[1].tables[0].table.as_ref().unwrap();
    let lengths = newest.get(b"history", hash(b"history"), |entry| {
        Vec::from_iter(entry.versions().map(|version| version.kind.value().map(<[u8]>::len)))
    });
    let mut expected = vec![Some(100); sample::HISTORY_VERSIONS];
    (expected[0], expected[9], expected[11]) = (Some(10), Some(8), None);
    assert_eq!(lengths.unwrap(), Some(expected));
}

#[test]
fn a_manifest_of_version_2_lists_the_files_of_version_1() {
    let dir = copy_of(1, "store");
    write_files(dir.path(), &read_files(&committed(2, "upgraded")));
    check_store(dir.path(), 1);
}

#[test]
fn the_deep_store_opens_with_its_options_and_its_whole_contents() {
    for version in VERSIONS {
        let (path, clock) = (committed(version, "deep"), ManualClock::default());
        let listing = list(&path).unwrap();
        assert!(listing.keyspaces[0].tables[0].table.as_ref().unwrap().properties().blocks > 15);
        let db = Db::builder(path).clock(clock.clone()).open_read_only().unwrap();
        let keyspace = db.existing_keyspace("deep").unwrap();
        assert_eq!(keyspace.config().default_ttl, Some(TTL));
        assert_eq!(entries(keyspace.iter()), sample::deep_entries());
        for (key, value) in sample::deep_entries() {
            assert_eq!(keyspace.get(key).unwrap().unwrap(), value);
        }
        clock.advance(TTL);
        assert_eq!(keyspace.iter().count(), 0);
    }
}

#[test]
fn the_export_imports_and_its_source_keeps_what_an_import_left_out() {
    let routing = Routing::slots_with_count(2048, 3).unwrap();
    let is_exported = |key: &[u8]| routing.slot_of(key).unwrap() < 1024;
    for version in VERSIONS {
        let (source, export) = (copy_of(version, "store"), copy_of(version, "export"));
        let keyspace = at(&source).open().unwrap().existing_keyspace("few slots").unwrap();
        keyspace.drop_slots(&export).unwrap();
        let mut kept = expected(false);
        kept.retain(|(key, value)| !is_exported(key) || (version >= 2 && value == b"expiring"));
        assert_eq!(kept.iter().any(|(key, _)| is_exported(key)), version >= 2);
        assert_eq!(entries(keyspace.iter()), kept);

        let dir = tempfile::tempdir().unwrap();
        let options = KeyspaceOptions::default().routing(routing.clone());
        let keyspace = at(&dir).open().unwrap().keyspace_with("k", options).unwrap();
        keyspace.import_slots(&export).unwrap();
        let mut exported = expected(false);
        exported.retain(|(key, _)| is_exported(key));
        assert_eq!(entries(keyspace.iter()), exported);
    }
}

#[test]
fn the_backup_restores_and_a_refresh_finds_nothing_to_copy() {
    let (backup, restored) = (copy_of(2, "backup"), tempfile::tempdir().unwrap());
    skipstone::restore(&backup, &restored).unwrap();
    let source = at(committed(2, "repaired")).open_read_only().unwrap();
    for db in [&source, &at(&restored).open_existing().unwrap()] {
        assert_eq!(entries(db.existing_keyspace("k").unwrap().iter()), sample::repaired_entries());
    }
    let report = source.backup(&backup).unwrap();
    assert_eq!((report.tables, report.tables_copied), (3, 0));
}

#[test]
fn damage_and_repairs_are_remembered() {
    let damaged = at(committed(2, "damaged")).open_read_only().unwrap();
    assert_eq!(damaged.metrics().damaged_tables.len(), 1, "before any read");
    let report = at(copy_of(2, "repaired").path()).repair_dry_run().unwrap();
    assert!(report.problems.is_empty() && report.earlier_reports.len() == 1);
}

#[test]
fn the_filters_hold_their_keys_at_their_rate() {
    let keys: Vec<_> = (0..11 * FILTER_KEYS).map(key).collect();
    let read = |version, name| std::fs::read(committed(version, name)).unwrap().into();
    let range = RangeFilter::from_bytes(read(2, "range.filter")).unwrap();
    let may_start = |number| range.may_contain_prefix(&range_key(number).as_bytes()[..12]);
    let mut all = vec![(0..11 * FILTER_KEYS).map(may_start).collect()];
    for version in VERSIONS {
        all.extend([
            Bloom::from_bytes(read(version, "bloom.filter")).unwrap().contains_many(&keys),
            Ribbon::from_bytes(read(version, "ribbon.filter")).unwrap().contains_many(&keys),
            ScalableBloom::from_bytes(read(version, "scalable.filter"))
                .unwrap()
                .contains_many(&keys),
        ]);
    }
    for answers in all {
        let (present, absent) = answers.split_at(FILTER_KEYS as usize);
        assert!(!present.contains(&false));
        assert!(absent.iter().filter(|&&maybe| maybe).count() < absent.len() / 75);
    }
}

#[test]
fn a_file_of_a_newer_version_is_refused_by_name_and_nothing_is_changed() {
    let source = at(committed(2, "repaired")).open_read_only().unwrap();
    let empty = tempfile::tempdir().unwrap();
    let importer = Db::open(&empty).unwrap().keyspace("k").unwrap();
    let in_store = ["MANIFEST", "MANIFEST.a", "MANIFEST.b", ".wal", ".sst"].map(|it| ("store", it));
    for (name, suffix) in in_store.into_iter().chain([("backup", "BACKUP"), ("export", "EXPORT")]) {
        let (dir, mut files) = (tempfile::tempdir().unwrap(), read_files(&committed(2, name)));
        let has_suffix = |path: &Path| path.to_string_lossy().ends_with(suffix);
        let (path, bytes) = files.iter_mut().find(|file| has_suffix(file.0)).unwrap();
        let (path, len) = (dir.path().join(path), bytes.len());
        let (version_at, checked) = match suffix {
            "MANIFEST.a" | "MANIFEST.b" | ".wal" => (8, 0..36),
            ".sst" => (len - 16, len - 36..len - 12),
            _ => (8, 0..len - 4),
        };
        bytes[version_at] = 3;
        let sum = checksum(0, &bytes[checked.clone()]);
        bytes[checked.end..][..4].copy_from_slice(&sum.to_le_bytes());
        write_files(dir.path(), &files);
        let error = match name {
            "backup" => source.backup(&dir).unwrap_err(),
            "export" => importer.import_slots(&dir).unwrap_err(),
            _ => Db::open(&dir).unwrap_err(),
        };
        assert!(
            matches!(&error, Error::Unsupported { path: named, .. } if *named == path),
            "{error}"
        );
        assert!(error.to_string().contains("format version 3"), "{error}");
        assert!(read_files(dir.path()) == files, "{suffix}");
    }
}
