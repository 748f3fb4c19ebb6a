//! One change of routing, tried on a stream of keys. It stops at the first key that does not fit.

use super::{PlanRow, Unfit};
use crate::error::Quoted;
use crate::routing::Routing;

/// A 64-bit digest in hex.
const MIN_HEX_DIGITS: usize = 16;

/// The keys that a scheme is meant for. Ranges route any key, but to report digest ranges for a
/// list of words would only be noise.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Any,
    Binary { min_bytes: usize },
    Hex { first_letter: u8 },
}

impl Shape {
    /// Every key must pass this.
    fn admits(self, key: &[u8]) -> bool {
        match self {
            Self::Any => true,
            Self::Binary { min_bytes } => key.len() >= min_bytes,
            Self::Hex { first_letter } => {
                let letters = first_letter..first_letter + 6;
                let is_digit = |byte: &u8| byte.is_ascii_digit() | letters.contains(byte);
                key.len() >= MIN_HEX_DIGITS && key.iter().all(is_digit)
            }
        }
    }

    /// Some key must pass this, or text would count as binary, and long decimal IDs as hex.
    fn is_shown_by(self, key: &[u8]) -> bool {
        match self {
            Self::Any => true,
            Self::Binary { .. } => key.contains(&0) || str::from_utf8(key).is_err(),
            Self::Hex { .. } => key.iter().any(u8::is_ascii_alphabetic),
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Any => "to measure",
            Self::Binary { min_bytes: 0 } => "in binary",
            Self::Binary { .. } => "in the form of a binary digest",
            Self::Hex { first_letter: b'a' } => "in the form of a lower-case hex digest",
            Self::Hex { .. } => "in the form of an upper-case hex digest",
        }
    }
}

/// The keys that an old range and a new range have in common.
#[derive(Clone, Copy, Debug, Default)]
struct Overlap {
    from: usize,
    to: usize,
    keys: u64,
}

#[derive(Debug)]
pub(super) struct Trial {
    scheme: String,
    shape: Shape,
    shape_seen: bool,
    refusal: Option<String>,
    before: Routing,
    after: Routing,
    keys_before: Vec<u64>,
    keys_after: Vec<u64>,
    same_number: u64,
    /// Kept only from ranges to ranges. Both numbers rise with the key, so their sum is an index.
    overlaps: Option<Vec<Overlap>>,
}

impl Trial {
    pub fn new(scheme: &str, shape: Shape, before: Routing, after: Routing) -> Self {
        let (from, to) = (before.partitions(), after.partitions());
        let both_ranges = before.boundaries().and(after.boundaries());
        Self {
            scheme: scheme.into(),
            shape,
            shape_seen: false,
            refusal: None,
            keys_before: vec![0; from],
            keys_after: vec![0; to],
            same_number: 0,
            overlaps: both_ranges.map(|_| vec![Overlap::default(); from + to]),
            before,
            after,
        }
    }

    pub fn add(&mut self, key: &[u8]) {
        if self.refusal.is_none()
            && let Err(reason) = self.count(key)
        {
            self.refusal = Some(reason);
        }
    }

    fn count(&mut self, key: &[u8]) -> Result<(), String> {
        if !self.shape.admits(key) {
            return Err(format!("key {} is not {}", Quoted(key), self.shape.description()));
        }
        self.shape_seen = self.shape_seen || self.shape.is_shown_by(key);
        let route = |routing: &Routing| routing.partition_of(key).map_err(|e| e.to_string());
        let (from, to) = (route(&self.before)?, route(&self.after)?);
        self.keys_before[from] += 1;
        self.keys_after[to] += 1;
        self.same_number += u64::from(from == to);
        if let Some(overlaps) = &mut self.overlaps {
            overlaps[from + to] = Overlap { from, to, keys: overlaps[from + to].keys + 1 };
        }
        Ok(())
    }

    pub fn finish(self) -> Result<PlanRow, Unfit> {
        let scheme = self.scheme;
        let unseen = || format!("there is no key {}", self.shape.description());
        if let Some(reason) = self.refusal.or_else(|| (!self.shape_seen).then(unseen)) {
            return Err(Unfit { scheme, reason });
        }
        let keys: u64 = self.keys_before.iter().sum();
        let skew = |counts: &[u64]| {
            counts.iter().copied().fold(0, u64::max) as f64 * counts.len() as f64 / keys as f64
        };
        let stayed = self.overlaps.map_or(self.same_number, most_that_can_stay);
        Ok(PlanRow {
            scheme,
            skew_before: skew(&self.keys_before),
            skew_after: skew(&self.keys_after),
            moved: (keys - stayed) as f64 / keys as f64,
            sampled: false,
        })
    }
}

/// The most keys in a set of overlaps that uses no old range and no new range twice.
fn most_that_can_stay(mut overlaps: Vec<Overlap>) -> u64 {
    overlaps.retain(|overlap| overlap.keys > 0);
    // `best[i]` is the answer for the first i overlaps.
    let mut best = vec![0];
    for (i, this) in overlaps.iter().enumerate() {
        let clear = overlaps.partition_point(|other| other.from < this.from && other.to < this.to);
        best.push(best[i].max(best[clear] + this.keys));
    }
    best[overlaps.len()]
}
