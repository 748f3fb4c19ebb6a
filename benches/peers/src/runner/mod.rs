//! Runs one case: starts the workers, gives them turns, and collects their figures.
//!
//! Exactly one worker has a turn at any time. Within a row the contenders alternate round by round,
//! and the one that goes first changes, so that a slow spell of the machine falls on all alike.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::os;
use crate::plan::{Case, Contender, Row, Setup, State};
use crate::report::table;
use crate::results::{CaseResult, Sample};
use crate::work::Round;
use crate::worker::{Request, Worker};

/// A scan takes seconds and is steady, so it gets no more rounds than this.
const MAX_SCAN_ROUNDS: usize = 3;

/// Runs `case` with rounds of about `seconds`, keeping its stores beneath `dir`.
pub fn run(case: &Case, seconds: f64, dir: &Path) -> Result<CaseResult> {
    let start = Instant::now();
    let result = CaseResult::new(case, seconds);
    let mut runner = Runner { case, seconds, dir, workers: Vec::new(), seed: 0, result };
    eprintln!("{}: {}, {} entries", case.name, case.title, case.setup.entries);
    runner.rows_that_start_empty()?;
    if case.rows.iter().any(|&row| row == Row::LoadBatches || !row.starts_empty()) {
        for heat in &case.heats {
            runner.load(heat)?;
            runner.read_rows()?;
            runner.later_rows()?;
        }
    }
    runner.workers.clear();
    eprintln!("{}: done in {:.0} s\n", case.name, start.elapsed().as_secs_f64());
    Ok(runner.result)
}

struct Runner<'a> {
    case: &'a Case,
    seconds: f64,
    dir: &'a Path,
    workers: Vec<Worker>,
    seed: u64,
    result: CaseResult,
}

impl Runner<'_> {
    /// Each of these rounds gets a new process and a new store.
    fn rows_that_start_empty(&mut self) -> Result<()> {
        let case = self.case;
        for &row in case.rows.iter().filter(|row| row.starts_empty()) {
            let rounds = match row {
                // The last round is the load that the other rows then read.
                Row::LoadBatches => case.load_rounds - 1,
                _ if row.is_load() => case.load_rounds,
                _ => case.rounds,
            };
            let all = case.heats.iter().flatten().copied().unique();
            let mut contenders: Vec<_> = all.filter(|contender| contender.runs(row)).collect();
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
            let mut worker = Worker::start(contender, self.case.setup, self.dir)?;
            let sample = worker.ask(Request::Load(round.row))?;
            worker.ask(Request::Verify)?;
            return Ok(sample);
        }
        let setup = Setup { entries: 0, synced: true, ..self.case.setup };
        let mut worker = Worker::start(contender, setup, self.dir)?;
        worker.ask(Request::Open)?;
        worker.ask(Request::Round(round))
    }

    /// Leaves exactly the contenders of `heat` running: loaded, checked and warm.
    fn load(&mut self, heat: &[Contender]) -> Result<()> {
        self.workers.retain(|worker| heat.contains(&worker.contender));
        let veterans = self.workers.len();
        for &contender in heat {
            if self.worker(contender).is_some() {
                continue;
            }
            let mut worker = Worker::start(contender, self.case.setup, self.dir)?;
            match self.worker(Contender::RocksdbCache) {
                Some(loaded) if contender == Contender::RocksdbMmap => {
                    copy_store(loaded.dir(), worker.dir())?;
                    worker.ask(Request::Open)?;
                }
                _ => {
                    let sample = worker.ask(Request::Load(Row::LoadBatches))?;
                    self.record(Row::LoadBatches, None, contender, sample);
                    if self.case.rows.contains(&Row::Space) {
                        self.record(Row::Space, None, contender, worker.ask(Request::Space)?);
                    }
                }
            }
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

    fn read_rows(&mut self) -> Result<()> {
        let case = self.case;
        for &state in &case.states {
            if state == State::Flushed {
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
        for &row in case.rows.iter().filter(|row| !row.is_read() && !row.starts_empty()) {
            self.workers.retain(|worker| row >= Row::Space || worker.contender.runs(row));
            match row {
                Row::Space | Row::Memory => {}
                Row::Reopen => {
                    case.states.iter().try_for_each(|&state| self.interleave(row, Some(state)))?;
                }
                Row::ColdGet => {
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
        let count = self.workers.len();
        for first in 0..self.case.rounds.min(most) {
            let round = self.next_round(row, state);
            for turn in first..first + count {
                let worker = &mut self.workers[turn % count];
                let sample = worker.ask(Request::Round(round)).context(row.label())?;
                self.result.record(row, state, worker.contender, sample);
            }
        }
        self.show(row, state);
        Ok(())
    }

    fn next_round(&mut self, row: Row, state: Option<State>) -> Round {
        self.seed += 1;
        Round { row, state, seed: self.seed, seconds: self.seconds }
    }

    fn worker(&self, contender: Contender) -> Option<&Worker> {
        self.workers.iter().find(|worker| worker.contender == contender)
    }

    fn ask_all(&mut self, request: Request) -> Result<()> {
        self.workers.iter_mut().try_for_each(|worker| worker.ask(request).map(drop))
    }

    /// Records a sample of a row that was asked for. A load can take minutes, so each is shown.
    fn record(&mut self, row: Row, state: Option<State>, contender: Contender, sample: Sample) {
        if self.case.rows.contains(&row) {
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

/// Copies an idle RocksDB store. Tables never change, so they are linked, and the two
/// configurations read the same pages of the page cache.
fn copy_store(from: &Path, to: &Path) -> Result<()> {
    for path in os::files(from)? {
        let copy = to.join(path.strip_prefix(from)?);
        if path.extension().is_some_and(|extension| extension == "sst") {
            fs::hard_link(path, copy)?;
        } else {
            fs::copy(path, copy)?;
        }
    }
    Ok(())
}
