//! The process that holds one engine's store, and the requests that drive it.
//!
//! Each engine has a process to itself, so its memory and I/O counters are its own. A worker reads
//! one line of JSON for each request. It answers only once its engine is idle and all dirty pages
//! are written, so nothing of its own runs during another engine's turn.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::device;
use crate::engines::{self, Engine};
use crate::model::Model;
use crate::os::{self, Memory};
use crate::plan::{Contender, Row, Setup, State};
use crate::results::{Metric, Sample};
use crate::stores::Folder;
use crate::work::reads::Lookups;
use crate::work::{
    Round, disk, load, mixed, overwrite, per_operation, production, reads, threads, time,
};

/// What a worker is started with.
#[derive(Serialize, Deserialize)]
struct Assignment {
    contender: Contender,
    setup: Setup,
    dir: PathBuf,
}

/// One step for a worker.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request {
    /// Create the store and fill it, as this row says.
    Load(Row),
    /// Open the store as it is.
    Open,
    /// Delete the setup's ranges.
    RemoveRanges,
    /// Check every entry, which also warms the caches.
    Verify,
    Flush,
    Close,
    /// Report the store's size and how its filters do.
    Space,
    /// Report the memory now in use.
    Memory,
    /// Make so many lookups of the round's row, untimed.
    WarmUp(Round, u64),
    Round(Round),
}

/// A running worker. Dropping it ends the process and deletes the store, unless that is shelved.
pub struct Worker {
    pub contender: Contender,
    process: Child,
    answers: BufReader<ChildStdout>,
    folder: Folder,
}

impl Worker {
    /// Starts a worker, whose store is in `folder`.
    pub fn start(contender: Contender, setup: Setup, folder: Folder) -> Result<Self> {
        let assignment = Assignment { contender, setup, dir: folder.path().into() };
        let mut process = Command::new(std::env::current_exe()?)
            .args(["--worker", &serde_json::to_string(&assignment)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Worker { contender, process, answers, folder })
    }

    /// The store's directory.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// Has the worker carry out `request`, and waits for its figures.
    pub fn ask(&mut self, request: Request) -> Result<Sample> {
        let name = self.contender.label();
        let requests = self.process.stdin.as_mut().expect("it is piped");
        let mut line = String::new();
        let sent = writeln!(requests, "{}", serde_json::to_string(&request)?);
        if sent.is_err() || self.answers.read_line(&mut line)? == 0 {
            bail!("{name}: its process ended with {}", self.process.wait()?);
        }
        let answer: Result<Sample, String> = serde_json::from_str(&line)?;
        answer.map_err(|error| anyhow!("{name}: {error}"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // The store is thrown away, so there is nothing to close cleanly. Both calls fail only if
        // the process has gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The worker's side: serves requests until its input ends.
pub fn serve(assignment: &str) -> Result<()> {
    let assignment: Assignment = serde_json::from_str(assignment)?;
    match assignment.contender.loaded_as() {
        contender if contender.is_skipstone() => {
            Store::<engines::skipstone::Skipstone>::serve(assignment)
        }
        #[cfg(feature = "rocksdb")]
        Contender::RocksdbCache => Store::<engines::rocksdb::Rocksdb>::serve(assignment),
        Contender::Fjall => Store::<engines::fjall::Fjall>::serve(assignment),
        Contender::Lmdb => Store::<engines::lmdb::Lmdb>::serve(assignment),
        Contender::Redb => Store::<engines::redb::Redb>::serve(assignment),
        Contender::ParityDb => Store::<engines::parity::Parity>::serve(assignment),
        Contender::Device => answer_requests(|request| match request {
            Request::Load(_) => device::fill(&assignment.dir, &assignment.setup),
            Request::Round(round) => device::read(&assignment.dir, &round),
            _ => Ok(Sample::new()),
        }),
        contender => bail!("this build has no {}", contender.label()),
    }
}

fn answer_requests(mut carry_out: impl FnMut(Request) -> Result<Sample>) -> Result<()> {
    // An earlier store may have just been deleted.
    os::write_back();
    for line in io::stdin().lines() {
        let mut answer = carry_out(serde_json::from_str(&line?)?);
        os::write_back();
        if let Ok(sample) = &mut answer {
            // A counter that this system lacks, or bits per key where no table exists yet.
            sample.retain(|(_, value)| value.is_finite());
        }
        println!("{}", serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))?);
    }
    Ok(())
}

struct Store<E> {
    assignment: Assignment,
    engine: Option<E>,
    model: Model,
    /// The memory that the harness itself takes.
    base: Memory,
}

impl<E: Engine> Store<E> {
    fn serve(assignment: Assignment) -> Result<()> {
        let model = Model::new(&assignment.setup);
        if assignment.setup.free_memory_bytes.is_none() {
            // Now, so that the list counts as the harness's memory and not the engine's.
            model.loaded();
        }
        let mut store = Store::<E> { assignment, engine: None, model, base: Memory::now() };
        answer_requests(|request| {
            let sample = store.carry_out(request)?;
            store.engine.as_ref().map_or(Ok(()), E::wait_until_idle)?;
            Ok(sample)
        })
    }

    fn carry_out(&mut self, request: Request) -> Result<Sample> {
        let engine = self.engine.as_ref().context("the store is closed");
        match request {
            Request::Open => self.engine = Some(self.open()?),
            Request::Close => self.engine = None,
            Request::Flush => engine?.flush()?,
            Request::Verify => load::verify(engine?, &self.model)?,
            Request::RemoveRanges => {
                load::remove_ranges(engine?, &mut self.model, self.assignment.setup.range_deletes)?;
            }
            Request::WarmUp(round, lookups) => {
                disk::warm_up(engine?, &self.model, &round, lookups)?
            }
            Request::Load(row) => {
                let (engine, sample) = load::load(|| self.open(), &self.model, row)?;
                self.engine = Some(engine);
                return Ok(sample);
            }
            Request::Space => {
                let mut sample = load::filter_figures(engine?, &self.model)?;
                sample.push((Metric::DiskBytes, os::disk_bytes(&self.assignment.dir)? as f64));
                return Ok(sample);
            }
            Request::Memory => {
                let used = Memory::now().since(self.base);
                return Ok(vec![
                    (Metric::WarmHeap, used.heap),
                    (Metric::WarmResident, used.resident),
                ]);
            }
            Request::Round(round) => {
                return match round.row {
                    Row::Reopen => self.reopen(&round),
                    Row::Overwrite => {
                        let Assignment { setup, dir, .. } = &self.assignment;
                        overwrite::overwrite(engine?, &self.model, setup, dir, &round)
                    }
                    row if row.is_cold() => self.cold_round(&round),
                    row if row.reaches_disk() => {
                        disk::read(engine?, &mut self.model, &self.assignment.setup, &round)
                    }
                    _ => run_on_open_store(engine?, &mut self.model, &round),
                };
            }
        }
        Ok(Sample::new())
    }

    fn open(&self) -> Result<E> {
        let Assignment { contender, setup, dir } = &self.assignment;
        E::open(dir, *contender, setup)
    }

    /// Times a close, an open and one lookup, so that work put off or done early still counts.
    /// As loaded, the log holds a known number of entries; flushed, it holds none.
    fn reopen(&mut self, round: &Round) -> Result<Sample> {
        let engine = self.engine.take().context("the store is closed")?;
        engine.flush()?;
        let logged = if round.state == Some(State::Loaded) { self.model.ids / 100 } else { 0 };
        let first = round.scratch_id();
        let keys = self.model.keys(first..first + logged);
        engine.write_batches(self.model.pairs(&keys, first))?;
        engine.wait_until_idle()?;
        os::write_back();

        let lookup = Lookups::new(&self.model, true, 1, &mut round.random());
        let mut reopened = None;
        let seconds = time(|| {
            drop(engine);
            lookup.get_each(&mut reopened.insert(self.open()?).reader()?).map(drop)
        })?;
        self.engine = reopened;
        let engine = self.engine.as_ref().expect("it was just opened");
        threads::read_back(engine, self.model.pairs(&keys, first))?;
        Ok(per_operation(seconds, 1))
    }

    /// Runs a round on a store just opened, with none of its data in the page cache. It starts and
    /// ends closed, since pages that any process has mapped cannot be evicted.
    fn cold_round(&mut self, round: &Round) -> Result<Sample> {
        let Assignment { contender, setup, dir } = &self.assignment;
        let open_cold = |dir: &Path| {
            os::evict(dir)?;
            let engine = E::open(dir, *contender, &Setup { cold: true, ..*setup })?;
            engine.wait_until_idle()?;
            // What the opening read ahead goes too. What the engine loaded or mapped stays.
            os::write_back();
            os::evict(dir).map(|()| engine)
        };
        match round.row {
            Row::ColdVerify => {
                os::evict(dir)?;
                disk::whole_store(setup, || {
                    let entries = E::verify_files(dir)?;
                    ensure!(
                        entries == setup.entries,
                        "wrong answer: it verified {entries} entries"
                    );
                    Ok(())
                })
            }
            Row::ColdCompact => {
                let copy = Folder::copy_of(dir, dir.parent().context("the store has no parent")?)?;
                let engine = open_cold(copy.path())?;
                let sample = disk::whole_store(setup, || engine.compact())?;
                load::verify(&engine, &self.model).map(|()| sample)
            }
            _ => disk::read(&open_cold(dir)?, &mut self.model, setup, round),
        }
    }
}

/// Runs a round of any row that needs no more than an open store.
pub fn run_on_open_store(engine: &impl Engine, model: &mut Model, round: &Round) -> Result<Sample> {
    use Row::*;
    match round.row {
        row if row.is_read() => warm(engine, model, |model| reads::read(engine, model, round)),
        YcsbA | YcsbB | YcsbC | YcsbD | YcsbE | YcsbF => {
            warm(engine, model, |model| mixed::ycsb(engine, model, round))
        }
        Mixgraph => warm(engine, model, |model| production::mixgraph(engine, model, round)),
        TwitterCache => warm(engine, model, |model| production::cache(engine, model, round)),
        InsertIfAbsent => {
            warm(engine, model, |model| mixed::insert_if_absent(engine, model, round))
        }
        TwoReadersAbsent | TwoReadersPresent => threads::two_readers(engine, model, round),
        BesideWriterAbsent | BesideWriterPresent => threads::beside_writer(engine, model, round),
        PacedWrites => threads::paced_writer(engine, model, round),
        Synced1 | Synced8 => threads::synced_writers(engine, model, round),
        row => bail!("{} is not run in rounds", row.label()),
    }
}

/// Runs a round. If it had to go to the disk, because the system had taken pages out of its cache,
/// the store is warmed and the round is run once more.
fn warm(
    engine: &impl Engine,
    model: &mut Model,
    run: impl Fn(&mut Model) -> Result<Sample>,
) -> Result<Sample> {
    const COLD_BYTES: f64 = 200e3;
    let measure = |model: &mut Model| {
        let before = os::bytes_read();
        run(model).map(|sample| (sample, os::bytes_read() - before))
    };
    let (mut sample, mut disk_bytes) = measure(model)?;
    if disk_bytes >= COLD_BYTES {
        eprintln!(
            "  note: a warm round read {:.1} MB from disk, and is run again",
            disk_bytes / 1e6
        );
        engine.wait_until_idle()?;
        load::verify(engine, model)?;
        (sample, disk_bytes) = measure(model)?;
    }
    if disk_bytes >= COLD_BYTES {
        eprintln!("  warning: it read {:.1} MB again: is memory short?", disk_bytes / 1e6);
    }
    Ok(sample)
}
