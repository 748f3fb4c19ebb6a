//! The bytes of a filter file, as `docs/scaling-out.md` lays them out.
//!
//! A header, then each shard's lengths and filters, then a CRC-32 of all that. Every part is padded
//! with zeros to a multiple of 64 bytes.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use skipstone_filter::memory::Buffer;
use skipstone_filter::{Filter, Kind, ScalableBloom, Target};

use super::shard::Shard;
use crate::error::at;
use crate::{Error, MAX_SHARDS, Report, Route, ShardReport};

const MAGIC: &[u8] = b"SKIPFLTR";
const VERSION: u32 = 1;
const PART_BYTES: usize = 64;
const CUT_SHORT: &str = "the file ends too soon";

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

/// Reads a file from first byte to last, a shard at a time.
///
/// Each part is copied into memory of its own and checked there. So whatever another program does to
/// the file meanwhile, a reader gets one whole filter or an error.
pub(super) struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    file_bytes: u64,
    /// The offsets of the part in hand and of the next.
    part: usize,
    next: usize,
    checksum: crc32fast::Hasher,
}

impl Reader {
    /// Opens a filter file, and reads its header. Only [`finish`](Self::finish) vouches for that.
    pub fn open(path: &Path) -> Result<(Self, Header), Error> {
        let mut file = super::open_marked(path)?;
        let file_bytes = file.rewind().and_then(|()| file.metadata()).map_err(at(path))?.len();
        let (path, file, checksum) = (path.into(), BufReader::new(file), crc32fast::Hasher::new());
        let mut reader = Self { path, file, file_bytes, part: 0, next: 0, checksum };
        let header = reader.header()?;
        Ok((reader, header))
    }

    /// After the last shard, checks that all that was read is one whole file.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.part = self.next;
        let mut rest = Vec::new();
        self.file.by_ref().take(5).read_to_end(&mut rest).map_err(at(&self.path))?;
        if rest != self.checksum.clone().finalize().to_le_bytes() {
            return Err(self.damaged("the file's checksum does not match"));
        }
        Ok(())
    }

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

    pub fn shard(&mut self, kind: Kind) -> Result<Shard, Error> {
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
        let padded = padded.filter(|&padded| padded <= self.file_bytes - self.part as u64);
        let padded = padded.ok_or_else(|| self.damaged(CUT_SHORT))? as usize;
        let mut bytes = Buffer::try_zeroed(padded)?;
        self.file.read_exact(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged(CUT_SHORT),
            _ => at(&self.path)(error),
        })?;
        self.next += padded;
        self.checksum.update(&bytes);
        Ok(bytes.freeze().slice(..length as usize))
    }

    fn damaged(&self, fault: impl ToString) -> Error {
        Error::Damaged { path: self.path.to_owned(), offset: self.part, fault: fault.to_string() }
    }
}
