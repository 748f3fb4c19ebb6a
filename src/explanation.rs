//! What `explain` and `explain_range` return: one lookup or scan, told table by table.

use std::fmt;

/// What a lookup of one key does. Its [`Display`](fmt::Display) form is for people.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Explanation {
    /// The key, with anything but printable ASCII escaped.
    pub key: String,
    /// Its slot, if the routing has slots.
    pub slot: Option<u16>,
    /// Its partition.
    pub partition: usize,
    /// What the memtables hold for it. If anything, no table is asked.
    pub memtable: Option<Outcome>,
    /// The one table of each run that could hold it, newest run first.
    pub tables: Vec<TableVerdict>,
    /// How many of those were sought into.
    pub seeks: u64,
    /// The answer.
    pub outcome: Outcome,
}

/// What a key turned out to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Outcome {
    /// A value of this many bytes.
    Value(usize),
    /// A tombstone.
    Deleted,
    /// A value that has expired.
    Expired,
    /// A value that a range tombstone covers.
    RangeDeleted,
    /// Nothing.
    Absent,
}

/// One table's part in a lookup.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct TableVerdict {
    /// Its run's place in the partition, from 0 for the newest.
    pub level: usize,
    /// Its file's name.
    pub file: String,
    /// The filters that were asked, in order.
    pub filters: Vec<FilterAnswer>,
    /// What came of it.
    pub verdict: Verdict,
}

/// What one filter said.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FilterAnswer {
    /// `bloom` or `ribbon`.
    pub kind: String,
    /// "Maybe", or else "no".
    pub maybe: bool,
}

/// What a lookup did with a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Verdict {
    /// The key lies outside its key range.
    OutOfRange,
    /// A filter said no.
    Skipped,
    /// A seek did not find the key.
    FalseSeek,
    /// A seek found the key.
    Found(Outcome),
    /// Something newer had already answered.
    NotAsked,
}

/// Which tables a scan of one range seeks into. Its [`Display`](fmt::Display) form is for people.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RangeExplanation {
    /// The range's first possible key, with anything but printable ASCII escaped.
    pub low: String,
    /// The first key past the range, if there is one, escaped likewise.
    pub high: Option<String>,
    /// The runs of the partitions that may hold its keys, newest first in each.
    pub runs: Vec<RunVerdict>,
    /// How many of those the scan seeks into.
    pub seeks: u64,
}

/// One run's part in a scan.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RunVerdict {
    /// Its partition.
    pub partition: usize,
    /// Its place in the partition, from 0 for the newest.
    pub level: usize,
    /// The names of its tables whose key range meets the scan's.
    pub files: Vec<String>,
    /// What the scan does with them.
    pub verdict: RangeVerdict,
}

/// What a scan does with a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum RangeVerdict {
    /// No table's key range meets the scan's.
    OutOfRange,
    /// A prefix filter said no to the prefix that the bounds share.
    SkippedByPrefixFilter,
    /// A range filter said no.
    SkippedByRangeFilter,
    /// A range filter said "maybe", so the scan seeks.
    MaybeByRangeFilter,
    /// The scan seeks, with no range filter asked.
    Seek,
}

impl RangeVerdict {
    /// Whether the scan seeks into the run.
    #[inline]
    pub fn is_seek(self) -> bool {
        matches!(self, Self::MaybeByRangeFilter | Self::Seek)
    }
}

fn plural(count: u64) -> &'static str {
    if count == 1 { "" } else { "s" }
}

impl fmt::Display for RunVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} level {:<2} ", self.partition, self.level)?;
        match &self.files[..] {
            [] => {}
            [file] => write!(f, "{file}  ")?,
            [first, .., last] => write!(f, "{first} to {last}  ")?,
        }
        f.write_str(match self.verdict {
            RangeVerdict::OutOfRange => "outside its key range, skipped",
            RangeVerdict::SkippedByPrefixFilter => "prefix filter: no, skipped",
            RangeVerdict::SkippedByRangeFilter => "range filter: no, skipped",
            RangeVerdict::MaybeByRangeFilter => "range filter: maybe, seek",
            RangeVerdict::Seek => "seek",
        })
    }
}

impl fmt::Display for RangeExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "keys from \"{}\"", self.low)?;
        self.high.as_ref().map_or(Ok(()), |high| write!(f, " to before \"{high}\""))?;
        self.runs.iter().try_for_each(|run| write!(f, "\n  {run}"))?;
        let (seeks, runs) = (self.seeks, self.runs.len() as u64);
        write!(f, "\n{seeks} seek{} among {runs} run{}", plural(seeks), plural(runs))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(1) => f.write_str("a value of 1 byte"),
            Self::Value(bytes) => write!(f, "a value of {bytes} bytes"),
            Self::Deleted => f.write_str("deleted"),
            Self::Expired => f.write_str("expired"),
            Self::RangeDeleted => f.write_str("deleted by a range delete"),
            Self::Absent => f.write_str("absent"),
        }
    }
}

impl fmt::Display for TableVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "level {:<2} {}  ", self.level, self.file)?;
        for FilterAnswer { kind, maybe } in &self.filters {
            write!(f, "{kind}: {}, ", if *maybe { "maybe" } else { "no" })?;
        }
        match self.verdict {
            Verdict::OutOfRange => f.write_str("outside its key range, skipped"),
            Verdict::Skipped => f.write_str("skipped"),
            Verdict::FalseSeek => f.write_str("seek: not there (a false seek)"),
            Verdict::Found(outcome) => write!(f, "seek: {outcome}"),
            Verdict::NotAsked => f.write_str("not asked"),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key \"{}\": ", self.key)?;
        self.slot.map_or(Ok(()), |slot| write!(f, "slot {slot}, "))?;
        writeln!(f, "partition {}", self.partition)?;
        writeln!(f, "  memtable             {}", self.memtable.unwrap_or(Outcome::Absent))?;
        self.tables.iter().try_for_each(|table| writeln!(f, "  {table}"))?;
        let tables = self.tables.len() as u64;
        write!(
            f,
            "{}, after {} seek{} among {tables} table{}",
            self.outcome,
            self.seeks,
            plural(self.seeks),
            plural(tables)
        )
    }
}
