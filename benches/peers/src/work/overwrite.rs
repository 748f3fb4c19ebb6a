//! Overwriting a loaded store, and what that does to its size.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use rand::Rng;

use super::threads::read_back;
use super::{Round, per_operation, time};
use crate::data::Keys;
use crate::engines::Engine;
use crate::model::Model;
use crate::os;
use crate::plan::Setup;
use crate::results::{Metric, Sample};

/// How many times the number of entries are written.
const TIMES: usize = 3;
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Overwrites entries that are drawn at random, in batches, timed until background work is idle.
pub fn overwrite(
    engine: &impl Engine,
    model: &Model,
    setup: &Setup,
    dir: &Path,
    round: &Round,
) -> Result<Sample> {
    let (mut random, mut keys) = (round.random(), Keys::new(model.shape));
    let mut versions = vec![0; model.ids as usize];
    let draw = |_| {
        let id = random.random_range(0..versions.len());
        let code = model.shape.code(id as u64);
        versions[id] += 1;
        keys.push(code);
        model.values.get(code, versions[id])
    };
    let values: Vec<&[u8]> = (0..TIMES * model.ids as usize).map(draw).collect();

    let written_before = os::bytes_written();
    let (seconds, peak_bytes) = peak_disk_during(dir, || {
        time(|| {
            engine
                .write_batches(keys.iter().zip(values.iter().copied()))
                .and_then(|()| engine.wait_until_idle())
        })
    });
    let mut sample = per_operation(seconds?, values.len());
    sample.extend([
        (Metric::BytesWritten, os::bytes_written() - written_before),
        (Metric::PeakDiskBytes, peak_bytes as f64),
        (Metric::DiskOverLive, os::disk_bytes(dir)? as f64 / setup.data_bytes() as f64),
    ]);
    let newest =
        (0..).zip(versions).map(|(id, version)| model.values.get(model.shape.code(id), version));
    read_back(engine, model.keys(0..model.ids).iter().zip(newest))?;
    Ok(sample)
}

fn peak_disk_during<T>(dir: &Path, work: impl FnOnce() -> T) -> (T, u64) {
    let (working, watching) = mpsc::channel::<()>();
    let watch = move || {
        let mut peak_bytes = 0;
        loop {
            // A file may go while it is being sized, and then the next look counts.
            peak_bytes = peak_bytes.max(os::disk_bytes(dir).unwrap_or(0));
            if watching.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                return peak_bytes;
            }
        }
    };
    std::thread::scope(|scope| {
        let (watcher, result) = (scope.spawn(watch), work());
        drop(working);
        (result, watcher.join().expect("the watcher panicked"))
    })
}
