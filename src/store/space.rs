//! Where a keyspace's readers find its current view.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::error::{Error, Result};
use crate::memtable::Memtable;
use crate::read::head_start::HeadStarts;
use crate::sync::{ArcSwap, Guard};
use crate::version::view::View;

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
        self.update(|view| view.ended(reason));
    }
}
