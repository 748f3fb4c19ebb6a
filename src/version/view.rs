//! What a reader pins: one keyspace's memtables and version at a moment.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::Version;
use crate::error::{Error, Result};
use crate::memtable::Memtable;
use crate::range_deletes::RangeDelete;
use crate::read::head_start::HeadStarts;
use crate::store::sync::{ArcSwap, Guard};

#[derive(Clone)]
pub(crate) struct View {
    /// Newest first.
    pub memtables: Vec<Memtable>,
    pub version: Arc<Version>,
    /// The view holds every write up to here, but perhaps not the versions that those replaced. So
    /// a reader that is not a snapshot reads at this sequence number or later.
    pub floor_seq: u64,
    has_range_deletes: bool,
    /// Why the keyspace can no longer be used.
    gone: Option<Box<Error>>,
}

impl View {
    pub fn new(memtables: Vec<Memtable>, version: Arc<Version>, floor_seq: u64) -> Self {
        let has_range_deletes = !version.range_deletes.is_empty()
            || memtables.iter().any(|memtable| !memtable.range_deletes.is_empty());
        Self { memtables, version, floor_seq, has_range_deletes, gone: None }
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

/// A keyspace as the store knows it: an ID that is never reused, and the current view.
pub(crate) struct Space {
    pub id: u32,
    pub name: Arc<str>,
    view: ArcSwap<View>,
    updating: Mutex<()>,
    /// Held for writing by a reshard, and for reading by whatever needs the routing to stay.
    pub routing_lock: RwLock<()>,
    pub head_starts: Arc<HeadStarts>,
}

impl Space {
    pub fn new(id: u32, view: View) -> Arc<Self> {
        let name = view.version.name.clone();
        Arc::new(Self {
            id,
            name,
            view: ArcSwap::from_pointee(view),
            updating: Mutex::default(),
            routing_lock: RwLock::default(),
            head_starts: Arc::default(),
        })
    }

    /// Pins the current view, without writing to any cache line that another reader writes.
    #[inline]
    pub fn view(&self) -> Result<Guard<Arc<View>>> {
        let view = self.view.load();
        match &view.gone {
            None => Ok(view),
            Some(reason) => Err(Error::clone(reason)),
        }
    }

    /// The current view, which is empty if the keyspace is gone.
    pub fn last_view(&self) -> Arc<View> {
        self.view.load_full()
    }

    pub fn update(&self, change: impl FnOnce(&View) -> View) {
        let _updating = self.updating.lock();
        let view = self.view.load_full();
        if view.gone.is_none() {
            self.view.store(Arc::new(change(&view)));
        }
    }

    /// Shows readers a new memtable, or the newest one again after it has changed.
    pub fn show_memtable(&self, memtable: Memtable) {
        self.update(|view| {
            let older = view
                .memtables
                .iter()
                .filter(|older| older.log_number != memtable.log_number)
                .cloned();
            let memtables = [memtable.clone()].into_iter().chain(older).collect();
            View::new(memtables, view.version.clone(), view.floor_seq)
        });
    }

    /// Lets go of the keyspace's memory and files, and makes every later call fail with `reason`.
    pub fn end(&self, reason: Error) {
        self.update(|view| {
            let version = view.version.emptied();
            View {
                gone: Some(reason.into()),
                ..View::new(Vec::new(), Arc::new(version), view.floor_seq)
            }
        });
    }
}
