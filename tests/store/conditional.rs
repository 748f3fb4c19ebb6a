//! Conditional writes are atomic against all other writers.

use skipstone::fs::MemoryFs;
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
