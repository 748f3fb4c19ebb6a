//! Finding the damaged tables, and replacing each with what is left of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use skipstone_sstable::{Direction, Entry, Found, Gap, MAX_SEQ, Outline, Version};

use super::listing::{Listing, unless_damaged};
use super::{LostRange, RepairReport};
use crate::catalog::Catalog;
use crate::compaction::mend::{DamagedTable, for_each_key, keys_of};
use crate::compaction::output::{Output, filter_plan};
use crate::compaction::sink::Destination;
use crate::error::{Error, Result};
use crate::fs::directory::TABLE;
use crate::keys::{KeyRange, next_key};
use crate::manifest::TableEntry;
use crate::read::input::Input;
use crate::read::merge::Merge;
use crate::store::Store;

/// The damaged tables, by file ID.
#[derive(Default)]
pub(super) struct TableSurvey(BTreeMap<u64, Damaged>);

struct Damaged {
    path: PathBuf,
    outline: Option<Outline>,
    /// The other tables of its run, in key order, if its own bounds are not known.
    neighbours: Vec<Outline>,
    /// The tables of older runs whose keys it may hide wholesale.
    hidden: Vec<PathBuf>,
}

impl Damaged {
    /// The keys of `gap`, without those that must belong to a neighbour.
    fn ranges_of(&self, gap: &Gap) -> Vec<KeyRange> {
        let (mut rest, mut ranges) = (keys_of(gap), Vec::new());
        for other in &self.neighbours {
            if rest.contains(&other.min_key) {
                let low = std::mem::replace(&mut rest.low, next_key(&other.max_key));
                ranges.push(KeyRange { low, high: Some(other.min_key.clone()) });
            }
        }
        ranges.push(rest);
        // A gap that borders on one of the table's own keys cannot reach across a neighbour.
        if !gap.low.is_empty() {
            ranges.truncate(1);
        } else if gap.high.is_some() {
            ranges.drain(..ranges.len() - 1);
        }
        ranges.retain(|range| !range.is_empty());
        ranges
    }
}

impl TableSurvey {
    pub fn of(store: &Store, listing: &Listing, report: &mut RepairReport) -> Result<Self> {
        let mut survey = Self::default();
        for keyspace in listing.manifest().keyspaces.values() {
            let partitions = keyspace.runs();
            for run in partitions.iter().flat_map(BTreeMap::values) {
                let (mut whole, mut damaged) = (Vec::new(), Vec::new());
                for &entry in run {
                    match unless_damaged(verify(store, listing, entry))? {
                        Ok(outline) => whole.push(outline),
                        Err(problem) => {
                            report.problems.push(problem);
                            damaged.push(entry);
                        }
                    }
                }
                whole.sort_by(|a, b| a.min_key.cmp(&b.min_key));
                for entry in damaged {
                    let beneath = partitions[entry.partition].range(..entry.run);
                    let beneath: Vec<_> = beneath.flat_map(|(_, tables)| tables).copied().collect();
                    let place = (keyspace.settings.name.as_str(), entry);
                    survey.add(store, listing, place, &whole, &beneath, report)?;
                }
            }
        }
        Ok(survey)
    }

    fn add(
        &mut self,
        store: &Store,
        listing: &Listing,
        (keyspace, entry): (&str, &TableEntry),
        whole: &[Outline],
        beneath: &[&TableEntry],
        report: &mut RepairReport,
    ) -> Result<()> {
        let (path, outline) =
            (store.directory.file_path(entry.file.number, TABLE), entry.known_outline().cloned());
        let neighbours = if outline.is_some() { Vec::new() } else { whole.to_vec() };
        let source = listing.path_of(&store.directory, entry.file, TABLE);
        let salvage = store.table_files.salvage(&source, entry.file, outline.clone())?;
        let is_hidden = |older: &&&TableEntry| {
            let outlines = older.known_outline().zip(outline.as_ref());
            !salvage.can_rule_keys_out()
                && outlines.is_none_or(|(a, b)| a.min_key <= b.max_key && b.min_key <= a.max_key)
        };
        let path_of = |older: &&TableEntry| listing.path_of(&store.directory, older.file, TABLE);
        let hidden = beneath.iter().filter(is_hidden).map(path_of).collect();
        let (table, first) =
            (Damaged { path, outline, neighbours, hidden }, report.lost_ranges.len());
        let (mut entries, mut is_unbounded) = (0, false);
        salvage.walk(|found| {
            let Found::Gap(gap) = found else {
                entries += 1;
                return Ok::<_, Error>(());
            };
            is_unbounded |= gap.high.is_none();
            let lost = |KeyRange { low, high }| LostRange {
                keyspace: keyspace.into(),
                partition: entry.partition,
                low,
                high,
                keys: gap.keys().map(|keys| keys as u64),
                hides_all_older: !table.hidden.is_empty(),
                file: table.path.clone(),
            };
            report.lost_ranges.extend(table.ranges_of(&gap).into_iter().map(lost));
            Ok(())
        })?;
        if let ([only], Some(outline)) = (&mut report.lost_ranges[first..], &table.outline) {
            only.keys = outline.entries.checked_sub(entries);
        }
        if is_unbounded {
            report.unknowns.push(format!(
                "where the keys of {} ended, which format 1 records nowhere else, so the range that is reported for it may be too wide",
                table.path.display()
            ));
        }
        self.0.insert(entry.file.id, table);
        Ok(())
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values().map(|table| &table.path)
    }

    /// The whole tables whose keys will be hidden, and in time compacted away.
    pub fn hidden_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values().flat_map(|table| &table.hidden)
    }

    /// Replaces them in `catalog`, and returns how many keys had older values hidden. The oldest runs
    /// go first, so that all beneath a table can be read when its turn comes.
    pub fn rewrite(
        &self,
        store: &Store,
        catalog: &mut Catalog,
        destination: &impl Fn(u32) -> Destination,
    ) -> Result<u64> {
        let mut hidden = 0;
        for (&id, shared) in &mut catalog.keyspaces {
            let layout = shared.clone();
            for (partition, old) in layout.partitions.iter().enumerate() {
                let tables =
                    old.runs.iter().flat_map(|run| run.tables.iter().map(move |it| (run, it)));
                for (run, stored) in tables {
                    let Some(table) = self.0.get(&stored.file.id.id) else { continue };
                    let outline = table.outline.clone();
                    let salvage =
                        store.table_files.salvage(&table.path, stored.file.id, outline)?;
                    let now = &mut Arc::make_mut(shared).partitions[partition];
                    let beneath =
                        &now.runs[..now.runs.partition_point(|it| it.number < run.number)];
                    let hide = |gap: Gap, output: &mut Output| {
                        table.ranges_of(&gap).iter().try_for_each(|range| {
                            for_each_key(beneath, range, MAX_SEQ, |key, older| {
                                if older.is_tombstone() || !salvage.may_have_held(&gap, key) {
                                    return Ok(());
                                }
                                hidden += 1;
                                output.add(key, [Version::tombstone(older.seq)])
                            })
                        })
                    };
                    let damaged =
                        DamagedTable { stored, salvage: &salvage, layout: &layout, partition };
                    let outputs = [(run.number, damaged.rewrite(store, destination(id), hide)?)];
                    *now = now.replacing(&BTreeSet::from([stored.number()]), &outputs).into();
                }
            }
        }
        Ok(hidden)
    }
}

fn verify(store: &Store, listing: &Listing, entry: &TableEntry) -> Result<Outline> {
    let path = listing.path_of(&store.directory, entry.file, TABLE);
    let table = store.table_files.open_at(&path)?;
    entry.check(&table)?;
    table.verify()?;
    Ok(table.outline())
}

/// Makes each keyspace one run, in which a key has its version with the highest sequence number. This
/// is for a catalog that was drawn up from the files, where the order of the runs is only a guess.
pub(super) fn merge_by_sequence(
    store: &Store,
    catalog: &mut Catalog,
    destination: &impl Fn(u32) -> Destination,
) -> Result<()> {
    for (&id, layout) in &mut catalog.keyspaces {
        let mut merged = layout.emptied();
        let mut output = Output::new(store, destination(id), &merged, filter_plan(store));
        let runs = layout.partitions[0].runs.iter().rev();
        let inputs = runs.filter_map(|run| Input::to_rewrite(run.tables.clone())).collect();
        let mut merge = Merge::new(inputs, Direction::Forward, None)?;
        let (mut newest, mut newest_seq) = (Vec::new(), None);
        while let Some(input) = merge.top() {
            if let (key, Some(version)) = input.entry_at(MAX_SEQ)
                && Some(version.seq) > newest_seq
            {
                newest.clear();
                Entry::encode(key, [version], &mut newest);
                newest_seq = Some(version.seq);
            }
            if !merge.top_has_older() && newest_seq.take().is_some() {
                let entry = Entry::decode(&newest).expect("it was just encoded");
                output.add(entry.key(), entry.versions())?;
            }
            merge.step()?;
        }
        merged.add(output.finish()?, std::iter::empty());
        *layout = merged.into();
    }
    Ok(())
}
