//! What a merge reads from: part of a memtable, or some tables of a run.
//!
//! Here *seek* has its usual meaning for a cursor: to move to a key.

use std::ops::Range;
use std::sync::Arc;

use skipstone_sstable::key::{is_less, shared_len};
use skipstone_sstable::{Cursor, Direction, Version};

use crate::error::Result;
use crate::keys::is_before;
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

/// A seek that has been begun.
pub(crate) enum Seek<'a> {
    /// It says whether the input is on a key.
    Done(bool),
    InTable(&'a mut Cursor),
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
    as_of: Option<u64>,
}

impl Input {
    pub fn of_memtable(memtable: &Memtable, direction: Direction) -> impl Iterator<Item = Self> {
        memtable.cursors(direction).map(Self::Memtable)
    }

    /// The tables in `range` of `run`, for a user's scan. There is at least one.
    #[inline(always)]
    pub fn of_run(run: &Run, range: Range<usize>, direction: Direction) -> Self {
        Self::Run(RunCursor::new(run.tables.clone(), range, direction))
    }

    /// Tables in key order, to be read once and written elsewhere.
    pub fn to_rewrite(tables: Arc<[StoredTable]>) -> Option<Self> {
        let all = (!tables.is_empty()).then(|| 0..tables.len())?;
        Some(Self::Run(RunCursor {
            uses_cache: false,
            ..RunCursor::new(tables, all, Direction::Forward)
        }))
    }

    /// Spares it from checking the versions that a reader at `seq` does not need.
    #[inline]
    pub fn read_only_as_of(&mut self, seq: u64) {
        if let Self::Run(run) = self {
            run.as_of = Some(seq);
        }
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
            Self::Memtable(cursor) => cursor.newest_seq() < seq,
            Self::Run(run) => {
                run.tables[run.range.clone()].iter().all(|table| table.max_seq() < seq)
            }
        }
    }

    /// Whether every version is newer than `seq`, as far as can be told without reading them.
    pub fn is_newer_than(&self, seq: u64) -> bool {
        let is_newer =
            |stored: &StoredTable| stored.table.properties().min_seq.max(stored.base_seq) > seq;
        matches!(self, Self::Run(run) if run.tables[run.range.clone()].iter().all(is_newer))
    }

    /// Whether it has no version above `seq` between where seeks to `from` and to `until` end, as far
    /// as can be told without reading them.
    pub fn is_older_between(&self, seq: u64, from: Option<&[u8]>, until: Option<&[u8]>) -> bool {
        match self {
            Self::Memtable(cursor) => cursor.newest_seq() <= seq,
            Self::Run(run) => run.next_newer(run.position_of(from), seq, until).is_none(),
        }
    }

    /// The size of the whole run.
    pub fn run_bytes(&self) -> u64 {
        let Self::Run(run) = self else { return 0 };
        run.tables.iter().map(StoredTable::file_bytes).sum()
    }

    /// As [`Cursor::begin_seek`].
    #[inline(always)]
    pub fn begin_seek(&mut self, key: Option<&[u8]>) -> Seek<'_> {
        match self {
            Self::Memtable(cursor) => Seek::Done(cursor.seek(key)),
            Self::Run(run) => match run.open(run.position_of(key)) {
                Some(cursor) => {
                    cursor.begin_seek();
                    Seek::InTable(cursor)
                }
                None => Seek::Done(false),
            },
        }
    }

    /// As [`Cursor::prefetch_ahead`].
    pub fn prefetch_ahead(&self, most_bytes: usize, pages: usize) {
        match self {
            Self::Memtable(cursor) => cursor.prefetch_ahead(),
            Self::Run(run) => run.cursor.iter().for_each(|it| it.prefetch_ahead(most_bytes, pages)),
        }
    }

    /// Moves on by a key or more, and returns whether there is one. It passes no further key with a
    /// version above `seq`, and goes no further than a seek to `until`.
    pub fn skip_older(&mut self, seq: u64, until: Option<&[u8]>) -> Result<bool> {
        match self {
            Self::Memtable(cursor) => Ok(cursor.skip_older(seq, until)),
            Self::Run(run) => match run.next_newer(run.position, seq, until) {
                Some(position) if position == run.position => Ok(self.step()?.is_some()),
                Some(position) => run.enter(position, None),
                None => Ok(until.is_some() && run.enter(run.position_of(until), until)?),
            },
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
                Ok(is_on_key.then(|| run.cursor().key()))
            }
        }
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Memtable(cursor) => cursor.key(),
            Self::Run(run) => run.cursor().key(),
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
    #[inline(always)]
    fn new(tables: Arc<[StoredTable]>, range: Range<usize>, direction: Direction) -> Self {
        Self {
            cursor: None,
            base_seq: 0,
            tables,
            range,
            position: 0,
            direction,
            uses_cache: true,
            as_of: None,
        }
    }

    #[inline(always)]
    fn cursor(&self) -> &Cursor {
        self.cursor.as_ref().expect("it is on a key")
    }

    /// The first table from `position` on that has a version above `seq`, unless `until` comes first.
    fn next_newer(&self, position: usize, seq: u64, until: Option<&[u8]>) -> Option<usize> {
        let is_reached = |at: &usize| {
            self.range.contains(at) && {
                let table = &self.tables[*at];
                let is_forward = self.direction == Direction::Forward;
                let first_key = if is_forward { table.min_key() } else { table.max_key() };
                is_before(first_key, until, self.direction)
            }
        };
        let positions = std::iter::successors(Some(position), |&at| Some(self.after(at)));
        positions.take_while(is_reached).find(|&at| self.tables[at].max_seq() > seq)
    }

    fn after(&self, position: usize) -> usize {
        position.wrapping_add_signed(if self.direction == Direction::Forward { 1 } else { -1 })
    }

    /// The position of the table that a seek to `key` ends in, if it ends in any.
    #[inline(always)]
    fn position_of(&self, key: Option<&[u8]>) -> usize {
        if self.range.len() == 1 {
            return self.range.start;
        }
        let tables = &self.tables[self.range.clone()];
        let within = match self.direction {
            Direction::Forward => {
                tables.partition_point(|table| key.is_some_and(|key| is_less(table.max_key(), key)))
            }
            Direction::Backward => tables
                .partition_point(|table| key.is_none_or(|key| is_less(table.min_key(), key)))
                .wrapping_sub(1),
        };
        self.range.start.wrapping_add(within)
    }

    #[inline(never)]
    fn enter_next(&mut self) -> Result<bool> {
        self.enter(self.after(self.position), None)
    }

    fn enter(&mut self, position: usize, key: Option<&[u8]>) -> Result<bool> {
        let Some(cursor) = self.open(position) else { return Ok(false) };
        let is_on_key = cursor.seek(key)?;
        cursor.prefetch_ahead(usize::MAX, 0);
        Ok(is_on_key)
    }

    /// The cursor of the table at `position`, if that is in the range.
    #[inline(always)]
    fn open(&mut self, position: usize) -> Option<&mut Cursor> {
        if !self.range.contains(&position) {
            return None;
        }
        if self.cursor.is_none() || self.position != position {
            let StoredTable { table, base_seq, .. } = &self.tables[position];
            (self.position, self.base_seq) = (position, *base_seq);
            self.cursor = None;
            let cursor =
                self.cursor.get_or_insert_with(|| Cursor::new(table.clone(), self.direction));
            cursor.set_as_of(self.as_of);
            cursor.set_fills_cache(self.uses_cache);
        }
        self.cursor.as_mut()
    }
}
