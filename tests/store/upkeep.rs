//! What keeping a store in shape costs, and that it happens however the store is used.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Clock, Db, Error, Keyspace, ManualClock, ReadMode};

use crate::support::{PATH, builder, count_table_calls, fill, keys};

fn bytes_of(disk: &MemoryFs, extension: &str) -> u64 {
    let names =
        disk.list(PATH.as_ref()).unwrap().into_iter().filter(|name| name.ends_with(extension));
    names
        .filter_map(|name| disk.open(format!("{PATH}/{name}").as_ref()).ok())
        .map(|file| file.size())
        .sum()
}

fn is_table(path: &std::path::Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sst")
}

/// The runs and the bytes that a store was left with.
fn shape(disk: &MemoryFs) -> (usize, u64) {
    let stats = builder(disk).open_read_only().unwrap().keyspace("k").unwrap().stats();
    (stats.levels.len(), stats.disk_bytes)
}

#[test]
fn programs_that_load_and_close_keep_the_bounds_on_runs_and_space() {
    for is_same_list in [true, false] {
        let (disk, mut list_bytes) = (MemoryFs::default(), None);
        for program in 0..100 {
            let first = if is_same_list { 0 } else { 1000 * program };
            let keyspace = builder(&disk).open().unwrap().keyspace("k").unwrap();
            keyspace.ingest(keys(first..first + 1000).into_iter().map(|key| (key, key))).unwrap();
            drop(keyspace);
            let (runs, bytes) = shape(&disk);
            let live_bytes = *list_bytes.get_or_insert(bytes) * (first / 1000 + 1);
            assert!(
                runs <= 12 && bytes <= 2 * live_bytes,
                "{runs} runs, {bytes} bytes for {live_bytes}"
            );
        }
    }
}

#[test]
fn a_program_that_only_deletes_and_closes_gives_the_space_back() {
    let disk = MemoryFs::default();
    let open = || builder(&disk).open().unwrap().keyspace("k").unwrap();
    open().ingest(keys(0..10_000).into_iter().map(|key| (key, key))).unwrap();
    open().clear().unwrap();
    assert_eq!(shape(&disk), (0, 0));
}

#[test]
fn so_does_one_that_deletes_most_of_each_partition() {
    let disk = MemoryFs::default();
    let options = || skipstone::KeyspaceOptions::default().partitions(16);
    let open = || builder(&disk).open().unwrap().keyspace_with("k", options()).unwrap();
    open().ingest(keys(0..50_000).into_iter().map(|key| (key, [0; 100]))).unwrap();
    let before = shape(&disk).1;
    open().remove_range(..[240]).unwrap();
    assert!(shape(&disk).1 < before / 10, "{:?} of {before}", shape(&disk));
}

#[test]
fn programs_that_add_little_carry_a_merge_on_from_where_the_last_one_left_it() {
    let disk = MemoryFs::default();
    let open = || builder(&disk).memtable_bytes(16 << 10).open().unwrap();
    let db = open();
    let keyspace = db.keyspace("k").unwrap();
    keyspace.ingest(keys(0..20_000).into_iter().map(|key| (key, [1; 100]))).unwrap();
    let live_bytes = keyspace.stats().disk_bytes;
    db.pause_compaction();
    keyspace.ingest(keys(0..20_000).into_iter().map(|key| (key, [2; 100]))).unwrap();
    db.close().unwrap();
    for _ in 0..40 {
        let few = keys(0..20).into_iter().map(|key| (key, [2; 100]));
        open().keyspace("k").unwrap().ingest(few).unwrap();
    }
    assert!(4 * shape(&disk).1 < 7 * live_bytes, "{:?} for {live_bytes}", shape(&disk));
}

#[test]
fn a_load_that_ends_after_a_later_flush_counts_as_new() {
    let db = builder(&MemoryFs::default()).memtable_bytes(64 << 10).open().unwrap();
    let (keyspace, mut sorted) = (db.keyspace("k").unwrap(), keys(0..20_000));
    sorted.sort_unstable();
    keyspace.ingest(sorted.iter().map(|key| (key, [1; 100]))).unwrap();
    let (live_bytes, mut load) = (keyspace.stats().disk_bytes, keyspace.ingestion().unwrap());
    sorted.iter().for_each(|key| load.push(key, [2; 100]).unwrap());
    keyspace.insert("meanwhile", "").and_then(|()| db.flush()).unwrap();
    db.wait_until_idle().and_then(|()| load.commit()).and_then(|_| db.wait_until_idle()).unwrap();
    assert!(8 * keyspace.stats().disk_bytes < 9 * live_bytes);
}

#[test]
fn a_small_keyspace_forgets_its_range_deletes() {
    let db = builder(&MemoryFs::default()).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    keyspace.ingest([("a", ""), ("z", "")]).unwrap();
    (0..20_000).for_each(|n| keyspace.remove_prefix(format!("m{n:05}")).unwrap());
    db.flush().and_then(|()| db.wait_until_idle()).unwrap();
    assert_eq!((keyspace.stats().range_deletes, keyspace.len().unwrap()), (0, 2));
}

/// A store of about 50 tables, whose next merge takes in all of them.
fn overwritten_once(disk: &MemoryFs, threads: usize) -> (Db, Keyspace) {
    let db = builder(disk).memtable_bytes(16 << 10).compaction_threads(threads).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    db.pause_compaction();
    for value in [1, 2] {
        keyspace.ingest(keys(0..20_000).into_iter().map(|key| (key, [value; 100]))).unwrap();
    }
    (db, keyspace)
}

fn assert_overwritten(keyspace: &Keyspace) {
    assert_eq!(
        keyspace.iter().filter(|entry| entry.as_ref().unwrap().1 == [2; 100]).count(),
        20_000
    );
}

#[test]
fn a_merge_needs_little_spare_disk_and_a_crash_keeps_its_finished_slices() {
    let disk = MemoryFs::default();
    let (db, keyspace) = overwritten_once(&disk, 1);
    let (before, moments) = (bytes_of(&disk, ".sst"), Arc::new(Mutex::new(Vec::new())));
    let (watched, seen) = (disk.clone(), moments.clone());
    disk.set_hook(move |call, path| {
        if call == Call::Sync && is_table(path) {
            seen.lock().unwrap().push(watched.after_power_cut(0));
            assert!(bytes_of(&watched, ".sst") < before * 9 / 8);
        }
        Ok(())
    });
    db.resume_compaction();
    db.wait_until_idle().unwrap();
    disk.clear_hook();
    assert!(keyspace.stats().disk_bytes < before * 6 / 10);
    let moments = moments.lock().unwrap();
    let late = &moments[moments.len() * 3 / 4];
    assert!(shape(late).1 < before * 8 / 10);
    assert_overwritten(&builder(late).open().unwrap().keyspace("k").unwrap());
}

#[test]
fn several_threads_work_in_one_partition() {
    for is_manual in [false, true] {
        let disk = MemoryFs::default();
        let (db, keyspace) = overwritten_once(&disk, 3);
        let (writing, most) = (Mutex::new(HashSet::new()), Arc::new(AtomicU64::new(0)));
        let counted = most.clone();
        disk.set_hook(move |call, path| {
            if call == Call::Sync && is_table(path) {
                writing.lock().unwrap().insert(path.to_owned());
                counted.fetch_max(writing.lock().unwrap().len() as u64, SeqCst);
                // A slow disk, until the others have had the time to join in.
                std::thread::sleep(Duration::from_millis(if counted.load(SeqCst) < 3 {
                    200
                } else {
                    0
                }));
                writing.lock().unwrap().remove(path);
            }
            Ok(())
        });
        if is_manual {
            keyspace.compact().unwrap();
        } else {
            db.resume_compaction();
            db.wait_until_idle().unwrap();
        }
        assert_eq!((most.load(SeqCst), keyspace.stats().levels.len()), (3, 1));
        assert_overwritten(&keyspace);
    }
    let none = builder(&MemoryFs::default()).compaction_threads(0).open();
    assert!(matches!(none, Err(Error::InvalidInput(_))));
}

#[test]
fn a_tiny_write_to_each_of_many_keyspaces_costs_the_same_for_each() {
    let [few, many] = [100, 800].map(|count: u64| {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        let all: Vec<_> = (0..count).map(|name| db.keyspace(name.to_string()).unwrap()).collect();
        let (watched, written) = (disk.clone(), Arc::new(AtomicU64::new(0)));
        let counted = written.clone();
        // Each call counts as 100 bytes, and a file that is replaced whole as its size.
        disk.set_hook(move |call, path| {
            let replaced = (call == Call::Rename).then(|| watched.open(path).unwrap().size());
            counted.fetch_add(replaced.unwrap_or(100), SeqCst);
            Ok(())
        });
        for round in 0..8u8 {
            all.iter().for_each(|keyspace| keyspace.insert([round], "").unwrap());
            db.flush().and_then(|()| db.wait_until_idle()).unwrap();
        }
        disk.clear_hook();
        written.load(SeqCst) / count
    });
    assert!(many < few * 5 / 4 && many < 10_000, "{few} and then {many} for each");
}

/// Counts how often the store reads the time, as it does whenever it looks at a partition.
#[derive(Clone, Default)]
struct CountedClock(Arc<AtomicU64>);

impl Clock for CountedClock {
    fn now_ms(&self) -> u64 {
        self.0.fetch_add(1, SeqCst);
        0
    }
}

#[test]
fn an_idle_store_with_a_snapshot_and_many_range_deletes_does_nothing() {
    let (disk, clock) = (MemoryFs::default(), CountedClock::default());
    let db = builder(&disk).clock(clock.clone()).read_mode(ReadMode::Pread).open().unwrap();
    let keyspace =
        db.keyspace_with("k", skipstone::KeyspaceOptions::default().partitions(32)).unwrap();
    keyspace.ingest(keys(0..20_000).into_iter().map(|key| (key, key))).unwrap();
    let _snapshot = db.snapshot();
    keys(0..15_000).iter().for_each(|key| keyspace.remove_prefix(key).unwrap());
    db.flush().and_then(|()| db.wait_until_idle()).unwrap();
    let (reads, before) = (count_table_calls(&disk, Call::Read), clock.0.load(SeqCst));
    std::thread::sleep(Duration::from_millis(2500));
    assert!(reads() == 0 && clock.0.load(SeqCst) - before < 32);
}

#[test]
fn scans_bring_about_the_merge_that_spares_them_time() {
    let db = builder(&MemoryFs::default()).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    for run in 0..4 {
        fill(&db, &keyspace, 1000 * run..1000 * (run + 1));
        db.flush().unwrap();
    }
    let runs_after = |scans| {
        keys(0..scans).iter().for_each(|key| drop(keyspace.range(key..).next()));
        db.wait_until_idle().unwrap();
        keyspace.stats().levels.len()
    };
    assert_eq!([runs_after(100), runs_after(10_000)], [4, 1]);
}

#[test]
fn a_rewrite_during_which_a_wrong_date_is_put_right_loses_no_key() {
    type Rewrite = fn(&Keyspace) -> skipstone::Result<()>;
    let rewrites: [(bool, Rewrite); 3] = [
        (false, Keyspace::flush),
        (true, Keyspace::compact),
        (true, |keyspace| keyspace.split_partition(0).map(drop)),
    ];
    for (is_flushed, rewrite) in rewrites {
        let (disk, clock) = (MemoryFs::default(), ManualClock::default());
        let db = builder(&disk).clock(clock.clone()).open().unwrap();
        let keyspace = db.keyspace("k").unwrap();
        db.pause_compaction();
        keyspace.insert("for ever", "").unwrap();
        keyspace.insert_with_ttl("lease", "", Duration::from_secs(60)).unwrap();
        if is_flushed {
            db.flush().unwrap();
        }
        clock.set(Duration::from_secs(3600));
        disk.set_hook(move |call, path| {
            if call == Call::Sync && is_table(path) {
                clock.set(Duration::ZERO);
            }
            Ok(())
        });
        rewrite(&keyspace).unwrap();
        assert!(keyspace.contains_key("lease").unwrap());
    }
}

#[test]
fn the_live_keys_are_estimated_within_a_twentieth() {
    let db = builder(&MemoryFs::default()).memtable_bytes(1 << 20).open().unwrap();
    let (keyspace, mut rng) = (db.keyspace("k").unwrap(), fastrand::Rng::with_seed(1));
    let mut live = std::collections::BTreeSet::new();
    db.pause_compaction();
    for share_deleted in [0.0, 0.0, 0.5, 0.9, 1.0, 0.2] {
        for _ in 0..60_000 {
            let key = rng.u16(..).to_be_bytes();
            if rng.f64() < share_deleted {
                live.remove(&key);
                keyspace.remove(key).unwrap();
            } else {
                live.insert(key);
                keyspace.insert(key, vec![0; if key[1] < 3 { 3000 } else { 5 }]).unwrap();
            }
        }
        for end in [0, rng.u8(..64)] {
            keyspace.remove_range(..[end]).unwrap();
            live.retain(|key| key[0] >= end);
            let estimate = keyspace.approximate_len();
            assert!(
                20 * estimate.abs_diff(live.len() as u64) <= live.len() as u64,
                "{estimate} for {}",
                live.len()
            );
        }
    }
}
