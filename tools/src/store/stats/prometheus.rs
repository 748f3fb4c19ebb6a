//! The report in Prometheus's text format. A figure that is not known has no sample.

use std::fmt::Write;

use serde_json::Value;

/// Each keyspace's figures: the field of the report, the metric's name, and its help.
#[rustfmt::skip]
const OF_KEYSPACES: &[(&str, &str, &str)] = &[
    ("hits", "hits_total", "Lookups that found a value."),
    ("misses", "misses_total", "Lookups that found no value."),
    ("seeks", "seeks_total", "Visits of a lookup to a data block."),
    ("false_seeks", "false_seeks_total", "Seeks into a table that did not hold the key."),
    ("seeks_saved", "seeks_saved_total", "Seeks that a filter made unnecessary."),
    ("false_positive_rate", "false_positive_ratio", "The share of absent keys that the filters let through."),
    ("expected_false_positive_rate", "expected_false_positive_ratio", "The share that they should let through."),
    ("scan_seeks", "scan_seeks_total", "Runs that scans sought into."),
    ("scan_seeks_saved", "scan_seeks_saved_total", "Runs that a filter let scans leave out."),
    ("writes", "writes_total", "Keys written or deleted, apart from bulk loads."),
    ("tables", "tables", "Tables."),
    ("entries", "entries", "Entries in the tables, dead ones included."),
    ("disk_bytes", "disk_bytes", "The size of the tables."),
    ("max_runs", "max_runs", "The most runs in any partition."),
    ("compaction_debt_bytes", "compaction_debt_bytes", "What the compactions that are due have yet to rewrite."),
    ("garbage_bytes", "garbage_bytes", "The estimated size of overwritten, deleted and expired data."),
];

/// The store's figures, each by its JSON pointer.
#[rustfmt::skip]
const OF_THE_STORE: &[(&str, &str, &str)] = &[
    ("/has_writer", "writer_up", "Whether a process has the store open for writing."),
    ("/age_seconds", "metrics_age_seconds", "How long ago the writer's figures last changed."),
    ("/user_bytes", "user_bytes_total", "The size of the batches and bulk loads that were committed."),
    ("/write_amplification", "write_amplification_ratio", "The bytes written to files for each of those."),
    ("/stall_seconds", "stall_seconds_total", "How long writes were held back for flushes or compaction."),
    ("/memory/budget_bytes", "memory_budget_bytes", "The memory budget."),
    ("/background_errors", "background_errors_total", "Failures of flushes, compactions and syncs."),
    ("/needs_reopen", "needs_reopen", "Whether the store takes no writes until it is reopened."),
];

struct Text {
    out: String,
    store: String,
    /// The metric that the last sample belongs to.
    family: String,
}

pub(super) fn text(report: &Value, store: &str) -> String {
    let mut text = Text { out: String::new(), store: label("store", store), family: String::new() };
    let list = |name: &str| report[name].as_array().into_iter().flatten();
    let of_keyspace =
        |keyspace: &Value| label("keyspace", keyspace["name"].as_str().unwrap_or_default());
    for (pointer, name, help) in OF_THE_STORE {
        text.sample(name, help, "", report.pointer(pointer).unwrap_or(&Value::Null));
    }
    let failed_at = report["last_background_error"]["time_ms"].as_f64().map(|ms| ms / 1000.0);
    let help = "When the last background error happened.";
    text.sample("last_background_error_timestamp_seconds", help, "", &failed_at.into());
    for by in ["log", "flush", "ingest", "compaction"] {
        let bytes = &report[format!("{by}_bytes")];
        text.sample("written_bytes_total", "Bytes written to files.", &label("by", by), bytes);
    }
    for part in ["memtable", "filter", "index", "cache"] {
        let bytes = &report["memory"][format!("{part}_bytes")];
        text.sample("memory_bytes", "Memory in use.", &label("part", part), bytes);
    }
    text.histogram("sync_seconds", "How long syncs of the log took.", &report["sync_latency"]);
    for (field, name, help) in OF_KEYSPACES {
        list("keyspaces").for_each(|it| text.sample(name, help, &of_keyspace(it), &it[field]));
    }
    for keyspace in list("keyspaces") {
        let count =
            list("damaged_tables").filter(|table| table["keyspace"] == keyspace["name"]).count();
        let help = "Tables in which damage has been met.";
        text.sample("damaged_tables", help, &of_keyspace(keyspace), &count.into());
    }
    text.out
}

impl Text {
    fn sample(&mut self, name: &str, help: &str, label: &str, value: &Value) {
        if !value.is_null() {
            self.begin(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
            self.line(name, label, value);
        }
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Value) {
        let Some(buckets) = latency["buckets"].as_array() else { return };
        self.begin(name, help, "histogram");
        let bounded =
            buckets.iter().map(|it| (it[0].as_f64().unwrap_or_default().to_string(), &it[1]));
        for (bound, count) in bounded.chain([("+Inf".into(), &latency["count"])]) {
            self.line(&format!("{name}_bucket"), &label("le", &bound), count);
        }
        self.line(&format!("{name}_sum"), "", &latency["total_seconds"]);
        self.line(&format!("{name}_count"), "", &latency["count"]);
    }

    fn begin(&mut self, name: &str, help: &str, kind: &str) {
        if std::mem::replace(&mut self.family, name.into()) != name {
            let _ = writeln!(
                self.out,
                "# HELP skipstone_{name} {help}\n# TYPE skipstone_{name} {kind}"
            );
        }
    }

    fn line(&mut self, name: &str, label: &str, value: &Value) {
        let value = value.as_bool().map_or(value.clone(), |is_so| u8::from(is_so).into());
        let comma = if label.is_empty() { "" } else { "," };
        let _ = writeln!(self.out, "skipstone_{name}{{{}{comma}{label}}} {value}", self.store);
    }
}

fn label(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}
