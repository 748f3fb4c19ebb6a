//! A filter in a file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use skipstone_sharded::{FileAdder, FileBuilder, FilterFile, Report, Spec};

use super::place::{Lookup, OpenKeys, Place, feed, shard_progress};
use crate::cleanup::Provisional;
use crate::format::KeyFormat;
use crate::keyfile::KeyReader;

pub(super) struct InFile(pub PathBuf);

impl Place for InFile {
    fn open(&self) -> Result<(Lookup, Option<KeyFormat>)> {
        let filter = FilterFile::open(&self.0)?;
        let format = KeyFormat::from_metadata(filter.metadata());
        Ok((Box::new(move |keys| Ok(filter.contains_many(keys)?)), format))
    }

    fn inspect(&self) -> Result<(Report, Option<KeyFormat>)> {
        let (report, metadata) = FilterFile::inspect(&self.0)?;
        Ok((report, KeyFormat::from_metadata(&metadata)))
    }

    fn build(&self, spec: Spec, keys: KeyReader) -> Result<(u64, Report)> {
        let scratch = scratch_beside(&self.0)?;
        let spec = Spec { scratch_dir: Some(scratch.path().to_owned()), ..spec };
        let mut builder = FileBuilder::new(&self.0, spec)?;
        let rows = feed(keys, |key| Ok(builder.push(key)?))?;
        Ok((rows, builder.commit(shard_progress())?))
    }

    fn add(&self, open_keys: OpenKeys) -> Result<Option<(u64, Report)>> {
        let scratch = scratch_beside(&self.0)?;
        let mut adder = FileAdder::new(&self.0, Some(scratch.path().to_owned()))?;
        let remembered = KeyFormat::from_metadata(adder.metadata());
        let keys = open_keys(remembered)?;
        if let Some(found) = remembered.and(keys.format())
            && Some(found) != remembered
            && self.inspect()?.0.total(|shard| shard.items) == 0
        {
            adder.set_metadata(found.to_metadata())?;
        }
        let rows = feed(keys, |key| Ok(adder.push(key)?))?;
        if rows == 0 {
            return Ok(None);
        }
        Ok(Some((rows, adder.commit(shard_progress())?)))
    }

    fn remove(&self) -> Result<()> {
        Ok(FilterFile::remove(&self.0)?)
    }
}

/// A folder for the unfinished file, on the same file system, that Ctrl-C does not leave behind.
fn scratch_beside(path: &Path) -> Result<Provisional> {
    let path = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
    let folder = path.parent().unwrap_or(&path);
    if !folder.is_dir() {
        bail!("{}: there is no such folder", folder.display());
    }
    Provisional::if_new(&folder.join(format!(".skipstone-{:016x}", fastrand::u64(..))))
}
