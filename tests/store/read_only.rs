//! Readers and checkpoints beside a busy writer.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Durability, Error, ReadMode};

use crate::support::{builder, fill, key};

/// Runs `check`, which can ask how many batches are acknowledged, while a writer commits more.
fn beside_a_writer(db: &Db, check: impl FnOnce(&dyn Fn() -> u64) + Send) {
    let (left, right) = (db.keyspace("left").unwrap(), db.keyspace("right").unwrap());
    let (acknowledged, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..20_000).take_while(|_| !is_done.load(SeqCst)) {
                let mut batch = db.batch();
                [&left, &right]
                    .iter()
                    .for_each(|keyspace| batch.insert(keyspace, key(number), [0; 50]));
                batch.commit().unwrap();
                acknowledged.store(number + 1, SeqCst);
            }
        });
        check(&|| acknowledged.load(SeqCst));
        is_done.store(true, SeqCst);
    });
}

fn whole_batches(db: &Db) -> u64 {
    let snapshot = db.snapshot();
    let [left, right] = ["left", "right"]
        .map(|name| snapshot.iter(&db.keyspace(name).unwrap()).map(Result::unwrap).count());
    assert_eq!(left, right);
    left as u64
}

#[test]
fn a_reader_opens_and_catches_up_beside_a_busy_writer() {
    let dir = tempfile::tempdir().unwrap();
    let db =
        Db::builder(&dir).durability(Durability::Buffered).memtable_bytes(8 << 10).open().unwrap();
    beside_a_writer(&db, |acknowledged| {
        let follower = Db::builder(&dir).read_mode(ReadMode::Pread).open_read_only().unwrap();
        let (first, at_first) = (follower.snapshot(), whole_batches(&follower));
        for _ in 0..40 {
            let least = acknowledged();
            follower.catch_up().unwrap();
            assert!(whole_batches(&follower) >= least);
            assert!(whole_batches(&Db::builder(&dir).open_read_only().unwrap()) >= least);
            assert!(skipstone::inspect::verify(&dir).unwrap().problems.is_empty());
        }
        assert_eq!(first.iter(&follower.keyspace("left").unwrap()).count() as u64, at_first);
    });
}

#[test]
fn each_checkpoint_under_load_opens_alone_with_every_earlier_batch() {
    for can_link in [true, false] {
        let disk = MemoryFs::default();
        disk.set_hook(move |call, _| {
            if call == Call::HardLink && !can_link {
                Err(std::io::ErrorKind::CrossesDevices.into())
            } else {
                Ok(())
            }
        });
        let db = builder(&disk).memtable_bytes(8 << 10).open().unwrap();
        beside_a_writer(&db, |acknowledged| {
            for round in 0..10 {
                let (least, path) = (acknowledged(), format!("/copy{round}"));
                let source = if round % 2 == 0 {
                    db.clone()
                } else {
                    builder(&disk).open_read_only().unwrap()
                };
                source.checkpoint(&path).unwrap();
                assert!(
                    matches!(source.checkpoint(&path), Err(Error::InvalidInput(_))),
                    "it overwrites nothing"
                );
                assert!(
                    whole_batches(
                        &Db::builder(&path)
                            .file_system(disk.after_power_cut(round))
                            .open_existing()
                            .unwrap()
                    ) >= least
                );
            }
        });
    }
}

#[test]
fn a_read_only_store_changes_no_file() {
    let disk = MemoryFs::default();
    let db = builder(&disk).memtable_bytes(8 << 10).open().unwrap();
    fill(&db, &db.keyspace("k").unwrap(), 0..1000);
    db.sync().unwrap();

    let crashed = disk.after_power_cut(1);
    crashed.set_hook(|call, path| {
        assert!(
            matches!(call, Call::Open | Call::Map | Call::Read | Call::List),
            "{call:?} of {path:?}"
        );
        Ok(())
    });
    let db = builder(&crashed).open_read_only().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    assert_eq!(keyspace.iter().count(), 1000);
    for refused in [
        keyspace.insert("a", ""),
        keyspace.flush(),
        keyspace.compact(),
        keyspace.ingest([("a", "")]),
        keyspace.reshard(2).map(drop),
    ] {
        assert!(matches!(refused, Err(Error::ReadOnly)));
    }
    assert!(matches!(db.keyspace("other"), Err(Error::NotFound(_))));
    db.close().unwrap();
}
