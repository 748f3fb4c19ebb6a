//! `skipstone reshard`, `export`, `import` and `drop-slots`: moving keys between partitions.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde_json::json;
use skipstone::{Keyspace, KeyspaceOptions, Routing, SlotReport, inspect};
use skipstone_shard::SCHEME_HELP;

use super::KeyspaceArgs;
use crate::cleanup::Provisional;
use crate::format::KeyFormat;
use crate::output::{JsonFlag, Output, Status};
use crate::progress::Progress;
use crate::report::{plural, size};

/// `--partitions` and `--scheme`.
#[derive(clap::Args)]
pub(crate) struct SchemeArgs {
    /// The number of partitions
    #[arg(long, value_name = "N")]
    partitions: Option<usize>,
    /// How keys are sent to partitions; `skipstone reshard --help` lists the schemes
    #[arg(long, value_name = "S")]
    scheme: Option<String>,
}

impl SchemeArgs {
    /// The routing that these flags ask for, with what they leave out taken from `current`.
    fn routing(&self, current: &Routing) -> Result<Routing> {
        Ok(match (&self.scheme, self.partitions) {
            (Some(scheme), Some(count)) => Routing::parse(scheme, count)?,
            // Some schemes fix the count themselves.
            (Some(scheme), None) => Routing::parse(scheme, current.partitions())
                .or_else(|_| Routing::parse(scheme, None))?,
            (None, Some(count)) if count != current.partitions() => current.resized(count)?,
            (None, _) => current.clone(),
        })
    }

    /// Adds the routing of a new keyspace to `options`. One that exists must already agree.
    pub fn apply(
        &self,
        options: KeyspaceOptions,
        existing: Option<&Keyspace>,
    ) -> Result<KeyspaceOptions> {
        let Some(current) = existing.map(Keyspace::routing) else {
            return Ok(options.routing(Routing::parse(
                self.scheme.as_deref().unwrap_or("slots"),
                self.partitions,
            )?));
        };
        if !agrees(&self.routing(&current)?, &current) {
            bail!("the keyspace exists, with {current}; to change that, use `skipstone reshard`");
        }
        Ok(options)
    }
}

/// Whether `current` is what was asked for. Resharding leaves slots and splits in other places than
/// a fresh routing has them, so only a mapping table, which names places, must be equal.
fn agrees(wanted: &Routing, current: &Routing) -> bool {
    let unpinned = |slots| Routing::slots_with_count(slots, wanted.partitions()).ok();
    if wanted.slot_count().and_then(unpinned).is_some_and(|plain| plain != *wanted) {
        return wanted == current;
    }
    wanted.to_string() == current.to_string()
        && wanted.boundaries() == current.boundaries()
        && wanted.nodes() == current.nodes()
}

const RESHARD_EXAMPLES: &str = "\
Examples:
  skipstone reshard seen --partitions 16
  skipstone reshard events --scheme ranges:2025,2026,2027
  skipstone reshard users --split 3";

#[derive(clap::Args)]
#[command(after_help = format!("Schemes:\n  {}\n\n{RESHARD_EXAMPLES}", SCHEME_HELP.replace('\n', "\n  ")))]
#[command(group = clap::ArgGroup::new("change").args(["partitions", "scheme", "split"]).required(true).multiple(true))]
pub(crate) struct ReshardArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    #[command(flatten)]
    routing: SchemeArgs,
    /// Move half of this partition to a new one, and touch no other
    #[arg(long, value_name = "P", conflicts_with_all = ["partitions", "scheme"])]
    split: Option<usize>,
    #[command(flatten)]
    json: JsonFlag,
}

pub(crate) fn reshard(args: ReshardArgs, out: &mut Output) -> Result<Status> {
    let opened = args.keyspace.open_to_change()?;
    let keyspace = &opened.keyspace;
    let report = Progress::during("resharding", || -> Result<_> {
        Ok(match (args.split, &args.routing) {
            (Some(partition), _) => keyspace.split_partition(partition)?,
            (None, &SchemeArgs { scheme: None, partitions: Some(count) }) => {
                keyspace.reshard(count)?
            }
            (None, flags) => keyspace.reshard_to(flags.routing(&keyspace.routing())?)?,
        })
    })?;
    let routing = keyspace.routing();
    opened.db.close()?;
    if args.json.wanted {
        out.json(&json!({
            "routing": routing.to_string(), "partitions": routing.partitions(), "partitions_kept": report.partitions_kept,
            "bytes_rewritten": report.bytes_rewritten, "seconds": report.elapsed.as_secs_f64(),
        }))?;
    } else {
        let (bytes, kept) =
            (size(report.bytes_rewritten), plural(report.partitions_kept as u64, "partition"));
        writeln!(out, "now {routing}; rewrote {bytes}, and left {kept} untouched")?;
    }
    Ok(Status::Done)
}

/// A keyspace and an export.
#[derive(clap::Args)]
pub(crate) struct MoveArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    /// The export's folder
    dir: PathBuf,
    #[command(flatten)]
    json: JsonFlag,
}

impl MoveArgs {
    fn print(&self, verb: &str, report: &SlotReport, out: &mut Output) -> Result<Status> {
        if self.json.wanted {
            out.json(report)?;
        } else {
            writeln!(
                out,
                "{verb} {} of slots {}-{}",
                plural(report.keys, "key"),
                report.slots.start(),
                report.slots.end()
            )?;
        }
        Ok(Status::Done)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone export seen moving --slots 8192-16383")]
pub(crate) struct ExportArgs {
    #[command(flatten)]
    paths: MoveArgs,
    /// The first and last slot
    #[arg(long, value_name = "A-B", value_parser = slot_range)]
    slots: RangeInclusive<u16>,
}

fn slot_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give the first and last slot, such as 0-8191"),
    }
}

pub(crate) fn export(ExportArgs { paths, slots }: ExportArgs, out: &mut Output) -> Result<Status> {
    let opened = paths.keyspace.open_to_read()?;
    let folder = Provisional::if_new(&paths.dir)?;
    let report = Progress::during("exporting", || opened.keyspace.export_slots(slots, &paths.dir))?;
    folder.keep();
    paths.print("exported", &report, out)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone import other-store moving --partitions 4")]
pub(crate) struct ImportArgs {
    #[command(flatten)]
    paths: MoveArgs,
    #[command(flatten)]
    routing: SchemeArgs,
}

pub(crate) fn import(
    ImportArgs { paths, mut routing }: ImportArgs,
    out: &mut Output,
) -> Result<Status> {
    let unreadable = || format!("cannot read the export {}", paths.dir.display());
    let exported = inspect::list(&paths.dir)
        .with_context(unreadable)?
        .keyspaces
        .pop()
        .with_context(unreadable)?;
    let report = paths.keyspace.fill(|destination| {
        let format = KeyFormat::from_metadata(&exported.config.metadata);
        if let Some((theirs, ours)) = format.zip(destination.remembered())
            && theirs.keys != ours.keys
        {
            bail!(
                "the export's keys are {}, but the keys here were loaded as {}; import into another keyspace",
                theirs.keys,
                ours.keys
            );
        }
        // A new keyspace takes the settings of the one that the keys come from.
        let existing = destination.existing.as_ref();
        if existing.is_none() && routing.scheme.is_none() {
            routing.scheme = exported.routing.slot_count().map(|slots| format!("slots:{slots}"));
        }
        let options =
            if existing.is_some() { KeyspaceOptions::default() } else { exported.config.into() };
        let keyspace = destination.open(routing.apply(options, existing)?, format)?;
        Ok(Progress::during("importing", || keyspace.import_slots(&paths.dir))?)
    })?;
    paths.print("imported", &report, out)
}

pub(crate) fn drop_slots(args: MoveArgs, out: &mut Output) -> Result<Status> {
    let opened = args.keyspace.open_to_change()?;
    let report = Progress::during("dropping", || opened.keyspace.drop_slots(&args.dir))?;
    opened.db.close()?;
    args.print("dropped", &report, out)
}
