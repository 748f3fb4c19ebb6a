//! `skipstone stats`: what a store holds, and how the process that has it open is doing.

mod prometheus;
mod report;
mod text;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use self::report::{Report, Seen, Writer, blank_at_every_depth};
use super::{Opened, StoreArgs};
use crate::keyfile::KeyFileArgs;
use crate::output::{JsonFlag, Output, Status};
use crate::report::size;
use crate::strings::Strings;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  skipstone stats seen
  skipstone stats seen --prometheus > seen.prom
  skipstone stats shop --keyspace users --lookups requests.txt")]
pub(crate) struct StatsArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// Only this keyspace [default: all, or with --lookups the one named `default`]
    #[arg(long, value_name = "NAME")]
    keyspace: Option<String>,
    /// Look up this file's keys first, and show where those lookups and their seeks went
    #[arg(long, value_name = "FILE")]
    lookups: Option<PathBuf>,
    #[command(flatten)]
    json: JsonFlag,
    /// Print the metrics in Prometheus's text format
    #[arg(long, conflicts_with_all = ["wanted", "lookups"])]
    prometheus: bool,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn run(args: StatsArgs, out: &mut Output) -> Result<Status> {
    let (store, is_replay) = (&args.store, args.lookups.is_some());
    let only = args.keyspace.as_deref().or(is_replay.then_some("default"));
    let writer = Writer::of(&store.store)?;
    // A scrape need not load every filter and replay the log, if the writer has said it all.
    if let Some(posted) = writer.posted.as_ref().filter(|_| args.prometheus)
        && only.is_none_or(|name| posted.metrics.keyspaces.iter().any(|each| each.name == name))
    {
        return write_prometheus(&Report::new(&writer, None, only, false)?, store, out);
    }

    let db = store.builder()?.open_read_only()?;
    if let Some(name) = only {
        let opened = store.existing(db.clone(), name)?;
        args.lookups.iter().try_for_each(|path| replay(&opened, path, &args.key_file))?;
    }
    // Opening may have taken a while, and a keyspace that is newer than the figures is in none of them.
    let mut writer = Writer::of(&store.store)?;
    writer.posted.take_if(|posted| {
        is_replay
            || only.is_some_and(|name| posted.metrics.keyspaces.iter().all(|it| it.name != name))
    });
    let own = writer.posted.is_none().then(|| db.metrics());
    let mut report = Report::new(&writer, own.as_ref(), only, is_replay)?;
    if args.prometheus {
        return write_prometheus(&report, store, out);
    }

    let mut seen = Vec::new();
    for name in only.map_or_else(|| db.keyspace_names(), |name| vec![name.into()]) {
        let keyspace = db.existing_keyspace(&name)?;
        let mut stats = keyspace.stats();
        for warning in stats.warnings.iter_mut().filter(|warning| warning.starts_with("memory:")) {
            *warning +=
                &format!(" (under this command's --memory, {})", size(store.memory_bytes()));
        }
        seen.push(Seen { name, routing: keyspace.routing().to_string(), stats });
    }
    report.add(&seen)?;
    // A store does not record the budget that its writer runs under.
    if !is_replay && store.memory.is_none() {
        blank_at_every_depth(&mut report.json, &["tables_not_resident"]);
    }
    if args.json.wanted {
        out.json(&report.json)?;
    } else {
        text::write(out, &report.json, &seen)?;
    }
    Ok(Status::Done)
}

fn replay(opened: &Opened, path: &PathBuf, args: &KeyFileArgs) -> Result<()> {
    let mut reader = opened.read_keys(std::slice::from_ref(path), args)?;
    let keys = reader.format().unwrap_or_default().keys;
    let (parents, mut asked) = (opened.parent_lengths(keys, false)?, Strings::default());
    while let Some(row) = reader.next_row()? {
        asked.clear();
        parents.candidates(keys, row.key, &mut asked);
        asked.iter().try_for_each(|key| opened.keyspace.contains_key(key).map(drop))?;
    }
    Ok(())
}

fn write_prometheus(report: &Report, store: &StoreArgs, out: &mut Output) -> Result<Status> {
    for line in
        prometheus::text(&report.json, &store.store.to_string_lossy()).split_terminator('\n')
    {
        out.input_line(line.as_bytes())?;
        writeln!(out)?;
    }
    Ok(Status::Done)
}
