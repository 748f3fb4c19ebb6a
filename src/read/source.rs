//! What a merge reads from: part of a memtable, or some tables of a run.

use std::ops::Range;
use std::sync::Arc;

use skipstone_sstable::key::shared_len;
use skipstone_sstable::{Cursor, Direction, Table, Version};

use crate::error::Result;
use crate::memtable::{Memtable, MemtableCursor};
use crate::version::tree::{Run, StoredTable, version_at};

/// Distinct keys in order. It stands on nothing until a `seek` returns true.
#[expect(
    clippy::large_enum_variant,
    reason = "most sources are runs, and a box would cost each step"
)]
pub(crate) enum Source {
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

impl Source {
    pub fn of_memtable(memtable: &Memtable, direction: Direction) -> impl Iterator<Item = Self> {
        memtable.cursors(direction).map(Self::Memtable)
    }

    /// The tables in `range` of `run`, for a user's scan.
    pub fn of_run(run: &Run, range: Range<usize>, direction: Direction) -> Option<Self> {
        RunCursor::new(run, range, direction).map(Self::Run)
    }

    /// The tables in `range` of `run`, to be read once and written elsewhere.
    pub fn to_rewrite(run: &Run, range: Range<usize>) -> Option<Self> {
        RunCursor::new(run, range, Direction::Forward)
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

    /// The table that a forward seek to `key` will search, if it is in memory to be prefetched from.
    pub fn table_for(&self, key: &[u8]) -> Option<&Table> {
        let Self::Run(RunCursor { tables, range, .. }) = self else { return None };
        let tables = &tables[range.clone()];
        let stored = tables.get(tables.partition_point(|table| table.max_key() < key))?;
        Some(&*stored.table).filter(|table| table.is_resident())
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
                let stands =
                    run.cursor.as_mut().expect("it stands on a key").step()? || run.enter_next()?;
                Ok(stands.then(|| run.cursor().entry().key()))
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
    fn new(run: &Run, range: Range<usize>, direction: Direction) -> Option<Self> {
        let tables = (!range.is_empty()).then(|| run.tables.clone())?;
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
        self.cursor.as_ref().expect("it stands on a key")
    }

    fn seek(&mut self, key: Option<&[u8]>) -> Result<bool> {
        let tables = &self.tables[self.range.clone()];
        let within = match self.direction {
            Direction::Forward => {
                tables.partition_point(|table| key.is_some_and(|key| table.max_key() < key))
            }
            Direction::Backward => tables
                .partition_point(|table| key.is_none_or(|key| table.min_key() < key))
                .wrapping_sub(1),
        };
        self.enter(self.range.start.wrapping_add(within), key)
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
