//! `skipstone filter info`: a filter's totals, its shards and its warnings.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;
use skipstone_sharded::Report;

use super::place::PlaceArgs;
use crate::escape::harmless;
use crate::format::KeyFormat;
use crate::key_type::KeyType;
use crate::output::{JsonFlag, Output, Status};
use crate::report::{Columns, blank, count, percent, plural, ratio, size};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone filter info redis://127.0.0.1:6379/seen")]
pub(crate) struct InfoArgs {
    #[command(flatten)]
    place: PlaceArgs,
    #[command(flatten)]
    json: JsonFlag,
}

pub(super) fn run(args: InfoArgs, out: &mut Output) -> Result<Status> {
    let (report, format) = args.place.resolve()?.inspect()?;
    let format = format.unwrap_or_default();
    if args.json.wanted {
        let mut json = serde_json::to_value(&report)?;
        json["items"] = report.total(|shard| shard.items).into();
        json["bytes"] = report.total(|shard| shard.bytes).into();
        json["estimated_rate"] = report.estimated_rate().into();
        if !report.is_whole() {
            blank_unknown_figures(&mut json);
        }
        json["key_encoding"] = if format.keys == KeyType::Hex { "hex" } else { "text" }.into();
        json["key_type"] = format.keys.to_string().into();
        json["key_length"] = format.key_length.into();
        json["warnings"] = report.warnings().into();
        out.json(&json)?;
    } else {
        write!(out, "{}\n{}", summary(&report, format), shards(&report))?;
        for warning in report.warnings() {
            writeln!(out, "\nwarning: {}", harmless(warning.as_bytes()))?;
        }
    }
    Ok(if report.is_whole() { Status::Done } else { Status::Damaged })
}

/// A shard that does not answer has no figures, and then neither has the whole.
fn blank_unknown_figures(report: &mut Value) {
    const FIGURES: [&str; 4] = ["items", "bytes", "sub_filters", "estimated_rate"];
    let shards = report["shards"].as_array_mut().into_iter().flatten();
    shards.filter(|shard| !shard["fault"].is_null()).for_each(|shard| blank(shard, &FIGURES));
    blank(report, &FIGURES);
}

fn summary(report: &Report, format: KeyFormat) -> Columns {
    let (items, bytes) = (report.total(|shard| shard.items), report.total(|shard| shard.bytes));
    let written = match (format.keys, format.key_length) {
        (KeyType::Hex, Some(length)) => format!("{} hex digits each", 2 * length),
        (keys, _) => keys.to_string(),
    };
    let shards = plural(report.shards.len() as u64, "shard");
    let (rate, target) = (percent(report.estimated_rate()), percent(report.target_rate));
    let mut columns = Columns::new(&["", ""]);
    columns.row(&[&"kind", &format!("{}, in {shards} by {}", report.kind, report.route)]);
    if !report.is_whole() {
        columns.row(&[&"keys", &format!("?, {written}")]);
        columns.row(&[&"rate", &format!("{target} target")]);
        return columns;
    }
    columns.row(&[&"keys", &format!("{}, {written}", count(items))]);
    columns.row(&[
        &"size",
        &format!("{}, {:.2} bits per key", size(bytes), 8.0 * ratio(bytes, items)),
    ]);
    columns.row(&[&"rate", &format!("{rate} estimated, {target} target")]);
    columns
}

fn shards(report: &Report) -> Columns {
    let node = if report.nodes.is_empty() { "" } else { "node" };
    let mut columns =
        Columns::new(&[">shard", ">keys", ">fill", ">size", ">sub-filters", ">rate", node]);
    for (index, shard) in report.shards.iter().enumerate() {
        let node = shard.node.as_deref().unwrap_or_default();
        if shard.fault.is_some() {
            columns.row(&[&index, &"?", &"?", &"?", &"?", &"?", &node]);
            continue;
        }
        let (keys, fill) = (count(shard.items), percent(ratio(shard.items, shard.capacity)));
        let rate = percent(shard.estimated_rate);
        columns.row(&[&index, &keys, &fill, &size(shard.bytes), &shard.sub_filters, &rate, &node]);
    }
    columns
}
