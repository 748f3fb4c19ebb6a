//! The `FILTER` argument, and the calls that are the same for a file and for a cluster.

use std::env::{self, VarError};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use skipstone_cluster::{Address, ClusterFilter, Keys};
use skipstone_sharded::{FilterFile, Report};

use crate::format::{Encoding, KeyFormat};

const PASSWORD_VARIABLE: &str = "SKIPSTONE_PASSWORD";

#[derive(clap::Args)]
pub(crate) struct PlaceArgs {
    /// A file, or redis[s]://[USER@]HOST:PORT/NAME with any password in SKIPSTONE_PASSWORD
    filter: PathBuf,
    /// How long to keep trying a cluster's shard that is out of reach [default: 30]
    #[arg(long, value_name = "SECONDS")]
    patience: Option<u64>,
}

pub(super) enum Place {
    File(PathBuf),
    Cluster(Box<Address>),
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
    if arguments.iter().any(holds_password) {
        bail!(
            "bad address: it must not hold a password, which others could then read; set {PASSWORD_VARIABLE} to give one"
        );
    }
    Ok(())
}

impl PlaceArgs {
    pub(super) fn resolve(&self) -> Result<Place> {
        let text = self.filter.to_string_lossy();
        if !text.contains("://") {
            return Ok(Place::File(self.filter.clone()));
        }
        let mut address: Address = text.parse()?;
        match env::var(PASSWORD_VARIABLE) {
            Ok(password) if !password.is_empty() => address = address.with_password(&password),
            // The error's own message would quote it.
            Err(VarError::NotUnicode(_)) => bail!("{PASSWORD_VARIABLE} is not UTF-8"),
            _ => (),
        }
        if let Some(seconds) = self.patience {
            address = address.with_patience(Duration::from_secs(seconds));
        }
        Ok(Place::Cluster(address.into()))
    }
}

impl Place {
    pub fn open(&self) -> Result<Opened> {
        Ok(match self {
            Self::File(path) => Opened::File(FilterFile::open(path)?),
            Self::Cluster(address) => Opened::Cluster(ClusterFilter::open(address)?.into()),
        })
    }

    pub fn remove(&self) -> Result<()> {
        match self {
            Self::File(path) => Ok(FilterFile::remove(path)?),
            Self::Cluster(address) => Ok(ClusterFilter::remove(address)?),
        }
    }
}

pub(super) enum Opened {
    File(FilterFile),
    Cluster(Box<ClusterFilter>),
}

impl Opened {
    /// How its keys are written, if its builder said.
    pub fn format(&self) -> Option<KeyFormat> {
        match self {
            Self::File(filter) => KeyFormat::from_metadata(filter.metadata()),
            Self::Cluster(filter) => format_of(filter),
        }
    }

    pub fn contains_many(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>> {
        let before = self.format();
        let answers = match self {
            Self::File(filter) => filter.contains_many(keys)?,
            Self::Cluster(filter) => filter.contains_many(keys)?,
        };
        ensure_same_keys(before, self.format())?;
        Ok(answers)
    }

    pub fn report(&mut self) -> Result<Report> {
        Ok(match self {
            Self::File(filter) => filter.report(),
            Self::Cluster(filter) => filter.report()?,
        })
    }
}

/// A filter that the library built has no format of ours, but its layout may still say hex.
pub(super) fn format_of(filter: &ClusterFilter) -> Option<KeyFormat> {
    let hex = KeyFormat { keys: Encoding::Hex, ..KeyFormat::default() };
    KeyFormat::from_metadata(filter.metadata()).or((filter.keys() == Keys::Hex).then_some(hex))
}

/// A filter on a cluster can be rebuilt under a running command, and keys that are being read in
/// the old way could then never match.
pub(super) fn ensure_same_keys(before: Option<KeyFormat>, after: Option<KeyFormat>) -> Result<()> {
    let gist = |format: KeyFormat| (format.keys, format.key_length);
    if gist(before.unwrap_or_default()) != gist(after.unwrap_or_default()) {
        bail!("the filter was built again with another kind of key while this command ran");
    }
    Ok(())
}
