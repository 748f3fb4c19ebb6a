//! `skipstone verify`, `compact` and `backup`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{KeyspaceArgs, StoreArgs};
use crate::cleanup::Provisional;
use crate::output::{JsonFlag, Output, Status, note};
use crate::progress::Progress;
use crate::report::{plural, size};

/// A store, for a command that covers all its keyspaces.
#[derive(clap::Args)]
pub(crate) struct WholeStoreArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// Fail unless the store has this keyspace. All keyspaces are covered either way
    #[arg(long, value_name = "NAME")]
    keyspace: Option<String>,
}

impl WholeStoreArgs {
    fn check_keyspace(&self) -> Result<()> {
        self.keyspace.as_ref().map_or(Ok(()), |name| {
            self.store.existing(self.store.builder().open_read_only()?, name).map(drop)
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone verify seen")]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    whole: WholeStoreArgs,
    #[command(flatten)]
    json: JsonFlag,
}

pub(crate) fn verify(args: VerifyArgs, out: &mut Output) -> Result<Status> {
    let found = Progress::during("verifying", || args.whole.store.builder().verify())?;
    let problems: Vec<_> = found.problems.iter().map(ToString::to_string).collect();
    if problems.is_empty() {
        args.whole.check_keyspace()?;
    }
    problems.iter().for_each(|problem| note(format_args!("error: {problem}")));
    if args.json.wanted {
        out.json(&json!({"tables": found.tables, "entries": found.entries, "bytes": found.bytes, "errors": problems}))?;
    } else {
        writeln!(
            out,
            "{}",
            crate::report::verdict(problems.len(), found.tables, found.entries, found.bytes)
        )?;
    }
    Ok(if problems.is_empty() { Status::Done } else { Status::Damaged })
}

pub(crate) fn compact(args: KeyspaceArgs) -> Result<Status> {
    let opened = args.open_to_change()?;
    let summary = || {
        let stats = opened.keyspace.stats();
        format!("{} of {}", plural(stats.tables, "table"), size(stats.disk_bytes))
    };
    opened.keyspace.flush()?;
    let before = summary();
    Progress::during("compacting", || opened.keyspace.compact())?;
    note(format_args!("compacted {before} into {}", summary()));
    opened.db.close()?;
    Ok(Status::Done)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone backup seen /mnt/spare/seen-monday")]
pub(crate) struct BackupArgs {
    #[command(flatten)]
    whole: WholeStoreArgs,
    /// A new or empty folder. On the store's own disk, tables are shared by hard links
    dir: PathBuf,
}

pub(crate) fn backup(args: BackupArgs) -> Result<Status> {
    args.whole.check_keyspace()?;
    let db = args.whole.store.builder().open_read_only()?;
    let folder = Provisional::if_new(&args.dir)?;
    Progress::during("copying", || db.checkpoint(&args.dir))?;
    folder.keep();
    note(format_args!("backed up to {}", args.dir.display()));
    Ok(Status::Done)
}
