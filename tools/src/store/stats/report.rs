//! Gathering the figures into one JSON object, which all three forms of output are made from.
//!
//! What a store holds, any process can see. What its reads and writes have cost lives in the process
//! that has it open, so those figures are the ones that it has posted, or else null.

use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use serde_json::{Value, json};
use skipstone::inspect::{self, PostedMetrics};
use skipstone::{Metrics, Stats};

use crate::report::blank;

const LOOKUP_COUNTS: [&str; 8] = [
    "lookups",
    "hits",
    "misses",
    "seeks",
    "false_seeks",
    "seeks_saved",
    "false_positive_rate",
    "measured_rate",
];
/// The other figures that only the process which did the work can know.
const OTHER_COUNTS: [&str; 17] = [
    "writes",
    "tables_skipped_by_prefix",
    "scan_seeks",
    "scan_seeks_saved",
    "scan_dead_entries",
    "user_bytes",
    "log_bytes",
    "flush_bytes",
    "ingest_bytes",
    "compaction_bytes",
    "write_amplification",
    "stall_seconds",
    "sync_latency",
    "memory",
    "background_errors",
    "last_background_error",
    "needs_reopen",
];
/// The figures of [`Stats`] that add up over keyspaces.
const SUMS: [&str; 9] = [
    "tables",
    "entries",
    "memtable_entries",
    "disk_bytes",
    "filter_bytes",
    "range_filter_bytes",
    "index_bytes",
    "range_deletes",
    "tables_not_resident",
];

/// The process that has the store open for writing.
pub(super) struct Writer {
    is_there: bool,
    pub posted: Option<PostedMetrics>,
}

impl Writer {
    pub fn of(store: &Path) -> Result<Self> {
        if skipstone::fs::is_url(store) {
            return Ok(Self { is_there: false, posted: None });
        }
        let posted = inspect::metrics(store)?;
        Ok(Self { is_there: posted.is_some() || inspect::has_writer(store)?, posted })
    }
}

/// What this process has seen of one keyspace.
pub(super) struct Seen {
    pub name: String,
    pub routing: String,
    pub stats: Stats,
}

pub(super) struct Report {
    pub json: Value,
    /// Whether the lookups are those that this process has replayed.
    is_replay: bool,
}

impl Report {
    /// The writer's metrics, or else what `own` can know. With a `keyspace`, they are narrowed to it.
    pub fn new(
        writer: &Writer,
        own: Option<&Metrics>,
        keyspace: Option<&str>,
        is_replay: bool,
    ) -> Result<Self> {
        let posted = writer.posted.as_ref();
        let mut report = Self { json: json!({"has_writer": writer.is_there}), is_replay };
        report.json["writer_pid"] = posted.map(|posted| posted.pid).into();
        report.json["age_seconds"] = posted.map(|posted| seconds_since(posted.time_ms)).into();
        let mut metrics = serde_json::to_value(posted.map(|posted| &posted.metrics).or(own))?;
        if posted.is_none() {
            report.blank_counts(&mut metrics);
        }
        if let Some(name) = keyspace {
            for (list, field) in [("keyspaces", "name"), ("damaged_tables", "keyspace")] {
                metrics[list]
                    .as_array_mut()
                    .into_iter()
                    .for_each(|it| it.retain(|it| it[field] == name));
            }
            let only = metrics["keyspaces"][0].as_object().cloned().unwrap_or_default();
            for (field, figure) in only.into_iter().filter(|(field, _)| field != "name") {
                metrics[field] = figure;
            }
        }
        overlay(&mut report.json, metrics);
        Ok(report)
    }

    /// Adds each keyspace's tables as they are now, and their sums. Where there is just one keyspace,
    /// all its figures also stand at the top.
    pub fn add(&mut self, keyspaces: &[Seen]) -> Result<()> {
        let mut all = Vec::new();
        for Seen { name, routing, stats } in keyspaces {
            let mut figures = json!({"keyspace": name, "routing": routing});
            overlay(&mut figures, serde_json::to_value(stats)?);
            self.blank_counts(&mut figures);
            let mut measured = self.json["keyspaces"].as_array().into_iter().flatten();
            let mut merged =
                measured.find(|it| it["name"] == **name).cloned().unwrap_or(json!({"name": name}));
            if keyspaces.len() == 1 {
                overlay(&mut self.json, figures.clone());
            }
            figures.as_object_mut().map(|figures| figures.shift_remove("keyspace"));
            overlay(&mut merged, figures);
            all.push(merged);
        }
        for figure in SUMS {
            self.json[figure] = all.iter().filter_map(|it| it[figure].as_u64()).sum::<u64>().into();
        }
        let mut warnings = Vec::new();
        for Seen { name, stats, .. } in keyspaces {
            // The writer may have met damage that this process has not.
            let damaged = self.json["damaged_tables"].as_array().into_iter().flatten();
            let unseen = damaged.filter(|table| table["keyspace"] == **name).filter_map(|table| {
                let (file, problem) = (table["file"].as_str()?, table["problem"].as_str()?);
                stats
                    .warnings
                    .iter()
                    .all(|it| !it.contains(file))
                    .then(|| format!("damage: {problem}"))
            });
            let place = if keyspaces.len() > 1 { format!("{name}: ") } else { String::new() };
            warnings.extend(unseen.chain(stats.warnings.clone()).map(|it| format!("{place}{it}")));
        }
        self.json["warnings"] = warnings.into();
        self.json["keyspaces"] = all.into();
        Ok(())
    }

    fn blank_counts(&self, figures: &mut Value) {
        blank_at_every_depth(figures, &OTHER_COUNTS);
        if !self.is_replay {
            blank_at_every_depth(figures, &LOOKUP_COUNTS);
        }
    }
}

pub(super) fn blank_at_every_depth(report: &mut Value, figures: &[&str]) {
    blank(report, figures);
    for list in ["keyspaces", "partitions", "levels"] {
        let parts = report.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        parts.for_each(|part| blank_at_every_depth(part, figures));
    }
}

/// Puts the fields of `above` into `beneath`, except that null never replaces a figure.
fn overlay(beneath: &mut Value, above: Value) {
    let Value::Object(above) = above else { return };
    for (name, figure) in above {
        if !figure.is_null() || beneath.get(&name).is_none() {
            beneath[name] = figure;
        }
    }
}

fn seconds_since(time_ms: u64) -> f64 {
    let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    now_ms.saturating_sub(time_ms) as f64 / 1000.0
}
