//! A scan: the live keys of a range, in one direction, out of a merge of all that may hold them.

use std::ops::Range;
use std::sync::Arc;

use skipstone_sstable::{Direction, Version};

use super::head_start::{HeadStarts, Note, WORTH_A_NOTE};
use super::merge::Merge;
use super::source::Source;
use super::{Reader, Time};
use crate::error::Result;
use crate::keys::{KeyRange, next_key};
use crate::version::tree::{Run, Tree};
use crate::version::view::View;

/// What to scan, and as of when.
pub(crate) struct Query {
    pub view: Arc<View>,
    pub seq: u64,
    pub time_ms: u64,
    pub range: KeyRange,
    /// Whether the range is all the keys that start with its `low`.
    pub is_prefix: bool,
    /// The partitions to leave out.
    pub skips_partition: Vec<bool>,
    pub head_starts: Option<Arc<HeadStarts>>,
}

impl Query {
    pub fn new(reader: Reader, view: Arc<View>, range: KeyRange) -> Self {
        Self {
            view,
            seq: reader.seq,
            time_ms: reader.time.now_ms(),
            range,
            is_prefix: false,
            skips_partition: Vec::new(),
            head_starts: None,
        }
    }

    fn trees(&self) -> impl Iterator<Item = &Tree> {
        let version = &*self.view.version;
        let tagged =
            self.is_prefix.then(|| version.routing.partition_for_prefix(&self.range.low)).flatten();
        let partitions = match tagged {
            Some(partition) => partition..partition + 1,
            None => {
                version.routing.partitions_for_range(&self.range.low, self.range.high.as_deref())
            }
        };
        partitions
            .filter(|&partition| self.skips_partition.get(partition) != Some(&true))
            .map(|partition| &*version.trees[partition])
    }

    /// The tables of `run` that may hold keys of the range.
    fn tables(&self, tree: &Tree, run: &Run) -> Result<Range<usize>> {
        let tables = run.overlapping(&self.range);
        // If a prefix spans two tables, each has a bound that starts with it.
        if self.is_prefix
            && tables.len() == 1
            && !run.tables[tables.start].table.may_contain_prefix(&self.range.low)?
        {
            tree.counts.mine().tables_skipped_by_prefix.add(1);
            return Ok(0..0);
        }
        Ok(tables)
    }

    /// The memtables, and the runs that `wanted` accepts, merged from the start of the range.
    pub fn merge(&self, direction: Direction, wanted: impl Fn(&Source) -> bool) -> Result<Merge> {
        let from = match direction {
            Direction::Forward => Some(self.range.low.as_slice()),
            Direction::Backward => self.range.high.as_deref(),
        };
        Merge::new(self.sources(direction, wanted)?, direction, from)
    }

    /// All sources, merged from `first_key` on. With no key, there is nothing to merge.
    fn merge_from(&self, direction: Direction, first_key: Option<&[u8]>) -> Result<Merge> {
        let Some(key) = first_key else { return Merge::new(Vec::new(), direction, None) };
        let from = if direction == Direction::Forward { key.to_vec() } else { next_key(key) };
        Merge::new(self.sources(direction, |_| true)?, direction, Some(&from))
    }

    fn sources(
        &self,
        direction: Direction,
        wanted: impl Fn(&Source) -> bool,
    ) -> Result<Vec<Source>> {
        let mut sources = Vec::with_capacity(8);
        if !self.range.is_empty() {
            sources.extend(
                self.view
                    .memtables
                    .iter()
                    .flat_map(|memtable| Source::of_memtable(memtable, direction)),
            );
            for tree in self.trees() {
                for run in tree.runs.iter().rev() {
                    sources.extend(
                        Source::of_run(run, self.tables(tree, run)?, direction).filter(&wanted),
                    );
                }
            }
        }
        Ok(sources)
    }
}

/// One end of a scan.
pub(crate) struct Scan {
    merge: Merge,
    direction: Direction,
    /// Whether the merge's top is the entry that was last returned.
    stands: bool,
    passed_over: u64,
}

impl Scan {
    /// Finds the first live key, which the first [`Scan::advance`] then returns.
    pub fn new(query: &Query, direction: Direction) -> Result<Self> {
        let note = query.head_starts.as_ref().and_then(|notes| notes.take(query, direction));
        let merge = match &note {
            Some(note) => query.merge_from(direction, note.first_key.as_deref())?,
            None => query.merge(direction, |_| true)?,
        };
        let mut scan = Self { merge, direction, stands: false, passed_over: 0 };
        scan.advance(query)?;
        if let Some(notes) = query
            .head_starts
            .as_ref()
            .filter(|_| note.is_some() || scan.passed_over >= WORTH_A_NOTE)
        {
            let mut note = note.unwrap_or_else(|| Note::new(query, direction));
            note.first_key = scan.current(query).map(|(key, _)| key.to_vec());
            notes.put(note);
        }
        Ok(Self { stands: false, ..scan })
    }

    /// Moves to the next live key, and returns whether there is one.
    #[inline(always)]
    pub fn advance(&mut self, query: &Query) -> Result<bool> {
        if std::mem::take(&mut self.stands) {
            self.merge.step_past_key()?;
        }
        // Most entries are a plain value in a table, and need no more thought than this.
        self.stands = match self.merge.top().and_then(|source| source.plain_at(query.seq)) {
            Some(cursor) if !query.view.has_range_deletes() => {
                self.is_in_range(query, || cursor.plain_entry().0)
            }
            _ => self.find_live(query)?,
        };
        Ok(self.stands)
    }

    #[inline(always)]
    fn is_in_range<'k>(&self, query: &Query, key: impl Fn() -> &'k [u8]) -> bool {
        let KeyRange { low, high } = &query.range;
        match self.direction {
            Direction::Forward => high.as_deref().is_none_or(|high| key() < high),
            Direction::Backward => low.is_empty() || low.as_slice() <= key(),
        }
    }

    /// Moves on until the top is a live key, and returns whether the range has one.
    #[inline(never)]
    fn find_live(&mut self, query: &Query) -> Result<bool> {
        let reader =
            Reader { view: &query.view, seq: query.seq, time: Time::Frozen(query.time_ms) };
        while let Some(source) = self.merge.top() {
            let (key, version) = source.entry_at(query.seq);
            if !self.is_in_range(query, || key) {
                break;
            }
            if version.is_some_and(|version| reader.value_of(key, version).is_some()) {
                return Ok(true);
            }
            self.pass_over(query)?;
        }
        Ok(false)
    }

    /// Deals with a top entry that is dead or too new to see.
    #[inline(never)]
    fn pass_over(&mut self, query: &Query) -> Result<()> {
        self.passed_over += 1;
        let source = self.merge.top().expect("there is a top entry");
        let (key, Some(version)) = source.entry_at(query.seq) else { return self.merge.step() };
        // A run that is older than a range delete has nothing left in all of its range.
        match query
            .view
            .covering(key, version.seq, query.seq)
            .filter(|delete| source.is_older_than(delete.seq))
        {
            Some(delete) if self.direction == Direction::Forward => {
                self.merge.skip_to(delete.range.high.as_deref())
            }
            Some(delete) => self.merge.skip_to(Some(&delete.range.low)),
            None => self.merge.step_past_key(),
        }
    }

    /// The entry that the last successful [`Scan::advance`] found.
    #[inline(never)]
    pub fn current(&self, query: &Query) -> Option<(&[u8], Version<'_>)> {
        let (key, version) = self.merge.top().filter(|_| self.stands)?.entry_at(query.seq);
        Some((key, version?))
    }

    /// The key and the value of [`Scan::current`].
    #[inline(always)]
    pub fn current_pair(&self, query: &Query) -> Option<(&[u8], &[u8])> {
        match self.merge.top().filter(|_| self.stands)?.plain_at(query.seq) {
            Some(cursor) => Some(cursor.plain_entry()),
            None => self.current(query).and_then(|(key, version)| Some((key, version.value?))),
        }
    }
}
