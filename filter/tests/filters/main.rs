//! The crate as a user sees it. Every input is seeded, so every count is the same on every run.

mod answers;
mod bloom;
mod bytes;
mod key_sets;
mod long_run;
mod range;
mod rates;
mod scalable;
mod sizing;

use std::ops::Range;

use skipstone_filter::{Filter, Kind, Shape, Target, hash};

const KINDS: [Kind; 2] = [Kind::Bloom, Kind::Ribbon];
const ONE_PERCENT: Target = Target::Rate(0.01);
/// No test stores a key with a number this high.
const ABSENT: u64 = 1 << 40;

/// The hashes of the keys with these numbers.
fn hashes(numbers: Range<u64>) -> Vec<u64> {
    numbers.map(|number| hash(&number.to_le_bytes())).collect()
}

fn absent(count: u64) -> Vec<u64> {
    hashes(ABSENT..ABSENT + count)
}

fn build(kind: Kind, keys: u64, target: Target) -> Filter {
    Filter::build(kind, hashes(0..keys), target).unwrap()
}

fn bits_per_key(filter: &Filter) -> f64 {
    filter.size_bytes() as f64 * 8.0 / filter.keys() as f64
}

fn maybes(answers: Vec<bool>) -> usize {
    answers.into_iter().filter(|&maybe| maybe).count()
}

/// Asserts that absent keys got "maybe" at `rate`, to within four standard deviations.
#[track_caller]
fn assert_rate(answers: Vec<bool>, rate: f64, case: &str) {
    let (expected, seen) = (answers.len() as f64 * rate, maybes(answers) as f64);
    let slack = 4.0 * expected.sqrt() + 2.0;
    assert!((seen - expected).abs() <= slack, "{case}: {seen} false positives, not {expected:.1}");
}

fn shape_of(bytes: &[u8]) -> Result<Shape, skipstone_filter::Error> {
    Shape::parse(&bytes[..bytes.len().min(Shape::PREFIX_BYTES)], bytes.len())
}

/// The shape's answer, and the reads that it took.
fn probe(shape: &Shape, bytes: &[u8], hash: u64) -> (bool, usize) {
    let mut reads = 0;
    let Ok(answer) = shape.contains_hash_with(hash, |offset, buffer| {
        reads += 1;
        buffer.copy_from_slice(&bytes[offset..offset + buffer.len()]);
        Ok::<_, std::convert::Infallible>(())
    });
    (answer, reads)
}
