//! What `explain` returns: one lookup, told table by table.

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
        let plural = |count| if count == 1 { "" } else { "s" };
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
