//! Doing a merge slice by slice. Like the picker, this only decides.
//!
//! A *stretch* is a group of tables that overlap each other, directly or through others, and no more.
//! It can be merged and published without regard to the rest. So a merge needs spare disk for one
//! stretch at a time, a close keeps those that are done, and several threads can each take one.
//!
//! ```text
//! newest run   [-------------- cut first --------------]
//!              [------][---------][----------][--------]
//! oldest run   [------][---][----][----------][---][---]
//! stretches    |   1   |    2     |     3     |    4   |
//! ```
//!
//! To keep stretches small, a merge ends its tables at *fences*: the keys where the stretches of the
//! runs beneath it begin. A table that would still tie too much together, such as a flush, is first cut.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::RangeInclusive;

use super::summary::{RunSummary, TableSummary};
use crate::catalog::upkeep::{Merge, Region, Upkeep};
use crate::keys::KeyRange;

/// A table is cut into about this many pieces at most, which may be cut again when their turn comes.
const MAX_PIECES: u64 = 16;
/// A table is *tiny* if so many of its size would not fill one.
pub(super) const TINY_PARTS: u64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// A table is ended at so many bytes or keys.
    pub table_bytes: u64,
    pub table_keys: u64,
    /// A larger stretch is cut, whatever that costs.
    pub max_slice_bytes: u64,
}

impl Limits {
    /// A slice reads at most this many tables' worth, or one table from each run if that is more.
    pub const SLICE_TABLES: u64 = 8;

    /// Whether a table of this size would litter a large run.
    pub fn is_tiny(&self, bytes: u64, entries: u64) -> bool {
        bytes < self.table_bytes / TINY_PARTS && entries < self.table_keys / TINY_PARTS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Into the region's oldest run. Tables end at the fences, unless they would be tiny.
    Merge,
    /// Into the region's oldest run as they are, since nothing there overlaps them.
    Move,
    /// Each input is rewritten in its own run, in pieces that end at the fences.
    Cut,
    Drop,
}

/// One step of a compaction, which is published in one edit. It names tables and runs by their numbers,
/// so it stays good while flushes and other slices go on.
#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub action: Action,
    /// The numbers of the tables that it replaces.
    pub inputs: BTreeSet<u64>,
    /// What no other slice may touch meanwhile.
    pub region: Region,
    /// Ascending.
    pub fences: Vec<Vec<u8>>,
}

pub(super) struct Stretch<'a> {
    /// In order of their first keys.
    pub tables: Vec<&'a TableSummary<'a>>,
    max_key: &'a [u8],
}

impl<'a> Stretch<'a> {
    fn min_key(&self) -> &'a [u8] {
        self.tables[0].min_key
    }

    pub fn keys(&self) -> KeyRange {
        KeyRange::new(self.min_key()..=self.max_key)
    }

    fn bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.bytes).sum()
    }
}

/// The stretches of `tables`, in key order.
pub(super) fn stretches<'a>(
    tables: impl Iterator<Item = &'a TableSummary<'a>>,
) -> Vec<Stretch<'a>> {
    let mut tables: Vec<_> = tables.collect();
    tables.sort_by_key(|table| table.min_key);
    let mut stretches: Vec<Stretch> = Vec::new();
    for table in tables {
        match stretches.last_mut().filter(|last| table.min_key <= last.max_key) {
            Some(last) => {
                last.max_key = last.max_key.max(table.max_key);
                last.tables.push(table);
            }
            None => stretches.push(Stretch { tables: vec![table], max_key: table.max_key }),
        }
    }
    stretches
}

fn tables_in<'a>(
    runs: &'a [RunSummary<'a>],
    numbers: &RangeInclusive<u64>,
) -> impl Iterator<Item = &'a TableSummary<'a>> {
    runs.iter().filter(|run| numbers.contains(&run.number)).flat_map(|run| &run.tables)
}

/// Whether `merge` has yet to move or rewrite `table`, which is in one of its runs.
fn is_pending(merge: &Merge, table: &TableSummary) -> bool {
    (table.run > *merge.region.runs.start() || table.number < merge.rewrites_below)
        && merge.region.has_keys_in(table.min_key, table.max_key)
}

/// Forgets the merges that are done.
pub(super) fn retire(runs: &[RunSummary], upkeep: &mut Upkeep) {
    upkeep
        .merges
        .retain(|merge| tables_in(runs, &merge.region.runs).any(|table| is_pending(merge, table)));
}

/// The next slice of the merge whose turn it is, noted as running. `None` if all that are left must
/// wait for those that are running.
pub(super) fn take_next(
    runs: &[RunSummary],
    upkeep: &mut Upkeep,
    limits: &Limits,
) -> Option<Slice> {
    for _ in 0..upkeep.merges.len() {
        let slice =
            Slicer { runs, merge: &upkeep.merges[0], running: &upkeep.running, limits }.next();
        upkeep.merges.rotate_left(1);
        if let Some(slice) = slice {
            upkeep.running.push(slice.region.clone());
            return Some(slice);
        }
    }
    None
}

/// The size of the tables that `merge` has yet to rewrite.
pub(super) fn bytes_to_rewrite(runs: &[RunSummary], merge: &Merge, limits: &Limits) -> u64 {
    let slicer = Slicer { runs, merge, running: &[], limits };
    let all = stretches(tables_in(runs, &merge.region.runs));
    let left = all.iter().filter(|each| slicer.is_pending(each) && !slicer.is_movable(each));
    left.map(Stretch::bytes).sum()
}

struct Slicer<'a> {
    runs: &'a [RunSummary<'a>],
    merge: &'a Merge,
    running: &'a [Region],
    limits: &'a Limits,
}

impl Slicer<'_> {
    fn next(&self) -> Option<Slice> {
        let all = stretches(tables_in(self.runs, &self.merge.region.runs));
        let first =
            all.iter().position(|each| self.is_pending(each) && self.is_free(each, each))?;
        if self.is_movable(&all[first]) {
            let free = all[first..].iter().take_while(|last| self.is_free(&all[first], last));
            return Some(self.slice(
                Action::Move,
                &free.filter(|each| self.is_movable(each)).collect::<Vec<_>>(),
            ));
        }
        if let Some(cut) = self.cut(&all[first]) {
            return Some(cut);
        }
        // Small stretches share a slice, and take in the tiny tables beside them.
        let takes_previous = first > 0
            && self.is_tiny(&all[first - 1])
            && self.is_free(&all[first - 1], &all[first]);
        let mut taken: Vec<_> = all[first - usize::from(takes_previous)..=first].iter().collect();
        let mut bytes: u64 = taken.iter().map(|each| each.bytes()).sum();
        for next in &all[first + 1..] {
            bytes += next.bytes();
            let is_wanted = self.is_tiny(next) || (self.is_pending(next) && !self.is_movable(next));
            let fits = bytes <= self.limits.table_bytes.min(self.limits.max_slice_bytes);
            if !(is_wanted && fits && self.is_free(taken[0], next)) {
                break;
            }
            taken.push(next);
        }
        let slice = self.slice(Action::Merge, &taken);
        Some(Slice { fences: self.fences_beneath(&slice.region), ..slice })
    }

    fn slice(&self, action: Action, stretches: &[&Stretch]) -> Slice {
        let keys = KeyRange::new(stretches[0].min_key()..=stretches[stretches.len() - 1].max_key);
        Slice {
            action,
            inputs: stretches
                .iter()
                .flat_map(|each| &each.tables)
                .map(|table| table.number)
                .collect(),
            region: Region { runs: self.merge.region.runs.clone(), keys },
            fences: Vec::new(),
        }
    }

    fn is_pending(&self, stretch: &Stretch) -> bool {
        stretch.tables.iter().any(|table| is_pending(self.merge, table))
    }

    /// Whether no running slice touches the keys from `first` to `last`.
    fn is_free(&self, first: &Stretch, last: &Stretch) -> bool {
        !self.running.iter().any(|region| {
            region.has_runs_in(&self.merge.region.runs)
                && region.has_keys_in(first.min_key(), last.max_key)
        })
    }

    fn is_tiny(&self, stretch: &Stretch) -> bool {
        matches!(stretch.tables[..], [table] if self.limits.is_tiny(table.bytes, table.entries))
    }

    fn is_movable(&self, stretch: &Stretch) -> bool {
        stretch.tables.len() == 1
            && self.merge.rewrites_below == 0
            && self.is_pending(stretch)
            && !self.is_tiny(stretch)
    }

    fn fences_beneath(&self, region: &Region) -> Vec<Vec<u8>> {
        let beneath = self.runs.iter().filter(|run| run.number < *region.runs.start());
        let tables = beneath
            .flat_map(|run| &run.tables)
            .filter(|table| region.has_keys_in(table.min_key, table.max_key));
        stretches(tables).iter().skip(1).map(|stretch| stretch.min_key().to_vec()).collect()
    }

    /// The cut that `stretch` needs before it is merged: if it is over the limit, or if it is a large
    /// part of the partition and only a little of it ties it together.
    fn cut(&self, stretch: &Stretch) -> Option<Slice> {
        let (bytes, Limits { table_bytes, max_slice_bytes, .. }) = (stretch.bytes(), *self.limits);
        let is_over_limit = bytes > max_slice_bytes;
        let is_large =
            || bytes > 2 * table_bytes && 4 * bytes > self.runs.iter().map(RunSummary::bytes).sum();
        if !is_over_limit && !is_large() {
            return None;
        }
        let (_, key) = cheapest_cut(stretch).filter(|cut| is_over_limit || 4 * cut.0 <= bytes)?;
        let (across, others): (Vec<&TableSummary>, Vec<_>) =
            stretch.tables.iter().partition(|table| table.min_key < key && key <= table.max_key);
        // While they are rewritten anyway, they are also cut wherever else that parts the stretch.
        let (mut fences, mut piece_bytes) = (Vec::new(), 0);
        for part in stretches(others.into_iter()) {
            if part.min_key() == key || piece_bytes >= bytes / MAX_PIECES {
                fences.push(part.min_key().to_vec());
                piece_bytes = 0;
            }
            piece_bytes += part.bytes();
        }
        let inputs = across.iter().map(|table| table.number).collect();
        Some(Slice { inputs, fences, ..self.slice(Action::Cut, &[stretch]) })
    }
}

/// The key that the fewest bytes of tables lie across, with those bytes. On each side of it there are
/// whole tables with an eighth of the stretch's bytes.
fn cheapest_cut<'a>(stretch: &Stretch<'a>) -> Option<(u64, &'a [u8])> {
    let (total, mut open) = (stretch.bytes(), BinaryHeap::<(Reverse<&[u8]>, u64)>::new());
    let (mut before, mut across, mut cuts) = (0, 0, Vec::new());
    for starting in stretch.tables.chunk_by(|a, b| a.min_key == b.min_key) {
        let key = starting[0].min_key;
        while let Some(&(Reverse(max_key), bytes)) = open.peek()
            && max_key < key
        {
            open.pop();
            (before, across) = (before + bytes, across - bytes);
        }
        if 8 * before.min(total - before - across) >= total {
            cuts.push((across, key));
        }
        open.extend(starting.iter().map(|table| (Reverse(table.max_key), table.bytes)));
        across += starting.iter().map(|table| table.bytes).sum::<u64>();
    }
    cuts.into_iter().min()
}
