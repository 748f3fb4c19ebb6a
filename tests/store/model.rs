//! Random operations give the same answers as a `BTreeMap`, under every configuration.
//!
//! `SKIPSTONE_SEEDS=n` runs n seeds of each instead of one.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{
    Builder, Clock, Compression, Db, FilterPolicy, Iter, Keyspace, KeyspaceOptions, ManualClock,
    PrefixRule, ReadMode, Routing, Snapshot,
};

use crate::support::{builder, entries, policies};

const STEPS: usize = 2500;
const NAMES: [&str; 2] = ["main", "side"];

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;
type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);
/// Values with their expiry times.
type Map = BTreeMap<Vec<u8>, (Vec<u8>, u64)>;

#[derive(Clone, Default)]
struct Model {
    maps: [Map; 2],
    now_ms: u64,
}

impl Model {
    fn get(&self, space: usize, key: &[u8]) -> Option<Vec<u8>> {
        self.maps[space].get(key).filter(|held| held.1 > self.now_ms).map(|held| held.0.clone())
    }

    fn scan(&self, space: usize, wanted: impl Fn(&Vec<u8>) -> bool) -> Pairs {
        let live =
            self.maps[space].iter().filter(|(key, held)| held.1 > self.now_ms && wanted(key));
        live.map(|(key, held)| (key.clone(), held.0.clone())).collect()
    }

    fn put(&mut self, space: usize, key: Vec<u8>, value: Vec<u8>) {
        self.maps[space].insert(key, (value, u64::MAX));
    }
}

fn contains(bounds: &Bounds, key: &Vec<u8>) -> bool {
    std::ops::RangeBounds::contains(bounds, key)
}

struct Run {
    rng: Rng,
    disk: MemoryFs,
    clock: ManualClock,
    db: Db,
    spaces: [Keyspace; 2],
    model: Model,
    snapshots: Vec<(Snapshot, Model)>,
    open_scans: Vec<(Iter, Pairs)>,
    /// Whether keys must be decimal IDs, and whether the policy and routing may change.
    uses_ids: bool,
    varies: bool,
    folders: usize,
}

impl Run {
    fn builder(disk: &MemoryFs, clock: &ManualClock, rng: &mut Rng) -> Builder {
        let mode = if rng.bool() { ReadMode::Mmap } else { ReadMode::Pread };
        // The small budget leaves some filters and indexes in their files.
        let budget = if rng.bool() { 16 << 10 } else { 1 << 20 };
        builder(disk)
            .clock(clock.clone())
            .read_mode(mode)
            .max_open_files(4)
            .memory_budget(budget)
            .memtable_bytes(4 << 10)
    }

    fn new(seed: u64, policy: FilterPolicy, routing: &Routing, varies: bool) -> Self {
        let (mut rng, disk, clock) =
            (Rng::with_seed(seed), MemoryFs::default(), ManualClock::default());
        let db = Self::builder(&disk, &clock, &mut rng).open().unwrap();
        let options = KeyspaceOptions::default().filter(policy).routing(routing.clone());
        let spaces = NAMES.map(|name| db.keyspace_with(name, options.clone()).unwrap());
        let (uses_ids, model) = (!routing.takes_any_key(), Model::default());
        Self {
            rng,
            disk,
            clock,
            db,
            spaces,
            model,
            snapshots: vec![],
            open_scans: vec![],
            uses_ids,
            varies,
            folders: 0,
        }
    }

    fn key(&mut self) -> Vec<u8> {
        let rng = &mut self.rng;
        let number = if rng.bool() { rng.u32(..10) } else { rng.u32(..300) };
        match rng.u8(..4) {
            _ if self.uses_ids => (number * 7).to_string().into(),
            0 => (0..rng.usize(..4)).map(|_| [0, b'k', 0xff][rng.usize(..3)]).collect(),
            1 => format!("{{t{}}}:{number}", number % 5).into(),
            2 => format!("a/long/shared/prefix/{number}").into(),
            _ => format!("k{}:{number}", number % 7).into(),
        }
    }

    fn pair(&mut self) -> (Vec<u8>, Vec<u8>) {
        let len = if self.rng.u8(..50) == 0 { 5000 } else { self.rng.usize(..40) };
        (self.key(), vec![self.rng.u8(..); len])
    }

    fn pairs(&mut self, most: usize) -> Pairs {
        (0..self.rng.usize(..most)).map(|_| self.pair()).collect()
    }

    fn bounds(&mut self) -> Bounds {
        let mut bound = || match (self.rng.u8(..9), self.key()) {
            (0, _) => Bound::Unbounded,
            (1..5, key) => Bound::Included(key),
            (_, key) => Bound::Excluded(key),
        };
        (bound(), bound())
    }

    fn prefix(&mut self) -> Vec<u8> {
        let key = self.key();
        key[..self.rng.usize(key.len() / 2..=key.len())].to_vec()
    }

    fn step(&mut self) {
        let space = usize::from(self.rng.u8(..4) == 0);
        match self.rng.u16(..1000) {
            0..480 => self.write(space),
            480..560 => self.write_batch(),
            560..620 => self.write_conditionally(space),
            620..900 => self.read(space),
            900..940 => self.take_or_drop_views(space),
            940..960 => {
                self.clock.advance(Duration::from_millis(self.rng.u64(..30)));
                self.model.now_ms = self.clock.now_ms();
            }
            _ => self.maintain(space),
        }
    }

    fn write(&mut self, space: usize) {
        let (keyspace, (key, value)) = (self.spaces[space].clone(), self.pair());
        match self.rng.u16(..500) {
            0 => {
                keyspace.clear().unwrap();
                self.model.maps[space].clear();
            }
            1..5 => {
                let bounds = self.bounds();
                keyspace.remove_range(bounds.clone()).unwrap();
                self.model.maps[space].retain(|key, _| !contains(&bounds, key));
            }
            5..15 => {
                let prefix = self.prefix();
                keyspace.remove_prefix(&prefix).unwrap();
                self.model.maps[space].retain(|key, _| !key.starts_with(&prefix));
            }
            15..100 => {
                keyspace.remove(&key).unwrap();
                self.model.maps[space].remove(&key);
            }
            100..170 => {
                let ttl_ms = self.rng.u64(..100);
                keyspace.insert_with_ttl(&key, &value, Duration::from_millis(ttl_ms)).unwrap();
                self.model.maps[space].insert(key, (value, self.model.now_ms + ttl_ms));
            }
            _ => {
                keyspace.insert(&key, &value).unwrap();
                self.model.put(space, key, value);
            }
        }
    }

    fn write_batch(&mut self) {
        let mut batch = self.db.batch();
        for (key, value) in self.pairs(30) {
            let space = self.rng.usize(..2);
            match self.rng.u8(..100) {
                0 => {
                    batch.remove_prefix(&self.spaces[space], &key);
                    self.model.maps[space].retain(|held, _| !held.starts_with(&key));
                }
                1..20 => {
                    batch.remove(&self.spaces[space], &key);
                    self.model.maps[space].remove(&key);
                }
                _ => {
                    batch.insert(&self.spaces[space], &key, &value);
                    self.model.put(space, key, value);
                }
            }
        }
        batch.commit().unwrap();
    }

    fn write_conditionally(&mut self, space: usize) {
        let (keyspace, pairs) = (self.spaces[space].clone(), self.pairs(20));
        for ((key, value), found) in
            pairs.iter().zip(keyspace.multi_insert_if_absent(pairs.clone()).unwrap())
        {
            assert_eq!(found.map(Vec::from), self.model.get(space, key));
            if self.model.get(space, key).is_none() {
                self.model.put(space, key.clone(), value.clone());
            }
        }
        let (key, value) = self.pair();
        let held = self.model.get(space, &key);
        let expected = [held.clone(), None, Some(value.clone())][self.rng.usize(..3)].clone();
        let new = self.rng.bool().then_some(value);
        assert_eq!(
            keyspace.compare_and_swap(&key, expected.as_deref(), new.as_deref()).unwrap(),
            held == expected
        );
        match new {
            Some(value) if held == expected => self.model.put(space, key, value),
            None if held == expected => drop(self.model.maps[space].remove(&key)),
            _ => {}
        }
    }

    fn read(&mut self, space: usize) {
        let keys: Vec<_> = (0..self.rng.usize(1..80)).map(|_| self.key()).collect();
        let (bounds, prefix, keyspace) = (self.bounds(), self.prefix(), &self.spaces[space]);
        let (model, one, many, flags, range, prefixed) =
            match self.snapshots.get(self.rng.usize(..6)) {
                Some((at, model)) => (
                    model,
                    at.get(keyspace, &keys[0]),
                    at.multi_get(keyspace, &keys),
                    at.multi_contains(keyspace, &keys),
                    at.range(keyspace, bounds.clone()),
                    at.prefix(keyspace, &prefix),
                ),
                None => (
                    &self.model,
                    keyspace.get(&keys[0]),
                    keyspace.multi_get(&keys),
                    keyspace.multi_contains(&keys),
                    keyspace.range(bounds.clone()),
                    keyspace.prefix(&prefix),
                ),
            };
        let expected: Vec<_> = keys.iter().map(|key| model.get(space, key)).collect();
        assert_eq!(one.unwrap().map(Vec::from), expected[0]);
        assert!(
            many.unwrap()
                .into_iter()
                .map(|value| value.map(Vec::from))
                .eq(expected.iter().cloned())
        );
        assert!(flags.unwrap().into_iter().eq(expected.iter().map(Option::is_some)));
        check_scan(range, model.scan(space, |key| contains(&bounds, key)), &mut self.rng);
        check_scan(prefixed, model.scan(space, |key| key.starts_with(&prefix)), &mut self.rng);
        let explained = keyspace.explain(&keys[0]).unwrap().outcome;
        assert_eq!(
            matches!(explained, skipstone::Outcome::Value(_)),
            self.model.get(space, &keys[0]).is_some()
        );
    }

    fn take_or_drop_views(&mut self, space: usize) {
        match self.rng.u8(..4) {
            0 if self.snapshots.len() < 4 => {
                self.snapshots.push((self.db.snapshot(), self.model.clone()))
            }
            1 if !self.snapshots.is_empty() => {
                drop(self.snapshots.remove(self.rng.usize(..self.snapshots.len())))
            }
            2 => {
                self.open_scans.push((self.spaces[space].iter(), self.model.scan(space, |_| true)))
            }
            _ => self.finish_scans(),
        }
    }

    fn finish_scans(&mut self) {
        for (scan, expected) in self.open_scans.drain(..) {
            check_scan(scan, expected, &mut self.rng);
        }
    }

    fn maintain(&mut self, space: usize) {
        let keyspace = self.spaces[space].clone();
        self.folders += 1;
        let folder = format!("/folder{}", self.folders);
        match self.rng.u8(..20) {
            0..4 => keyspace.flush().unwrap(),
            4..6 => keyspace.compact().unwrap(),
            6..8 => self.db.wait_until_idle().unwrap(),
            8..10 => self.reopen(),
            10..13 => self.ingest(space),
            13 => {
                self.db.checkpoint(&folder).unwrap();
                self.check_all(
                    &Db::builder(&folder)
                        .file_system(self.disk.clone())
                        .clock(self.clock.clone())
                        .open()
                        .unwrap(),
                );
            }
            14 => self.check_all(
                &builder(&self.disk).clock(self.clock.clone()).open_read_only().unwrap(),
            ),
            15..17 if self.varies => {
                let routings = routings()
                    .into_iter()
                    .filter(|routing| self.uses_ids || routing.takes_any_key());
                keyspace
                    .reshard_to(self.rng.choice(routings.collect::<Vec<_>>()).unwrap())
                    .unwrap();
                if keyspace.routing().boundaries().is_none() {
                    keyspace.split_partition(0).unwrap();
                }
            }
            17 if self.varies => self.change_options(space),
            _ => self.move_slots(space, &folder),
        }
    }

    fn reopen(&mut self) {
        self.finish_scans();
        self.snapshots.clear();
        self.db.clone().close().unwrap();
        assert!(builder(&self.disk).verify().unwrap().problems.is_empty());
        self.db = Self::builder(&self.disk, &self.clock, &mut self.rng).open_existing().unwrap();
        self.spaces = NAMES.map(|name| self.db.existing_keyspace(name).unwrap());
        self.check_all(&self.db);
    }

    fn ingest(&mut self, space: usize) {
        let mut pairs = self.pairs(400);
        let sorted = [0, pairs.len() / 2, pairs.len()][self.rng.usize(..3)];
        pairs[..sorted].sort_by_key(|pair| pair.0.clone());
        let mut load = self.spaces[space].ingestion().unwrap();
        pairs.iter().for_each(|(key, value)| load.push(key, value).unwrap());
        self.write(space);
        match self.rng.u8(..6) {
            0 => return,
            1 => load.commit_replacing().map(|()| self.model.maps[space].clear()).unwrap(),
            _ => load.commit().unwrap(),
        }
        pairs.into_iter().for_each(|(key, value)| self.model.put(space, key, value));
    }

    fn change_options(&mut self, space: usize) {
        let rules = [
            None,
            Some(PrefixRule::Fixed(2)),
            Some(PrefixRule::Fixed(4)),
            Some(PrefixRule::Delimiter(b':')),
        ];
        let zstd = self.rng.bool() && Compression::Zstd.is_available();
        let options = KeyspaceOptions::default()
            .filter(self.rng.choice(policies()).unwrap())
            .prefix_filter(self.rng.choice(rules).unwrap())
            .compression(if zstd { Compression::Zstd } else { Compression::None });
        self.db.keyspace_with(NAMES[space], options).unwrap();
    }

    /// Moves some slots to the other keyspace, if that has none of their keys.
    fn move_slots(&mut self, from: usize, folder: &str) {
        let (routing, to) = (self.spaces[from].routing(), 1 - from);
        let Some(count) = routing.slot_count() else { return };
        let first = self.rng.u16(..count as u16);
        let slots = first..=(first + self.rng.u16(..count as u16 / 8)).min(count as u16 - 1);
        let is_moved = |key: &Vec<u8>| slots.contains(&routing.slot_of(key).unwrap());
        let exported = self.spaces[from].export_slots(slots.clone(), folder).unwrap();
        assert_eq!(exported.keys as usize, self.model.scan(from, is_moved).len());
        let fits = self.spaces[to].routing().slot_count() == Some(count)
            && self.model.scan(to, is_moved).is_empty();
        assert_eq!(self.spaces[to].import_slots(folder).is_ok(), fits);
        assert_eq!(self.spaces[from].drop_slots(folder).unwrap(), exported);
        let moved: Vec<_> = self.model.maps[from].extract_if(.., |key, _| is_moved(key)).collect();
        self.model.maps[to].extend(moved.into_iter().filter(|_| fits));
    }

    fn check_all(&self, db: &Db) {
        for (space, name) in NAMES.iter().enumerate() {
            assert_eq!(
                entries(db.existing_keyspace(name).unwrap().iter()),
                self.model.scan(space, |_| true)
            );
        }
    }
}

/// Reads `scan` forward, backward, or from both ends at random.
fn check_scan(mut scan: Iter, expected: Pairs, rng: &mut Rng) {
    let (mut expected, share_from_front) = (expected.into_iter(), [0.0, 0.5, 1.0][rng.usize(..3)]);
    loop {
        let (found, wanted) = match rng.f64() < share_from_front {
            true => (scan.next(), expected.next()),
            false => (scan.next_back(), expected.next_back()),
        };
        assert_eq!(
            found.transpose().unwrap().map(|(key, value)| (key.into(), value.into())),
            wanted
        );
        if wanted.is_none() {
            return assert!(scan.next().is_none() && scan.next_back().is_none());
        }
    }
}

fn routings() -> Vec<Routing> {
    let pinned = Routing::slots(3)
        .and_then(|routing| routing.pinned([(skipstone_shard::Pin::Tag(b"t1".into()), 2)]));
    let all = [
        Routing::slots(5),
        Routing::slots_with_count(2048, 3),
        Routing::hash_modulo(4),
        Routing::id_modulo(10),
        Routing::ranges(["3", "a/long/shared/prefix/5", "k3", "{t2}"]),
        Routing::even_ring(3, 16),
        pinned,
    ];
    all.into_iter().map(Result::unwrap).collect()
}

fn run(first_seed: u64, policy: FilterPolicy, routing: &Routing, varies: bool) {
    let seeds = std::env::var("SKIPSTONE_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in (0..seeds).map(|round: u64| first_seed + 100 * round) {
        println!("seed {seed}, {policy:?}, {routing}");
        let mut run = Run::new(seed, policy, routing, varies);
        (0..STEPS).for_each(|_| run.step());
        run.reopen();
    }
}

#[test]
fn every_filter_policy_with_one_partition() {
    (0..).zip(policies()).for_each(|(seed, policy)| run(seed, policy, &Routing::default(), false));
}

#[test]
fn every_filter_policy_with_sixteen_partitions() {
    (10..)
        .zip(policies())
        .for_each(|(seed, policy)| run(seed, policy, &Routing::slots(16).unwrap(), false));
}

#[test]
fn every_scheme_with_reshards_and_changing_options() {
    (20..)
        .zip(routings())
        .for_each(|(seed, routing)| run(seed, FilterPolicy::auto(), &routing, true));
}
