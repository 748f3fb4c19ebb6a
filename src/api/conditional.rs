//! A keyspace's conditional writes. Each is atomic against all other writers.

use std::time::Duration;

use super::keyspace::Keyspace;
use crate::arguments::Pair;
use crate::error::Result;
use crate::value::Value;

impl Keyspace {
    /// Sets the key's value unless it has one, atomically. Returns whether the key was new.
    pub fn insert_if_absent(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<bool> {
        self.engine.writer.swap(&self.state, key.as_ref(), None, Some(value.as_ref()), None)
    }

    /// As [`Keyspace::insert_if_absent`], for a value that expires once `ttl` has passed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let dir = tempfile::tempdir()?;
    /// # let leases = skipstone::Db::open(&dir)?.keyspace("leases")?;
    /// let minute = Duration::from_secs(60);
    /// assert!(leases.insert_if_absent_with_ttl("leader", "a", minute)?);
    /// assert!(!leases.insert_if_absent_with_ttl("leader", "b", minute)?);
    /// // The holder renews its lease.
    /// assert!(leases.compare_and_swap_with_ttl("leader", Some(b"a"), b"a", 2 * minute)?);
    /// assert!(leases.ttl("leader")? > Some(minute));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn insert_if_absent_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<bool> {
        self.engine.writer.swap(&self.state, key.as_ref(), None, Some(value.as_ref()), Some(ttl))
    }

    /// [`Keyspace::insert_if_absent`] for many pairs, in one atomic commit.
    ///
    /// Returns, for each pair, the value that was already there, or `None` if the pair was
    /// inserted. If a key repeats, the first wins and the later ones are given its value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let chunks = skipstone::Db::open(&dir)?.keyspace("chunks")?;
    /// let found = chunks.multi_insert_if_absent([("a", "1"), ("b", "2"), ("a", "3")])?;
    /// assert_eq!(found, [None, None, Some(b"1"[..].into())]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn multi_insert_if_absent(
        &self,
        pairs: impl IntoIterator<Item: Pair>,
    ) -> Result<Vec<Option<Value>>> {
        let pairs: Vec<_> = pairs.into_iter().collect();
        let (keys, values): (Vec<_>, Vec<_>) = pairs.iter().map(Pair::key_and_value).unzip();
        self.engine.writer.insert_absent(&self.state, &keys, &values)
    }

    /// Replaces the key's value with `new` if it is `expected`, atomically. `None` stands for an
    /// absent key on both sides. Returns whether it was as expected.
    ///
    /// A key that was there keeps its expiry time. A new one gets the keyspace's default.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let locks = skipstone::Db::open(&dir)?.keyspace("locks")?;
    /// assert!(locks.compare_and_swap("leader", None, Some(b"a"))?);
    /// assert!(!locks.compare_and_swap("leader", Some(b"b"), None)?);
    /// assert!(locks.compare_and_swap("leader", Some(b"a"), None)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        self.engine.writer.swap(&self.state, key.as_ref(), expected, new, None)
    }

    /// As [`Keyspace::compare_and_swap`], and the new value expires once `ttl` has passed from now.
    pub fn compare_and_swap_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: &[u8],
        ttl: Duration,
    ) -> Result<bool> {
        self.engine.writer.swap(&self.state, key.as_ref(), expected, Some(new), Some(ttl))
    }

    /// Replaces the key's value with what `change` makes of it, atomically, and returns the new
    /// value. `None` stands for an absent key on both sides. The key keeps its expiry time.
    ///
    /// `change` is called once. Other threads' writes to this key wait for it, and so does the last try
    /// of a [`transact`](crate::Db::transact). If it panics, nothing changes. Threads that
    /// update one key at the same time share their syncs.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let visits = skipstone::Db::open(&dir)?.keyspace("visits")?;
    /// let add_one = |old: Option<&[u8]>| {
    ///     let count = old.map_or(0, |old| u64::from_be_bytes(old.try_into().unwrap()));
    ///     Some((count + 1).to_be_bytes().to_vec())
    /// };
    /// visits.update("home", add_one)?;
    /// assert_eq!(visits.update("home", add_one)?.unwrap(), 2u64.to_be_bytes());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update(
        &self,
        key: impl AsRef<[u8]>,
        change: impl FnOnce(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<Option<Value>> {
        Ok(self
            .engine
            .writer
            .update(&self.state, key.as_ref(), change)?
            .map(|new| Value::from(&new[..])))
    }

    /// Makes the key expire once `ttl` has passed from now, or with `None` never, and keeps its
    /// value. Returns whether the key was there.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let dir = tempfile::tempdir()?;
    /// # let sessions = skipstone::Db::open(&dir)?.keyspace("sessions")?;
    /// sessions.insert_with_ttl("ada", "token", Duration::from_secs(60))?;
    /// assert!(sessions.expire("ada", None)?);
    /// assert_eq!(sessions.ttl("ada")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn expire(&self, key: impl AsRef<[u8]>, ttl: Option<Duration>) -> Result<bool> {
        self.engine.writer.expire(&self.state, key.as_ref(), ttl)
    }
}
