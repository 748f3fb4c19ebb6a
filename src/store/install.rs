//! Showing a new catalog to readers, by giving its keyspaces new views.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Store;
use super::compaction_queue::SLOWDOWN_RUNS;
use super::keyspace::KeyspaceState;
use crate::catalog::Catalog;
use crate::catalog::layout::Layout;
use crate::catalog::partition::Partition;
use crate::catalog::residency::Totals;
use crate::catalog::view::View;
use crate::error::{Error, Result};
use crate::memtable::{Memtable, MemtableSet};
use crate::run::Run;

impl Store {
    /// Shows readers a catalog that was read from the disk, with the memtables of its logs.
    pub fn install_loaded(&self, mut catalog: Catalog, sets: &[&MemtableSet]) -> Result<()> {
        catalog.fit_in_memory(self.budget.table_memory_bytes, &Catalog::default())?;
        let totals = Totals::default().changed(&Catalog::default(), &catalog);
        let mut current = self.current.lock();
        let current = current.as_mut().ok_or(Error::Closed)?;
        let last_seq = sets.last().map_or(catalog.flushed_seq, |set| set.last_seq);
        // A read-only store's new view is not an extension of its old one, so readers jump ahead.
        let min_read_seq = if self.is_read_only() { last_seq } else { catalog.flushed_seq };
        self.install(&current.catalog, &catalog, totals, min_read_seq, |id, _| {
            sets.iter().rev().filter_map(|set| set.memtable(id).cloned()).collect()
        });
        self.sequences.advance_all_to(last_seq);
        (current.catalog, current.totals) = (catalog, totals);
        Ok(())
    }

    /// Gives each keyspace of `after` a new view, with the memtables that `memtables` picks, and ends
    /// those that only `before` has.
    pub(super) fn install(
        &self,
        before: &Catalog,
        after: &Catalog,
        totals: Totals,
        min_read_seq: u64,
        memtables: impl Fn(u32, &View) -> Vec<Memtable>,
    ) {
        self.table_files
            .block_cache
            .set_capacity(self.budget.table_memory_bytes.saturating_sub(totals.resident_bytes));
        self.table_entries.store(totals.entries, Relaxed);
        let dropped = || before.keyspaces.keys().filter(|id| !after.keyspaces.contains_key(id));
        let mut changed = Vec::new();
        {
            // A snapshot sees all of an edit or none of it.
            let _no_new_snapshot = self.snapshots.lock();
            let mut keyspaces = self.keyspaces.write();
            for &id in dropped() {
                let Some(dropped) = keyspaces.remove(id) else { continue };
                dropped.end(Error::NotFound(format!(
                    "the keyspace {:?} has been dropped",
                    dropped.name
                )));
                keyspaces.dropped += dropped.tally();
            }
            for (&id, layout) in &after.keyspaces {
                let empty = || View::new(Vec::new(), layout.emptied().into(), 0, self.disk.clone());
                keyspaces.get_or_add(id, || KeyspaceState::new(id, empty())).update(|view| {
                    // A range tombstone that was just flushed may cover tables in any partition.
                    let affects_all =
                        !layout.range_tombstones.is_empty() && view.min_read_seq != min_read_seq;
                    let old = (!affects_all).then_some(&*view.layout);
                    changed.extend(
                        layout.partitions_changed_from(old).map(|partition| (id, partition)),
                    );
                    View::new(memtables(id, view), layout.clone(), min_read_seq, self.disk.clone())
                });
            }
            self.sequences.advance_all_to(min_read_seq);
        }
        let excess = after.keyspaces.iter().map(|(&id, layout)| (id, excess_runs(layout)));
        self.compactions.note_edit(changed, excess.chain(dropped().map(|&id| (id, 0))).collect());
    }
}

/// By how many runs the worst partition is over [`SLOWDOWN_RUNS`]. Those at or below a damaged table
/// don't count: compaction cannot merge them, so they are no reason to slow writers.
fn excess_runs(layout: &Layout) -> usize {
    let is_whole = |run: &&Run| !run.tables.iter().any(|table| table.file.is_damaged());
    let mergeable =
        |partition: &Arc<Partition>| partition.runs.iter().rev().take_while(is_whole).count();
    let crowded = layout.partitions.iter().filter(|partition| partition.runs.len() > SLOWDOWN_RUNS);
    crowded.map(mergeable).max().unwrap_or(0).saturating_sub(SLOWDOWN_RUNS)
}
