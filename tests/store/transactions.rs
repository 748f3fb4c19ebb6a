//! What fails a transaction and what does not, and the calls that came with them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Error, Keyspace, KeyspaceOptions, ManualClock, ReadMode, Result, Transaction};

use crate::support::{builder, count_table_calls, fill, key, keys, open};

type Read = fn(&Transaction, &Keyspace);
type Change = fn(&Db, &Keyspace) -> Result<()>;

/// Whether a transaction that does `read` on the keys `b`, `d` and `f` survives `change`, and then
/// each step of the upkeep that moves the change out of the memtable.
fn survives(read: Read, change: Change) -> bool {
    let upkeep: [fn(&Keyspace) -> Result<()>; 4] = [
        |_| Ok(()),
        Keyspace::flush,
        Keyspace::compact,
        |it| it.flush().and_then(|()| it.reshard(3).map(drop)),
    ];
    let outcomes = upkeep.map(|upkeep| {
        let db = open();
        let [letters, log] = ["letters", "log"].map(|name| db.keyspace(name).unwrap());
        letters.ingest([("b", ""), ("d", ""), ("f", "")]).unwrap();
        let mut tx = db.transaction();
        read(&tx, &letters);
        tx.insert(&log, "done", "");
        change(&db, &letters).and_then(|()| upkeep(&letters)).unwrap();
        let result = tx.commit();
        assert!(matches!(result, Ok(()) | Err(Error::Conflict(_))), "{result:?}");
        assert_eq!(log.contains_key("done").unwrap(), result.is_ok());
        result.is_ok()
    });
    assert_eq!(outcomes, [outcomes[0]; 4]);
    outcomes[0]
}

#[test]
fn any_kind_of_write_to_what_was_read_is_a_conflict() {
    let reads: [Read; 5] = [
        |tx, it| drop(tx.get(it, "d")),
        |tx, it| drop(tx.multi_contains(it, &["a", "d"])),
        |tx, it| assert_eq!(tx.range(it, "c".."e").count(), 1),
        |tx, it| assert_eq!(tx.iter(it).rev().take(2).count(), 2),
        |tx, it| drop(tx.len(it)),
    ];
    let changes: [Change; 8] = [
        |_, it| it.insert("d", "new"),
        |_, it| it.remove("d"),
        |_, it| it.update("d", |_| None).map(drop),
        |_, it| it.remove_range("d".."da"),
        |_, it| it.ingest([("d", "")]),
        |_, it| it.ingestion()?.commit_replacing(),
        |_, it| {
            it.export_slots(0..=16383, "/parcel").and_then(|_| it.drop_slots("/parcel")).map(drop)
        },
        |db, it| {
            db.transact(|tx| {
                tx.remove(it, "d");
                Ok(())
            })
        },
    ];
    for (read, change) in reads.into_iter().flat_map(|read| changes.map(|change| (read, change))) {
        assert!(!survives(read, change));
    }
}

#[test]
fn a_key_that_appears_where_none_was_found_is_a_conflict() {
    let reads: [Read; 4] = [
        |tx, it| drop(tx.contains_key(it, "c")),
        |tx, it| assert_eq!(tx.prefix(it, "c").count(), 0),
        |tx, it| drop(tx.range(it, "ba"..).next()),
        |tx, it| drop(tx.range(it, .."d").next_back()),
    ];
    for read in reads {
        assert!(!survives(read, |_, it| it.insert("c", "")));
        assert!(!survives(read, |_, it| it.ingest([("c", "")])));
    }
}

#[test]
fn so_is_an_import_and_the_removal_of_a_key_that_can_no_longer_be_written() {
    let import: Change = |db, it| {
        let source = db.keyspace("source")?;
        source.insert("c", "")?;
        let slot = skipstone::shard::slot(b"c");
        source.export_slots(slot..=slot, "/parcel")?;
        it.import_slots("/parcel").map(drop)
    };
    assert!(!survives(|tx, it| drop(tx.get(it, "c")), import));
    let change_length: Change = |db, it| {
        ["b", "d", "f"].into_iter().try_for_each(|key| it.remove(key))?;
        db.keyspace_with("letters", KeyspaceOptions::default().key_length(8)).map(drop)
    };
    assert!(!survives(|tx, it| drop(tx.get(it, "d")), change_length));
}

#[test]
fn taking_the_first_key_again_and_again_passes_each_delete_once() {
    for is_from_the_back in [false, true] {
        let disk = MemoryFs::default();
        let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
        let queue = db.keyspace("queue").unwrap();
        queue.ingest((0..500u32).map(|n| (n.to_be_bytes(), [0; 1000]))).unwrap();
        let (mut tx, reads) = (db.transaction(), count_table_calls(&disk, Call::Read));
        let mut taken = Vec::new();
        let first = |tx: &Transaction| match is_from_the_back {
            true => tx.iter(&queue).next_back(),
            false => tx.iter(&queue).next(),
        };
        while let Some(entry) = first(&tx) {
            let key = entry.unwrap().0;
            tx.remove(&queue, &key);
            taken.push(u32::from_be_bytes(key[..].try_into().unwrap()));
            // One that is put back among the deleted ones is found again.
            if taken.len() == 300 {
                tx.insert(&queue, taken[100].to_be_bytes(), "");
            }
        }
        assert_eq!((taken.len(), taken[300], tx.len(&queue).unwrap()), (501, taken[100], 0));
        assert!(reads() < 4 * 500, "{} reads", reads());
    }
}

#[test]
fn writes_beside_what_was_read_are_not() {
    let reads: [Read; 4] = [
        |tx, it| drop(tx.get(it, "d")),
        |tx, it| assert_eq!(tx.range(it, "c"..).next().unwrap().unwrap().0, "d"),
        |tx, it| assert_eq!(tx.range(it, ..="d").next_back().unwrap().unwrap().0, "d"),
        |tx, it| {
            let mut scan = tx.iter(it);
            scan.seek("c");
            assert_eq!(scan.next().unwrap().unwrap().0, "d");
        },
    ];
    let changes: [Change; 5] = [
        |_, _| Ok(()),
        |_, it| it.insert("d\0", "").and_then(|()| it.remove("b")),
        |_, it| it.remove_range("d\0"..).and_then(|()| it.remove_range(.."c")),
        |_, it| it.ingest([("a", ""), ("e", "")]),
        |db, _| db.keyspace("other")?.insert("d", ""),
    ];
    for (read, change) in reads.into_iter().flat_map(|read| changes.map(|change| (read, change))) {
        assert!(survives(read, change));
    }
}

#[test]
fn a_transaction_that_only_reads_or_only_writes_never_fails() {
    let db = open();
    let keyspace = db.keyspace("k").unwrap();
    let (reading, mut writing) = (db.transaction(), db.transaction());
    assert!(reading.is_empty(&keyspace).unwrap());
    writing.insert(&keyspace, "key", "mine");
    assert_eq!(writing.get_with(&keyspace, "key", <[u8]>::len).unwrap(), Some(4));
    keyspace.insert("key", "theirs").unwrap();
    reading.commit().and_then(|()| writing.commit()).unwrap();
    assert_eq!(keyspace.get("key").unwrap().unwrap(), "mine");
}

#[test]
fn a_lease_that_expires_before_the_commit_is_a_conflict() {
    let (clock, minute) = (ManualClock::default(), Duration::from_secs(60));
    let db = builder(&MemoryFs::default()).clock(clock.clone()).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    keyspace.insert_with_ttl("lease", "", minute).unwrap();
    let mut tx = db.transaction();
    clock.advance(minute);
    assert_eq!(tx.ttl(&keyspace, "lease").unwrap(), Some(minute));
    tx.insert(&keyspace, "work", "");
    assert!(matches!(tx.commit(), Err(Error::Conflict(_))));
}

#[test]
fn a_scan_sees_the_writes_that_came_before_it_while_more_are_made() {
    let db = open();
    let (keyspace, mut tx) = (db.keyspace("k").unwrap(), db.transaction());
    keyspace.insert("a", "").unwrap();
    ["b", "c"].iter().for_each(|key| tx.insert(&keyspace, key, ""));
    for entry in tx.iter(&keyspace) {
        tx.remove_prefix(&keyspace, "c");
        tx.insert(&keyspace, [&entry.unwrap().0[..], b"+"].concat(), "");
        assert!(!tx.contains_key(&keyspace, "c").unwrap());
    }
    let left: Vec<_> = tx.iter(&keyspace).map(|entry| entry.unwrap().0).collect();
    assert_eq!(left, ["b", "b+", "c+"]);
}

#[test]
fn transact_finishes_beside_writers_that_beat_it_every_time() {
    let db = open();
    let (keyspace, is_done) = (db.keyspace("k").unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    keyspace
                        .insert("hot", "")
                        .and_then(|()| keyspace.update("hot", |_| None))
                        .unwrap();
                    std::thread::yield_now();
                }
            });
        }
        for round in 0..5u8 {
            let mut tries = 0;
            let slow = |tx: &mut Transaction| {
                tries += 1;
                tx.get(&keyspace, "hot")?;
                std::thread::sleep(Duration::from_millis(10));
                tx.insert(&keyspace, "round", [round]);
                Ok::<_, Error>(round)
            };
            assert_eq!(db.transact(slow).unwrap(), round);
            assert!(tries <= 5);
        }
        is_done.store(true, SeqCst);
    });
    assert_eq!(keyspace.get("round").unwrap().unwrap(), [4]);
}

#[test]
fn transact_passes_on_the_callers_error_and_writes_nothing() {
    let db = open();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().key_length(3)).unwrap();
    let result: std::io::Result<_> = db.transact(|tx| {
        tx.insert(&keyspace, "key", "");
        Ok(tx.get(&keyspace, "too long")?)
    });
    let error = result.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
    assert!(matches!(error.downcast(), Ok(Error::InvalidInput(_))));
    assert!(keyspace.is_empty().unwrap());

    // A body that conflicts with its own plain writes can never commit, and is told so.
    let against_itself = db.transact(|tx| {
        tx.get(&keyspace, "key")?;
        tx.insert(&keyspace, "two", "");
        keyspace.insert("key", "")
    });
    assert!(matches!(against_itself, Err(Error::Conflict(_))));
}

#[test]
fn len_is_exact_and_reads_little_of_the_oldest_run() {
    let disk = MemoryFs::default();
    let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(2)).unwrap();
    keyspace.ingest(keys(0..200_000).into_iter().map(|key| (key, [0; 100]))).unwrap();
    fill(&db, &keyspace, 199_990..203_000);
    let before = db.snapshot();
    keyspace.flush().unwrap();
    [5, 199_995, 202_000, 500_000]
        .into_iter()
        .for_each(|number| keyspace.remove(key(number)).unwrap());
    let reads = count_table_calls(&disk, Call::Read);
    assert_eq!(keyspace.len().unwrap(), 202_997);
    let for_len = reads();
    assert_eq!(keyspace.iter().count(), 202_997);
    assert!(4 * for_len < reads() - for_len, "{for_len} of {}", reads());
    assert_eq!((before.len(&keyspace).unwrap(), keyspace.stats().lookups), (203_000, 0));

    fill(&db, &keyspace, 0..60_000);
    assert_eq!(keyspace.len().unwrap(), 202_998);
}
