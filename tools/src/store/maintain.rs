//! `skipstone verify`, `compact`, `backup` and `restore`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use skipstone::{BackupReport, Error};

use super::remote::{self, Remote};
use super::{KeyspaceArgs, StoreArgs};
use crate::cleanup::Provisional;
use crate::output::{JsonFlag, Output, Status, note};
use crate::progress::Progress;
use crate::report::{count, plural, size};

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
            self.store.existing(self.store.builder()?.open_read_only()?, name).map(drop)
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
    let builder = args.whole.store.builder()?;
    let found = Progress::during("verifying", || builder.verify())?;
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
#[command(
    after_help = "Examples:\n  skipstone backup seen /mnt/spare/seen\n  skipstone backup seen s3://lists/seen"
)]
pub(crate) struct BackupArgs {
    #[command(flatten)]
    whole: WholeStoreArgs,
    /// A folder or s3://BUCKET/PATH that is new or empty, or an earlier backup of this store to refresh
    dest: PathBuf,
    /// In object storage, how long readers of earlier backups can go on [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    keep_replaced: Option<Duration>,
    #[command(flatten)]
    json: JsonFlag,
}

pub(crate) fn backup(args: BackupArgs, out: &mut Output) -> Result<Status> {
    args.whole.check_keyspace()?;
    let remote = remote::locate(&args.dest)?;
    ensure!(
        remote.is_some() || args.keep_replaced.is_none(),
        "--keep-replaced is for a backup in object storage, and this one is in a folder"
    );
    let db = args.whole.store.builder()?.open_read_only()?;
    let report = match remote {
        Some(remote) => {
            let remote = args.keep_replaced.into_iter().fold(remote, Remote::keep_replaced);
            Progress::during("uploading", || remote.backup(&db))?
        }
        None => fill_folder(&args.dest, || db.backup(&args.dest))?,
    };
    note(format_args!(
        "backed up to {}: copied {} of {}, {} of {}",
        args.dest.display(),
        count(report.tables_copied),
        plural(report.tables, "table"),
        size(report.bytes_copied),
        size(report.bytes)
    ));
    args.json.wanted.then(|| out.json(&report)).transpose()?;
    Ok(Status::Done)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone restore /mnt/spare/seen seen")]
#[command(mut_arg("store", |arg| arg.help("A new or empty folder for the store")))]
pub(crate) struct RestoreArgs {
    /// A backup in a folder or at s3://BUCKET/PATH, a checkpoint or any other store. It is not changed
    source: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    json: JsonFlag,
}

pub(crate) fn restore(args: RestoreArgs, out: &mut Output) -> Result<Status> {
    let path = &args.store.store;
    let (source, target) = (remote::locate(&args.source)?, args.store.builder()?);
    let report = fill_folder(path, || match source {
        Some(remote) => remote.restore(target),
        None => target.restore_from(&args.source),
    })?;
    let (tables, bytes) = (plural(report.tables, "table"), size(report.bytes));
    note(format_args!("restored to {}: copied {tables}, {bytes}", path.display()));
    args.json.wanted.then(|| out.json(&report)).transpose()?;
    Ok(Status::Done)
}

/// A folder that is made for `copy` is removed if that fails or is interrupted.
fn fill_folder(
    path: &Path,
    copy: impl FnOnce() -> skipstone::Result<BackupReport>,
) -> Result<BackupReport> {
    let folder = Provisional::if_new(path)?;
    let result = Progress::during("copying", copy);
    // If another process has taken the new folder, it is not ours to remove.
    let is_taken = |error: &Error| match error {
        Error::Locked { .. } => true,
        Error::InvalidInput(_) => path.read_dir().is_ok_and(|mut files| files.next().is_some()),
        _ => false,
    };
    if result.as_ref().err().is_none_or(is_taken) {
        folder.keep();
    }
    Ok(result?)
}
