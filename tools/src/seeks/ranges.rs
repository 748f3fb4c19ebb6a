//! `skipstone seeks --ranges`: what range filters save a scan.
//!
//! Each scan asks for the first key that starts with some key. For a stored key that is the key itself.
//! For a held-out one there is none, and the scan is an empty range.

use std::time::Instant;

use anyhow::{Result, ensure};
use skipstone::Keyspace;

use super::Workload;
use super::trial::check_answer;
use crate::report::{Columns, percent, ratio};

/// The sizes of range filter that are compared, in bits per key.
pub(super) const SIZES: [Option<f64>; 3] = [None, Some(10.0), Some(14.0)];
/// A scan with no filter seeks into every table, so fewer are made than lookups.
const MAX_SCANS: usize = 20_000;

/// What scans cost with one size of range filter.
#[derive(serde::Serialize)]
pub(super) struct Measurement {
    filter: &'static str,
    bits_per_key: f64,
    /// Of the tables whose key range met an empty range, the share that was sought.
    false_positive_rate: f64,
    seeks_per_empty: f64,
    seeks_per_filled: f64,
    ns_per_empty: f64,
    ns_per_filled: f64,
}

/// The prefixes to scan.
pub(super) struct Prefixes<'a> {
    pub empty: Vec<&'a [u8]>,
    pub filled: Vec<&'a [u8]>,
}

impl<'a> Prefixes<'a> {
    pub fn new(workload: &'a Workload) -> Result<Self> {
        let mut stored: Vec<_> = workload.stored.iter().collect();
        stored.sort_unstable();
        let is_empty = |prefix: &&[u8]| {
            let next = stored.get(stored.partition_point(|key| key < prefix));
            next.is_none_or(|key| !key.starts_with(prefix))
        };
        let held_out = workload.misses.iter().take(workload.held_out);
        let empty: Vec<_> = held_out.filter(is_empty).take(MAX_SCANS).collect();
        ensure!(!empty.is_empty(), "no range is empty: each held-out key starts a stored one");
        Ok(Self { filled: workload.hits.iter().take(empty.len()).collect(), empty })
    }

    pub fn measure(&self, keyspace: &Keyspace) -> Result<Measurement> {
        // The first pass warms the caches.
        scan_each(keyspace, &self.filled, true)?;
        let [seeks_per_empty, false_positive_rate, ns_per_empty] =
            scan_each(keyspace, &self.empty, false)?;
        let [seeks_per_filled, _, ns_per_filled] = scan_each(keyspace, &self.filled, true)?;
        let stats = keyspace.stats();
        Ok(Measurement {
            filter: if stats.range_filter_bytes > 0 { "range" } else { "none" },
            bits_per_key: ratio(8 * stats.range_filter_bytes, stats.entries),
            false_positive_rate,
            seeks_per_empty,
            seeks_per_filled,
            ns_per_empty,
            ns_per_filled,
        })
    }
}

/// The seeks for each scan, the share of tables that was sought, and the nanoseconds for each scan.
fn scan_each(keyspace: &Keyspace, prefixes: &[&[u8]], are_stored: bool) -> Result<[f64; 3]> {
    let (before, start) = (keyspace.stats(), Instant::now());
    for prefix in prefixes {
        let mut scan = keyspace.prefix(prefix);
        check_answer(prefix, scan.next_ref().transpose()?.map(|entry| entry.1), are_stored)?;
    }
    let (seconds, after) = (start.elapsed().as_secs_f64(), keyspace.stats());
    let seeks = after.scan_seeks - before.scan_seeks;
    Ok([
        ratio(seeks, prefixes.len() as u64),
        ratio(seeks, seeks + after.scan_seeks_saved - before.scan_seeks_saved),
        1e9 * seconds / prefixes.len() as f64,
    ])
}

pub(super) fn tabulate(rows: &[Measurement]) -> Columns {
    let mut table = Columns::new(&[
        "filter",
        ">bits/key",
        ">false positives",
        ">seeks/empty",
        ">seeks/filled",
        ">ns/empty",
        ">ns/filled",
    ]);
    for row in rows {
        table.row(&[
            &row.filter,
            &format_args!("{:.2}", row.bits_per_key),
            &percent(row.false_positive_rate),
            &format_args!("{:.3}", row.seeks_per_empty),
            &format_args!("{:.3}", row.seeks_per_filled),
            &format_args!("{:.0}", row.ns_per_empty),
            &format_args!("{:.0}", row.ns_per_filled),
        ]);
    }
    table
}
