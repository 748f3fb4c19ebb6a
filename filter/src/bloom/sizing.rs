//! A blocked Bloom filter's false-positive rate, and the layout that meets a target.
//!
//! The textbook formula promises too much, because some lines get more keys than others. This one
//! allows for that. It uses `libm`, so that every platform picks the same layout.

use super::layout::{LINE_BITS, LINE_BYTES, Layout, MAX_PROBES, MAX_SPREAD, SECTOR_BITS};
use crate::target::{check_size, least};
use crate::{Error, Target};

/// Another line per key is another cache miss, so it must divide the rate by this much.
const GAIN_PER_LINE: f64 = 1.3;

impl Layout {
    /// The layout for `keys` that meets a valid `target`.
    pub fn for_target(keys: u64, target: Target) -> Result<Self, Error> {
        let lines = match target {
            Target::Rate(rate) => return Self::for_rate(keys, rate),
            Target::BitsPerKey(bits) => (keys as f64 * bits / LINE_BITS as f64).ceil() as u64,
            Target::Bytes(bytes) => Self::lines_within(bytes) as u64,
        };
        Self::best(keys, lines.max(1))
    }

    /// The smallest layout whose rate with `keys` is at most `rate`.
    fn for_rate(keys: u64, rate: f64) -> Result<Self, Error> {
        if collision_rate(keys) >= rate / 2.0 {
            return Err(Error::Invalid(format!(
                "64-bit hashes cannot tell {keys} keys apart at a rate of {rate:e}"
            )));
        }
        // No filter beats log2(1 / rate) bits a key.
        let bound = (keys as f64 * -libm::log2(rate) / LINE_BITS as f64) as u64;
        Self::best(keys, least(bound.max(1), |lines| Dimensions::best(keys, lines).rate <= rate))
    }

    /// The rate to expect with `keys`.
    pub fn rate(self, keys: u64) -> f64 {
        Dimensions::new(keys, self.lines as u64, self.probes, self.spread).rate
    }

    /// The layout that makes the most of `lines`.
    pub fn best(keys: u64, lines: u64) -> Result<Self, Error> {
        let bytes = check_size(lines.saturating_add(1).saturating_mul(LINE_BYTES as u64))?;
        let Dimensions { probes, spread, .. } = Dimensions::best(keys, lines);
        Ok(Self { lines: Self::lines_within(bytes), probes, spread })
    }
}

/// The rate of a large filter.
pub(crate) fn rate_at(bits_per_key: f64) -> f64 {
    const LINES: u64 = 1 << 16;
    let keys = (LINES * LINE_BITS as u64) as f64 / bits_per_key;
    Dimensions::best(keys as u64, LINES).rate
}

/// The chance that an absent key has the very hash of one of `keys`.
pub(super) fn collision_rate(keys: u64) -> f64 {
    keys as f64 / u64::MAX as f64
}

#[derive(Clone, Copy)]
struct Dimensions {
    probes: u8,
    spread: u8,
    rate: f64,
}

impl Dimensions {
    fn new(keys: u64, lines: u64, probes: u8, spread: u8) -> Self {
        let per_line = line_rate(keys as f64 * f64::from(spread), lines as f64, probes);
        let rate = libm::pow(per_line, spread.into()) + collision_rate(keys);
        Self { probes, spread, rate: rate.min(1.0) }
    }

    fn best(keys: u64, lines: u64) -> Self {
        let best_over = |spread| {
            let choices =
                (1..=MAX_PROBES).rev().map(|probes| Self::new(keys, lines, probes, spread));
            improve(choices, 1.0)
        };
        improve((1..=MAX_SPREAD).map(best_over), GAIN_PER_LINE)
    }
}

/// Takes each next choice for as long as it divides the rate by `gain`.
fn improve(mut choices: impl Iterator<Item = Dimensions>, gain: f64) -> Dimensions {
    let mut best = choices.next().expect("at least one choice");
    for choice in choices {
        // Ties go on when the filter is saturated, where fewer probes can only help.
        if choice.rate * gain > best.rate * (1.0 + 1e-9) || best.rate == 0.0 {
            break;
        }
        best = choice;
    }
    best
}

/// The chance that a key's bits in one of `lines` are all set, after `visits` to random lines.
///
/// It takes a visit's sectors to be any `probes` of the eight, not neighbours. That is exact for 1, 7
/// and 8 probes, and otherwise off by under a percent of the rate.
fn line_rate(visits: f64, lines: f64, probes: u8) -> f64 {
    let probes = usize::from(probes);
    // Inclusion and exclusion, over the chance that `given` of the key's bits are all still clear.
    let term = |given: usize| {
        // A visit to the line uses `shared` of their sectors, and may hit the bit in each.
        let (mut hit, mut missed) = (0.0, 1.0);
        for shared in 1..=given {
            missed *= 1.0 - 1.0 / f64::from(SECTOR_BITS);
            hit +=
                choose(given, shared) * choose(SECTORS - given, probes - shared) * (1.0 - missed);
        }
        let clear = libm::exp(visits * libm::log1p(-hit / choose(SECTORS, probes) / lines));
        choose(probes, given) * if given.is_multiple_of(2) { clear } else { -clear }
    };
    // The terms nearly cancel, so a result this small is only rounding.
    const NOISE: f64 = 1e-12;
    if visits == 0.0 { 0.0 } else { (0..=probes).map(term).sum::<f64>().max(NOISE) }
}

const SECTORS: usize = MAX_PROBES as usize;

/// The binomial coefficient, for `n` up to 8: a digit of (1 + 256)^n in base 256.
fn choose(n: usize, k: usize) -> f64 {
    f64::from((257_u128.pow(n as u32) >> (8 * k)) as u8)
}
