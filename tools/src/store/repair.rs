//! `skipstone repair`.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use serde_json::json;
use skipstone::{LostRange, RepairReport, inspect};

use super::StoreArgs;
use crate::escape::{harmless, quoted};
use crate::format::{Encoding, KeyFormat};
use crate::output::{JsonFlag, Output, Status, note};
use crate::progress::Progress;
use crate::report::plural;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  skipstone repair seen --dry-run\n  skipstone repair seen")]
pub(crate) struct RepairArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// Say what would be lost, and change nothing. The exit status is 2 if there is damage
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    json: JsonFlag,
}

pub(crate) fn run(args: RepairArgs, out: &mut Output) -> Result<Status> {
    let builder = args.store.builder()?;
    let report = match args.dry_run {
        true => Progress::during("verifying", || builder.repair_dry_run())?,
        false => Progress::during("repairing", || builder.repair())?,
    };
    let keyspaces = inspect::list(&args.store.store).map(|it| it.keyspaces).unwrap_or_default();
    let encodings: HashMap<_, _> = keyspaces
        .into_iter()
        .filter_map(|it| Some((it.name, KeyFormat::from_metadata(&it.config.metadata)?.keys)))
        .collect();
    let encoding = |lost: &LostRange| encodings.get(&lost.keyspace).copied().unwrap_or_default();
    let is_damaged = args.dry_run && !report.problems.is_empty();
    let label = if is_damaged { "error" } else { "found" };
    report.problems.iter().for_each(|problem| note(format_args!("{label}: {problem}")));
    if args.json.wanted {
        out.json(&as_json(&report, encoding))?;
    } else {
        for line in as_lines(&report, args.dry_run, encoding) {
            writeln!(out, "{}", harmless(line.as_bytes()))?;
        }
    }
    Ok(if is_damaged { Status::Damaged } else { Status::Done })
}

fn as_lines(
    report: &RepairReport,
    is_dry: bool,
    encoding: impl Fn(&LostRange) -> Encoding,
) -> Vec<String> {
    let (mut lines, label) = (Vec::new(), if is_dry { "would lose" } else { "lost" });
    for lost in &report.lost_ranges {
        let (name, keys) =
            (quoted(lost.keyspace.as_bytes()), lost.describe(|key| encoding(lost).show(key)));
        lines.push(format!("{label}: in {name}, partition {}, {keys}", lost.partition));
    }
    lines.extend(report.lost_writes.iter().map(|lost| format!("{label}: {lost}")));
    lines.extend(report.unknowns.iter().map(|what| format!("not known: {what}")));
    if let Some(hidden) = report.hidden_keys.filter(|&hidden| hidden > 0) {
        lines.push(format!("hidden: the older values of {} there", plural(hidden, "key")));
    }
    lines.extend(
        report
            .earlier_reports
            .iter()
            .map(|it| format!("an earlier repair's report: {}", it.display())),
    );
    let no_loss = if report.is_lossless() { " with nothing lost" } else { "" };
    lines.push(match &report.set_aside {
        Some(folder) => {
            format!("repaired{no_loss}; the old files and the report are in {}", folder.display())
        }
        None if report.problems.is_empty() => "ok: there is nothing to repair".into(),
        None => format!("can be repaired{no_loss}; nothing was changed"),
    });
    lines
}

fn as_json(report: &RepairReport, encoding: impl Fn(&LostRange) -> Encoding) -> serde_json::Value {
    let range = |lost: &LostRange| {
        let (from, to) =
            (encoding(lost).json(&lost.low), lost.high.as_ref().map(|it| encoding(lost).json(it)));
        let file = lost.file.to_string_lossy();
        json!({"keyspace": lost.keyspace, "partition": lost.partition, "from": from, "to": to, "keys": lost.keys, "hides_all_older": lost.hides_all_older, "file": file})
    };
    let writes =
        report.lost_writes.iter().map(|it| json!({"first": it.first_seq, "last": it.last_seq}));
    json!({
        "errors": Vec::from_iter(report.problems.iter().map(ToString::to_string)),
        "lost_ranges": Vec::from_iter(report.lost_ranges.iter().map(range)),
        "lost_writes": Vec::from_iter(writes),
        "unknowns": report.unknowns,
        "hidden_keys": report.hidden_keys,
        "set_aside": report.set_aside.as_ref().map(|path| path.to_string_lossy()),
        "earlier_reports": Vec::from_iter(report.earlier_reports.iter().map(|path| path.to_string_lossy())),
    })
}
