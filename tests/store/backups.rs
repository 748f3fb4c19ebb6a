//! Backups: what a refresh costs, what it holds, and which destinations it refuses.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Builder, Db, Error, KeyspaceOptions, ManualClock};

use crate::support::{PATH, builder, entries, fill, key};

const BACKUP: &str = "/backup";

fn at(disk: &MemoryFs, path: &str) -> Builder {
    Db::builder(path).file_system(disk.clone())
}

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

fn contents(db: &Db) -> BTreeMap<String, Pairs> {
    let read = |name: String| (name.clone(), entries(db.keyspace(name).unwrap().iter()));
    db.keyspace_names().into_iter().map(read).collect()
}

fn files(disk: &MemoryFs, path: &str) -> BTreeMap<String, Vec<u8>> {
    let read = |name: String| {
        let bytes = disk.map(&Path::new(path).join(&name)).unwrap().mapped().unwrap();
        (name, bytes.into())
    };
    disk.list(path.as_ref()).unwrap().into_iter().map(read).collect()
}

/// Refreshes the backup, checks it against `db`, and returns the size of the files that are new or changed.
fn refresh(disk: &MemoryFs, db: &Db) -> u64 {
    let before = if disk.list(BACKUP.as_ref()).is_ok() { files(disk, BACKUP) } else { [].into() };
    let report = db.backup(BACKUP).unwrap();
    let after = files(disk, BACKUP);
    let found = at(disk, BACKUP).verify().unwrap();
    assert!(found.problems.is_empty(), "{:?}", found.problems);
    assert_eq!((report.tables, report.bytes), (found.tables, found.bytes));
    assert_eq!(after.len() as u64, report.tables + 5, "nothing is left over: {:?}", after.keys());
    assert_eq!(contents(&at(disk, BACKUP).open_read_only().unwrap()), contents(db));

    let new = after.iter().filter(|(name, bytes)| before.get(*name) != Some(bytes));
    let (tables, others): (Vec<_>, Vec<_>) = new.partition(|file| file.0.ends_with(".sst"));
    let size =
        |files: &[(&String, &Vec<u8>)]| files.iter().map(|it| it.1.len() as u64).sum::<u64>();
    assert_eq!((report.tables_copied, report.bytes_copied), (tables.len() as u64, size(&tables)));
    size(&tables) + size(&others)
}

#[test]
fn a_refresh_after_a_change_of_one_percent_writes_about_one_percent() {
    // The old data in tables or still in the memtable, and the change in either.
    for (is_flushed, is_change_flushed) in [(true, true), (true, false), (false, false)] {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        db.pause_compaction();
        let keyspace = db.keyspace("k").unwrap();
        fill(&db, &keyspace, 0..50_000);
        is_flushed.then(|| db.flush().unwrap());
        let whole = refresh(&disk, &db);
        for round in 0..3 {
            fill(&db, &keyspace, 49_750 + 250 * round..50_250 + 250 * round);
            is_change_flushed.then(|| db.flush().unwrap());
            // As the program does it, from a handle that has seen no earlier backup.
            let written = refresh(&disk, &builder(&disk).open_read_only().unwrap());
            assert!((whole / 110..whole / 80).contains(&written), "{written} of {whole}");
        }
        assert_eq!(db.backup(BACKUP).unwrap().bytes_copied, 0);
    }
}

#[test]
fn a_refresh_does_not_read_the_tables_that_it_keeps() {
    let disk = MemoryFs::default();
    let db = builder(&disk).read_mode(skipstone::ReadMode::Pread).open().unwrap();
    fill(&db, &db.keyspace("k").unwrap(), 0..50_000);
    db.flush().unwrap();
    db.wait_until_idle().unwrap();
    let count = Arc::new(AtomicU64::new(0));
    let (counted, reads) = (count.clone(), || count.load(Relaxed));
    disk.set_hook(move |call, _| {
        counted.fetch_add((call == Call::Read).into(), Relaxed);
        Ok(())
    });
    db.backup(BACKUP).unwrap();
    let at_first = reads();
    db.backup(BACKUP).unwrap();
    assert!(at_first > 400 && reads() - at_first < 20, "{at_first}, then {}", reads());
}

#[test]
fn many_small_refreshes_leave_few_runs_and_cost_a_small_multiple_of_the_changes() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    let (mut copied, mut last) = (0, Default::default());
    for round in 0..100 {
        fill(&db, &keyspace, 100 * round..100 * (round + 1));
        last = db.backup(BACKUP).unwrap();
        copied += last.bytes_copied;
        assert!(last.tables <= 8);
    }
    // Writing the whole memtable each time would be 50 times.
    assert!(copied < 6 * last.bytes, "{copied} for {}", last.bytes);
    refresh(&disk, &db);
}

#[test]
fn every_kind_of_change_reaches_the_backup() {
    for seed in 0..8 {
        let (disk, mut random) = (MemoryFs::default(), fastrand::Rng::with_seed(seed));
        let db = builder(&disk).memtable_bytes(16 << 10).open().unwrap();
        let mut snapshots = Vec::new();
        for step in 0..400u32 {
            let name = ["a", "b", "c"][random.usize(..3)];
            let keyspace =
                db.keyspace_with(name, KeyspaceOptions::default().partitions(2)).unwrap();
            let (key, value) = ([random.u8(..8), random.u8(..8)], step.to_be_bytes());
            match random.u8(..100) {
                0 => drop(db.drop_keyspace(name).unwrap()),
                1 => keyspace.clear().unwrap(),
                2 => keyspace.compact().unwrap(),
                3 | 4 => db.flush().unwrap(),
                5 => keyspace.ingest([(key, value)]).unwrap(),
                6 | 7 => _ = keyspace.reshard(random.usize(1..4)).unwrap(),
                8 => snapshots.push(db.snapshot()),
                9..14 => keyspace.remove_prefix(&key[..1]).unwrap(),
                14..30 => keyspace.remove(key).unwrap(),
                30..45 => drop(refresh(&disk, &db)),
                45..50 => drop(refresh(&disk, &builder(&disk).open_read_only().unwrap())),
                _ => keyspace.insert(key, value).unwrap(),
            }
        }
        refresh(&disk, &db);
        at(&disk, "/restored").restore_from(BACKUP).unwrap();
        assert_eq!(contents(&at(&disk, "/restored").open_existing().unwrap()), contents(&db));
    }
}

#[test]
fn expiry_and_options_survive_a_backup_and_a_restore() {
    let (disk, clock) = (MemoryFs::default(), ManualClock::default());
    let db = builder(&disk).clock(clock.clone()).open().unwrap();
    let options = KeyspaceOptions::default().partitions(3).metadata(b"mine");
    let keyspace = db.keyspace_with("k", options).unwrap();
    keyspace.insert_with_ttl("lease", "", Duration::from_secs(60)).unwrap();
    db.backup(BACKUP).unwrap();
    keyspace.expire("lease", Some(Duration::from_secs(90))).unwrap();
    db.backup(BACKUP).unwrap();
    at(&disk, "/restored").clock(clock.clone()).restore_from(BACKUP).unwrap();
    let restored = at(&disk, "/restored").clock(clock).open().unwrap().keyspace("k").unwrap();
    assert_eq!(restored.ttl("lease").unwrap(), Some(Duration::from_secs(90)));
    assert_eq!((restored.config(), restored.routing()), (keyspace.config(), keyspace.routing()));
}

#[test]
fn a_backup_beside_a_busy_writer_holds_whole_batches_and_all_that_had_returned() {
    let dir = tempfile::tempdir().unwrap();
    let [live, backup] = ["live", "backup"].map(|name| dir.path().join(name));
    let builder = Db::builder(&live).durability(skipstone::Durability::Buffered);
    let db = builder.clone().memtable_bytes(64 << 10).open().unwrap();
    let keyspaces = ["a", "b"].map(|name| db.keyspace(name).unwrap());
    let count = |db: &Db, name| db.keyspace(name).unwrap().len().unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in 0..20_000 {
                let mut batch = db.batch();
                keyspaces.iter().for_each(|keyspace| batch.insert(keyspace, key(number), ""));
                batch.commit().unwrap();
            }
        });
        let mut is_last = false;
        while !std::mem::replace(&mut is_last, writer.is_finished()) {
            let returned = count(&db, "a");
            builder.clone().open_read_only().unwrap().backup(&backup).unwrap();
            let saved = Db::builder(&backup).open_read_only().unwrap();
            assert!(count(&saved, "a") >= returned && count(&saved, "a") == count(&saved, "b"));
        }
    });
    assert_eq!(count(&Db::builder(&backup).open_read_only().unwrap(), "b"), 20_000);
}

#[test]
fn a_reader_of_a_backup_keeps_its_data_through_a_refresh_and_then_catches_up() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    fill(&db, &keyspace, 0..100);
    refresh(&disk, &db);
    let (reader, old) = (at(&disk, BACKUP).open_read_only().unwrap(), contents(&db));
    fill(&db, &keyspace, 100..200);
    keyspace.compact().unwrap();
    refresh(&disk, &db);
    assert_eq!(contents(&reader), old);
    reader.catch_up().unwrap();
    assert_eq!(contents(&reader), contents(&db));
}

#[track_caller]
fn refusal(disk: &MemoryFs, db: &Db, path: &str) -> Error {
    let before = files(disk, path);
    let error = db.backup(path).unwrap_err();
    assert_eq!(files(disk, path), before);
    error
}

#[test]
fn only_an_empty_folder_or_a_backup_of_this_store_is_taken() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    fill(&db, &db.keyspace("k").unwrap(), 0..10);
    db.backup(BACKUP).unwrap();
    db.checkpoint("/checkpoint").unwrap();
    at(&disk, "/restored").restore_from(BACKUP).unwrap();
    at(&disk, "/other").open().unwrap().close().unwrap();
    disk.create_dir("/papers".as_ref()).unwrap();
    disk.create("/papers/thesis".as_ref()).unwrap();
    for path in [PATH, "/checkpoint", "/restored", "/other", "/papers"] {
        let error = refusal(&disk, &db, path);
        assert!(
            matches!(&error, Error::InvalidInput(it) if it.contains("is not a backup")),
            "{error}"
        );
    }
    for path in ["/checkpoint", "/restored", "/other", BACKUP] {
        let error = refusal(&disk, &at(&disk, path).open_read_only().unwrap(), BACKUP);
        assert!(
            matches!(&error, Error::InvalidInput(it) if it.contains("another store")),
            "{error}"
        );
    }
    let restored = at(&disk, "/papers").restore_from(BACKUP);
    assert!(matches!(restored, Err(Error::InvalidInput(_))) && files(&disk, "/papers").len() == 1);
    assert!(matches!(at(&disk, "/new").restore_from("/papers"), Err(Error::NotFound(_))));
    assert!(disk.list("/new".as_ref()).is_err());
}

#[test]
fn a_backup_that_was_written_to_is_refused_and_one_that_was_only_opened_is_not() {
    let changes: [fn(&Db); 5] = [
        |db| db.keyspace("k").unwrap().insert("mine", "").unwrap(),
        |db| db.keyspace("k").unwrap().ingest([("mine", "")]).unwrap(),
        |db| drop(db.keyspace("mine").unwrap()),
        |db| _ = db.drop_keyspace("k").unwrap(),
        |db| drop(db.keyspace_with("k", KeyspaceOptions::default().metadata(b"mine"))),
    ];
    for change in changes {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        fill(&db, &db.keyspace("k").unwrap(), 0..10);
        refresh(&disk, &db);
        let opened = at(&disk, BACKUP).open_existing().unwrap();
        assert!(matches!(refusal(&disk, &db, BACKUP), Error::Locked { .. }));
        opened.close().unwrap();
        refresh(&disk, &db);
        change(&at(&disk, BACKUP).open_existing().unwrap());
        let error = refusal(&disk, &db, BACKUP);
        assert!(matches!(&error, Error::Conflict(it) if it.contains("written to")), "{error}");
    }
}

#[test]
fn an_older_state_of_the_store_does_not_replace_a_newer_backup() {
    let changes: [fn(&Db); 2] =
        [|db| db.keyspace("k").unwrap().insert("new", "").unwrap(), |db| drop(db.keyspace("new"))];
    for change in changes {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        fill(&db, &db.keyspace("k").unwrap(), 0..10);
        let behind = builder(&disk).open_read_only().unwrap();
        change(&db);
        refresh(&disk, &db);
        let error = refusal(&disk, &behind, BACKUP);
        assert!(matches!(&error, Error::Conflict(it) if it.contains("is newer")), "{error}");
        behind.catch_up().unwrap();
        refresh(&disk, &behind);
    }
}

#[test]
fn writes_that_a_power_cut_took_from_the_store_leave_the_backup_too() {
    let mut losses = 0;
    for seed in 0..8 {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        let keyspace = db.keyspace("k").unwrap();
        fill(&db, &keyspace, 0..100);
        db.sync().unwrap();
        refresh(&disk, &db);
        fill(&db, &keyspace, 100..200);
        refresh(&disk, &db);
        let disk = disk.after_power_cut(seed);
        let db = builder(&disk).open().unwrap();
        let keyspace = db.keyspace("k").unwrap();
        losses += u64::from(keyspace.len().unwrap() == 100);
        // These take the sequence numbers of any that were lost.
        fill(&db, &keyspace, 1000..1200);
        refresh(&disk, &db);
    }
    assert!(losses > 0);
}

#[test]
fn a_table_whose_name_is_taken_in_the_backup_gets_another() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    fill(&db, &db.keyspace("k").unwrap(), 0..10);
    refresh(&disk, &db);
    assert!(files(&disk, BACKUP).contains_key("1000000.sst"));
    drop(db);
    // A store numbers on from the files that it finds.
    disk.create("/db/999999.sst".as_ref()).unwrap();
    let db = builder(&disk).open().unwrap();
    db.flush().unwrap();
    assert!(files(&disk, PATH).contains_key("1000000.sst"));
    refresh(&disk, &db);
    assert_eq!(db.backup(BACKUP).unwrap().tables_copied, 0);
}

#[cfg(feature = "zstd")]
#[test]
fn a_store_of_format_1_keeps_its_backup_through_the_upgrade() {
    let dir = tempfile::tempdir().unwrap();
    let [live, backup] = ["live", "backup"].map(|name| dir.path().join(name));
    std::fs::create_dir(&live).unwrap();
    let old = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1/store");
    for file in old.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), live.join(file.file_name())).unwrap();
    }
    let reader = Db::builder(&live).open_read_only().unwrap();
    assert!(reader.backup(&backup).unwrap().tables_copied > 20);
    assert_eq!(reader.backup(&backup).unwrap().tables_copied, 0);
    let elsewhere = Db::builder(old).open_read_only().unwrap();
    assert!(matches!(elsewhere.backup(&backup), Err(Error::InvalidInput(_))));

    let db = Db::open(&live).unwrap();
    db.keyspace("new").unwrap().ingest([("a", "")]).unwrap();
    db.backup(&backup).unwrap();
    assert!(skipstone::inspect::verify(&backup).unwrap().problems.is_empty());
    assert_eq!(contents(&Db::builder(&backup).open_read_only().unwrap()), contents(&db));
}
