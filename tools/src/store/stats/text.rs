//! The report for people: a summary, then a row for each keyspace, or one keyspace's partitions and
//! levels with bars for size and skew.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;
use skipstone::Stats;

use super::report::Seen;
use crate::escape::{escaped, harmless};
use crate::report::{Columns, bar, count, percent, plural, ratio, size, time};

pub(super) fn write(out: &mut impl Write, report: &Value, seen: &[Seen]) -> io::Result<()> {
    let mut list = Columns::new(&["", ""]);
    if let [only] = seen {
        list.row(&[&"keyspace", &only.name]);
        list.row(&[&"routing", &only.routing]);
    }
    contents(&mut list, report);
    activity(&mut list, report);
    write!(out, "{list}")?;
    match seen {
        [] => {}
        [Seen { stats, .. }] => {
            if stats.tables > 0 {
                write!(out, "\n{}", partitions(stats))?;
            }
            if stats.lookups > 0 {
                write!(out, "\n{}", lookups(stats))?;
            }
        }
        _ => write!(out, "\n{}", keyspaces(report))?,
    }
    let mut warnings =
        report["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
    warnings.try_for_each(|it| writeln!(out, "\nwarning: {}", harmless(it.as_bytes())))
}

fn number(figure: &Value) -> u64 {
    figure.as_u64().unwrap_or_default()
}

fn rate(figure: &Value) -> String {
    figure.as_f64().map_or("-".into(), percent)
}

fn seconds(figure: &Value) -> String {
    format!(
        "{:.1?}",
        Duration::try_from_secs_f64(figure.as_f64().unwrap_or(0.0)).unwrap_or_default()
    )
}

/// What the store holds.
fn contents(list: &mut Columns, report: &Value) {
    let of = |name: &str| number(&report[name]);
    let mut row = |name: &str, text: String| list.row(&[&name, &text]);
    let with_bits =
        |bytes| format!("{}, {:.2} bits an entry", size(bytes), ratio(8 * bytes, of("entries")));
    let (in_tables, in_log) = (count(of("entries")), count(of("memtable_entries")));
    row("entries", format!("{in_tables} in tables, {in_log} in the log"));
    row("disk", format!("{} in {}", size(of("disk_bytes")), plural(of("tables"), "table")));
    row("filters", with_bits(of("filter_bytes") - of("range_filter_bytes")));
    if of("range_filter_bytes") > 0 {
        row("range filters", with_bits(of("range_filter_bytes")));
    }
    row("indexes", with_bits(of("index_bytes")));
    if of("range_deletes") > 0 {
        row("range deletes", count(of("range_deletes")));
    }
    let (garbage, debt) = (size(of("garbage_bytes")), size(of("compaction_debt_bytes")));
    row("backlog", format!("about {garbage} of garbage, {debt} due for compaction"));
}

/// What its writer has done since it opened the store.
fn activity(list: &mut Columns, report: &Value) {
    let mut row = |name: &str, text: String| list.row(&[&name, &text]);
    let Some(pid) = report["writer_pid"].as_u64() else {
        let state =
            if report["has_writer"] == true { "open, with no figures to show" } else { "none" };
        return row("writer", state.into());
    };
    let counts =
        |names: &[&str]| Vec::from_iter(names.iter().map(|name| count(number(&report[name]))));
    let sizes = |figures: &Value, parts: &[&str]| {
        let sized = |part| format!("{part} {}", size(number(&figures[format!("{part}_bytes")])));
        Vec::from_iter(parts.iter().map(sized)).join(", ")
    };
    row(
        "writer",
        format!("process {pid}, whose figures are {} old", seconds(&report["age_seconds"])),
    );
    let it = counts(&["lookups", "hits", "misses"]);
    row("lookups", format!("{}, of which {} hit and {} missed", it[0], it[1], it[2]));
    let it = counts(&["seeks", "false_seeks", "seeks_saved"]);
    row("seeks", format!("{} made, of which {} false; {} saved", it[0], it[1], it[2]));
    let (measured, expected) =
        (&report["false_positive_rate"], &report["expected_false_positive_rate"]);
    row("filter rate", format!("{} measured, {} expected", rate(measured), rate(expected)));
    let it = counts(&["scan_seeks", "scan_seeks_saved"]);
    row("scan seeks", format!("{} made; {} saved", it[0], it[1]));
    row("writes", plural(number(&report["writes"]), "key"));
    row("written", sizes(report, &["log", "flush", "ingest", "compaction"]));
    if let Some(times) = report["write_amplification"].as_f64() {
        let given = size(number(&report["user_bytes"]));
        row("amplification", format!("{times:.2} times the {given} that it was given"));
    }
    row("stalled", seconds(&report["stall_seconds"]));
    let syncs = &report["sync_latency"];
    let [median, most, longest] =
        ["p50", "p99", "max"].map(|it| seconds(&syncs[format!("{it}_seconds")]));
    row(
        "syncs",
        match number(&syncs["count"]) {
            0 => "0".into(),
            all => format!(
                "{}: half within {median}, 99% within {most}, all within {longest}",
                count(all)
            ),
        },
    );
    row("memory", sizes(&report["memory"], &["memtable", "filter", "index", "cache", "budget"]));
    let last = &report["last_background_error"];
    row(
        "errors",
        match last["message"].as_str() {
            None => "0".into(),
            Some(message) => {
                let (all, at) =
                    (count(number(&report["background_errors"])), time(number(&last["time_ms"])));
                format!("{all}, the last at {at}: {message}")
            }
        },
    );
    if report["needs_reopen"] == true {
        row("stopped", "it takes no writes until it is reopened".into());
    }
}

fn keyspaces(report: &Value) -> Columns {
    const SHOWN: [(&str, &str); 9] = [
        (">tables", "tables"),
        (">runs", "max_runs"),
        (">entries", "entries"),
        (">in the log", "memtable_entries"),
        (">size", "disk_bytes"),
        (">garbage", "garbage_bytes"),
        (">hits", "hits"),
        (">misses", "misses"),
        (">writes", "writes"),
    ];
    let shown = || SHOWN.iter().filter(|(_, figure)| !report[figure].is_null());
    let mut table =
        Columns::new(&Vec::from_iter(["keyspace"].into_iter().chain(shown().map(|it| it.0))));
    for keyspace in report["keyspaces"].as_array().into_iter().flatten() {
        let cell = |&(_, figure): &(&str, &str)| {
            let show = if figure.ends_with("_bytes") { size } else { count };
            keyspace[figure].as_u64().map_or("-".into(), show)
        };
        let name = escaped(keyspace["name"].as_str().unwrap_or_default().as_bytes());
        let cells: Vec<_> = [name].into_iter().chain(shown().map(cell)).collect();
        table.row(&Vec::from_iter(cells.iter().map(|cell| cell as _)));
    }
    table
}

/// Each partition's share against the mean, and below it each of its levels.
fn partitions(stats: &Stats) -> Columns {
    let headings =
        [">partition", ">level", ">tables", ">entries", ">of mean", ">filter rate", ">size", ""];
    let mut table = Columns::new(&headings);
    let largest = stats.partitions.iter().map(|partition| partition.disk_bytes).max().unwrap_or(0);
    for (number, partition) in stats.partitions.iter().enumerate() {
        let of_mean = format!(
            "{:.2}",
            ratio(partition.entries * stats.partitions.len() as u64, stats.entries)
        );
        let mut row = |first: &str,
                       level: &str,
                       of_mean: &str,
                       rate: &str,
                       [tables, entries, bytes]: [u64; 3]| {
            let bar = bar(ratio(bytes, largest));
            table.row(&[
                &first,
                &level,
                &tables,
                &count(entries),
                &of_mean,
                &rate,
                &size(bytes),
                &bar,
            ]);
        };
        let totals = [partition.tables, partition.entries, partition.disk_bytes];
        if let [only] = &partition.levels[..] {
            row(&number.to_string(), "0", &of_mean, &percent(only.expected_rate), totals);
            continue;
        }
        row(&number.to_string(), "all", &of_mean, "", totals);
        for level in &partition.levels {
            row(
                "",
                &level.level.to_string(),
                "",
                &percent(level.expected_rate),
                [level.tables, level.entries, level.disk_bytes],
            );
        }
    }
    table
}

fn lookups(stats: &Stats) -> Columns {
    let mut table = Columns::new(&[
        ">partition",
        ">seeks",
        ">false seeks",
        ">seeks saved",
        ">measured rate",
        ">lookups",
        "",
    ]);
    let most = stats.partitions.iter().map(|partition| partition.lookups).max().unwrap_or(0);
    for (number, partition) in stats.partitions.iter().enumerate() {
        let absent = partition.false_seeks + partition.seeks_saved;
        let rate = (absent > 0).then(|| percent(ratio(partition.false_seeks, absent)));
        table.row(&[
            &number,
            &count(partition.seeks),
            &count(partition.false_seeks),
            &count(partition.seeks_saved),
            &rate.as_deref().unwrap_or("-"),
            &count(partition.lookups),
            &bar(ratio(partition.lookups, most)),
        ]);
    }
    table
}
