//! A view: one keyspace's memtables and tables at one moment. A reader holds one while it reads,
//! which keeps them all from being freed.

use std::sync::Arc;

use skipstone_sstable::Version;

use super::layout::Layout;
use crate::dead_stretches::DeadStretches;
use crate::error::Error;
use crate::memtable::Memtable;
use crate::range_tombstones::RangeTombstone;
use crate::skip::disk::DiskMonitor;

pub(crate) struct View {
    /// Newest first.
    pub memtables: Vec<Memtable>,
    pub layout: Arc<Layout>,
    /// The lowest sequence number at which an ordinary read is right: older versions may have been
    /// dropped. A snapshot may read below it, since its versions are kept.
    pub min_read_seq: u64,
    has_range_tombstones: bool,
    /// Whether the memory budget has left any table's filters in its file.
    pub has_filters_in_files: bool,
    pub disk: Arc<DiskMonitor>,
    /// What scans have proved. Each view of a keyspace hands these on to the next.
    pub dead_stretches: Arc<DeadStretches>,
    /// Why the keyspace can no longer be used.
    pub gone: Option<Box<Error>>,
}

impl View {
    pub fn new(
        memtables: Vec<Memtable>,
        layout: Arc<Layout>,
        min_read_seq: u64,
        disk: Arc<DiskMonitor>,
    ) -> Self {
        let has_range_tombstones = !layout.range_tombstones.is_empty()
            || memtables.iter().any(|memtable| !memtable.range_tombstones.is_empty());
        let has_filters_in_files =
            layout.partitions.iter().any(|each| !each.skip_index.is_resident);
        Self {
            memtables,
            layout,
            min_read_seq,
            has_range_tombstones,
            has_filters_in_files,
            disk,
            dead_stretches: Arc::default(),
            gone: None,
        }
    }

    /// The view with `newest` as its newest memtable, in place of an earlier state of the same one.
    pub fn with_memtable(&self, newest: Memtable) -> Self {
        let older = self.memtables.iter().filter(|older| older.log_number != newest.log_number);
        let memtables = [&newest].into_iter().chain(older).cloned().collect();
        Self::new(memtables, self.layout.clone(), self.min_read_seq, self.disk.clone())
    }

    /// A view that holds no memory or files, and makes every call fail with `reason`.
    pub fn ended(&self, reason: Error) -> Self {
        let empty = Self::new(
            Vec::new(),
            self.layout.emptied().into(),
            self.min_read_seq,
            self.disk.clone(),
        );
        Self { gone: Some(reason.into()), ..empty }
    }

    /// The entries in the memtables and the tables, dead ones included.
    pub fn entries(&self) -> u64 {
        let unflushed = self.memtables.iter().map(|memtable| memtable.keys() as u64);
        unflushed.chain(self.layout.runs().map(|run| run.entries())).sum()
    }

    /// The newest version of `key` in the memtables that a reader at `seq` sees.
    #[inline(always)]
    pub fn find_in_memtables(&self, key: &[u8], hash: u64, seq: u64) -> Option<Version<'_>> {
        for memtable in self.memtables.iter() {
            if let version @ Some(_) = memtable.get(key, hash, seq) {
                return version;
            }
        }
        None
    }

    #[inline]
    pub fn has_range_tombstones(&self) -> bool {
        self.has_range_tombstones
    }

    /// A range tombstone that hides the version of `key` written at `written` from a reader at `read`.
    #[inline]
    pub fn covering(&self, key: &[u8], written: u64, read: u64) -> Option<&RangeTombstone> {
        if !self.has_range_tombstones {
            return None;
        }
        let unflushed = self.memtables.iter().map(|memtable| &memtable.range_tombstones);
        unflushed
            .chain([&self.layout.range_tombstones])
            .find_map(|each| each.covering(key, written, read))
    }

    /// Every range tombstone, flushed or not, oldest first.
    pub fn range_tombstones(&self) -> impl DoubleEndedIterator<Item = &RangeTombstone> {
        let unflushed =
            self.memtables.iter().rev().flat_map(|memtable| memtable.range_tombstones.iter());
        self.layout.range_tombstones.iter().chain(unflushed)
    }
}
