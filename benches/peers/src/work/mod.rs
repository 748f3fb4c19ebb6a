//! The work of each row, written once for all engines.
//!
//! Every function makes its keys before it starts the clock, and fails on a wrong answer.

pub mod disk;
pub mod load;
pub mod mixed;
pub mod overwrite;
pub mod production;
pub mod reads;
pub mod threads;

#[cfg(test)]
mod tests;

use std::time::Instant;

use anyhow::Result;
use rand::{SeedableRng, rngs::SmallRng};
use serde::{Deserialize, Serialize};

use crate::plan::{Row, State};
use crate::results::{Metric, Sample};

/// One engine's turn at a row. All engines get the same seed in a round, and a new one in the next.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Round {
    pub row: Row,
    pub state: Option<State>,
    pub seed: u64,
    pub seconds: f64,
}

impl Round {
    /// The round's source of keys.
    pub fn random(&self) -> SmallRng {
        SmallRng::seed_from_u64(self.seed)
    }

    /// A count of operations that is the same for all engines, and grows with the round's length.
    pub fn operations(&self, per_second: f64) -> usize {
        (per_second * self.seconds).ceil() as usize
    }

    /// The first of this round's own IDs, for entries that no later row reads.
    pub fn scratch_id(&self) -> u64 {
        (1 << 41) + (self.seed << 32)
    }
}

/// Runs `work`, and returns the seconds that it took.
pub fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// The sample for `operations` done in `seconds`.
pub fn per_operation(seconds: f64, operations: usize) -> Sample {
    vec![(Metric::Time, seconds * 1e9 / operations as f64)]
}
