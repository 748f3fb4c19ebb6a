//! What a merge reads from: part of a memtable, or some tables of a run.

use std::ops::Range;
use std::sync::Arc;

use skipstone_sstable::key::shared_len;
use skipstone_sstable::{Cursor, Direction, Table, Version};

use crate::error::Result;
use crate::memtable::{Memtable, MemtableCursor};
use crate::run::{Run, StoredTable, version_at};

/// A cursor over distinct keys in order. It is on no key until a `seek` returns true.
#[expect(
    clippy::large_enum_variant,
    reason = "most inputs are runs, and a box would cost each step"
)]
pub(crate) enum Input {
    Memtable(MemtableCursor),
    Run(RunCursor),
}

pub(crate) struct RunCursor {
    /// The place in `tables[position]`.
    cursor: Option<Cursor>,
    base_seq: u64,
    tables: Arc<[StoredTable]>,
    range: Range<usize>,
    position: usize,
    direction: Direction,
    uses_cache: bool,
}

impl Input {
    pub fn of_memtable(memtable: &Memtable, direction: Direction) -> impl Iterator<Item = Self> {
        memtable.cursors(direction).map(Self::Memtable)
    }

    /// The tables in `range` of `run`, for a user's scan.
    pub fn of_run(run: &Run, range: Range<usize>, direction: Direction) -> Option<Self> {
        RunCursor::new(&run.tables, range, direction).map(Self::Run)
    }

    /// Tables in key order, to be read once and written elsewhere.
    pub fn to_rewrite(tables: Arc<[StoredTable]>) -> Option<Self> {
        RunCursor::new(&tables, 0..tables.len(), Direction::Forward)
            .map(|cursor| Self::Run(RunCursor { uses_cache: false, ..cursor }))
    }

    /// A prefix of all the keys.
    pub fn common_prefix(&self) -> &[u8] {
        match self {
            Self::Memtable(cursor) => cursor.common_prefix(),
            Self::Run(RunCursor { tables, range, .. }) => {
                let (min, max) = (tables[range.start].min_key(), tables[range.end - 1].max_key());
                &min[..shared_len(min, max)]
            }
        }
    }

    /// Whether every version is older than `seq`, as far as can be told without reading them.
    pub fn is_older_than(&self, seq: u64) -> bool {
        match self {
            Self::Memtable(_) => false,
            Self::Run(run) => {
                run.tables[run.range.clone()].iter().all(|table| table.max_seq() < seq)
            }
        }
    }

    /// The table that a seek to `key` will search.
    pub fn table_for(&self, key: Option<&[u8]>) -> Option<&Table> {
        let Self::Run(run) = self else { return None };
        let position = run.position_of(key);
        run.range.contains(&position).then(|| &*run.tables[position].table)
    }

    /// The size of the whole run.
    pub fn run_bytes(&self) -> u64 {
        let Self::Run(run) = self else { return 0 };
        run.tables.iter().map(StoredTable::file_bytes).sum()
    }

    /// As [`Cursor::seek`].
    pub fn seek(&mut self, key: Option<&[u8]>) -> Result<bool> {
        match self {
            Self::Memtable(cursor) => Ok(cursor.seek(key)),
            Self::Run(run) => run.seek(key),
        }
    }

    /// Moves on, and returns the next key if there is one.
    #[inline(always)]
    pub fn step(&mut self) -> Result<Option<&[u8]>> {
        match self {
            Self::Memtable(cursor) => Ok(cursor.step().then(|| cursor.key())),
            Self::Run(run) => {
                let is_on_key =
                    run.cursor.as_mut().expect("it is on a key").step()? || run.enter_next()?;
                Ok(is_on_key.then(|| run.cursor().entry().key()))
            }
        }
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Memtable(cursor) => cursor.key(),
            Self::Run(run) => run.cursor().entry().key(),
        }
    }

    /// The table's cursor, if its entry is a single value that a reader at `seq` sees.
    #[inline(always)]
    pub fn plain_at(&self, seq: u64) -> Option<&Cursor> {
        match self {
            Self::Run(RunCursor { cursor: Some(cursor), base_seq, .. }) => {
                (*base_seq <= seq && cursor.is_plain_at(seq)).then_some(cursor)
            }
            _ => None,
        }
    }

    /// The key, and the newest of its versions here that a reader at `seq` sees.
    #[inline(always)]
    pub fn entry_at(&self, seq: u64) -> (&[u8], Option<Version<'_>>) {
        match self {
            Self::Memtable(cursor) => {
                let record = cursor.newest_record();
                (record.key(), record.version_at(seq))
            }
            Self::Run(run) => {
                let entry = run.cursor().entry();
                (entry.key(), version_at(entry, run.base_seq, seq))
            }
        }
    }
}

impl RunCursor {
    fn new(tables: &Arc<[StoredTable]>, range: Range<usize>, direction: Direction) -> Option<Self> {
        let tables = (!range.is_empty()).then(|| tables.clone())?;
        Some(Self {
            cursor: None,
            base_seq: 0,
            tables,
            range,
            position: 0,
            direction,
            uses_cache: true,
        })
    }

    #[inline(always)]
    fn cursor(&self) -> &Cursor {
        self.cursor.as_ref().expect("it is on a key")
    }

    fn seek(&mut self, key: Option<&[u8]>) -> Result<bool> {
        self.enter(self.position_of(key), key)
    }

    /// The position of the table that a seek to `key` ends in. It may lie outside the range.
    fn position_of(&self, key: Option<&[u8]>) -> usize {
        let tables = &self.tables[self.range.clone()];
        let within = match self.direction {
            Direction::Forward => {
                tables.partition_point(|table| key.is_some_and(|key| table.max_key() < key))
            }
            Direction::Backward => tables
                .partition_point(|table| key.is_none_or(|key| table.min_key() < key))
                .wrapping_sub(1),
        };
        self.range.start.wrapping_add(within)
    }

    #[inline(never)]
    fn enter_next(&mut self) -> Result<bool> {
        let stride = if self.direction == Direction::Forward { 1 } else { -1 };
        self.enter(self.position.wrapping_add_signed(stride), None)
    }

    fn enter(&mut self, position: usize, key: Option<&[u8]>) -> Result<bool> {
        if !self.range.contains(&position) {
            return Ok(false);
        }
        let StoredTable { table, base_seq, .. } = &self.tables[position];
        (self.position, self.base_seq) = (position, *base_seq);
        let cursor = Cursor::new(table.clone(), self.direction);
        Ok(self
            .cursor
            .insert(if self.uses_cache { cursor } else { cursor.without_cache() })
            .seek(key)?)
    }
}
