//! Readers, writers, conditional writes and snapshots all at once, beside flushes, compactions and
//! reshards, act as if each call took effect at one instant between its start and its end.
//!
//! Each writer sets all of its keys to its next number in one commit. With them it stores the least
//! number that every writer was known to have reached when it began. That makes each read
//! checkable by itself: it must show whole commits, none from the future, none older than any that
//! had been acknowledged or read before, and with each commit all that came before it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{Db, Durability, Keyspace, KeyspaceOptions, Snapshot, Value};

use crate::support::{builder, effort};

/// One syncs, one does not, one loads tables, and the last stands for two threads that swap.
const WRITERS: usize = 4;
const SYNCING: usize = 0;
const LOADING: usize = 2;
const SWAPPING: usize = 3;
const KEYS_EACH: [usize; WRITERS] = [4, 4, 4, 1];

/// For each writer, a number that it has reached.
type Numbers = [u64; WRITERS];

fn key(writer: usize, at: usize) -> [u8; 2] {
    [writer as u8, at as u8]
}

fn encode(numbers: Numbers) -> Vec<u8> {
    numbers.map(u64::to_le_bytes).concat()
}

fn decode(value: Option<&Value>) -> Numbers {
    let word = |at: usize| value.map_or(0, |value| u64::from_le_bytes(value.as_chunks().0[at]));
    std::array::from_fn(word)
}

fn all_keys() -> Vec<[u8; 2]> {
    (0..WRITERS).flat_map(|writer| (0..KEYS_EACH[writer]).map(move |at| key(writer, at))).collect()
}

/// The values of [`all_keys`] that a scan shows.
fn by_key(scan: impl Iterator<Item = skipstone::Result<(Value, Value)>>) -> Vec<Option<Value>> {
    let found: std::collections::BTreeMap<_, _> = scan.map(Result::unwrap).collect();
    all_keys().iter().map(|key| found.get(&key[..]).cloned()).collect()
}

struct Race {
    disk: MemoryFs,
    db: Db,
    main: Keyspace,
    /// Holds a copy of each batch's first key.
    side: Keyspace,
    started: [AtomicU64; WRITERS],
    /// What has been acknowledged or read, and so may never be missed again.
    known: [AtomicU64; WRITERS],
    is_over: AtomicBool,
}

impl Race {
    fn known(&self) -> Numbers {
        self.known.each_ref().map(|number| number.load(SeqCst))
    }

    /// Repeats `act` until it or another thread's returns false or panics, and counts the turns.
    fn repeat(&self, mut act: impl FnMut() -> bool) -> u64 {
        struct EndsRace<'a>(&'a AtomicBool);
        impl Drop for EndsRace<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let _ends = EndsRace(&self.is_over);
        (0..).take_while(|_| !self.is_over.load(SeqCst) && act()).count() as u64
    }

    /// The last of a writer's keys is there only at even numbers, so deletes are checked too.
    fn write(&self, writer: usize) {
        let (mut numbers, number) = (self.known(), self.started[writer].fetch_add(1, SeqCst) + 1);
        numbers[writer] = number;
        let pairs = (0..KEYS_EACH[writer]).map(|at| (key(writer, at), encode(numbers)));
        if writer == LOADING {
            self.main.ingest(pairs).unwrap();
        } else {
            let (mut batch, last) = (self.db.batch(), key(writer, KEYS_EACH[writer] - 1));
            pairs.for_each(|(key, value)| batch.insert(&self.main, key, value));
            match number % 4 {
                1 => batch.remove(&self.main, last),
                3 => batch.remove_prefix(&self.main, last),
                _ => {}
            }
            batch.insert(&self.side, key(writer, 0), encode(numbers));
            batch.set_durability([Durability::Synced, Durability::Buffered][writer]);
            batch.commit().unwrap();
        }
        self.known[writer].fetch_max(number, SeqCst);
    }

    /// Tries to add one to the shared number, and returns whether this thread did.
    fn swap(&self) -> bool {
        let (mut numbers, old) = (self.known(), self.main.get(key(SWAPPING, 0)).unwrap());
        let number = decode(old.as_ref())[SWAPPING] + 1;
        numbers[SWAPPING] = number;
        self.started[SWAPPING].fetch_max(number, SeqCst);
        let new = encode(numbers);
        let swapped = self.main.compare_and_swap(key(SWAPPING, 0), old.as_deref(), Some(&new));
        // If it failed, then the other thread's swap must be visible by now.
        self.known[SWAPPING].fetch_max(number, SeqCst);
        swapped.unwrap()
    }

    fn check_number(&self, writer: usize, number: u64, known_before: Numbers) {
        assert!(number >= known_before[writer], "a read went back in time");
        assert!(number <= self.started[writer].load(SeqCst), "a read shows what was never written");
        self.known[writer].fetch_max(number, SeqCst);
    }

    /// Checks one read of [`all_keys`].
    fn check(&self, mut values: &[Option<Value>], known_before: Numbers) {
        let groups = KEYS_EACH.map(|count| values.split_off(..count).unwrap());
        let commits = groups.map(|group| decode(group[0].as_ref()));
        for (writer, group) in groups.iter().enumerate() {
            let (number, (last, others)) = (commits[writer][writer], group.split_last().unwrap());
            let is_last_deleted = writer < LOADING && number % 2 == 1;
            assert!(others.iter().all(|value| *value == group[0]), "half a commit");
            assert_eq!(last, if is_last_deleted { &None } else { &group[0] });
            assert!(commits.iter().all(|later| later[writer] <= number), "commits out of order");
            self.check_number(writer, number, known_before);
        }
    }

    fn read(&self, rng: &mut Rng, snapshots: &mut VecDeque<(Snapshot, Vec<Option<Value>>)>) {
        let known = self.known();
        match rng.u8(..60) {
            0 => self.check_durable(),
            1..20 => {
                let writer = rng.usize(..WRITERS);
                let found = self.main.get(key(writer, 0)).unwrap();
                self.check_number(writer, decode(found.as_ref())[writer], known);
            }
            20..35 => self.check(&self.main.multi_get(&all_keys()).unwrap(), known),
            35..45 => self.check(&by_key(self.main.iter()), known),
            45..55 => self.check(&by_key(self.main.iter().rev()), known),
            _ => {
                let snapshot = self.db.snapshot();
                let values = snapshot.multi_get(&self.main, &all_keys()).unwrap();
                self.check(&values, known);
                assert_eq!(snapshot.get(&self.side, key(SYNCING, 0)).unwrap(), values[0]);
                snapshots.push_back((snapshot, values));
                for (old, values) in &*snapshots {
                    assert_eq!(&by_key(old.iter(&self.main)), values, "a snapshot changed");
                }
                snapshots.drain(..usize::from(snapshots.len() > 3));
            }
        }
    }

    /// A synced write that anyone has seen must survive a power cut.
    fn check_durable(&self) {
        let number = |keyspace: &Keyspace| decode(keyspace.get(key(SYNCING, 0)).unwrap().as_ref());
        let seen = number(&self.main)[SYNCING];
        let db = builder(&self.disk.after_power_cut(seen)).open_read_only().unwrap();
        assert!(number(&db.keyspace("main").unwrap())[SYNCING] >= seen);
    }

    fn maintain(&self, rng: &mut Rng) {
        self.db.flush().unwrap();
        self.main.reshard(rng.usize(1..5)).unwrap();
        self.main.compact().unwrap();
    }
}

#[test]
fn every_read_fits_one_order_of_the_commits() {
    let disk = MemoryFs::default();
    let db = builder(&disk).memory_budget(64 << 10).open().unwrap();
    let [main, side] = ["main", "side"].map(|name| db.keyspace(name).unwrap());
    let (started, known, is_over) = Default::default();
    let race = &Race { disk, db, main, side, started, known, is_over };
    let (reads, swaps, rounds) = (&AtomicU64::new(0), &AtomicU64::new(0), &AtomicU64::new(0));
    // The race goes on until everyone has had a share, however the threads are scheduled.
    let least = effort(30, 600);
    let goes_on = &|| {
        // A sleeper wakes by interrupting another thread, wherever that one is.
        std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..100)));
        rounds.load(SeqCst) < least
            || reads.load(SeqCst) < 500 * least
            || race.known().iter().any(|&number| number < 3 * least)
    };
    std::thread::scope(|scope| {
        for writer in 0..SWAPPING {
            scope.spawn(move || race.repeat(|| (race.write(writer), goes_on()).1));
        }
        for seed in 0..2 {
            let (mut rng, mut snapshots) = (Rng::with_seed(seed), VecDeque::new());
            scope.spawn(move || {
                race.repeat(|| {
                    (0..10).for_each(|_| race.read(&mut rng, &mut snapshots));
                    reads.fetch_add(10, SeqCst);
                    goes_on()
                })
            });
            scope.spawn(|| {
                race.repeat(|| (swaps.fetch_add(race.swap().into(), SeqCst), goes_on()).1)
            });
        }
        let mut rng = Rng::with_seed(2);
        race.repeat(|| {
            race.maintain(&mut rng);
            rounds.fetch_add(1, SeqCst);
            goes_on()
        });
    });
    race.check(&by_key(race.main.iter()), race.known());
    assert_eq!(swaps.load(SeqCst), race.known()[SWAPPING], "each number was won exactly once");
    let commits: u64 = race.known().iter().sum();
    println!("{reads:?} reads beside {commits} commits and {rounds:?} reshards");
}

#[test]
fn closing_under_load_keeps_every_acknowledged_write_and_hangs_nobody() {
    for round in 0..effort(20, 300) {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        let (keyspace, acknowledged) = (db.keyspace("k").unwrap(), AtomicU64::new(0));
        let write = |number: u64| keyspace.insert(number.to_le_bytes(), [7; 200]);
        let calls: [&(dyn Fn(u64) -> skipstone::Result<()> + Sync); 4] = [
            &|number| write(number).map(|()| acknowledged.store(number + 1, SeqCst)),
            &|number| keyspace.reshard(number as usize % 3 + 1).map(drop),
            &|_| keyspace.compact(),
            &|_| keyspace.ingest([("loaded", "")]),
        ];
        std::thread::scope(|scope| {
            let threads = calls.map(|call| scope.spawn(move || (0..).find_map(|n| call(n).err())));
            while acknowledged.load(SeqCst) < round % 20 && !threads[0].is_finished() {
                std::thread::yield_now();
            }
            db.close().unwrap();
            for error in threads.map(|thread| thread.join().unwrap()) {
                assert!(matches!(error, Some(skipstone::Error::Closed)), "{error:?}");
            }
        });
        let keyspace = builder(&disk.after_power_cut(round)).open().unwrap().keyspace("k").unwrap();
        let keys: Vec<_> = (0..acknowledged.into_inner()).map(u64::to_le_bytes).collect();
        assert!(!keyspace.multi_contains(&keys).unwrap().contains(&false));
    }
}

#[test]
fn keys_that_expire_together_are_seen_together_by_one_call() {
    struct Ticking(AtomicU64);
    impl skipstone::Clock for Ticking {
        fn now_ms(&self) -> u64 {
            self.0.fetch_add(1, SeqCst)
        }
    }
    let db = builder(&MemoryFs::default()).clock(Ticking(0.into())).open().unwrap();
    let options = KeyspaceOptions::default().default_ttl(std::time::Duration::from_millis(100));
    let (keyspace, keys) = (db.keyspace_with("k", options).unwrap(), ["a", "b", "c"].repeat(99));
    keyspace.multi_insert_if_absent(&[("a", ""), ("b", ""), ("c", "")]).unwrap();
    let answers: Vec<_> = (0..100).map(|_| keyspace.multi_contains(&keys).unwrap()).collect();
    assert!(answers.iter().all(|found| found.iter().all(|&each| each == found[0])));
    assert!(answers[0][0] && !answers[99][0]);
}
