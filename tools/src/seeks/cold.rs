//! What a trial's seeks cost when each goes to the disk, one lookup at a time and in batches.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use skipstone::{Db, Keyspace, ReadMode};

use super::page_cache::{self, PAGE_BYTES};
use super::trial::check_answer;
use super::{KEYSPACE, Workload};
use crate::report::{Columns, ratio};

pub(super) const KEYS_IN_BATCH: usize = 64;

/// Each figure is the mean of this many lookups, or of as many as a slow disk serves in this time.
const MAX_LOOKUPS: usize = 4096;
const MAX_TIME: Duration = Duration::from_secs(1);

/// The mean cost of one kind of lookup with one kind of filter.
#[derive(serde::Serialize)]
pub(super) struct ColdCost {
    filter: &'static str,
    lookup: &'static str,
    seeks: f64,
    pages_read: f64,
    ns_one_by_one: f64,
    ns_in_batches: f64,
}

/// The cost of a miss and of a hit in the closed store in `folder`. `filter` names the rows.
pub(super) fn measure(
    folder: &Path,
    workload: &Workload,
    filter: &'static str,
) -> Result<[ColdCost; 2]> {
    // Pages that were read through a map could not be dropped again.
    let db = Db::builder(folder).read_mode(ReadMode::Pread).open_read_only()?;
    let files = std::fs::read_dir(folder)?.map(|entry| File::open(entry?.path()));
    let store =
        ColdStore { keyspace: db.keyspace(KEYSPACE)?, files: files.collect::<Result<_, _>>()? };
    let cost = |lookup, are_stored| {
        let keys = if are_stored { &workload.hits } else { &workload.misses };
        let keys: Vec<_> = keys.iter().take(MAX_LOOKUPS).collect();
        let (seeks_before, bytes_before) =
            (store.keyspace.stats().seeks, page_cache::bytes_read()?);
        let (ns_one_by_one, lookups) = store.look_up(&keys, 1, are_stored)?;
        anyhow::Ok(ColdCost {
            filter,
            lookup,
            seeks: ratio(store.keyspace.stats().seeks - seeks_before, lookups),
            pages_read: ratio(page_cache::bytes_read()? - bytes_before, lookups * PAGE_BYTES),
            ns_one_by_one,
            ns_in_batches: store.look_up(&keys, KEYS_IN_BATCH, are_stored)?.0,
        })
    };
    Ok([cost("miss", false)?, cost("hit", true)?])
}

struct ColdStore {
    keyspace: Keyspace,
    files: Vec<File>,
}

impl ColdStore {
    /// Drops all the files from the page cache before each call. Returns the mean nanoseconds for
    /// a key, and how many keys there was time for.
    fn look_up(&self, keys: &[&[u8]], keys_in_call: usize, are_stored: bool) -> Result<(f64, u64)> {
        let (mut time, mut lookups) = (Duration::ZERO, 0);
        for keys in keys.chunks(keys_in_call) {
            self.files.iter().try_for_each(page_cache::evict)?;
            let start = Instant::now();
            let values = match keys {
                [key] => vec![self.keyspace.get(key)?],
                _ => self.keyspace.multi_get(keys)?,
            };
            time += start.elapsed();
            for (key, value) in keys.iter().zip(values) {
                check_answer(key, value.as_deref(), are_stored)?;
            }
            lookups += keys.len() as u64;
            if time >= MAX_TIME {
                break;
            }
        }
        Ok((ratio(time.as_nanos() as u64, lookups), lookups))
    }
}

/// Costs as a table, one a row.
pub(super) fn tabulate(rows: &[ColdCost]) -> Columns {
    let mut table = Columns::new(&[
        "filter",
        "lookup",
        ">seeks",
        ">pages read",
        ">µs one by one",
        ">µs in batches",
    ]);
    for row in rows {
        table.row(&[
            &row.filter,
            &row.lookup,
            &format_args!("{:.3}", row.seeks),
            &format_args!("{:.3}", row.pages_read),
            &format_args!("{:.1}", row.ns_one_by_one / 1e3),
            &format_args!("{:.1}", row.ns_in_batches / 1e3),
        ]);
    }
    table
}
