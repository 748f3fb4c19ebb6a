//! The figures of a run, as they are saved in JSON. Every round is kept, so that tables and charts
//! can be made again without measuring.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::os;
use crate::plan::{self, Case, Contender, Row, Setup, State};

/// A quantity that a round measures. Less is better for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Metric {
    /// The mean time of the row's unit of work.
    Time,
    ReadP50,
    ReadP99,
    ReadP999,
    WriteTime,
    WriteP50,
    WriteP99,
    WriteP999,
    WriteWorst,
    BytesRead,
    BytesWritten,
    PeakHeap,
    PeakResident,
    FalseSeeks,
    FilterBits,
    IndexBits,
    FilterAndIndexBits,
    DiskBytes,
    PeakDiskBytes,
    DiskOverLive,
    WarmHeap,
    WarmResident,
}

/// What a metric's values count.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    /// Bytes, shown as pages of 4 KiB.
    Pages,
    Plain,
}

impl Metric {
    /// The name shown in tables, and the unit.
    pub fn describe(self) -> (&'static str, Unit) {
        match self {
            Metric::Time => ("", Unit::Nanoseconds),
            Metric::ReadP50 => ("read p50", Unit::Nanoseconds),
            Metric::ReadP99 => ("read p99", Unit::Nanoseconds),
            Metric::ReadP999 => ("read p99.9", Unit::Nanoseconds),
            Metric::WriteTime => ("write mean", Unit::Nanoseconds),
            Metric::WriteP50 => ("write p50", Unit::Nanoseconds),
            Metric::WriteP99 => ("write p99", Unit::Nanoseconds),
            Metric::WriteP999 => ("write p99.9", Unit::Nanoseconds),
            Metric::WriteWorst => ("slowest write", Unit::Nanoseconds),
            Metric::PeakDiskBytes => ("peak size on disk", Unit::Bytes),
            Metric::DiskOverLive => ("disk over live data, once idle", Unit::Plain),
            Metric::BytesRead => ("pages read", Unit::Pages),
            Metric::BytesWritten => ("written during the load", Unit::Bytes),
            Metric::PeakHeap => ("peak heap during the load", Unit::Bytes),
            Metric::PeakResident => ("peak resident during the load", Unit::Bytes),
            Metric::FalseSeeks => ("false seeks per miss", Unit::Plain),
            Metric::FilterBits => ("filter bits per key", Unit::Plain),
            Metric::IndexBits => ("index bits per key", Unit::Plain),
            Metric::FilterAndIndexBits => ("filter and index bits per key", Unit::Plain),
            Metric::DiskBytes => ("size on disk", Unit::Bytes),
            Metric::WarmHeap => ("heap with all data warm", Unit::Bytes),
            Metric::WarmResident => ("resident with all data warm", Unit::Bytes),
        }
    }
}

/// The figures of one engine's round.
pub type Sample = Vec<(Metric, f64)>;

/// What one line of a table measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Measure {
    pub row: Row,
    pub state: Option<State>,
    pub metric: Metric,
}

/// One contender's value in each round.
#[derive(Serialize, Deserialize)]
struct Series {
    #[serde(flatten)]
    measure: Measure,
    contender: Contender,
    rounds: Vec<f64>,
}

/// Everything measured in one case.
#[derive(Serialize, Deserialize)]
pub struct CaseResult {
    pub name: String,
    pub title: String,
    pub setup: Setup,
    pub round_seconds: f64,
    pub machine: String,
    pub versions: String,
    series: Vec<Series>,
}

impl CaseResult {
    /// A result with no figures yet.
    pub fn new(case: &Case, round_seconds: f64) -> Self {
        CaseResult {
            name: case.name.into(),
            title: case.title.into(),
            setup: case.setup,
            round_seconds,
            machine: os::machine(),
            versions: versions(),
            series: Vec::new(),
        }
    }

    /// Adds one round's figures.
    pub fn record(&mut self, row: Row, state: Option<State>, contender: Contender, sample: Sample) {
        for (metric, value) in sample {
            let measure = Measure { row, state, metric };
            match self.position(measure, contender) {
                Some(index) => self.series[index].rounds.push(value),
                None => self.series.push(Series { measure, contender, rounds: vec![value] }),
            }
        }
    }

    /// What was measured, in the order of the tables.
    pub fn measures(&self) -> impl Iterator<Item = Measure> {
        self.series.iter().map(|series| series.measure).sorted().dedup()
    }

    /// Who took part, in the order of the tables.
    pub fn contenders(&self) -> Vec<Contender> {
        self.series.iter().map(|series| series.contender).sorted().dedup().collect()
    }

    /// The median of a contender's rounds.
    pub fn median(&self, measure: Measure, contender: Contender) -> Option<f64> {
        let rounds = &self.series[self.position(measure, contender)?].rounds;
        let sorted: Vec<f64> = rounds.iter().copied().sorted_by(f64::total_cmp).collect();
        let upper = sorted.get(sorted.len() / 2)?;
        Some((sorted[(sorted.len() - 1) / 2] + upper) / 2.0)
    }

    /// The best median among `contenders`.
    pub fn best(&self, measure: Measure, contenders: &[Contender]) -> Option<f64> {
        contenders.iter().filter_map(|&one| self.median(measure, one)).min_by(f64::total_cmp)
    }

    fn position(&self, measure: Measure, contender: Contender) -> Option<usize> {
        self.series.iter().position(|one| one.measure == measure && one.contender == contender)
    }
}

/// Puts `result` in its place in the suite, instead of any earlier result of the same case.
pub fn merge(results: &mut Vec<CaseResult>, result: CaseResult) {
    results.retain(|earlier| earlier.name != result.name);
    results.push(result);
    let suite = plan::cases();
    results.sort_by_key(|result| suite.iter().position(|case| case.name == result.name));
}

/// The engines' versions, from the lock file that this program was built with.
fn versions() -> String {
    let crates = [
        ("Skipstone", "skipstone"),
        ("RocksDB", "librocksdb-sys"),
        ("fjall", "fjall"),
        ("LMDB through heed", "heed"),
        ("redb", "redb"),
        ("parity-db", "parity-db"),
    ];
    let describe = |(label, name)| {
        let entry = format!("name = \"{name}\"\nversion = \"");
        let version = include_str!("../Cargo.lock").split_once(&entry)?.1.split('"').next()?;
        // A `-sys` crate gives its library's version after a plus sign.
        Some(format!("{label} {}", version.rsplit('+').next()?))
    };
    crates.into_iter().filter_map(describe).join(", ")
}
