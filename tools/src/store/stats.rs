//! `skipstone stats`: a keyspace's partitions and levels, with bars for size and skew.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use skipstone::Stats;

use super::KeyspaceArgs;
use crate::escape::harmless;
use crate::keyfile::KeyFileArgs;
use crate::output::{JsonFlag, Output, Status};
use crate::report::{Columns, bar, blank, count, percent, plural, ratio, size};
use crate::strings::Strings;

/// Counts that live in the process that did the work, so that this one knows only its own.
const LOOKUP_COUNTS: [&str; 5] =
    ["lookups", "seeks", "false_seeks", "seeks_saved", "measured_rate"];
const OTHER_COUNTS: [&str; 5] =
    ["writes", "tables_skipped_by_prefix", "scan_seeks", "scan_seeks_saved", "scan_dead_entries"];

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  skipstone stats seen\n  skipstone stats users --lookups requests.txt"
)]
pub(crate) struct StatsArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    /// Look up this file's keys first, and show where the lookups and seeks went
    #[arg(long, value_name = "FILE")]
    lookups: Option<PathBuf>,
    #[command(flatten)]
    json: JsonFlag,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn run(args: StatsArgs, out: &mut Output) -> Result<Status> {
    let opened = args.keyspace.open_to_read()?;
    if args.lookups.is_some() {
        let mut reader = opened.read_keys(args.lookups.as_slice(), &args.key_file)?;
        let keys = reader.format().unwrap_or_default().keys;
        let (parents, mut asked) = (opened.parent_lengths(keys, false)?, Strings::default());
        while let Some(row) = reader.next_row()? {
            asked.clear();
            parents.candidates(keys, row.key, &mut asked);
            asked.iter().try_for_each(|key| opened.keyspace.contains_key(key).map(drop))?;
        }
    }
    let (mut stats, routing) = (opened.keyspace.stats(), opened.keyspace.routing());
    let store = &args.keyspace.store;
    for warning in stats.warnings.iter_mut().filter(|warning| warning.starts_with("memory:")) {
        *warning += &format!(" (under this command's --memory, {})", size(store.memory_bytes()));
    }
    if args.json.wanted {
        let mut report = serde_json::to_value(&stats)?;
        blank_at_every_depth(&mut report, &OTHER_COUNTS);
        if args.lookups.is_none() {
            blank_at_every_depth(&mut report, &LOOKUP_COUNTS);
        }
        // A store does not record the budget that its writer runs under.
        if args.lookups.is_none() && store.memory.is_none() {
            blank(&mut report, &["tables_not_resident"]);
        }
        report["keyspace"] = opened.keyspace.name().into();
        report["routing"] = routing.to_string().into();
        out.json(&report)?;
        return Ok(Status::Done);
    }
    write!(out, "{}", summary(opened.keyspace.name(), &routing.to_string(), &stats))?;
    if stats.tables > 0 {
        write!(out, "\n{}", partitions(&stats))?;
    }
    if stats.lookups > 0 {
        write!(out, "\n{}", lookups(&stats))?;
    }
    for warning in &stats.warnings {
        writeln!(out, "\nwarning: {}", harmless(warning.as_bytes()))?;
    }
    Ok(Status::Done)
}

fn blank_at_every_depth(report: &mut Value, figures: &[&str]) {
    blank(report, figures);
    for list in ["partitions", "levels"] {
        let parts = report.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        parts.for_each(|part| blank_at_every_depth(part, figures));
    }
}

fn summary(name: &str, routing: &str, stats: &Stats) -> Columns {
    let with_bits =
        |bytes| format!("{}, {:.2} bits an entry", size(bytes), ratio(8 * bytes, stats.entries));
    let mut list = Columns::new(&["", ""]);
    list.row(&[&"keyspace", &name]);
    list.row(&[&"routing", &routing]);
    list.row(&[
        &"entries",
        &format_args!(
            "{} in tables, {} in the log",
            count(stats.entries),
            count(stats.memtable_entries)
        ),
    ]);
    list.row(&[
        &"disk",
        &format_args!("{} in {}", size(stats.disk_bytes), plural(stats.tables, "table")),
    ]);
    list.row(&[&"filters", &with_bits(stats.filter_bytes - stats.range_filter_bytes)]);
    if stats.range_filter_bytes > 0 {
        list.row(&[&"range filters", &with_bits(stats.range_filter_bytes)]);
    }
    list.row(&[&"indexes", &with_bits(stats.index_bytes)]);
    if stats.range_deletes > 0 {
        list.row(&[&"range deletes", &count(stats.range_deletes)]);
    }
    list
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
