//! Choosing the tables whose filters and index are *resident*: held in memory, and not probed in
//! their files.

use std::collections::HashSet;
use std::sync::Arc;

use super::Catalog;
use crate::error::{Error, Result};
use crate::run::{Run, StoredTable};

impl Catalog {
    /// Makes as many tables resident as fit in `allowance_bytes`, and no others. Returns the memory
    /// that they take.
    pub fn fit_in_memory(&mut self, allowance_bytes: usize) -> Result<usize> {
        let (used_bytes, to_switch) = self.choose_residents(allowance_bytes);
        let must_switch = |table: &StoredTable| to_switch.contains(&table.number());
        let place = |table: &StoredTable| {
            if must_switch(table) { switched(table) } else { Ok(table.clone()) }
        };
        let place_run = |run: &Run| {
            Ok(Run { tables: run.tables.iter().map(place).collect::<Result<_>>()?, ..run.clone() })
        };
        for layout in self.keyspaces.values_mut().filter(|layout| layout.tables().any(must_switch))
        {
            for partition in &mut Arc::make_mut(layout).partitions {
                if partition.tables().any(must_switch) {
                    let runs = partition.runs.iter().map(place_run).collect::<Result<_>>()?;
                    *partition = Arc::new(partition.with_runs(runs));
                }
            }
        }
        Ok(used_bytes)
    }

    /// The memory that will be used, and the numbers of the tables that must move in or out.
    ///
    /// Small runs come first: a lookup asks every run, so they spare the most reads for each byte.
    fn choose_residents(&self, allowance_bytes: usize) -> (usize, HashSet<u64>) {
        let mut tables = Vec::new();
        for run in self.keyspaces.values().flat_map(|layout| layout.runs()) {
            let run_entries = run.entries();
            tables.extend(run.tables.iter().map(|table| (run_entries, table)));
        }
        tables.sort_by_key(|(run_entries, table)| (*run_entries, table.number()));
        let (mut used_bytes, mut to_switch) = (0, HashSet::new());
        for (_, stored) in tables {
            let bytes = stored.table.filter_bytes() + stored.table.index_bytes();
            let fits = used_bytes + bytes <= allowance_bytes;
            used_bytes += if fits { bytes } else { 0 };
            if fits != stored.table.is_resident() {
                to_switch.insert(stored.number());
            }
        }
        (used_bytes, to_switch)
    }
}

/// The same table, resident if it was not, and the other way round.
fn switched(stored: &StoredTable) -> Result<StoredTable> {
    match stored.table.with_residency(!stored.table.is_resident()).map_err(Error::from) {
        Ok(table) => Ok(StoredTable { table: Arc::new(table), ..stored.clone() }),
        // The reads that need the damaged page will say so, and the others still work.
        Err(error @ Error::Damaged { .. }) => {
            tracing::error!(%error, "a filter or index cannot be loaded");
            Ok(stored.clone())
        }
        Err(error) => Err(error),
    }
}
