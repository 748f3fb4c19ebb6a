//! A store works in the directory that it opened, and takes no other store's files for its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use skipstone::{Db, Error, ReadMode, inspect};

use crate::support::keys_of;

/// Makes a store whose keyspace `name` has one flushed key and one in the log.
fn make(path: &Path, name: &str) {
    let keyspace = Db::open(path).unwrap().keyspace(name).unwrap();
    keyspace.ingest([(format!("{name} 1"), "")]).unwrap();
    keyspace.insert(format!("{name} 2"), "").unwrap();
}

fn files(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = path.read_dir().unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into(), fs::read(entry.path()).unwrap_or_default()))
        .collect()
}

/// Makes the files of `to` those of `from`, as `rsync --delete` does.
fn mirror(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    files(to).keys().for_each(|name| skipstone_os::remove_file(to.join(name)).unwrap());
    files(from).iter().for_each(|(name, bytes)| fs::write(to.join(name), bytes).unwrap());
}

fn keys_in(path: &Path, name: &str) -> Vec<String> {
    assert!(inspect::verify(path).unwrap().problems.is_empty());
    keys_of(&Db::builder(path).open_existing().unwrap().existing_keyspace(name).unwrap())
}

#[test]
#[cfg(windows)]
fn a_reader_whose_directory_is_replaced_fails_until_it_is_back() {
    let dir = tempfile::tempdir().unwrap();
    let [current, old, other] = ["current", "old", "other"].map(|name| dir.path().join(name));
    make(&current, "allow");
    make(&other, "block");
    // Without a table, no file is open, and so Windows lets the directory move.
    Db::open(&current).unwrap().keyspace("allow").unwrap().clear().unwrap();
    let reader = Db::builder(&current).read_mode(ReadMode::Pread).open_read_only().unwrap();
    let is_refused = || reader.catch_up().unwrap_err().to_string().contains("moved or replaced");
    fs::rename(&current, &old).unwrap();
    assert!(is_refused());
    fs::rename(&other, &current).unwrap();
    assert!(is_refused());
    fs::rename(&current, &other).and_then(|()| fs::rename(&old, &current)).unwrap();
    reader.catch_up().unwrap();
    assert_eq!(reader.keyspace_names(), ["allow"]);
}

#[test]
#[cfg(unix)]
fn a_writer_and_a_reader_stay_with_their_directory_when_the_path_is_given_to_another() {
    use std::os::unix::fs::symlink;
    for (is_symlink, mode) in [(true, ReadMode::Mmap), (false, ReadMode::Pread)] {
        let dir = tempfile::tempdir().unwrap();
        let [current, v1, v2] = ["current", "v1", "v2"].map(|name| dir.path().join(name));
        make(&v1, "allow");
        make(&v2, "block");
        let point_at = |target: &Path| {
            if is_symlink { symlink(target, &current) } else { fs::rename(target, &current) }
        };
        point_at(&v1).unwrap();
        let db = Db::builder(&current).read_mode(mode).max_open_files(1).open().unwrap();
        let reader = Db::builder(&current).open_read_only().unwrap();

        if is_symlink { fs::remove_file(&current) } else { fs::rename(&current, &v1) }.unwrap();
        point_at(&v2).unwrap();
        let before = files(&current);
        let allow = db.keyspace("allow").unwrap();
        allow.insert("allow 3", "").and_then(|()| allow.compact()).unwrap();
        allow.reshard(40).and_then(|_| allow.ingest([("allow 4", "")])).unwrap();
        db.checkpoint(dir.path().join("copy")).and_then(|()| db.close()).unwrap();
        reader.catch_up().unwrap();

        let expected = ["allow 1", "allow 2", "allow 3", "allow 4"];
        assert_eq!(keys_of(&reader.keyspace("allow").unwrap()), expected);
        assert_eq!(
            [keys_in(&v1, "allow"), keys_in(&dir.path().join("copy"), "allow")],
            [expected; 2]
        );
        assert!(files(&current) == before);
    }
}

#[test]
fn a_reader_refuses_another_store_a_checkpoint_or_a_copy_that_is_put_in_its_directory() {
    let strangers: [fn(&Path, &Path); 4] = [
        |_, other| make(other, "block"),
        |_, other| make(other, "allow"),
        |ours, other| Db::open(ours).unwrap().checkpoint(other).unwrap(),
        |ours, other| {
            mirror(ours, other);
            Db::open(other)
                .unwrap()
                .keyspace("allow")
                .unwrap()
                .insert("only in the copy", "")
                .unwrap();
        },
    ];
    for make_stranger in strangers {
        let dir = tempfile::tempdir().unwrap();
        let [ours, other] = ["ours", "other"].map(|name| dir.path().join(name));
        make(&ours, "allow");
        let reader = Db::builder(&ours).open_read_only().unwrap();
        make_stranger(&ours, &other);
        mirror(&other, &ours);
        assert!(matches!(reader.catch_up(), Err(Error::Conflict(_))));
        assert_eq!(keys_of(&reader.keyspace("allow").unwrap()), ["allow 1", "allow 2"]);
    }
}

#[test]
fn a_reader_refuses_an_older_copy_and_follows_the_first_writer_of_a_new_one() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, copy] = ["ours", "copy"].map(|name| dir.path().join(name));
    make(&ours, "k");
    mirror(&ours, &copy);
    Db::open(&ours).unwrap().flush().unwrap();
    let reader = Db::builder(&ours).open_read_only().unwrap();
    mirror(&copy, &ours);
    assert!(matches!(reader.catch_up(), Err(Error::Conflict(_))));

    let reader = Db::builder(&copy).open_read_only().unwrap();
    Db::open(&copy).unwrap().keyspace("k").unwrap().insert("k 3", "").unwrap();
    reader.catch_up().unwrap();
    assert_eq!(keys_of(&reader.keyspace("k").unwrap()), ["k 1", "k 2", "k 3"]);
}

#[test]
fn a_writer_whose_files_are_replaced_stops_and_leaves_the_new_ones_alone() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, other] = ["ours", "other"].map(|name| dir.path().join(name));
    make(&ours, "allow");
    make(&other, "block");
    let db = Db::open(&ours).unwrap();
    mirror(&other, &ours);
    assert!(matches!(db.keyspace("allow").unwrap().compact(), Err(Error::NeedsReopen(_))));
    assert!(db.close().is_err());
    assert!(files(&ours) == files(&other));
}

#[test]
fn a_copy_made_of_hard_links_and_its_original_go_their_own_ways() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, copy] = ["ours", "copy"].map(|name| dir.path().join(name));
    make(&ours, "k");
    fs::create_dir(&copy).unwrap();
    files(&ours).keys().for_each(|name| fs::hard_link(ours.join(name), copy.join(name)).unwrap());
    for (path, key) in [(&ours, "ours"), (&copy, "the copy's")] {
        let keyspace = Db::open(path).unwrap().keyspace("k").unwrap();
        keyspace.insert(key, "").and_then(|()| keyspace.compact()).unwrap();
    }
    assert_eq!(keys_in(&ours, "k"), ["k 1", "k 2", "ours"]);
    assert_eq!(keys_in(&copy, "k"), ["k 1", "k 2", "the copy's"]);
}

#[test]
fn a_backup_of_an_open_store_by_hard_links_stays_good_and_stops_the_writer_if_it_is_put_back() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, backup] = ["ours", "backup"].map(|name| dir.path().join(name));
    let keyspace = Db::open(&ours).unwrap().keyspace("k").unwrap();
    keyspace.ingest([("before", "")]).unwrap();
    fs::create_dir(&backup).unwrap();
    files(&ours).keys().for_each(|name| fs::hard_link(ours.join(name), backup.join(name)).unwrap());
    keyspace.ingest([("after", "")]).and_then(|()| keyspace.compact()).unwrap();
    assert_eq!(
        keys_of(&Db::builder(&backup).open_read_only().unwrap().keyspace("k").unwrap()),
        ["before"]
    );
    mirror(&backup, &ours);
    assert!(matches!(keyspace.ingest([("lost", "")]), Err(Error::NeedsReopen(_))));
}

#[test]
fn the_files_of_another_store_are_never_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, other] = ["ours", "other"].map(|name| dir.path().join(name));
    make(&ours, "allow");
    make(&other, "block");
    let strays = [("000001.sst", "000003.sst"), ("000002.wal", "000004.wal")];
    strays.iter().for_each(|(from, to)| _ = fs::copy(other.join(from), ours.join(to)).unwrap());
    Db::open(&ours).unwrap().keyspace("allow").unwrap().compact().unwrap();
    assert_eq!(keys_in(&ours, "allow"), ["allow 1", "allow 2"]);
    assert!(
        strays
            .iter()
            .all(|(from, to)| fs::read(other.join(from)).unwrap()
                == fs::read(ours.join(to)).unwrap())
    );
}

#[test]
fn another_engines_folder_is_refused_by_name_and_left_as_it_is() {
    for (engine, names) in [
        ("LevelDB", &["CURRENT", "LOCK", "LOG", "MANIFEST-000002", "000003.log"][..]),
        ("LevelDB", &["CURRENT", "MANIFEST-000002", "000005.sst"]),
        ("RocksDB", &["CURRENT", "IDENTITY", "MANIFEST-000005", "OPTIONS-000007", "000009.sst"]),
        ("LMDB", &["data.mdb", "lock.mdb"]),
        ("Badger", &["KEYREGISTRY", "MANIFEST", "000001.vlog"]),
    ] {
        let dir = tempfile::tempdir().unwrap();
        names.iter().for_each(|name| fs::write(dir.path().join(name), "theirs").unwrap());
        let (before, builder) = (files(dir.path()), Db::builder(&dir));
        let opened = [
            builder.clone().open(),
            builder.clone().open_existing(),
            builder.clone().open_read_only(),
        ];
        for error in
            opened.map(Result::unwrap_err).into_iter().chain([builder.verify().unwrap_err()])
        {
            assert!(
                matches!(&error, Error::InvalidInput(message) if message.contains(engine)),
                "{error}"
            );
        }
        assert!(files(dir.path()) == before);
    }
}

#[test]
fn what_the_system_leaves_in_an_empty_folder_is_no_obstacle() {
    let dir = tempfile::tempdir().unwrap();
    let folders = ["store", "checkpoint", "export"].map(|name| dir.path().join(name));
    for folder in &folders {
        fs::create_dir_all(folder.join("lost+found"))
            .and_then(|()| fs::write(folder.join(".DS_Store"), ""))
            .unwrap();
    }
    make(&folders[0], "k");
    let db = Db::open(&folders[0]).unwrap();
    db.checkpoint(&folders[1]).unwrap();
    assert_eq!(db.keyspace("k").unwrap().export_slots(0..=16383, &folders[2]).unwrap().keys, 2);
    assert_eq!(keys_in(&folders[1], "k"), ["k 1", "k 2"]);
}
