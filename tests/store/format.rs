//! Files written by format version 1 open, whole, in this release.
//!
//! `tests/format-v1/` is never written again. `SKIPSTONE_WRITE_FORMAT=DIR` makes the same set in
//! another folder, for when a new version is added beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use skipstone::{
    Compression, Db, Error, FilterPolicy, Keyspace, KeyspaceOptions, ManualClock, PrefixRule,
    Routing,
};
use skipstone_filter::{Bloom, Ribbon, ScalableBloom, Target};
use skipstone_shard::Pin;
use skipstone_sstable::codec::checksum;

use crate::support::{entries, policies};

const TTL: Duration = Duration::from_secs(100);
const FILTER_KEYS: u32 = 3000;

/// Each keyspace's name and options: every routing scheme, every filter kind, and zstd.
fn keyspaces() -> Vec<(&'static str, KeyspaceOptions)> {
    let routings = [
        ("slots", Routing::slots(2)),
        ("few slots", Routing::slots_with_count(2048, 1)),
        (
            "table",
            Routing::slots(2).and_then(|routing| {
                routing.pinned([(Pin::Slots(0..=99), 1), (Pin::Tag(b"7".into()), 0)])
            }),
        ),
        ("hash", Routing::hash_modulo(2)),
        ("id", Routing::id_modulo(2)),
        ("ranges", Routing::ranges(["10000100"])),
        ("ring", Routing::even_ring(2, 8)),
        ("binary id", Routing::binary_id_modulo(2)),
    ];
    let rules =
        [None, Some(PrefixRule::Fixed(6)), Some(PrefixRule::Delimiter(b'2'))].into_iter().cycle();
    let policies = policies()
        .into_iter()
        .chain([FilterPolicy::ribbon_bits(6.4), FilterPolicy::bloom(1e-6)])
        .cycle();
    let each =
        routings.into_iter().zip(policies).zip(rules).map(|(((name, routing), policy), rule)| {
            let options = KeyspaceOptions::default()
                .routing(routing.unwrap())
                .filter(policy)
                .prefix_filter(rule);
            let compression =
                if name == "few slots" { Compression::Zstd } else { Compression::None };
            (name, options.compression(compression).key_length(8).metadata(name))
        });
    each.collect()
}

fn key(number: u32) -> String {
    (10_000_000 + number).to_string()
}

fn write_store(path: &Path) {
    let db = Db::builder(path).clock(ManualClock::default()).open().unwrap();
    db.pause_compaction();
    let all: Vec<_> = keyspaces()
        .into_iter()
        .map(|(name, options)| db.keyspace_with(name, options).unwrap())
        .collect();
    let each = |write: &dyn Fn(&Keyspace) -> skipstone::Result<()>| {
        all.iter().try_for_each(write).unwrap()
    };
    each(&|keyspace| {
        keyspace.ingest((0..300).map(|number| (key(number), format!("loaded {number}"))))
    });
    each(&|keyspace| keyspace.insert(key(1), "seen only by a snapshot"));
    let _keeps_an_older_version = db.snapshot();
    // The first round ends in tables, and the second stays in the log.
    for first in [0, 100] {
        if first > 0 {
            db.flush().unwrap();
        }
        each(&|keyspace| {
            keyspace.insert(key(first + 1), "rewritten")?;
            keyspace.remove(key(first + 2))?;
            keyspace.insert_with_ttl(key(first + 3), "expiring", TTL)?;
            keyspace.remove_range(key(first + 10)..key(first + 20))
        });
    }
    all[1].export_slots(0..=1023, path.with_file_name("export")).unwrap();
}

fn expected(has_expired: bool) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut map: BTreeMap<_, _> =
        (0..300).map(|number| (number, format!("loaded {number}"))).collect();
    for first in [0, 100] {
        map.extend([(first + 1, "rewritten".into()), (first + 3, "expiring".into())]);
        map.retain(|&number, _| {
            number != first + 2
                && !(first + 10..first + 20).contains(&number)
                && !(has_expired && number == first + 3)
        });
    }
    map.into_iter().map(|(number, value)| (key(number).into(), value.into())).collect()
}

/// Enough blocks for an index of two levels, with keys that tie in a node's four bytes.
fn deep_entries() -> Vec<(Vec<u8>, Vec<u8>)> {
    let key = |number| format!("/srv/{}/a shared stretch/{number:04}", number / 500);
    (0..2000).map(|number| (key(number).into(), number.to_string().into())).collect()
}

fn write_deep_store(path: &Path) {
    let db = Db::builder(path).clock(ManualClock::default()).open().unwrap();
    let options = KeyspaceOptions::default().default_ttl(TTL);
    db.keyspace_with("deep", options).unwrap().ingest(deep_entries()).unwrap();
}

fn write_filters(path: &Path) {
    let keys: Vec<_> = (0..FILTER_KEYS).map(key).collect();
    let mut scalable = ScalableBloom::new(500, 0.01).unwrap();
    keys.iter().for_each(|key| _ = scalable.insert(key).unwrap());
    let files = [
        ("bloom.filter", Bloom::from_keys(&keys, Target::Rate(0.01)).unwrap().to_bytes()),
        ("ribbon.filter", Ribbon::from_keys(&keys, Target::Rate(0.01)).unwrap().to_bytes()),
        ("scalable.filter", scalable.to_bytes()),
    ];
    files.iter().for_each(|(name, bytes)| std::fs::write(path.join(name), bytes).unwrap());
}

fn committed() -> PathBuf {
    static WRITTEN: std::sync::Once = std::sync::Once::new();
    let Some(path) = std::env::var_os("SKIPSTONE_WRITE_FORMAT").map(PathBuf::from) else {
        return Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1");
    };
    WRITTEN.call_once(|| {
        write_store(&path.join("store"));
        write_deep_store(&path.join("deep"));
        write_filters(&path);
    });
    path
}

fn copy_of_store() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for file in committed().join("store").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    dir
}

#[test]
fn the_store_opens_with_its_options_and_its_whole_contents() {
    let (dir, clock) = (copy_of_store(), ManualClock::default());
    assert!(skipstone::inspect::verify(&dir).unwrap().problems.is_empty());
    let db = Db::builder(&dir).clock(clock.clone()).open_existing().unwrap();
    let fresh = crate::support::open();
    for has_expired in [false, true] {
        for (name, options) in keyspaces() {
            let (keyspace, twin) =
                (db.existing_keyspace(name).unwrap(), fresh.keyspace_with(name, options).unwrap());
            assert_eq!((keyspace.config(), keyspace.routing()), (twin.config(), twin.routing()));
            assert_eq!(entries(keyspace.iter()), expected(has_expired), "{name}");
            for (key, value) in expected(has_expired) {
                assert_eq!(keyspace.get(&key).unwrap().unwrap(), value, "{name}");
                assert_eq!(keyspace.prefix(&key).count(), 1, "{name}");
            }
        }
        clock.advance(TTL);
    }
}

#[test]
fn the_deep_store_opens_with_its_options_and_its_whole_contents() {
    let (path, clock) = (committed().join("deep"), ManualClock::default());
    let listing = skipstone::inspect::list(&path).unwrap();
    assert!(listing.keyspaces[0].tables[0].table.as_ref().unwrap().properties().blocks > 15);
    let db = Db::builder(path).clock(clock.clone()).open_read_only().unwrap();
    let keyspace = db.existing_keyspace("deep").unwrap();
    assert_eq!(keyspace.config().default_ttl, Some(TTL));
    assert_eq!(entries(keyspace.iter()), deep_entries());
    for (key, value) in deep_entries() {
        assert_eq!(keyspace.get(key).unwrap().unwrap(), value);
    }
    clock.advance(TTL);
    assert_eq!(keyspace.iter().count(), 0);
}

#[test]
fn the_export_imports() {
    let dir = tempfile::tempdir().unwrap();
    let routing = Routing::slots_with_count(2048, 3).unwrap();
    let db = Db::builder(&dir).clock(ManualClock::default()).open().unwrap();
    let keyspace =
        db.keyspace_with("k", KeyspaceOptions::default().routing(routing.clone())).unwrap();
    keyspace.import_slots(committed().join("export")).unwrap();
    let mut expected = expected(false);
    expected.retain(|(key, _)| routing.slot_of(key).unwrap() < 1024);
    assert_eq!(entries(keyspace.iter()), expected);
}

#[test]
fn the_filters_hold_their_keys_at_their_rate() {
    let read = |name: &str| std::fs::read(committed().join(name)).unwrap().into();
    let keys: Vec<_> = (0..11 * FILTER_KEYS).map(key).collect();
    for answers in [
        Bloom::from_bytes(read("bloom.filter")).unwrap().contains_many(&keys),
        Ribbon::from_bytes(read("ribbon.filter")).unwrap().contains_many(&keys),
        ScalableBloom::from_bytes(read("scalable.filter")).unwrap().contains_many(&keys),
    ] {
        let (present, absent) = answers.split_at(FILTER_KEYS as usize);
        assert!(!present.contains(&false));
        assert!(absent.iter().filter(|&&maybe| maybe).count() < absent.len() / 75);
    }
}

#[test]
fn a_file_of_a_newer_version_is_refused_by_name() {
    for suffix in ["MANIFEST", ".wal", ".sst"] {
        let dir = copy_of_store();
        let mut paths = dir.path().read_dir().unwrap().map(|file| file.unwrap().path());
        let path = paths.find(|path| path.to_string_lossy().ends_with(suffix)).unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        let len = bytes.len();
        let (version_at, checked) = match suffix {
            "MANIFEST" => (8, 0..len - 4),
            ".wal" => (8, 0..20),
            _ => (len - 16, len - 36..len - 12),
        };
        bytes[version_at] = 3;
        let sum = checksum(0, &bytes[checked.clone()]);
        bytes[checked.end..][..4].copy_from_slice(&sum.to_le_bytes());
        std::fs::write(&path, bytes).unwrap();
        let error = Db::open(&dir).unwrap_err();
        assert!(
            matches!(&error, Error::Unsupported { path: named, .. } if *named == path),
            "{error}"
        );
        assert!(error.to_string().contains("format version 3"), "{error}");
    }
}
