//! Describing a tree to the picker: each table's size, and how much of it is of no more use.

use super::picker::{Fate, TableShape};
use crate::error::Result;
use crate::version::retention::Retention;
use crate::version::tree::{Run, StoredTable, Tree};

/// With more range deletes than this, every table that one touches is rewritten to be rid of them.
const MAX_RANGE_DELETES: usize = 16 << 10;

pub(super) struct Survey<'a> {
    pub runs: Vec<Vec<TableShape<'a>>>,
    /// When the same tree may look different, because of expiry or a snapshot's end.
    pub changes_at_ms: u64,
}

pub(super) fn survey<'a>(tree: &'a Tree, retention: &Retention) -> Result<Survey<'a>> {
    let tables = tree.runs.iter().flat_map(|run| run.tables.iter());
    let expiries = tables.filter_map(|each| each.table.properties().quarter_expired_ms);
    let next_expiry = expiries.filter(|&time| time > retention.time_ms).min().unwrap_or(u64::MAX);
    Ok(Survey {
        runs: tree.runs.iter().map(|run| survey_run(run, retention)).collect::<Result<_>>()?,
        changes_at_ms: if retention.has_snapshots { 0 } else { next_expiry },
    })
}

fn survey_run<'a>(run: &'a Run, retention: &Retention) -> Result<Vec<TableShape<'a>>> {
    let horizon = retention.horizon();
    let mut shapes: Vec<_> = run.tables.iter().map(|stored| shape(stored, retention)).collect();
    let mut covered_bytes = vec![0; shapes.len()];
    let are_too_many = retention.range_deletes.iter().count() > MAX_RANGE_DELETES;
    for delete in retention.range_deletes.iter().take_while(|delete| delete.seq <= horizon) {
        for at in run.overlapping(&delete.range) {
            let (stored, range) = (&run.tables[at], &delete.range);
            if !stored.predates(delete.seq) || shapes[at].fate == Fate::Drop {
                continue;
            }
            if range.contains(stored.min_key())
                && range.contains(stored.max_key())
                && stored.max_seq() < delete.seq
            {
                shapes[at].fate = Fate::Drop;
                continue;
            }
            if shapes[at].fate == Fate::Damaged {
                continue;
            }
            let data_bytes = stored.table.properties().data_bytes;
            let end =
                range.high.as_ref().map_or(Ok(data_bytes), |high| stored.table.offset_of(high))?;
            covered_bytes[at] += end.saturating_sub(stored.table.offset_of(&range.low)?);
            if are_too_many || 4 * covered_bytes[at] >= data_bytes {
                shapes[at].fate = Fate::Rewrite;
            }
        }
    }
    Ok(shapes)
}

fn shape<'a>(stored: &'a StoredTable, retention: &Retention) -> TableShape<'a> {
    let properties = stored.table.properties();
    // What a snapshot still needs does not count, or the same table would be picked for ever.
    let is_ripe = stored.max_seq() <= retention.horizon();
    let has_expired = properties.quarter_expired_ms.is_some_and(|time| time <= retention.time_ms);
    let has_stale_versions = is_ripe && 4 * properties.older_versions >= properties.entries;
    TableShape {
        min_key: stored.min_key(),
        max_key: stored.max_key(),
        bytes: stored.table.file_bytes(),
        entries: properties.entries,
        deletes: if is_ripe { properties.deletes } else { 0 },
        fate: match stored.is_damaged() {
            true => Fate::Damaged,
            false if has_expired || has_stale_versions => Fate::Rewrite,
            false => Fate::Keep,
        },
    }
}
