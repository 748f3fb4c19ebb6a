//! Snapshots: reads of all keyspaces as of one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::iter::Iter;
use super::keyspace::Keyspace;
use crate::arguments::KeyBounds;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::lifecycle::open::OpenStore;
use crate::read::scan::Query;
use crate::read::{Reader, Time};
use crate::store::snapshots::Moment;
use crate::value::Value;
use crate::version::view::View;

/// All keyspaces as they were at one moment. Time stands still in it too, so nothing expires.
///
/// While it lives, compaction keeps the versions that it sees. It holds no memory, except that on a
/// read-only store it keeps the memtables that it began with.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = skipstone::Db::open(&dir)?;
/// let prices = db.keyspace("prices")?;
/// prices.insert("tea", "3")?;
/// let before = db.snapshot();
/// prices.insert("tea", "4")?;
/// assert_eq!(before.get(&prices, "tea")?.unwrap(), "3");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Snapshot(Arc<Registered>);

struct Registered {
    store: Arc<OpenStore>,
    moment: Moment,
    /// Another process's compactions know nothing of a read-only store's snapshots, so those hold
    /// on to the views that they began with.
    pinned: Option<BTreeMap<u32, Arc<View>>>,
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.store.snapshots.lock().remove(self.moment);
    }
}

impl Snapshot {
    pub(super) fn new(store: &Arc<OpenStore>) -> Self {
        let mut snapshots = store.snapshots.lock();
        let moment = Moment { seq: store.sequences.visible(), time_ms: store.clock.now_ms() };
        snapshots.add(moment);
        let pin = || store.spaces().iter().map(|space| (space.id, space.last_view())).collect();
        Self(Arc::new(Registered {
            store: store.clone(),
            moment,
            pinned: store.directory.access.read_only.then(pin),
        }))
    }

    pub(super) fn moment(&self) -> Moment {
        self.0.moment
    }

    #[inline]
    pub(super) fn read<R>(
        &self,
        keyspace: &Keyspace,
        read: impl FnOnce(Reader, &Arc<View>) -> Result<R>,
    ) -> Result<R> {
        let Registered { store, moment, pinned } = &*self.0;
        keyspace.check_belongs_to(store)?;
        let current = keyspace.space.view()?;
        let view = match pinned {
            None => &*current,
            Some(views) => views.get(&keyspace.space.id).ok_or_else(|| {
                Error::NotFound(format!(
                    "the keyspace {:?} is newer than the snapshot",
                    keyspace.name()
                ))
            })?,
        };
        read(Reader { view, seq: moment.seq, time: Time::Frozen(moment.time_ms) }, view)
    }

    /// As [`Keyspace::get`].
    pub fn get(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.read(keyspace, |reader, _| reader.get_value(key.as_ref()))
    }

    /// As [`Keyspace::contains_key`].
    pub fn contains_key(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<bool> {
        self.read(keyspace, |reader, _| reader.contains_key(key.as_ref()))
    }

    /// As [`Keyspace::multi_get`].
    pub fn multi_get<K: AsRef<[u8]>>(
        &self,
        keyspace: &Keyspace,
        keys: &[K],
    ) -> Result<Vec<Option<Value>>> {
        self.read(keyspace, |reader, _| reader.multi_get(keys))
    }

    /// As [`Keyspace::multi_contains`].
    pub fn multi_contains<K: AsRef<[u8]>>(
        &self,
        keyspace: &Keyspace,
        keys: &[K],
    ) -> Result<Vec<bool>> {
        self.read(keyspace, |reader, _| reader.multi_contains(keys))
    }

    /// As [`Keyspace::iter`].
    pub fn iter(&self, keyspace: &Keyspace) -> Iter {
        self.scan(keyspace, KeyRange::default(), false)
    }

    /// As [`Keyspace::range`].
    pub fn range(&self, keyspace: &Keyspace, range: impl KeyBounds) -> Iter {
        self.scan(keyspace, KeyRange::new(range), false)
    }

    /// As [`Keyspace::prefix`].
    pub fn prefix(&self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) -> Iter {
        self.scan(keyspace, KeyRange::prefix(prefix.as_ref()), true)
    }

    fn scan(&self, keyspace: &Keyspace, range: KeyRange, is_prefix: bool) -> Iter {
        let query = self.read(keyspace, |reader, view| {
            Ok(Query { is_prefix, ..Query::new(reader, view.clone(), range) })
        });
        Iter::new(&self.0.store, query)
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Snapshot").field("seq", &self.0.moment.seq).finish_non_exhaustive()
    }
}
