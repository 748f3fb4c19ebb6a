//! Conditional writes: reading some keys and writing to them, with no other write in between.
//!
//! The keys are read before the write lock is taken, so other writers don't wait while a lookup goes
//! to the disk. Under the lock, only the keys that have been written since are read again, and those
//! are in the memtables.
//!
//! The reads see all that has been logged, visible or not, and the call returns only once that is
//! visible. So its answer never rests on a write whose sync may yet fail.

use std::cell::Cell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use super::claims::Scope;
use super::commit::{WriteLock, Writer};
use super::ops::{Op, Ops};
use crate::error::Result;
use crate::read::{Hit, Reader};
use crate::store::keyspace::KeyspaceState;
use crate::value::Value;

/// How often the keys are read outside the lock, if a flush or an expiry gets in between each time.
const UNLOCKED_READS: usize = 3;

impl Writer {
    /// Makes the key's value `new` if it is `expected`. Without a `ttl`, a key keeps its expiry time.
    pub fn swap(
        &self,
        keyspace: &Arc<KeyspaceState>,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
        ttl: Option<Duration>,
    ) -> Result<bool> {
        let compare = |hit: Hit| (Some(hit.value) == expected, hit.expires_ms);
        self.read_and_write(keyspace, &[key], compare, |found, ops| {
            let (is_as_expected, kept_expiry) =
                found[0].unwrap_or((expected.is_none(), self.default_expiry_ms(keyspace)?));
            let expires_ms = self.store.clock.expiry_ms(ttl).or(kept_expiry);
            match new {
                Some(value) if is_as_expected => {
                    ops.push(keyspace.id, &Op::put(key, value, expires_ms))?
                }
                None if is_as_expected && expected.is_some() => {
                    ops.push(keyspace.id, &Op::delete(key))?
                }
                _ => {}
            }
            Ok(is_as_expected)
        })
    }

    /// Gives each of `keys` that is absent its one of `values`, and returns what each held before.
    pub fn insert_absent(
        &self,
        keyspace: &Arc<KeyspaceState>,
        keys: &[&[u8]],
        values: &[&[u8]],
    ) -> Result<Vec<Option<Value>>> {
        self.read_and_write(
            keyspace,
            keys,
            |hit| Value::from(hit.value),
            |mut found, ops| {
                let (expires_ms, mut inserted) =
                    (self.default_expiry_ms(keyspace)?, HashMap::with_capacity(keys.len()));
                for ((&key, &value), found) in
                    keys.iter().zip(values).zip(&mut found).filter(|pair| pair.1.is_none())
                {
                    match inserted.entry(key) {
                        Entry::Occupied(first) => *found = Some(Value::from(*first.get())),
                        Entry::Vacant(place) => {
                            ops.push(keyspace.id, &Op::put(key, place.insert(value), expires_ms))?
                        }
                    }
                }
                Ok(found)
            },
        )
    }

    /// Writes the key's value again with another time to live. Returns whether it has a value.
    pub fn expire(
        &self,
        keyspace: &Arc<KeyspaceState>,
        key: &[u8],
        ttl: Option<Duration>,
    ) -> Result<bool> {
        self.read_and_write(
            keyspace,
            &[key],
            |hit| Value::from(hit.value),
            |found, ops| {
                let Some(value) = &found[0] else { return Ok(false) };
                ops.push(keyspace.id, &Op::put(key, value, self.store.clock.expiry_ms(ttl)))
                    .map(|()| true)
            },
        )
    }

    /// Returns once all writes so far are visible.
    pub fn wait_until_visible(&self) -> Result<()> {
        let logged_seq = self.store.sequences.logged();
        // A buffered write is made visible before the lock is given up.
        drop(self.lock_unchecked());
        if self.store.sequences.visible() < logged_seq {
            self.sync_through(logged_seq)
        } else {
            Ok(())
        }
    }

    /// When a key that is written now without a time to live of its own expires.
    #[inline]
    pub fn default_expiry_ms(&self, keyspace: &KeyspaceState) -> Result<Option<u64>> {
        Ok(self.store.clock.expiry_ms(keyspace.view()?.layout.config.default_ttl))
    }

    /// Looks `keys` up, gives `decide` what `keep` made of each value, and commits what it writes.
    fn read_and_write<T, R>(
        &self,
        keyspace: &Arc<KeyspaceState>,
        keys: &[&[u8]],
        keep: impl Fn(Hit) -> T,
        decide: impl FnOnce(Vec<Option<T>>, &mut Ops) -> Result<R>,
    ) -> Result<R> {
        let (lock, found) = self.lock_with_values(keyspace, keys, keep)?;
        let mut ops = Ops::default();
        let result = decide(found, &mut ops)?;
        lock.commit(&mut ops, std::slice::from_ref(keyspace), self.durability)?;
        Ok(result)
    }

    /// Gives `change` the key's value, and writes what it returns: a new value, or `None` to delete.
    ///
    /// `change` is the user's, so it runs under a [claim](super::claims) and not under the lock. The
    /// claim ends before the wait for the sync, so that many updates of one key share a sync.
    pub fn update(
        &self,
        keyspace: &Arc<KeyspaceState>,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        let store = &*self.store;
        let claim = self.claim(Scope::Key(keyspace.id, key.into()))?;
        let copy = |reader: Reader| reader.get(key, |hit| (Value::from(hit.value), hit.expires_ms));
        let old = store.read_from(store.sequences.logged(), keyspace, copy)?;
        let new = change(old.as_ref().map(|(value, _)| &value[..]));
        let mut ops = Ops::default();
        match (&new, old) {
            (Some(value), Some((_, expires_ms))) => {
                ops.push(keyspace.id, &Op::put(key, value, expires_ms))?
            }
            (Some(value), None) => {
                ops.push(keyspace.id, &Op::put(key, value, self.default_expiry_ms(keyspace)?))?
            }
            (None, Some(_)) => ops.push(keyspace.id, &Op::delete(key))?,
            (None, None) => {}
        }
        let lock = self.lock()?;
        drop(claim);
        lock.commit(&mut ops, std::slice::from_ref(keyspace), self.durability).map(|()| new)
    }

    /// The write lock, and what the keys hold while it lasts.
    fn lock_with_values<T>(
        &self,
        keyspace: &KeyspaceState,
        keys: &[&[u8]],
        keep: impl Fn(Hit) -> T,
    ) -> Result<(WriteLock<'_>, Vec<Option<T>>)> {
        let (store, first_expiry_ms) = (&*self.store, Cell::new(u64::MAX));
        let keep = |hit: Hit| {
            first_expiry_ms.update(|first| first.min(hit.expires_ms.unwrap_or(u64::MAX)));
            keep(hit)
        };
        let read_all = |reader: Reader| Ok((reader.seq, reader.multi_get_with(keys, keep)?));
        let lock = || {
            self.lock_unclaimed(|scope| {
                keys.iter().any(|key| scope.covers(keyspace.id, &Op::delete(key)))
            })
        };
        for _ in 0..UNLOCKED_READS {
            first_expiry_ms.set(u64::MAX);
            let (read_seq, mut found) =
                store.read_from(store.sequences.logged(), keyspace, read_all)?;
            let lock = lock()?;
            let bring_up_to_date = |reader: Reader| {
                if !reader.has_flushed_nothing_since(read_seq)
                    || reader.time.has_reached(first_expiry_ms.get())
                {
                    return Ok(false);
                }
                for (key, found) in keys.iter().zip(&mut found).filter(|_| reader.seq > read_seq) {
                    if reader.was_written_since(key, read_seq)? {
                        *found = reader.get(key, keep)?;
                    }
                }
                Ok(true)
            };
            if store.read_from(store.sequences.logged(), keyspace, bring_up_to_date)? {
                return Ok((lock, found));
            }
        }
        // By now the blocks are in the page cache.
        let lock = lock()?;
        Ok((lock, store.read_from(store.sequences.logged(), keyspace, read_all)?.1))
    }
}
