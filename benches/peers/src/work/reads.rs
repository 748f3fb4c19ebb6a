//! Lookups and scans by one thread.

use anyhow::{Result, ensure};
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
/// A scan reads the whole store, or this much of a larger one.
const MAX_SCAN_ENTRIES: usize = 5_000_000;

/// Keys to look up, and the digest of the right answers.
pub struct Lookups {
    pub keys: Keys,
    pub expected: Digest,
}

impl Lookups {
    /// Makes `count` uniformly random keys that were all written, or that never were.
    pub fn new(model: &Model, present: bool, count: usize, random: &mut SmallRng) -> Self {
        if present {
            return Self::of_ids(model, (0..count).map(|_| random.random_range(0..model.ids)));
        }
        let (mut keys, mut expected) = (Keys::new(model.shape), Digest::default());
        for _ in 0..count {
            keys.push_absent(random.random_range(0..model.ids), random.random());
            expected.answer(None);
        }
        Lookups { keys, expected }
    }

    /// The keys of entries that were written.
    pub fn of_ids(model: &Model, ids: impl Iterator<Item = u64>) -> Self {
        let (mut keys, mut expected) = (Keys::new(model.shape), Digest::default());
        for code in ids.map(|id| model.shape.code(id)) {
            keys.push(code);
            expected.answer(model.get(code));
        }
        Lookups { keys, expected }
    }

    /// Gets the keys one by one, and returns the seconds that it took.
    pub fn get_each(&self, reader: &mut impl Reader) -> Result<f64> {
        checked(self.expected, |digest| {
            self.keys.iter().try_for_each(|key| reader.get(key, |value| digest.answer(value)))
        })
    }

    /// Gets the keys as `row` does, singly or in groups, and returns the seconds that it took.
    pub fn get_as(&self, row: Row, reader: &mut impl Reader) -> Result<f64> {
        let Some(group_keys @ 2..) = row.keys_in_call() else { return self.get_each(reader) };
        let keys: Vec<&[u8]> = self.keys.iter().collect();
        checked(self.expected, |digest| {
            keys.chunks(group_keys)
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
    let count = if round.row.is_point_read() { LOOKUPS_PER_STEP } else { SEEKS_PER_STEP };
    let (mut seconds, mut operations) = (0.0, 0);
    while seconds < round.seconds {
        let (step_seconds, step_operations) = step(round.row, count, reader, model, random)?;
        seconds += step_seconds;
        operations += step_operations;
    }
    if round.row == Row::EmptyRange {
        check_filled_ranges(reader, model, random)?;
    }
    Ok(per_operation(seconds, operations))
}

/// Makes `count` reads of a row, or one scan, and returns the seconds taken and the units of work.
pub fn step(
    row: Row,
    count: usize,
    reader: &mut impl Reader,
    model: &Model,
    random: &mut SmallRng,
) -> Result<(f64, usize)> {
    use Row::*;
    let seconds = match row {
        Scan | ColdScan => return scan(reader, model, random),
        Seek | ColdSeek | Seek10 => {
            let starts = (0..count).map(|_| model.shape.code(random.random_range(0..model.ids)));
            scan_from(reader, model, starts, if row == Seek10 { 10 } else { 100 })?.0
        }
        EmptyRange | ColdEmptyRange => scan_empty_ranges(reader, model, count, random)?,
        LastBefore => find_last_before(reader, model, count, random)?,
        _ => {
            let present = !matches!(row, GetAbsent | MultiGetAbsent | ColdMultiGetAbsent);
            Lookups::new(model, present, count, random).get_as(row, reader)?
        }
    };
    Ok((seconds, count))
}

fn scan(reader: &mut impl Reader, model: &Model, random: &mut SmallRng) -> Result<(f64, usize)> {
    let position = random.random_range(0..=model.loaded().len().saturating_sub(MAX_SCAN_ENTRIES));
    scan_from(reader, model, [model.loaded()[position]], MAX_SCAN_ENTRIES)
}

/// Asks for all the keys of IDs that were never written.
fn scan_empty_ranges(
    reader: &mut impl Reader,
    model: &Model,
    count: usize,
    random: &mut SmallRng,
) -> Result<f64> {
    let draw = |_| model.shape.range_of_id(model.shape.absent_code(random.random()));
    let ranges: Vec<_> = (0..count).map(draw).collect();
    checked(Digest::default(), |digest| {
        ranges.iter().try_for_each(|[low, high]| {
            reader.scan_range(low, high, |(key, value)| digest.entry(key, value))
        })
    })
}

/// Asks for the keys of IDs that were written. An engine that called every range empty would pass
/// the timed rounds, so this follows them.
pub fn check_filled_ranges(
    reader: &mut impl Reader,
    model: &Model,
    random: &mut SmallRng,
) -> Result<()> {
    for _ in 0..SEEKS_PER_STEP {
        let code = model.shape.code(random.random_range(0..model.ids));
        let ([low, high], wanted) = (model.shape.range_of_id(code), model.shape.key(code));
        let mut found = None;
        reader.scan_range(&low, &high, |(key, value)| {
            if key == wanted {
                found = Some(value.to_vec());
            }
        })?;
        ensure!(found.as_deref() == model.get(code), "wrong answer: a range lacked an entry");
    }
    Ok(())
}

/// Finds the entry that precedes each of `count` absent keys.
fn find_last_before(
    reader: &mut impl Reader,
    model: &Model,
    count: usize,
    random: &mut SmallRng,
) -> Result<f64> {
    let (mut ends, mut expected) = (Keys::new(model.shape), Digest::default());
    for _ in 0..count {
        let end = model.shape.absent_code(random.random());
        ends.push(end);
        if let Some((code, value)) = model.last_before(end) {
            expected.entry(&model.shape.key(code), value);
        }
    }
    checked(expected, |digest| {
        ends.iter()
            .try_for_each(|end| reader.last_before(end, |(key, value)| digest.entry(key, value)))
    })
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
