//! Lookups and scans by one thread.

use anyhow::Result;
use rand::{Rng, rngs::SmallRng};

use super::{Round, per_operation, time};
use crate::data::Keys;
use crate::engines::{Engine, Reader};
use crate::model::{Digest, Model};
use crate::plan::Row;
use crate::results::Sample;

/// Keys made at a time. They fit in the CPU's cache, so fetching them adds no miss.
pub const LOOKUPS_PER_STEP: usize = 2048;
const SEEKS_PER_STEP: usize = 64;
const MULTI_GET_KEYS: usize = 64;
const ENTRIES_PER_SEEK: usize = 100;
/// A scan reads the whole store, or this much of a larger one.
const MAX_SCAN_ENTRIES: usize = 5_000_000;

/// Uniformly random keys to look up, and the digest of the right answers.
pub struct Lookups {
    pub keys: Keys,
    pub expected: Digest,
}

impl Lookups {
    /// Makes `count` keys that were all written, or that never were.
    pub fn new(model: &Model, present: bool, count: usize, random: &mut SmallRng) -> Self {
        let (mut keys, mut expected) = (Keys::new(model.shape), Digest::default());
        for _ in 0..count {
            let id = random.random_range(0..model.ids);
            if present {
                let code = model.shape.code(id);
                keys.push(code);
                expected.answer(model.get(code));
            } else {
                keys.push_absent(id, random.random());
                expected.answer(None);
            }
        }
        Lookups { keys, expected }
    }

    /// Gets the keys one by one, and returns the seconds that it took.
    pub fn get_each(&self, reader: &mut impl Reader) -> Result<f64> {
        checked(self.expected, |digest| {
            self.keys.iter().try_for_each(|key| reader.get(key, |value| digest.answer(value)))
        })
    }

    fn get_in_groups(&self, reader: &mut impl Reader) -> Result<f64> {
        let keys: Vec<&[u8]> = self.keys.iter().collect();
        checked(self.expected, |digest| {
            keys.chunks(MULTI_GET_KEYS)
                .try_for_each(|group| reader.multi_get(group, |value| digest.answer(value)))
        })
    }
}

/// Times `work`, and fails unless the answers that it digests are the expected ones.
pub fn checked(expected: Digest, work: impl FnOnce(&mut Digest) -> Result<()>) -> Result<f64> {
    let mut digest = Digest::default();
    let seconds = time(|| work(&mut digest))?;
    digest.check(expected)?;
    Ok(seconds)
}

/// Runs a read row in steps, each with new keys, until the round's time is used.
pub fn read(engine: &impl Engine, model: &Model, round: &Round) -> Result<Sample> {
    let (reader, random) = (&mut engine.reader()?, &mut round.random());
    let present = matches!(round.row, Row::GetPresent | Row::MultiGetPresent);
    let (mut seconds, mut operations) = (0.0, 0);
    while seconds < round.seconds {
        let (step_seconds, step_operations) = match round.row {
            Row::Seek => seek(reader, model, random)?,
            Row::Scan => scan(reader, model, random)?,
            row => {
                let lookups = Lookups::new(model, present, LOOKUPS_PER_STEP, random);
                let seconds = match row {
                    Row::GetAbsent | Row::GetPresent => lookups.get_each(reader)?,
                    _ => lookups.get_in_groups(reader)?,
                };
                (seconds, LOOKUPS_PER_STEP)
            }
        };
        seconds += step_seconds;
        operations += step_operations;
    }
    Ok(per_operation(seconds, operations))
}

fn seek(reader: &mut impl Reader, model: &Model, random: &mut SmallRng) -> Result<(f64, usize)> {
    let starts = (0..SEEKS_PER_STEP).map(|_| model.shape.code(random.random_range(0..model.ids)));
    let (seconds, _) = scan_from(reader, model, starts, ENTRIES_PER_SEEK)?;
    Ok((seconds, SEEKS_PER_STEP))
}

fn scan(reader: &mut impl Reader, model: &Model, random: &mut SmallRng) -> Result<(f64, usize)> {
    let position = random.random_range(0..=model.loaded.len().saturating_sub(MAX_SCAN_ENTRIES));
    scan_from(reader, model, [model.loaded[position]], MAX_SCAN_ENTRIES)
}

/// Reads up to `limit` entries from each start, and returns the seconds taken and entries read.
fn scan_from(
    reader: &mut impl Reader,
    model: &Model,
    starts: impl IntoIterator<Item = u64>,
    limit: usize,
) -> Result<(f64, usize)> {
    let (mut keys, mut expected, mut entries) = (Keys::new(model.shape), Digest::default(), 0);
    for start in starts {
        keys.push(start);
        entries += model.expect_scan(start, limit, &mut expected);
    }
    let seconds = checked(expected, |digest| {
        keys.iter().try_for_each(|start| {
            reader.scan(start, limit, |(key, value)| digest.entry(key, value))
        })
    })?;
    Ok((seconds, entries))
}
