//! Estimating garbage: the bytes of a table that no reader needs.
//!
//! Entries are sampled by size, and each is put to the test that a rewrite would put it to. So
//! overwrites, deletes, expiry and ended snapshots all count alike, in bytes. Most samples cost one
//! filter probe in each newer run.

use skipstone_filter::hash;
use skipstone_sstable::{Entry, Measure};

use super::retention::Retention;
use super::summary::{Garbage, RunSummary};
use crate::catalog::layout::Layout;
use crate::catalog::partition::{Added, Partition};
use crate::catalog::upkeep::Estimated;
use crate::catalog::view::View;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::memtable::Memtable;
use crate::run::{Run, StoredTable, version_at};
use crate::store::Store;
use crate::store::snapshots::Moment;

/// How many entries a partition's tables share between them, and the least that a large one gets.
const PARTITION_SAMPLES: u64 = 1024;
const TABLE_SAMPLES: u64 = 64;
/// Fewer are drawn where the blocks are so large that reading them would pass this.
const SAMPLE_BYTES: u64 = 16 << 20;
const MIN_SAMPLES: u64 = 16;
/// While writes go on, the estimate is made again when one part in this many is new.
pub(super) const NEW_PARTS: u64 = 32;
/// With more range tombstones than this, every table that predates the oldest half is rewritten.
const MAX_RANGE_TOMBSTONES: usize = 16 << 10;

/// What makes garbage, apart from new tables.
pub(crate) struct Circumstances {
    snapshots: Vec<Moment>,
    /// No reader's clock shows an earlier time.
    time_ms: u64,
    pub is_idle: bool,
    has_added_tables: bool,
}

impl Circumstances {
    pub fn of(store: &Store) -> Self {
        let (snapshots, now_ms) = store.snapshots();
        Self {
            time_ms: snapshots.iter().map(|moment| moment.time_ms).fold(now_ms, u64::min),
            snapshots,
            is_idle: store.compactions.is_idle_at(store.sequences.logged()),
            has_added_tables: store.compactions.has_added_tables(),
        }
    }

    fn snapshots_before(&self, seq: u64) -> usize {
        self.snapshots.partition_point(|moment| moment.seq < seq)
    }

    /// What to remember of an estimate that was begun after this was taken.
    pub(super) fn of_estimate(&self, view: &View, added: Added, until_ms: u64) -> Estimated {
        let (seq, was_idle) = (view.min_read_seq, self.is_idle);
        Estimated { added, seq, snapshots: self.snapshots_before(seq), until_ms, was_idle }
    }

    /// Whether enough has changed since the `last` estimate to make another.
    pub(super) fn call_for_estimate(
        &self,
        view: &View,
        partition: &Partition,
        last: Option<Estimated>,
    ) -> bool {
        let has_range_tombstones = !view.layout.range_tombstones.is_empty();
        // A program that runs briefly pays only where it has written.
        let Some(last) = last else {
            return self.is_idle
                || partition.added != Added::default()
                || (self.has_added_tables && has_range_tombstones);
        };
        let is_much_new = |new: u64, size: fn(&Run) -> u64| {
            new > 0 && (self.is_idle || NEW_PARTS * new >= partition.runs.iter().map(size).sum())
        };
        (self.is_idle && !last.was_idle)
            || self.time_ms >= last.until_ms
            || self.snapshots_before(last.seq) != last.snapshots
            || (view.min_read_seq != last.seq && has_range_tombstones)
            || is_much_new(partition.added.entries - last.added.entries, Run::entries)
            || is_much_new(partition.added.bytes - last.added.bytes, Run::file_bytes)
    }
}

/// Fills in the garbage of each table in `summaries`. Returns when much more will have expired.
pub(super) fn estimate(
    store: &Store,
    runs: &[Run],
    retention: &Retention,
    summaries: &mut [RunSummary],
) -> Result<u64> {
    let total_bytes: u64 = runs.iter().map(Run::file_bytes).sum();
    let tombstones = &retention.range_tombstones;
    let excess_seq = (tombstones.iter().nth(MAX_RANGE_TOMBSTONES))
        .and_then(|_| tombstones.iter().nth(MAX_RANGE_TOMBSTONES / 2))
        .map_or(0, |tombstone| tombstone.seq.min(retention.oldest_reader()));
    let mut until_ms = u64::MAX;
    for (at, (run, summary)) in runs.iter().zip(summaries).enumerate() {
        for (stored, summary) in run.tables.iter().zip(&mut summary.tables) {
            store.health.check_not_cancelled()?;
            let sampler = Sampler { stored, newer: &runs[at + 1..], retention };
            if stored.predates(excess_seq) {
                // Its rewrite also frees the tombstones, which take at least a byte each.
                summary.garbage.stale = summary.bytes + MAX_RANGE_TOMBSTONES as u64;
            } else if !summary.is_covered && sampler.may_find_any() {
                match sampler.run(sample_count(stored, total_bytes)) {
                    Ok((garbage, expires_ms)) => {
                        (summary.garbage, until_ms) = (garbage, until_ms.min(expires_ms))
                    }
                    // The reads and merges that need the damaged part will say so.
                    Err(Error::Damaged { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
    }
    Ok(until_ms)
}

fn sample_count(stored: &StoredTable, total_bytes: u64) -> u64 {
    let blocks = stored.table.properties().blocks;
    let share = (PARTITION_SAMPLES * stored.file_bytes() / total_bytes).max(TABLE_SAMPLES);
    share.min(blocks).min(SAMPLE_BYTES * blocks / stored.file_bytes()).max(MIN_SAMPLES)
}

/// Whether any of `runs` has a version of `key` that a reader at `seq` sees.
pub(super) fn is_in_runs(runs: &[Run], key: &[u8], seq: u64) -> skipstone_sstable::Result<bool> {
    let hash = hash(key);
    for run in runs {
        let at = run.tables.partition_point(|table| table.max_key() < key);
        if let Some(stored) = run.tables.get(at).filter(|table| table.min_key() <= key)
            && stored.table.may_contain(hash)?
            && stored
                .table
                .get(key, hash, |entry| version_at(entry, stored.base_seq, seq).is_some())?
                == Some(true)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Sampler<'a> {
    stored: &'a StoredTable,
    newer: &'a [Run],
    retention: &'a Retention,
}

/// The weights of a table's samples.
#[derive(Default)]
struct Tally {
    total: f64,
    stale: f64,
    shadowed: f64,
    tombstones: f64,
    /// The live ones that will expire, with their times.
    expiring: Vec<(u64, f64)>,
}

impl Sampler<'_> {
    fn may_find_any(&self) -> bool {
        let (stored, properties) = (self.stored, self.stored.table.properties());
        let keys = KeyRange::new(stored.min_key()..=stored.max_key());
        properties.deletes + properties.expiring + properties.older_versions > 0
            || (!self.retention.range_tombstones.is_empty()
                && stored.predates(self.retention.newest_seq + 1))
            || self.newer.iter().any(|run| !run.overlapping(&keys).is_empty())
    }

    /// The garbage, and when another eighth of the table will have expired.
    fn run(&self, count: u64) -> Result<(Garbage, u64)> {
        let mut tally = Tally::default();
        self.stored
            .table
            .sample(count, Measure::Bytes, |entry, weight| self.judge(entry, weight, &mut tally))?;
        let bytes =
            |weight: f64| (weight / tally.total * self.stored.file_bytes() as f64).round() as u64;
        let garbage = Garbage {
            stale: bytes(tally.stale),
            shadowed: bytes(tally.shadowed),
            tombstones: bytes(tally.tombstones),
        };
        let last_ms = tally.expiring.iter().map(|each| each.0).max();
        Ok((
            garbage,
            time_to_expire(tally.expiring, tally.total / 8.0).or(last_ms).unwrap_or(u64::MAX),
        ))
    }

    /// Shares `weight` among the entry's versions by their sizes, and counts each as what it is.
    fn judge(&self, entry: Entry, weight: f64, tally: &mut Tally) -> skipstone_sstable::Result<()> {
        let (key, retention) = (entry.key(), self.retention);
        let size = |payload: &[u8]| (key.len() + payload.len() + 1) as f64;
        let entry_size: f64 = entry.versions().map(|version| size(version.payload())).sum();
        tally.total += weight;
        let mut newer_seq = u64::MAX;
        for mut version in entry.versions() {
            version.seq = version.seq.max(self.stored.base_seq);
            let (weight, reader) = (
                weight * size(version.payload()) / entry_size,
                retention.first_reader(version.seq),
            );
            let is_replaced = std::mem::replace(&mut newer_seq, version.seq) <= reader;
            match retention.keep(key, version).version.filter(|_| !is_replaced) {
                None => tally.stale += weight,
                Some(kept) if kept != version => tally.stale += weight,
                _ if is_in_runs(self.newer, key, reader)? => tally.shadowed += weight,
                _ if version.is_tombstone() && version.seq <= retention.oldest_reader() => {
                    tally.tombstones += weight
                }
                _ => tally.expiring.extend(version.kind.expires_ms().map(|time| (time, weight))),
            }
        }
        Ok(())
    }
}

/// When `weight` will have expired, of samples with these times and weights.
pub(super) fn time_to_expire(mut expiring: Vec<(u64, f64)>, mut weight: f64) -> Option<u64> {
    expiring.sort_unstable_by_key(|each| each.0);
    expiring.into_iter().find_map(|(time_ms, each)| {
        weight -= each;
        (weight <= 0.0).then_some(time_ms)
    })
}

/// About how many bytes of the tables in `layout` hold keys that `memtable` has written again.
pub(crate) fn bytes_shadowed_by(memtable: &Memtable, layout: &Layout) -> Result<u64> {
    const SAMPLES: u64 = 128;
    let part_bytes = (layout.runs().map(Run::file_bytes).sum::<u64>() / SAMPLES).max(1);
    let (mut passed_bytes, mut shadowed_bytes) = (part_bytes / 2, 0.0);
    for stored in layout.tables() {
        let count = (passed_bytes % part_bytes + stored.file_bytes()) / part_bytes;
        passed_bytes += stored.file_bytes();
        let (mut total, mut shadowed) = (f64::MIN_POSITIVE, 0.0);
        stored.table.sample(count, Measure::Bytes, |entry, weight| {
            total += weight;
            if memtable.get(entry.key(), hash(entry.key()), u64::MAX).is_some() {
                shadowed += weight;
            }
            Ok(())
        })?;
        shadowed_bytes += shadowed / total * (count * part_bytes) as f64;
    }
    Ok(shadowed_bytes as u64)
}
