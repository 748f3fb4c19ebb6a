//! The read path. Point lookups go through the [`skip`] layer; scans [`merge`] every source.

mod batch;
pub(crate) mod head_start;
pub(crate) mod merge;
pub(crate) mod scan;
mod skip;
pub(crate) mod source;

use skipstone_sstable::Version;

use crate::clock::SteadyClock;
use crate::error::Result;
use crate::value::Value;
use crate::version::view::View;

/// The time that expiry is judged by.
#[derive(Clone, Copy)]
pub(crate) enum Time<'a> {
    /// Asked only when a value with an expiry time is met.
    Live(&'a SteadyClock),
    Frozen(u64),
}

impl Time<'_> {
    #[inline]
    pub fn now_ms(self) -> u64 {
        match self {
            Self::Live(clock) => clock.now_ms(),
            Self::Frozen(time_ms) => time_ms,
        }
    }
}

/// A keyspace at one point in the order of writes.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub view: &'a View,
    pub seq: u64,
    pub time: Time<'a>,
}

impl Reader<'_> {
    /// What the key holds, given the newest of its versions that this reader sees. An expired or
    /// covered version ends the search like a delete, and never uncovers an older one.
    #[inline(always)]
    pub fn value_of<'v>(&self, key: &[u8], version: Version<'v>) -> Option<&'v [u8]> {
        let is_dead = version.expires_ms.is_some_and(|expiry| expiry <= self.time.now_ms())
            || self.view.covering(key, version.seq, self.seq).is_some();
        version.value.filter(|_| !is_dead)
    }
}

/// The lookups that keyspaces and snapshots offer. They are not generic where they need not be, so
/// that they are compiled once, here, with everything inlined into them.
impl Reader<'_> {
    pub fn get_value(&self, key: &[u8]) -> Result<Option<Value>> {
        self.get(key, |value| Value::from(value))
    }

    pub fn contains_key(&self, key: &[u8]) -> Result<bool> {
        Ok(self.get(key, |_| ())?.is_some())
    }

    pub fn multi_get<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<Value>>> {
        let mut values = Vec::new();
        values.resize_with(keys.len(), || None);
        self.for_each_found(keys, |place, value| Value::copy_into(&mut values[place], value))?;
        Ok(values)
    }

    pub fn multi_contains<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<bool>> {
        let mut answers = vec![false; keys.len()];
        self.for_each_found(keys, |place, _| answers[place] = true)?;
        Ok(answers)
    }
}
