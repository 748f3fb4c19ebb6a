//! Choosing a scheme on evidence: the balance and the movement that each gives to a stream of keys.
//!
//! A plan reads its keys once, and its memory does not grow with their number. A key that comes
//! twice counts twice, so an access log gives the balance of the load rather than of the data.

mod sample;
mod trial;

use crate::error::Error;
use crate::routing::Routing;
use sample::Sample;
use trial::{Shape, Trial};

/// The schemes that need no more than a partition count, and the keys that each is meant for.
const SCHEMES: [(&str, Shape); 8] = [
    ("slots", Shape::Any),
    ("ring", Shape::Any),
    ("hash", Shape::Any),
    ("id", Shape::Any),
    ("id-be64", Shape::Binary { min_bytes: 0 }),
    ("digest", Shape::Binary { min_bytes: 16 }),
    ("digest-hex", Shape::Hex { first_letter: b'a' }),
    ("digest-upper-hex", Shape::Hex { first_letter: b'A' }),
];

/// Measures what going from one partition count to another would do under every scheme.
///
/// ```
/// let mut plan = skipstone_shard::Plan::new(4, 5)?;
/// for id in 0..10_000 {
///     plan.add(id.to_string());
/// }
/// let report = plan.finish();
/// assert!(report.row("slots").unwrap().moved < 0.21);
/// assert_eq!(report.row("id").unwrap().moved, 0.8);
/// # Ok::<(), skipstone_shard::Error>(())
/// ```
#[derive(Debug)]
pub struct Plan {
    from: usize,
    to: usize,
    trials: Vec<Trial>,
    sample: Sample,
}

/// What a [`Plan`] found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PlanReport {
    /// The number of keys that were added. With none, no scheme fits.
    pub keys: u64,
    /// The least share that any scheme can move if it is even both before and after.
    pub least_moved: f64,
    /// The schemes that fit every key.
    pub rows: Vec<PlanRow>,
    /// The other schemes.
    pub unfit: Vec<Unfit>,
}

/// How one scheme did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PlanRow {
    /// The scheme's name in [`Routing::parse`], or the name given to [`Plan::with`].
    pub scheme: String,
    /// The largest partition over the mean, at the first count. 1 is perfectly even.
    pub skew_before: f64,
    /// The same at the second count.
    pub skew_after: f64,
    /// The share of the keys, from 0 to 1, that change partition. A range has no fixed number, so
    /// old and new ranges are paired in the way that moves least.
    pub moved: f64,
    /// Whether the figures come from a sample, as those of `ranges` do beyond 32,768 keys.
    pub sampled: bool,
}

/// A scheme that does not suit the keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfit {
    /// As in [`PlanRow::scheme`].
    pub scheme: String,
    /// One printable line, which names the first key that did not fit if there is one.
    pub reason: String,
}

impl Plan {
    /// A plan for going from `from` partitions to `to`.
    pub fn new(from: usize, to: usize) -> Result<Self, Error> {
        let mut trials = Vec::new();
        for (scheme, shape) in SCHEMES {
            let before = Routing::parse(scheme, from)?;
            let after = match before.boundaries() {
                Some(_) => Routing::parse(scheme, to)?,
                None => before.resized(to)?,
            };
            trials.push(Trial::new(scheme, shape, before, after));
        }
        Ok(Self { from, to, trials, sample: Sample::default() })
    }

    /// Also measures a change of your own, such as one with a mapping table, on the keys that are
    /// added from now on.
    #[must_use]
    pub fn with(mut self, name: &str, before: Routing, after: Routing) -> Self {
        self.trials.push(Trial::new(name, Shape::Any, before, after));
        self
    }

    /// Routes one key under every scheme that has fitted so far.
    pub fn add(&mut self, key: impl AsRef<[u8]>) {
        let key = key.as_ref();
        self.trials.iter_mut().for_each(|trial| trial.add(key));
        self.sample.add(key);
    }

    /// The results. The last scheme is `ranges`, with its boundaries at the keys' own quantiles.
    pub fn finish(self) -> PlanReport {
        let mut report = PlanReport {
            keys: self.sample.seen(),
            least_moved: self.from.abs_diff(self.to) as f64 / self.from.max(self.to) as f64,
            rows: Vec::new(),
            unfit: Vec::new(),
        };
        let ranges = self.quantile_ranges();
        for outcome in self.trials.into_iter().map(Trial::finish).chain([ranges]) {
            match outcome {
                Ok(row) => report.rows.push(row),
                Err(unfit) => report.unfit.push(unfit),
            }
        }
        report
    }

    /// Boundaries are known only once every key has gone by, so this trial runs on the sample.
    fn quantile_ranges(&self) -> Result<PlanRow, Unfit> {
        const SCHEME: &str = "ranges";
        let keys = self.sample.keys();
        let cut = |partitions| {
            Routing::ranges_from_sample(keys, partitions)
                .map_err(|error| Unfit { scheme: SCHEME.into(), reason: error.to_string() })
        };
        let mut trial = Trial::new(SCHEME, Shape::Any, cut(self.from)?, cut(self.to)?);
        keys.iter().for_each(|key| trial.add(key));
        Ok(PlanRow { sampled: self.sample.seen() > keys.len() as u64, ..trial.finish()? })
    }
}

impl PlanReport {
    /// The row of the named scheme, if it fitted.
    pub fn row(&self, scheme: &str) -> Option<&PlanRow> {
        self.rows.iter().find(|row| row.scheme == scheme)
    }
}
