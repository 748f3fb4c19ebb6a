//! The bytes of a filter file, as `docs/scaling-out.md` lays them out.
//!
//! A header, then each shard's lengths and filters, then a CRC-32 of all that. Every part is padded
//! with zeros to a multiple of 64 bytes, so that a mapped filter starts on a cache line.

use std::io::{self, Read, Write};
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use skipstone_filter::{Filter, Kind, ScalableBloom, Target};

use super::shard::Shard;
use crate::{Error, MAX_SHARDS, Report, Route, ShardReport};

const MAGIC: &[u8] = b"SKIPFLTR";
const VERSION: u32 = 1;
const PART_BYTES: usize = 64;

/// A kind or route is stored as its place here.
const KINDS: [Kind; 2] = [Kind::Bloom, Kind::Ribbon];
const ROUTES: [Route; 3] = [Route::Hash, Route::Prefix, Route::HexPrefix];

#[derive(Clone, Debug)]
pub(super) struct Header {
    pub kind: Kind,
    pub route: Route,
    pub rate: f64,
    pub shards: usize,
    pub metadata: Vec<u8>,
}

impl Header {
    pub fn report(&self, shards: Vec<ShardReport>) -> Report {
        let Self { kind, route, rate, .. } = *self;
        Report { kind, route, target_rate: rate, shards, nodes: Vec::new() }
    }
}

pub(super) fn has_magic(file: impl Read) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(start == MAGIC)
}

/// Writes a file from first byte to last.
pub(super) struct Writer<W> {
    out: W,
    checksum: crc32fast::Hasher,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut fields = MAGIC.to_vec();
        fields.put_u32_le(VERSION);
        fields.put_u32_le(header.shards as u32);
        fields.put_f64_le(header.rate);
        fields.put_u8(KINDS.iter().take_while(|&&kind| kind != header.kind).count() as u8);
        fields.put_u8(ROUTES.iter().take_while(|&&route| route != header.route).count() as u8);
        fields.put_u16_le(header.metadata.len() as u16);
        let mut writer = Self { out, checksum: crc32fast::Hasher::new() };
        writer.part(&fields)?;
        writer.part(&header.metadata)?;
        Ok(writer)
    }

    pub fn shard(&mut self, shard: &Shard) -> io::Result<()> {
        let base = shard.base.to_bytes();
        let overflow = shard.overflow.as_ref().map(ScalableBloom::to_bytes).unwrap_or_default();
        let fields = [shard.capacity, base.len() as u64, overflow.len() as u64];
        self.part(fields.map(u64::to_le_bytes).as_flattened())?;
        self.part(&base)?;
        self.part(&overflow)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(&self.checksum.finalize().to_le_bytes())?;
        self.out.flush()
    }

    fn part(&mut self, bytes: &[u8]) -> io::Result<()> {
        let padding = &[0; PART_BYTES][..bytes.len().wrapping_neg() % PART_BYTES];
        [bytes, padding].into_iter().try_for_each(|bytes| {
            self.checksum.update(bytes);
            self.out.write_all(bytes)
        })
    }
}

/// Checks all of a file that has the magic number. The shards go on using `bytes`.
pub(super) fn read(path: &Path, bytes: Bytes) -> Result<(Header, Vec<Shard>), Error> {
    let mut reader = Reader { path, bytes, part: 0, next: 0, checksum: crc32fast::Hasher::new() };
    let header = reader.header()?;
    let shards = (0..header.shards).map(|_| reader.shard(header.kind)).collect::<Result<_, _>>()?;
    reader.part = reader.next;
    if reader.bytes[reader.next..] != reader.checksum.clone().finalize().to_le_bytes() {
        return Err(reader.damaged("the file's checksum does not match"));
    }
    Ok((header, shards))
}

/// Sums each part just before the part's own check, so that the file is read from disk once.
struct Reader<'a> {
    path: &'a Path,
    bytes: Bytes,
    /// The offsets of the part in hand and of the next.
    part: usize,
    next: usize,
    checksum: crc32fast::Hasher,
}

impl Reader<'_> {
    fn header(&mut self) -> Result<Header, Error> {
        let mut fields = self.part(PART_BYTES as u64)?.slice(MAGIC.len()..);
        let version = fields.get_u32_le();
        if version > VERSION {
            let feature = format!("it has format version {version}, and this one reads {VERSION}");
            return Err(Error::Unsupported { path: self.path.to_owned(), feature });
        }
        let (shards, rate) = (fields.get_u32_le() as usize, fields.get_f64_le());
        let is_sound = (1..=MAX_SHARDS).contains(&shards) && Target::Rate(rate).validate().is_ok();
        match (KINDS.get(usize::from(fields.get_u8())), ROUTES.get(usize::from(fields.get_u8()))) {
            (Some(&kind), Some(&route)) if is_sound => {
                let metadata = self.part(fields.get_u16_le().into())?.to_vec();
                Ok(Header { kind, route, rate, shards, metadata })
            }
            _ => Err(self.damaged("a field of the header is out of range")),
        }
    }

    fn shard(&mut self, kind: Kind) -> Result<Shard, Error> {
        let mut fields = self.part(PART_BYTES as u64)?;
        let [capacity, base_bytes, overflow_bytes] = [(); 3].map(|()| fields.get_u64_le());
        let base = self.filter(base_bytes, Filter::from_bytes)?;
        if base.kind() != kind {
            return Err(self.damaged("a shard is not of the kind that the header names"));
        }
        let overflow =
            (overflow_bytes > 0).then(|| self.filter(overflow_bytes, ScalableBloom::from_bytes));
        Ok(Shard { capacity, base, overflow: overflow.transpose()? })
    }

    fn filter<F>(
        &mut self,
        length: u64,
        parse: fn(Bytes) -> Result<F, skipstone_filter::Error>,
    ) -> Result<F, Error> {
        parse(self.part(length)?).map_err(|error| match error {
            skipstone_filter::Error::Unsupported(feature) => {
                Error::Unsupported { path: self.path.to_owned(), feature }
            }
            error => self.damaged(error),
        })
    }

    fn part(&mut self, length: u64) -> Result<Bytes, Error> {
        self.part = self.next;
        let padded = length.checked_next_multiple_of(PART_BYTES as u64);
        let padded = padded.filter(|&padded| padded <= (self.bytes.len() - self.part) as u64);
        self.next += padded.ok_or_else(|| self.damaged("the file ends too soon"))? as usize;
        self.checksum.update(&self.bytes[self.part..self.next]);
        Ok(self.bytes.slice(self.part..self.part + length as usize))
    }

    fn damaged(&self, fault: impl ToString) -> Error {
        Error::Damaged { path: self.path.to_owned(), offset: self.part, fault: fault.to_string() }
    }
}
