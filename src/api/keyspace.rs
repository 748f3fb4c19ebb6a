//! A keyspace and its plain writes. Its reads are in [`reads`](super::reads).

use std::sync::Arc;
use std::time::Duration;

use skipstone_shard::Routing;

use super::iter::Iter;
use crate::arguments::KeyBounds;
use crate::compaction::compact_fully;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::explanation::{Explanation, RangeExplanation};
use crate::keys::{KeyRange, ScanRange};
use crate::options::KeyspaceConfig;
use crate::read::Reader;
use crate::read::scan::Query;
use crate::store::keyspace::KeyspaceState;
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
    pub(super) engine: Arc<Engine>,
    pub(super) state: Arc<KeyspaceState>,
}

impl Keyspace {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// The settings in force.
    pub fn config(&self) -> KeyspaceConfig {
        self.state.last_view().layout.config.clone()
    }

    /// How its keys are spread over partitions.
    pub fn routing(&self) -> Routing {
        self.state.last_view().layout.routing.clone()
    }

    #[inline(always)]
    pub(super) fn read<R>(&self, read: impl FnOnce(Reader) -> Result<R>) -> Result<R> {
        self.engine.store.read(&self.state, read)
    }

    #[inline]
    pub(super) fn scan(&self, range: ScanRange) -> Iter {
        Iter::new(&self.engine, self.read(|reader| Ok(Query::new(reader, range))))
    }

    /// About how many keys it holds: within 5% of [`Keyspace::len`], and exact while it is small.
    ///
    /// It answers from a sample, which it draws again after a flush, a compaction, a range delete, or
    /// writes to a hundredth of the keys. If the tables cannot be read it counts every entry, live or
    /// not, and once the keyspace is closed or dropped it is 0.
    pub fn approximate_len(&self) -> u64 {
        self.engine.approximate_len(&self.state)
    }

    /// Looks `key` up as [`Keyspace::get`] does, and tells each step. It is not counted in the
    /// statistics.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let seen = skipstone::Db::open(&dir)?.keyspace("seen")?;
    /// seen.ingest([("a", ""), ("z", "")])?;
    /// let explanation = seen.explain("z")?;
    /// assert_eq!(explanation.seeks, 1);
    /// println!("{explanation}");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn explain(&self, key: impl AsRef<[u8]>) -> Result<Explanation> {
        self.read(|reader| reader.explain(key.as_ref()))
    }

    /// Tells which tables a scan of `range` would seek into, and which it would skip and why. It reads
    /// no entries, and is not counted in the statistics.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let options = skipstone::KeyspaceOptions::default().range_filter(10.0);
    /// let trees = skipstone::Db::open(&dir)?.keyspace_with("trees", options)?;
    /// trees.ingest([("ash", ""), ("yew", "")])?;
    /// let explanation = trees.explain_range("elm".."oak")?;
    /// assert_eq!(explanation.seeks, 0);
    /// println!("{explanation}");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn explain_range<K: ?Sized>(&self, range: impl KeyBounds<K>) -> Result<RangeExplanation> {
        self.read(|reader| Query::new(reader, ScanRange::new(range)).explain())
    }

    /// Sets the key's value. It expires if the keyspace has a default time to live.
    #[inline]
    pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(&Op::put(
            key.as_ref(),
            value.as_ref(),
            self.engine.writer.default_expiry_ms(&self.state)?,
        ))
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
        self.write(&Op::put(
            key.as_ref(),
            value.as_ref(),
            self.engine.store.clock.expiry_ms(Some(ttl)),
        ))
    }

    /// As [`Keyspace::insert`], but writes nothing and returns `false` if it might have to wait for a
    /// sync, another writer, a flush or compaction. So it writes only to a
    /// [buffered](crate::Durability::Buffered) store. It is for a thread that others depend on, such as an
    /// async executor's, which can then hand the write to another thread.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = skipstone::Db::builder(&dir).durability(skipstone::Durability::Buffered).open()?;
    /// let hits = db.keyspace("hits")?;
    /// if !hits.insert_without_waiting("home", "1")? {
    ///     hits.insert("home", "1")?;
    /// }
    /// // While a key is being updated, another write might have to wait.
    /// hits.update("home", |_| {
    ///     assert!(!hits.insert_without_waiting("home", "2").unwrap());
    ///     None
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn insert_without_waiting(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<bool> {
        let writer = &self.engine.writer;
        let op = Op::put(key.as_ref(), value.as_ref(), writer.default_expiry_ms(&self.state)?);
        writer.write_one_without_waiting(&self.state, &op)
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
    pub fn remove_range<K: ?Sized>(&self, range: impl KeyBounds<K>) -> Result<()> {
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
        self.engine.writer.write_one(&self.state, op)
    }

    /// Writes the memtable to tables. The store's keyspaces share a log, so all are flushed.
    pub fn flush(&self) -> Result<()> {
        self.state.view()?;
        self.engine.writer.flush()
    }

    /// Flushes, and rewrites each partition as one run under the current options. It needs free
    /// disk for a copy of the largest partition. Reads and writes go on meanwhile.
    pub fn compact(&self) -> Result<()> {
        self.flush()?;
        compact_fully(&self.engine.store, &self.state, |view| {
            Ok((0..view.layout.partitions.len()).collect())
        })
    }

    /// Fails unless this is a keyspace of `engine`.
    #[inline]
    pub(super) fn check_belongs_to(&self, engine: &Arc<Engine>) -> Result<()> {
        if Arc::ptr_eq(&self.engine, engine) {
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
