//! Summarising a partition for the picker: each table's size, and how much of it is of no more use.

use super::picker::{TableState, TableSummary};
use super::retention::Retention;
use crate::catalog::partition::Partition;
use crate::error::Result;
use crate::run::{Run, StoredTable};

/// With more range tombstones than this, every table that one touches is rewritten to be rid of them.
const MAX_RANGE_TOMBSTONES: usize = 16 << 10;

pub(super) struct Summary<'a> {
    /// Oldest first.
    pub runs: Vec<Vec<TableSummary<'a>>>,
    /// When the same tables may look different, because of expiry or a snapshot's end.
    pub changes_at_ms: u64,
}

pub(super) fn summarise<'a>(
    partition: &'a Partition,
    retention: &Retention,
) -> Result<Summary<'a>> {
    let expiries = partition.tables().filter_map(|each| each.table.properties().quarter_expired_ms);
    let next_expiry = expiries.filter(|&time| time > retention.time_ms).min().unwrap_or(u64::MAX);
    Ok(Summary {
        runs: partition
            .runs
            .iter()
            .map(|run| summarise_run(run, retention))
            .collect::<Result<_>>()?,
        changes_at_ms: if retention.has_snapshots { 0 } else { next_expiry },
    })
}

/// A table is dead if one range tombstone covers all of it, and stale if they cover a quarter.
fn summarise_run<'a>(run: &'a Run, retention: &Retention) -> Result<Vec<TableSummary<'a>>> {
    let mut tables: Vec<_> =
        run.tables.iter().map(|table| summarise_table(table, run.number, retention)).collect();
    let mut covered_bytes = vec![0; tables.len()];
    let are_too_many = retention.range_tombstones.iter().count() > MAX_RANGE_TOMBSTONES;
    for tombstone in
        retention.range_tombstones.iter().take_while(|each| each.seq <= retention.oldest_reader())
    {
        for at in run.overlapping(&tombstone.range) {
            let (stored, range, state) = (&run.tables[at], &tombstone.range, &mut tables[at].state);
            if !stored.predates(tombstone.seq) || *state == TableState::Dead {
                continue;
            }
            if range.contains(stored.min_key())
                && range.contains(stored.max_key())
                && stored.max_seq() < tombstone.seq
            {
                *state = TableState::Dead;
            } else if *state != TableState::Damaged {
                let data_bytes = stored.table.properties().data_bytes;
                let end = range
                    .high
                    .as_ref()
                    .map_or(Ok(data_bytes), |high| stored.table.offset_of(high))?;
                covered_bytes[at] += end.saturating_sub(stored.table.offset_of(&range.low)?);
                if are_too_many || 4 * covered_bytes[at] >= data_bytes {
                    *state = TableState::Stale;
                }
            }
        }
    }
    Ok(tables)
}

fn summarise_table<'a>(
    stored: &'a StoredTable,
    run: u64,
    retention: &Retention,
) -> TableSummary<'a> {
    let properties = stored.table.properties();
    // What a snapshot still needs does not count, or the same table would be picked for ever.
    let is_seen_by_all = stored.max_seq() <= retention.oldest_reader();
    let has_expired = properties.quarter_expired_ms.is_some_and(|time| time <= retention.time_ms);
    let has_unused_versions = is_seen_by_all && 4 * properties.older_versions >= properties.entries;
    TableSummary {
        number: stored.number(),
        run,
        min_key: stored.min_key(),
        max_key: stored.max_key(),
        bytes: stored.file_bytes(),
        entries: properties.entries,
        tombstones: if is_seen_by_all { properties.deletes } else { 0 },
        state: match stored.file.is_damaged() {
            true => TableState::Damaged,
            false if has_expired || has_unused_versions => TableState::Stale,
            false => TableState::Live,
        },
    }
}
