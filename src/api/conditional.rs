//! Conditional writes. Each reads and writes in one turn at the write lock.
//!
//! It reads all that has been logged, visible or not, and returns only once that is visible. So its
//! answer never rests on a write that a crash could still take back.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::keyspace::Keyspace;
use crate::arguments::Pair;
use crate::error::Result;
use crate::read::Reader;
use crate::store::commit::WriteLock;
use crate::value::Value;
use crate::write::ops::{Op, Ops};

impl Keyspace {
    /// Sets the key's value unless it has one, atomically. Returns whether the key was new.
    pub fn insert_if_absent(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<bool> {
        self.compare_and_swap(key, None, Some(value.as_ref()))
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
        self.read_and_write(|reader, write| {
            let mut found = reader.multi_get(&keys)?;
            let expires_ms = self.default_expiry_ms()?;
            let mut inserted = HashMap::with_capacity(keys.len());
            for ((&key, &value), found) in
                keys.iter().zip(&values).zip(&mut found).filter(|pair| pair.1.is_none())
            {
                match inserted.entry(key) {
                    Entry::Occupied(first) => *found = Some(Value::from(*first.get())),
                    Entry::Vacant(place) => write(Op::put(key, place.insert(value), expires_ms))?,
                }
            }
            Ok(found)
        })
    }

    /// Replaces the key's value with `new` if it is `expected`, atomically. `None` stands for an
    /// absent key on both sides. Returns whether it was as expected.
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
        let key = key.as_ref();
        self.read_and_write(|reader, write| {
            let is_as_expected =
                reader.get(key, |value| Some(value) == expected)?.unwrap_or(expected.is_none());
            match new {
                Some(value) if is_as_expected => {
                    write(Op::put(key, value, self.default_expiry_ms()?))?
                }
                None if is_as_expected && expected.is_some() => write(Op::delete(key))?,
                _ => {}
            }
            Ok(is_as_expected)
        })
    }

    /// Commits what `decide` writes, with no other write between its reads and the commit.
    fn read_and_write<R>(
        &self,
        decide: impl FnOnce(Reader, &mut dyn FnMut(Op) -> Result<()>) -> Result<R>,
    ) -> Result<R> {
        let (store, mut ops) = (&*self.store, Ops::default());
        let lock = WriteLock::take(store)?;
        let result = store.read(&self.space, |reader, _| {
            decide(Reader { seq: store.sequences.logged(), ..reader }, &mut |op| {
                ops.push(self.space.id, &op)
            })
        })?;
        lock.commit(&mut ops, std::slice::from_ref(&self.space), store.settings.durability)?;
        Ok(result)
    }
}
