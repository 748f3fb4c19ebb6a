//! The operations of a batch, encoded once: the same bytes go to the log and into the memtables.
//!
//! ```text
//! put           = 0 | keyspace | key | value
//! delete        = 1 | keyspace | key
//! expiring put  = 2 | keyspace | key | expiry | value
//! range delete  = 3 | keyspace | low | high
//! ```

use skipstone_filter::hash;
use skipstone_sstable::EntryKind;
use skipstone_sstable::codec::{Decoder, put_bytes, put_varint};
use smallvec::SmallVec;

use super::wal::RECORD_HEADER_BYTES;
use crate::error::Result;
use crate::keys::KeyRange;
use crate::limits::{self, MAX_BATCH_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::memtable::{ENTRY_OVERHEAD_BYTES, MemtableSet};

const PUT: u8 = 0;
const DELETE: u8 = 1;
const EXPIRING_PUT: u8 = 2;
const RANGE_DELETE: u8 = 3;

/// What a range tombstone takes in a memtable, beyond copies of its bounds.
const RANGE_OVERHEAD_BYTES: usize = 512;
/// How many writes overlap their cache misses in the memtables.
const PREFETCH_OPS: usize = 64;

/// One operation on a keyspace.
pub(crate) enum Op<'a> {
    /// A new version of a key. It gets its sequence number at the commit.
    Set(&'a [u8], EntryKind<'a>),
    DeleteRange(KeyRange),
}

impl<'a> Op<'a> {
    pub fn put(key: &'a [u8], value: &'a [u8], expires_ms: Option<u64>) -> Self {
        Self::Set(key, EntryKind::Put { value, expires_ms })
    }

    pub fn delete(key: &'a [u8]) -> Self {
        Self::Set(key, EntryKind::Tombstone)
    }

    /// The most that it takes in a memtable, and in the log.
    #[inline]
    pub fn cost_bytes(&self) -> usize {
        match self {
            Self::Set(key, kind) => {
                key.len() + kind.value().map_or(0, <[u8]>::len) + ENTRY_OVERHEAD_BYTES
            }
            Self::DeleteRange(KeyRange { low, high }) => {
                3 * (low.len() + high.as_ref().map_or(0, Vec::len)) + RANGE_OVERHEAD_BYTES
            }
        }
    }

    #[inline]
    pub fn check_limits(&self) -> Result<()> {
        match self {
            Self::Set(key, kind) => {
                limits::check("a key", key.len(), MAX_KEY_BYTES)?;
                limits::check("a value", kind.value().map_or(0, <[u8]>::len), MAX_VALUE_BYTES)
            }
            Self::DeleteRange(KeyRange { low, high }) => {
                let longest = low.len().max(high.as_ref().map_or(0, Vec::len));
                // An inclusive bound is held as the next key, which is one byte longer.
                limits::check("a range's bound", longest.saturating_sub(1), MAX_KEY_BYTES)
            }
        }
    }

    #[inline(always)]
    fn decode(input: &mut Decoder<'a>) -> Option<(u32, Self)> {
        let (kind, keyspace) = (input.u8()?, input.varint()?.try_into().ok()?);
        let op = match kind {
            PUT => Self::put(input.bytes()?, input.bytes()?, None),
            DELETE => Self::delete(input.bytes()?),
            EXPIRING_PUT => {
                let (key, expires_ms) = (input.bytes()?, input.varint()?);
                Self::put(key, input.bytes()?, Some(expires_ms))
            }
            RANGE_DELETE => Self::DeleteRange(KeyRange::decode(input)?),
            _ => return None,
        };
        Some((keyspace, op))
    }
}

/// Each operation of a log record's payload, with its keyspace's ID. `None` is one that does not
/// decode.
#[inline]
pub(crate) fn decode(payload: &[u8]) -> impl Iterator<Item = Option<(u32, Op<'_>)>> + Clone {
    let mut input = Decoder::new(payload);
    std::iter::from_fn(move || (!input.rest().is_empty()).then(|| Op::decode(&mut input)))
}

/// Applies `op` to a keyspace's memtable, under the next sequence number.
#[inline]
pub(crate) fn apply(memtables: &mut MemtableSet, keyspace: u32, op: Op) {
    memtables.used_bytes += op.cost_bytes();
    match op {
        Op::Set(key, kind) => memtables.insert(keyspace, key, kind),
        Op::DeleteRange(range) => memtables.delete_range(keyspace, range),
    }
}

/// Applies `ops`, whose first group has been [prefetched](prefetch), and prefetches the later groups.
#[inline]
pub(crate) fn apply_all<'a>(
    memtables: &mut MemtableSet,
    mut ops: impl Iterator<Item = (u32, Op<'a>)> + Clone,
) {
    let mut count = 0;
    while let Some((keyspace, op)) = ops.next() {
        apply(memtables, keyspace, op);
        count += 1;
        if count % PREFETCH_OPS == 0 {
            prefetch(memtables, ops.clone());
        }
    }
}

/// Starts fetching the index slots of the first group of `ops`. Cache misses overlap only in a loop
/// that does nothing else, so the keys are hashed beforehand.
#[inline]
pub(crate) fn prefetch<'a>(memtables: &MemtableSet, ops: impl Iterator<Item = (u32, Op<'a>)>) {
    let mut places = SmallVec::<[_; PREFETCH_OPS]>::new();
    for (keyspace, op) in ops.take(PREFETCH_OPS) {
        if let (Op::Set(key, _), Some(memtable)) = (op, memtables.memtable(keyspace)) {
            places.push((memtable, hash(key)));
        }
    }
    for &(memtable, hash) in &places {
        memtable.prefetch_slot(hash);
        memtable.prefetch_bloom(hash);
    }
}

/// As [`decode`], for what this process has encoded. A commit goes through it three times, so it is a
/// type of its own whose step is always inlined.
#[derive(Clone)]
struct OwnOps<'a>(Decoder<'a>);

impl<'a> Iterator for OwnOps<'a> {
    type Item = (u32, Op<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Op::decode(&mut self.0)
    }
}

/// Encoded operations, behind room for a log record's header.
#[derive(Clone, Default)]
pub(crate) struct Ops {
    record: Vec<u8>,
    pub count: u64,
    /// The sum of [`Op::cost_bytes`].
    pub cost_bytes: usize,
}

impl Ops {
    /// Adds `op`, unless it is past a limit.
    #[inline]
    pub fn push(&mut self, keyspace: u32, op: &Op) -> Result<()> {
        op.check_limits()?;
        let cost_bytes = self.cost_bytes + op.cost_bytes();
        limits::check("a batch", cost_bytes, MAX_BATCH_BYTES)?;
        let out = &mut self.record;
        if out.is_empty() {
            out.reserve(256);
            out.extend_from_slice(&[0; RECORD_HEADER_BYTES]);
        }
        match op {
            Op::Set(key, kind) => {
                let (value, expires_ms) = (kind.value(), kind.expires_ms());
                out.push(value.map_or(DELETE, |_| expires_ms.map_or(PUT, |_| EXPIRING_PUT)));
                put_varint(out, keyspace.into());
                put_bytes(out, key);
                if let Some(value) = value {
                    expires_ms.inspect(|&time| put_varint(out, time));
                    put_bytes(out, value);
                }
            }
            Op::DeleteRange(range) if range.is_empty() => return Ok(()),
            Op::DeleteRange(range) => {
                out.push(RANGE_DELETE);
                put_varint(out, keyspace.into());
                range.encode(out);
            }
        }
        (self.count, self.cost_bytes) = (self.count + 1, cost_bytes);
        Ok(())
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u32, Op<'_>)> + Clone {
        self.iter_from(0)
    }

    /// The operations that were added since [`Ops::encoded_bytes`] was `start`.
    #[inline]
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (u32, Op<'_>)> + Clone {
        OwnOps(Decoder::new(self.record.get(RECORD_HEADER_BYTES + start..).unwrap_or_default()))
    }

    pub fn encoded_bytes(&self) -> usize {
        self.record.len().saturating_sub(RECORD_HEADER_BYTES)
    }

    /// The log record, with its header still to be filled in.
    pub fn record(&mut self) -> &mut [u8] {
        &mut self.record
    }

    /// Empties it, and keeps its memory unless that is a lot.
    #[inline]
    pub fn clear(&mut self) {
        (self.count, self.cost_bytes) = (0, 0);
        self.record.clear();
        self.record.shrink_to(64 << 10);
    }
}
