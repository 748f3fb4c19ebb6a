//! One lookup, told table by table.

use std::fmt;

use skipstone_filter::hash;
use skipstone_sstable::Version;

use super::keyspace::Keyspace;
use crate::error::Result;
use crate::read::Reader;
use crate::version::tree::{Run, StoredTable};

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
    /// A delete.
    Deleted,
    /// A value that has expired.
    Expired,
    /// A value that a range delete covers.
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

impl Keyspace {
    /// Looks `key` up as [`Keyspace::get`] does, and tells each step. It is not counted in the
    /// statistics.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let seen = skipstone::Db::open(&dir)?.keyspace("seen")?;
    /// seen.ingest([("a", ""), ("z", "")])?;
    /// let explanation = seen.explain("z")?;
    /// assert_eq!(explanation.seeks, 1);
    /// println!("{explanation}");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn explain(&self, key: impl AsRef<[u8]>) -> Result<Explanation> {
        let key = key.as_ref();
        self.store.read(&self.space, |reader, view| {
            let partition = view.version.partition_of(key)?;
            let in_memtable =
                view.memtables.iter().find_map(|memtable| memtable.get(key, hash(key), reader.seq));
            let memtable = in_memtable.map(|version| outcome(&reader, key, version));
            let (mut answer, mut tables) = (memtable, Vec::new());
            for (level, run) in view.version.trees[partition].runs.iter().rev().enumerate() {
                let stored = nearest_table(run, key);
                let mut filters = Vec::new();
                let verdict = if answer.is_some() {
                    Verdict::NotAsked
                } else {
                    ask(&reader, stored, key, &mut filters)?
                };
                if let Verdict::Found(found) = verdict {
                    answer = Some(found).filter(|&found| found != Outcome::Absent);
                }
                let file =
                    stored.table.path().file_name().unwrap_or_default().to_string_lossy().into();
                tables.push(TableVerdict { level, file, filters, verdict });
            }
            Ok(Explanation {
                key: key.escape_ascii().to_string(),
                slot: view.version.routing.slot_of(key),
                partition,
                memtable,
                seeks: tables
                    .iter()
                    .filter(|table| matches!(table.verdict, Verdict::FalseSeek | Verdict::Found(_)))
                    .count() as u64,
                tables,
                outcome: answer.unwrap_or(Outcome::Absent),
            })
        })
    }
}

fn nearest_table<'a>(run: &'a Run, key: &[u8]) -> &'a StoredTable {
    &run.tables[run.tables.partition_point(|table| table.max_key() < key).min(run.tables.len() - 1)]
}

fn ask(
    reader: &Reader,
    stored: &StoredTable,
    key: &[u8],
    filters: &mut Vec<FilterAnswer>,
) -> Result<Verdict> {
    if !(stored.min_key()..=stored.max_key()).contains(&key) {
        return Ok(Verdict::OutOfRange);
    }
    for filter in stored.table.key_filters() {
        let maybe = stored.table.ask(filter, hash(key))?;
        filters.push(FilterAnswer { kind: filter.kind().to_string(), maybe });
        if !maybe {
            return Ok(Verdict::Skipped);
        }
    }
    let found = stored.table.get(key, hash(key), |entry| {
        stored
            .version_at(entry, reader.seq)
            .map_or(Outcome::Absent, |version| outcome(reader, key, version))
    })?;
    Ok(found.map_or(Verdict::FalseSeek, Verdict::Found))
}

fn outcome(reader: &Reader, key: &[u8], version: Version) -> Outcome {
    match reader.value_of(key, version) {
        Some(value) => Outcome::Value(value.len()),
        None if version.value.is_none() => Outcome::Deleted,
        None if reader.view.covering(key, version.seq, reader.seq).is_some() => {
            Outcome::RangeDeleted
        }
        None => Outcome::Expired,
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
