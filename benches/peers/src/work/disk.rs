//! Reads that reach the disk: in a cold store, and in one that is larger than memory.

use anyhow::Result;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::Zipf;

use super::mixed::{self, ZIPF_EXPONENT};
use super::reads::{self, LOOKUPS_PER_STEP, Lookups};
use super::threads::together;
use super::{Round, per_operation, time};
use crate::data::mix;
use crate::engines::Engine;
use crate::model::Model;
use crate::os;
use crate::plan::{Row, Setup};
use crate::results::{Metric, Sample};

/// A cold round ends once it has fetched this share of the data, so that on average half as large
/// a share of its reads finds a page that the round itself fetched.
const MAX_FETCHED_SHARE: f64 = 0.02;

/// The fewest reads between two looks at the clock and at the bytes fetched.
const MIN_READS_PER_STEP: usize = 32;

/// A warm-up keeps this many reads in flight, so that it is quick in any engine.
const WARM_UP_THREADS: u64 = 16;

/// Runs a round in steps until its time is used, or until a cold store would stop being cold.
pub fn read(
    engine: &impl Engine,
    model: &mut Model,
    setup: &Setup,
    round: &Round,
) -> Result<Sample> {
    let (row, random) = (round.row, &mut round.random());
    let count = row.keys_in_call().unwrap_or(1).max(MIN_READS_PER_STEP);
    if row == Row::ColdInsertIfAbsent {
        return in_steps(setup, round, || Ok((mixed::offer(engine, model, count, random)?, count)));
    }
    let reader = &mut engine.reader()?;
    let sample = in_steps(setup, round, || match row {
        Row::SkewedBatches => Ok((draw(model, row, count, random)?.get_as(row, reader)?, count)),
        _ => reads::step(row, count, reader, model, random),
    })?;
    if row == Row::ColdEmptyRange {
        reads::check_filled_ranges(reader, model, random)?;
    }
    Ok(sample)
}

/// Times `work`, which passes once over all the entries.
pub fn whole_store(setup: &Setup, work: impl FnOnce() -> Result<()>) -> Result<Sample> {
    let before = os::bytes_read();
    let seconds = time(work)?;
    Ok(sample(seconds, os::bytes_read() - before, setup.entries as usize))
}

/// Makes `lookups` lookups of the round's row, which leaves the caches as a long run would.
pub fn warm_up(engine: &impl Engine, model: &Model, round: &Round, lookups: u64) -> Result<()> {
    let mut random = round.random();
    let seeds: Vec<u64> = (0..WARM_UP_THREADS).map(|_| random.random()).collect();
    let look_up = |&seed: &u64| {
        let (reader, random) = (&mut engine.reader()?, &mut SmallRng::seed_from_u64(seed));
        let mut left = lookups.div_ceil(WARM_UP_THREADS) as usize;
        while left > 0 {
            let count = left.min(LOOKUPS_PER_STEP);
            draw(model, round.row, count, random)?.get_as(round.row, reader)?;
            left -= count;
        }
        Ok(())
    };
    together(&seeds, look_up).map(drop)
}

/// Present keys, uniform or skewed as `row` says. The favourites are scattered over all the keys.
fn draw(model: &Model, row: Row, count: usize, random: &mut SmallRng) -> Result<Lookups> {
    if row != Row::SkewedBatches {
        return Ok(Lookups::new(model, true, count, random));
    }
    let ranks = Zipf::new(model.ids as f64, ZIPF_EXPONENT).map_err(anyhow::Error::msg)?;
    Ok(Lookups::of_ids(model, (0..count).map(|_| mix(random.sample(ranks) as u64) % model.ids)))
}

/// Repeats `step`, which returns its seconds and its units of work.
fn in_steps(
    setup: &Setup,
    round: &Round,
    mut step: impl FnMut() -> Result<(f64, usize)>,
) -> Result<Sample> {
    let max_bytes = MAX_FETCHED_SHARE * setup.data_bytes() as f64;
    let (before, mut seconds, mut operations) = (os::bytes_read(), 0.0, 0);
    loop {
        let (step_seconds, step_operations) = step()?;
        seconds += step_seconds;
        operations += step_operations;
        let bytes = os::bytes_read() - before;
        if seconds >= round.seconds || (round.row.is_cold() && bytes >= max_bytes) {
            if bytes == 0.0 && matches!(round.row, Row::ColdGet | Row::ColdSeek | Row::ColdScan) {
                eprintln!("  warning: a cold round read nothing: are the stores on a real disk?");
            }
            return Ok(sample(seconds, bytes, operations));
        }
    }
}

fn sample(seconds: f64, bytes_read: f64, operations: usize) -> Sample {
    let mut sample = per_operation(seconds, operations);
    sample.push((Metric::BytesRead, bytes_read / operations as f64));
    sample
}
