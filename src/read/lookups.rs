//! The lookups that users call, written once for all that can be read.

use std::time::Duration;

use super::{Hit, Reader};
use crate::error::Result;
use crate::value::Value;

/// One keyspace at one moment: a [`Reader`], or a transaction's view of one.
pub(crate) trait Lookups {
    /// The time that expiry is judged by.
    fn now_ms(&self) -> u64;

    /// What `take` makes of the key's value, if it has one.
    fn get<T>(&self, key: &[u8], take: impl FnMut(Hit) -> T) -> Result<Option<T>>;

    /// Calls `found` with the place and the value of each key that has one, in any order.
    fn for_each_hit<K: AsRef<[u8]>>(&self, keys: &[K], found: impl FnMut(usize, Hit))
    -> Result<()>;

    /// How many keys have a value.
    fn len(&self) -> Result<u64>;

    fn get_value(&self, key: &[u8]) -> Result<Option<Value>> {
        self.get(key, |hit| Value::from(hit.value))
    }

    fn contains_key(&self, key: &[u8]) -> Result<bool> {
        Ok(self.get(key, |_| ())?.is_some())
    }

    fn get_with<T>(&self, key: &[u8], take: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let mut take = Some(take);
        Ok(self.get(key, |hit| take.take().map(|take| take(hit.value)))?.flatten())
    }

    fn ttl(&self, key: &[u8]) -> Result<Option<Duration>> {
        let now_ms = self.now_ms();
        let expiry = self.get(key, |hit| hit.expires_ms)?.flatten();
        Ok(expiry.map(|expiry| Duration::from_millis(expiry.saturating_sub(now_ms))))
    }

    fn multi_get<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<Value>>> {
        let mut values = Vec::new();
        values.resize_with(keys.len(), || None);
        self.for_each_hit(keys, |place, hit| Value::copy_into(&mut values[place], hit.value))?;
        Ok(values)
    }

    fn multi_contains<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<bool>> {
        let mut answers = vec![false; keys.len()];
        self.for_each_hit(keys, |place, _| answers[place] = true)?;
        Ok(answers)
    }
}

impl Lookups for Reader<'_> {
    fn now_ms(&self) -> u64 {
        self.time.now_ms()
    }

    #[inline]
    fn get<T>(&self, key: &[u8], take: impl FnMut(Hit) -> T) -> Result<Option<T>> {
        Reader::get(self, key, take)
    }

    #[inline]
    fn for_each_hit<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        found: impl FnMut(usize, Hit),
    ) -> Result<()> {
        Reader::for_each_hit(self, keys, found)
    }

    fn len(&self) -> Result<u64> {
        self.count_keys()
    }

    // These two are repeated so that they are compiled here, with the whole lookup inlined, and not
    // in the user's crate.
    fn get_value(&self, key: &[u8]) -> Result<Option<Value>> {
        self.get(key, |hit| Value::from(hit.value))
    }

    fn contains_key(&self, key: &[u8]) -> Result<bool> {
        Ok(self.get(key, |_| ())?.is_some())
    }
}
