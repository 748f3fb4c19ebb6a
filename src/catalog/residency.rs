//! Choosing the tables whose filters and index are *resident*: held in memory, and not probed in
//! their files.

use std::collections::HashMap;
use std::sync::Arc;

use super::Catalog;
use super::draft::Draft;
use crate::error::{Error, Result};
use crate::run::{Run, StoredTable};

/// How much of the filters and indexes that are to be loaded is asked for ahead of time.
const LOAD_AHEAD_BYTES: usize = 24 << 20;

/// Sums over all of a catalog's tables, which each edit brings up to date.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub entries: u64,
    pub resident_bytes: usize,
    tables: usize,
    resident_tables: usize,
    /// The tables that edits have looked at since the residents were last chosen among all.
    tables_touched: usize,
}

fn memory_bytes(stored: &StoredTable) -> usize {
    stored.table.filter_bytes() + stored.table.index_bytes()
}

impl Totals {
    /// The totals once the partitions of `before` have given way to those of `after`.
    pub fn changed(mut self, before: &Catalog, after: &Catalog) -> Self {
        for stored in after.tables_apart_from(before) {
            let resident = usize::from(stored.table.is_resident());
            self.entries += stored.entries();
            self.resident_bytes += resident * memory_bytes(stored);
            self.tables += 1;
            self.resident_tables += resident;
            self.tables_touched += 1;
        }
        for stored in before.tables_apart_from(after) {
            let resident = usize::from(stored.table.is_resident());
            self.entries -= stored.entries();
            self.resident_bytes -= resident * memory_bytes(stored);
            self.tables -= 1;
            self.resident_tables -= resident;
            self.tables_touched += 1;
        }
        self
    }
}

impl Draft<'_> {
    /// Keeps the resident tables within `allowance_bytes`, and returns what `totals` become.
    ///
    /// The changed partitions share the memory that the others leave. All tables are looked at only if
    /// some don't fit, and edits have touched an eighth as many since the last time.
    pub fn fit_in_memory(&mut self, totals: Totals, allowance_bytes: usize) -> Result<Totals> {
        let next = totals.changed(&self.before, &self.after);
        if next.resident_tables == next.tables && next.resident_bytes <= allowance_bytes {
            return Ok(next);
        }
        if 8 * next.tables_touched >= next.tables {
            self.touch_all();
            self.after.fit_in_memory(allowance_bytes, &Catalog::default())?;
            return Ok(Totals { tables_touched: 0, ..totals.changed(&self.before, &self.after) });
        }
        let resident =
            self.after.tables_apart_from(&self.before).filter(|each| each.table.is_resident());
        let others_bytes = next.resident_bytes - resident.map(memory_bytes).sum::<usize>();
        self.after.fit_in_memory(allowance_bytes.saturating_sub(others_bytes), &self.before)?;
        Ok(totals.changed(&self.before, &self.after))
    }
}

impl Catalog {
    /// Of the partitions that it does not share with `settled`, makes as many tables resident as fit in
    /// `allowance_bytes`, and no others.
    pub fn fit_in_memory(&mut self, allowance_bytes: usize, settled: &Self) -> Result<()> {
        let switched = switch_all(&self.choose_residents(allowance_bytes, settled))?;
        if switched.is_empty() {
            return Ok(());
        }
        let must_switch = |table: &StoredTable| switched.contains_key(&table.number());
        let place = |table: &StoredTable| switched.get(&table.number()).unwrap_or(table).clone();
        let place_run =
            |run: &Run| Run { tables: run.tables.iter().map(place).collect(), ..run.clone() };
        for layout in self.keyspaces.values_mut().filter(|layout| layout.tables().any(must_switch))
        {
            for partition in &mut Arc::make_mut(layout).partitions {
                if partition.tables().any(must_switch) {
                    let runs = partition.runs.iter().map(place_run).collect();
                    *partition = Arc::new(partition.with_runs(runs));
                }
            }
        }
        Ok(())
    }

    /// The tables that must move in or out.
    ///
    /// Small runs come first: a lookup asks every run, so they spare the most reads for each byte.
    fn choose_residents(&self, allowance_bytes: usize, settled: &Self) -> Vec<StoredTable> {
        let mut tables = Vec::new();
        for run in self.runs_apart_from(settled) {
            let run_entries = run.entries();
            tables.extend(run.tables.iter().map(|table| (run_entries, table)));
        }
        tables.sort_by_key(|(run_entries, table)| (*run_entries, table.number()));
        let (mut used_bytes, mut to_switch) = (0, Vec::new());
        for (_, stored) in tables {
            let bytes = memory_bytes(stored);
            let fits = used_bytes + bytes <= allowance_bytes;
            used_bytes += if fits { bytes } else { 0 };
            if fits != stored.table.is_resident() {
                to_switch.push(stored.clone());
            }
        }
        to_switch
    }
}

/// Each of `tables` [switched], by its number. The reads of those that move in overlap.
fn switch_all(tables: &[StoredTable]) -> Result<HashMap<u64, StoredTable>> {
    let mut to_announce = tables.iter().filter(|stored| !stored.table.is_resident());
    let (mut done, mut ahead_bytes) = (HashMap::new(), 0);
    for stored in tables {
        while ahead_bytes < LOAD_AHEAD_BYTES
            && let Some(next) = to_announce.next()
        {
            next.table.will_need_residents();
            ahead_bytes += memory_bytes(next);
        }
        ahead_bytes -= if stored.table.is_resident() { 0 } else { memory_bytes(stored) };
        done.insert(stored.number(), switched(stored)?);
    }
    Ok(done)
}

/// The same table, resident if it was not, and the other way round.
fn switched(stored: &StoredTable) -> Result<StoredTable> {
    let table = stored.table.with_residency(!stored.table.is_resident());
    match table.map_err(|error| Error::from(error).missing_is_damage()) {
        Ok(table) => Ok(StoredTable { table: Arc::new(table), ..stored.clone() }),
        // The reads that need the damaged page will say so, and the others still work.
        Err(error @ Error::Damaged { .. }) => {
            tracing::error!(%error, "a filter or index cannot be loaded");
            Ok(stored.clone())
        }
        Err(error) => Err(error),
    }
}
