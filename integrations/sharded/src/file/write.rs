//! Building a filter file, and adding to one. Either happens whole or not at all.
//!
//! Writers of one file take turns under a lock, so that none undoes another's work.

use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use skipstone_filter::Kind;

use super::format::{Header, Reader, Writer};
use super::lock::Lock;
use super::open_marked;
use super::shard::Shard;
use crate::error::at;
use crate::{Error, Keep, Report, Spec, Spool};

/// Builds a filter file from any number of items. Dropped without a commit, it changes nothing.
pub struct FileBuilder {
    destination: Destination,
    spec: Spec,
    spool: Spool,
}

impl FileBuilder {
    /// Starts a filter that will replace any other at `path`. Fails if something else is there.
    pub fn new(path: impl AsRef<Path>, spec: Spec) -> Result<Self, Error> {
        spec.validate()?;
        let destination = Destination::new(path.as_ref(), spec.scratch_dir.clone())?;
        destination.check_is_replaceable()?;
        let spool = Spool::new(spec.route, Keep::Hashes, destination.scratch_dir.clone())?;
        Ok(Self { destination, spec, spool })
    }

    /// Adds an item. Items may repeat and come in any order.
    pub fn push(&mut self, item: impl AsRef<[u8]>) -> Result<(), Error> {
        self.spool.push(item.as_ref())
    }

    /// Writes the file durably, telling `progress` how many of how many shards are done.
    pub fn commit(mut self, progress: impl FnMut(usize, usize)) -> Result<Report, Error> {
        let Spec { kind, route, rate, .. } = self.spec;
        let shards = self.spec.shard_count(self.spool.items(), 1)?;
        let header = Header { kind, route, rate, shards, metadata: self.spec.metadata.clone() };
        let _lock = Lock::take(&self.destination.path).map_err(at(&self.destination.path))?;
        self.destination.check_is_replaceable()?;
        let build = |index| Shard::build(&self.spec, &mut self.spool, index, shards);
        self.destination.write(&header, build, progress)
    }
}

/// Adds items to a Bloom filter file. Dropped without a commit, it changes nothing.
pub struct FileAdder {
    destination: Destination,
    header: Header,
    /// The old file, at its first shard.
    old: Reader,
    spool: Spool,
    _lock: Lock,
}

impl FileAdder {
    /// Opens the filter, once any other writer has finished. See [`Spec::scratch_dir`].
    pub fn new(path: impl AsRef<Path>, scratch_dir: Option<PathBuf>) -> Result<Self, Error> {
        let path = path.as_ref();
        let _lock = lock(path)?;
        let (old, header) = Reader::open(path)?;
        if header.kind == Kind::Ribbon {
            return Err(Error::takes_no_items(path.display()));
        }
        let destination = Destination::new(path, scratch_dir)?;
        let spool = Spool::new(header.route, Keep::Hashes, destination.scratch_dir.clone())?;
        Ok(Self { destination, header, old, spool, _lock })
    }

    /// The filter's [`Spec::metadata`].
    pub fn metadata(&self) -> &[u8] {
        &self.header.metadata
    }

    /// Has the commit replace the metadata too.
    pub fn set_metadata(&mut self, metadata: Vec<u8>) -> Result<(), Error> {
        let spec = Spec { metadata, ..Spec::default() };
        spec.validate()?;
        self.header.metadata = spec.metadata;
        Ok(())
    }

    /// Adds an item.
    pub fn push(&mut self, item: impl AsRef<[u8]>) -> Result<(), Error> {
        self.spool.push(item.as_ref())
    }

    /// Writes the whole file again, as [`FileBuilder::commit`] does, a shard at a time.
    pub fn commit(mut self, progress: impl FnMut(usize, usize)) -> Result<Report, Error> {
        let (header, spool, mut old) = (&self.header, &mut self.spool, self.old);
        let extend = move |index: usize| {
            let mut shard = old.shard(header.kind)?;
            if index + 1 == header.shards {
                old.finish()?;
            }
            shard.add(spool.distinct_hashes(index, header.shards)?, header.rate)?;
            Ok(shard)
        };
        self.destination.write(header, extend, progress)
    }
}

/// Where a filter file goes.
struct Destination {
    path: PathBuf,
    scratch_dir: PathBuf,
}

impl Destination {
    fn new(path: &Path, scratch_dir: Option<PathBuf>) -> Result<Self, Error> {
        let path = past_links(path)?;
        let scratch_dir = scratch_dir.unwrap_or_else(|| folder_of(&path).to_owned());
        Ok(Self { path, scratch_dir })
    }

    /// No file, or an empty one such as `mktemp` makes, is free to be taken.
    fn check_is_replaceable(&self) -> Result<(), Error> {
        match self.path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Ok(found) if found.is_file() && found.len() == 0 => Ok(()),
            _ => open_marked(&self.path).map(drop),
        }
    }

    fn write(
        &self,
        header: &Header,
        mut shard: impl FnMut(usize) -> Result<Shard, Error>,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Report, Error> {
        let failed = at(&self.path);
        // Opened by us, it gets an ordinary file's permissions and not a temporary one's.
        let mut draft = tempfile::Builder::new()
            .prefix(".skipstone-")
            .make_in(&self.scratch_dir, |path| File::create_new(path))
            .map_err(at(&self.scratch_dir))?;
        if let Ok(old) = self.path.metadata() {
            fs::set_permissions(draft.path(), old.permissions()).map_err(failed)?;
        }
        let mut writer = Writer::new(BufWriter::new(draft.as_file()), header).map_err(failed)?;
        let mut reports = Vec::new();
        for index in 0..header.shards {
            progress(index, header.shards);
            let shard = shard(index)?;
            writer.shard(&shard).map_err(failed)?;
            reports.push(shard.report());
        }
        writer.finish().and_then(|()| skipstone_os::sync_all(draft.as_file())).map_err(failed)?;
        // This closes the old file, which Windows may refuse to replace while it is open.
        drop(shard);
        skipstone_os::rename(draft.path(), &self.path).map_err(failed)?;
        draft.disable_cleanup(true);
        skipstone_os::sync_dir(folder_of(&self.path)).map_err(failed)?;
        Ok(header.report(reports))
    }
}

/// Waits for the writers' lock on a file that must be a filter.
pub(super) fn lock(path: &Path) -> Result<Lock, Error> {
    open_marked(path)?;
    Lock::take(&past_links(path)?).map_err(at(path))
}

/// A link stays a link, and what it names is locked and replaced.
fn past_links(path: &Path) -> Result<PathBuf, Error> {
    if path.is_symlink() { path.canonicalize().map_err(at(path)) } else { Ok(path.into()) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
