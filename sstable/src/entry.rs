//! An entry: one key with its versions, newest first.
//!
//! A key has several versions only while snapshots need the older ones. Keeping them inside one
//! entry means that blocks, indexes, filters and cursors see each key exactly once.
//!
//! ```text
//! entry   = key length (varint) | key | version...
//! version = flags | sequence (0 to 7 bytes) | [expiry (8)] | [value length (varint)] | value
//! flags   = kind (4 bits) | another version follows (1 bit) | sequence length (3 bits)
//! ```
//!
//! The last version's value has no length: it runs to the end of the entry.

use crate::codec::{Decoder, put_bytes, put_varint};

/// The largest sequence number that an entry can hold.
pub const MAX_SEQ: u64 = (1 << 56) - 1;

const SEQ_LEN_MASK: u8 = 0x07;
const MORE: u8 = 0x08;
const KIND_MASK: u8 = 0xf0;
const PUT: u8 = 0x00;
const TOMBSTONE: u8 = 0x10;
const EXPIRING_PUT: u8 = 0x20;

/// What one write made of a key. Under multi-version concurrency control (MVCC) a write never
/// changes an earlier one: it adds a version with a higher sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version<'a> {
    /// The write's place in the store's order of writes.
    pub seq: u64,
    /// What was written.
    pub kind: EntryKind<'a>,
}

/// What a write does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind<'a> {
    /// Gives the key a value.
    Put {
        /// The value.
        value: &'a [u8],
        /// When the value stops existing, in milliseconds since the Unix epoch.
        expires_ms: Option<u64>,
    },
    /// Marks the key as deleted, which hides its older versions.
    Tombstone,
}

impl<'a> EntryKind<'a> {
    /// The value of a put.
    #[inline(always)]
    pub fn value(self) -> Option<&'a [u8]> {
        match self {
            Self::Put { value, .. } => Some(value),
            Self::Tombstone => None,
        }
    }

    /// The expiry time of a put that has one.
    #[inline(always)]
    pub fn expires_ms(self) -> Option<u64> {
        match self {
            Self::Put { expires_ms, .. } => expires_ms,
            Self::Tombstone => None,
        }
    }
}

impl<'a> Version<'a> {
    /// A value that never expires.
    #[inline(always)]
    pub fn put(seq: u64, value: &'a [u8]) -> Self {
        Self { seq, kind: EntryKind::Put { value, expires_ms: None } }
    }

    /// A value that expires at `expires_ms`.
    pub fn expiring(seq: u64, value: &'a [u8], expires_ms: u64) -> Self {
        Self { seq, kind: EntryKind::Put { value, expires_ms: Some(expires_ms) } }
    }

    /// A tombstone.
    pub fn tombstone(seq: u64) -> Self {
        Self { seq, kind: EntryKind::Tombstone }
    }

    /// Whether it marks the key as deleted.
    #[inline(always)]
    pub fn is_tombstone(&self) -> bool {
        matches!(self.kind, EntryKind::Tombstone)
    }

    /// The bytes that follow its header: the value, or none for a tombstone.
    #[inline(always)]
    pub fn payload(&self) -> &'a [u8] {
        self.kind.value().unwrap_or_default()
    }

    /// Appends all of the version that comes before its value.
    #[inline]
    pub fn encode_header(&self, more: bool, out: &mut Vec<u8>) {
        assert!(self.seq <= MAX_SEQ, "sequence numbers have 56 bits");
        let seq_len = 8 - self.seq.leading_zeros() as usize / 8;
        let kind = match self.kind {
            EntryKind::Put { expires_ms: None, .. } => PUT,
            EntryKind::Put { expires_ms: Some(_), .. } => EXPIRING_PUT,
            EntryKind::Tombstone => TOMBSTONE,
        };
        let flags = kind | if more { MORE } else { 0 } | seq_len as u8;
        // A fixed-size copy and a truncation are cheaper than a copy of variable size.
        out.extend_from_slice(&(self.seq << 8 | u64::from(flags)).to_le_bytes());
        out.truncate(out.len() - (7 - seq_len));
        if let Some(expires_ms) = self.kind.expires_ms() {
            out.extend_from_slice(&expires_ms.to_le_bytes());
        }
        if more {
            put_varint(out, self.payload().len() as u64);
        }
    }

    /// Decodes the first version of `bytes`, and returns it with the versions after it.
    #[inline]
    pub(crate) fn decode(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut input = Decoder::new(bytes);
        let flags = input.u8()?;
        let seq_bytes = input.take(usize::from(flags & SEQ_LEN_MASK))?;
        let seq = seq_bytes.iter().rev().fold(0, |seq, &byte| seq << 8 | u64::from(byte));
        let kind = flags & KIND_MASK;
        let expires_ms = if kind == EXPIRING_PUT { Some(input.u64()?) } else { None };
        let (value, older) = if flags & MORE == 0 {
            (input.rest(), &[][..])
        } else {
            (input.bytes()?, input.rest())
        };
        let kind = match kind {
            PUT | EXPIRING_PUT => EntryKind::Put { value, expires_ms },
            TOMBSTONE => EntryKind::Tombstone,
            _ => return None,
        };
        Some((Self { seq, kind }, older))
    }
}

/// A key and its versions, borrowed from where they are stored.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) versions: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Appends the entry for `key`. There must be at least one version.
    #[inline]
    pub fn encode<'v>(
        key: &[u8],
        versions: impl IntoIterator<Item = Version<'v>>,
        out: &mut Vec<u8>,
    ) {
        put_bytes(out, key);
        let mut versions = versions.into_iter().peekable();
        while let Some(version) = versions.next() {
            version.encode_header(versions.peek().is_some(), out);
            out.extend_from_slice(version.payload());
        }
    }

    /// Finds the key in what [`Entry::encode`] wrote. The versions are decoded when asked for.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Decoder::new(bytes);
        Some(Self { key: input.bytes()?, versions: input.rest() })
    }

    /// The sequence number and the value, if the entry is one value that never expires, as most are.
    #[inline(always)]
    pub(crate) fn plain(&self) -> Option<(u64, &'a [u8])> {
        let word = u64::from_le_bytes(*self.versions.first_chunk()?);
        let (flags, seq_len) = (word as u8, usize::from(word as u8 & SEQ_LEN_MASK));
        let seq = (word >> 8) & ((1 << (8 * seq_len)) - 1);
        (flags & (KIND_MASK | MORE) == PUT).then(|| (seq, &self.versions[1 + seq_len..]))
    }

    /// Whether there is a version, and all of them decode.
    #[inline(always)]
    pub(crate) fn is_well_formed(&self) -> bool {
        self.plain().is_some() || self.versions_decode()
    }

    #[inline(never)]
    fn versions_decode(&self) -> bool {
        let mut rest = self.versions;
        while let Some((_, older)) = Version::decode(rest) {
            if older.is_empty() {
                return true;
            }
            rest = older;
        }
        false
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// The newest version whose sequence number is at most `seq`.
    #[inline(always)]
    pub fn version_at(&self, seq: u64) -> Option<Version<'a>> {
        match self.plain() {
            Some((written, value)) => (written <= seq).then(|| Version::put(written, value)),
            None => self.search_versions(seq),
        }
    }

    #[inline(never)]
    fn search_versions(&self, seq: u64) -> Option<Version<'a>> {
        self.versions().find(|version| version.seq <= seq)
    }

    /// The key's versions, newest first.
    #[inline]
    pub fn versions(&self) -> Versions<'a> {
        Versions { rest: self.versions }
    }
}

/// The versions of an [`Entry`], newest first.
#[derive(Clone, Debug, Default)]
pub struct Versions<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Versions<'a> {
    type Item = Version<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Version<'a>> {
        let (version, older) = Version::decode(self.rest)?;
        self.rest = older;
        Some(version)
    }
}
