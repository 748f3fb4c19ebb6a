//! Bulk loads: how often they write, what they report, and what they leave behind.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Keyspace, KeyspaceOptions};

use crate::support::{builder, count_table_calls, key, keys, table_files};

fn small_keyspace(disk: &MemoryFs) -> Keyspace {
    let db = builder(disk).memory_budget(256 << 10).open().unwrap();
    db.pause_compaction();
    db.keyspace_with("k", KeyspaceOptions::default().partitions(3)).unwrap()
}

#[test]
fn sorted_input_is_written_once() {
    let disk = MemoryFs::default();
    let keyspace = small_keyspace(&disk);
    let created = count_table_calls(&disk, Call::Create);
    keyspace
        .ingest((0..90_000u32).map(|number| ((number / 3).to_be_bytes(), number.to_be_bytes())))
        .unwrap();
    assert_eq!((created(), keyspace.stats().entries), (keyspace.stats().tables, 30_000));
    assert!(
        keyspace
            .iter()
            .zip(0..)
            .all(|(entry, at): (_, u32)| entry.unwrap().1 == (3 * at + 2).to_be_bytes())
    );
}

#[test]
fn unsorted_input_spills_keeps_the_last_of_each_key_and_reports_progress() {
    let disk = MemoryFs::default();
    let keyspace = small_keyspace(&disk);
    let reports = Arc::new(Mutex::new(Vec::new()));
    let (mut load, reported) = (keyspace.ingestion().unwrap(), reports.clone());
    load.on_progress(move |progress| {
        reported.lock().unwrap().push((progress.pushed, progress.committed))
    });
    (0..140_000u64)
        .for_each(|number| load.push(key(number % 70_000), number.to_le_bytes()).unwrap());
    assert_eq!(keyspace.iter().count(), 0);
    load.commit().unwrap();

    let found = keyspace.multi_get(&keys(0..70_000)).unwrap();
    assert!(
        found
            .into_iter()
            .zip(70_000u64..)
            .all(|(value, number)| value.unwrap() == number.to_le_bytes())
    );
    assert_eq!(table_files(&disk), keyspace.stats().tables, "no spill is left");
    assert_eq!(
        *reports.lock().unwrap(),
        [(65_536, 0), (131_072, 0), (140_000, 65_536), (140_000, 140_000)]
    );
}

#[test]
fn an_abandoned_or_failed_load_leaves_nothing() {
    let disk = MemoryFs::default();
    let keyspace = small_keyspace(&disk);
    for fails in [false, true] {
        let mut load = keyspace.ingestion().unwrap();
        keys(0..20_000).iter().for_each(|key| load.push(key, "").unwrap());
        assert!(table_files(&disk) > 0);
        if fails {
            disk.set_hook(|call, _| {
                if call == Call::Write {
                    Err(std::io::ErrorKind::StorageFull.into())
                } else {
                    Ok(())
                }
            });
            assert_eq!(load.commit().unwrap_err().io_kind(), Some(std::io::ErrorKind::StorageFull));
        } else {
            drop(load);
        }
        assert_eq!((table_files(&disk), keyspace.iter().count()), (0, 0));
    }
}

#[test]
fn a_replaced_list_is_never_empty_or_mixed() {
    let (keyspace, keys, is_done) =
        (small_keyspace(&MemoryFs::default()), keys(0..100), AtomicBool::new(false));
    let replace = |round: u8| {
        let mut load = keyspace.ingestion().unwrap();
        keys.iter().for_each(|key| load.push(key, [round]).unwrap());
        load.commit_replacing().unwrap();
    };
    replace(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (1..100).for_each(replace);
            is_done.store(true, Relaxed);
        });
        while !is_done.load(Relaxed) {
            let found = keyspace.multi_get(&keys).unwrap();
            assert!(found.iter().all(|value| value.is_some() && *value == found[0]));
        }
    });
}

#[test]
fn a_load_that_is_the_last_handle_still_removes_its_files() {
    let disk = MemoryFs::default();
    let mut load = small_keyspace(&disk).ingestion().unwrap();
    keys(0..20_000).iter().for_each(|key| load.push(key, "").unwrap());
    drop(load);
    assert_eq!(table_files(&disk), 0);
}

#[test]
fn a_progress_report_may_call_the_store_even_to_reshard_it() {
    let db = builder(&MemoryFs::default()).memory_budget(8 << 20).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    let (mut load, inside) = (keyspace.ingestion().unwrap(), keyspace.clone());
    load.on_progress(move |progress| {
        inside.insert("report", "").and_then(|()| inside.ingest([("nested", "")])).unwrap();
        if progress.committed > 0 {
            inside.reshard(inside.routing().partitions() + 1).unwrap();
        }
    });
    let loaded = keys(0..70_000);
    loaded.iter().for_each(|key| load.push(key, "").unwrap());
    load.commit().unwrap();
    assert_eq!((keyspace.routing().partitions(), keyspace.iter().count()), (3, 70_002));
    assert!(!keyspace.multi_contains(&loaded).unwrap().contains(&false));
}

#[test]
fn pairs_in_memory_are_written_once_and_later_pushes_win() {
    // Enough for two threads, with each key twice.
    let keys: Vec<_> = (0..140_000u32).map(|row| (row * 7919 % 70_000).to_be_bytes()).collect();
    let values: Vec<_> = (0..140_000u32).map(u32::to_be_bytes).collect();
    for later_rows in [0, 1, 20_000] {
        let disk = MemoryFs::default();
        let keyspace = small_keyspace(&disk);
        let created = count_table_calls(&disk, Call::Create);
        let mut load = keyspace.ingestion().unwrap();
        load.push_indexed(keys.len(), |row| &keys[row], |row| &values[row]).unwrap();
        let later: Vec<_> = (0..later_rows).map(u32::to_be_bytes).collect();
        load.push_indexed(later.len(), |row| &later[row], |_| b"late").unwrap();
        load.commit().unwrap();
        assert_eq!(created() == keyspace.stats().tables, later_rows == 0);

        let mut expected = std::collections::BTreeMap::from_iter(keys.iter().zip(&values));
        expected.extend(later.iter().map(|key| (key, b"late")));
        assert_eq!(keyspace.stats().entries, 70_000);
        for (entry, (key, value)) in keyspace.iter().zip(expected) {
            assert_eq!(entry.unwrap(), (key[..].into(), value[..].into()));
        }
    }
}
