//! A seeded workload on a disk that crashes and fails, checked against a model.
//!
//! The workload is a series of calls, each with the state that it should lead to. The saboteur
//! copies the disk as a power cut would leave it at every moment along the way. Each copy must
//! open, and hold one of the states that the history allows. Now and then the process "dies", and
//! the workload goes on from what is left. Between the calls come the [mishaps].
//!
//! The background threads are real, so a seed fixes the calls but not how they interleave.

mod backup;
mod calendar;
mod first_opening;
mod history;
mod mapped_log;
mod mishaps;
mod repair;
mod saboteur;
mod sliced_merge;
mod workload;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Db, Error, ReadMode, Result};
use skipstone_filter::hash;

use self::backup::{BACKUP, Backup};
use self::calendar::Calendar;
pub use self::first_opening::FirstOpening;
use self::history::History;
pub use self::history::State;
use self::mapped_log::Mappable;
use self::mishaps::{ASIDE, HOUR, add_stranger, swap_back};
pub use self::saboteur::Plan;
use self::saboteur::{Crash, EMFILE, Saboteur};
use crate::support::{Files, PATH, builder, files_in};

/// Where checkpoints, exports and restored stores go.
const COPY: &str = "/data/copy";

/// What happened in a run.
#[derive(Default)]
pub struct Tally {
    /// A digest of each disk that a power cut left, and that was opened and checked.
    pub crash_states: HashSet<u64>,
    /// The calls that were made to fail, and how many errors the store returned.
    pub failed: Vec<(Call, PathBuf)>,
    pub errors: usize,
    pub events: BTreeMap<Event, usize>,
}

impl Tally {
    fn add(&mut self, event: Event, count: usize) {
        *self.events.entry(event).or_default() += count;
    }
}

/// What a workload is meant to bring about. Each is counted, so that a test can tell that it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// Another store was put at the path.
    Swap,
    ExpiredValue,
    CallWithoutDescriptor,
    Transaction,
    Conflict,
    WriteIntoMap,
    CrashBetweenSlices,
    CrashInBackup,
    CrashInRepair,
}

type ReadCopy = fn(&MemoryFs, &Calendar) -> Result<State>;

/// A checkpoint, an export or a restored store, which must be whole or else refuse to be read.
struct Copy {
    read: ReadCopy,
    expected: State,
    is_acknowledged: bool,
}

pub struct Simulation {
    seed: u64,
    /// The workload has its own numbers, so that it is the same whatever the checks draw.
    workload_rng: Rng,
    rng: Rng,
    disk: MemoryFs,
    db: Option<Db>,
    saboteur: Saboteur,
    history: History,
    calendar: Calendar,
    copy: Option<Copy>,
    backup: Backup,
    /// The tables that a sliced merge is replacing.
    merge_inputs: Vec<String>,
    /// Whether the store needs a repair before it is opened.
    is_damaged: bool,
    /// Whether it is opened with so much memory that its writes stay in the log.
    has_room: bool,
    mapped_writes: Arc<AtomicUsize>,
    tally: Tally,
}

impl Simulation {
    /// Runs so many rounds, each with every kind of call. A plan with one failing call ends sooner.
    pub fn run(seed: u64, rounds: usize, plan: Plan) -> Tally {
        let mut rng = Rng::with_seed(seed);
        let mut simulation = Self {
            seed,
            workload_rng: rng.fork(),
            saboteur: Saboteur::new(plan, rng.fork()),
            rng,
            disk: MemoryFs::default(),
            db: None,
            history: History::starting_at(State::default()),
            calendar: Calendar::default(),
            copy: None,
            backup: Backup::default(),
            merge_inputs: Vec::new(),
            is_damaged: false,
            has_room: false,
            mapped_writes: Arc::default(),
            tally: Tally::default(),
        };
        if plan.has_mishaps {
            add_stranger(&simulation.disk);
        }
        simulation.calendar.set(60 * 365 * 24 * HOUR);
        simulation.restart(None);
        simulation.work(rounds);
        simulation.close();
        simulation.disk.clear_hook();
        swap_back(&simulation.disk);
        simulation.check_cut(&simulation.disk.after_power_cut(seed));
        assert!(builder(&simulation.disk).verify().unwrap().problems.is_empty());
        simulation.tally.failed = std::mem::take(&mut simulation.saboteur.record().failed);
        simulation.tally.add(Event::ExpiredValue, simulation.calendar.lapsed);
        simulation.tally.add(Event::WriteIntoMap, simulation.mapped_writes.load(Relaxed));
        std::mem::take(&mut simulation.tally)
    }

    fn has_sabotaged(&self) -> bool {
        !self.saboteur.record().failed.is_empty()
    }

    /// Makes a call that should lead to `next`. Returns whether it did, in the same process.
    fn step(
        &mut self,
        next: State,
        is_durable: bool,
        call: impl FnOnce(&Db) -> Result<()>,
    ) -> bool {
        self.history.in_doubt = Some(next);
        let result = call(self.db.as_ref().unwrap());
        if let Some(crash) = self.check_cuts_so_far() {
            self.restart(Some(crash));
            return false;
        }
        match &result {
            Ok(()) => self.history.acknowledge(is_durable),
            Err(error) => self.note(error),
        }
        if let Some(found) = self.read() {
            assert_eq!(&found, self.history.latest(), "after {result:?}");
        }
        if matches!(result, Err(Error::NeedsReopen(_))) {
            assert!(self.db.take().unwrap().close().is_err(), "closing hides a failed sync");
            self.restart(None);
        }
        self.history.in_doubt = None;
        self.copy.iter_mut().for_each(|copy| copy.is_acknowledged |= result.is_ok());
        if self.saboteur.plan.cuts_per_call > 0 || self.has_sabotaged() {
            let mut record = self.saboteur.record();
            record.cuts.push(self.disk.after_power_cut(self.rng.u64(..)));
            let cuts = std::mem::take(&mut record.cuts);
            drop(record);
            self.check_distinct(cuts);
        }
        result.is_ok()
    }

    /// The only errors allowed are the saboteur's own. A lack of descriptors must be an
    /// [`Error::Io`], and only while it lasts.
    fn note(&mut self, error: &Error) {
        if is_lack_of_descriptors(error) {
            assert!(self.saboteur.record().descriptors_left.is_some(), "it was over: {error}");
            self.tally.add(Event::CallWithoutDescriptor, 1);
            return;
        }
        assert!(error.io_kind().is_some() && error.to_string().contains("sabotage"), "{error}");
        self.tally.errors += 1;
    }

    /// What the store holds, unless it has no descriptors to read it with.
    fn read(&mut self) -> Option<State> {
        loop {
            match State::at(self.db.as_ref().unwrap(), &self.calendar) {
                Ok(state) => return Some(state),
                Err(error) if is_lack_of_descriptors(&error) => {
                    self.note(&error);
                    return None;
                }
                Err(error) => self.note(&error),
            }
        }
    }

    /// Closes the store. Returns whether that worked, and the crash that came first, if any.
    fn close(&mut self) -> (bool, Option<Crash>) {
        let result = self.db.take().unwrap().close();
        let crash = self.check_cuts_so_far();
        let is_closed = result.inspect_err(|error| self.note(error)).is_ok() && crash.is_none();
        if is_closed {
            self.history = History::starting_at(self.latest());
        }
        (is_closed, crash)
    }

    /// Opens the store until that succeeds. What it then holds is durable.
    fn restart(&mut self, mut crash: Option<Crash>) {
        self.saboteur.record().descriptors_left = None;
        let mut has_lost_power = false;
        loop {
            if let Some(crash) = crash {
                self.disk.clear_hook();
                self.db = None;
                self.check_cuts_so_far();
                self.copy = None;
                has_lost_power |= crash.has_lost_power;
                self.disk = crash.disk;
            }
            self.unsabotaged(swap_back);
            self.db = self.open().inspect_err(|error| self.note(error)).ok();
            crash = self.check_cuts_so_far();
            if crash.is_none() && self.db.is_some() {
                break;
            }
        }
        let found = self.read().unwrap();
        self.history.check(&found, has_lost_power);
        self.history = History::starting_at(found);
    }

    fn open(&self) -> Result<Db> {
        let mode = if self.seed % 3 == 2 { ReadMode::Pread } else { ReadMode::Mmap };
        let inner: Arc<dyn FileSystem> = Arc::new(self.disk.clone());
        let builder = (self.calendar.builder(&self.disk))
            .file_system(Mappable { inner, writes: self.mapped_writes.clone() })
            .read_mode(mode)
            .max_open_files(4)
            .compaction_threads(if self.seed.is_multiple_of(2) { 2 } else { 1 });
        if self.has_room { builder.memory_budget(2 << 20) } else { builder }.open()
    }

    fn check_cuts_so_far(&mut self) -> Option<Crash> {
        let mut record = self.saboteur.record();
        let (cuts, crash) = (std::mem::take(&mut record.cuts), record.crash.take());
        drop(record);
        self.check_distinct(cuts);
        crash
    }

    fn check_distinct(&mut self, cuts: Vec<MemoryFs>) {
        let mut seen = HashSet::new();
        for cut in cuts.iter().filter(|cut| seen.insert(digest(cut))) {
            self.check_cut(cut);
        }
        self.tally.crash_states.extend(seen);
    }

    fn check_cut(&mut self, disk: &MemoryFs) {
        swap_back(disk);
        self.check_backup(disk);
        self.note_if_half_merged(disk);
        self.repair_if_damaged(disk);
        let calendar = &self.calendar;
        if let Some(copy) = &self.copy {
            match (copy.read)(disk, calendar) {
                Ok(found) => assert_eq!(found, copy.expected, "a copy is incomplete"),
                Err(Error::NotFound(_) | Error::Damaged { .. }) if !copy.is_acknowledged => {}
                Err(error) => panic!("a copy cannot be read: {error}"),
            }
        }
        let found = match self.rng.u8(..32) {
            0 => recover_under_power_cuts(disk, calendar, &mut self.rng, 2),
            1..4 => recover_and_write(disk, calendar, &mut self.rng),
            _ => recover(disk, calendar),
        };
        self.history.check(&found, true);
    }

    /// Clears the place for a copy, and from then on checks what crashes leave there.
    fn expect_copy(&mut self, read: ReadCopy, expected: State) {
        self.remove_files_in(COPY);
        self.copy = Some(Copy { read, expected, is_acknowledged: false });
    }

    fn read_store_in_copy(disk: &MemoryFs, calendar: &Calendar) -> Result<State> {
        State::at(&calendar.builder_at(disk, COPY).open_read_only()?, calendar)
    }

    /// Empties a folder, unknown to the saboteur.
    fn remove_files_in(&mut self, folder: &str) {
        let folder = Path::new(folder);
        for name in self.unsabotaged(|disk| disk.list(folder)).unwrap_or_default() {
            self.unsabotaged(|disk| disk.remove(&folder.join(&name))).unwrap();
        }
        let _ = self.unsabotaged(|disk| disk.sync_dir(folder));
        let cuts = std::mem::take(&mut self.saboteur.record().cuts);
        self.check_distinct(cuts);
    }

    fn unsabotaged<R>(&self, call: impl FnOnce(&MemoryFs) -> R) -> R {
        self.disk.clear_hook();
        let result = call(&self.disk);
        self.saboteur.attach(&self.disk);
        result
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.disk.clear_hook();
        if std::thread::panicking() {
            eprintln!("seed {}, {:?}", self.seed, self.saboteur.plan);
            eprintln!("failed calls: {:?}", self.saboteur.record().failed);
        }
    }
}

fn is_lack_of_descriptors(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.raw_os_error() == Some(EMFILE))
}

/// Makes `directory`, and durably gives it `files` under their own names.
pub fn put_files(disk: &MemoryFs, directory: &str, files: &Files) {
    let folders: Vec<_> = Path::new(directory).ancestors().collect();
    folders.iter().rev().skip(1).for_each(|folder| disk.create_dir(folder).unwrap());
    for (path, bytes) in files {
        let file = disk.create(&folders[0].join(path.file_name().unwrap())).unwrap();
        file.write_at(bytes, 0).and_then(|()| file.sync()).unwrap();
    }
    folders.iter().for_each(|folder| disk.sync_dir(folder).unwrap());
}

fn digest(disk: &MemoryFs) -> u64 {
    let files =
        [PATH, ASIDE, COPY, BACKUP].into_iter().flat_map(|directory| files_in(disk, directory));
    files.fold(0, |sum, (path, bytes)| {
        let parts = [sum, hash(path.as_os_str().as_encoded_bytes()), hash(&bytes)];
        hash(parts.map(u64::to_le_bytes).as_flattened())
    })
}

fn recover(disk: &MemoryFs, calendar: &Calendar) -> State {
    State::at(&calendar.builder(disk).open().unwrap(), calendar).unwrap()
}

/// Recovers, and checks that a power cut during recovery changes nothing, however often it comes.
fn recover_under_power_cuts(
    disk: &MemoryFs,
    calendar: &Calendar,
    rng: &mut Rng,
    depth: usize,
) -> State {
    let saboteur = Saboteur::new(Plan { cuts_per_call: 1, ..Plan::default() }, rng.fork());
    saboteur.attach(disk);
    let db = calendar.builder(disk).open().unwrap();
    disk.clear_hook();
    let (found, mut cuts) =
        (State::at(&db, calendar).unwrap(), std::mem::take(&mut saboteur.record().cuts));
    rng.shuffle(&mut cuts);
    if depth > 0 {
        assert_eq!(recover_under_power_cuts(&cuts.pop().unwrap(), calendar, rng, depth - 1), found);
    }
    for cut in cuts.iter().take(3) {
        assert_eq!(recover(cut, calendar), found);
    }
    found
}

/// Recovers, and checks that a new write then survives the next power cut with all the rest.
fn recover_and_write(disk: &MemoryFs, calendar: &Calendar, rng: &mut Rng) -> State {
    let db = calendar.builder(disk).open().unwrap();
    let found = State::at(&db, calendar).unwrap();
    db.keyspace("after").unwrap().insert("recovery", "a write").unwrap();
    let (expected, cut) = (State::at(&db, calendar).unwrap(), disk.after_power_cut(rng.u64(..)));
    assert!(builder(&cut).verify().unwrap().problems.is_empty());
    assert_eq!(recover(&cut, calendar), expected);
    found
}
