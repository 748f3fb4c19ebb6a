//! A sharded filter in one file, which is read into memory and checked whole.
//!
//! A reader keeps the filter that it opened, whatever then happens to the file. Writers make a new
//! file and rename it over the old, so a crash leaves the old one or the new.

mod format;
mod lock;
mod shard;
mod write;

use std::fs::File;
use std::path::Path;

use skipstone_filter::hash;

use self::format::{Header, Reader};
use self::shard::Shard;
pub use self::write::{FileAdder, FileBuilder};
use crate::error::at;
use crate::{Error, Report, shard_at};

/// How many items' cache misses overlap.
const PREFETCHED_AT_ONCE: usize = 64;

/// An open filter file. Clones share its memory.
#[derive(Clone, Debug)]
pub struct FilterFile {
    header: Header,
    shards: Vec<Shard>,
}

impl FilterFile {
    /// Reads the file into memory and checks every byte of it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (mut reader, header) = Reader::open(path.as_ref())?;
        let shards = (0..header.shards).map(|_| reader.shard(header.kind));
        let shards = shards.collect::<Result<_, _>>()?;
        reader.finish()?;
        Ok(Self { header, shards })
    }

    /// A file's [`report`](Self::report) and [`metadata`](Self::metadata). It checks every byte, as
    /// [`open`](Self::open) does, but holds only one shard in memory at a time.
    pub fn inspect(path: impl AsRef<Path>) -> Result<(Report, Vec<u8>), Error> {
        let (mut reader, header) = Reader::open(path.as_ref())?;
        let shards = (0..header.shards).map(|_| Ok(reader.shard(header.kind)?.report()));
        let report = header.report(shards.collect::<Result<_, Error>>()?);
        reader.finish()?;
        Ok((report, header.metadata))
    }

    /// Removes a filter file, even a damaged one, but no other kind of file.
    pub fn remove(path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let _lock = write::lock(path)?;
        skipstone_os::remove_file(path).map_err(at(path))
    }

    /// Whether `item` may be in the set. It fails only if the item has no [`Route`](crate::Route).
    pub fn contains(&self, item: impl AsRef<[u8]>) -> Result<bool, Error> {
        let (shard, hash) = self.locate(item.as_ref())?;
        Ok(shard.contains(hash))
    }

    /// [`contains`](Self::contains) for each item, in order, and faster than a loop.
    pub fn contains_many(&self, items: &[impl AsRef<[u8]>]) -> Result<Vec<bool>, Error> {
        let mut answers = Vec::with_capacity(items.len());
        let mut located = Vec::with_capacity(PREFETCHED_AT_ONCE);
        for group in items.chunks(PREFETCHED_AT_ONCE) {
            for item in group {
                let (shard, hash) = self.locate(item.as_ref())?;
                shard.base.prefetch_hash(hash);
                located.push((shard, hash));
            }
            answers.extend(located.drain(..).map(|(shard, hash)| shard.contains(hash)));
        }
        Ok(answers)
    }

    #[inline]
    fn locate(&self, item: &[u8]) -> Result<(&Shard, u64), Error> {
        let position = self.header.route.position(item)?;
        Ok((&self.shards[shard_at(position, self.shards.len())], hash(item)))
    }

    /// The [`Spec::metadata`](crate::Spec::metadata) that it was built with.
    pub fn metadata(&self) -> &[u8] {
        &self.header.metadata
    }

    /// The state of each shard.
    pub fn report(&self) -> Report {
        self.header.report(self.shards.iter().map(Shard::report).collect())
    }
}

/// Opens a file that starts with the magic number.
fn open_marked(path: &Path) -> Result<File, Error> {
    // This comes first because opening a named pipe would wait for ever.
    if path.metadata().map_err(at(path))?.is_file() {
        let file = File::open(path).map_err(at(path))?;
        if format::has_magic(&file).map_err(at(path))? {
            return Ok(file);
        }
    }
    Err(Error::NotAFilter(path.to_owned()))
}
