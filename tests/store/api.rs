//! Handles, options and errors.

use std::io::ErrorKind;
use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Error, FilterPolicy, KeyspaceOptions, PrefixRule};

use crate::support::{builder, fill, open};

#[test]
fn handles_can_be_shared_between_threads() {
    fn shared<T: Clone + Send + Sync>() -> usize {
        size_of::<T>()
    }
    fn sent<T: Send>() -> usize {
        size_of::<T>()
    }
    assert!(
        shared::<Db>() + shared::<skipstone::Keyspace>() + shared::<skipstone::Snapshot>() <= 32
    );
    assert!(
        sent::<skipstone::Iter>() + sent::<skipstone::Batch>() + sent::<skipstone::Ingestion>() > 0
    );
    assert_eq!(shared::<Option<skipstone::Value>>(), 128);
}

#[test]
fn the_last_handle_frees_the_lock_and_closing_ends_all_handles() {
    let dir = tempfile::tempdir().unwrap();
    let keyspace = Db::open(&dir).unwrap().keyspace("k").unwrap();
    assert!(matches!(Db::open(&dir), Err(Error::Locked { .. })));
    drop(keyspace);

    let db = Db::open(&dir).unwrap();
    let (keyspace, snapshot) = (db.keyspace("k").unwrap(), db.snapshot());
    db.close().unwrap();
    let errors = [
        keyspace.get("a").err(),
        keyspace.insert("a", "").err(),
        snapshot.get(&keyspace, "a").err(),
        keyspace.iter().next().unwrap().err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(Error::Closed))), "{errors:?}");
    Db::open(&dir).unwrap();
}

#[test]
fn opening_what_must_exist_creates_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for path in [dir.path().into(), dir.path().join("mistyped")] {
        assert!(matches!(Db::builder(&path).open_existing(), Err(Error::NotFound(_))));
        assert!(matches!(Db::builder(&path).open_read_only(), Err(Error::NotFound(_))));
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn options_are_stored_and_those_left_unset_keep_their_values() {
    let disk = MemoryFs::default();
    let options = KeyspaceOptions::default()
        .partitions(5)
        .filter(FilterPolicy::ribbon_bits(6.4))
        .prefix_filter(PrefixRule::Delimiter(b'/'))
        .key_length(2)
        .default_ttl(Duration::from_secs(9))
        .metadata("hex");
    let mut expected = builder(&disk).open().unwrap().keyspace_with("k", options).unwrap().config();
    let change = KeyspaceOptions::default().partitions(2).default_ttl(None);
    builder(&disk).open().unwrap().keyspace_with("k", change).unwrap();

    let keyspace = builder(&disk).open().unwrap().keyspace("k").unwrap();
    expected.default_ttl = None;
    assert_eq!((keyspace.config(), keyspace.routing().partitions()), (expected, 5));
    assert_eq!(keyspace.config().metadata, b"hex");
}

#[test]
fn bad_options_are_refused_at_once() {
    let (db, options) = (open(), KeyspaceOptions::default);
    let policies = [0.0, 1.0, f64::NAN]
        .map(FilterPolicy::bloom)
        .into_iter()
        .chain([FilterPolicy::ribbon_bits(-1.0)]);
    let others =
        [options().partitions(0), options().partitions(1 << 20), options().metadata([0; 2000])];
    for bad in policies.map(|policy| options().filter(policy)).chain(others) {
        assert!(matches!(db.keyspace_with("k", bad), Err(Error::InvalidInput(_))));
    }
    assert!(db.keyspace_names().is_empty());
}

#[test]
fn a_key_of_the_wrong_length_is_an_error_everywhere() {
    let db = open();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().key_length(3)).unwrap();
    let mut batch = db.batch();
    batch.insert(&keyspace, "abc", "");
    batch.remove(&keyspace, "ab");
    let results = [
        batch.commit(),
        keyspace.get("ab").map(drop),
        keyspace.multi_get(&["abc", "ab"]).map(drop),
        keyspace.ingest([("ab", "")]),
    ];
    for result in results {
        assert_eq!(
            result.unwrap_err().to_string(),
            "a key has 2 bytes, but this keyspace's keys have 3"
        );
    }
    assert_eq!(keyspace.iter().count(), 0);
    keyspace.insert("abc", "").unwrap();
    assert!(db.keyspace_with("k", KeyspaceOptions::default().key_length(4)).is_err());
    keyspace.clear().unwrap();
    db.keyspace_with("k", KeyspaceOptions::default().key_length(None)).unwrap();
    assert_eq!(keyspace.get("ab").unwrap(), None);
}

#[test]
fn a_dropped_keyspace_stays_gone_and_its_name_starts_afresh() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    let old = db.keyspace("k").unwrap();
    old.insert("old", "").unwrap();
    assert_eq!([db.drop_keyspace("k").unwrap(), db.drop_keyspace("k").unwrap()], [true, false]);
    db.keyspace("k").unwrap().insert("new", "").unwrap();
    assert!(matches!(old.insert("late", ""), Err(Error::NotFound(_))));
    db.close().unwrap();
    let keyspace = builder(&disk).open().unwrap().keyspace("k").unwrap();
    assert_eq!(keyspace.multi_contains(&["old", "new", "late"]).unwrap(), [false, true, false]);
}

#[test]
fn a_keyspace_of_another_store_is_refused() {
    let (db, foreign) = (open(), open().keyspace("k").unwrap());
    db.keyspace("k").unwrap();
    let mut batch = db.batch();
    batch.insert(&foreign, "a", "");
    assert!(matches!(batch.commit(), Err(Error::InvalidInput(_))));
    assert!(matches!(db.snapshot().get(&foreign, "a"), Err(Error::InvalidInput(_))));
}

#[test]
fn a_background_failure_reaches_the_next_caller_and_the_work_is_tried_again() {
    let disk = MemoryFs::default();
    let db = builder(&disk).memtable_bytes(8 << 10).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    fill(&db, &keyspace, 0..100);
    disk.set_hook(|call, path| match path.extension() {
        Some(extension) if call == Call::Write && extension == "sst" => {
            Err(ErrorKind::StorageFull.into())
        }
        _ => Ok(()),
    });
    let (written, error) =
        (0u32..).find_map(|n| Some((n, keyspace.insert(n.to_be_bytes(), "").err()?))).unwrap();
    assert!(
        error.io_kind() == Some(ErrorKind::StorageFull) && error.to_string().contains(".sst"),
        "{error}"
    );
    disk.clear_hook();
    // The retry may have failed once more before there was room.
    db.flush().or_else(|_| db.flush()).unwrap();
    assert_eq!(
        (keyspace.stats().memtable_entries, keyspace.iter().count()),
        (0, 100 + written as usize)
    );
}
