//! What a repair found, and what it could not save.

use std::fmt;
use std::path::PathBuf;

use crate::error::Error;

/// The result of a [repair](crate::repair()), or of its dry run. A key that no part of it covers has
/// the value that it had before the damage.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RepairReport {
    /// The first fault of each damaged file. The store was whole if this is empty.
    pub problems: Vec<Error>,
    /// Where keys may have been lost. Each key there has its right value, or is absent.
    pub lost_ranges: Vec<LostRange>,
    /// Writes that a log has lost, keys and all. Those keys have the values that they had before.
    pub lost_writes: Vec<LostWrites>,
    /// What else the files could not tell, in words.
    pub unknowns: Vec<String>,
    /// How many keys had their older values hidden, since a table may have lost a newer one. A dry run
    /// does not count them.
    pub hidden_keys: Option<u64>,
    /// The folder that has the replaced files, and this report as `REPORT`. A dry run makes none.
    pub set_aside: Option<PathBuf>,
    /// The reports of earlier repairs, including any that were killed before they could return theirs.
    pub earlier_reports: Vec<PathBuf>,
}

/// The keys from `low` up to but not including `high`, some of which may have been lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostRange {
    /// The keyspace's name.
    pub keyspace: String,
    /// Only the keys that route to this partition are meant.
    pub partition: usize,
    /// The first key of the range.
    pub low: Vec<u8>,
    /// The first key past it, if it has an end.
    pub high: Option<Vec<u8>>,
    /// How many keys were lost there, if that is known.
    pub keys: Option<u64>,
    /// Whether every older key in the range is hidden too, since nothing tells which ones were lost.
    pub hides_all_older: bool,
    /// The table or log that held them.
    pub file: PathBuf,
}

impl LostRange {
    /// Whether `key` is within its bounds.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        let key = key.as_ref();
        *self.low <= *key && self.high.as_deref().is_none_or(|high| key < high)
    }

    /// The bounds in words, with each key written by `show`.
    pub fn describe(&self, show: impl Fn(&[u8]) -> String) -> String {
        // Most bounds are the least key above one that was read, which is that key and a zero.
        let above = |bound: &[u8]| bound.strip_suffix(&[0]).map(&show);
        let bounds = match (above(&self.low), &self.high) {
            (_, Some(high)) if high.strip_suffix(&[0]) == Some(&self.low) => {
                return format!("the key '{}'", show(&self.low));
            }
            (Some(key), _) => format!("after '{key}'"),
            (None, _) => format!("from '{}'", show(&self.low)),
        };
        let end = self.high.as_ref().map_or("on".into(), |high| match above(high) {
            Some(key) => format!("through '{key}'"),
            None => format!("and before '{}'", show(high)),
        });
        let older = if self.hides_all_older { ", and every older key there" } else { "" };
        match self.keys {
            Some(1) => format!("1 key {bounds} {end}{older}"),
            Some(count) => format!("{count} keys {bounds} {end}{older}"),
            None => format!("keys {bounds} {end}{older}"),
        }
    }
}

/// Writes in a row, to any keyspace, by their sequence numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostWrites {
    /// The first of them.
    pub first_seq: u64,
    /// The last, if that is known. If not, there may have been none.
    pub last_seq: Option<u64>,
}

impl fmt::Display for LostWrites {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.last_seq {
            Some(last) => write!(f, "the logged writes #{} to #{last}", self.first_seq)?,
            None => write!(f, "any logged writes from #{} on", self.first_seq)?,
        }
        f.write_str("; their keys are not known, and may show the values from before them")
    }
}

impl RepairReport {
    /// Whether every key is sure to have kept its value.
    pub fn is_lossless(&self) -> bool {
        self.lost_ranges.is_empty() && self.lost_writes.is_empty() && self.unknowns.is_empty()
    }
}

/// A line for each problem, loss and unknown. Keys and names are escaped.
impl fmt::Display for RepairReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "found: {problem}"))?;
        for lost in &self.lost_ranges {
            let keys = lost.describe(|key| key.escape_ascii().to_string());
            writeln!(f, "lost: in {:?}, partition {}, {keys}", lost.keyspace, lost.partition)?;
        }
        self.lost_writes.iter().try_for_each(|lost| writeln!(f, "lost: {lost}"))?;
        self.unknowns.iter().try_for_each(|what| writeln!(f, "not known: {what}"))?;
        if self.is_lossless() { writeln!(f, "nothing is lost") } else { Ok(()) }
    }
}
