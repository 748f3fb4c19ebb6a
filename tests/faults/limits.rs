//! Up to each limit everything works, and past it the store refuses before anything is logged.

use std::path::Path;

use skipstone::fs::MemoryFs;
use skipstone::limits::*;
use skipstone::{Compression, Db, Error, Keyspace, KeyspaceOptions, Result};

use crate::support::{PATH, builder, open_roomy};
#[cfg(unix)]
use crate::support::{run_in_child_after, task_from_parent};

fn assert_refused<T>(result: Result<T>, limit: usize) {
    let is_clear = |message: &String| message.contains(&limit.to_string());
    let error = result.err();
    assert!(matches!(&error, Some(Error::InvalidInput(message)) if is_clear(message)), "{error:?}");
}

fn compressions() -> impl Iterator<Item = KeyspaceOptions> {
    let available =
        [Compression::None, Compression::Zstd].into_iter().filter(|it| it.is_available());
    available.map(|compression| KeyspaceOptions::default().compression(compression))
}

/// Checks that `keyspace` holds exactly `pairs`, which are in order.
fn assert_holds(keyspace: &Keyspace, pairs: &[(Vec<u8>, Vec<u8>)]) {
    let mut scan = keyspace.iter();
    for (key, value) in pairs {
        assert!(scan.next_ref().unwrap().unwrap() == (&key[..], &value[..]));
        assert!(keyspace.get(key).unwrap().unwrap() == value);
    }
    assert!(scan.next().is_none());
}

#[test]
fn the_shortest_and_longest_keys_and_values_larger_than_the_memtable_come_back() {
    let longest = |last: u8| [vec![0xff; MAX_KEY_BYTES - 1], vec![last]].concat();
    let keys = [vec![], vec![0], longest(0), longest(1), longest(0xff)];
    let values = [0, 100_000, 1, 0, 70_000].map(|len| vec![9; len]);
    let pairs: Vec<_> = keys.into_iter().zip(values).collect();
    for options in compressions() {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        let keyspace = db.keyspace_with("k", options.partitions(2)).unwrap();
        pairs.iter().for_each(|(key, value)| keyspace.insert(key, value).unwrap());
        assert_holds(&keyspace, &pairs);

        let (_db, keyspace) = open_roomy(&disk.after_power_cut(0));
        assert_holds(&keyspace, &pairs);
        keyspace.ingest(pairs.iter().rev().cloned()).and_then(|()| keyspace.compact()).unwrap();
        assert_holds(&keyspace, &pairs);
        keyspace.remove_range(longest(1)..=longest(0xff)).and_then(|()| keyspace.flush()).unwrap();
        assert_holds(&keyspace, &pairs[..3]);
    }
}

#[test]
fn past_a_limit_nothing_touches_the_disk() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    disk.set_hook(|call, path| panic!("{call:?} of {path:?}"));
    // Zeros that are never read take no memory.
    let zeros = vec![0; MAX_VALUE_BYTES + 1];
    let (key, options) = (&zeros[..=MAX_KEY_BYTES], KeyspaceOptions::default);
    for (key, value, limit) in [(key, &[][..], MAX_KEY_BYTES), (&[], &zeros, MAX_VALUE_BYTES)] {
        assert_refused(keyspace.insert(key, value), limit);
        assert_refused(keyspace.insert_if_absent(key, value), limit);
        assert_refused(keyspace.ingest([(key, value)]), limit);
        let mut batch = db.batch();
        batch.insert(&keyspace, "fine", "");
        batch.insert(&keyspace, key, value);
        assert_refused(batch.commit(), limit);
    }
    assert_refused(keyspace.get(key), MAX_KEY_BYTES);
    assert_refused(keyspace.remove(key), MAX_KEY_BYTES);
    assert_refused(keyspace.remove_prefix(&zeros[..2 * MAX_KEY_BYTES]), MAX_KEY_BYTES);
    assert_refused(keyspace.reshard(MAX_PARTITIONS + 1), MAX_PARTITIONS);
    assert_refused(db.keyspace_with("p", options().partitions(MAX_PARTITIONS + 1)), MAX_PARTITIONS);
    assert_refused(db.keyspace_with("m", options().metadata(key)), MAX_METADATA_BYTES);
    assert_refused(db.keyspace("n".repeat(MAX_NAME_BYTES + 1)), MAX_NAME_BYTES);
    assert!(matches!(db.keyspace(""), Err(Error::InvalidInput(_))));
    assert_eq!((keyspace.iter().count(), db.keyspace_names().len()), (0, 1));
    disk.clear_hook();
}

#[test]
#[ignore = "takes 3 GiB of memory"]
fn the_largest_value_comes_back_and_the_largest_batch_is_the_limit() {
    let pairs = [(b"key".to_vec(), vec![0; MAX_VALUE_BYTES])];
    for options in compressions() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::open(&dir).unwrap();
        let keyspace = db.keyspace_with("k", options).unwrap();
        keyspace.insert(&pairs[0].0, &pairs[0].1).unwrap();
        assert_holds(&Db::builder(&dir).open_read_only().unwrap().keyspace("k").unwrap(), &pairs);
        keyspace.flush().unwrap();
        assert_holds(&keyspace, &pairs);

        let mut batch = db.batch();
        ["a", "b"].iter().for_each(|key| batch.insert(&keyspace, key, &pairs[0].1));
        assert_refused(batch.commit(), MAX_BATCH_BYTES);
    }
}

#[test]
#[ignore = "takes several seconds"]
fn the_most_keyspaces_take_one_batch_and_one_more_is_refused() {
    let disk = MemoryFs::default();
    let (db, _) = open_roomy(&disk);
    let mut batch = db.batch();
    for number in 1..MAX_KEYSPACES {
        batch.insert(&db.keyspace(number.to_string()).unwrap(), "key", "");
    }
    batch.commit().unwrap();
    assert_refused(db.keyspace("one more"), MAX_KEYSPACES);
    let (db, _) = open_roomy(&disk.after_power_cut(0));
    assert!((1..MAX_KEYSPACES).all(|n| db.keyspace(n.to_string()).unwrap().iter().count() == 1));
}

#[test]
fn a_keyspace_name_never_becomes_a_path() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    disk.set_hook(|call, path| {
        let is_inside = path == Path::new(PATH) || path.parent() == Some(PATH.as_ref());
        assert!(is_inside && !path.to_string_lossy().contains("name"), "{call:?} of {path:?}");
        Ok(())
    });
    let longest = "é".repeat(MAX_NAME_BYTES / 2) + "x";
    let names = ["..", "../name", "/name", "MANIFEST", "c:\\name", "name\0\n", &longest];
    names.iter().for_each(|name| db.keyspace(name).unwrap().insert("key", name).unwrap());
    db.flush().and_then(|()| db.close()).unwrap();
    let db = builder(&disk).open().unwrap();
    assert!(
        names.iter().all(|name| db.keyspace(name).unwrap().get("key").unwrap().unwrap() == name)
    );
}

#[test]
#[cfg(unix)]
fn files_have_the_permissions_that_the_umask_gives() {
    use std::os::unix::fs::PermissionsExt;
    if let Some(path) = task_from_parent() {
        let keyspace = Db::open(path).unwrap().keyspace("k").unwrap();
        return keyspace.ingest([("a", "")]).and_then(|()| keyspace.insert("b", "")).unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    let store = dir.path().join("db");
    run_in_child_after("umask 027", &store);
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o7777;
    let modes: Vec<_> = store.read_dir().unwrap().map(|file| mode(&file.unwrap().path())).collect();
    assert_eq!((mode(&store), modes), (0o750, vec![0o640; 6]));
}

#[test]
#[cfg(unix)]
fn thousands_of_tables_under_a_limit_of_256_open_files() {
    use skipstone::{Durability, ReadMode};
    let Some(dir) = task_from_parent() else {
        return run_in_child_after("ulimit -n 256", tempfile::tempdir().unwrap().path());
    };
    let open = |name: &str, mode| {
        Db::builder(dir.join(name)).durability(Durability::Buffered).read_mode(mode).open().unwrap()
    };
    let pairs: Vec<_> = (0..8000u32).map(|n| (n.to_be_bytes().to_vec(), vec![n as u8])).collect();
    let db = open("db", ReadMode::Pread);
    let options = KeyspaceOptions::default().partitions(MAX_PARTITIONS);
    let keyspace = db.keyspace_with("k", options).unwrap();
    db.pause_compaction();
    for _ in 0..2 {
        pairs.iter().for_each(|(key, value)| keyspace.insert(key, value).unwrap());
        keyspace.flush().unwrap();
    }
    assert!(keyspace.stats().tables > 2000);
    assert_holds(&keyspace, &pairs);
    db.checkpoint(dir.join("copy")).unwrap();
    assert!(skipstone::inspect::verify(dir.join("copy")).unwrap().problems.is_empty());
    assert_holds(&open("copy", ReadMode::Mmap).keyspace("k").unwrap(), &pairs);
    // The reshard merges all the tables at once.
    keyspace.reshard(2).and_then(|_| keyspace.compact()).unwrap();
    assert_holds(&keyspace, &pairs);
}

#[test]
fn a_load_that_outlives_its_store_touches_no_file() {
    let disk = MemoryFs::default();
    let db = builder(&disk).memory_budget(1 << 20).open().unwrap();
    // With this many partitions, tables are opened by name for each write.
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(40)).unwrap();
    let mut load = keyspace.ingestion().unwrap();
    (0..5_000u32).for_each(|key| load.push(key.to_be_bytes(), [0; 100]).unwrap());
    db.close().unwrap();
    disk.set_hook(|call, path| panic!("{call:?} of {path:?}"));
    let error = (5_000..50_000u32).find_map(|key| load.push(key.to_be_bytes(), [0; 100]).err());
    assert!(matches!(error, Some(Error::Closed)), "{error:?}");
}
