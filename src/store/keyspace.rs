//! Where a keyspace's readers find its current view.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::catalog::view::View;
use crate::counters::Tally;
use crate::dead_stretches::DeadStretches;
use crate::error::{Error, Result};
use crate::sync::{ArcSwap, Guard};

/// A keyspace as the store knows it: an ID that is never reused, and the current view.
pub(crate) struct KeyspaceState {
    pub id: u32,
    pub name: Arc<str>,
    view: ArcSwap<View>,
    /// Held while the view is replaced. It guards what the next view is given.
    updating: Mutex<Arc<DeadStretches>>,
    /// What was counted in partitions that have been replaced, as by a reshard.
    past_tally: Mutex<Tally>,
    routing: RwLock<()>,
}

impl KeyspaceState {
    pub(super) fn new(id: u32, view: View) -> Arc<Self> {
        Arc::new(Self {
            id,
            name: view.layout.name.clone(),
            view: ArcSwap::from_pointee(view),
            updating: Mutex::default(),
            past_tally: Mutex::default(),
            routing: RwLock::default(),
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

    /// Replaces the view. Readers that hold the old one go on with it.
    pub fn update(&self, change: impl FnOnce(&View) -> View) {
        let dead_stretches = self.updating.lock();
        let view = self.view.load_full();
        if view.gone.is_none() {
            let mut next = change(&view);
            next.dead_stretches = dead_stretches.clone();
            let mut past_tally = self.past_tally.lock();
            // Partitions start counting afresh all together, or not at all.
            if !Arc::ptr_eq(&view.layout.partitions[0].counts, &next.layout.partitions[0].counts) {
                *past_tally += view.layout.tally();
            }
            self.view.store(Arc::new(next));
        }
    }

    /// All that has been counted in the keyspace since the store was opened.
    pub fn tally(&self) -> Tally {
        let past_tally = self.past_tally.lock();
        let mut tally = self.last_view().layout.tally();
        tally += *past_tally;
        tally
    }

    /// Keeps what scans have proved so far from the next view, which may not continue this one.
    pub fn forget_dead_stretches(&self) {
        *self.updating.lock() = Arc::default();
    }

    /// Waits for any reshard, and keeps the next from starting until the result is dropped.
    pub fn keep_routing(&self) -> impl Sized {
        self.routing.read()
    }

    /// Waits for the sole right to change the routing, which lasts until the result is dropped.
    pub fn own_routing(&self) -> impl Sized {
        self.routing.write()
    }

    /// Lets go of the keyspace's memory and files, and makes every later call fail with `reason`.
    pub(super) fn end(&self, reason: Error) {
        self.update(|view| view.ended(reason));
    }
}
