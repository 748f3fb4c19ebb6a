//! Two workloads that are modelled on published traffic: Facebook's social graph, which RocksDB's
//! `db_bench` calls `mixgraph`, and one of Twitter's caches. `README.md` gives the sources.

use anyhow::Result;
use rand::distr::{OpenClosed01, weighted::WeightedIndex};
use rand::{Rng, rngs::SmallRng};
use rand_distr::Zipf;

use super::Round;
use super::mixed::{Step, run_steps};
use crate::data::mix;
use crate::engines::Engine;
use crate::model::Model;
use crate::results::Sample;

/// Rounds are long, so that the seven of a case write about a memtable's worth between them.
const STEPS_PER_SECOND: f64 = 5e6;

/// The sorted keys are cut into this many equal ranges.
const KEY_RANGES: usize = 30;
/// The heat of the range of rank `x`, from 1, is the sum of `a * exp(b * x)` over these two terms.
const RANGE_HEAT: [(f64, f64); 2] = [(14.18, -2.917), (0.0164, -0.08082)];
/// The `x` hottest keys of a range get a share `a * x.powf(b)` of its requests.
const KEY_HEAT: (f64, f64) = (0.002312, 0.3467);
const VALUE_BYTES: Pareto = Pareto { shape: 0.2615, scale: 25.45, wraps_at: 1024.0 };
const MIN_VALUE_BYTES: usize = 10;
const SCAN_ENTRIES: Pareto = Pareto { shape: 2.517, scale: 14.236, wraps_at: 10_000.0 };

const CACHE_SET_SHARE: f64 = 0.15;
const CACHE_MISS_SHARE: f64 = 0.8061;
const CACHE_ZIPF_EXPONENT: f64 = 1.065;

/// A generalised Pareto distribution of whole numbers. Its long tail wraps round, as in `db_bench`.
struct Pareto {
    shape: f64,
    scale: f64,
    wraps_at: f64,
}

impl Pareto {
    /// The number that a draw exceeds with this `chance`, wrapped.
    fn at(&self, chance: f64) -> usize {
        ((self.scale * (chance.powf(-self.shape) - 1.0) / self.shape).ceil() % self.wraps_at) as _
    }
}

/// Equally likely lengths for the values that `mixgraph` puts.
pub fn value_lengths() -> Vec<u16> {
    const QUANTILES: u32 = 1 << 13;
    let chances = (0..QUANTILES).map(|at| (f64::from(at) + 0.5) / f64::from(QUANTILES));
    chances.map(|chance| VALUE_BYTES.at(chance).max(MIN_VALUE_BYTES) as u16).collect()
}

fn graph_steps(mut random: SmallRng) -> Result<impl FnMut(&Model) -> Step> {
    let heat = |rank| RANGE_HEAT.iter().map(|(a, b)| a * (b * rank as f64).exp()).sum::<f64>();
    let mut ranks: Vec<usize> = (1..=KEY_RANGES).collect();
    // Hot ranges are scattered among the cold ones, in the same places in every round.
    ranks.sort_by_key(|&rank| mix(rank as u64));
    let ranges = WeightedIndex::new(ranks.into_iter().map(heat)).map_err(anyhow::Error::msg)?;
    Ok(move |model: &Model| {
        let range_keys = model.loaded().len() / KEY_RANGES;
        let key_rank = (random.random::<f64>() / KEY_HEAT.0).powf(1.0 / KEY_HEAT.1).ceil();
        let offset = mix(key_rank as u64) as usize % range_keys;
        let code = model.loaded()[random.sample(&ranges) * range_keys + offset];
        match random.random_range(0..100) {
            ..85 => Step::Read(code),
            85..99 => Step::Update(code),
            _ => Step::Scan { start: code, limit: SCAN_ENTRIES.at(random.sample(OpenClosed01)) },
        }
    })
}

/// The keys that miss are as many as the stored ones, and as skewed.
fn cache_steps(keys: u64, mut random: SmallRng) -> Result<impl FnMut(&Model) -> Step> {
    let ranks = Zipf::new(keys as f64, CACHE_ZIPF_EXPONENT).map_err(anyhow::Error::msg)?;
    Ok(move |model: &Model| {
        let id = mix(random.sample(ranks) as u64) % keys;
        if random.random_bool(CACHE_SET_SHARE) {
            Step::Update(model.shape.code(id))
        } else if random.random_bool(CACHE_MISS_SHARE) {
            Step::Miss(model.shape.absent_code(id as u32))
        } else {
            Step::Read(model.shape.code(id))
        }
    })
}

/// Runs a round of the social graph's gets, puts and scans.
pub fn mixgraph(engine: &impl Engine, model: &mut Model, round: &Round) -> Result<Sample> {
    run_steps(engine, model, round.operations(STEPS_PER_SECOND), graph_steps(round.random())?)
}

/// Runs a round of the cache's gets and sets.
pub fn cache(engine: &impl Engine, model: &mut Model, round: &Round) -> Result<Sample> {
    let steps = cache_steps(model.ids, round.random())?;
    run_steps(engine, model, round.operations(STEPS_PER_SECOND), steps)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::SeedableRng;

    use super::*;
    use crate::plan::{self, Setup};

    const KEYS: u64 = 30_000;
    const STEPS: usize = 100_000;

    fn model_of(name: &str) -> Model {
        let case = plan::cases().into_iter().find(|case| case.name == name).unwrap();
        Model::new(&Setup { entries: KEYS, ..case.setup })
    }

    fn draw(model: &Model, mut next: impl FnMut(&Model) -> Step) -> Vec<Step> {
        (0..STEPS).map(|_| next(model)).collect()
    }

    fn share(steps: &[Step], wanted: impl Fn(&Step) -> bool) -> f64 {
        steps.iter().filter(|step| wanted(step)).count() as f64 / steps.len() as f64
    }

    fn mean(numbers: impl Iterator<Item = usize> + Clone) -> f64 {
        numbers.clone().sum::<usize>() as f64 / numbers.count() as f64
    }

    #[track_caller]
    fn assert_near(found: f64, wanted: f64, tolerance: f64) {
        assert!((found / wanted - 1.0).abs() < tolerance, "{found} is not near {wanted}");
    }

    #[test]
    fn mixgraph_has_the_published_mix_and_heat() {
        let model = model_of("mixgraph");
        assert_eq!(model.shape.key(0).len(), 48);
        let steps = draw(&model, graph_steps(SmallRng::seed_from_u64(1)).unwrap());
        assert_near(share(&steps, |step| matches!(step, Step::Read(_))), 0.85, 0.01);
        assert_near(share(&steps, |step| matches!(step, Step::Update(_))), 0.14, 0.03);
        assert_near(share(&steps, |step| matches!(step, Step::Scan { .. })), 0.01, 0.1);

        let positions = steps.iter().filter_map(|step| match step {
            Step::Read(code) => model.loaded().binary_search(code).ok(),
            _ => None,
        });
        let by_range = positions.counts_by(|position| position * KEY_RANGES / KEYS as usize);
        assert_eq!(by_range.len(), KEY_RANGES);
        // The hottest range's heat is 0.782, of 0.989 in all.
        assert_near(*by_range.values().max().unwrap() as f64, 0.79 * 0.85 * STEPS as f64, 0.02);
    }

    /// In RocksDB's pull request 9711, `db_bench` reports 36.0 bytes a value and 505 entries a scan.
    #[test]
    fn mixgraph_has_the_sizes_of_db_bench() {
        let values = model_of("mixgraph").values;
        assert_eq!(values.get(7, 0).len(), 43);
        assert_near(mean((0..KEYS).map(|code| values.get(code, 1).len())), 36.0, 0.03);
        let chances = (1..=STEPS).map(|at| at as f64 / STEPS as f64);
        assert_near(mean(chances.map(|chance| SCAN_ENTRIES.at(chance))), 505.0, 0.15);
    }

    #[test]
    fn the_cache_has_the_published_sizes_mix_and_skew() {
        let model = model_of("twitter-cache");
        assert_eq!([model.shape.key(0).len(), model.values.get(0, 1).len()], [66, 8]);
        let steps = draw(&model, cache_steps(KEYS, SmallRng::seed_from_u64(1)).unwrap());
        assert_near(share(&steps, |step| matches!(step, Step::Update(_))), 0.15, 0.03);
        assert_near(share(&steps, |step| matches!(step, Step::Miss(_))), 0.85 * 0.8061, 0.01);

        let missed = steps.iter().filter_map(|step| match step {
            Step::Miss(code) => Some(code),
            _ => None,
        });
        let counts = missed.counts().into_values().sorted().rev().collect_vec();
        assert_near(counts[0] as f64 / counts[9] as f64, 10_f64.powf(1.065), 0.1);
    }
}
