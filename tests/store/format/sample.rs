//! What the committed files hold, and how they were written.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{
    Builder, Compression, Db, FilterPolicy, Keyspace, KeyspaceOptions, ManualClock, PrefixRule,
    Routing,
};
use skipstone_filter::{Bloom, RangeFilter, Ribbon, ScalableBloom, Target};
use skipstone_shard::Pin;

use super::{Files, committed, read_files};
use crate::support::policies;

pub const TTL: Duration = Duration::from_secs(100);
pub const FILTER_KEYS: u32 = 3000;
/// How many versions the key of `edits` with a history has.
pub const HISTORY_VERSIONS: usize = 14;

pub type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// Each keyspace's name and options: every routing scheme, every filter kind, and zstd. Range
/// filters came with version 2.
pub fn keyspaces(version: u32) -> Vec<(&'static str, KeyspaceOptions)> {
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
            let range_bits = (version >= 2 && name != "hash").then_some(10.5);
            let options = options.range_filter(range_bits);
            (name, options.compression(compression).key_length(8).metadata(name))
        });
    each.collect()
}

pub fn key(number: u32) -> String {
    (10_000_000 + number).to_string()
}

/// What each keyspace of `store` holds.
pub fn expected(has_expired: bool) -> Pairs {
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
pub fn deep_entries() -> Pairs {
    let key = |number| format!("/srv/{}/a shared stretch/{number:04}", number / 500);
    (0..2000).map(|number| (key(number).into(), number.to_string().into())).collect()
}

pub fn pairs(pairs: &[(&str, &str)]) -> Pairs {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub fn edited_entries() -> Pairs {
    pairs(&[("a", "loaded"), ("c", "loaded"), ("history", "the newest")])
}

/// The repair has lost `b`.
pub fn repaired_entries() -> Pairs {
    pairs(&[("a", "first"), ("c", "third"), ("d", "logged"), ("e", "logged")])
}

/// The keys of the range filter: three clusters, with room between each key and the next.
pub fn range_key(number: u32) -> String {
    format!("{}/{:016x}", number % 3, skipstone_filter::hash(&number.to_le_bytes()))
}

/// The whole set, as this release writes it. It is made in memory, so it names no real path.
pub fn write_all() -> Files {
    let (disk, mut files) = (MemoryFs::default(), filters());
    write_store(&disk);
    write_deep_store(&disk);
    write_edits(&disk);
    write_damaged_store(&disk);
    files.extend(files_in(&disk, "/repaired", "damaged"));
    repair_and_back_up(&disk);
    for name in ["store", "export", "deep", "edits", "repaired", "repaired/set-aside-1", "backup"] {
        files.extend(files_in(&disk, &format!("/{name}"), name));
    }
    files.extend(upgraded_manifest(&disk));
    files
}

fn files_in(disk: &MemoryFs, folder: &str, new_name: &str) -> Files {
    let read = |name: String| {
        let bytes = disk.map(&Path::new(folder).join(&name)).ok()?.mapped()?.to_vec();
        Some((Path::new(new_name).join(name), bytes))
    };
    disk.list(folder.as_ref()).unwrap().into_iter().filter_map(read).collect()
}

fn at(disk: &MemoryFs, path: &str) -> Builder {
    Db::builder(path).file_system(disk.clone()).clock(ManualClock::default())
}

fn write_store(disk: &MemoryFs) {
    let db = at(disk, "/store").open().unwrap();
    db.pause_compaction();
    let all: Vec<_> = keyspaces(2)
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
    all[1].export_slots(0..=1023, "/export").unwrap();

    // An import that finds keys expired says so in the export.
    let late = ManualClock::default();
    late.advance(TTL);
    let importer = at(disk, "/importer").clock(late).open().unwrap();
    let options = KeyspaceOptions::default().routing(all[1].routing());
    importer.keyspace_with("k", options).unwrap().import_slots("/export").unwrap();
}

fn write_deep_store(disk: &MemoryFs) {
    let db = at(disk, "/deep").open().unwrap();
    let options = KeyspaceOptions::default().default_ttl(TTL);
    db.keyspace_with("deep", options).unwrap().ingest(deep_entries()).unwrap();
}

/// A manifest with each kind of change, and a table with a history.
fn write_edits(disk: &MemoryFs) {
    let db = at(disk, "/edits").open().unwrap();
    db.pause_compaction();
    // Beside so large a first edit, the later ones are too small to be folded into it.
    db.keyspace_with("large", KeyspaceOptions::default().metadata([b'm'; 1024])).unwrap();
    db.keyspace("dropped").unwrap().ingest([("gone", "")]).unwrap();
    db.drop_keyspace("dropped").unwrap();

    let keyspace = db.keyspace("k").unwrap();
    keyspace.ingest(["a", "b", "c", "z"].map(|key| (key, "loaded"))).unwrap();
    keyspace.remove_range("b".."c").and_then(|()| keyspace.compact()).unwrap();
    db.keyspace_with("k", KeyspaceOptions::default().metadata("reconfigured")).unwrap();
    keyspace.remove_range("x"..).unwrap();
    let mut snapshots = Vec::new();
    for number in 1..HISTORY_VERSIONS {
        match number {
            3 => keyspace.remove("history"),
            5 => keyspace.insert_with_ttl("history", "expiring", TTL),
            _ => keyspace.insert("history", [number as u8; 100]),
        }
        .unwrap();
        snapshots.push(db.snapshot());
    }
    keyspace.insert("history", "the newest").and_then(|()| db.flush()).unwrap();
}

/// A store whose last writer met a damaged value.
fn write_damaged_store(disk: &MemoryFs) {
    let loaded = [("a", "first"), ("b", "second"), ("c", "third")];
    at(disk, "/repaired").open().unwrap().keyspace("k").unwrap().ingest(loaded).unwrap();
    let table = Path::new("/repaired/000001.sst");
    let bytes = disk.map(table).unwrap().mapped().unwrap().to_vec();
    let offset = bytes.windows(6).position(|it| it == b"second").unwrap();
    disk.reopen(table).unwrap().write_at(b"spoilt", offset as u64).unwrap();
    at(disk, "/repaired").open().unwrap().keyspace("k").unwrap().get("b").unwrap_err();
}

/// The backup is refreshed once, and so has two layers.
fn repair_and_back_up(disk: &MemoryFs) {
    at(disk, "/repaired").repair().unwrap();
    let db = at(disk, "/repaired").open().unwrap();
    db.pause_compaction();
    for key in ["d", "e"] {
        db.keyspace("k").unwrap().insert(key, "logged").unwrap();
        db.backup("/backup").unwrap();
    }
}

/// The three files that an upgrade adds to the `store` of version 1, or replaces there.
fn upgraded_manifest(disk: &MemoryFs) -> Files {
    disk.create_dir("/old".as_ref()).unwrap();
    for (name, bytes) in read_files(&committed(1, "store")) {
        disk.create(&Path::new("/old").join(name)).unwrap().write_at(&bytes, 0).unwrap();
    }
    // With no room for a table, no compaction can replace the old ones.
    disk.set_hook(|call, path| {
        match call == Call::Create && path.extension() == Some("sst".as_ref()) {
            true => Err(ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    });
    drop(at(disk, "/old").open().unwrap());
    let mut files = files_in(disk, "/old", "upgraded");
    files.retain(|path, _| path.file_stem() == Some("MANIFEST".as_ref()));
    files
}

fn filters() -> Files {
    let keys: Vec<_> = (0..FILTER_KEYS).map(key).collect();
    let mut scalable = ScalableBloom::new(500, 0.01).unwrap();
    keys.iter().for_each(|key| _ = scalable.insert(key).unwrap());
    let range = RangeFilter::from_keys((0..FILTER_KEYS).map(range_key), 12.0).unwrap();
    let files = [
        ("bloom.filter", Bloom::from_keys(&keys, Target::Rate(0.01)).unwrap().to_bytes()),
        ("ribbon.filter", Ribbon::from_keys(&keys, Target::Rate(0.01)).unwrap().to_bytes()),
        ("scalable.filter", scalable.to_bytes()),
        ("range.filter", range.to_bytes()),
    ];
    files.map(|(name, bytes)| (name.into(), bytes.into())).into()
}
