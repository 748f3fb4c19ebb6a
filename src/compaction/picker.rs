//! The compaction picker: a pure function from the shape of a tree to the next thing to do.
//!
//! Small runs are tiered: several are merged whole, once together they match the run beneath. Large
//! runs are leveled: a few tables at a time move down into the next, so a compaction never needs
//! much time or spare disk. Strong filters make extra runs cheap for lookups, so it is scans that
//! set the bound on runs.

use std::ops::Range;

use crate::store::settings::MAX_RUNS;

/// Tiered merges wait for this many runs, which roughly halves the bytes written.
const MERGE_RUNS: usize = 4;
/// The most that one merge reads, in tables of the usual size.
const MAX_MERGE_TABLES: u64 = 8;

#[derive(Clone, Debug)]
pub(crate) struct TableShape<'a> {
    pub min_key: &'a [u8],
    pub max_key: &'a [u8],
    pub bytes: u64,
    pub entries: u64,
    /// Deletes that a merge down to the oldest run would get rid of.
    pub deletes: u64,
    pub fate: Fate,
}

/// What a table calls for by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Keep,
    /// A good part of it has expired, been covered by range deletes or outlived its snapshots.
    Rewrite,
    /// A range delete covers all of it.
    Drop,
    /// It cannot be read, so only the runs above it are compacted.
    Damaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Merge,
    /// Into the target run as they are, since nothing there overlaps them.
    Move,
    Drop,
    /// Rewritten in place as tables of this many keys, each of which overlaps less beneath it.
    Split(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub action: Action,
    /// Stretches of tables, each with the position of its run, in ascending order.
    pub inputs: Vec<(usize, Range<usize>)>,
    /// The run that the result goes to.
    pub target: usize,
}

type RunShape<'a> = Vec<TableShape<'a>>;

/// The most urgent compaction of `runs`, which are oldest first. A compaction ends a table at
/// `table_bytes` or `table_keys`.
pub(crate) fn pick(runs: &[RunShape], table_bytes: u64, table_keys: u64) -> Option<Plan> {
    let max_merge_bytes = MAX_MERGE_TABLES * table_bytes;
    let all = Picker { runs, table_bytes, table_keys, max_merge_bytes };
    let first = all.with_fate(Fate::Damaged).last().map_or(0, |(run, _)| run + 1);
    all.drop_covered().or_else(|| {
        let picker = Picker { runs: &runs[first..], ..all };
        let mut plan = (picker.move_down())
            .or_else(|| picker.merge_tier())
            .or_else(|| picker.bound_runs())
            .or_else(|| picker.purge_deletes().filter(|_| first == 0))
            .or_else(|| picker.level())
            .or_else(|| picker.rewrite_stale())
            .or_else(|| picker.join_small_tables())?;
        plan.inputs.iter_mut().for_each(|(run, _)| *run += first);
        plan.target += first;
        Some(plan)
    })
}

struct Picker<'a> {
    runs: &'a [RunShape<'a>],
    table_bytes: u64,
    table_keys: u64,
    max_merge_bytes: u64,
}

fn bytes(tables: &[TableShape]) -> u64 {
    tables.iter().map(|table| table.bytes).sum()
}

/// The tables of `run` that meet the key range of `tables`.
fn overlapping(run: &[TableShape], tables: &[TableShape]) -> Range<usize> {
    let (min_key, max_key) = (tables[0].min_key, tables[tables.len() - 1].max_key);
    run.partition_point(|table| table.max_key < min_key)
        ..run.partition_point(|table| table.min_key <= max_key)
}

impl Picker<'_> {
    fn with_fate(&self, fate: Fate) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.runs.iter().enumerate().flat_map(move |(run, tables)| {
            (0..tables.len())
                .filter(move |&at| tables[at].fate == fate)
                .map(move |at| (run, at..at + 1))
        })
    }

    fn drop_covered(&self) -> Option<Plan> {
        let inputs: Vec<_> = self.with_fate(Fate::Drop).collect();
        Some(Plan { action: Action::Drop, target: inputs.first()?.0, inputs })
    }

    fn rewrite_stale(&self) -> Option<Plan> {
        let input = self.with_fate(Fate::Rewrite).next()?;
        Some(Plan { action: Action::Merge, target: input.0, inputs: vec![input] })
    }

    /// A load into many partitions shares its memory among them, and so ends its tables early.
    fn join_small_tables(&self) -> Option<Plan> {
        const COUNT: usize = 16;
        let is_small = |table: &TableShape| {
            table.bytes < self.table_bytes / COUNT as u64
                && table.entries < self.table_keys / COUNT as u64
        };
        self.runs.iter().enumerate().find_map(|(run, tables)| {
            let first = tables.windows(COUNT).position(|some| some.iter().all(is_small))?;
            Some(Plan {
                action: Action::Merge,
                inputs: vec![(run, first..first + COUNT)],
                target: run,
            })
        })
    }

    /// Tables this small would litter a large run.
    fn is_tiny(&self, tables: &[TableShape]) -> bool {
        bytes(tables) < tables.len() as u64 * self.table_bytes / 16
    }

    /// Keys that arrive in order are written once, and then only change runs.
    fn move_down(&self) -> Option<Plan> {
        let fits_below = |&run: &usize| {
            let (tables, below) = (&self.runs[run], &self.runs[run - 1]);
            !self.is_tiny(tables)
                && tables.chunks(1).all(|table| overlapping(below, table).is_empty())
        };
        let run = (1..self.runs.len()).find(fits_below)?;
        Some(Plan {
            action: Action::Move,
            inputs: vec![(run, 0..self.runs[run].len())],
            target: run - 1,
        })
    }

    fn merge_whole(&self, runs: Range<usize>) -> Plan {
        Plan {
            action: Action::Merge,
            target: runs.start,
            inputs: runs.map(|run| (run, 0..self.runs[run].len())).collect(),
        }
    }

    /// Whether `newer_bytes` are enough to be worth rewriting `older_bytes` of the run at `older`.
    /// A large oldest run is merged sooner, since what lies above it may all be overwrites.
    fn is_worth_merging(&self, newer_bytes: u64, older: usize, older_bytes: u64) -> bool {
        let wastes_space = older == 0 && older_bytes >= 4 * self.table_bytes;
        newer_bytes * if wastes_space { 8 } else { 5 } >= 4 * older_bytes
    }

    fn merge_tier(&self) -> Option<Plan> {
        // Below some size, a run costs a scan as much as any other and next to nothing to merge.
        let size = |run: usize| bytes(&self.runs[run]).max(self.table_bytes / 1024);
        let (mut newer_bytes, mut oldest) = (0, None);
        for run in (0..self.runs.len()).rev() {
            if newer_bytes + size(run) > self.max_merge_bytes {
                break;
            }
            let are_enough = self.runs.len() - run >= MERGE_RUNS
                || (run == 0 && newer_bytes >= self.table_bytes);
            if are_enough && self.is_worth_merging(newer_bytes, run, size(run)) {
                oldest = Some(run);
            }
            newer_bytes += size(run);
        }
        Some(self.merge_whole(oldest?..self.runs.len()))
    }

    /// Merges the tables of `run` from `first` on into the run beneath, as far as one merge goes.
    fn step_down(&self, run: usize, first: usize) -> Plan {
        let (tables, below) = (&self.runs[run], &self.runs[run - 1]);
        let fits = |&end: &usize| {
            let upper = &tables[first..end];
            bytes(upper) + bytes(&below[overlapping(below, upper)]) <= self.max_merge_bytes
        };
        let end = (first + 2..=tables.len()).take_while(fits).last().unwrap_or(first + 1);
        let beneath = &below[overlapping(below, &tables[first..end])];
        if bytes(beneath) > self.max_merge_bytes && beneath.len() > 1 && tables[first].entries > 1 {
            let pieces = (2 * bytes(beneath)).div_ceil(self.max_merge_bytes);
            let action = Action::Split(tables[first].entries.div_ceil(pieces));
            return Plan { action, inputs: vec![(run, first..end)], target: run };
        }
        let inputs = vec![(run - 1, overlapping(below, &tables[first..end])), (run, first..end)];
        Plan { action: Action::Merge, inputs, target: run - 1 }
    }

    fn level(&self) -> Option<Plan> {
        let is_due = |&run: &usize| {
            let (tables, below) = (&self.runs[run], &self.runs[run - 1]);
            bytes(tables) + bytes(below) > self.max_merge_bytes
                && !self.is_tiny(tables)
                && self.is_worth_merging(
                    bytes(tables),
                    run - 1,
                    bytes(&below[overlapping(below, tables)]),
                )
        };
        Some(self.step_down((1..self.runs.len()).rev().find(is_due)?, 0))
    }

    fn bound_runs(&self) -> Option<Plan> {
        let cost = |&run: &usize| bytes(&self.runs[run]) + bytes(&self.runs[run - 1]);
        let cheapest = (1..self.runs.len()).min_by_key(cost)?;
        (self.runs.len() > MAX_RUNS).then(|| self.step_down(cheapest, 0))
    }

    /// Once a fifth of the entries are deletes, they go down to meet what they delete.
    fn purge_deletes(&self) -> Option<Plan> {
        let tables = || self.runs.iter().flatten();
        let deletes: u64 = tables().map(|table| table.deletes).sum();
        if deletes == 0 || 5 * deletes < tables().map(|table| table.entries).sum() {
            return None;
        }
        if tables().map(|table| table.bytes).sum::<u64>() <= self.max_merge_bytes {
            return Some(self.merge_whole(0..self.runs.len()));
        }
        let places = self
            .runs
            .iter()
            .enumerate()
            .flat_map(|(run, tables)| (0..tables.len()).map(move |at| (run, at)));
        let (run, at) = places.max_by_key(|&(run, at)| self.runs[run][at].deletes)?;
        Some(match run {
            0 => Plan { action: Action::Merge, inputs: vec![(0, at..at + 1)], target: 0 },
            _ => self.step_down(run, at),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE_BYTES: u64 = 4000;
    static KEYS: [u8; 256] = {
        let (mut keys, mut at) = ([0; 256], 0);
        while at < 256 {
            keys[at] = at as u8;
            at += 1;
        }
        keys
    };

    fn table(keys: Range<usize>, bytes: u64) -> TableShape<'static> {
        let (min_key, max_key) = (&KEYS[keys.start..][..1], &KEYS[keys.end - 1..][..1]);
        TableShape { min_key, max_key, bytes, entries: bytes, deletes: 0, fate: Fate::Keep }
    }

    /// Runs of these sizes that each span all keys.
    fn runs(sizes: &[u64]) -> Vec<RunShape<'static>> {
        let run = |&size: &u64| {
            let count = size.div_ceil(TABLE_BYTES) as usize;
            (0..count)
                .map(|at| table(256 * at / count..256 * (at + 1) / count, size / count as u64))
                .collect()
        };
        sizes.iter().map(run).collect()
    }

    fn merged_runs(sizes: &[u64]) -> Vec<usize> {
        pick(&runs(sizes), TABLE_BYTES, TABLE_BYTES)
            .map_or(vec![], |plan| plan.inputs.iter().map(|input| input.0).collect())
    }

    #[test]
    fn small_runs_merge_in_fours_and_take_in_what_they_match() {
        assert_eq!(merged_runs(&[1000, 1000, 1000]), []);
        assert_eq!(merged_runs(&[20_000, 1000, 1000, 1000]), []);
        assert_eq!(merged_runs(&[20_000, 1000, 1000, 1000, 1000]), [1, 2, 3, 4]);
        assert_eq!(merged_runs(&[5000, 1000, 1000, 1000, 1000]), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn large_runs_merge_a_bounded_step_at_a_time() {
        let runs = runs(&[200_000, 120_000]);
        let plan = pick(&runs, TABLE_BYTES, TABLE_BYTES).unwrap();
        let read: u64 =
            plan.inputs.iter().map(|(run, tables)| bytes(&runs[*run][tables.clone()])).sum();
        assert_eq!((plan.action, plan.target), (Action::Merge, 0));
        assert!(read <= MAX_MERGE_TABLES * TABLE_BYTES);
    }

    #[test]
    fn a_table_that_spans_a_large_run_is_split_before_it_goes_down() {
        let mut runs = runs(&[200_000, 4000]);
        runs[1][0].deletes = 100_000;
        assert_eq!(pick(&runs, TABLE_BYTES, TABLE_BYTES).unwrap().action, Action::Split(308));
    }

    #[test]
    fn many_small_tables_are_joined() {
        let run = |count| [(0..count).map(|at| table(at..at + 1, 100)).collect()];
        assert_eq!(pick(&run(15), TABLE_BYTES, TABLE_BYTES), None);
        assert_eq!(pick(&run(40), TABLE_BYTES, TABLE_BYTES).unwrap().inputs, [(0, 0..16)]);
    }

    #[test]
    fn keys_in_order_are_moved_and_not_rewritten() {
        let plan =
            pick(&[vec![table(0..10, 1000)], vec![table(10..20, 1000)]], TABLE_BYTES, TABLE_BYTES)
                .unwrap();
        assert_eq!(plan, Plan { action: Action::Move, inputs: vec![(1, 0..1)], target: 0 });
    }

    #[test]
    fn runs_are_bounded_whatever_their_sizes() {
        let sizes: Vec<u64> = (0..=MAX_RUNS as u32).rev().map(|step| 4 * 3u64.pow(step)).collect();
        assert_eq!(merged_runs(&sizes[..MAX_RUNS]), []);
        assert_eq!(merged_runs(&sizes), [MAX_RUNS - 1, MAX_RUNS]);
    }
}
