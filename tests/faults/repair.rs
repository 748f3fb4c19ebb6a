//! Whatever happens to a store's files, a repair leaves one that verifies, in which no key has a wrong
//! value and none is lost outside the report.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{
    Builder, Compression, Db, Durability, Error, FilterPolicy, KeyspaceOptions, ManualClock,
    PrefixRule, ReadMode, RepairReport,
};

use crate::support::{
    Files, PATH, commit, effort, end_of_records, files_in, has_extension, keys_of, newest_log,
    open_roomy, overwrite, text,
};

const KEYS: u32 = 600;
const ZSTD: Compression =
    if cfg!(feature = "zstd") { Compression::Zstd } else { Compression::None };

/// Values by keyspace and key.
type Contents = BTreeMap<(String, String), String>;

/// A sequence number, and the value or `None` for a delete.
type Write = (u64, Option<String>);

fn builder(disk: &MemoryFs) -> Builder {
    Db::builder(PATH)
        .file_system(disk.clone())
        .clock(ManualClock::default())
        .memory_budget(32 << 20)
}

fn key(number: u32) -> String {
    format!("{number:05}")
}

fn contents(disk: &MemoryFs) -> Contents {
    let (db, mut contents) = (builder(disk).open_read_only().unwrap(), Contents::new());
    for name in db.keyspace_names() {
        for (key, value) in db.keyspace(&name).unwrap().iter().map(Result::unwrap) {
            contents.insert((name.clone(), text(&key)), text(&value));
        }
    }
    contents
}

fn paths(disk: &MemoryFs, extension: &str) -> Vec<PathBuf> {
    files_in(disk, PATH).into_keys().filter(|path| has_extension(path, extension)).collect()
}

fn path(name: &str) -> PathBuf {
    Path::new(PATH).join(name)
}

fn manifest_files(disk: &MemoryFs) -> Files {
    let is_manifest = |path: &PathBuf, _: &mut _| path.file_stem() == Some("MANIFEST".as_ref());
    files_in(disk, PATH).extract_if(.., is_manifest).collect()
}

fn change(disk: &MemoryFs, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = disk.map(path).unwrap().mapped().unwrap().to_vec();
    change(&mut bytes);
    overwrite(disk, path, &bytes);
}

fn remove(disk: &MemoryFs, path: &Path) {
    disk.remove(path).and_then(|()| disk.sync_dir(PATH.as_ref())).unwrap();
}

/// Flips a bit `offset` bytes into the first place where a file has `pattern`.
fn flip_at(disk: &MemoryFs, path: &Path, pattern: &str, offset: usize) {
    change(disk, path, |bytes| {
        let at = bytes.windows(pattern.len()).position(|it| it == pattern.as_bytes()).unwrap();
        bytes[at + offset] ^= 0x40;
    });
}

/// Repairs the store, and checks what holds for every repair.
fn repair(disk: &MemoryFs, mode: ReadMode) -> RepairReport {
    let (before, builder) = (files_in(disk, PATH), || builder(disk).read_mode(mode));
    let was_whole = builder().verify().unwrap().problems.is_empty();
    let foreseen = builder().repair_dry_run().unwrap();
    assert!(files_in(disk, PATH) == before && foreseen.set_aside.is_none());
    let report = builder().repair().unwrap();
    assert_eq!(report.to_string(), foreseen.to_string());
    assert_eq!(report.problems.is_empty(), was_whole, "{report}");
    let problems = builder().verify().unwrap().problems;
    assert!(problems.is_empty(), "{problems:?} after\n{report}");

    let after = files_in(disk, PATH);
    let mut kept = report.set_aside.as_ref().map(|it| files_in(disk, it)).unwrap_or_default();
    kept.extend(after.clone());
    for (path, bytes) in &before {
        assert!(kept.values().any(|other| other == bytes), "{path:?} is gone after\n{report}");
    }
    assert!(builder().repair().unwrap().problems.is_empty() && files_in(disk, PATH) == after);
    report
}

/// A closed store with several runs in each of several keyspaces and writes in its log, and every
/// write that it has had.
struct Sample {
    disk: MemoryFs,
    /// By keyspace and key, oldest first.
    writes: BTreeMap<(String, String), Vec<Write>>,
    seq: u64,
    older_manifests: Vec<Files>,
}

impl Sample {
    fn new(seed: u64) -> Self {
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
    fn check(&self, disk: &MemoryFs, report: &RepairReport) -> usize {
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
    fn check_recovered(&self, disk: &MemoryFs, report: &RepairReport) {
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
fn damage(disk: &MemoryFs, path: &Path, others: &[PathBuf], twin: &Files, rng: &mut Rng) {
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
fn damaged_copy(sample: &Sample, twin: &Files, rng: &mut Rng) -> MemoryFs {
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

#[test]
fn after_any_damage_no_value_is_wrong_and_no_key_is_lost_outside_the_report() {
    let mut outcomes = BTreeMap::<_, u32>::new();
    for seed in 0..effort(4, 50) {
        let (sample, twin) = (Sample::new(seed), files_in(&Sample::new(seed).disk, PATH));
        assert_eq!(sample.check(&sample.disk, &RepairReport::default()), 0);
        for case in 0..60 {
            println!("seed {seed}, case {case}");
            let disk = damaged_copy(&sample, &twin, &mut Rng::with_seed(seed << 32 | case));
            let report = repair(&disk, [ReadMode::Mmap, ReadMode::Pread][case as usize % 2]);
            let changed = sample.check(&disk, &report);
            assert!(report.unknowns.is_empty(), "{report}");
            for (outcome, is_met) in [
                ("nothing lost", report.is_lossless() && !report.problems.is_empty()),
                ("keys lost", changed > 0),
                ("writes lost", !report.lost_writes.is_empty()),
                ("older values hidden", report.hidden_keys > Some(0)),
            ] {
                *outcomes.entry(outcome).or_default() += u32::from(is_met);
            }
        }
    }
    println!("{outcomes:?}");
    assert!(outcomes.values().all(|&count| count >= 10), "{outcomes:?}");
}

#[test]
fn with_the_manifest_lost_old_or_another_stores_the_keys_are_kept_under_other_names() {
    for seed in 0..effort(2, 30) {
        let sample = Sample::new(seed);
        let twins = manifest_files(&Sample::new(seed).disk);
        let emptied = twins.keys().map(|path| (path.clone(), Vec::new())).collect();
        for files in sample.older_manifests.iter().chain([&twins, &emptied]) {
            let disk = sample.disk.after_kill();
            files.iter().for_each(|(path, bytes)| overwrite(&disk, path, bytes));
            sample.check_recovered(&disk, &repair(&disk, ReadMode::Mmap));
        }
    }
}

#[test]
fn a_manifest_is_pieced_together_from_two_damaged_copies_or_one_among_strangers() {
    let (sample, twins) = (Sample::new(0), manifest_files(&Sample::new(0).disk));
    let [marker, a, b] = ["MANIFEST", "MANIFEST.a", "MANIFEST.b"].map(path);
    let (spliced, outvoted) = (sample.disk.after_kill(), sample.disk.after_kill());
    change(&spliced, &a, |bytes| bytes[50] ^= 1);
    change(&spliced, &b, |bytes| *bytes.last_mut().unwrap() ^= 1);
    [marker, a].iter().for_each(|path| overwrite(&outvoted, path, &twins[path]));
    for disk in [spliced, outvoted] {
        assert!(builder(&disk).open().is_err());
        let report = repair(&disk, ReadMode::Mmap);
        assert!(report.is_lossless(), "{report}");
        assert_eq!(sample.check(&disk, &report), 0);
    }
}

/// Cuts a repair of `disk` short at each of its changes, by a kill, a power cut and an error.
fn check_interrupted(disk: &MemoryFs) {
    let (whole, cuts) = (disk.after_kill(), Arc::new(Mutex::new(Vec::new())));
    let is_change = |call| !matches!(call, Call::Open | Call::Map | Call::Read | Call::List);
    let (running, taken) = (whole.clone(), cuts.clone());
    whole.set_hook(move |call, _| {
        let mut taken = taken.lock().unwrap();
        if is_change(call) {
            let seed = taken.len() as u64;
            taken.push([running.after_kill(), running.after_power_cut(seed)]);
        }
        Ok(())
    });
    let report = builder(&whole).repair().unwrap();
    whole.clear_hook();
    let (expected, cuts) = (contents(&whole.after_power_cut(0)), cuts.lock().unwrap());
    assert!(cuts.len() > 20 && expected == contents(&whole));
    for (at, cut) in cuts.iter().enumerate().step_by(effort(3, 1)) {
        let (failing, calls) = (disk.after_kill(), Mutex::new(0..));
        failing.set_hook(move |call, _| {
            let fails = is_change(call) && calls.lock().unwrap().next() == Some(at);
            if fails { Err(io::Error::other("a failing disk")) } else { Ok(()) }
        });
        drop(builder(&failing).repair());
        failing.clear_hook();
        for disk in cut.iter().chain([&failing]) {
            let again = builder(disk).repair().unwrap();
            assert!(builder(disk).verify().unwrap().problems.is_empty(), "at {at}");
            assert!(contents(disk) == expected, "at {at}:\n{again}");
            let read = |path: &PathBuf| text(&disk.map(path).unwrap().mapped().unwrap());
            let told: String =
                again.earlier_reports.iter().map(read).chain([again.to_string()]).collect();
            for line in report.to_string().lines().filter(|line| line.starts_with("lost")) {
                assert!(told.contains(line), "at {at}, {line} is not in\n{told}");
            }
        }
    }
}

#[test]
fn a_repair_can_be_killed_at_any_point_and_run_again() {
    let (sample, twin) = (Sample::new(1), files_in(&Sample::new(1).disk, PATH));
    let (disk, tables) = (sample.disk.after_kill(), paths(&sample.disk, "sst"));
    let files = files_in(&disk, PATH);
    let [swapped, foreign, .., missing, flipped] = &tables[..] else { unreachable!() };
    overwrite(&disk, swapped, &files[&path("MANIFEST.a")]);
    overwrite(&disk, &path("MANIFEST.a"), &files[swapped]);
    overwrite(&disk, foreign, &twin[foreign]);
    remove(&disk, missing);
    change(&disk, flipped, |bytes| bytes[500..600].fill(0));
    change(&disk, &newest_log(&disk).0, |bytes| bytes[2000..4000].fill(0));
    check_interrupted(&disk);

    let disk = sample.disk.after_kill();
    manifest_files(&disk).keys().for_each(|path| remove(&disk, path));
    check_interrupted(&disk);
    for case in 0..effort(0, 40) {
        let disk = damaged_copy(&sample, &twin, &mut Rng::with_seed(case));
        if !builder(&disk).verify().unwrap().problems.is_empty() {
            check_interrupted(&disk);
        }
    }
}

/// A closed store with 20,000 old keys, of which every tenth is new in a second table. Returns that.
fn two_runs(disk: &MemoryFs, options: KeyspaceOptions) -> PathBuf {
    let db = builder(disk).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace_with("k", options).unwrap();
    keyspace.ingest((0..20_000).map(|n| (key(n), "old"))).unwrap();
    keyspace.ingest((0..20_000).step_by(10).map(|n| (key(n), format!("new {n}.")))).unwrap();
    db.close().unwrap();
    paths(disk, "sst").pop().unwrap()
}

#[test]
fn a_table_is_rebuilt_whole_from_its_blocks_whatever_happens_to_the_rest() {
    for compression in [Compression::None, ZSTD] {
        let whole = MemoryFs::default();
        let table = two_runs(&whole, KeyspaceOptions::default().compression(compression));
        let (expected, source) = (contents(&whole), whole.map(&table).unwrap());
        let layout = skipstone::inspect::Table::open(&table, source).unwrap().layout();
        assert_eq!(layout.len(), 6);
        for part in &layout[1..] {
            let (start, end) = (part.offset as usize, (part.offset + part.bytes) as usize);
            let [zeroed, cut] = [whole.after_kill(), whole.after_kill()];
            change(&zeroed, &table, |bytes| bytes[start..end].fill(0));
            change(&cut, &table, |bytes| bytes.truncate(start + 3));
            for disk in [zeroed, cut] {
                let report = repair(&disk, ReadMode::Mmap);
                assert!(report.is_lossless() && contents(&disk) == expected, "{part:?}: {report}");
            }
        }
    }
}

#[test]
fn the_filter_and_the_tags_keep_the_older_keys_around_a_lost_block() {
    let whole = MemoryFs::default();
    let table = two_runs(&whole, KeyspaceOptions::default());
    let lose = |damage: &dyn Fn(&MemoryFs)| {
        let disk = whole.after_kill();
        damage(&disk);
        let (report, found) = (repair(&disk, ReadMode::Mmap), contents(&disk));
        let range = &report.lost_ranges[0];
        assert!(found.iter().all(|(place, value)| place.1.ends_with('0') != (value == "old")));
        assert_eq!(report.hidden_keys, Some(20_000 - found.len() as u64));
        let within = (0..20_000).filter(|&n| range.contains(key(n))).count();
        let lost = 2000 - found.values().filter(|value| *value != "old").count() as u64;
        assert!(range.keys.is_none_or(|reported| reported == lost));
        (lost, report.hidden_keys.unwrap(), within)
    };
    assert_eq!(lose(&|disk| flip_at(disk, &table, "new 5000.", 0)), (1, 1, 19));
    let (lost, hidden, within) =
        lose(&|disk| change(disk, &table, |bytes| bytes[8192..12288].fill(0)));
    assert!(within > 1200 && hidden < lost + within as u64 / 50, "{lost} {hidden} {within}");

    // The first header has 392 bytes, and the first entries have 17 to 19.
    assert_eq!(lose(&|disk| change(disk, &table, |bytes| bytes[..512].fill(0))).0, 7);
    for garbled in [20..21, 0..392] {
        let disk = whole.after_kill();
        change(&disk, &table, |bytes| bytes[garbled].fill(0xee));
        assert!(repair(&disk, ReadMode::Mmap).is_lossless() && contents(&disk) == contents(&whole));
    }
}

#[test]
fn a_lost_entry_does_not_pass_for_padding() {
    let disk = MemoryFs::default();
    let table = two_runs(&disk, KeyspaceOptions::default());
    change(&disk, &table, |bytes| {
        let padding = bytes[..4096].iter().rev().take_while(|&&byte| byte == 0).count();
        let last_value = bytes[..4096 - padding].windows(4).rposition(|it| it == b"new ").unwrap();
        bytes[..8].fill(0xee);
        bytes[last_value - 11..4096].fill(0);
    });
    assert!(!repair(&disk, ReadMode::Mmap).is_lossless());
    assert!(
        contents(&disk).iter().all(|(place, value)| place.1.ends_with('0') != (value == "old"))
    );
}

#[test]
fn a_missing_table_is_reported_with_all_that_it_hides_and_the_last_backup_is_kept() {
    let disk = MemoryFs::default();
    let table = two_runs(&disk, KeyspaceOptions::default());
    let back_up = |path| builder(&disk).open_read_only().unwrap().backup(path);
    back_up("/before").unwrap();
    remove(&disk, &table);
    let dry_run = builder(&disk).repair_dry_run().unwrap().to_string();
    assert!(dry_run.contains("2000 keys from '00000' through '19990', and every older key there"));
    let set_aside = repair(&disk, ReadMode::Mmap).set_aside.unwrap();
    assert!(disk.open(&set_aside.join("000001.sst")).is_ok());

    assert!(back_up("/before").unwrap_err().to_string().contains("a repair of the store has lost"));
    let kept = Db::builder("/before").file_system(disk.clone()).open_read_only().unwrap();
    assert_eq!(kept.keyspace("k").unwrap().len().unwrap(), 20_000);
    back_up("/after").and_then(|_| back_up("/after")).unwrap();
}

#[test]
fn a_table_that_a_backup_made_does_not_pass_for_a_later_one_of_the_store() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    for key in 0..8u8 {
        keyspace.insert([key], "").and_then(|()| db.backup("/backup")).unwrap();
    }
    db.close().unwrap();
    for (from, bytes) in files_in(&disk, "/backup").iter().filter(|it| has_extension(it.0, "sst")) {
        let to = Path::new(PATH).join(from.file_name().unwrap());
        disk.create(&to).unwrap().write_at(bytes, 0).unwrap();
    }
    assert!(repair(&disk, ReadMode::Mmap).problems.is_empty());
    assert_eq!(keys_of(&open_roomy(&disk).1).len(), 8);
}

#[test]
fn compact_succeeds_once_the_damaged_keys_are_rewritten_or_deleted() {
    let whole = MemoryFs::default();
    let table = two_runs(&whole, KeyspaceOptions::default());
    let compact_after = |damage: &dyn Fn(&MemoryFs), write: &dyn Fn(&skipstone::Keyspace)| {
        let disk = whole.after_kill();
        damage(&disk);
        let db = builder(&disk).open().unwrap();
        db.pause_compaction();
        let keyspace = db.keyspace("k").unwrap();
        keyspace.insert(key(5001), "a neighbour").unwrap();
        assert!(matches!(keyspace.compact(), Err(Error::Damaged { path, .. }) if path == table));
        let snapshot = db.snapshot();
        write(&keyspace);
        assert!(keyspace.compact().is_err(), "the snapshot would see an older value");
        drop(snapshot);
        keyspace.compact().and_then(|()| db.close()).unwrap();
        assert!(builder(&disk).verify().unwrap().problems.is_empty());
        contents(&disk)
    };
    for damaged in ["05000", "new 5000."] {
        let rewrite = |it: &skipstone::Keyspace| it.insert(key(5000), "again").unwrap();
        let found = compact_after(&|disk| flip_at(disk, &table, damaged, 2), &rewrite);
        assert_eq!((found.len(), &*found[&("k".into(), key(5000))]), (20_000, "again"));
    }
    let delete = |it: &skipstone::Keyspace| it.remove_range(..key(8000)).unwrap();
    let found = compact_after(&|disk| change(disk, &table, |it| it[8192..9000].fill(0)), &delete);
    assert_eq!((found.len(), &*found[&("k".into(), key(8000))]), (12_000, "new 8000."));
    assert!(compact_after(&|disk| remove(disk, &table), &|it| it.clear().unwrap()).is_empty());
}

#[test]
fn a_killed_writers_log_is_read_past_damage_and_a_damaged_batchs_keys_are_hidden() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    keyspace.ingest(["a", "b", "c"].map(|key| (key, "old"))).unwrap();
    let ends = ["a", "b", "c"].map(|key| {
        commit(&db, Durability::Synced, &[key], "new");
        end_of_records(&newest_log(&disk).1)
    });
    let log = newest_log(&disk).0;
    let repaired = |damage: &dyn Fn(&mut Vec<u8>)| {
        let disk = disk.after_kill();
        change(&disk, &log, damage);
        (repair(&disk, ReadMode::Mmap), Vec::from_iter(contents(&disk).into_values()))
    };
    for at in 0..ends[1] {
        let (report, values) = repaired(&|bytes| bytes[at] ^= 1 << (at % 8));
        // A payload is the last 8 bytes of its record.
        let hidden = [0, 1].into_iter().find(|&n| (ends[n] - 8..ends[n]).contains(&at));
        assert_eq!(values, vec!["new"; 3 - usize::from(hidden.is_some())], "byte {at}");
        let lost = report.lost_ranges.iter().map(|range| range.low.clone());
        assert!(lost.eq(hidden.map(|n| vec![b"ab"[n]])) && report.lost_writes.is_empty());
    }
    let (report, values) = repaired(&|bytes| bytes[ends[0]..ends[1]].fill(0));
    assert_eq!(values, ["new", "old", "new"]);
    assert_eq!(
        Vec::from_iter(report.lost_writes.iter().map(|it| (it.first_seq, it.last_seq))),
        [(4, Some(4))]
    );
    let (report, values) = repaired(&|bytes| bytes.truncate(ends[2] - 1));
    assert!(
        report.problems.is_empty() && values == ["new", "new", "old"],
        "a torn tail is no damage"
    );
}

#[test]
fn an_open_store_a_missing_one_and_a_damaged_export_are_refused() {
    let disk = MemoryFs::default();
    assert!(matches!(builder(&disk).repair(), Err(Error::NotFound(_))));
    let (_db, keyspace) = open_roomy(&disk);
    for result in [builder(&disk).repair(), builder(&disk).repair_dry_run()] {
        assert!(matches!(result, Err(Error::Locked { .. })));
    }
    keyspace.insert("a", "").and_then(|()| keyspace.export_slots(0..=16383, "/export")).unwrap();
    let table = files_in(&disk, "/export").into_keys().find(|it| has_extension(it, "sst")).unwrap();
    disk.remove(&table).unwrap();
    let refusal = Db::builder("/export").file_system(disk.clone()).repair();
    assert!(matches!(refusal, Err(Error::InvalidInput(_))));
    assert_eq!(keys_of(&keyspace), ["a"]);
}

fn format_1(name: &str) -> MemoryFs {
    let disk = MemoryFs::default();
    ["/data", PATH].iter().for_each(|folder| disk.create_dir(folder.as_ref()).unwrap());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1").join(name);
    for file in folder.read_dir().unwrap().map(Result::unwrap) {
        let path = Path::new(PATH).join(file.file_name());
        disk.create(&path).unwrap();
        overwrite(&disk, &path, &std::fs::read(file.path()).unwrap());
    }
    ["/", "/data", PATH].iter().for_each(|folder| disk.sync_dir(folder.as_ref()).unwrap());
    disk
}

#[test]
#[cfg(feature = "zstd")]
fn a_store_of_format_1_opens_with_damage_and_is_repaired() {
    let whole = format_1("store");
    let writes = contents(&whole).into_iter().map(|(place, value)| (place, vec![(0, Some(value))]));
    let sample = Sample { disk: whole, writes: writes.collect(), seq: 0, older_manifests: vec![] };
    let (tables, mut rng, mut unsure) = (paths(&sample.disk, "sst"), Rng::with_seed(1), 0);
    for case in 0..effort(40, 1000) {
        let disk = sample.disk.after_kill();
        damage(&disk, &tables[rng.usize(..tables.len())], &tables, &Files::new(), &mut rng);
        if case % 2 == 0 {
            builder(&disk).open().unwrap().close().unwrap();
        }
        let report = repair(&disk, ReadMode::Mmap);
        sample.check(&disk, &report);
        unsure += report.unknowns.len();
    }
    assert!(unsure > 0, "it says that it cannot tell where a lost table ended");

    let disk = sample.disk.after_kill();
    change(&disk, &path("MANIFEST"), |bytes| bytes[100] ^= 4);
    change(&disk, &tables[0], |bytes| *bytes.last_mut().unwrap() ^= 1);
    check_interrupted(&disk);
    let report = repair(&disk, ReadMode::Mmap);
    assert!(report.is_lossless() && sample.check(&disk, &report) == 0, "{report}");

    let disk = sample.disk.after_kill();
    remove(&disk, &tables[20]);
    check_interrupted(&disk);
}

#[test]
fn a_store_of_format_1_without_its_manifest_keeps_its_keys_and_says_what_is_not_known() {
    let disk = format_1("deep");
    let before = contents(&disk);
    remove(&disk, &path("MANIFEST"));
    check_interrupted(&disk);
    let report = repair(&disk, ReadMode::Mmap);
    assert!(report.to_string().contains("not known: which keyspace each table of format 1 is of"));
    let after = contents(&disk);
    assert_eq!(BTreeSet::from_iter(after.keys().map(|place| &*place.0)), ["recovered"].into());
    assert!(after.iter().map(|it| (&it.0.1, it.1)).eq(before.iter().map(|it| (&it.0.1, it.1))));
}
