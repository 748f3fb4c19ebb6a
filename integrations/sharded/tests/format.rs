//! Filter files written by format version 1 open, whole, in this release.
//!
//! `tests/format-v1/` is never written again. `SKIPSTONE_WRITE_FORMAT=DIR` makes the same set in
//! another folder, for when a new version is added beside it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use skipstone_filter::{Kind, hash};
use skipstone_sharded::{Error, FileAdder, FileBuilder, FilterFile, Route, Spec};

const BUILT: Range<u32> = 0..1000;
/// These overflow the file that they are added to.
const ADDED: Range<u32> = 1000..3500;
const ABSENT: Range<u32> = 10_000..30_000;

/// A committed file, how it was made, and what it held then.
struct Fixture {
    name: &'static str,
    spec: Spec,
    added: Range<u32>,
    /// Each shard's items, capacity and sub-filters.
    shards: &'static [[u64; 3]],
    /// Among the absent items. Any change to a hash, a route or a layout would move it.
    false_positives: usize,
}

/// Both kinds, every route, an overflow filter, and one shard or several.
fn fixtures() -> [Fixture; 3] {
    let spec = |kind, route, rate, shards, metadata: &[u8]| {
        let (shards, metadata) = (Some(shards), metadata.to_vec());
        Spec { kind, route, rate, shards, metadata, ..Spec::default() }
    };
    [
        Fixture {
            name: "bloom-overflow.filter",
            spec: spec(Kind::Bloom, Route::Hash, 0.01, 2, b"a few bytes"),
            added: ADDED,
            shards: &[[1789, 524, 2], [1696, 476, 2]],
            false_positives: 142,
        },
        Fixture {
            name: "ribbon.filter",
            spec: spec(Kind::Ribbon, Route::HexPrefix, 0.02, 1, b""),
            added: 0..0,
            shards: &[[1000, 1000, 1]],
            false_positives: 458,
        },
        Fixture {
            name: "ribbon-shards.filter",
            spec: spec(Kind::Ribbon, Route::Prefix, 0.005, 5, &[0xff; 65]),
            added: 0..0,
            shards: &[[196, 196, 1], [199, 199, 1], [218, 218, 1], [187, 187, 1], [200, 200, 1]],
            false_positives: 67,
        },
    ]
}

fn committed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1").join(name)
}

/// Digests, in the form that the route reads.
fn items(route: Route, numbers: Range<u32>) -> Vec<Vec<u8>> {
    let digests = numbers.map(|number| hash(&number.to_le_bytes()));
    let spell = |digest: u64| match route {
        Route::HexPrefix => format!("{digest:016x}").into_bytes(),
        _ => digest.to_be_bytes().to_vec(),
    };
    digests.map(spell).collect()
}

fn add(path: &Path, items: &[Vec<u8>]) {
    let mut adder = FileAdder::new(path, None).unwrap();
    items.iter().for_each(|item| adder.push(item).unwrap());
    adder.commit(|_, _| ()).unwrap();
}

fn write(path: &Path, Fixture { spec, added, .. }: &Fixture) {
    let mut builder = FileBuilder::new(path, spec.clone()).unwrap();
    items(spec.route, BUILT).iter().for_each(|item| builder.push(item).unwrap());
    builder.commit(|_, _| ()).unwrap();
    if !added.is_empty() {
        add(path, &items(spec.route, added.clone()));
    }
}

fn found(filter: &FilterFile, numbers: Range<u32>) -> usize {
    let answers = filter.contains_many(&items(filter.report().route, numbers)).unwrap();
    answers.into_iter().filter(|&maybe| maybe).count()
}

#[test]
fn the_files_hold_all_that_they_did() {
    if let Some(folder) = std::env::var_os("SKIPSTONE_WRITE_FORMAT") {
        fixtures().iter().for_each(|it| write(&Path::new(&folder).join(it.name), it));
    }
    for Fixture { name, spec, added, shards, false_positives } in fixtures() {
        let filter = FilterFile::open(committed(name)).unwrap();
        let report = filter.report();
        assert_eq!(
            (report.kind, report.route, report.target_rate, filter.metadata()),
            (spec.kind, spec.route, spec.rate, &spec.metadata[..]),
        );
        let held = report.shards.iter().map(|it| [it.items, it.capacity, it.sub_filters]);
        assert_eq!(held.collect::<Vec<_>>(), shards, "{name}");
        assert_eq!(found(&filter, ABSENT), false_positives, "{name}");
        let _ = (shards, false_positives);
        assert_eq!(found(&filter, BUILT), BUILT.len(), "{name}");
        assert_eq!(found(&filter, added.clone()), added.len(), "{name}");
    }
}

#[test]
fn the_bloom_file_takes_more_items() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("filter");
    std::fs::copy(committed("bloom-overflow.filter"), &path).unwrap();
    add(&path, &items(Route::Hash, ADDED.end..ABSENT.start));
    assert_eq!(found(&FilterFile::open(&path).unwrap(), 0..ABSENT.start), ABSENT.start as usize);
}

#[test]
fn a_file_of_a_newer_version_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("filter");
    let mut bytes = std::fs::read(committed("bloom-overflow.filter")).unwrap();
    bytes[8] = 2;
    let (summed, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(summed).to_le_bytes();
    std::fs::write(&path, &bytes).unwrap();

    for error in [FilterFile::open(&path).err(), FileAdder::new(&path, None).err()] {
        let error = error.expect("a refusal");
        assert!(matches!(&error, Error::Unsupported { path: named, .. } if *named == path));
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
}
