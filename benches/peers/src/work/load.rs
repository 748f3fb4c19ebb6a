//! Filling a store, checking all of it, and sizing what the load left.

use anyhow::{Result, ensure};
use rand::{SeedableRng, rngs::SmallRng};

use super::reads::Lookups;
use super::threads::read_back;
use super::{per_operation, time};
use crate::engines::{Engine, Reader};
use crate::model::Model;
use crate::os::{self, Memory};
use crate::plan::Row;
use crate::results::{Metric, Sample};

/// Opens a store and writes every entry as `row` says, timed until background work is idle.
pub fn load<E: Engine>(
    open: impl FnOnce() -> Result<E>,
    model: &Model,
    row: Row,
) -> Result<(E, Sample)> {
    let keys = model.keys(0..model.ids);
    let mut pairs = model.pairs(&keys, 0);
    let written_before = os::bytes_written();
    let (loaded, peak) = Memory::peak_during(|| {
        let engine = open()?;
        let seconds = time(|| {
            match row {
                Row::LoadSingles => pairs.try_for_each(|(key, value)| engine.put(key, value))?,
                Row::Ingest => engine.ingest(pairs)?,
                _ => engine.write_batches(pairs)?,
            }
            engine.wait_until_idle()
        })?;
        anyhow::Ok((engine, seconds))
    });
    let (engine, seconds) = loaded?;
    engine.write_out()?;
    let mut sample = per_operation(seconds, model.ids as usize);
    sample.extend([
        (Metric::BytesWritten, os::bytes_written() - written_before),
        (Metric::PeakHeap, peak.heap),
        (Metric::PeakResident, peak.resident),
    ]);
    Ok((engine, sample))
}

/// Compares every byte in the store with the model. This also warms the engine's caches.
pub fn verify<E: Engine>(engine: &E, model: &Model) -> Result<()> {
    if !E::IS_ORDERED {
        return read_back(engine, model.pairs(&model.keys(0..model.ids), 0));
    }
    let mut expected = model.scan(0);
    let (mut right_key, mut wrong) = (Vec::new(), 0u64);
    // LMDB refuses an empty key, and every key is longer than this one.
    engine.reader()?.scan(&[0], usize::MAX, |(key, value)| {
        let right = expected.next().is_some_and(|(code, right_value)| {
            right_key.clear();
            model.shape.append_key(code, &mut right_key);
            key == right_key && value == right_value
        });
        wrong += u64::from(!right);
    })?;
    let missing = expected.count();
    ensure!(
        wrong == 0 && missing == 0,
        "wrong answer: a full scan had {wrong} wrong entries and ended {missing} short"
    );
    Ok(())
}

/// Deletes `count` evenly spread ranges, which together hold about 1% of the keys.
pub fn remove_ranges(engine: &impl Engine, model: &mut Model, count: usize) -> Result<()> {
    let stride = model.loaded().len() / count;
    for start in (0..count).map(|range| range * stride) {
        let end = start + stride.div_ceil(100);
        let [low, high] = [start, end].map(|position| model.shape.key(model.loaded()[position]));
        engine.remove_range(&low, &high)?;
        model.remove(start..end);
    }
    Ok(())
}

/// The size of the filters and indexes, and how often the filters let a miss through.
pub fn filter_figures(engine: &impl Engine, model: &Model) -> Result<Sample> {
    let mut sample = Sample::new();
    if let Some(sizes) = engine.table_sizes()? {
        let bits_per_key = |bytes| bytes as f64 * 8.0 / sizes.entries as f64;
        sample.extend([
            (Metric::FilterBits, bits_per_key(sizes.filter_bytes)),
            (Metric::IndexBits, bits_per_key(sizes.index_bytes)),
            (Metric::FilterAndIndexBits, bits_per_key(sizes.filter_bytes + sizes.index_bytes)),
        ]);
    }
    let count = model.ids.min(500_000) as usize;
    let misses = Lookups::new(model, false, count, &mut SmallRng::seed_from_u64(0));
    let mut reader = engine.reader()?;
    if let Some(seeks) = engine.count_false_seeks(|| misses.get_each(&mut reader).map(drop))? {
        sample.push((Metric::FalseSeeks, seeks as f64 / count as f64));
    }
    Ok(sample)
}
