//! The `FILTER` argument, and the calls that are the same for a file and for a cluster.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use skipstone_sharded::{Report, Spec};

use crate::format::KeyFormat;
use crate::keyfile::KeyReader;
use crate::progress::Progress;

pub(super) const PASSWORD_VARIABLE: &str = "SKIPSTONE_PASSWORD";

#[derive(clap::Args)]
pub(crate) struct PlaceArgs {
    /// A file, or redis[s]://[USER@]HOST:PORT/NAME with any password in SKIPSTONE_PASSWORD
    filter: PathBuf,
    /// How long to wait for a cluster's shard, its replicas or a build [default: 30]
    #[arg(long, value_name = "SECONDS")]
    patience: Option<u64>,
}

/// Answers a batch of keys, in order.
pub(super) type Lookup = Box<dyn FnMut(&[&[u8]]) -> Result<Vec<bool>>>;

/// Opens the keys to add, given the format that the filter remembers.
pub(super) type OpenKeys<'a> = &'a dyn Fn(Option<KeyFormat>) -> Result<KeyReader>;

/// Where a filter is kept. A format is `None` if the filter's builder recorded none.
pub(super) trait Place {
    /// Opens the filter for lookups.
    fn open(&self) -> Result<(Lookup, Option<KeyFormat>)>;

    /// The state of each shard.
    fn inspect(&self) -> Result<(Report, Option<KeyFormat>)>;

    /// How the filter's keys are written.
    fn format(&self) -> Result<Option<KeyFormat>> {
        Ok(self.inspect()?.1)
    }

    /// Replaces any filter here with one of `keys`, and counts them. `spec` holds their format.
    fn build(&self, spec: Spec, keys: KeyReader) -> Result<(u64, Report)>;

    /// Adds keys, and counts them. `None` if there were none. A filter that is still empty takes
    /// the length of its digests from them.
    fn add(&self, open_keys: OpenKeys) -> Result<Option<(u64, Report)>>;

    fn remove(&self) -> Result<()>;
}

/// Refuses an address with a password, however misplaced or mistyped, before any error can quote it.
pub(crate) fn refuse_passwords(arguments: &[OsString]) -> Result<()> {
    let holds_password = |argument: &OsString| {
        let (text, path) = (argument.to_string_lossy(), Path::new(argument));
        let after_scheme = text.split_once(":/").map(|(_, rest)| rest);
        let login = after_scheme.unwrap_or(&text).rsplit_once('@');
        let is_suspect = login.is_some_and(|(login, _)| login.contains(':'))
            || after_scheme.is_some_and(|rest| rest.contains("?pass") || rest.contains("&pass"));
        is_suspect && !(path.is_absolute() || text.starts_with('.') || path.exists())
    };
    if let Some(address) = arguments.iter().find(|argument| holds_password(argument)) {
        let is_s3 = address.to_string_lossy().starts_with("s3:");
        let variable = if is_s3 { "AWS_SECRET_ACCESS_KEY" } else { PASSWORD_VARIABLE };
        bail!(
            "bad address: it must not hold a password, which others could then read; set {variable} to give one"
        );
    }
    Ok(())
}

impl PlaceArgs {
    pub(super) fn resolve(&self) -> Result<Box<dyn Place>> {
        let text = self.filter.to_string_lossy();
        if !text.contains("://") {
            return Ok(Box::new(super::file::InFile(self.filter.clone())));
        }
        #[cfg(feature = "network")]
        return Ok(Box::new(super::cluster::OnCluster::new(&text, self.patience)?));
        #[cfg(not(feature = "network"))]
        bail!(crate::NO_NETWORK)
    }
}

/// Hands every key to `push`, and counts them.
pub(super) fn feed(mut keys: KeyReader, mut push: impl FnMut(&[u8]) -> Result<()>) -> Result<u64> {
    let mut rows = 0;
    while let Some(row) = keys.next_row()? {
        push(row.key).with_context(|| keys.position())?;
        rows += 1;
    }
    Ok(rows)
}

pub(super) fn shard_progress() -> impl FnMut(usize, usize) {
    let mut bar = None;
    move |done, shards| {
        bar.get_or_insert_with(|| Progress::items("shards", Some(shards as u64))).set(done as u64);
    }
}
