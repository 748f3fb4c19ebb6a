//! Reads mixed with writes, by one thread: YCSB's core workloads, and deduplication.
//!
//! A round is a fixed list of operations, so all engines hold the same entries after it.

use anyhow::Result;
use rand::{Rng, rngs::SmallRng};
use rand_distr::Zipf;

use super::reads::checked;
use super::{Round, per_operation};
use crate::data::{Keys, mix};
use crate::engines::{BATCH, Engine, Pair, Reader};
use crate::model::{Digest, Model};
use crate::plan::Row;
use crate::results::Sample;

/// YCSB's default skew.
pub const ZIPF_EXPONENT: f64 = 0.99;

/// What a workload asks for next. The numbers are the codes of keys.
#[derive(Clone, Copy)]
pub enum Step {
    Read(u64),
    /// Reads a key that is never written.
    Miss(u64),
    Scan {
        start: u64,
        limit: usize,
    },
    /// Writes a new key.
    Insert,
    Update(u64),
    ReadAndUpdate(u64),
}

/// A step as the engine is given it, beside its key.
enum Operation {
    Read,
    Scan { limit: usize },
    Write { code: u64, version: u32 },
    ReadAndWrite { code: u64, version: u32 },
}

impl Step {
    /// Applies the step to the model and adds its answers to `expected`. Returns its key's code too.
    fn apply(self, model: &mut Model, expected: &mut Digest) -> (u64, Operation) {
        match self {
            Step::Read(code) => {
                expected.answer(model.get(code));
                (code, Operation::Read)
            }
            Step::Miss(code) => {
                expected.answer(None);
                (code, Operation::Read)
            }
            Step::Scan { start, limit } => {
                model.expect_scan(start, limit, expected);
                (start, Operation::Scan { limit })
            }
            Step::Insert => {
                let code = model.insert();
                (code, Operation::Write { code, version: 0 })
            }
            Step::Update(code) => (code, Operation::Write { code, version: model.update(code) }),
            Step::ReadAndUpdate(code) => {
                expected.answer(model.get(code));
                (code, Operation::ReadAndWrite { code, version: model.update(code) })
            }
        }
    }
}

/// Draws `count` steps and works out their answers, and then times the engine on them.
pub fn run_steps(
    engine: &impl Engine,
    model: &mut Model,
    count: usize,
    mut draw: impl FnMut(&Model) -> Step,
) -> Result<Sample> {
    let (mut keys, mut expected) = (Keys::new(model.shape), Digest::default());
    let mut operations = Vec::with_capacity(count);
    for _ in 0..count {
        let (code, operation) = draw(model).apply(model, &mut expected);
        keys.push(code);
        operations.push(operation);
    }
    let mut reader = engine.reader()?;
    let seconds = checked(expected, |digest| {
        keys.iter().zip(&operations).try_for_each(|(key, operation)| match *operation {
            Operation::Read => reader.get(key, |value| digest.answer(value)),
            Operation::Scan { limit } => reader.scan(key, limit, |(k, v)| digest.entry(k, v)),
            Operation::Write { code, version } => engine.put(key, model.values.get(code, version)),
            Operation::ReadAndWrite { code, version } => {
                reader.get(key, |value| digest.answer(value))?;
                engine.put(key, model.values.get(code, version))
            }
        })
    })?;
    Ok(per_operation(seconds, count))
}

/// Runs a round of the YCSB workload that `round` names.
pub fn ycsb(engine: &impl Engine, model: &mut Model, round: &Round) -> Result<Sample> {
    let write_share = match round.row {
        Row::YcsbA | Row::YcsbF => 0.5,
        Row::YcsbC => 0.0,
        _ => 0.05,
    };
    let count = round.operations(if round.row == Row::YcsbE { 50e3 } else { 500e3 });
    let ranks = Zipf::new(model.ids as f64, ZIPF_EXPONENT).map_err(anyhow::Error::msg)?;
    let mut random = round.random();
    run_steps(engine, model, count, |model| {
        let rank = random.sample(ranks) as u64;
        // D favours the newest entries. The others scatter their favourites over all ages.
        let loaded = model.loaded().len() as u64;
        let id = if round.row == Row::YcsbD { model.ids - rank } else { mix(rank) % loaded };
        let code = model.shape.code(id);
        match (round.row, random.random_bool(write_share)) {
            (Row::YcsbE, false) => Step::Scan { start: code, limit: random.random_range(1..=100) },
            (_, false) => Step::Read(code),
            (Row::YcsbD | Row::YcsbE, true) => Step::Insert,
            (Row::YcsbF, true) => Step::ReadAndUpdate(code),
            (_, true) => Step::Update(code),
        }
    })
}

/// Runs a round of [`offer`].
pub fn insert_if_absent(engine: &impl Engine, model: &mut Model, round: &Round) -> Result<Sample> {
    let count = round.operations(500e3);
    Ok(per_operation(offer(engine, model, count, &mut round.random())?, count))
}

/// Offers `count` entries in batches, and returns the seconds that it took. Half the keys are new.
/// The others come with a value that must be refused.
pub fn offer(
    engine: &impl Engine,
    model: &mut Model,
    count: usize,
    random: &mut SmallRng,
) -> Result<f64> {
    let known_ids = model.ids;
    let (mut keys, mut expected) = (Keys::new(model.shape), Digest::default());
    let mut offers = Vec::new();
    for _ in 0..count {
        let known = model.shape.code(random.random_range(0..known_ids));
        let (code, version) = match model.get(known).filter(|_| random.random_bool(0.5)) {
            Some(value) => {
                expected.answer(Some(value));
                (known, u32::MAX)
            }
            None => {
                expected.answer(None);
                (model.insert(), 0)
            }
        };
        keys.push(code);
        offers.push((code, version));
    }
    let values = offers.iter().map(|&(code, version)| model.values.get(code, version));
    let pairs: Vec<Pair> = keys.iter().zip(values).collect();
    checked(expected, |digest| {
        pairs
            .chunks(BATCH)
            .try_for_each(|batch| engine.insert_if_absent(batch, |value| digest.answer(value)))
    })
}
