//! The manifest: the one file that says what the store holds.
//!
//! It takes about 20 bytes a table, so each edit writes it whole and renames it into place. It is
//! never torn and never needs compacting, and any change to its bytes is damage.

use std::path::Path;
use std::time::Duration;

use skipstone_filter::{Kind, Target};
use skipstone_shard::Routing;
use skipstone_sstable::MAX_SEQ;
use skipstone_sstable::codec::{self, Decoder, put_bytes, put_varint};

use crate::directory::{self, Directory, FileId, MANIFEST};
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::options::{FilterPolicy, KeyspaceConfig};
use crate::range_deletes::RangeDelete;

const MAGIC: &[u8; 8] = b"SKIPMAN\n";

/// The stored form of a [`Catalog`](super::Catalog).
#[derive(Default)]
pub(crate) struct Manifest {
    pub flushed_seq: u64,
    pub durable_seq: u64,
    pub next_file_number: u64,
    pub next_keyspace_id: u32,
    /// The store's clock never shows an earlier time than this.
    pub time_ms: u64,
    pub logs: Vec<FileId>,
    pub keyspaces: Vec<KeyspaceEntry>,
}

pub(crate) struct KeyspaceEntry {
    pub id: u32,
    pub name: String,
    pub config: KeyspaceConfig,
    pub routing: Routing,
    /// Each partition's runs, oldest first, and each run's tables.
    pub partitions: Vec<Vec<Vec<TableEntry>>>,
    pub range_deletes: Vec<RangeDelete>,
}

pub(crate) struct TableEntry {
    pub file: FileId,
    pub base_seq: u64,
    pub swept_seq: u64,
}

impl Manifest {
    /// The directory's manifest, or `None` if the directory holds no store.
    pub fn read(directory: &Directory) -> Result<Option<Self>> {
        let path = directory.path.join(MANIFEST);
        let read = || match directory.read(&path) {
            Err(error) if error.io_kind() == Some(std::io::ErrorKind::NotFound) => Ok(None),
            read => directory::unframe(&path, MAGIC, &read?, Self::decode).map(Some),
        };
        match read()? {
            // It is read again, since another process may have just made the store.
            None if !directory.numbered_files()?.is_empty() => read()?.map(Some).ok_or_else(|| {
                Error::damaged(&path, 0, "it is missing, but there are tables or logs")
            }),
            found => Ok(found),
        }
    }

    /// As [`Manifest::read`], where there must be a store.
    pub fn read_existing(directory: &Directory) -> Result<Self> {
        Self::read(directory)?.ok_or_else(|| {
            Error::NotFound(format!("there is no store at {}", directory.path.display()))
        })
    }

    /// The error for a manifest that cannot be the one that `file` was written under.
    pub fn outdated_by(directory: &Directory, file: &Path) -> Error {
        let what = format!("it is older than {}, or another store's", file.display());
        Error::damaged(&directory.path.join(MANIFEST), 0, what)
    }

    pub fn write(&self, directory: &Directory) -> Result<()> {
        directory.replace(MANIFEST, &directory::frame(MAGIC, &self.encode()))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for number in [
            self.flushed_seq,
            self.durable_seq,
            self.next_file_number,
            self.next_keyspace_id.into(),
            self.time_ms,
        ] {
            put_varint(&mut out, number);
        }
        put_list(&mut out, &self.logs, put_file);
        put_list(&mut out, &self.keyspaces, |out, keyspace| keyspace.encode(out));
        out
    }

    fn decode(input: &mut Decoder) -> Option<Self> {
        let manifest = Self {
            flushed_seq: get_seq(input)?,
            durable_seq: get_seq(input)?,
            next_file_number: get_seq(input)?,
            next_keyspace_id: input.varint()?.try_into().ok()?,
            time_ms: input.varint()?,
            logs: input.list(get_file)?,
            keyspaces: input.list(KeyspaceEntry::decode)?,
        };
        (manifest.is_consistent() && input.rest().is_empty()).then_some(manifest)
    }

    /// Whether it keeps the rules that the rest of the store relies on.
    fn is_consistent(&self) -> bool {
        let ids = self.keyspaces.iter().map(|keyspace| keyspace.id).chain([self.next_keyspace_id]);
        let tables = self.keyspaces.iter().flat_map(|each| each.partitions.iter().flatten());
        let files = tables.flatten().map(|table| &table.file).chain(&self.logs);
        let mut numbers: Vec<u64> = files.map(|file| file.number).collect();
        numbers.sort_unstable();
        numbers.push(self.next_file_number);
        ids.is_sorted_by(|a, b| a < b)
            && numbers.is_sorted_by(|a, b| a < b)
            && self.logs.is_sorted_by_key(|log| log.number)
            && self.keyspaces.iter().all(|each| each.range_deletes.is_sorted_by_key(|it| it.seq))
    }
}

impl KeyspaceEntry {
    fn encode(&self, out: &mut Vec<u8>) {
        put_varint(out, self.id.into());
        put_bytes(out, self.name.as_bytes());
        put_config(out, &self.config);
        put_bytes(out, &self.routing.to_bytes());
        put_list(out, &self.partitions, |out, runs| {
            put_list(out, runs, |out, tables| {
                put_list(out, tables, |out, table| {
                    put_file(out, &table.file);
                    put_varint(out, table.base_seq);
                    put_varint(out, table.swept_seq);
                });
            });
        });
        put_list(out, &self.range_deletes, |out, delete| {
            delete.range.encode(out);
            put_varint(out, delete.seq);
        });
    }

    fn decode(input: &mut Decoder) -> Option<Self> {
        let table = |input: &mut Decoder| {
            Some(TableEntry {
                file: get_file(input)?,
                base_seq: get_seq(input)?,
                swept_seq: get_seq(input)?,
            })
        };
        let run = |input: &mut Decoder| input.list(table).filter(|tables| !tables.is_empty());
        let delete = |input: &mut Decoder| {
            Some(RangeDelete { range: KeyRange::decode(input)?, seq: get_seq(input)? })
        };
        let entry = Self {
            id: input.varint()?.try_into().ok()?,
            name: str::from_utf8(input.bytes()?).ok()?.into(),
            config: get_config(input)?,
            routing: Routing::from_bytes(input.bytes()?).ok()?,
            partitions: input.list(|input| input.list(run))?,
            range_deletes: input.list(delete)?,
        };
        (entry.partitions.len() == entry.routing.partitions()).then_some(entry)
    }
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    put_varint(out, items.len() as u64);
    items.iter().for_each(|item| put(out, item));
}

fn get_seq(input: &mut Decoder) -> Option<u64> {
    input.varint().filter(|&seq| seq <= MAX_SEQ / 2)
}

fn put_file(out: &mut Vec<u8>, file: &FileId) {
    put_varint(out, file.number);
    out.extend(file.id.to_le_bytes());
}

fn get_file(input: &mut Decoder) -> Option<FileId> {
    Some(FileId { number: input.varint()?, id: input.u64()? })
}

fn put_optional(out: &mut Vec<u8>, number: Option<u64>) {
    put_list(out, number.as_slice(), |out, &number| put_varint(out, number));
}

fn get_optional(input: &mut Decoder) -> Option<Option<u64>> {
    input
        .list(Decoder::varint)
        .filter(|numbers| numbers.len() <= 1)
        .map(|numbers| numbers.first().copied())
}

fn put_config(out: &mut Vec<u8>, config: &KeyspaceConfig) {
    let filters = config.filter.fixed_filters();
    out.push(filters.is_some().into());
    put_list(out, &filters.unwrap_or_default(), |out, &(kind, target)| {
        let (unit, amount) = match target {
            Target::Rate(rate) => (0, rate),
            Target::BitsPerKey(bits) => (1, bits),
            _ => unreachable!("a policy is validated before it is stored"),
        };
        out.extend([u8::from(kind == Kind::Ribbon), unit]);
        out.extend(amount.to_le_bytes());
    });
    codec::put_prefix_rule(out, config.prefix_filter);
    codec::put_compression(out, config.compression);
    put_optional(out, config.key_length.map(|length| length as u64));
    put_optional(out, config.default_ttl.map(crate::clock::millis));
    put_bytes(out, &config.metadata);
}

fn get_config(input: &mut Decoder) -> Option<KeyspaceConfig> {
    let filter = |input: &mut Decoder| {
        let (kind, unit, amount) = (input.u8()?, input.u8()?, f64::from_bits(input.u64()?));
        let target = *[Target::Rate(amount), Target::BitsPerKey(amount)].get(usize::from(unit))?;
        target.validate().is_ok().then_some((kind, target))
    };
    let filter = match (input.u8()?, &input.list(filter)?[..]) {
        (0, []) => FilterPolicy::Auto,
        (1, []) => FilterPolicy::None,
        (1, &[(0, bloom)]) => FilterPolicy::Bloom(bloom),
        (1, &[(1, ribbon)]) => FilterPolicy::Ribbon(ribbon),
        (1, &[(0, bloom), (1, ribbon)]) => FilterPolicy::BloomAndRibbon(bloom, ribbon),
        _ => return None,
    };
    Some(KeyspaceConfig {
        filter,
        prefix_filter: codec::get_prefix_rule(input)?,
        compression: codec::get_compression(input)?,
        key_length: get_optional(input)?.map(|length| length as usize),
        default_ttl: get_optional(input)?.map(Duration::from_millis),
        metadata: input.bytes()?.to_vec(),
    })
}
