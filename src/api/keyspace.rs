//! A keyspace's reads and plain writes.

use std::sync::Arc;
use std::time::Duration;

use skipstone_shard::Routing;

use super::iter::Iter;
use crate::arguments::KeyBounds;
use crate::compaction;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::lifecycle::open::OpenStore;
use crate::options::KeyspaceConfig;
use crate::read::scan::Query;
use crate::store::commit::WriteLock;
use crate::store::space::Space;
use crate::value::Value;
use crate::write::ops::Op;

/// A named, ordered map of bytes to bytes. Any number of threads may read and write it.
///
/// Each read sees every write that had returned when it began, and all of a batch or none of it.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let fruit = skipstone::Db::open(&dir)?.keyspace("fruit")?;
/// fruit.insert("apple", "red")?;
/// fruit.insert("lime", "green")?;
/// fruit.remove("apple")?;
/// assert_eq!(fruit.get("lime")?.unwrap(), "green");
/// assert_eq!(fruit.iter().count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Keyspace {
    pub(super) store: Arc<OpenStore>,
    pub(super) space: Arc<Space>,
}

impl Keyspace {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.space.name
    }

    /// The settings in force.
    pub fn config(&self) -> KeyspaceConfig {
        self.space.last_view().version.config.clone()
    }

    /// How its keys are spread over partitions.
    pub fn routing(&self) -> Routing {
        self.space.last_view().version.routing.clone()
    }

    /// The key's value.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.store.read(&self.space, |reader, _| reader.get_value(key.as_ref()))
    }

    /// Whether the key has a value. The answer is exact: a filter's "maybe" is always followed up.
    #[inline]
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.store.read(&self.space, |reader, _| reader.contains_key(key.as_ref()))
    }

    /// Each key's value, in the keys' order, all as of one moment. It overlaps the lookups' cache
    /// misses, and so is several times faster than calling [`Keyspace::get`] for each.
    pub fn multi_get<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<Value>>> {
        self.store.read(&self.space, |reader, _| reader.multi_get(keys))
    }

    /// Whether each key has a value, as [`Keyspace::multi_get`] would find.
    pub fn multi_contains<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<bool>> {
        self.store.read(&self.space, |reader, _| reader.multi_contains(keys))
    }

    /// All entries in key order, as they are now.
    pub fn iter(&self) -> Iter {
        self.scan(KeyRange::default(), false)
    }

    /// The entries in `range`, in key order, as they are now.
    pub fn range(&self, range: impl KeyBounds) -> Iter {
        self.scan(KeyRange::new(range), false)
    }

    /// The entries whose key starts with `prefix`, in key order, as they are now.
    ///
    /// If the prefix holds a whole `{hash tag}`, only one partition is read. A
    /// [prefix filter](crate::KeyspaceOptions::prefix_filter) lets it skip tables.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.scan(KeyRange::prefix(prefix.as_ref()), true)
    }

    fn scan(&self, range: KeyRange, is_prefix: bool) -> Iter {
        let query = self.store.read(&self.space, |reader, view| {
            Ok(Query {
                is_prefix,
                head_starts: Some(self.space.head_starts.clone()),
                ..Query::new(reader, view.clone(), range)
            })
        });
        Iter::new(&self.store, query)
    }

    /// Sets the key's value. It expires if the keyspace has a default time to live.
    #[inline]
    pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(&Op::put(key.as_ref(), value.as_ref(), self.default_expiry_ms()?))
    }

    /// Sets the key's value until `ttl` has passed. After that the key is absent, whatever it held
    /// before, and its space comes back unasked.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let dir = tempfile::tempdir()?;
    /// let clock = skipstone::ManualClock::default();
    /// let cache = skipstone::Db::builder(&dir).clock(clock.clone()).open()?.keyspace("cache")?;
    /// cache.insert_with_ttl("token", "abc", Duration::from_secs(60))?;
    /// clock.advance(Duration::from_secs(60));
    /// assert_eq!(cache.get("token")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn insert_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        self.write(&Op::put(key.as_ref(), value.as_ref(), self.store.clock.expiry_ms(Some(ttl))))
    }

    /// Deletes the key, if it is there.
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(&Op::delete(key.as_ref()))
    }

    /// Deletes all keys in `range` with one small write, however many they are.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let events = skipstone::Db::open(&dir)?.keyspace("events")?;
    /// events.ingest([("2025-12", ""), ("2026-01", ""), ("2027-01", "")])?;
    /// events.remove_range(.."2026")?;
    /// events.remove_prefix("2026-")?;
    /// assert_eq!(events.iter().count(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remove_range(&self, range: impl KeyBounds) -> Result<()> {
        self.write(&Op::DeleteRange(KeyRange::new(range)))
    }

    /// Deletes all keys that start with `prefix`, as [`Keyspace::remove_range`] does.
    pub fn remove_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<()> {
        self.write(&Op::DeleteRange(KeyRange::prefix(prefix.as_ref())))
    }

    /// Deletes all keys, as [`Keyspace::remove_range`] does. The options stay.
    pub fn clear(&self) -> Result<()> {
        self.write(&Op::DeleteRange(KeyRange::default()))
    }

    fn write(&self, op: &Op) -> Result<()> {
        WriteLock::take(&self.store)?.commit_one(&self.space, op)
    }

    /// When a key that is written now without a time to live of its own expires.
    #[inline]
    pub(super) fn default_expiry_ms(&self) -> Result<Option<u64>> {
        Ok(self.store.clock.expiry_ms(self.space.view()?.version.config.default_ttl))
    }

    /// Writes the memtable to tables. The store's keyspaces share a log, so all are flushed.
    pub fn flush(&self) -> Result<()> {
        self.space.view()?;
        self.store.flush()
    }

    /// Flushes, and rewrites each partition as one run under the current options. It needs free
    /// disk for a copy of the largest partition. Reads and writes go on meanwhile.
    pub fn compact(&self) -> Result<()> {
        self.flush()?;
        let _hold = self.store.work.hold(self.space.id)?;
        (0..self.routing().partitions()).try_for_each(|partition| {
            compaction::compact_fully(&self.store, &self.space, partition)
        })
    }

    /// Fails unless this is a keyspace of `store`.
    #[inline]
    pub(super) fn check_belongs_to(&self, store: &Arc<OpenStore>) -> Result<()> {
        if Arc::ptr_eq(&self.store, store) {
            return Ok(());
        }
        Err(Error::InvalidInput(format!("the keyspace {:?} belongs to another store", self.name())))
    }
}

impl std::fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Keyspace").field("name", &self.name()).finish_non_exhaustive()
    }
}
