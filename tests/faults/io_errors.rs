//! Whichever call fails, the error reaches the caller and nothing acknowledged is lost.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Durability, Error};

use crate::simulation::{Plan, Simulation};
use crate::support::{commit, effort, has_extension, keys_of, open_roomy};

#[test]
fn each_call_fails_in_turn() {
    let (mut calls, mut syncs) = (0, 0);
    for seed in effort(1..2, 0..6) {
        for number in 1.. {
            let plan = Plan { failing_call: Some(number), ..Plan::default() };
            let tally = Simulation::run(seed, 1, plan);
            let Some((call, path)) = tally.failed.first() else { break };
            // The next opening removes what is left over, a copy stands in for a link, and the note
            // of damaged tables is only a hint.
            let has_remedy =
                matches!(call, Call::Remove | Call::HardLink) || path.ends_with("DAMAGED");
            assert!(
                tally.errors > 0 || has_remedy,
                "nobody heard that {call:?} of {path:?} failed"
            );
            calls += 1;
            if *call == Call::Sync {
                Simulation::run(seed, 1, Plan { failed_sync_keeps_bytes: true, ..plan });
                syncs += 1;
            }
        }
    }
    assert!(syncs > 20);
    println!("{calls} calls failed in turn, {syncs} of them syncs that both kept and lost bytes");
}

#[test]
fn a_failed_sync_is_not_tried_again() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    commit(&db, Durability::Buffered, &["buffered"], "");
    let has_failed = AtomicBool::new(false);
    disk.set_hook(move |call, _| match call == Call::Sync && !has_failed.swap(true, SeqCst) {
        true => Err(io::Error::other("once")),
        false => Ok(()),
    });
    let results =
        [keyspace.insert("in doubt", ""), db.sync(), keyspace.insert("late", ""), db.flush()];
    assert!(results.iter().all(|result| matches!(result, Err(Error::NeedsReopen(_)))));
    assert_eq!(keys_of(&keyspace), ["buffered"]);
    assert!(db.close().is_err());

    // The page cache still has both writes, and calls them clean. Recovery must write them again.
    let (_db, keyspace) = open_roomy(&disk);
    assert_eq!(keys_of(&keyspace), ["buffered", "in doubt"]);
    assert_eq!(keys_of(&open_roomy(&disk.after_power_cut(0)).1), ["buffered", "in doubt"]);
}

#[test]
fn a_write_is_not_seen_during_its_sync_and_readers_do_not_wait_for_it() {
    let disk = MemoryFs::default();
    let (_db, keyspace) = open_roomy(&disk);
    keyspace.insert("key", "old").unwrap();
    let meeting = Arc::new(Barrier::new(2));
    let in_sync = meeting.clone();
    disk.set_hook(move |call, path| {
        if call == Call::Sync && has_extension(path, "wal") {
            in_sync.wait();
            in_sync.wait();
        }
        Ok(())
    });
    let seen = std::thread::scope(|scope| {
        scope.spawn(|| keyspace.insert("key", "new").unwrap());
        meeting.wait();
        let seen = keyspace.get("key");
        disk.clear_hook();
        meeting.wait();
        seen
    });
    assert_eq!([seen.unwrap().unwrap(), keyspace.get("key").unwrap().unwrap()], ["old", "new"]);
}

/// Only one sync hears of a failed write, and for a large table that may be an early one.
#[test]
fn a_failed_early_sync_fails_the_table() {
    let disk = MemoryFs::default();
    let db = Db::builder("/store").file_system(disk.clone()).open().unwrap();
    let (keyspace, syncs) = (db.keyspace("k").unwrap(), Arc::new(AtomicU64::new(0)));
    let counted = syncs.clone();
    disk.set_hook(move |call, path| {
        let is_first =
            call == Call::Sync && has_extension(path, "sst") && counted.fetch_add(1, SeqCst) == 0;
        if is_first { Err(io::Error::other("once")) } else { Ok(()) }
    });
    let load = || keyspace.ingest((0..12_u8).map(|key| ([key], vec![key; 1 << 20])));
    assert!(load().unwrap_err().to_string().contains("once"));
    assert!(keyspace.is_empty().unwrap());
    syncs.store(1, SeqCst);
    load().unwrap();
    assert_eq!(syncs.load(SeqCst), 3, "one early sync, and one at the end");
}
