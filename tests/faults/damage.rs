//! Whatever happens to a closed store's files, `verify` finds it, and every read gives the right
//! value or an error that names the file.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{
    Compression, Db, Error, FilterPolicy, Keyspace, KeyspaceOptions, PrefixRule, ReadMode, Result,
    Value,
};

use crate::simulation::State;
use crate::support::{
    Files, PATH, builder, effort, files_in, has_extension, open_roomy, overwrite, text,
};

const KEYS: [&str; 6] = ["ant", "bee", "cat", "dog", "eel", "fox"];

/// A store with every kind of table and of log entry, in which newer writes hide older ones.
struct Sample {
    disk: MemoryFs,
    state: State,
    files: Files,
}

impl Sample {
    fn new() -> Self {
        let (disk, options) = (MemoryFs::default(), KeyspaceOptions::default);
        let (db, plain) = open_roomy(&disk);
        db.pause_compaction();
        let compression =
            if cfg!(feature = "zstd") { Compression::Zstd } else { Compression::None };
        let other =
            options().filter(FilterPolicy::ribbon(0.01)).prefix_filter(PrefixRule::Fixed(1));
        let other = db.keyspace_with("other", other.compression(compression)).unwrap();
        for keyspace in [&plain, &other] {
            keyspace.ingest(KEYS.map(|key| (key, "old"))).unwrap();
            keyspace.insert("ant", "new").and_then(|()| keyspace.remove("bee")).unwrap();
            keyspace.remove_prefix("c").and_then(|()| db.flush()).unwrap();
        }
        plain.insert("dog", "logged").and_then(|()| plain.remove("eel")).unwrap();
        other.remove_prefix("f").unwrap();
        let state = State::of(&db).unwrap();
        db.close().unwrap();
        let mut files = files_in(&disk, PATH);
        files.retain(|path, _| !path.ends_with("LOCK"));
        assert_eq!(files.len(), 8, "four tables, a log and the manifest's three files");
        Self { disk, state, files }
    }

    fn with(&self, changes: &[(&Path, &[u8])]) -> MemoryFs {
        let disk = self.disk.after_kill();
        changes.iter().for_each(|(path, bytes)| overwrite(&disk, path, bytes));
        disk
    }

    /// Checks a copy in which `damaged` files are wrong from `first_byte` on, or sooner. Returns
    /// the offset that `verify` gave.
    fn check(&self, disk: &MemoryFs, damaged: &[&Path], first_byte: usize) -> u64 {
        let is_blamed = |error: &Error| match error {
            Error::Damaged { path, offset, .. } => {
                damaged.contains(&&**path) && *offset <= first_byte as u64
            }
            _ => false,
        };
        let case = format!("{damaged:?} at {first_byte}");
        let problems = builder(disk).verify().unwrap().problems;
        assert!(!problems.is_empty() && problems.iter().all(is_blamed), "{case}: {problems:?}");

        let (before, mode) =
            (files_in(disk, PATH), [ReadMode::Mmap, ReadMode::Pread][first_byte % 2]);
        let errors = match builder(disk).read_mode(mode).open() {
            Ok(db) => {
                let mut errors = self.read_all(&db);
                // A compaction must not turn damage into a table with good checksums.
                for name in db.keyspace_names() {
                    errors.extend(db.keyspace(name).unwrap().compact().err());
                }
                [errors, self.read_all(&db)].concat()
            }
            Err(error) => {
                assert!(damaged.iter().any(|path| has_extension(path, "wal")), "{case}: {error}");
                assert!(files_in(disk, PATH) == before, "{case}: a failed opening changed a file");
                vec![error]
            }
        };
        assert!(errors.iter().all(is_blamed), "{case}: {errors:?}");
        if matches!(damaged, [path] if is_manifest(path)) {
            assert!(errors.is_empty(), "{case}: the other two files make up for it");
            assert!(builder(disk).verify().unwrap().problems.is_empty(), "{case}: it is mended");
        }
        let Error::Damaged { offset, .. } = problems[0] else { unreachable!() };
        offset
    }

    /// Reads in every way, panics at a wrong answer, and returns the errors.
    fn read_all(&self, db: &Db) -> Vec<Error> {
        assert!(db.keyspace_names().iter().eq(self.state.partitions.keys()));
        let mut results = Vec::new();
        for name in db.keyspace_names() {
            let keyspace = db.keyspace(&name).unwrap();
            let value = |key: &str| self.state.entries.get(&(name.clone(), key.into())).cloned();
            let as_text = |found: Option<Value>| found.as_deref().map(text);
            let pairs = |keys: &[&str]| {
                keys.iter().filter_map(|&key| Some((key.into(), value(key)?))).collect::<Vec<_>>()
            };
            for key in KEYS {
                results.push(keyspace.get(key).map(|found| assert_eq!(as_text(found), value(key))));
                results.push(check_scan(keyspace.prefix(&key[..1]), pairs(&[key])));
            }
            results.push(keyspace.multi_get(&KEYS).map(|found| {
                assert!(found.into_iter().map(as_text).eq(KEYS.map(value)));
            }));
            results.push(check_scan(keyspace.iter(), pairs(&KEYS)));
            results.push(check_scan(keyspace.iter().rev(), pairs(&KEYS).into_iter().rev()));
        }
        results.into_iter().filter_map(Result::err).collect()
    }
}

fn is_manifest(path: &Path) -> bool {
    path.file_stem() == Some("MANIFEST".as_ref())
}

/// A scan gives the right entries until it fails, and never ends early without an error.
fn check_scan(
    scan: impl Iterator<Item = Result<(Value, Value)>>,
    expected: impl IntoIterator<Item = (String, String)>,
) -> Result<()> {
    let mut expected = expected.into_iter();
    for entry in scan {
        let (key, value) = entry?;
        assert_eq!(Some((text(&key), text(&value))), expected.next());
    }
    assert_eq!(expected.next(), None);
    Ok(())
}

#[test]
fn each_byte_of_each_file_flipped() {
    let (sample, mut cases) = (Sample::new(), 0);
    for (path, bytes) in &sample.files {
        let mut offsets = BTreeSet::new();
        for at in 0..bytes.len() {
            for bit in effort(at..at + 1, 0..8) {
                let mut flipped = bytes.clone();
                flipped[at] ^= 1 << (bit % 8);
                offsets.insert(sample.check(&sample.with(&[(path, &flipped)]), &[path], at));
                cases += 1;
            }
        }
        // A table or a log has a checksum for each part.
        assert!(is_manifest(path) || offsets.len() >= 4, "{path:?}: {offsets:?}");
    }
    println!("{cases} flipped bits");
}

#[test]
fn each_file_cut_to_each_length() {
    let (sample, mut cases) = (Sample::new(), 0);
    for (path, bytes) in &sample.files {
        for len in 0..bytes.len() {
            sample.check(&sample.with(&[(path, &bytes[..len])]), &[path], len);
            cases += 1;
        }
    }
    println!("{cases} truncations");
}

#[test]
fn each_file_deleted_or_swapped_with_another_or_with_its_twin_from_another_store() {
    let (sample, twin) = (Sample::new(), Sample::new());
    for (path, bytes) in &sample.files {
        let disk = sample.with(&[]);
        disk.remove(path).unwrap();
        sample.check(&disk, &[path], 0);
        for (other, other_bytes) in
            sample.files.iter().filter(|other| other.0 < path && other.1 != bytes)
        {
            let disk = sample.with(&[(path, other_bytes), (other, bytes)]);
            sample.check(&disk, &[path, other], usize::MAX);
        }
        sample.check(&sample.with(&[(path, &twin.files[path])]), &[path], 0);
    }
}

#[test]
fn an_older_manifest_or_an_empty_stores_deletes_nothing() {
    let disk = MemoryFs::default();
    let open = || builder(&disk).memory_budget(8 << 20).open().unwrap();
    let changes: [fn(&Db) -> Result<()>; 7] = [
        |db| db.keyspace("a")?.ingest([("0", "")]),
        |db| db.keyspace("a")?.ingest([("1", "")]),
        |db| db.keyspace("a")?.insert("2", ""),
        |db| db.keyspace("b")?.insert("3", ""),
        |db| db.flush(),
        |db| db.keyspace("a")?.insert("4", "").and_then(|()| db.flush()),
        |db| db.keyspace("a")?.insert("5", ""),
    ];
    let mut older = Vec::new();
    for change in changes {
        let db = open();
        older.push(
            files_in(&disk, PATH).extract_if(.., |path, _| is_manifest(path)).collect::<Files>(),
        );
        change(&db).and_then(|()| db.close()).unwrap();
        for files in &older {
            let disk = disk.after_kill();
            files.iter().for_each(|(path, bytes)| overwrite(&disk, path, bytes));
            let before = files_in(&disk, PATH);
            assert!(matches!(builder(&disk).open(), Err(Error::Damaged { .. })));
            assert!(!builder(&disk).verify().unwrap().problems.is_empty());
            assert!(files_in(&disk, PATH) == before);
        }
    }
}

#[test]
fn a_scan_into_a_damaged_middle_block_fails_from_either_end_and_other_keys_are_read() {
    let disk = MemoryFs::default();
    let pairs = || (0..2000).map(|number| (format!("{number:04}"), format!("{number:020}")));
    open_roomy(&disk).1.ingest(pairs()).unwrap();
    let (path, mut table) =
        files_in(&disk, PATH).into_iter().find(|file| has_extension(&file.0, "sst")).unwrap();
    let middle = table.windows(20).position(|bytes| bytes == b"00000000000000001000").unwrap();
    table[middle] = b'9';
    overwrite(&disk, &path, &table);

    let (_db, keyspace) = open_roomy(&disk);
    for scanned in
        [check_scan(keyspace.iter(), pairs()), check_scan(keyspace.iter().rev(), pairs().rev())]
    {
        assert!(matches!(scanned, Err(Error::Damaged { path: named, .. }) if named == path));
    }
    for scan in [|it: &Keyspace| it.iter(), |it: &Keyspace| it.iter().rev()] {
        assert!(matches!(scan(&keyspace).try_count(), Err(Error::Damaged { .. })));
        assert!(
            scan(&keyspace).nth(1500).unwrap().is_err()
                && scan(&keyspace).nth_back(1500).unwrap().is_err()
        );
        assert!(catch_unwind(AssertUnwindSafe(|| scan(&keyspace).skip(1500).count())).is_err());
        let panic = catch_unwind(AssertUnwindSafe(|| scan(&keyspace).count())).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().contains("is damaged"));
    }
    assert!(keyspace.get("1000").is_err());
    assert!(keyspace.contains_key("0100").unwrap() && keyspace.contains_key("1900").unwrap());
}

#[test]
fn with_a_table_missing_only_the_reads_that_need_it_fail_and_it_can_be_put_back() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    db.pause_compaction();
    keyspace.ingest(KEYS.map(|key| (key, "old"))).unwrap();
    keyspace.ingest([("cat", "new"), ("eel", "new")]).unwrap();
    let (path, _) =
        files_in(&disk, PATH).into_iter().rfind(|it| has_extension(&it.0, "sst")).unwrap();
    db.keyspace("other").unwrap().ingest([("cat", "other")]).unwrap();
    keyspace.insert("eel", "newest").and_then(|()| db.close()).unwrap();
    let away = Path::new("/data/away");
    disk.hard_link(&path, away).and_then(|()| disk.remove(&path)).unwrap();

    for db in [builder(&disk).open_read_only().unwrap(), builder(&disk).open().unwrap()] {
        let keyspace = db.keyspace("k").unwrap();
        let get = |key| keyspace.get(key).map(|found| found.as_deref().map(text));
        for key in ["cat", "cow", "dog"] {
            assert!(matches!(get(key), Err(Error::Damaged { path: named, .. }) if named == path));
        }
        assert!(keyspace.len().is_err() && keyspace.iter().try_count().is_err());
        assert_eq!(get("ape").unwrap(), None);
        assert_eq!(["bee", "eel"].map(|key| get(key).unwrap().unwrap()), ["old", "newest"]);
        assert_eq!(keyspace.range(.."cat").try_count().unwrap(), 2);
        assert_eq!(db.keyspace("other").unwrap().get("cat").unwrap().unwrap(), "other");
    }
    let (db, keyspace) = open_roomy(&disk);
    keyspace.insert("dog", "later").and_then(|()| db.flush()).and_then(|()| db.close()).unwrap();
    disk.hard_link(away, &path).unwrap();
    let (_db, keyspace) = open_roomy(&disk);
    assert_eq!(["cat", "dog"].map(|key| keyspace.get(key).unwrap().unwrap()), ["new", "later"]);
}

#[test]
fn files_that_are_not_the_stores_are_left_alone() {
    let disk = MemoryFs::default();
    drop(open_roomy(&disk));
    let strays = ["notes.txt", "7.sst", "000007.sst.bak", "18446744073709551614.wal"];
    let strays = strays.map(|name| Path::new(PATH).join(name));
    strays.iter().for_each(|path| drop(disk.create(path).unwrap()));
    for key in ["a", "b"] {
        let (_db, keyspace) = open_roomy(&disk);
        keyspace.insert(key, "").and_then(|()| keyspace.flush()).unwrap();
    }
    assert!(strays.iter().all(|path| disk.open(path).is_ok()));
}

#[test]
fn a_damaged_table_is_reported_once_and_the_runs_above_it_are_still_compacted() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    keyspace.ingest([("a", ""), ("z", "")]).and_then(|()| db.close()).unwrap();
    let mut files = files_in(&disk, PATH).into_iter();
    let (path, mut bytes) = files.find(|file| has_extension(&file.0, "sst")).unwrap();
    bytes[0] ^= 1;
    overwrite(&disk, &path, &bytes);

    let (db, keyspace) = open_roomy(&disk);
    let mut errors = Vec::new();
    for _ in 0..7 {
        // Enough runs pile up that a merge takes in the oldest.
        db.pause_compaction();
        for _ in 0..7 {
            let results = [keyspace.insert("m", ""), keyspace.remove("n"), db.flush()];
            errors.extend(results.into_iter().filter_map(Result::err));
        }
        db.resume_compaction();
        errors.extend(db.wait_until_idle().err());
    }
    assert!(matches!(&errors[..], [Error::Damaged { .. }]), "{errors:?}");
    assert!(keyspace.stats().tables <= 5);
    keyspace.clear().and_then(|()| db.flush()).and_then(|()| db.wait_until_idle()).unwrap();
    assert_eq!(keyspace.stats().tables, 0);
}
