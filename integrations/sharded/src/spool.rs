//! Holds a build's items until all have come, and then hands them back a shard at a time.
//!
//! The number of shards is not known until the end, so items are binned by the top bits of their
//! position. A full bin goes to one temporary file as a chunk. A shard is a range of positions, and
//! so reads only the chunks of a few bins. A record is a position, a length and that many bytes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use bytes::{Buf, BufMut};
use skipstone_filter::hash;

use crate::error::at;
use crate::{Error, Route, shard_at};

const BINS: usize = 1024;
const CHUNK_BYTES: usize = 32 << 10;
const RECORD_HEADER_BYTES: usize = 6;
/// A shard's hashes are rid of repeats on reaching this many, so that repeats cost no memory.
const HASHES_BEFORE_DEDUP: usize = 1 << 23;

/// What a [`Spool`] keeps of each item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Its hash, which is enough to build a filter here.
    Hashes,
    /// The item itself, of up to 65,535 bytes, for a server to hash.
    Items,
}

/// Any number of items, in 32 MiB of memory and a temporary file that has no name to leave behind.
pub struct Spool {
    route: Route,
    keep: Keep,
    folder: PathBuf,
    file: File,
    file_bytes: u64,
    bins: Vec<Bin>,
    items: u64,
}

#[derive(Clone, Default)]
struct Bin {
    chunks: Vec<Range<u64>>,
    pending: Vec<u8>,
}

impl Spool {
    /// An empty spool, with its file in `folder`.
    pub fn new(route: Route, keep: Keep, folder: PathBuf) -> Result<Self, Error> {
        let file = tempfile::tempfile_in(&folder).map_err(at(&folder))?;
        let bins = vec![Bin::default(); BINS];
        Ok(Self { route, keep, folder, file, file_bytes: 0, bins, items: 0 })
    }

    /// Adds an item.
    pub fn push(&mut self, item: &[u8]) -> Result<(), Error> {
        let position = self.route.position(item)?;
        let kept = if self.keep == Keep::Items { item } else { &hash(item).to_le_bytes() };
        let length = u16::try_from(kept.len()).map_err(|_| {
            Error::Invalid(format!("a key has {} bytes, and the limit is 65535", kept.len()))
        })?;
        let bin = &mut self.bins[shard_at(position, BINS)];
        if bin.pending.len() + RECORD_HEADER_BYTES + kept.len() > CHUNK_BYTES {
            self.file
                .seek(SeekFrom::Start(self.file_bytes))
                .and_then(|_| self.file.write_all(&bin.pending))
                .map_err(at(&self.folder))?;
            let start = self.file_bytes;
            self.file_bytes += bin.pending.len() as u64;
            bin.chunks.push(start..self.file_bytes);
            bin.pending.clear();
        }
        bin.pending.extend_from_slice(&position.to_le_bytes());
        bin.pending.put_u16_le(length);
        bin.pending.extend_from_slice(kept);
        self.items += 1;
        Ok(())
    }

    /// How many items have been pushed, repeats included.
    pub fn items(&self) -> u64 {
        self.items
    }

    /// Shows `visit` what was kept of each item of one shard of `shards`.
    pub fn visit<E: From<Error>>(
        &mut self,
        shard: usize,
        shards: usize,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut visit_records = |mut records: &[u8]| {
            while !records.is_empty() {
                let (position, length) = (records.get_u32_le(), records.get_u16_le());
                let (kept, rest) = records.split_at(length.into());
                if shard_at(position, shards) == shard {
                    visit(kept)?;
                }
                records = rest;
            }
            Ok::<_, E>(())
        };
        let mut records = Vec::new();
        for bin in &self.bins[shard * BINS / shards..((shard + 1) * BINS).div_ceil(shards)] {
            for chunk in &bin.chunks {
                read_chunk(&mut self.file, chunk, &mut records).map_err(at(&self.folder))?;
                visit_records(&records)?;
            }
            visit_records(&bin.pending)?;
        }
        Ok(())
    }

    /// The hashes of one shard's items. Some may repeat.
    pub fn hashes(&mut self, shard: usize, shards: usize) -> Result<Vec<u64>, Error> {
        let (keep, mut hashes, mut limit) = (self.keep, Vec::new(), HASHES_BEFORE_DEDUP);
        self.visit(shard, shards, |mut kept| {
            if hashes.len() == limit {
                dedup(&mut hashes);
                limit = limit.max(2 * hashes.len());
            }
            hashes.push(if keep == Keep::Items { hash(kept) } else { kept.get_u64_le() });
            Ok::<_, Error>(())
        })?;
        Ok(hashes)
    }

    /// [`hashes`](Self::hashes) without repeats.
    pub fn distinct_hashes(&mut self, shard: usize, shards: usize) -> Result<Vec<u64>, Error> {
        let mut hashes = self.hashes(shard, shards)?;
        dedup(&mut hashes);
        Ok(hashes)
    }
}

fn read_chunk(file: &mut File, chunk: &Range<u64>, into: &mut Vec<u8>) -> io::Result<()> {
    into.resize((chunk.end - chunk.start) as usize, 0);
    file.seek(SeekFrom::Start(chunk.start))?;
    file.read_exact(into)
}

fn dedup(hashes: &mut Vec<u64>) {
    hashes.sort_unstable();
    hashes.dedup();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_comes_back_once_from_its_own_shard() {
        let mut spool = Spool::new(Route::Prefix, Keep::Items, std::env::temp_dir()).unwrap();
        // Long items, so that bins spill, at positions that include both ends.
        let positions: Vec<_> = (0..=u32::MAX).step_by(0x10_0001).chain([u32::MAX]).collect();
        for position in &positions {
            spool.push(&position.to_be_bytes().repeat(2500)).unwrap();
        }
        assert!(spool.file_bytes > 0);
        for shards in [1, 3, 1000, 4096] {
            let mut seen = Vec::new();
            for shard in 0..shards {
                let visited = spool.visit(shard, shards, |item| {
                    seen.push(Route::Prefix.position(item)?);
                    assert_eq!(
                        (item.len(), shard_at(seen[seen.len() - 1], shards)),
                        (10_000, shard)
                    );
                    Ok::<_, Error>(())
                });
                visited.unwrap();
            }
            assert_eq!(seen, positions);
        }
    }
}
