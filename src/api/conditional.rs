//! A keyspace's conditional writes. Each is atomic against all other writers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use super::keyspace::Keyspace;
use crate::arguments::Pair;
use crate::error::Result;
use crate::read::Hit;
use crate::value::Value;
use crate::write::ops::Op;

impl Keyspace {
    /// Sets the key's value unless it has one, atomically. Returns whether the key was new.
    pub fn insert_if_absent(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<bool> {
        self.swap(key.as_ref(), None, Some(value.as_ref()), None)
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
        self.swap(key.as_ref(), None, Some(value.as_ref()), Some(ttl))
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
        let expires_ms = self.default_expiry_ms()?;
        self.engine.writer.read_and_write(
            &self.state,
            &keys,
            |hit| Value::from(hit.value),
            |mut found, ops| {
                let mut inserted = HashMap::with_capacity(keys.len());
                for ((&key, &value), found) in
                    keys.iter().zip(&values).zip(&mut found).filter(|pair| pair.1.is_none())
                {
                    match inserted.entry(key) {
                        Entry::Occupied(first) => *found = Some(Value::from(*first.get())),
                        Entry::Vacant(place) => {
                            ops.push(self.state.id, &Op::put(key, place.insert(value), expires_ms))?
                        }
                    }
                }
                Ok(found)
            },
        )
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
        self.swap(key.as_ref(), expected, new, None)
    }

    /// As [`Keyspace::compare_and_swap`], and the new value expires once `ttl` has passed from now.
    pub fn compare_and_swap_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: &[u8],
        ttl: Duration,
    ) -> Result<bool> {
        self.swap(key.as_ref(), expected, Some(new), Some(ttl))
    }

    fn swap(
        &self,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
        ttl: Option<Duration>,
    ) -> Result<bool> {
        let (asked_expiry, default_expiry) =
            (self.engine.store.clock.expiry_ms(ttl), self.default_expiry_ms()?);
        let compare = |hit: Hit| (Some(hit.value) == expected, hit.expires_ms);
        self.engine.writer.read_and_write(&self.state, &[key], compare, |found, ops| {
            let (is_as_expected, expires_ms) =
                found[0].unwrap_or((expected.is_none(), default_expiry));
            match new {
                Some(value) if is_as_expected => {
                    ops.push(self.state.id, &Op::put(key, value, asked_expiry.or(expires_ms)))?
                }
                None if is_as_expected && expected.is_some() => {
                    ops.push(self.state.id, &Op::delete(key))?
                }
                _ => {}
            }
            Ok(is_as_expected)
        })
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
        let (key, expires_ms) = (key.as_ref(), self.engine.store.clock.expiry_ms(ttl));
        self.engine.writer.read_and_write(
            &self.state,
            &[key],
            |hit| Value::from(hit.value),
            |found, ops| {
                let Some(value) = &found[0] else { return Ok(false) };
                ops.push(self.state.id, &Op::put(key, value, expires_ms)).map(|()| true)
            },
        )
    }
}
