//! A filter on a Valkey or Redis cluster.

use std::env::{self, VarError};
use std::time::Duration;

use anyhow::{Result, bail};
use skipstone_cluster::{Address, ClusterBuilder, ClusterFilter, Keys};
use skipstone_filter::Kind;
use skipstone_sharded::{Keep, Report, Spec, Spool};

use super::place::{Lookup, OpenKeys, PASSWORD_VARIABLE, Place, feed, shard_progress};
use crate::format::KeyFormat;
use crate::key_type::KeyType;
use crate::keyfile::KeyReader;
use crate::progress::Progress;
use crate::strings::Strings;

/// How much of the keys goes to a cluster at once.
const BATCH_BYTES: usize = 256 << 10;
/// How often an `add` starts again because the filter was built again under it.
const MOST_PASSES: usize = 8;

pub(super) struct OnCluster(Address);

impl OnCluster {
    pub fn new(address: &str, patience_seconds: Option<u64>) -> Result<Self> {
        let mut address: Address = address.parse()?;
        match env::var(PASSWORD_VARIABLE) {
            Ok(password) if !password.is_empty() => address = address.with_password(&password),
            // The error's own message would quote it.
            Err(VarError::NotUnicode(_)) => bail!("{PASSWORD_VARIABLE} is not UTF-8"),
            _ => (),
        }
        if let Some(seconds) = patience_seconds {
            address = address.with_patience(Duration::from_secs(seconds));
        }
        Ok(Self(address))
    }
}

impl Place for OnCluster {
    fn open(&self) -> Result<(Lookup, Option<KeyFormat>)> {
        let mut filter = ClusterFilter::open(&self.0)?;
        let format = format_of(&filter);
        let lookup = move |keys: &[&[u8]]| {
            let answers = filter.contains_many(keys)?;
            ensure_same_keys(format, &filter).map(|()| answers)
        };
        Ok((Box::new(lookup), format))
    }

    fn inspect(&self) -> Result<(Report, Option<KeyFormat>)> {
        let mut filter = ClusterFilter::open(&self.0)?;
        Ok((filter.report()?, format_of(&filter)))
    }

    /// A report would wait for any shard that is out of reach.
    fn format(&self) -> Result<Option<KeyFormat>> {
        Ok(format_of(&ClusterFilter::open(&self.0)?))
    }

    fn build(&self, spec: Spec, keys: KeyReader) -> Result<(u64, Report)> {
        let format = KeyFormat::from_metadata(&spec.metadata).unwrap_or_default();
        let written = if format.keys == KeyType::Hex { Keys::Hex } else { Keys::Text };
        let mut builder = ClusterBuilder::new(&self.0, spec)?.with_keys(written);
        let rows = feed(keys, |key| Ok(builder.push(key)?))?;
        Ok((rows, builder.commit(shard_progress())?))
    }

    fn add(&self, open_keys: OpenKeys) -> Result<Option<(u64, Report)>> {
        let mut filter = ClusterFilter::open(&self.0)?;
        let before = filter.report()?;
        if before.kind == Kind::Ribbon {
            bail!(skipstone_sharded::Error::takes_no_items(self.0.name()));
        }
        let mut format = format_of(&filter);
        let keys = open_keys(format)?;
        let found = keys.format();
        let mut spool = Spool::new(before.route, Keep::Items, std::env::temp_dir())?;
        let rows = feed(keys, |key| Ok(spool.push(key)?))?;
        if rows == 0 {
            return Ok(None);
        }
        if let Some(found) = KeyFormat::from_metadata(filter.metadata()).and(found)
            && Some(found) != format
            && before.is_whole()
            && before.total(|shard| shard.items) == 0
        {
            filter.set_metadata(found.to_metadata())?;
            format = Some(found);
        }

        for _ in 0..MOST_PASSES {
            let generation = filter.generation().to_owned();
            ensure_same_keys(format, &filter)?;
            add_all(&mut filter, &mut spool, format)?;
            let report = filter.report()?;
            // A build that came between two batches has discarded the earlier ones.
            if filter.generation() == generation {
                return Ok(Some((rows, report)));
            }
        }
        bail!(skipstone_cluster::Error::Superseded(self.0.name().to_owned()))
    }

    fn remove(&self) -> Result<()> {
        Ok(ClusterFilter::remove(&self.0)?)
    }
}

fn add_all(filter: &mut ClusterFilter, spool: &mut Spool, format: Option<KeyFormat>) -> Result<()> {
    let rows = spool.items();
    let (progress, mut sent) = (Progress::items("adding", Some(rows)), 0);
    let mut batch = Strings::default();
    spool.visit(0, 1, |key| {
        batch.push(key);
        sent += 1;
        if batch.total_bytes() >= BATCH_BYTES || sent == rows {
            filter.insert_many(&batch.iter().collect::<Vec<_>>())?;
            ensure_same_keys(format, filter)?;
            batch.clear();
            progress.set(sent);
        }
        Ok(())
    })
}

/// A filter that the library built has no format of ours, but its layout may still say hex.
fn format_of(filter: &ClusterFilter) -> Option<KeyFormat> {
    let hex = KeyFormat { keys: KeyType::Hex, ..KeyFormat::default() };
    KeyFormat::from_metadata(filter.metadata()).or((filter.keys() == Keys::Hex).then_some(hex))
}

/// A filter on a cluster can be rebuilt under a running command, and keys that are being read in
/// the old way could then never match.
fn ensure_same_keys(before: Option<KeyFormat>, filter: &ClusterFilter) -> Result<()> {
    let gist = |format: KeyFormat| (format.keys, format.key_length);
    if gist(before.unwrap_or_default()) != gist(format_of(filter).unwrap_or_default()) {
        bail!("the filter was built again with another kind of key while this command ran");
    }
    Ok(())
}
