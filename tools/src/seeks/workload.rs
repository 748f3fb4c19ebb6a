//! The keys of the seek-count benchmark: those to store, and those to look up.

use anyhow::{Result, ensure};

use crate::keyfile::KeyReader;
use crate::output::note;
use crate::report::count;
use crate::strings::Strings;

/// One key in this many is held out.
const HELD_OUT_ONE_IN: usize = 20;

/// The keys are held in memory, so a longer file is cut at whichever of these comes first.
const MAX_KEYS: usize = 10_000_000;
const MAX_KEY_BYTES: usize = 512 << 20;

const SEED: u64 = 0x5eec;

/// Distinct keys in a seeded random order, split into stored and held-out ones.
pub struct Workload {
    pub(super) stored: Strings,
    pub(super) held_out: usize,
    /// Stored keys, picked at random.
    pub(super) hits: Strings,
    /// The held-out keys and then, to make up the number, variations of them.
    pub(super) misses: Strings,
}

impl Workload {
    /// The usual number of lookups of each kind. With 12 tables at a rate of 1%, the misses make
    /// about 24,000 false seeks, so chance moves the measured rate by less than 1% of itself.
    pub const LOOKUPS: usize = 200_000;

    /// `keys` random keys of 16 bytes, which are hex digits so that they can be shown.
    pub fn generated(keys: usize, lookups: usize) -> Result<Self> {
        ensure!(keys <= MAX_KEYS, "the most keys to generate is {}", count(MAX_KEYS as u64));
        let mut random = fastrand::Rng::with_seed(SEED);
        let mut all = Strings::default();
        for _ in 0..keys {
            all.push(
                const_hex::Buffer::<8>::new().format(&random.u64(..).to_le_bytes()).as_bytes(),
            );
        }
        Self::of(&all, lookups)
    }

    /// The keys of a key file.
    pub fn read(mut reader: KeyReader, lookups: usize) -> Result<Self> {
        let mut all = Strings::default();
        while let Some(row) = reader.next_row()? {
            if all.len() == MAX_KEYS || all.total_bytes() >= MAX_KEY_BYTES {
                note(format_args!("using only the first {} keys", count(all.len() as u64)));
                break;
            }
            all.push(row.key);
        }
        Self::of(&all, lookups)
    }

    fn of(all: &Strings, lookups: usize) -> Result<Self> {
        let mut sorted: Vec<_> = all.iter().collect();
        sorted.sort_unstable();
        sorted.dedup();
        ensure!(sorted.len() >= 2, "the benchmark needs a key to store and another to hold out");

        let mut random = fastrand::Rng::with_seed(SEED);
        let mut shuffled = sorted.clone();
        random.shuffle(&mut shuffled);
        let (held_out, stored) = shuffled.split_at(shuffled.len().div_ceil(HELD_OUT_ONE_IN));

        // A variation sorts next to its key, so it falls within the same tables' key ranges.
        let variations = (0..).flat_map(|round| held_out.iter().map(move |key| vary(key, round)));
        let variations = variations.filter(|key| sorted.binary_search(&key.as_slice()).is_err());
        // Long keys get fewer lookups, to bound the memory that their copies take.
        let lookups =
            lookups.clamp(1, MAX_KEYS).min((64 << 20) / (1 + all.total_bytes() / all.len()));
        Ok(Self {
            stored: stored.iter().collect(),
            held_out: held_out.len(),
            hits: (0..lookups).map(|_| stored[random.usize(..stored.len())]).collect(),
            misses: held_out
                .iter()
                .map(|key| key.to_vec())
                .chain(variations)
                .take(lookups)
                .collect(),
        })
    }

    /// The number of distinct keys, stored or held out.
    pub fn keys(&self) -> usize {
        self.stored.len() + self.held_out
    }

    /// Keys that are not stored.
    pub fn absent_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.misses.iter()
    }
}

fn vary(key: &[u8], round: u64) -> Vec<u8> {
    let suffix = format!("~{round}");
    let room = skipstone::limits::MAX_KEY_BYTES - suffix.len();
    [&key[..key.len().min(room)], suffix.as_bytes()].concat()
}
