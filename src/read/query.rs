//! A scan's query, and the choice of the tables that it has to seek into.

use std::ops::Bound::{Excluded, Included};
use std::ops::Range;
use std::sync::Arc;

use skipstone_filter::RangeFilter;
use skipstone_sstable::Direction;
use smallvec::SmallVec;

use super::Reader;
use super::input::Input;
use super::merge::Merge;
use crate::catalog::partition::Partition;
use crate::catalog::view::View;
use crate::error::Result;
use crate::explanation::RangeVerdict;
use crate::keys::ScanRange;
use crate::run::{Run, StoredTable};

/// About what a seek into one more run adds to a scan.
const SEEK_COST_NS: u64 = 300;

/// What to scan, and as of when.
pub(crate) struct Query {
    pub view: Arc<View>,
    pub seq: u64,
    pub time_ms: u64,
    pub range: ScanRange,
    /// The partitions to leave out.
    pub skips_partition: Vec<bool>,
}

/// A run's part in a scan.
pub(super) struct RunChoice<'a> {
    pub partition_number: usize,
    pub partition: &'a Partition,
    pub run: &'a Run,
    /// The positions of the tables whose key range meets the scan's.
    pub tables: Range<usize>,
    pub verdict: RangeVerdict,
}

impl Query {
    #[inline]
    pub fn new(reader: Reader, range: impl Into<ScanRange>) -> Self {
        Self {
            view: reader.view.clone(),
            seq: reader.seq,
            time_ms: reader.time.now_ms(),
            range: range.into(),
            skips_partition: Vec::new(),
        }
    }

    /// Where a scan in this direction begins, as a key to seek to.
    #[inline]
    pub(super) fn start(&self, direction: Direction) -> Option<&[u8]> {
        match direction {
            Direction::Forward => Some(&self.range.low),
            Direction::Backward => self.range.high.as_deref(),
        }
    }

    /// The partitions that may hold keys of the range, all of which start with `prefix`.
    fn partitions(&self, prefix: &[u8]) -> impl Iterator<Item = usize> {
        let routing = &self.view.layout.routing;
        let partitions = match routing.partition_for_prefix(prefix) {
            Some(partition) => partition..partition + 1,
            None => routing.partitions_for_range(&self.range.low, self.range.high.as_deref()),
        };
        partitions.filter(|&partition| self.skips_partition.get(partition) != Some(&true))
    }

    /// Tells `visit` of each run of those partitions, newest first in each. All the range filters
    /// are asked at once, so that their cache misses overlap.
    #[inline(always)]
    pub(super) fn choose_runs<'a>(&'a self, visit: impl FnMut(&RunChoice<'a>)) -> Result<()> {
        if self.range.is_empty() {
            return Ok(());
        }
        let (prefix, mut choices) = (self.range.shared_prefix(), SmallVec::<[_; 12]>::new());
        let mut probes = SmallVec::<[_; 12]>::new();
        for partition_number in self.partitions(prefix) {
            let partition = &*self.view.layout.partitions[partition_number];
            for run in partition.runs.iter().rev() {
                let tables = run.overlapping(&self.range);
                let (verdict, filter) = first_verdict(&run.tables[tables.clone()], prefix)?;
                if let (Some(filter), Some(high)) = (filter, &self.range.high) {
                    let probe = filter.locate(Included(&self.range.low), Excluded(high));
                    probe.prefetch();
                    probes.push((choices.len(), probe));
                }
                choices.push(RunChoice { partition_number, partition, run, tables, verdict });
            }
        }
        for (at, probe) in &probes {
            choices[*at].verdict = match probe.may_contain() {
                true => RangeVerdict::MaybeByRangeFilter,
                false => RangeVerdict::SkippedByRangeFilter,
            };
        }
        choices.iter().for_each(visit);
        Ok(())
    }

    /// The memtables, and the runs that may hold keys of the range and that `wanted` accepts, newest
    /// first. Their seeks count in the statistics.
    #[inline(always)]
    pub(super) fn inputs(
        &self,
        direction: Direction,
        wanted: impl Fn(&Input) -> bool,
    ) -> Result<Vec<Input>> {
        // A scan that the filters answer allocates nothing.
        let mut inputs = Vec::new();
        let reserve = |inputs: &mut Vec<Input>| {
            if inputs.is_empty() {
                inputs.reserve(self.expected_inputs());
            }
        };
        for memtable in self.view.memtables.iter().filter(|_| !self.range.is_empty()) {
            memtable.cursors_in(&self.range, direction, |cursor| {
                reserve(&mut inputs);
                inputs.push(Input::Memtable(cursor));
            });
        }
        self.choose_runs(|RunChoice { partition, run, tables, verdict, .. }| {
            let counts = partition.counts.mine();
            if verdict.is_seek() {
                reserve(&mut inputs);
                inputs.push(Input::of_run(run, tables.clone(), direction));
                if inputs.pop_if(|input| !wanted(input)).is_none() {
                    counts.scan_seeks.add(1);
                    run.counts.mine().scan_cost.add(SEEK_COST_NS);
                }
            } else if *verdict != RangeVerdict::OutOfRange {
                counts.scan_seeks_saved.add(1);
                counts
                    .tables_skipped_by_prefix
                    .add((*verdict == RangeVerdict::SkippedByPrefixFilter).into());
            }
        })?;
        Ok(inputs)
    }

    /// Enough for most scans of one partition.
    fn expected_inputs(&self) -> usize {
        3 * self.view.memtables.len() + self.view.layout.partitions[0].runs.len()
    }

    /// The memtables, and the runs that `wanted` accepts, merged from the start of the range. Their
    /// entries have all versions, live or not.
    pub fn merge(&self, direction: Direction, wanted: impl Fn(&Input) -> bool) -> Result<Merge> {
        Merge::new(self.inputs(direction, wanted)?, direction, self.start(direction))
    }
}

/// What is known of the `tables` of a run that meet a range, before a range filter is asked, and the
/// filter that may say more. All the range's keys start with `prefix`.
#[inline(always)]
fn first_verdict<'a>(
    tables: &'a [StoredTable],
    prefix: &[u8],
) -> Result<(RangeVerdict, Option<&'a RangeFilter>)> {
    Ok(match tables {
        [] => (RangeVerdict::OutOfRange, None),
        [stored] if !stored.table.may_contain_prefix(prefix)? => {
            (RangeVerdict::SkippedByPrefixFilter, None)
        }
        [stored] => (RangeVerdict::Seek, stored.table.range_filter().and_then(|it| it.filter())),
        // A range that meets two tables holds the last key of the first.
        _ => (RangeVerdict::Seek, None),
    })
}
