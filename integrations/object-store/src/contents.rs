//! The object `CONTENTS`, which says what the backup is. Replacing it is the switch to a new version.
//!
//! It holds the backup's small files whole, and names the object of each table. A table's object has a
//! random name and is never written again, so publishers cannot disturb each other or a reader.
//! `docs/object-storage.md` has the bytes.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use object_store::{GetOptions, ObjectMeta};
use skipstone::fs::frame::{frame, unframe};
use skipstone::{Error, Result};
use skipstone_sstable::codec::{Decoder, put_bytes, put_list, put_varint};

use crate::client::{Client, until_whole};

pub const CONTENTS: &str = "CONTENTS";
const MAGIC: &[u8; 8] = b"SKIPOBJ\n";

#[derive(Default)]
pub struct Contents {
    /// The manifest and the label, by file name.
    pub small_files: BTreeMap<String, Bytes>,
    /// By file name.
    pub tables: BTreeMap<String, Arc<TableObject>>,
    /// The objects that only earlier versions need, each with the server's time in seconds when it was
    /// replaced. `None` means by this version, whose time is not known until it has been written.
    pub replaced: BTreeMap<String, Option<u64>>,
}

#[derive(Clone)]
pub struct TableObject {
    pub name: Arc<str>,
    pub size: u64,
    /// The few bytes that opening the table reads, each with its offset. So that makes no request.
    pub excerpts: Vec<(u64, Vec<u8>)>,
}

/// A new name for the object of the table that has the file `number`.
pub fn new_object_name(number: &str) -> String {
    // The generator's own seed is the time, which two machines or a forked child may share.
    let random =
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), fastrand::u64(..));
    format!("{number}-{:016x}.sst", random ^ u64::from(std::process::id()))
}

/// Whether [`new_object_name`] could have made it. No other object is ever read or deleted.
pub fn is_object_name(name: &str) -> bool {
    name.strip_suffix(".sst").and_then(|stem| stem.split_once('-')).is_some_and(
        |(number, random)| {
            number.parse::<u64>().is_ok()
                && random.len() == 16
                && u64::from_str_radix(random, 16).is_ok()
        },
    )
}

/// What a request for the contents has found.
pub enum Fetched {
    Missing,
    Unchanged,
    New(Bytes, ObjectMeta),
}

/// Fetches the object, unless it still has the `known` entity tag.
pub fn fetch(client: &Client, known: Option<String>) -> Result<Fetched> {
    let path = client.path_of(CONTENTS);
    let fetched = client.run(|store| async move {
        let get = || async {
            let options = GetOptions { if_none_match: known.clone(), ..Default::default() };
            let found = store.get_opts(&path, options).await?;
            let meta = found.meta.clone();
            Ok(Fetched::New(found.bytes().await?, meta))
        };
        match until_whole(get).await {
            Err(object_store::Error::NotModified { .. }) => Ok(Fetched::Unchanged),
            outcome => Ok(outcome?),
        }
    });
    client.count_request(if let Ok(Fetched::New(_, meta)) = &fetched { meta.size } else { 0 });
    match fetched {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Fetched::Missing),
        fetched => fetched.map_err(|error| Error::io("read", client.location.url.as_ref(), error)),
    }
}

impl Contents {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_map(&mut out, &self.small_files, |out, bytes| put_bytes(out, bytes));
        put_map(&mut out, &self.tables, |out, table| {
            put_bytes(out, table.name.as_bytes());
            put_varint(out, table.size);
            put_list(out, &table.excerpts, |out, (offset, bytes)| {
                put_varint(out, *offset);
                put_bytes(out, bytes);
            });
        });
        put_map(&mut out, &self.replaced, |out, time| {
            put_list(out, time.as_slice(), |out, time| put_varint(out, *time));
        });
        frame(MAGIC, &out)
    }

    /// `url` is the backup's, for errors to name.
    pub fn decode(url: &str, bytes: &[u8]) -> Result<Self> {
        let excerpt = |input: &mut Decoder| Some((input.varint()?, input.bytes()?.to_vec()));
        let table = |input: &mut Decoder| {
            let name = get_text(input).filter(|name| is_object_name(name))?.into();
            Some(Arc::new(TableObject {
                name,
                size: input.varint()?,
                excerpts: input.list(excerpt)?,
            }))
        };
        unframe(&Path::new(url).join(CONTENTS), MAGIC, bytes, |_, input| {
            Some(Self {
                small_files: get_map(input, |input| input.bytes().map(Bytes::copy_from_slice))?,
                tables: get_map(input, table)?,
                replaced: get_map(input, |input| input.optional(Decoder::varint))?,
            })
        })
    }
}

fn put_map<T>(out: &mut Vec<u8>, map: &BTreeMap<String, T>, put: impl Fn(&mut Vec<u8>, &T)) {
    put_list(out, &Vec::from_iter(map), |out, (name, item)| {
        put_bytes(out, name.as_bytes());
        put(out, item);
    });
}

fn get_map<T>(
    input: &mut Decoder,
    get: impl Fn(&mut Decoder) -> Option<T>,
) -> Option<BTreeMap<String, T>> {
    input.list(|input| Some((get_text(input)?, get(input)?))).map(BTreeMap::from_iter)
}

fn get_text(input: &mut Decoder) -> Option<String> {
    String::from_utf8(input.bytes()?.into()).ok()
}
