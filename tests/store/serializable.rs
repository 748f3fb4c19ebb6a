//! For concurrent transactions there is a serial order that gives the same reads and the same result.
//!
//! The checker searches for that order. To show that it can fail, the same histories are also run with
//! some reads hidden from the transaction, which is what a weaker isolation level amounts to.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{Db, Error, Keyspace, Readable, Snapshot, Transaction};

use crate::support::builder;

const KEYS: u8 = 6;
const CLIENTS: usize = 3;
const TRANSACTIONS_EACH: usize = 5;

type State = BTreeMap<u8, u64>;

/// A step of a transaction, with what it saw.
enum Step {
    Read(Range<u8>, State),
    Write(u8, Option<u64>),
}

/// The reads that go to a plain snapshot, and so are not checked at the commit.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Hidden {
    None,
    /// Lookups of the key that is then written, which allows lost updates.
    UpdatedKey,
    /// Lookups of other keys, which allows write skew.
    OtherKeys,
    /// Scans, which allows phantoms.
    Scans,
}

fn pair(key: &[u8], value: &[u8]) -> (u8, u64) {
    (key[0], u64::from_le_bytes(value.try_into().unwrap()))
}

fn get(from: &impl Readable, keyspace: &Keyspace, key: u8) -> Step {
    Step::Read(
        key..key + 1,
        from.get_with(keyspace, [key], |value| pair(&[key], value)).unwrap().into_iter().collect(),
    )
}

fn scan(from: &impl Readable, keyspace: &Keyspace, keys: Range<u8>) -> Step {
    let entries = from.range(keyspace, [keys.start]..[keys.end]).map(Result::unwrap);
    Step::Read(keys, entries.map(|(key, value)| pair(&key, &value)).collect())
}

/// Reads a key, another key and a range, and writes the first key, with a value that no other write has.
fn begin(db: &Db, rng: &mut Rng, hidden: Hidden) -> (Transaction, Vec<Step>) {
    let (keyspace, mut tx) = (&db.keyspace("k").unwrap(), db.transaction());
    let plain: Snapshot = db.snapshot();
    let (key, low) = (rng.u8(..KEYS), rng.u8(..KEYS));
    let (other, range) = ((key + rng.u8(1..KEYS)) % KEYS, low..low + 2);
    let mut steps = vec![if hidden == Hidden::UpdatedKey {
        get(&plain, keyspace, key)
    } else {
        get(&tx, keyspace, key)
    }];
    match rng.u8(..3) {
        0 if hidden == Hidden::OtherKeys => steps.push(get(&plain, keyspace, other)),
        0 => steps.push(get(&tx, keyspace, other)),
        1 if hidden == Hidden::Scans => steps.push(scan(&plain, keyspace, range)),
        1 => steps.push(scan(&tx, keyspace, range)),
        _ => {}
    }
    let value = (rng.u8(..4) > 0).then(|| rng.u64(..));
    match value {
        Some(value) => tx.insert(keyspace, [key], value.to_le_bytes()),
        None => tx.remove(keyspace, [key]),
    }
    steps.push(Step::Write(key, value));
    (tx, steps)
}

fn commit((tx, steps): (Transaction, Vec<Step>)) -> Option<Vec<Step>> {
    match tx.commit() {
        Err(Error::Conflict(_)) => None,
        committed => committed.map(|()| Some(steps)).unwrap(),
    }
}

/// Whether the clients' transactions, each client's in its own order, can be run one at a time so that
/// every read sees what it saw, and the store ends as it did.
fn has_serial_order(clients: &[Vec<Vec<Step>>], db: &Db) -> bool {
    let Step::Read(_, end) = scan(&db.snapshot(), &db.keyspace("k").unwrap(), 0..KEYS) else {
        unreachable!()
    };
    let (mut to_try, mut tried) = (vec![([0; CLIENTS], State::new())], HashSet::new());
    while let Some((done, state)) = to_try.pop() {
        if done.iter().zip(clients).all(|(&done, all)| done == all.len()) && state == end {
            return true;
        }
        for (client, transactions) in clients.iter().enumerate() {
            let Some(steps) = transactions.get(done[client]) else { continue };
            let (mut done, mut state) = (done, state.clone());
            done[client] += 1;
            let fits = steps.iter().all(|step| match step {
                Step::Read(keys, seen) => state.range(keys.clone()).eq(seen),
                Step::Write(key, value) => {
                    state.remove(key);
                    state.extend(value.map(|value| (*key, value)));
                    true
                }
            });
            if fits && tried.insert((done, state.clone())) {
                to_try.push((done, state));
            }
        }
    }
    false
}

fn small_store() -> Db {
    let db = builder(&MemoryFs::default()).memtable_bytes(1 << 10).open().unwrap();
    db.keyspace("k").unwrap();
    db
}

/// Interleaves the clients' beginnings and commits, and flushes, as the seed says.
fn is_interleaving_serializable(seed: u64, hidden: Hidden) -> bool {
    let (db, mut rng) = (small_store(), Rng::with_seed(seed));
    let (mut open, mut committed): ([Option<_>; CLIENTS], [Vec<_>; CLIENTS]) = Default::default();
    for _ in 0..3 * CLIENTS * TRANSACTIONS_EACH {
        let client = rng.usize(..CLIENTS);
        match open[client].take() {
            Some(transaction) => committed[client].extend(commit(transaction)),
            None => open[client] = Some(begin(&db, &mut rng, hidden)),
        }
        if rng.u8(..12) == 0 {
            db.flush().unwrap();
        }
    }
    has_serial_order(&committed, &db)
}

#[test]
fn seeded_interleavings_have_a_serial_order() {
    (0..200)
        .for_each(|seed| assert!(is_interleaving_serializable(seed, Hidden::None), "seed {seed}"));
}

#[test]
fn the_histories_of_real_threads_have_a_serial_order() {
    for seed in 0..50 {
        let db = &small_store();
        let run = |client: u64| {
            let mut rng = Rng::with_seed(1000 * seed + client);
            let attempt = |_| {
                let transaction = begin(db, &mut rng, Hidden::None);
                std::thread::yield_now();
                commit(transaction)
            };
            (0..4 * TRANSACTIONS_EACH).filter_map(attempt).collect::<Vec<_>>()
        };
        let clients = std::thread::scope(|scope| {
            [0, 1, 2].map(|client| scope.spawn(move || run(client))).map(|it| it.join().unwrap())
        });
        assert!(has_serial_order(&clients, db), "seed {seed}");
    }
}

#[test]
fn the_checker_catches_lost_updates_write_skew_and_phantoms() {
    for hidden in [Hidden::UpdatedKey, Hidden::OtherKeys, Hidden::Scans] {
        assert!((0..200).any(|seed| !is_interleaving_serializable(seed, hidden)), "{hidden:?}");
    }
}
