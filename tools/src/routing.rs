//! `skipstone slot` and `skipstone plan`, which route keys without opening a store.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use skipstone_shard::{Plan, PlanReport, Routing};

use crate::escape::harmless;
use crate::key_type::KeyType;
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{JsonFlag, Output, Status};
use crate::report::{Columns, percent, plural};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone slot user:101 '{ada}:mail' '{ada}:name'")]
pub(crate) struct SlotArgs {
    /// The keys
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<OsString>,
    /// The type of the keys
    #[arg(long, value_name = "TYPE", default_value = "text")]
    keys: KeyType,
    #[command(flatten)]
    json: JsonFlag,
}

pub(crate) fn slot(args: SlotArgs, out: &mut Output) -> Result<Status> {
    let slots = args.key.iter().map(|key| Ok(skipstone_shard::slot(args.keys.decode(key)?)));
    let slots = slots.collect::<Result<Vec<_>>>()?;
    if args.json.wanted {
        out.json(&slots)?;
    } else {
        slots.iter().try_for_each(|slot| writeln!(out, "{slot}"))?;
    }
    Ok(Status::Done)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone plan users.csv --key-column id --from 4 --to 5")]
pub(crate) struct PlanArgs {
    /// The keys [default: standard input]
    file: Option<PathBuf>,
    /// The number of partitions now
    #[arg(long, value_name = "N")]
    from: usize,
    /// The number of partitions afterwards
    #[arg(long, value_name = "M")]
    to: usize,
    /// A scheme to measure beside the usual ones, in the form that `load --scheme` takes
    #[arg(long, value_name = "S")]
    scheme: Vec<String>,
    /// What each --scheme becomes, such as new boundaries [default: the same scheme, resized]
    #[arg(long, value_name = "S", requires = "scheme")]
    to_scheme: Option<String>,
    #[command(flatten)]
    json: JsonFlag,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn plan(args: PlanArgs, out: &mut Output) -> Result<Status> {
    let mut plan = Plan::new(args.from, args.to)?;
    for scheme in &args.scheme {
        let before = Routing::parse(scheme, args.from)?;
        let after = match &args.to_scheme {
            Some(next) => Routing::parse(next, args.to)?,
            // Ranges have no resizing. Those of digests are cut afresh.
            None if before.boundaries().is_some() => Routing::parse(scheme, args.to)
                .context("give the boundaries afterwards with --to-scheme")?,
            None => before.resized(args.to)?,
        };
        plan = plan.with(scheme, before, after);
    }
    let mut reader = KeyReader::open(args.file.as_slice(), &args.key_file, None)?;
    while let Some(row) = reader.next_row()? {
        plan.add(row.key);
    }
    let report = plan.finish();
    if args.json.wanted {
        out.json(&plan_json(&args, &report))?;
    } else if report.keys > 0 {
        print_plan(&args, &report, out)?;
    }
    Ok(Status::found(report.keys > 0))
}

fn plan_json(args: &PlanArgs, report: &PlanReport) -> serde_json::Value {
    let rows = report.rows.iter().map(|row| {
        json!({
            "scheme": row.scheme, "skew_before": row.skew_before, "skew_after": row.skew_after,
            "moved": row.moved, "sampled": row.sampled,
        })
    });
    let unfit =
        report.unfit.iter().map(|unfit| json!({"scheme": unfit.scheme, "reason": unfit.reason}));
    json!({
        "keys": report.keys, "from": args.from, "to": args.to, "least_moved": report.least_moved,
        "rows": rows.collect::<Vec<_>>(), "unfit": unfit.collect::<Vec<_>>(),
    })
}

fn print_plan(args: &PlanArgs, report: &PlanReport, out: &mut Output) -> Result<()> {
    let PlanArgs { from, to, .. } = args;
    writeln!(
        out,
        "{}, from {from} to {}\n",
        plural(report.keys, "key"),
        plural(*to as u64, "partition")
    )?;
    let (before, after) = (format!(">largest/mean at {from}"), format!(">at {to}"));
    let mut table = Columns::new(&["scheme", &before, &after, ">keys moved", ""]);
    for row in &report.rows {
        let (before, after) = (format!("{:.3}", row.skew_before), format!("{:.3}", row.skew_after));
        let remark = if row.sampled { "from a sample" } else { "" };
        table.row(&[&row.scheme, &before, &after, &percent(row.moved), &remark]);
    }
    writeln!(
        out,
        "{table}\nA scheme that stays even must move at least {}.",
        percent(report.least_moved)
    )?;
    if !report.unfit.is_empty() {
        let schemes: Vec<_> = report.unfit.iter().map(|unfit| unfit.scheme.as_str()).collect();
        let schemes = harmless(schemes.join(", ").as_bytes());
        writeln!(out, "These do not fit the keys (--json says why): {schemes}")?;
    }
    Ok(())
}
