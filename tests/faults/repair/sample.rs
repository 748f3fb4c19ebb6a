//! A store whose every write is known, and the ways in which its files are damaged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{Db, FilterPolicy, KeyspaceOptions, PrefixRule, RepairReport};

use super::{ZSTD, builder, change, contents, key, manifest_files, path, paths, remove};
use crate::support::{Files, PATH, files_in, overwrite};

const KEYS: u32 = 600;

/// A sequence number, and the value or `None` for a delete.
type Write = (u64, Option<String>);

/// A closed store with several runs in each of several keyspaces and writes in its log, and every
/// write that it has had.
pub struct Sample {
    pub disk: MemoryFs,
    /// By keyspace and key, oldest first.
    pub writes: BTreeMap<(String, String), Vec<Write>>,
    pub seq: u64,
    pub older_manifests: Vec<Files>,
}

impl Sample {
    pub fn new(seed: u64) -> Self {
        let (disk, mut rng) = (MemoryFs::default(), Rng::with_seed(seed));
        let db = builder(&disk).open().unwrap();
        let older_manifests = vec![manifest_files(&disk)];
        let mut sample = Self { disk, writes: BTreeMap::new(), seq: 0, older_manifests };
        db.pause_compaction();
        let options = KeyspaceOptions::default;
        let ribbon =
            options().filter(FilterPolicy::ribbon(0.01)).prefix_filter(PrefixRule::Fixed(3));
        let all = [
            ("plain", options()),
            ("compressed", ribbon.compression(ZSTD)),
            ("split", options().partitions(2).filter(FilterPolicy::None)),
        ];
        let names =
            all.map(|(name, options)| db.keyspace_with(name, options).map(|_| name).unwrap());
        let mut snapshots = Vec::new();
        for round in 0..4 {
            for name in names {
                if round == 0 || rng.u8(..5) == 0 {
                    sample.load(&db, name, if round == 0 { 90 } else { 20 }, &mut rng);
                }
            }
            for _ in 0..20 {
                sample.commit(&db, &names, &mut rng);
                snapshots.extend((rng.u8(..15) == 0).then(|| db.snapshot()));
            }
            if round < 3 {
                db.flush().unwrap();
                if rng.u8(..3) == 0 {
                    db.keyspace(names[rng.usize(..3)]).unwrap().compact().unwrap();
                }
                sample.older_manifests.push(manifest_files(&sample.disk));
            }
        }
        db.close().unwrap();
        sample
    }

    fn note(&mut self, name: &str, key: String, value: Option<String>) {
        self.writes.entry((name.into(), key)).or_default().push((self.seq, value));
    }

    /// No two are alike, and a few are longer than a block.
    fn value(&self, rng: &mut Rng) -> String {
        let len = if rng.u8(..100) == 0 { rng.usize(1000..6000) } else { rng.usize(..40) };
        format!("{}:{}", self.seq, String::from_iter((0..len).map(|_| rng.alphanumeric())))
    }

    fn load(&mut self, db: &Db, name: &str, percent: u8, rng: &mut Rng) {
        self.seq += 2;
        let pair = |n| (rng.u8(..100) < percent).then(|| (key(n), self.value(rng)));
        let pairs: Vec<_> = (0..KEYS).filter_map(pair).collect();
        db.keyspace(name).unwrap().ingest(pairs.clone()).unwrap();
        pairs.into_iter().for_each(|(key, value)| self.note(name, key, Some(value)));
    }

    fn commit(&mut self, db: &Db, names: &[&str], rng: &mut Rng) {
        let mut batch = db.batch();
        for _ in 0..rng.u8(1..40) {
            let (name, number) = (names[rng.usize(..names.len())], rng.u32(..KEYS));
            let keyspace = db.keyspace(name).unwrap();
            self.seq += 1;
            let value = self.value(rng);
            match rng.u8(..100) {
                0..2 => {
                    batch.remove_range(&keyspace, key(number)..key(number + 10));
                    (number..number + 10).for_each(|each| self.note(name, key(each), None));
                }
                2..25 => {
                    batch.remove(&keyspace, key(number));
                    self.note(name, key(number), None);
                }
                share => {
                    match share {
                        ..35 => batch.insert_with_ttl(
                            &keyspace,
                            key(number),
                            &value,
                            Duration::from_secs(9),
                        ),
                        _ => batch.insert(&keyspace, key(number), &value),
                    }
                    self.note(name, key(number), Some(value));
                }
            }
        }
        batch.commit().unwrap();
    }

    /// Panics unless `report` accounts for each key that differs. Returns how many do.
    pub fn check(&self, disk: &MemoryFs, report: &RepairReport) -> usize {
        let (mut found, db, mut changed) = (contents(disk), builder(disk).open().unwrap(), 0);
        for (place @ (name, key), writes) in &self.writes {
            let (found, (last_seq, expected)) = (found.remove(place), writes.last().unwrap());
            if found == *expected {
                continue;
            }
            changed += 1;
            let partition =
                db.keyspace(name).unwrap().routing().partition_of(key.as_bytes()).unwrap();
            let mut ranges = report.lost_ranges.iter();
            let is_in_range = ranges
                .any(|it| it.keyspace == *name && it.partition == partition && it.contains(key));
            let is_lost = |seq: u64| {
                let mut lost = report.lost_writes.iter();
                lost.any(|it| (it.first_seq..=it.last_seq.unwrap_or(u64::MAX)).contains(&seq))
            };
            // A key whose last writes are lost from the log has the value from before them.
            let before = writes.iter().rfind(|write| !is_lost(write.0)).and_then(|it| it.1.clone());
            assert!(
                (found.is_none() && is_in_range) || (is_lost(*last_seq) && found == before),
                "{place:?} is {found:?} after {writes:?} and\n{report}"
            );
        }
        assert!(found.is_empty(), "{found:?} were never written");
        changed
    }

    /// Checks a store whose manifest was drawn up anew. It may have deleted keys, but under other names.
    pub fn check_recovered(&self, disk: &MemoryFs, report: &RepairReport) {
        assert!(!report.unknowns.is_empty() && !report.is_lossless());
        let found = contents(disk);
        assert!(found.keys().all(|(name, _)| name.starts_with("recovered-")));
        for ((name, key), writes) in &self.writes {
            let id = ["plain", "compressed", "split"].iter().position(|it| it == name).unwrap();
            let names = [format!("recovered-{name}"), format!("recovered-{id}")];
            let found = names.into_iter().find_map(|name| found.get(&(name, key.clone())));
            let expected = &writes.last().unwrap().1;
            assert!(
                expected.is_none() || found == expected.as_ref(),
                "{name} {key}: {found:?} after {writes:?}"
            );
        }
    }
}

/// Damages `path` in one of the ways that a disk or a person might. `others` are files to swap it with.
pub fn damage(disk: &MemoryFs, path: &Path, others: &[PathBuf], twin: &Files, rng: &mut Rng) {
    let files = files_in(disk, PATH);
    let Some(len) = files.get(path).map(Vec::len).filter(|&len| len > 0) else { return };
    // A table's index, filters and footer are a small part of it, and at its end.
    let at = if rng.u8(..3) == 0 { len - 1 - rng.usize(..len.min(1500)) } else { rng.usize(..len) };
    let stretch = at..len.min(at + [8, 512, 6000][rng.usize(..3)]);
    let other = &others[rng.usize(..others.len())];
    match rng.u8(..11) {
        0..4 => change(disk, path, |bytes| bytes[at] ^= 1 << rng.u8(..8)),
        4 => change(disk, path, |bytes| {
            (0..8).for_each(|_| bytes[rng.usize(..len)] ^= 1 << rng.u8(..8))
        }),
        5 => change(disk, path, |bytes| bytes[stretch].fill(0)),
        6 => change(disk, path, |bytes| rng.fill(&mut bytes[stretch])),
        7 => change(disk, path, |bytes| bytes.truncate(at)),
        8 if twin.contains_key(path) => overwrite(disk, path, &twin[path]),
        9 if files.contains_key(other) => {
            overwrite(disk, path, &files[other]);
            overwrite(disk, other, &files[path]);
        }
        _ => remove(disk, path),
    }
}

/// A copy of `sample` with a few files damaged, of which at most one is of the manifest.
pub fn damaged_copy(sample: &Sample, twin: &Files, rng: &mut Rng) -> MemoryFs {
    let disk = sample.disk.after_kill();
    let (mut files, logs) = (paths(&disk, "sst"), paths(&disk, "wal"));
    let of_manifest = ["MANIFEST", "MANIFEST.a", "MANIFEST.b"][rng.usize(..3)];
    files.extend([path(of_manifest), path(of_manifest)]);
    // Without the marker, damage to a log's end cannot be told from a crash.
    if of_manifest != "MANIFEST" {
        files.extend(logs.iter().cycle().take(5).cloned());
    }
    for _ in 0..[1, 1, 2, 6][rng.usize(..4)] {
        damage(&disk, &files[rng.usize(..files.len())], &files, twin, rng);
    }
    disk
}
