//! The cases whose stores are larger than the memory that is left free.
//!
//! A warm-up is long, and the next engine's would undo it. So rounds are not interleaved here: each
//! engine has one turn, with all the free memory to itself.

use anyhow::{Context, Result};

use super::Runner;
use crate::os::ballast::Ballast;
use crate::os::{self, PAGE_BYTES};
use crate::plan::{Contender, Row, Setup};
use crate::results::Metric;
use crate::worker::{Request, Worker};

/// A warm-up's lookups for each page of free memory. Uniform keys fill the memory in about this
/// many, and skewed ones, most of which are found in it, replace what it holds.
const UNIFORM_WARM_UP: f64 = 1.5;
const SKEWED_WARM_UP: f64 = 6.0;

/// Skipstone refuses a smaller budget. Only a tiny run comes near it.
const MIN_BUDGET_BYTES: usize = skipstone::limits::MIN_MEMORY_BUDGET_BYTES;

impl Runner<'_> {
    pub(super) fn beyond_memory(&mut self, heat: &[Contender], free_bytes: u64) -> Result<()> {
        let case = self.case;
        let budget_bytes = case.setup.tight.then(|| self.half_of_filters()).transpose()?;
        let setup = Setup { cold: true, budget_bytes, ..case.setup };
        self.result.setup = setup;
        for &contender in heat {
            self.shelf.stock(case, contender)?;
            os::evict(&self.shelf.place(case, contender))?;
        }
        let mut ballast =
            self.settings.holds_memory.then(|| Ballast::leave(free_bytes)).transpose()?;
        for &contender in heat {
            // The same keys for every engine.
            self.seed = 0;
            let mut worker = Worker::start(contender, setup, self.shelf.lend(case, contender)?)?;
            worker.ask(Request::Open)?;
            for &row in case.rows.iter().filter(|&&row| case.runs(contender, row)) {
                self.warm_up_and_read(&mut worker, row, free_bytes).context(row.label())?;
            }
            worker.ask(Request::Close)?;
            os::evict(worker.dir())?;
            ballast.as_mut().map_or(Ok(()), Ballast::check)?;
        }
        Ok(())
    }

    fn warm_up_and_read(&mut self, worker: &mut Worker, row: Row, free_bytes: u64) -> Result<()> {
        let per_page = if row == Row::SkewedBatches { SKEWED_WARM_UP } else { UNIFORM_WARM_UP };
        let lookups = self.settings.warm_up * per_page * free_bytes as f64 / PAGE_BYTES as f64;
        worker.ask(Request::WarmUp(self.next_round(row, None), lookups as u64))?;
        for _ in 0..self.case.rounds {
            let sample = worker.ask(Request::Round(self.next_round(row, None)))?;
            self.record(row, None, worker.contender, sample);
        }
        self.show(row, None);
        Ok(())
    }

    /// Half the size of the filters in Skipstone's store.
    fn half_of_filters(&mut self) -> Result<usize> {
        let (case, ours) = (self.case, Contender::Skipstone);
        self.shelf.stock(case, ours)?;
        let mut worker = Worker::start(ours, case.setup, self.shelf.lend(case, ours)?)?;
        worker.ask(Request::Open)?;
        let sample = worker.ask(Request::Space)?;
        let bits = sample.iter().find(|(metric, _)| *metric == Metric::FilterBits);
        let bits_per_key = bits.context("Skipstone's store has no filters")?.1;
        Ok(MIN_BUDGET_BYTES.max((bits_per_key * case.setup.entries as f64 / 8.0 / 2.0) as usize))
    }
}
