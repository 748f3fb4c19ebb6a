//! What a table says about itself.

use crate::codec::{Decoder, put_bytes, put_list, put_varint};
use crate::compression::{Compression, get_compression, put_compression};

/// Counts and bounds, gathered while the table was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// Distinct keys, deleted ones included.
    pub entries: u64,
    /// Keys whose newest version is a tombstone.
    pub deletes: u64,
    /// Versions other than a key's newest, kept for snapshots.
    pub older_versions: u64,
    /// Versions that have an expiry time.
    pub expiring: u64,
    /// The total length of the keys.
    pub key_bytes: u64,
    /// The total length of the values, before compression.
    pub value_bytes: u64,
    /// Data blocks.
    pub blocks: u64,
    /// What the data blocks take in the file, which they begin.
    pub data_bytes: u64,
    /// The smallest sequence number.
    pub min_seq: u64,
    /// The largest sequence number.
    pub max_seq: u64,
    /// When a quarter of the key and value bytes will have expired, if that ever happens.
    pub quarter_expired_ms: Option<u64>,
    /// How the data blocks are stored.
    pub compression: Compression,
    /// The first key.
    pub min_key: Vec<u8>,
    /// The last key.
    pub max_key: Vec<u8>,
    /// Whom it was written for. Tables of format 1 don't say.
    pub owner: Option<Owner>,
}

/// The least that a store must know of a table to work around it, if it cannot be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    /// The file's length.
    pub file_bytes: u64,
    /// Distinct keys, deleted ones included.
    pub entries: u64,
    /// The largest sequence number.
    pub max_seq: u64,
    /// The first key.
    pub min_key: Vec<u8>,
    /// The last key.
    pub max_key: Vec<u8>,
}

impl Outline {
    /// For a table of which nothing is known: it may hold any key, in versions up to `max_seq`.
    pub fn unknown(max_seq: u64) -> Self {
        let max_key = vec![0xff; crate::MAX_KEY_BYTES];
        Self { file_bytes: 1, entries: 1, max_seq, min_key: Vec::new(), max_key }
    }

    /// Whether it is that of a real table, none of which is as short as one byte.
    pub fn is_known(&self) -> bool {
        self.file_bytes > 1
    }
}

/// The place in a store that a table was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The ID of the store.
    pub store_id: u128,
    /// How many edits the store's manifest had had when the table was begun.
    pub edit_number: u64,
    /// The ID of the keyspace.
    pub keyspace_id: u32,
    /// The partition's number at that time.
    pub partition: u32,
}

impl Owner {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.store_id.to_le_bytes());
        for number in [self.edit_number, self.keyspace_id.into(), self.partition.into()] {
            put_varint(out, number);
        }
    }

    fn decode(input: &mut Decoder) -> Option<Self> {
        Some(Self {
            store_id: input.u128()?,
            edit_number: input.varint()?,
            keyspace_id: input.varint()?.try_into().ok()?,
            partition: input.varint()?.try_into().ok()?,
        })
    }
}

impl Properties {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_compression(&mut out, self.compression);
        for number in [
            self.entries,
            self.deletes,
            self.older_versions,
            self.expiring,
            self.key_bytes,
            self.value_bytes,
            self.blocks,
            self.data_bytes,
            self.min_seq,
            self.max_seq,
            self.quarter_expired_ms.map_or(0, |time| time.max(1)),
        ] {
            put_varint(&mut out, number);
        }
        put_bytes(&mut out, &self.min_key);
        put_bytes(&mut out, &self.max_key);
        put_list(&mut out, self.owner.as_slice(), |out, owner| owner.encode(out));
        out
    }

    /// Bytes after the last known field are ignored, which leaves room for more fields.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Decoder::new(bytes);
        let properties = Self {
            compression: get_compression(&mut input)?,
            entries: input.varint()?,
            deletes: input.varint()?,
            older_versions: input.varint()?,
            expiring: input.varint()?,
            key_bytes: input.varint()?,
            value_bytes: input.varint()?,
            blocks: input.varint()?,
            data_bytes: input.varint()?,
            min_seq: input.varint()?,
            max_seq: input.varint()?,
            quarter_expired_ms: Some(input.varint()?).filter(|&time| time != 0),
            min_key: input.bytes()?.to_vec(),
            max_key: input.bytes()?.to_vec(),
            owner: if input.rest().is_empty() { None } else { input.optional(Owner::decode)? },
        };
        (properties.blocks > 0 && properties.min_key <= properties.max_key).then_some(properties)
    }
}
