//! The model: what the store should hold, as one `BTreeMap` for each keyspace.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::time::Duration;

use super::ops::{Key, Read, Space, Value, Write};

pub type Pairs = Vec<(Key, Vec<u8>)>;

#[derive(Clone, Copy)]
pub struct Entry {
    pub value: Value,
    pub expires_ms: Option<u64>,
}

/// A clone is the model of a snapshot, since its time stands still too.
#[derive(Clone, Default)]
pub struct Model {
    maps: [BTreeMap<Key, Entry>; 2],
    pub now_ms: u64,
}

impl Model {
    fn is_live(&self, entry: &Entry) -> bool {
        entry.expires_ms.is_none_or(|expiry| expiry > self.now_ms)
    }

    /// The key's entry, unless it is absent or has expired.
    pub fn entry(&self, space: Space, key: &Key) -> Option<Entry> {
        self.maps[space as usize].get(key).copied().filter(|entry| self.is_live(entry))
    }

    pub fn get(&self, space: Space, key: &Key) -> Option<Vec<u8>> {
        self.entry(space, key).map(|entry| entry.value.bytes())
    }

    pub fn ttl(&self, space: Space, key: &Key) -> Option<Duration> {
        Some(Duration::from_millis(self.entry(space, key)?.expires_ms? - self.now_ms))
    }

    pub fn scan(&self, space: Space, is_wanted: impl Fn(&Key) -> bool) -> Pairs {
        let entries = self.maps[space as usize].iter();
        entries
            .filter(|(key, entry)| self.is_live(entry) && is_wanted(key))
            .map(|(key, entry)| (key.clone(), entry.value.bytes()))
            .collect()
    }

    /// The entries that `read` depends on. For a walk, which may stop early, there may be none.
    pub fn read_by(&self, space: Space, read: &Read) -> Pairs {
        self.scan(space, |key| match read {
            Read::Len => true,
            Read::Get(wanted) => key == wanted,
            Read::MultiGet(wanted) => wanted.contains(key),
            Read::Range(bounds, _) => bounds.contains(key),
            Read::Prefix(prefix, _) => key.0.starts_with(&prefix.0),
            Read::Walk(..) => false,
        })
    }

    pub fn insert(&mut self, space: Space, key: &Key, value: Value, expires_ms: Option<u64>) {
        self.maps[space as usize].insert(key.clone(), Entry { value, expires_ms });
    }

    pub fn write(&mut self, space: Space, write: &Write) {
        let map = &mut self.maps[space as usize];
        match write {
            Write::Insert(key, value) => self.insert(space, key, *value, None),
            Write::InsertWithTtlMs(key, value, ttl_ms) => {
                self.insert(space, key, *value, Some(self.now_ms + ttl_ms))
            }
            Write::Remove(key) => _ = map.remove(key),
            Write::RemovePrefix(prefix) => map.retain(|key, _| !key.0.starts_with(&prefix.0)),
            Write::RemoveRange(bounds) => map.retain(|key, _| !bounds.contains(key)),
            Write::Clear => map.clear(),
        }
    }

    /// Returns whether the key held `expected`, and so was swapped.
    pub fn compare_and_swap(
        &mut self,
        space: Space,
        key: &Key,
        expected: Option<&[u8]>,
        new: Option<Value>,
    ) -> bool {
        if self.get(space, key).as_deref() != expected {
            return false;
        }
        let expires_ms = self.entry(space, key).and_then(|entry| entry.expires_ms);
        match new {
            Some(value) => self.insert(space, key, value, expires_ms),
            None => _ = self.maps[space as usize].remove(key),
        }
        true
    }

    /// Removes some keys from `from`, and if `is_imported` puts them in the other keyspace.
    pub fn move_keys(&mut self, from: Space, is_moved: impl Fn(&Key) -> bool, is_imported: bool) {
        let moved: Vec<_> =
            self.maps[from as usize].extract_if(.., |key, _| is_moved(key)).collect();
        if is_imported {
            self.maps[from.other() as usize].extend(moved);
        }
    }
}
