//! The metrics, each held to what is known by other means.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Db, Durability, FilterPolicy, KeyspaceOptions, ManualClock, inspect};

use crate::support::{PATH, builder, fill, key, keys, open};

fn wait_for<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "it never came");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn size_of(disk: &MemoryFs, ending: &str) -> u64 {
    let names = disk.list(PATH.as_ref()).unwrap().into_iter().filter(|name| name.ends_with(ending));
    names.map(|name| disk.open(&Path::new(PATH).join(name)).unwrap().size()).sum()
}

#[test]
fn each_lookup_is_one_hit_or_one_miss_wherever_it_ends() {
    let clock = ManualClock::default();
    let db = builder(&MemoryFs::default()).clock(clock.clone()).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(2)).unwrap();
    // Two runs and a memtable, each with values, tombstones and expired keys.
    for start in [0, 100, 200] {
        db.flush().unwrap();
        fill(&db, &keyspace, start..start + 100);
        (start..start + 10).for_each(|at| keyspace.remove(key(at)).unwrap());
        keyspace.insert_with_ttl(key(start + 10), "", Duration::from_secs(1)).unwrap();
    }
    keyspace.remove_prefix(key(50)).unwrap();
    clock.advance(Duration::from_secs(2));
    let (asked, hits) = (keys(0..400), 300 - 3 * 11 - 1);
    let counts = || (db.metrics().hits, db.metrics().misses, keyspace.stats().lookups);
    asked.iter().for_each(|key| drop(keyspace.get(key).unwrap()));
    assert_eq!(counts(), (hits, 400 - hits, 400));
    std::thread::scope(|scope| drop(scope.spawn(|| keyspace.multi_get(&asked).unwrap())));
    assert_eq!(counts(), (2 * hits, 2 * (400 - hits), 800));
}

#[test]
fn the_rate_of_false_positives_is_the_one_that_was_asked_for() {
    let db = open();
    assert_eq!(db.metrics().false_positive_rate, None);
    for (name, rate) in [("loose", 0.1), ("tight", 0.01)] {
        let options = KeyspaceOptions::default().filter(FilterPolicy::bloom(rate));
        let keyspace = db.keyspace_with(name, options).unwrap();
        keyspace.ingest(keys(0..20_000).into_iter().map(|key| (key, ""))).unwrap();
        keyspace.multi_contains(&keys(19_000..70_000)).unwrap();
        let (own, stats) = (db.metrics().keyspaces.pop().unwrap(), keyspace.stats());
        assert_eq!((&*own.name, own.seeks - own.false_seeks), (name, 1000));
        assert_eq!((own.seeks, own.seeks_saved), (stats.seeks, stats.seeks_saved));
        for found in [own.false_positive_rate, own.expected_false_positive_rate] {
            assert!((0.8..1.2).contains(&(found.unwrap() / rate)), "{found:?}");
        }
    }
    let all = db.metrics();
    assert!((0.045..0.065).contains(&all.false_positive_rate.unwrap()));
    assert_eq!((all.hits, all.misses, all.entries, all.max_runs), (2000, 100_000, 40_000, 1));
}

#[test]
fn counts_outlast_a_reshard_a_dropped_keyspace_and_catching_up() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    fill(&db, &keyspace, 0..100);
    let reader = builder(&disk).open_read_only().unwrap();
    for db in [&db, &reader] {
        db.keyspace("k").unwrap().multi_get(&keys(50..120)).unwrap();
    }
    let check = |hits| {
        reader.catch_up().unwrap();
        assert_eq!((db.metrics().hits, db.metrics().misses, db.metrics().writes), (hits, 20, 100));
        assert_eq!((reader.metrics().hits, reader.metrics().misses), (50, 20));
    };
    keyspace.reshard(3).unwrap();
    keyspace.get(key(0)).unwrap();
    check(51);
    keyspace.compact().unwrap();
    check(51);
    db.drop_keyspace("k").unwrap();
    check(51);
    assert_eq!(db.metrics().keyspaces, []);
}

#[test]
fn the_bytes_written_are_those_of_the_files() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace("k").unwrap();
    assert_eq!(db.metrics().write_amplification, None);
    fill(&db, &keyspace, 0..5000);
    let closed = disk.after_kill();
    builder(&closed).open().unwrap().close().unwrap();
    let logged = db.metrics();
    assert_eq!(logged.log_bytes + 40, size_of(&closed, ".wal"));
    // Two lengths, a kind and a keyspace come with each pair.
    assert_eq!((logged.user_bytes, logged.flush_bytes), (5000 * (32 + 4), 0));
    assert!(logged.memory.memtable_bytes > logged.user_bytes);

    db.flush().unwrap();
    let flushed = size_of(&disk, ".sst");
    keyspace.ingest(keys(5000..6000).into_iter().map(|key| (key, key))).unwrap();
    let ingested = size_of(&disk, ".sst") - flushed;
    keyspace.compact().unwrap();
    let compacted = size_of(&disk, ".sst");
    db.backup("/backup").unwrap();
    let now = db.metrics();
    assert_eq!(
        (now.flush_bytes, now.ingest_bytes, now.compaction_bytes, now.disk_bytes),
        (flushed, ingested, compacted, compacted)
    );
    let written = logged.log_bytes + flushed + ingested + compacted;
    assert_eq!(now.write_amplification, Some(written as f64 / (5000 * 36 + 1000 * 32) as f64));
}

#[test]
fn debt_and_garbage_grow_while_compaction_is_paused_and_go_once_it_has_run() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    db.pause_compaction();
    let (rewritten, growing) = (db.keyspace("rewritten").unwrap(), db.keyspace("growing").unwrap());
    for round in 0..10 {
        fill(&db, &rewritten, 0..2000);
        fill(&db, &growing, 2000 * round..2000 * (round + 1));
        db.flush().unwrap();
        let now = db.metrics();
        assert_eq!(
            (now.garbage_bytes == 0, now.compaction_debt_bytes == 0),
            (round == 0, round == 0)
        );
    }
    for db in [&db, &builder(&disk).open_read_only().unwrap()] {
        let [growing, rewritten] = &db.metrics().keyspaces[..] else { panic!() };
        let share = rewritten.garbage_bytes as f64 / rewritten.disk_bytes as f64;
        assert!((0.88..0.92).contains(&share), "{share}");
        assert_eq!(rewritten.compaction_debt_bytes, rewritten.disk_bytes);
        assert_eq!((growing.garbage_bytes, growing.max_runs), (0, 10));
        assert!(
            (growing.disk_bytes / 3..=growing.disk_bytes).contains(&growing.compaction_debt_bytes)
        );
    }
    db.resume_compaction();
    db.wait_until_idle().unwrap();
    let now = db.metrics();
    assert_eq!((now.garbage_bytes, now.compaction_debt_bytes), (0, 0));
}

#[test]
fn expired_and_cleared_data_count_as_garbage() {
    let clock = ManualClock::default();
    let db = builder(&MemoryFs::default()).clock(clock.clone()).open().unwrap();
    db.pause_compaction();
    let options = KeyspaceOptions::default().default_ttl(Duration::from_secs(60));
    let (expiring, cleared) = (db.keyspace_with("a", options).unwrap(), db.keyspace("b").unwrap());
    [&expiring, &cleared].into_iter().for_each(|keyspace| fill(&db, keyspace, 0..2000));
    db.flush().unwrap();
    assert_eq!(db.metrics().garbage_bytes, 0);
    clock.advance(Duration::from_secs(61));
    cleared.clear().unwrap();
    db.flush().unwrap();
    assert_eq!(db.metrics().garbage_bytes, db.metrics().disk_bytes);
}

#[test]
fn each_sync_of_the_log_is_timed() {
    let disk = MemoryFs::default();
    let db = builder(&disk).durability(Durability::Synced).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    assert_eq!(db.metrics().sync_latency.p50_seconds, None);
    (0..9).for_each(|at| keyspace.insert(key(at), "").unwrap());
    disk.set_hook(|call, _| {
        std::thread::sleep(Duration::from_millis(if call == Call::Sync { 300 } else { 0 }));
        Ok(())
    });
    keyspace.insert("slow", "").unwrap();
    disk.clear_hook();
    let latency = db.metrics().sync_latency;
    assert_eq!((latency.count, latency.buckets.last().unwrap().1), (10, 10));
    assert!(latency.total_seconds >= 0.3 && latency.p99_seconds >= Some(0.3));
    assert!(
        latency.p50_seconds < latency.max_seconds && latency.p99_seconds == latency.max_seconds
    );
}

#[test]
fn a_stall_shows_while_it_lasts_and_stops_growing_when_it_ends() {
    let (disk, gate) = (MemoryFs::default(), Arc::new(std::sync::Mutex::new(())));
    let db = builder(&disk).memtable_bytes(64 << 10).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace("k").unwrap();
    fill(&db, &keyspace, 0..1000);
    db.flush().unwrap();
    assert_eq!(db.metrics().stall_seconds, 0.0);
    let waited_at = gate.clone();
    disk.set_hook(move |call, path| {
        if call == Call::Write && path.extension() == Some("sst".as_ref()) {
            drop(waited_at.lock());
        }
        Ok(())
    });
    std::thread::scope(|scope| {
        let _flushes_wait = gate.lock();
        scope.spawn(|| fill(&db, &keyspace, 0..20_000));
        wait_for(|| (db.metrics().stall_seconds > 0.05).then_some(()));
    });
    assert_eq!(db.metrics().stall_seconds, db.metrics().stall_seconds);
}

#[test]
fn the_last_background_error_stays_after_its_cause_has_gone() {
    let (disk, clock) = (MemoryFs::default(), ManualClock::default());
    let db = builder(&disk).clock(clock.clone()).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    fill(&db, &keyspace, 0..100);
    clock.advance(Duration::from_secs(7));
    let refusals = Arc::new(AtomicU64::new(0));
    let counted = refusals.clone();
    disk.set_hook(move |call, path| {
        match call == Call::Create && path.extension() == Some("sst".as_ref()) {
            true => Err(ErrorKind::StorageFull.into())
                .inspect_err(|_| _ = counted.fetch_add(1, Relaxed)),
            false => Ok(()),
        }
    });
    let error = db.flush().unwrap_err();
    disk.clear_hook();
    db.flush().unwrap();
    let now = db.metrics();
    let last = now.last_background_error.unwrap();
    assert_eq!((now.background_errors, now.needs_reopen), (refusals.load(Relaxed), false));
    assert_eq!(
        (last.message.split(": ").last(), last.time_ms),
        (error.to_string().split(": ").last(), 7000)
    );

    keyspace.insert("unsynced", "").unwrap();
    disk.set_hook(|call, _| if call == Call::Sync { Err(ErrorKind::Other.into()) } else { Ok(()) });
    db.sync().unwrap_err();
    assert!(db.metrics().needs_reopen);
}

#[test]
fn damage_shows_in_every_later_process_until_the_table_is_put_right() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    for name in ["bad", "gone", "good"] {
        db.keyspace(name).unwrap().ingest(keys(0..1000).into_iter().map(|key| (key, ""))).unwrap();
    }
    drop(db);
    let table = Path::new("/db/000001.sst");
    let good = disk.map(table).unwrap().mapped().unwrap();
    disk.reopen(table).unwrap().write_at(&[!good[5000]], 5000).unwrap();
    disk.remove("/db/000002.sst".as_ref()).unwrap();
    let damaged = |db: Db| {
        let tables = db.metrics().damaged_tables.into_iter();
        Vec::from_iter(tables.map(|table| format!("{} {}", table.keyspace, table.file)))
    };
    let (gone, both) = (["gone 000002.sst"], ["bad 000001.sst", "gone 000002.sst"]);

    let db = builder(&disk).open().unwrap();
    assert_eq!(damaged(db.clone()), gone);
    db.keyspace("bad").unwrap().multi_get(&keys(0..1000)).unwrap_err();
    assert!(db.keyspace("bad").unwrap().stats().warnings[0].contains("000001.sst is damaged"));
    assert_eq!(damaged(db), both);
    builder(&disk).open().unwrap().close().unwrap();
    assert_eq!(damaged(builder(&disk).open_read_only().unwrap()), both);
    assert_eq!(damaged(builder(&disk).open().unwrap()), both);

    disk.reopen(table).unwrap().write_at(&good, 0).unwrap();
    assert_eq!(damaged(builder(&disk).open().unwrap()), gone);
    assert_eq!(size_of(&disk, "DAMAGED"), 0);
}

#[test]
fn a_writer_posts_its_metrics_when_they_change_and_only_then() {
    let dir = tempfile::tempdir().unwrap();
    let files = || {
        let describe = |file: std::fs::DirEntry| {
            (file.file_name(), file.metadata().unwrap().modified().unwrap())
        };
        let files = dir.path().read_dir().unwrap().map(|file| describe(file.unwrap()));
        files.collect::<std::collections::BTreeMap<_, _>>()
    };
    let assert_writes_nothing = || {
        let before = files();
        std::thread::sleep(Duration::from_millis(2200));
        assert_eq!(files(), before);
    };
    Db::open(&dir).unwrap().keyspace("k").unwrap().ingest([("a", ""), ("z", "")]).unwrap();
    let closed = files();
    assert!(!inspect::has_writer(&dir).unwrap());
    let db = Db::open(&dir).unwrap();
    assert_writes_nothing();
    assert!(inspect::has_writer(&dir).unwrap() && inspect::metrics(&dir).unwrap().is_none());

    for hits in 1..=2 {
        db.keyspace("k").unwrap().multi_get(&["a", "b"]).unwrap();
        let posted =
            wait_for(|| inspect::metrics(&dir).unwrap().filter(|it| it.metrics.misses == hits));
        assert_eq!((posted.metrics, posted.pid), (db.metrics(), std::process::id().into()));
    }
    assert_writes_nothing();

    // As a killed writer leaves it.
    let copy = tempfile::tempdir().unwrap();
    files()
        .keys()
        .for_each(|name| _ = std::fs::copy(dir.path().join(name), copy.path().join(name)).unwrap());
    assert_eq!(inspect::metrics(&copy).unwrap(), None);
    let _next_writer = Db::open(&copy).unwrap();
    assert_eq!(inspect::metrics(&copy).unwrap(), None);

    db.close().unwrap();
    assert_eq!((files(), inspect::metrics(&dir).unwrap()), (closed, None));
}

#[test]
fn watching_a_store_never_turns_a_writer_away() {
    let dir = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        let writers =
            scope.spawn(|| (0..200).for_each(|_| Db::open(&dir).unwrap().close().unwrap()));
        while !writers.is_finished() {
            assert_eq!(inspect::metrics(&dir).unwrap(), None);
        }
    });
}
