//! The compaction picker: a pure function from a summary of a partition to the next thing to do.
//!
//! There are three reasons to merge:
//!
//! - **Runs.** There are more than [`MAX_RUNS`], or the writes have paused and left several small ones.
//! - **Garbage.** The dead bytes of a stretch of keys have passed a share of its live bytes.
//! - **Reads.** Scans have lost as much time to some runs as merging them would take.
//!
//! Three chores need no merge: a table under a range tombstone is dropped, a run that overlaps nothing
//! in the run beneath joins it as it is, and a row of tiny tables is rewritten as one.
//!
//! The rules only begin a merge. It is then done in [slices](super::slices).

use super::slices::{self, Action, Limits, Slice, Stretch};
use super::summary::{RunSummary, TableSummary};
use crate::catalog::upkeep::{Merge, Region, Upkeep};
use crate::keys::KeyRange;

/// The most runs that a partition has once compaction is idle. Fewer cost more writes, and more cost
/// every read a little.
pub(super) const MAX_RUNS: usize = 6;
/// With more, their number is all that counts.
pub(super) const FAR_TOO_MANY_RUNS: usize = 2 * MAX_RUNS;
/// The garbage that may stay for each live byte while writes go on, and once they have stopped. To
/// keep to a share `s`, each byte that dies costs `1 / s` bytes of rewriting.
pub(super) const BUSY_GARBAGE: f64 = 0.75;
pub(super) const IDLE_GARBAGE: f64 = 0.125;
/// Less than this would not free one page of the disk.
const MIN_GARBAGE_BYTES: u64 = 4096;
/// A merge's time: for each byte, and for its syncs.
const MERGE_NS_PER_BYTE: u64 = 2;
const MERGE_NS: u64 = 5_000_000;
/// So many tiny tables in a row are joined.
const TINY_TABLES: usize = 16;

/// The next slice to work on in `runs`, which are oldest first. It begins any merge that is due, and
/// notes the slice as running. The caller has [retired](slices::retire) the merges that are done.
pub(super) fn pick(
    runs: &[RunSummary],
    upkeep: &mut Upkeep,
    limits: &Limits,
    is_idle: bool,
) -> Option<Slice> {
    if upkeep.running.is_empty()
        && let Some(slice) = drop_covered(runs)
    {
        upkeep.running.push(slice.region.clone());
        return Some(slice);
    }
    begin_merges(runs, upkeep, limits, is_idle);
    slices::take_next(runs, upkeep, limits)
}

/// Adds the merges that are due to those in `upkeep`.
pub(super) fn begin_merges(
    runs: &[RunSummary],
    upkeep: &mut Upkeep,
    limits: &Limits,
    is_idle: bool,
) {
    let first = runs.iter().rposition(|run| run.is_damaged).map_or(0, |at| at + 1);
    let picker = Picker { runs: &runs[first..], limits, is_bottom: first == 0 };
    let due = match upkeep.merges.is_empty() {
        true => picker.due_merges(is_idle),
        false => picker.bound_runs_above(upkeep).into_iter().collect(),
    };
    due.into_iter().for_each(|merge| upkeep.merges.push_front(merge));
}

/// The merge that rewrites all of `runs` as one.
pub(super) fn rewrite_all(runs: &[RunSummary]) -> Option<Merge> {
    (!runs.is_empty()).then(|| Merge { rewrites_below: tables_below(runs), ..merge_of(runs) })
}

/// A number above those of all the tables, and not above that of any that is written later.
fn tables_below(runs: &[RunSummary]) -> u64 {
    runs.iter().flat_map(|run| &run.tables).map(|table| table.number + 1).max().unwrap_or(0)
}

fn merge_of(runs: &[RunSummary]) -> Merge {
    let runs = runs[0].number..=runs[runs.len() - 1].number;
    Merge { region: Region { runs, keys: KeyRange::default() }, rewrites_below: 0 }
}

fn drop_covered(runs: &[RunSummary]) -> Option<Slice> {
    let mut covered =
        runs.iter().flat_map(|run| &run.tables).filter(|table| table.is_covered).peekable();
    covered.peek()?;
    let region = merge_of(runs).region;
    let inputs = covered.map(|table| table.number).collect();
    Some(Slice { action: Action::Drop, inputs, region, fences: Vec::new() })
}

struct Picker<'a> {
    /// Those above any damage.
    runs: &'a [RunSummary<'a>],
    limits: &'a Limits,
    is_bottom: bool,
}

impl Picker<'_> {
    fn due_merges(&self, is_idle: bool) -> Vec<Merge> {
        if let Some(merge) = self.move_down() {
            return vec![merge];
        }
        // A merge for garbage often does away with runs too, so it goes first unless they pile up.
        // For the same reason it is brought forward when a merge for runs is due anyway.
        let share = match (is_idle, self.runs.len() > MAX_RUNS) {
            (true, _) => IDLE_GARBAGE,
            (false, true) => BUSY_GARBAGE / 2.0,
            (false, false) => BUSY_GARBAGE,
        };
        let for_garbage = self.collect_garbage(share);
        if !for_garbage.is_empty() && self.runs.len() <= FAR_TOO_MANY_RUNS {
            return for_garbage;
        }
        let merge = (self.bound_runs(self.runs, MAX_RUNS))
            .or_else(|| self.join_small_runs().filter(|_| is_idle))
            .or_else(|| self.spare_scans());
        merge.map_or_else(|| self.join_tiny_tables(), |merge| vec![merge])
    }

    /// Keys that arrive in order are written once, and then only change runs.
    fn move_down(&self) -> Option<Merge> {
        let fits_below = |pair: &&[RunSummary]| {
            pair[1].tables.iter().any(|table| !self.limits.is_tiny(table.bytes, table.entries))
                && pair[1].tables.iter().all(|table| {
                    let below = &pair[0].tables;
                    let next = below.partition_point(|other| other.max_key < table.min_key);
                    below.get(next).is_none_or(|other| table.max_key < other.min_key)
                })
        };
        let first = self.runs.windows(2).position(|pair| fits_below(&pair))?;
        // The runs that carry on upward from there go in the same step.
        let carries_on = |pair: &&[RunSummary]| {
            fits_below(pair)
                && pair[0].tables.iter().all(|it| it.max_key < pair[1].tables[0].min_key)
        };
        let pairs = self.runs[first..].windows(2).take_while(carries_on).count().max(1);
        Some(merge_of(&self.runs[first..=first + pairs]))
    }

    /// The binomial schedule (Mathieu, Staelin and Young, "Bigtable Merge Compaction", 2014), which
    /// writes close to the least that a bound on runs allows.
    ///
    /// Under it, a run that leaves `r - 1` places above itself holds C(m + r, r) flushes after its
    /// `m`th merge, and is merged again once those places hold `r / (m + 1)` times as much. Reading `m`
    /// off the run's size needs no history, and suits runs that loads or deletes have given any size.
    fn bound_runs(&self, runs: &[RunSummary], places: usize) -> Option<Merge> {
        /// Flushes differ a little in size.
        const SLACK: f64 = 0.95;
        if runs.len() <= places {
            return None;
        }
        // Below some size, a run costs a read as much as any other and next to nothing to merge.
        let least_bytes = (self.limits.table_bytes / 1024).max(1);
        let sizes: Vec<f64> = runs.iter().map(|run| run.bytes().max(least_bytes) as f64).collect();
        let flush_bytes = sizes[sizes.len() - 1];
        let is_due = |&at: &usize| {
            let (r, above) = (places - at, sizes[at + 1..].iter().sum::<f64>());
            // The `m` at which what lies above would be just enough.
            let m = (SLACK * r as f64 * sizes[at] / above - 1.0).max(0.0);
            let flushes: f64 = (1..=r).map(|i| (m + i as f64) / i as f64).product();
            m == 0.0 || sizes[at] >= flushes * flush_bytes
        };
        Some(merge_of(&runs[(0..places).find(is_due).unwrap_or(places - 1)..]))
    }

    /// What a quiet store does for its readers: it merges three or more of the newest runs, if that at
    /// least doubles the largest of them and takes in no more than half of the partition.
    fn join_small_runs(&self) -> Option<Merge> {
        let bytes = |runs: &[RunSummary]| runs.iter().map(RunSummary::bytes).sum::<u64>();
        let is_cheap = |runs: &&[RunSummary]| {
            let all = bytes(runs);
            runs.iter().all(|run| 2 * run.bytes() <= all) && 2 * all <= bytes(self.runs)
        };
        let mut newest = (0..self.runs.len().saturating_sub(2)).map(|first| &self.runs[first..]);
        newest.find(is_cheap).map(merge_of)
    }

    /// The binomial schedule for the runs that were flushed while merges are under way, with the places that
    /// those will leave. To merge just two or three at a time would waste writes when they are dearest.
    fn bound_runs_above(&self, upkeep: &Upkeep) -> Option<Merge> {
        let regions = || upkeep.merges.iter().map(|merge| &merge.region);
        let newest = regions().map(|region| *region.runs.end()).max()?;
        let (beneath, above) =
            self.runs.split_at(self.runs.partition_point(|run| run.number <= newest));
        let will_go = |run: &RunSummary| {
            regions().any(|region| {
                region.runs.contains(&run.number) && run.number != *region.runs.start()
            })
        };
        let staying = beneath.iter().filter(|run| !will_go(run)).count();
        self.bound_runs(above, MAX_RUNS.saturating_sub(staying).max(MAX_RUNS / 2))
    }

    /// A merge for each stretch that has too much garbage. Failing that, a rewrite of each table that is
    /// a quarter stale, which frees that much at no cost to any other.
    fn collect_garbage(&self, share: f64) -> Vec<Merge> {
        let tables = || self.runs.iter().flat_map(|run| &run.tables);
        let least_bytes = MIN_GARBAGE_BYTES.min(self.limits.table_bytes / slices::TINY_PARTS);
        let garbage = tables().map(|table| self.freed_bytes(table, true).max(table.garbage.stale));
        if garbage.sum::<u64>() < least_bytes {
            return Vec::new();
        }
        let rewrites_below = tables_below(self.runs);
        let for_stretch = |stretch: &Stretch| {
            let runs = self.best_first_run(stretch, share)?..=self.runs.last()?.number;
            let low = self.start_of_garbage(stretch, *runs.start()).into();
            let keys = KeyRange { low, ..stretch.keys() };
            Some(Merge { region: Region { runs, keys }, rewrites_below })
        };
        let merges: Vec<_> = slices::stretches(tables()).iter().filter_map(for_stretch).collect();
        if !merges.is_empty() {
            return merges;
        }
        let stale = tables().filter(|table| 4 * table.garbage.stale >= table.bytes);
        stale.map(|table| rewrite_of(std::slice::from_ref(table), rewrites_below)).collect()
    }

    fn freed_bytes(&self, table: &TableSummary, takes_all_runs: bool) -> u64 {
        let tombstones =
            if takes_all_runs && self.is_bottom { table.garbage.tombstones } else { 0 };
        (table.garbage.stale + table.garbage.shadowed + tombstones).min(table.bytes)
    }

    /// Where the garbage of `stretch` begins in earnest, in the runs from `first_run` on. So a merge that
    /// a close has cut short does not rewrite what it has finished.
    fn start_of_garbage<'a>(&self, stretch: &Stretch<'a>, first_run: u64) -> &'a [u8] {
        let tables = || stretch.tables.iter().filter(|table| table.run >= first_run);
        let total: u64 = tables().map(|table| self.freed_bytes(table, true)).sum();
        let mut passed = 0;
        let first = tables().find(|table| {
            passed += self.freed_bytes(table, true);
            64 * passed > total
        });
        first.map_or(&[], |table| table.min_key)
    }

    /// If `stretch` has too much garbage, the run from which a merge frees most for what it writes.
    fn best_first_run(&self, stretch: &Stretch, share: f64) -> Option<u64> {
        let oldest = stretch.tables.iter().map(|table| table.run).min()?;
        let yield_from = |first: u64| {
            let tables = || stretch.tables.iter().filter(|table| table.run >= first);
            let freed: u64 = tables().map(|table| self.freed_bytes(table, first == oldest)).sum();
            freed as f64 / (tables().map(|table| table.bytes).sum::<u64>() - freed).max(1) as f64
        };
        if yield_from(oldest) < share {
            return None;
        }
        // One merge of all is better than two that each free a part, unless the first is far cheaper.
        let newer = self
            .runs
            .iter()
            .map(|run| run.number)
            .find(|&run| run > oldest && yield_from(run) > 4.0 * yield_from(oldest));
        Some(newer.unwrap_or(oldest))
    }

    /// The most of the newest runs whose merge scans have already paid for. So they never lose more than
    /// twice what they would have with foresight.
    fn spare_scans(&self) -> Option<Merge> {
        let has_paid = |runs: &&[RunSummary]| {
            let lost_ns: u64 = runs[1..].iter().map(|run| run.scan_cost_ns).sum();
            lost_ns
                >= MERGE_NS + MERGE_NS_PER_BYTE * runs.iter().map(RunSummary::bytes).sum::<u64>()
        };
        (0..self.runs.len()).map(|first| &self.runs[first..]).find(has_paid).map(merge_of)
    }

    /// A load into many partitions shares its memory among them, and so ends its tables early.
    fn join_tiny_tables(&self) -> Vec<Merge> {
        let is_tiny = |table: &TableSummary| self.limits.is_tiny(table.bytes, table.entries);
        let rows = self.runs.iter().flat_map(|run| run.tables.split(|table| !is_tiny(table)));
        rows.filter(|row| row.len() >= TINY_TABLES)
            .map(|row| rewrite_of(row, tables_below(self.runs)))
            .collect()
    }
}

/// The rewrite in place of a row of tables in one run.
fn rewrite_of(row: &[TableSummary], rewrites_below: u64) -> Merge {
    let keys = KeyRange::new(row[0].min_key..=row[row.len() - 1].max_key);
    Merge { region: Region { runs: row[0].run..=row[0].run, keys }, rewrites_below }
}
