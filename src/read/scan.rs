//! A scan: the live keys of a range, in one direction, out of a merge of all that may hold them.

use std::ops::Range;
use std::sync::Arc;

use skipstone_sstable::{Direction, Version};

use super::first_blocks;
use super::input::Input;
use super::merge::Merge;
use super::start_hints::{MIN_DEAD_ENTRIES, StartHint, StartHints};
use super::{Reader, Time};
use crate::catalog::partition::Partition;
use crate::catalog::view::View;
use crate::error::Result;
use crate::keys::{KeyRange, next_key};
use crate::run::Run;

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
    /// Where earlier scans found their first live key. A scan of an old snapshot cannot use them.
    pub start_hints: Option<Arc<StartHints>>,
}

impl Query {
    pub fn new(reader: Reader, range: KeyRange) -> Self {
        Self {
            view: reader.view.clone(),
            seq: reader.seq,
            time_ms: reader.time.now_ms(),
            range,
            is_prefix: false,
            skips_partition: Vec::new(),
            start_hints: None,
        }
    }

    /// The partitions that may hold keys of the range.
    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        let layout = &*self.view.layout;
        let tagged =
            self.is_prefix.then(|| layout.routing.partition_for_prefix(&self.range.low)).flatten();
        let partitions = match tagged {
            Some(partition) => partition..partition + 1,
            None => {
                layout.routing.partitions_for_range(&self.range.low, self.range.high.as_deref())
            }
        };
        partitions
            .filter(|&partition| self.skips_partition.get(partition) != Some(&true))
            .map(|partition| &*layout.partitions[partition])
    }

    /// The tables of `run` that may hold keys of the range.
    fn tables(&self, partition: &Partition, run: &Run) -> Result<Range<usize>> {
        let tables = run.overlapping(&self.range);
        // If a prefix spans two tables, each has a bound that starts with it.
        if self.is_prefix
            && tables.len() == 1
            && !run.tables[tables.start].table.may_contain_prefix(&self.range.low)?
        {
            partition.counts.mine().tables_skipped_by_prefix.add(1);
            return Ok(0..0);
        }
        Ok(tables)
    }

    /// The memtables, and the runs that `wanted` accepts, merged from the start of the range.
    pub fn merge(&self, direction: Direction, wanted: impl Fn(&Input) -> bool) -> Result<Merge> {
        let from = match direction {
            Direction::Forward => Some(self.range.low.as_slice()),
            Direction::Backward => self.range.high.as_deref(),
        };
        self.seek(self.inputs(direction, wanted)?, direction, from)
    }

    /// All inputs, merged from `first_key` on. With no key, there is nothing to merge.
    fn merge_from(&self, direction: Direction, first_key: Option<&[u8]>) -> Result<Merge> {
        let Some(key) = first_key else { return Merge::new(Vec::new(), direction, None) };
        let from = if direction == Direction::Forward { key.to_vec() } else { next_key(key) };
        self.seek(self.inputs(direction, |_| true)?, direction, Some(&from))
    }

    fn seek(&self, inputs: Vec<Input>, direction: Direction, from: Option<&[u8]>) -> Result<Merge> {
        first_blocks::fetch(&inputs, from, direction, &self.view.disk)?;
        Merge::new(inputs, direction, from)
    }

    fn inputs(&self, direction: Direction, wanted: impl Fn(&Input) -> bool) -> Result<Vec<Input>> {
        let mut inputs = Vec::with_capacity(8);
        if !self.range.is_empty() {
            inputs.extend(
                self.view
                    .memtables
                    .iter()
                    .flat_map(|memtable| Input::of_memtable(memtable, direction)),
            );
            for partition in self.partitions() {
                for run in partition.runs.iter().rev() {
                    inputs.extend(
                        Input::of_run(run, self.tables(partition, run)?, direction).filter(&wanted),
                    );
                }
            }
        }
        Ok(inputs)
    }
}

/// One end of a scan.
pub(crate) struct Scan {
    merge: Merge,
    direction: Direction,
    /// Whether the merge's top is the entry that was last returned.
    is_valid: bool,
    passed_over: u64,
}

impl Scan {
    /// Finds the first live key, which the first [`Scan::advance`] then returns.
    pub fn new(query: &Query, direction: Direction) -> Result<Self> {
        let hint = query.start_hints.as_ref().and_then(|hints| hints.take(query, direction));
        let merge = match &hint {
            Some(hint) => query.merge_from(direction, hint.first_key.as_deref())?,
            None => query.merge(direction, |_| true)?,
        };
        let mut scan = Self { merge, direction, is_valid: false, passed_over: 0 };
        scan.advance(query)?;
        if let Some(hints) = query
            .start_hints
            .as_ref()
            .filter(|_| hint.is_some() || scan.passed_over >= MIN_DEAD_ENTRIES)
        {
            let mut hint = hint.unwrap_or_else(|| StartHint::new(query, direction));
            hint.first_key = scan.current(query).map(|(key, _)| key.to_vec());
            hints.put(hint);
        }
        Ok(Self { is_valid: false, ..scan })
    }

    /// Moves to the next live key, and returns whether there is one.
    #[inline(always)]
    pub fn advance(&mut self, query: &Query) -> Result<bool> {
        if std::mem::take(&mut self.is_valid) {
            self.merge.step_past_key()?;
        }
        // Most entries are a plain value in a table, and need no more thought than this.
        self.is_valid = match self.merge.top().and_then(|input| input.plain_at(query.seq)) {
            Some(cursor) if !query.view.has_range_tombstones() => {
                self.is_in_range(query, || cursor.plain_entry().0)
            }
            _ => self.find_live(query)?,
        };
        Ok(self.is_valid)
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
        let reader = Reader { view: &query.view, seq: query.seq, time: Time::Fixed(query.time_ms) };
        while let Some(input) = self.merge.top() {
            let (key, version) = input.entry_at(query.seq);
            if !self.is_in_range(query, || key) {
                break;
            }
            if reader.resolve(key, version, |_| ()).found().is_some() {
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
        let input = self.merge.top().expect("there is a top entry");
        let (key, Some(version)) = input.entry_at(query.seq) else { return self.merge.step() };
        // A run that is older than a range tombstone has nothing left in all of its range.
        match query
            .view
            .covering(key, version.seq, query.seq)
            .filter(|tombstone| input.is_older_than(tombstone.seq))
        {
            Some(tombstone) if self.direction == Direction::Forward => {
                self.merge.skip_to(tombstone.range.high.as_deref())
            }
            Some(tombstone) => self.merge.skip_to(Some(&tombstone.range.low)),
            None => self.merge.step_past_key(),
        }
    }

    /// The entry that the last successful [`Scan::advance`] found.
    #[inline(never)]
    pub fn current(&self, query: &Query) -> Option<(&[u8], Version<'_>)> {
        let (key, version) = self.merge.top().filter(|_| self.is_valid)?.entry_at(query.seq);
        Some((key, version?))
    }

    /// The key and the value of [`Scan::current`].
    #[inline(always)]
    pub fn current_pair(&self, query: &Query) -> Option<(&[u8], &[u8])> {
        match self.merge.top().filter(|_| self.is_valid)?.plain_at(query.seq) {
            Some(cursor) => Some(cursor.plain_entry()),
            None => {
                self.current(query).and_then(|(key, version)| Some((key, version.kind.value()?)))
            }
        }
    }
}
