//! What a reader pins: one keyspace's memtables and version at a moment.

use std::sync::Arc;

use super::KeyspaceVersion;
use crate::error::Error;
use crate::memtable::Memtable;
use crate::range_deletes::RangeDelete;

#[derive(Clone)]
pub(crate) struct View {
    /// Newest first.
    pub memtables: Vec<Memtable>,
    pub version: Arc<KeyspaceVersion>,
    /// The view holds every write up to here, but perhaps not the versions that those replaced. So
    /// a reader that is not a snapshot reads at this sequence number or later.
    pub floor_seq: u64,
    has_range_deletes: bool,
    /// Why the keyspace can no longer be used.
    pub gone: Option<Box<Error>>,
}

impl View {
    pub fn new(memtables: Vec<Memtable>, version: Arc<KeyspaceVersion>, floor_seq: u64) -> Self {
        let has_range_deletes = !version.range_deletes.is_empty()
            || memtables.iter().any(|memtable| !memtable.range_deletes.is_empty());
        Self { memtables, version, floor_seq, has_range_deletes, gone: None }
    }

    /// A view that holds no memory or files, and makes every call fail with `reason`.
    pub fn ended(&self, reason: Error) -> Self {
        let empty = Self::new(Vec::new(), Arc::new(self.version.emptied()), self.floor_seq);
        Self { gone: Some(reason.into()), ..empty }
    }

    #[inline]
    pub fn has_range_deletes(&self) -> bool {
        self.has_range_deletes
    }

    /// As [`RangeDeletes::covering`](crate::range_deletes::RangeDeletes::covering), over them all.
    #[inline]
    pub fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeDelete> {
        if !self.has_range_deletes {
            return None;
        }
        let deletes = self.memtables.iter().map(|memtable| &memtable.range_deletes);
        deletes
            .chain([&self.version.range_deletes])
            .find_map(|deletes| deletes.covering(key, written, read))
    }

    /// Every range delete, flushed or not.
    pub fn range_deletes(&self) -> impl Iterator<Item = &RangeDelete> {
        let unflushed =
            self.memtables.iter().rev().flat_map(|memtable| memtable.range_deletes.iter());
        self.version.range_deletes.iter().chain(unflushed)
    }
}
