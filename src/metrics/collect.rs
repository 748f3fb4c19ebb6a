//! Working out the metrics, from the store's counts and its tables.

use std::sync::Arc;

use parking_lot::Mutex;

use super::damage::DamageNote;
use super::{BackgroundError, DamagedTable, KeyspaceMetrics, Latency, Metrics};
use crate::catalog::view::View;
use crate::compaction::debt::{Backlog, GarbageEstimates};
use crate::counters::{Histogram, Tally};
use crate::run::{Run, StoredTable};
use crate::stats::{MemoryStats, expected_rate, measured_rate};
use crate::write::commit::Writer;

pub(crate) struct Collector {
    pub writer: Arc<Writer>,
    garbage: Mutex<GarbageEstimates>,
    damage: Mutex<DamageNote>,
}

/// The figures that can be added up over keyspaces.
#[derive(Default)]
struct Sums {
    tally: Tally,
    backlog: Backlog,
    tables: u64,
    entries: u64,
    disk_bytes: u64,
    runs: u64,
    max_runs: u64,
    /// The sum of the runs' expected false-positive rates.
    expected_rates: f64,
}

impl Sums {
    fn add(&mut self, view: &View, tally: Tally, backlog: Backlog) {
        self.tally += tally;
        self.backlog.debt_bytes += backlog.debt_bytes;
        self.backlog.garbage_bytes += backlog.garbage_bytes;
        for partition in &view.layout.partitions {
            self.max_runs = self.max_runs.max(partition.runs.len() as u64);
        }
        view.layout.runs().for_each(|run| self.add_run(run));
    }

    fn add_run(&mut self, run: &Run) {
        self.runs += 1;
        self.tables += run.tables.len() as u64;
        self.entries += run.entries();
        self.disk_bytes += run.file_bytes();
        self.expected_rates += expected_rate(run.tables.iter());
    }
}

/// Builds either kind of metrics from `$sums` and the fields that are its own.
macro_rules! from_sums {
    ($sums:expr, $name:ident { $($own:tt)* }) => {{
        let Sums { tally, backlog, tables, entries, disk_bytes, runs, max_runs, expected_rates } = $sums;
        $name {
            lookups: tally.hits + tally.misses,
            hits: tally.hits,
            misses: tally.misses,
            seeks: tally.seeks,
            false_seeks: tally.false_seeks,
            seeks_saved: tally.seeks_saved,
            false_positive_rate: measured_rate(tally.false_seeks, tally.seeks_saved),
            expected_false_positive_rate: (runs > 0).then(|| expected_rates / runs as f64),
            scan_seeks: tally.scan_seeks,
            scan_seeks_saved: tally.scan_seeks_saved,
            writes: tally.writes,
            tables,
            entries,
            disk_bytes,
            max_runs,
            compaction_debt_bytes: backlog.debt_bytes,
            garbage_bytes: backlog.garbage_bytes,
            $($own)*
        }
    }};
}

impl Collector {
    pub fn new(writer: &Arc<Writer>) -> Arc<Self> {
        Arc::new(Self {
            writer: writer.clone(),
            garbage: Mutex::default(),
            damage: Mutex::default(),
        })
    }

    /// Marks the tables in which an earlier process met damage.
    pub fn recall_damage(&self) {
        self.damage.lock().check(&self.writer.store);
    }

    /// Leaves word of the damaged tables for the next process. Only a writer may.
    pub fn note_damage(&self) {
        self.damage.lock().save(&self.writer.store);
    }

    /// Unless it `may_sample`, the estimate of garbage is the last one.
    pub fn collect(&self, may_sample: bool) -> Metrics {
        let store = &*self.writer.store;
        self.recall_damage();
        let (states, dropped) = store.keyspaces_and_dropped_tally();
        let mut all = Sums { tally: dropped, ..Default::default() };
        let (mut keyspaces, mut damaged_tables) = (Vec::new(), Vec::new());
        let mut garbage = self.garbage.lock();
        garbage.forget_dropped(store);
        for state in states {
            let (view, tally) = (state.last_view(), state.tally());
            let backlog = garbage.backlog(store, state.id, &view, may_sample);
            let mut own = Sums::default();
            own.add(&view, tally, backlog);
            all.add(&view, tally, backlog);
            keyspaces.push(from_sums!(own, KeyspaceMetrics { name: state.name.to_string() }));
            damaged_tables.extend(view.layout.tables().filter_map(
                |StoredTable { file, .. }| {
                    Some(DamagedTable {
                        problem: file.damage()?.to_string(),
                        keyspace: state.name.to_string(),
                        file: file.path().file_name()?.to_string_lossy().into(),
                    })
                },
            ));
        }
        drop(garbage);
        keyspaces.sort_by(|a, b| a.name.cmp(&b.name));

        let written = &store.written;
        let user_bytes = written.batch_bytes.get() + written.loaded_bytes.get();
        let kinds = [
            written.log_bytes.get(),
            written.flush_bytes.get(),
            written.ingest_bytes.get(),
            written.compaction_bytes.get(),
        ];
        let [log_bytes, flush_bytes, ingest_bytes, compaction_bytes] = kinds;
        let (background_errors, last_error) = store.health.failures();
        from_sums!(
            all,
            Metrics {
                user_bytes,
                log_bytes,
                flush_bytes,
                ingest_bytes,
                compaction_bytes,
                write_amplification: (user_bytes > 0)
                    .then(|| kinds.iter().sum::<u64>() as f64 / user_bytes as f64),
                stall_seconds: store.stalls.total().as_secs_f64(),
                sync_latency: latency(&self.writer.sync_times()),
                memory: MemoryStats::of_store(store),
                damaged_tables,
                background_errors,
                last_background_error: last_error.map(|(error, time_ms)| BackgroundError {
                    message: error.to_string(),
                    time_ms
                }),
                needs_reopen: store.health.check_not_failed().is_err(),
                keyspaces,
            }
        )
    }
}

fn latency(times: &Histogram) -> Latency {
    let buckets: Vec<_> =
        times.buckets().map(|(bound, count)| (bound.as_secs_f64(), count)).collect();
    let max_seconds = (times.count > 0).then_some(times.max.as_secs_f64());
    let quantile = |share: f64| {
        let bucket = buckets.iter().find(|bucket| bucket.1 as f64 >= share * times.count as f64);
        max_seconds.map(|max| bucket.map_or(max, |bucket| bucket.0.min(max)))
    };
    Latency {
        count: times.count,
        total_seconds: times.total.as_secs_f64(),
        p50_seconds: quantile(0.5),
        p99_seconds: quantile(0.99),
        max_seconds,
        buckets,
    }
}
