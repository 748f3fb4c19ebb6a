//! Work by several threads: two readers, a reader beside a writer, and synced writers.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;

use super::reads::{LOOKUPS_PER_STEP, Lookups, checked};
use super::{Round, per_operation};
use crate::engines::{Engine, Pair, Reader};
use crate::model::Model;
use crate::plan::Row;
use crate::results::{Metric, Sample};

/// A round with percentiles lasts this many times as long, to gather enough samples.
const LENGTH: f64 = 2.0;

/// Keys are made ahead for these rates. A faster reader ends early, and a faster writer repeats.
const MAX_LOOKUPS_PER_SECOND: f64 = 8e6;
const MAX_WRITES_PER_SECOND: f64 = 2e6;

/// Reading the clock around every lookup would slow the fastest engine the most.
const LOOKUPS_PER_SAMPLE: usize = 8;

/// A count of operations, and the latencies of some.
#[derive(Default)]
struct Latencies {
    operations: usize,
    nanoseconds: Vec<u64>,
}

impl Latencies {
    /// Runs `operation`, and times it once in `every` calls.
    fn observe(&mut self, every: usize, operation: impl FnOnce() -> Result<()>) -> Result<()> {
        let start = self.operations.is_multiple_of(every).then(Instant::now);
        self.operations += 1;
        operation()?;
        self.nanoseconds.extend(start.map(|start| start.elapsed().as_nanos() as u64));
        Ok(())
    }

    /// The 50th, 99th and 99.9th percentiles, under these names.
    fn percentiles(mut self, names: [Metric; 3]) -> Sample {
        self.nanoseconds.sort_unstable();
        let at = |share: f64| self.nanoseconds[(self.nanoseconds.len() as f64 * share) as usize];
        names.into_iter().zip([0.5, 0.99, 0.999].map(|share| at(share) as f64)).collect()
    }
}

const READS: [Metric; 3] = [Metric::ReadP50, Metric::ReadP99, Metric::ReadP999];
const WRITES: [Metric; 3] = [Metric::WriteP50, Metric::WriteP99, Metric::WriteP999];

/// Runs `work` on each input in its own thread. Returns the seconds from their common start to
/// the last one's end, and the results.
pub fn together<I: Sync, T: Send>(
    inputs: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<(f64, Vec<T>)> {
    let gate = Barrier::new(inputs.len());
    let run = |input| {
        gate.wait();
        let start = Instant::now();
        work(input).map(|result| (start, Instant::now(), result))
    };
    let runs: Result<Vec<_>> = thread::scope(|scope| {
        let threads: Vec<_> = inputs.iter().map(|input| scope.spawn(|| run(input))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    });
    let runs = runs?;
    let start = runs.iter().map(|run| run.0).min().expect("there is an input");
    let end = runs.iter().map(|run| run.1).max().expect("there is an input");
    Ok(((end - start).as_secs_f64(), runs.into_iter().map(|run| run.2).collect()))
}

fn draw_steps(model: &Model, round: &Round, random: &mut SmallRng) -> Vec<Lookups> {
    let present = matches!(round.row, Row::TwoReadersPresent | Row::BesideWriterPresent);
    let steps = round.operations(LENGTH * MAX_LOOKUPS_PER_SECOND).div_ceil(LOOKUPS_PER_STEP);
    (0..steps).map(|_| Lookups::new(model, present, LOOKUPS_PER_STEP, random)).collect()
}

/// Looks up keys until the round's time is used, and returns the seconds that it took.
fn observe_lookups(
    engine: &impl Engine,
    steps: &[Lookups],
    round: &Round,
) -> Result<(f64, Latencies)> {
    let (mut reader, mut latencies, mut seconds) = (engine.reader()?, Latencies::default(), 0.0);
    for lookups in steps {
        seconds += checked(lookups.expected, |digest| {
            lookups.keys.iter().try_for_each(|key| {
                let get = || reader.get(key, |value| digest.answer(value));
                latencies.observe(LOOKUPS_PER_SAMPLE, get)
            })
        })?;
        if seconds >= LENGTH * round.seconds {
            break;
        }
    }
    Ok((seconds, latencies))
}

/// Fails unless the store holds these pairs.
pub fn read_back<'a>(engine: &impl Engine, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
    let (mut reader, mut lost) = (engine.reader()?, 0);
    for (key, value) in pairs {
        reader.get(key, |found| lost += usize::from(found != Some(value)))?;
    }
    ensure!(lost == 0, "wrong answer: {lost} writes could not be read back");
    Ok(())
}

/// Two threads look up keys. The time is per lookup, over both.
pub fn two_readers(engine: &impl Engine, model: &Model, round: &Round) -> Result<Sample> {
    let mut random = round.random();
    let inputs = [(); 2].map(|()| draw_steps(model, round, &mut random));
    let (seconds, readers) = together(&inputs, |steps| observe_lookups(engine, steps, round))?;
    let mut both = Latencies::default();
    for (_, reader) in readers {
        both.operations += reader.operations;
        both.nanoseconds.extend(reader.nanoseconds);
    }
    Ok([per_operation(seconds, both.operations), both.percentiles(READS)].concat())
}

/// One thread looks up keys while another writes new ones, singly and as fast as it can.
pub fn beside_writer(engine: &impl Engine, model: &Model, round: &Round) -> Result<Sample> {
    let steps = draw_steps(model, round, &mut round.random());
    let first = round.scratch_id();
    let keys = model.keys(first..first + round.operations(LENGTH * MAX_WRITES_PER_SECOND) as u64);
    let pairs = model.pairs(&keys, first);

    let (gate, done) = (Barrier::new(2), AtomicBool::new(false));
    let write = || {
        let mut latencies = Latencies::default();
        gate.wait();
        let start = Instant::now();
        for (key, value) in pairs.clone().cycle() {
            latencies.observe(1, || engine.put(key, value))?;
            if done.load(Relaxed) {
                break;
            }
        }
        anyhow::Ok((start.elapsed().as_secs_f64(), latencies))
    };
    let (read, written) = thread::scope(|scope| {
        let writer = scope.spawn(write);
        gate.wait();
        let read = observe_lookups(engine, &steps, round);
        done.store(true, Relaxed);
        (read, writer.join().expect("the writer panicked"))
    });
    let ((read_seconds, reads), (write_seconds, writes)) = (read?, written?);
    read_back(engine, pairs.take(writes.operations))?;

    let mut sample = per_operation(read_seconds, reads.operations);
    sample.push((Metric::WriteTime, write_seconds * 1e9 / writes.operations as f64));
    Ok([sample, reads.percentiles(READS), writes.percentiles(WRITES)].concat())
}

/// One thread writes all the model's entries singly, evenly spread over the round's time. After a slow
/// write it catches up as fast as it can.
pub fn paced_writer(engine: &impl Engine, model: &Model, round: &Round) -> Result<Sample> {
    let keys = model.keys(0..model.ids);
    let mut latencies =
        Latencies { operations: 0, nanoseconds: Vec::with_capacity(model.ids as usize) };
    let (start, interval) = (Instant::now(), round.seconds / model.ids as f64);
    for (key, value) in model.pairs(&keys, 0) {
        while start.elapsed().as_secs_f64() < latencies.operations as f64 * interval {}
        latencies.observe(1, || engine.put(key, value))?;
    }
    super::load::verify(engine, model)?;
    let worst = latencies.nanoseconds.iter().max().map(|&worst| (Metric::WriteWorst, worst as f64));
    Ok(latencies.percentiles(WRITES).into_iter().chain(worst).collect())
}

/// One or eight threads commit single entries. The time is per commit, over all of them.
pub fn synced_writers(engine: &impl Engine, model: &Model, round: &Round) -> Result<Sample> {
    let (writers, per_second) = if round.row == Row::Synced8 { (8, 1e3) } else { (1, 4e3) };
    let each = round.operations(per_second);
    let first = round.scratch_id();
    let keys = model.keys(first..first + (writers * each) as u64);
    let pairs: Vec<Pair> = model.pairs(&keys, first).collect();
    let shares: Vec<&[Pair]> = pairs.chunks(each).collect();
    let write = |share: &&[Pair]| share.iter().try_for_each(|(key, value)| engine.put(key, value));
    let (seconds, _) = together(&shares, write)?;
    read_back(engine, pairs.iter().copied())?;
    Ok(per_operation(seconds, pairs.len()))
}
