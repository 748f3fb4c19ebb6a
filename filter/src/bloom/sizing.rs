//! A blocked Bloom filter's false-positive rate, and the layout that meets a target.
//!
//! The textbook formula promises too much, because some lines get more keys than others. This one
//! allows for that. It uses `libm`, so that every platform picks the same layout.

use super::layout::{LINE_BITS, LINE_BYTES, Layout, MAX_LINES_PER_KEY, MAX_PROBES, SECTOR_BITS};
use crate::target::{check_size, least};
use crate::{Error, Target};

/// Each extra line per key costs a cache miss, so it is used only if it divides the rate by this
/// much.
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
        Self::best(keys, least(bound.max(1), |lines| Candidate::best(keys, lines).rate <= rate))
    }

    /// The rate to expect with `keys`.
    pub fn rate(self, keys: u64) -> f64 {
        Candidate::new(keys, self.lines as u64, self.probes, self.lines_per_key).rate
    }

    /// The best layout for `keys` that has this many `lines`.
    pub fn best(keys: u64, lines: u64) -> Result<Self, Error> {
        let bytes = check_size(lines.saturating_add(1).saturating_mul(LINE_BYTES as u64))?;
        let Candidate { probes, lines_per_key, .. } = Candidate::best(keys, lines);
        Ok(Self { lines: Self::lines_within(bytes), probes, lines_per_key })
    }
}

/// The false-positive rate of a large filter with this many bits a key.
pub(crate) fn rate_at(bits_per_key: f64) -> f64 {
    const LINES: u64 = 1 << 16;
    let keys = (LINES * LINE_BITS as u64) as f64 / bits_per_key;
    Candidate::best(keys as u64, LINES).rate
}

/// The chance that an absent key has the same 64-bit hash as one of `keys`.
pub(super) fn collision_rate(keys: u64) -> f64 {
    keys as f64 / u64::MAX as f64
}

/// One way to use a given number of lines, and the false-positive rate that it gives.
#[derive(Clone, Copy)]
struct Candidate {
    probes: u8,
    lines_per_key: u8,
    rate: f64,
}

impl Candidate {
    fn new(keys: u64, lines: u64, probes: u8, lines_per_key: u8) -> Self {
        let per_line = line_rate(keys as f64 * f64::from(lines_per_key), lines as f64, probes);
        let rate = libm::pow(per_line, lines_per_key.into()) + collision_rate(keys);
        Self { probes, lines_per_key, rate: rate.min(1.0) }
    }

    fn best(keys: u64, lines: u64) -> Self {
        let best_over = |lines_per_key| {
            let choices =
                (1..=MAX_PROBES).rev().map(|probes| Self::new(keys, lines, probes, lines_per_key));
            last_improvement(choices, 1.0)
        };
        last_improvement((1..=MAX_LINES_PER_KEY).map(best_over), GAIN_PER_LINE)
    }
}

/// Goes through `choices` while each divides the rate by `gain`, and returns the last that did.
fn last_improvement(mut choices: impl Iterator<Item = Candidate>, gain: f64) -> Candidate {
    let mut best = choices.next().expect("at least one choice");
    for choice in choices {
        // A tie counts as a gain. In an overfull filter the first choices all have a rate of 1, and
        // the search must get past them to those with fewer probes.
        if choice.rate * gain > best.rate * (1.0 + 1e-9) || best.rate == 0.0 {
            break;
        }
        best = choice;
    }
    best
}

/// The chance that a key's bits in one of `lines` are all set, after `inserts` into random lines.
///
/// It assumes that an insert uses any `probes` of the eight sectors, though in fact they are
/// neighbours. That is exact for 1, 7 and 8 probes, and otherwise off by under a percent of the
/// rate.
fn line_rate(inserts: f64, lines: f64, probes: u8) -> f64 {
    let probes = usize::from(probes);
    // By the inclusion-exclusion principle, the answer is an alternating sum. Each term is the
    // chance that `given` of the key's bits are all still clear, times the ways to choose them.
    let term = |given: usize| {
        // An insert into this line shares `shared` sectors with those bits, and may set the bit in
        // each of them.
        let (mut hit, mut missed) = (0.0, 1.0);
        for shared in 1..=given {
            missed *= 1.0 - 1.0 / f64::from(SECTOR_BITS);
            hit +=
                choose(given, shared) * choose(SECTORS - given, probes - shared) * (1.0 - missed);
        }
        let clear = libm::exp(inserts * libm::log1p(-hit / choose(SECTORS, probes) / lines));
        choose(probes, given) * if given.is_multiple_of(2) { clear } else { -clear }
    };
    // The terms nearly cancel, so a result this small is only rounding.
    const NOISE: f64 = 1e-12;
    if inserts == 0.0 { 0.0 } else { (0..=probes).map(term).sum::<f64>().max(NOISE) }
}

const SECTORS: usize = MAX_PROBES as usize;

/// The binomial coefficient, for `n` up to 8. By the binomial theorem it is digit `k` of
/// (1 + 256)^n in base 256, since none of the coefficients reaches 256.
fn choose(n: usize, k: usize) -> f64 {
    f64::from((257_u128.pow(n as u32) >> (8 * k)) as u8)
}
