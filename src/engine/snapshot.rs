//! A snapshot: a moment at which all keyspaces can be read, for as long as it lives.

use std::sync::Arc;

use super::Engine;
use crate::error::{Error, Result};
use crate::read::{Reader, Time};
use crate::store::keyspace::KeyspaceState;
use crate::store::snapshots::{Moment, Views};

pub(crate) struct Snapshot {
    pub engine: Arc<Engine>,
    pub moment: Moment,
    /// In a read-only store, the views that it began with. In a writable one it reads the current
    /// views, in which compaction keeps its versions.
    pinned: Option<Views>,
}

impl Snapshot {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let (moment, pinned) = engine.store.add_snapshot();
        Self { engine: engine.clone(), moment, pinned }
    }

    #[inline]
    pub fn read<R>(
        &self,
        keyspace: &KeyspaceState,
        read: impl FnOnce(Reader) -> Result<R>,
    ) -> Result<R> {
        let current = keyspace.view()?;
        let too_new = || {
            Error::NotFound(format!("the keyspace {:?} is newer than the snapshot", keyspace.name))
        };
        let view = match &self.pinned {
            None => &*current,
            Some(views) => views.get(&keyspace.id).ok_or_else(too_new)?,
        };
        read(Reader { view, seq: self.moment.seq, time: Time::Fixed(self.moment.time_ms) })
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.engine.store.remove_snapshot(self.moment);
    }
}
