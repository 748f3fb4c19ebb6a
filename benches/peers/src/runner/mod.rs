//! Runs one case: starts the workers, gives them turns, and collects their figures.
//!
//! Exactly one worker has a turn at any time. Within a row the contenders alternate round by round,
//! and the one that goes first changes, so that a slow spell of the machine falls on all alike.

mod beyond_memory;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::os::loop_device::LoopDevice;
use crate::plan::{Case, Contender, Row, Setup, State};
use crate::report::table;
use crate::results::{CaseResult, Measure, Metric, Sample};
use crate::stores::{Folder, Shelf};
use crate::work::Round;
use crate::worker::{Request, Worker};

/// A scan takes seconds and is steady, so it gets no more rounds than this.
const MAX_SCAN_ROUNDS: usize = 3;

/// What all the cases of a run share.
pub struct Settings<'a> {
    /// The length of a round.
    pub seconds: f64,
    /// Scales the warm-up of a store that is larger than memory.
    pub warm_up: f64,
    /// Whether memory is really taken away from such a store. A smoke run takes none.
    pub holds_memory: bool,
    /// Where the stores that are not shelved go.
    pub dir: &'a Path,
}

/// Runs `case`. If it needs a loop device and can't have one, it says so and has no result.
pub fn run(case: &Case, settings: &Settings, shelf: &mut Shelf) -> Result<Option<CaseResult>> {
    let start = Instant::now();
    eprintln!("{}: {}, {} entries", case.name, case.title, case.setup.entries);
    let needs_device = case.setup.journaled
        || case.heats.iter().flatten().any(|one| one.read_ahead_kib().is_some());
    let make_device = || LoopDevice::new(settings.dir, 4 * case.setup.ample_bytes() as u64);
    let device = match needs_device.then(make_device).transpose() {
        Ok(device) => device,
        Err(error) => {
            eprintln!("{}: skipped: {error:#}\n", case.name);
            return Ok(None);
        }
    };
    let result = CaseResult::new(case, settings.seconds);
    let mut runner = Runner { case, settings, shelf, workers: Vec::new(), device, seed: 0, result };
    runner.rows_that_start_empty()?;
    if case.rows.iter().any(|&row| row == Row::LoadBatches || !row.starts_empty()) {
        case.heats.iter().try_for_each(|heat| runner.heat(heat))?;
    }
    runner.workers.clear();
    eprintln!("{}: done in {:.0} s\n", case.name, start.elapsed().as_secs_f64());
    Ok(Some(runner.result))
}

struct Runner<'a> {
    case: &'a Case,
    settings: &'a Settings<'a>,
    shelf: &'a mut Shelf,
    workers: Vec<Worker>,
    /// After the workers, whose stores may be on it, so that it is dropped after them.
    device: Option<LoopDevice>,
    seed: u64,
    result: CaseResult,
}

impl Runner<'_> {
    fn heat(&mut self, heat: &[Contender]) -> Result<()> {
        if let Some(free_bytes) = self.case.setup.free_memory_bytes {
            return self.beyond_memory(heat, free_bytes);
        }
        if self.case.shelved { self.take_from_shelf(heat) } else { self.load(heat) }?;
        self.read_rows()?;
        self.later_rows()
    }

    /// Each of these rounds gets a new process and a new store.
    fn rows_that_start_empty(&mut self) -> Result<()> {
        let case = self.case;
        for &row in case.rows.iter().filter(|row| row.starts_empty()) {
            let rounds = match row {
                // The last round is the load that the other rows then read.
                Row::LoadBatches => case.load_rounds - 1,
                Row::Synced1 | Row::Synced8 => case.rounds,
                _ => case.load_rounds,
            };
            let all = case.heats.iter().flatten().copied().unique();
            let mut contenders: Vec<_> = all.filter(|&one| case.runs(one, row)).collect();
            for _ in 0..rounds {
                let round = self.next_round(row, None);
                for &contender in &contenders {
                    let sample = self.on_empty_store(contender, round).context(row.label())?;
                    self.record(row, None, contender, sample);
                }
                let first = contenders.len().min(1);
                contenders.rotate_left(first);
            }
            if !row.is_load() {
                self.show(row, None);
            }
        }
        Ok(())
    }

    fn on_empty_store(&self, contender: Contender, round: Round) -> Result<Sample> {
        if round.row.is_load() {
            let mut worker = self.start_empty(contender, self.case.setup)?;
            let sample = worker.ask(Request::Load(round.row))?;
            worker.ask(Request::Verify)?;
            return Ok(sample);
        }
        let setup = self.case.setup;
        let (setup, first, round) = match round.row {
            Row::Overwrite => (setup, Request::Load(Row::LoadBatches), round),
            Row::PacedWrites => {
                (setup, Request::Open, Round { seconds: self.paced_seconds()?, ..round })
            }
            _ => (Setup { entries: 0, synced: true, ..setup }, Request::Open, round),
        };
        let mut worker = self.start_empty(contender, setup)?;
        worker.ask(first)?;
        worker.ask(Request::Round(round))
    }

    /// Twice the time of RocksDB's load in single writes. In a run without it, of the slowest engine's.
    fn paced_seconds(&self) -> Result<f64> {
        let singles = Measure { row: Row::LoadSingles, state: None, metric: Metric::Time };
        let times =
            self.result.contenders().into_iter().filter_map(|one| self.result.median(singles, one));
        let each_ns =
            self.result.median(singles, Contender::RocksdbCache).or(times.reduce(f64::max));
        let each_ns =
            each_ns.context("its rate comes from the row load-singles, so choose that too")?;
        Ok(2.0 * each_ns * self.case.setup.entries as f64 / 1e9)
    }

    fn start_empty(&self, contender: Contender, setup: Setup) -> Result<Worker> {
        Worker::start(
            contender,
            setup,
            Folder::new(self.device.as_ref().map_or(self.settings.dir, LoopDevice::path))?,
        )
    }

    /// Leaves exactly the contenders of `heat` running: loaded, checked and warm.
    fn load(&mut self, heat: &[Contender]) -> Result<()> {
        self.workers.retain(|worker| heat.contains(&worker.contender));
        let veterans = self.workers.len();
        for &contender in heat {
            if self.worker(contender).is_some() {
                continue;
            }
            let worker = match self.worker(contender.loaded_as()) {
                Some(loaded) => {
                    let copy = Folder::copy_of(loaded.dir(), self.settings.dir)?;
                    let mut worker = Worker::start(contender, self.case.setup, copy)?;
                    worker.ask(Request::Open)?;
                    worker
                }
                None => {
                    let mut worker = self.start_empty(contender, self.case.setup)?;
                    let sample = worker.ask(Request::Load(Row::LoadBatches))?;
                    self.record(Row::LoadBatches, None, contender, sample);
                    if self.case.rows.contains(&Row::Space) {
                        self.record(Row::Space, None, contender, worker.ask(Request::Space)?);
                    }
                    worker
                }
            };
            self.workers.push(worker);
        }
        if self.case.setup.range_deletes > 0 {
            for worker in &mut self.workers[veterans..] {
                worker.ask(Request::RemoveRanges)?;
            }
        }
        self.show(Row::Space, None);
        self.ask_all(Request::Verify)
    }

    /// Starts the contenders of `heat` on shelved stores. Those that have warm rows are left warm.
    fn take_from_shelf(&mut self, heat: &[Contender]) -> Result<()> {
        let case = self.case;
        for &contender in heat {
            if let Some(sample) = self.shelf.stock(case, contender)? {
                self.record(Row::LoadBatches, None, contender, sample);
            }
        }
        for &contender in heat {
            let folder = match &self.device {
                Some(device) => Folder::copy_of(&self.shelf.place(case, contender), device.path())?,
                None => self.shelf.lend(case, contender)?,
            };
            let mut worker = Worker::start(contender, case.setup, folder)?;
            worker.ask(Request::Open)?;
            if case.runs_any(contender, |row| row.is_read() || row.is_from_production()) {
                worker.ask(Request::Verify)?;
            }
            self.workers.push(worker);
        }
        Ok(())
    }

    fn read_rows(&mut self) -> Result<()> {
        let case = self.case;
        for &state in &case.states {
            if state == State::Flushed && !case.shelved {
                self.ask_all(Request::Flush)?;
                self.ask_all(Request::Verify)?;
            }
            for &row in case.rows.iter().filter(|row| row.is_read()) {
                self.interleave(row, Some(state))?;
            }
        }
        if case.rows.contains(&Row::Memory) {
            for worker in &mut self.workers {
                let sample = worker.ask(Request::Memory)?;
                self.result.record(Row::Memory, None, worker.contender, sample);
            }
            self.show(Row::Memory, None);
        }
        Ok(())
    }

    /// The rows that change the store or its caches, in the order of [`Row`].
    fn later_rows(&mut self) -> Result<()> {
        let case = self.case;
        let first_cold = case.rows.iter().copied().find(|row| row.is_cold());
        for &row in case.rows.iter().filter(|row| !row.is_read() && !row.starts_empty()) {
            let has_more = |one| case.runs_any(one, |later| (row..Row::Space).contains(&later));
            self.workers.retain(|worker| row >= Row::Space || has_more(worker.contender));
            match row {
                Row::Space | Row::Memory => {}
                Row::Reopen => {
                    case.states.iter().try_for_each(|&state| self.interleave(row, Some(state)))?;
                }
                _ if Some(row) == first_cold => {
                    self.ask_all(Request::Flush)?;
                    self.ask_all(Request::Close)?;
                    self.interleave(row, None)?;
                }
                _ => self.interleave(row, None)?,
            }
        }
        Ok(())
    }

    fn interleave(&mut self, row: Row, state: Option<State>) -> Result<()> {
        let most = if row == Row::Scan { MAX_SCAN_ROUNDS } else { usize::MAX };
        let takes_part = |&index: &usize| self.case.runs(self.workers[index].contender, row);
        let order = (0..self.workers.len()).filter(takes_part).collect_vec();
        for first in 0..self.case.rounds.min(most) {
            let round = self.next_round(row, state);
            for &index in order.iter().cycle().skip(first).take(order.len()) {
                let worker = &mut self.workers[index];
                if let Some((device, kib)) =
                    self.device.as_ref().zip(worker.contender.read_ahead_kib())
                {
                    device.set_read_ahead(kib)?;
                }
                let sample = worker.ask(Request::Round(round)).context(row.label())?;
                self.result.record(row, state, worker.contender, sample);
            }
        }
        self.show(row, state);
        Ok(())
    }

    fn next_round(&mut self, row: Row, state: Option<State>) -> Round {
        self.seed += 1;
        Round { row, state, seed: self.seed, seconds: self.settings.seconds }
    }

    fn worker(&self, contender: Contender) -> Option<&Worker> {
        self.workers.iter().find(|worker| worker.contender == contender)
    }

    fn ask_all(&mut self, request: Request) -> Result<()> {
        self.workers.iter_mut().try_for_each(|worker| worker.ask(request).map(drop))
    }

    /// Records a sample of a row that was asked for. A load can take minutes, so each is shown.
    fn record(&mut self, row: Row, state: Option<State>, contender: Contender, sample: Sample) {
        if self.case.rows.contains(&row) && self.case.runs(contender, row) {
            self.result.record(row, state, contender, sample);
            if row.is_load() {
                self.show(row, state);
            }
        }
    }

    fn show(&self, row: Row, state: Option<State>) {
        eprint!("{}", table::progress(&self.result, row, state));
    }
}
