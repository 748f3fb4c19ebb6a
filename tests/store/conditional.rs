//! Conditional writes are atomic against all other writers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Durability, Keyspace};

use crate::support::{builder, keys};

/// What four threads return, each given its number, on a store that keeps flushing.
fn race<R: Send>(work: impl Fn(&Keyspace, u8) -> R + Sync) -> (Keyspace, Vec<R>) {
    let db = builder(&MemoryFs::default())
        .durability(Durability::Synced)
        .memtable_bytes(8 << 10)
        .open()
        .unwrap();
    let (keyspace, work) = (&db.keyspace("k").unwrap(), &work);
    let results = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|number| scope.spawn(move || work(keyspace, number)));
        threads.map(|thread| thread.join().unwrap()).into()
    });
    (keyspace.clone(), results)
}

#[test]
fn each_key_has_one_winner_and_everyone_learns_its_value() {
    let keys = keys(0..3000);
    let (keyspace, seen) = race(|keyspace, me| {
        let offer = |some: &[[u8; 16]]| {
            keyspace.multi_insert_if_absent(some.iter().map(|key| (key, [me]))).unwrap()
        };
        keys.chunks(7 + usize::from(me)).flat_map(offer).collect::<Vec<_>>()
    });
    for (at, key) in keys.iter().enumerate() {
        let stored = keyspace.get(key).unwrap().unwrap();
        for (me, seen) in (0..).zip(&seen) {
            assert_eq!(seen[at].as_ref(), (stored != [me]).then_some(&stored));
        }
    }
}

#[test]
fn compare_and_swap_loses_no_increment() {
    let (keyspace, _) = race(|keyspace, _| {
        let increment = || {
            let old = keyspace.get("count").unwrap();
            let new =
                old.as_ref().map_or(0, |old| u32::from_le_bytes(old[..].try_into().unwrap())) + 1;
            keyspace.compare_and_swap("count", old.as_deref(), Some(&new.to_le_bytes())).unwrap()
        };
        std::iter::repeat_with(increment).filter(|&swapped| swapped).take(500).count()
    });
    assert_eq!(keyspace.get("count").unwrap().unwrap(), 2000u32.to_le_bytes());
}

fn add(amount: u32) -> impl Fn(Option<&[u8]>) -> Option<Vec<u8>> {
    move |old| {
        Some(
            (old.map_or(0, |old| u32::from_le_bytes(old.try_into().unwrap())) + amount)
                .to_le_bytes()
                .into(),
        )
    }
}

#[test]
fn update_loses_no_increment_beside_swaps_and_batches_of_other_keys() {
    let (keyspace, _) = race(|keyspace, me| {
        for _ in 0..500 {
            let swap = || {
                let old = keyspace.get("count").unwrap();
                keyspace
                    .compare_and_swap("count", old.as_deref(), add(1)(old.as_deref()).as_deref())
                    .unwrap()
            };
            match me {
                0 => while !swap() {},
                _ => drop(keyspace.update("count", add(1)).unwrap()),
            }
            keyspace.update([me], add(2)).unwrap();
        }
    });
    assert_eq!(keyspace.get("count").unwrap().unwrap(), 2000u32.to_le_bytes());
    assert_eq!(keyspace.get([3]).unwrap().unwrap(), 1000u32.to_le_bytes());
}

#[test]
fn an_update_holds_up_only_the_writes_to_its_key_and_may_call_the_store() {
    let keyspace = crate::support::open().keyspace("k").unwrap();
    let overwrites: [fn(&Keyspace) -> skipstone::Result<()>; 3] = [
        |it| it.insert("key", "later"),
        |it| it.ingest([("key", "later")]),
        |it| it.remove_prefix("k"),
    ];
    for overwrite in overwrites {
        std::thread::scope(|scope| {
            let change = |_: Option<&[u8]>| {
                scope
                    .spawn(|| {
                        keyspace
                            .insert("other", "")
                            .and_then(|()| keyspace.update("another", add(1)))
                    })
                    .join()
                    .unwrap()
                    .unwrap();
                let held_up = scope.spawn(|| overwrite(&keyspace).unwrap());
                keyspace
                    .insert("inside", "")
                    .and_then(|()| keyspace.update("nested", add(1)))
                    .unwrap();
                std::thread::sleep(Duration::from_millis(20));
                assert!(!held_up.is_finished());
                Some(b"updated".into())
            };
            assert_eq!(keyspace.update("key", change).unwrap().unwrap(), "updated");
        });
        assert!(keyspace.get("key").unwrap().is_none_or(|value| value == "later"));
    }
}

#[test]
fn a_panic_in_an_update_changes_nothing_and_none_removes() {
    let keyspace = crate::support::open().keyspace("k").unwrap();
    keyspace.insert_with_ttl("key", "old", Duration::from_secs(1 << 20)).unwrap();
    let panics =
        std::thread::scope(|scope| scope.spawn(|| keyspace.update("key", |_| panic!())).join());
    assert!(panics.is_err());
    assert_eq!(
        keyspace.update("key", |old| Some([old?, b"er"].concat())).unwrap().unwrap(),
        "older"
    );
    assert!(keyspace.ttl("key").unwrap().is_some());
    assert_eq!(
        (keyspace.update("key", |_| None).unwrap(), keyspace.get("key").unwrap()),
        (None, None)
    );
}

#[test]
fn updates_of_one_synced_key_share_their_syncs() {
    let (disk, syncs) = (MemoryFs::default(), Arc::new(AtomicUsize::new(0)));
    let keyspace =
        builder(&disk).durability(Durability::Synced).open().unwrap().keyspace("k").unwrap();
    let counted = syncs.clone();
    disk.set_hook(move |call, _| {
        if call == Call::Sync {
            counted.fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    });
    std::thread::scope(|scope| {
        (0..8).for_each(|_| {
            _ = scope.spawn(|| (0..25).for_each(|_| _ = keyspace.update("count", add(1)).unwrap()))
        });
    });
    assert_eq!(keyspace.get("count").unwrap().unwrap(), 200u32.to_le_bytes());
    assert!(syncs.load(SeqCst) < 150, "{syncs:?}");
}
