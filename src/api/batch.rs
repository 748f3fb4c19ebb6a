//! Atomic batches of writes.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::keyspace::Keyspace;
use crate::arguments::KeyBounds;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::options::Durability;
use crate::store::keyspace::KeyspaceState;
use crate::write::ops::{Op, Ops};

/// Writes that take effect together and in order, or not at all.
///
/// Adding a write never fails. If one is past a limit, [`Batch::commit`] says so and writes nothing.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = skipstone::Db::open(&dir)?;
/// let (todo, done) = (db.keyspace("todo")?, db.keyspace("done")?);
/// let mut batch = db.batch();
/// batch.remove(&todo, "job 7");
/// batch.insert(&done, "job 7", "ok");
/// batch.commit()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "a batch does nothing until it is committed"]
pub struct Batch {
    pub(super) engine: Arc<Engine>,
    pub(super) ops: Ops,
    /// The keyspaces written to, in order of ID.
    keyspaces: SmallVec<[Arc<KeyspaceState>; 2]>,
    /// The keyspace that was last inserted into, and its default time to live.
    last_default_ttl: Option<(u32, Option<Duration>)>,
    durability: Durability,
    refusal: Option<Error>,
}

impl Batch {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        let durability = engine.writer.durability;
        Self {
            engine,
            ops: Ops::default(),
            keyspaces: SmallVec::new(),
            last_default_ttl: None,
            durability,
            refusal: None,
        }
    }

    /// Adds a [`Keyspace::insert`].
    #[inline]
    pub fn insert(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let known = self.last_default_ttl.filter(|&(id, _)| id == keyspace.state.id);
        let look_up = || (keyspace.state.id, keyspace.state.last_view().layout.config.default_ttl);
        let (_, ttl) = *self.last_default_ttl.insert(known.unwrap_or_else(look_up));
        self.push(
            keyspace,
            &Op::put(key.as_ref(), value.as_ref(), self.engine.store.clock.expiry_ms(ttl)),
        );
    }

    /// Adds a [`Keyspace::insert_with_ttl`]. The time counts from this call.
    pub fn insert_with_ttl(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        self.push(
            keyspace,
            &Op::put(key.as_ref(), value.as_ref(), self.engine.store.clock.expiry_ms(Some(ttl))),
        );
    }

    /// Adds a [`Keyspace::remove`].
    pub fn remove(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) {
        self.push(keyspace, &Op::delete(key.as_ref()));
    }

    /// Adds a [`Keyspace::remove_range`].
    pub fn remove_range<K: ?Sized>(&mut self, keyspace: &Keyspace, range: impl KeyBounds<K>) {
        self.push(keyspace, &Op::DeleteRange(KeyRange::new(range)));
    }

    /// Adds a [`Keyspace::remove_prefix`]. An empty prefix clears the keyspace.
    pub fn remove_prefix(&mut self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) {
        self.push(keyspace, &Op::DeleteRange(KeyRange::prefix(prefix.as_ref())));
    }

    fn push(&mut self, keyspace: &Keyspace, op: &Op) {
        if self.refusal.is_some() {
            return;
        }
        let state = &keyspace.state;
        if let Err(error) =
            keyspace.check_belongs_to(&self.engine).and_then(|()| self.ops.push(state.id, op))
        {
            self.refusal = Some(error);
        } else if let Err(at) = self.keyspaces.binary_search_by_key(&state.id, |known| known.id) {
            self.keyspaces.insert(at, state.clone());
        }
    }

    /// Gives this batch a durability other than the store's.
    pub fn set_durability(&mut self, durability: Durability) {
        self.durability = durability;
    }

    /// How many writes it holds.
    pub fn len(&self) -> usize {
        self.ops.count as usize
    }

    /// Whether it holds no writes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it will take in the memtables: its keys and values, and 56 bytes a write.
    /// A range tombstone counts as 512 bytes and three times its bounds.
    pub fn size_bytes(&self) -> usize {
        self.ops.cost_bytes
    }

    /// Writes the batch. To be able to repeat it after an error, use [`Batch::try_commit`].
    pub fn commit(mut self) -> Result<()> {
        self.try_commit()
    }

    /// Writes the batch and empties it. After an error it keeps its writes, so that it can be
    /// committed again once the cause, such as a full disk, is gone.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = skipstone::Db::open(&dir)?;
    /// let mut batch = db.batch();
    /// batch.insert(&db.keyspace("k")?, "key", "value");
    /// batch.try_commit().or_else(|_| batch.try_commit())?;
    /// assert!(batch.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_commit(&mut self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        self.engine.writer.write(&mut self.ops, &self.keyspaces, self.durability)?;
        self.ops.clear();
        self.keyspaces.clear();
        self.last_default_ttl = None;
        Ok(())
    }

    /// Gives the writes to `commit`, unless one of them was refused.
    pub(super) fn commit_with(
        &mut self,
        commit: impl FnOnce(&mut Ops, &[Arc<KeyspaceState>], Durability) -> Result<()>,
    ) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        commit(&mut self.ops, &self.keyspaces, self.durability)
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
