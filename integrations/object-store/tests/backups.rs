//! Publishing and reading, on an object store in memory. `integrations/tests/test_object_storage.py`
//! has the tests that need a real server.

use std::sync::Arc;
use std::time::Duration;

use skipstone::{Compression, Db, Error, FilterPolicy, Keyspace, KeyspaceOptions};
use skipstone_object_store::object_store::memory::InMemory;
use skipstone_object_store::object_store::path::Path;
use skipstone_object_store::object_store::{ObjectStore, ObjectStoreExt};
use skipstone_object_store::{Remote, Traffic};
use tempfile::TempDir;

struct Scene {
    bucket: Arc<InMemory>,
    db: Db,
    folder: TempDir,
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

fn key(number: u64) -> [u8; 8] {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

fn entries(keyspace: &Keyspace) -> Vec<(Vec<u8>, Vec<u8>)> {
    keyspace.iter().map(Result::unwrap).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

fn assert_same(ours: &Db, theirs: &Db) {
    assert_eq!(ours.keyspace_names(), theirs.keyspace_names());
    for name in ours.keyspace_names() {
        let [ours, theirs] = [ours, theirs].map(|db| entries(&db.keyspace(&name).unwrap()));
        assert!(ours == theirs, "{name} differs");
    }
}

fn requests_of(remote: &Remote, work: impl FnOnce()) -> u64 {
    let before = remote.traffic().requests;
    work();
    remote.traffic().requests - before
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { bucket: Arc::default(), db: Db::open(folder.path().join("live")).unwrap(), folder }
    }

    /// A published keyspace `list` of `count` entries.
    fn with_list(count: u64, options: KeyspaceOptions) -> (Self, Keyspace) {
        let scene = Self::new();
        let list = scene.db.keyspace_with("list", options).unwrap();
        list.ingest((0..count).map(|number| (key(number), [number as u8; 100]))).unwrap();
        scene.remote().backup(&scene.db).unwrap();
        (scene, list)
    }

    /// A new handle, as another machine would have.
    fn remote(&self) -> Remote {
        Remote::in_store("memory://lists/seen", self.bucket.clone(), "seen".into())
    }

    fn tables(&self) -> Vec<Path> {
        let listing = wait(self.bucket.list_with_delimiter(Some(&"seen".into()))).unwrap();
        let names = listing.objects.into_iter().map(|object| object.location);
        names.filter(|name| name.extension() == Some("sst")).collect()
    }

    fn read(&self, path: &Path) -> Vec<u8> {
        wait(async { self.bucket.get(path).await?.bytes().await }).unwrap().into()
    }

    fn write(&self, path: &Path, bytes: Vec<u8>) {
        wait(self.bucket.put(path, bytes.into())).unwrap();
    }
}

#[test]
fn readers_and_restores_follow_a_changing_store() {
    let (scene, mut rng) = (Scene::new(), fastrand::Rng::with_seed(1));
    let options = KeyspaceOptions::default;
    let keyspaces = [
        ("plain", options()),
        ("packed", options().compression(Compression::Zstd).range_filter(10.0)),
        ("split", options().partitions(40).filter(FilterPolicy::ribbon(0.01))),
    ]
    .map(|(name, options)| scene.db.keyspace_with(name, options).unwrap());
    scene.remote().backup(&scene.db).unwrap();
    let reader = scene.remote().open().unwrap();
    for round in 0..12_u8 {
        let mut batch = scene.db.batch();
        for _ in 0..300 {
            let (keyspace, key) = (&keyspaces[rng.usize(..3)], key(rng.u64(..500)));
            match rng.u8(..100) {
                0 => batch.remove_prefix(keyspace, &key[..1]),
                1..20 => batch.remove(keyspace, key),
                _ => batch.insert(keyspace, key, vec![round; rng.usize(..300)]),
            }
        }
        batch.commit().unwrap();
        match round % 4 {
            1 => scene.db.flush().unwrap(),
            3 => keyspaces[rng.usize(..3)].compact().unwrap(),
            _ => {}
        }
        scene.remote().keep_replaced(Duration::ZERO).backup(&scene.db).unwrap();
        reader.catch_up().unwrap();
        assert_same(&scene.db, &reader);
    }
    let found = scene.remote().builder().verify().unwrap();
    assert!(found.problems.is_empty());
    assert_eq!(found.tables, scene.tables().len() as u64, "nothing else is left in the bucket");

    let copies = ["restored", "checkpoint", "backup"].map(|name| scene.folder.path().join(name));
    scene.remote().restore(Db::builder(&copies[0])).unwrap();
    reader.checkpoint(&copies[1]).unwrap();
    reader.backup(&copies[2]).unwrap();
    copies.iter().for_each(|copy| assert_same(&scene.db, &Db::open(copy).unwrap()));
}

#[test]
fn a_miss_makes_no_request_and_a_hit_makes_one() {
    let (scene, list) = Scene::with_list(100_000, KeyspaceOptions::default().partitions(4));
    let remote = scene.remote();
    let reader = remote.open().unwrap();
    let Traffic { requests, bytes, .. } = remote.traffic();
    assert_eq!(requests, 1 + 4, "the contents, and the end of each table");
    assert!(bytes * 100 < list.stats().disk_bytes * 3);

    let list = reader.keyspace("list").unwrap();
    let look_up = |numbers: std::ops::Range<u64>| {
        numbers.filter(|&it| list.contains_key(key(it)).unwrap()).count()
    };
    assert!(requests_of(&remote, || assert_eq!(look_up(100_000..110_000), 0)) <= 200);
    assert!((80..=100).contains(&requests_of(&remote, || assert_eq!(look_up(0..100), 100))));
    assert_eq!(requests_of(&remote, || reader.catch_up().unwrap()), 1);
}

#[test]
fn batches_and_scans_join_their_blocks() {
    let (scene, _) = Scene::with_list(100_000, KeyspaceOptions::default());
    let requests = |read: &dyn Fn(Keyspace) -> usize, expected| {
        let remote = scene.remote();
        let list = remote.open().unwrap().keyspace("list").unwrap();
        requests_of(&remote, || assert_eq!(read(list), expected))
    };
    let mut keys = Vec::from_iter((0..100_000).map(key));
    keys.sort();
    let near = Vec::from_iter(keys.iter().step_by(20).take(1000));
    assert_eq!(requests(&|list| list.multi_get(&near).unwrap().iter().flatten().count(), 1000), 1);
    // The table has 3,000 blocks.
    assert!(requests(&|list| list.iter().count(), 100_000) < 20);
    assert!(requests(&|list| list.iter().rev().count(), 100_000) < 20);
}

#[test]
fn only_new_tables_go_up_and_old_readers_go_on_for_the_stated_time() {
    let (scene, list) = Scene::with_list(5000, KeyspaceOptions::default());
    let [patient, late] = [(); 2].map(|()| scene.remote().open().unwrap());
    list.insert("new", "").unwrap();
    let report = scene.remote().backup(&scene.db).unwrap();
    assert_eq!((report.tables, report.tables_copied), (2, 1));
    assert_eq!(scene.remote().backup(&scene.db).unwrap().tables_copied, 0);

    list.compact().unwrap();
    for _ in 0..2 {
        scene.remote().backup(&scene.db).unwrap();
    }
    assert_eq!(entries(&patient.keyspace("list").unwrap()).len(), 5000);

    // It counts from the backup that replaced them, and not from the last.
    std::thread::sleep(Duration::from_secs(1));
    scene.remote().keep_replaced(Duration::from_secs(1)).backup(&scene.db).unwrap();
    assert_eq!(scene.tables().len(), 1);
    let error = late.keyspace("list").unwrap().get(key(7)).unwrap_err();
    assert!(error.to_string().contains("catch up"), "{error}");
    late.catch_up().unwrap();
    assert_same(&scene.db, &late);
}

#[test]
fn a_changed_byte_is_an_error_and_never_a_wrong_answer() {
    let (scene, list) = Scene::with_list(300, KeyspaceOptions::default());
    let (expected, mut rng) = (entries(&list), fastrand::Rng::with_seed(2));
    for path in [scene.tables().remove(0), "seen/CONTENTS".into()] {
        let (whole, mut errors) = (scene.read(&path), 0);
        for _ in 0..40 {
            let mut damaged = whole.clone();
            damaged[rng.usize(..whole.len())] ^= 1 << rng.u8(..8);
            scene.write(&path, damaged);
            let keys = Vec::from_iter(expected.iter().map(|entry| &entry.0));
            match scene.remote().open().and_then(|db| db.keyspace("list")?.multi_get(&keys)) {
                Ok(found) => assert!(
                    found.iter().zip(&expected).all(|(got, it)| got.as_deref() == Some(&it.1[..]))
                ),
                Err(Error::Damaged { .. }) => errors += 1,
                Err(other) => panic!("{other}"),
            }
        }
        assert!(errors > 30);
        assert_eq!(scene.remote().builder().verify().unwrap().problems.len(), 1);
        scene.write(&path, whole);
    }
}

#[test]
fn verify_reads_a_footer_that_opening_does_not() {
    let (scene, _) = Scene::with_list(300, KeyspaceOptions::default());
    let path = scene.tables().remove(0);
    let mut bytes = scene.read(&path);
    *bytes.last_mut().unwrap() ^= 1;
    scene.write(&path, bytes);
    assert_same(&scene.db, &scene.remote().open().unwrap());
    assert_eq!(scene.remote().builder().verify().unwrap().problems.len(), 1);
}

#[test]
fn a_block_that_was_damaged_once_is_fetched_again() {
    let (scene, _) = Scene::with_list(1, KeyspaceOptions::default());
    let (path, list) =
        (scene.tables().remove(0), scene.remote().open().unwrap().keyspace("list").unwrap());
    let whole = scene.read(&path);
    scene.write(&path, whole.iter().map(|byte| !byte).collect());
    assert!(matches!(list.get(key(0)), Err(Error::Damaged { .. })));
    scene.write(&path, whole);
    assert!(list.contains_key(key(0)).unwrap());
}

#[test]
fn a_batch_of_more_than_a_reader_keeps_is_fetched_once() {
    let (scene, keys) = (Scene::new(), Vec::from_iter((0..400).map(key)));
    scene
        .db
        .keyspace("list")
        .unwrap()
        .ingest(keys.iter().map(|key| (key, vec![1; 256 << 10])))
        .unwrap();
    let (stored, remote) = (scene.remote().backup(&scene.db).unwrap().bytes, scene.remote());
    assert!(
        !remote
            .open()
            .unwrap()
            .keyspace("list")
            .unwrap()
            .multi_contains(&keys)
            .unwrap()
            .contains(&false)
    );
    assert!(remote.traffic().bytes < stored + stored / 100);
}

#[test]
fn a_lost_table_fails_only_its_own_reads_and_the_next_backup_replaces_it() {
    let (scene, _) = Scene::with_list(1000, KeyspaceOptions::default().partitions(2));
    wait(scene.bucket.delete(&scene.tables()[0])).unwrap();
    let list = scene.remote().open().unwrap().keyspace("list").unwrap();
    let answers =
        Vec::from_iter((0..1000).filter_map(|number| list.contains_key(key(number)).ok()));
    assert!((400..600).contains(&answers.len()) && !answers.contains(&false));
    assert_eq!(scene.remote().backup(&scene.db).unwrap().tables_copied, 1);
    assert_same(&scene.db, &scene.remote().open().unwrap());
}

#[test]
fn what_is_not_this_backup_is_left_alone() {
    let scene = Scene::new();
    assert!(matches!(scene.remote().open(), Err(Error::NotFound(_))));
    scene.write(&"seen/notes.txt".into(), vec![1]);
    assert!(matches!(scene.remote().backup(&scene.db), Err(Error::InvalidInput(_))));

    let (scene, _) = Scene::with_list(10, KeyspaceOptions::default());
    let error = scene.remote().backup(&Scene::new().db).unwrap_err();
    assert!(error.to_string().contains("another store"), "{error}");
    scene.write(&"seen/000001.sst".into(), vec![1]);
    scene.remote().keep_replaced(Duration::ZERO).backup(&scene.db).unwrap();
    assert_eq!(scene.tables().len(), 2);

    let error = scene.remote().builder().open().unwrap_err();
    assert!(error.to_string().contains("read-only"), "{error}");
    let error = scene.db.backup("s3://lists/seen").unwrap_err();
    assert!(error.to_string().contains("not a local folder"), "{error}");
}

#[test]
fn an_asynchronous_caller_can_read_and_drop_it() {
    let (scene, _) = Scene::with_list(10, KeyspaceOptions::default());
    assert!(wait(async { scene.remote().open()?.keyspace("list")?.contains_key(key(3)) }).unwrap());
}

/// `tests/format-v2` is what this store's backup was when the format was fixed. It is never written again.
#[test]
fn the_committed_objects_open_whole() {
    let objects = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v2");
    let (expected, list) = Scene::with_list(50, KeyspaceOptions::default().partitions(2));
    list.insert("unflushed", "value").unwrap();
    let scene = Scene::new();
    for file in std::fs::read_dir(objects).unwrap().map(Result::unwrap) {
        let path = format!("seen/{}", file.file_name().display());
        scene.write(&path.into(), std::fs::read(file.path()).unwrap());
    }
    let reader = scene.remote().open().unwrap();
    assert_same(&expected.db, &reader);
    assert!(scene.remote().builder().verify().unwrap().problems.is_empty());
    assert!(scene.tables().len() > 3, "it has tables that were replaced");
}
