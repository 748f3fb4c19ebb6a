//! The compaction picker: a pure function from a summary of a partition to the next thing to do.
//!
//! Small runs are tiered: several are merged whole, once together they match the run beneath. Large
//! runs are leveled: a few tables at a time move down into the next, so a compaction never needs
//! much time or spare disk. Strong filters make extra runs cheap for lookups, so it is scans that
//! set the bound on runs.

use std::collections::BTreeSet;
use std::ops::Range;

/// More runs than this are merged whatever their sizes.
const MAX_RUNS: usize = 10;
/// Tiered merges wait for this many runs, which roughly halves the write amplification.
const MERGE_RUNS: usize = 4;
/// The most that one merge reads, in tables of the usual size.
const MAX_MERGE_TABLES: u64 = 8;

/// What the picker knows of a table.
#[derive(Clone, Debug)]
pub(crate) struct TableSummary<'a> {
    pub number: u64,
    /// The number of its run.
    pub run: u64,
    pub min_key: &'a [u8],
    pub max_key: &'a [u8],
    pub bytes: u64,
    pub entries: u64,
    /// Tombstones that a merge down to the oldest run would get rid of.
    pub tombstones: u64,
    pub state: TableState,
}

/// How much of a table is still of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableState {
    /// Most of it.
    Live,
    /// A good part of it has expired, been covered by range tombstones or outlived its snapshots.
    Stale,
    /// A range tombstone covers all of it.
    Dead,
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

/// A compaction. It names tables and runs by their numbers, so it stays good while flushes go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub action: Action,
    /// The numbers of the tables that it replaces.
    pub inputs: BTreeSet<u64>,
    /// The number of the run that the result goes to.
    pub target_run: u64,
}

/// A compaction as the rules below work it out, by positions in the summary.
struct Choice {
    action: Action,
    /// Stretches of tables, each with the position of its run, in ascending order.
    inputs: Vec<(usize, Range<usize>)>,
    target: usize,
}

type RunSummary<'a> = Vec<TableSummary<'a>>;

/// The most urgent compaction of `runs`, which are oldest first. A compaction ends a table at
/// `table_bytes` or `table_keys`.
pub(crate) fn pick(runs: &[RunSummary], table_bytes: u64, table_keys: u64) -> Option<Plan> {
    let max_merge_bytes = MAX_MERGE_TABLES * table_bytes;
    let all = Picker { runs, table_bytes, table_keys, max_merge_bytes };
    let first = all.with_state(TableState::Damaged).last().map_or(0, |(run, _)| run + 1);
    let above_damage = Picker { runs: &runs[first..], ..all };
    all.drop_covered().map(|choice| all.plan(choice)).or_else(|| {
        let picker = above_damage;
        let choice = (picker.move_down())
            .or_else(|| picker.merge_tier())
            .or_else(|| picker.bound_runs())
            .or_else(|| picker.purge_tombstones().filter(|_| first == 0))
            .or_else(|| picker.level())
            .or_else(|| picker.rewrite_stale())
            .or_else(|| picker.join_small_tables())?;
        Some(picker.plan(choice))
    })
}

struct Picker<'a> {
    runs: &'a [RunSummary<'a>],
    table_bytes: u64,
    table_keys: u64,
    max_merge_bytes: u64,
}

fn bytes(tables: &[TableSummary]) -> u64 {
    tables.iter().map(|table| table.bytes).sum()
}

/// The tables of `run` that meet the key range of `tables`.
fn overlapping(run: &[TableSummary], tables: &[TableSummary]) -> Range<usize> {
    let (min_key, max_key) = (tables[0].min_key, tables[tables.len() - 1].max_key);
    run.partition_point(|table| table.max_key < min_key)
        ..run.partition_point(|table| table.min_key <= max_key)
}

impl Picker<'_> {
    fn plan(&self, Choice { action, inputs, target }: Choice) -> Plan {
        let tables = inputs.into_iter().flat_map(|(run, tables)| &self.runs[run][tables]);
        Plan {
            action,
            inputs: tables.map(|table| table.number).collect(),
            target_run: self.runs[target][0].run,
        }
    }

    fn with_state(&self, state: TableState) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.runs.iter().enumerate().flat_map(move |(run, tables)| {
            (0..tables.len())
                .filter(move |&at| tables[at].state == state)
                .map(move |at| (run, at..at + 1))
        })
    }

    fn drop_covered(&self) -> Option<Choice> {
        let inputs: Vec<_> = self.with_state(TableState::Dead).collect();
        Some(Choice { action: Action::Drop, target: inputs.first()?.0, inputs })
    }

    fn rewrite_stale(&self) -> Option<Choice> {
        let input = self.with_state(TableState::Stale).next()?;
        Some(Choice { action: Action::Merge, target: input.0, inputs: vec![input] })
    }

    /// A load into many partitions shares its memory among them, and so ends its tables early.
    fn join_small_tables(&self) -> Option<Choice> {
        const COUNT: usize = 16;
        let is_small = |table: &TableSummary| {
            table.bytes < self.table_bytes / COUNT as u64
                && table.entries < self.table_keys / COUNT as u64
        };
        self.runs.iter().enumerate().find_map(|(run, tables)| {
            let first = tables.windows(COUNT).position(|some| some.iter().all(is_small))?;
            Some(Choice {
                action: Action::Merge,
                inputs: vec![(run, first..first + COUNT)],
                target: run,
            })
        })
    }

    /// Tables this small would litter a large run.
    fn is_tiny(&self, tables: &[TableSummary]) -> bool {
        bytes(tables) < tables.len() as u64 * self.table_bytes / 16
    }

    /// Keys that arrive in order are written once, and then only change runs.
    fn move_down(&self) -> Option<Choice> {
        let fits_below = |&run: &usize| {
            let (tables, below) = (&self.runs[run], &self.runs[run - 1]);
            !self.is_tiny(tables)
                && tables.chunks(1).all(|table| overlapping(below, table).is_empty())
        };
        let run = (1..self.runs.len()).find(fits_below)?;
        Some(Choice {
            action: Action::Move,
            inputs: vec![(run, 0..self.runs[run].len())],
            target: run - 1,
        })
    }

    fn merge_whole(&self, runs: Range<usize>) -> Choice {
        Choice {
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

    fn merge_tier(&self) -> Option<Choice> {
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
    fn step_down(&self, run: usize, first: usize) -> Choice {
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
            return Choice { action, inputs: vec![(run, first..end)], target: run };
        }
        let inputs = vec![(run - 1, overlapping(below, &tables[first..end])), (run, first..end)];
        Choice { action: Action::Merge, inputs, target: run - 1 }
    }

    fn level(&self) -> Option<Choice> {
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

    fn bound_runs(&self) -> Option<Choice> {
        let cost = |&run: &usize| bytes(&self.runs[run]) + bytes(&self.runs[run - 1]);
        let cheapest = (1..self.runs.len()).min_by_key(cost)?;
        (self.runs.len() > MAX_RUNS).then(|| self.step_down(cheapest, 0))
    }

    /// Once a fifth of the entries are tombstones, they go down to meet what they hide.
    fn purge_tombstones(&self) -> Option<Choice> {
        let tables = || self.runs.iter().flatten();
        let tombstones: u64 = tables().map(|table| table.tombstones).sum();
        if tombstones == 0 || 5 * tombstones < tables().map(|table| table.entries).sum() {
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
        let (run, at) = places.max_by_key(|&(run, at)| self.runs[run][at].tombstones)?;
        Some(match run {
            0 => Choice { action: Action::Merge, inputs: vec![(0, at..at + 1)], target: 0 },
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

    fn table(keys: Range<usize>, bytes: u64) -> TableSummary<'static> {
        let (min_key, max_key) = (&KEYS[keys.start..][..1], &KEYS[keys.end - 1..][..1]);
        TableSummary {
            number: 0,
            run: 0,
            min_key,
            max_key,
            bytes,
            entries: bytes,
            tombstones: 0,
            state: TableState::Live,
        }
    }

    /// Picks among `runs`, after giving table `t` of run `r` the number `1000 * r + t`.
    fn pick_among(runs: &[RunSummary<'static>]) -> Option<Plan> {
        let mut runs = runs.to_vec();
        for (run, tables) in (0..).zip(&mut runs) {
            (0..)
                .zip(tables)
                .for_each(|(at, table)| (table.run, table.number) = (run, 1000 * run + at));
        }
        pick(&runs, TABLE_BYTES, TABLE_BYTES)
    }

    /// Runs of these sizes that each span all keys.
    fn runs(sizes: &[u64]) -> Vec<RunSummary<'static>> {
        let run = |&size: &u64| {
            let count = size.div_ceil(TABLE_BYTES) as usize;
            (0..count)
                .map(|at| table(256 * at / count..256 * (at + 1) / count, size / count as u64))
                .collect()
        };
        sizes.iter().map(run).collect()
    }

    fn merged_runs(sizes: &[u64]) -> Vec<usize> {
        let inputs = pick_among(&runs(sizes)).into_iter().flat_map(|plan| plan.inputs);
        inputs.map(|number| number as usize / 1000).collect::<BTreeSet<_>>().into_iter().collect()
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
        let plan = pick_among(&runs).unwrap();
        let read: u64 = plan
            .inputs
            .iter()
            .map(|&number| runs[number as usize / 1000][number as usize % 1000].bytes)
            .sum();
        assert_eq!((plan.action, plan.target_run), (Action::Merge, 0));
        assert!(read <= MAX_MERGE_TABLES * TABLE_BYTES);
    }

    #[test]
    fn a_table_that_spans_a_large_run_is_split_before_it_goes_down() {
        let mut runs = runs(&[200_000, 4000]);
        runs[1][0].tombstones = 100_000;
        assert_eq!(pick_among(&runs).unwrap().action, Action::Split(308));
    }

    #[test]
    fn many_small_tables_are_joined() {
        let run = |count| [(0..count).map(|at| table(at..at + 1, 100)).collect()];
        assert_eq!(pick_among(&run(15)), None);
        assert_eq!(pick_among(&run(40)).unwrap().inputs, (0..16).collect());
    }

    #[test]
    fn keys_in_order_are_moved_and_not_rewritten() {
        let plan = pick_among(&[vec![table(0..10, 1000)], vec![table(10..20, 1000)]]).unwrap();
        assert_eq!(plan, Plan { action: Action::Move, inputs: [1000].into(), target_run: 0 });
    }

    #[test]
    fn runs_are_bounded_whatever_their_sizes() {
        let sizes: Vec<u64> = (0..=MAX_RUNS as u32).rev().map(|step| 4 * 3u64.pow(step)).collect();
        assert_eq!(merged_runs(&sizes[..MAX_RUNS]), []);
        assert_eq!(merged_runs(&sizes), [MAX_RUNS - 1, MAX_RUNS]);
    }
}
