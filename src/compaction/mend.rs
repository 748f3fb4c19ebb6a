//! Writing a damaged table again from what can still be read of it.
//!
//! A lost entry may have been the newest version of its key. So wherever an older run has a key that a
//! gap may have held, the new table gets a tombstone, and the older value never shows through.

use std::collections::BTreeSet;
use std::sync::Arc;

use skipstone_sstable::{Direction, Found, Gap, Salvage, Version};

use super::output::{self, Output};
use super::retention::Retention;
use super::sink::Destination;
use crate::catalog::layout::Layout;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::read::input::Input;
use crate::read::merge::Merge;
use crate::run::{Run, StoredTable};
use crate::store::Store;
use crate::store::keyspace::KeyspaceState;

/// A damaged table, and where it lies.
pub(crate) struct DamagedTable<'a> {
    pub stored: &'a StoredTable,
    pub salvage: &'a Salvage,
    pub layout: &'a Layout,
    pub partition: usize,
}

impl DamagedTable<'_> {
    /// Writes the entries that are whole. `fill` may add others for each gap.
    pub fn rewrite(
        &self,
        store: &Store,
        destination: Destination,
        mut fill: impl FnMut(Gap, &mut Output) -> Result<()>,
    ) -> Result<Vec<StoredTable>> {
        let (config, filters) = (&self.layout.config, output::filter_plan(store));
        let mut output = Output::to_partition(store, destination, config, self.partition, filters);
        output.applied_seq = self.stored.applied_seq;
        self.salvage.walk(|found| match found {
            Found::Entry(entry) => output.add(
                entry.key(),
                entry.versions().map(|it| Version { seq: it.seq.max(self.stored.base_seq), ..it }),
            ),
            Found::Gap(gap) => fill(gap, &mut output),
        })?;
        Ok(output.finish()?.concat())
    }
}

/// The keys that `gap` may have held.
pub(crate) fn keys_of(gap: &Gap) -> KeyRange {
    KeyRange { low: gap.low.clone(), high: gap.high.clone() }
}

/// Gives `visit` each key of `range` in `runs`, with the newest version that a reader at `seq` sees.
pub(crate) fn for_each_key(
    runs: &[Run],
    range: &KeyRange,
    seq: u64,
    mut visit: impl FnMut(&[u8], Version) -> Result<()>,
) -> Result<()> {
    let inputs = runs.iter().rev().map(|run| run.tables[run.overlapping(range)].into());
    let inputs = inputs.filter_map(Input::to_rewrite).collect();
    let mut merge = Merge::new(inputs, Direction::Forward, Some(&range.low))?;
    while let Some(input) = merge.top().filter(|input| range.ends_after(input.key())) {
        match input.entry_at(seq) {
            (key, Some(version)) => visit(key, version).and_then(|()| merge.step_past_key())?,
            (_, None) => merge.step()?,
        }
    }
    Ok(())
}

/// Replaces the table of `partition` that `error` blames, if no reader needs what is lost of it: those
/// keys have been written again or deleted, or the damage is outside the data. Otherwise it returns
/// `error`. No other compaction is running.
pub(super) fn mend_or_fail(
    store: &Store,
    keyspace: &KeyspaceState,
    partition: usize,
    error: Error,
) -> Result<()> {
    let view = keyspace.last_view();
    let runs = &view.layout.partitions[partition].runs;
    let is_blamed = |it: &&StoredTable| matches!(&error, Error::Damaged { path, .. } if it.table.path() == path);
    let mut places = runs.iter().enumerate();
    let Some((at, stored)) =
        places.find_map(|(at, run)| Some((at, run.tables.iter().find(is_blamed)?)))
    else {
        return Err(error);
    };
    let outline = Some(stored.table.outline()).filter(|outline| outline.is_known());
    let salvage = store.table_files.salvage(&stored.file.path(), stored.file.id, outline)?;
    let retention = Retention::for_tables(store, &view);
    let is_needless = |gap: &Gap| {
        let (keys, reader) = (keys_of(gap), retention.oldest_reader());
        let covering = retention.range_tombstones.covering(&keys.low, stored.max_seq(), reader);
        if covering.is_some_and(|tombstone| {
            keys.high.as_ref().map_or(tombstone.range.high.is_none(), |high| {
                tombstone.range.high.as_ref().is_none_or(|end| high <= end)
            })
        }) {
            return Ok(true);
        }
        let Some(lost) = gap.keys() else { return Ok(false) };
        let mut rewritten = 0;
        for_each_key(&runs[at + 1..], &keys, reader, |key, _| {
            rewritten += usize::from(salvage.has_held(gap, key));
            Ok(())
        })?;
        Ok::<_, Error>(rewritten == lost)
    };
    // Nothing is written until all gaps have passed.
    salvage.walk(|found| match found {
        Found::Gap(gap) if !is_needless(&gap)? => Err(error.clone()),
        _ => store.health.check_not_cancelled(),
    })?;
    let damaged = DamagedTable { stored, salvage: &salvage, layout: &view.layout, partition };
    let destination = Destination::new(store, keyspace.id)?.leaving_room_for_the_log(store);
    let outputs = [(runs[at].number, damaged.rewrite(store, destination, |_, _| Ok(()))?)];
    store.publish(|catalog| {
        if let Some(layout) = catalog.layout_mut(keyspace.id) {
            let tables = &mut layout.partitions[partition];
            *tables = Arc::new(tables.replacing(&BTreeSet::from([stored.number()]), &outputs));
            layout.drop_obsolete_range_tombstones();
        }
        Ok(())
    })?;
    tracing::warn!(%error, "a damaged table was written again, and nothing was lost");
    Ok(())
}
