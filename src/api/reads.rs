//! The reads that a keyspace, a snapshot and a transaction all offer, written once.
//!
//! They differ only in how they get something to look keys up in, and in that the last two take the
//! keyspace as an argument. A macro makes them inherent methods, so users import no trait.

use std::time::Duration;

use super::iter::Iter;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use super::transaction::Transaction;
use crate::arguments::KeyBounds;
use crate::error::Result;
use crate::keys::ScanRange;
use crate::read::lookups::Lookups;
use crate::value::Value;

/// All the reads, for a handle that has the methods `read` and `scan`.
macro_rules! reads {
    ($visibility:vis $(, $keyspace:ident)?) => {
        /// The key's value.
        #[inline]
        $visibility fn get(&self, $($keyspace: &Keyspace,)? key: impl AsRef<[u8]>) -> Result<Option<Value>> {
            let key = key.as_ref();
            self.read($($keyspace,)? |reader| reader.get_value(key))
        }

        /// Whether the key has a value. The answer is exact: a filter's "maybe" is always
        /// followed up.
        #[inline]
        $visibility fn contains_key(&self, $($keyspace: &Keyspace,)? key: impl AsRef<[u8]>) -> Result<bool> {
            let key = key.as_ref();
            self.read($($keyspace,)? |reader| reader.contains_key(key))
        }

        /// What `take` makes of the key's value, which it borrows with no copy.
        $visibility fn get_with<R>(
            &self,
            $($keyspace: &Keyspace,)?
            key: impl AsRef<[u8]>,
            take: impl FnOnce(&[u8]) -> R,
        ) -> Result<Option<R>> {
            self.read($($keyspace,)? |reader| reader.get_with(key.as_ref(), take))
        }

        /// What is left of the key's time to live. It is `None` if the key is absent or never
        /// expires.
        $visibility fn ttl(
            &self,
            $($keyspace: &Keyspace,)?
            key: impl AsRef<[u8]>,
        ) -> Result<Option<Duration>> {
            self.read($($keyspace,)? |reader| reader.ttl(key.as_ref()))
        }

        /// Each key's value, in the keys' order, all as of one moment. It overlaps the lookups'
        /// waits for memory and for the disk, and so is several times faster than calling
        /// [`get`](Self::get) for each.
        $visibility fn multi_get<K: AsRef<[u8]>>(
            &self,
            $($keyspace: &Keyspace,)?
            keys: &[K],
        ) -> Result<Vec<Option<Value>>> {
            self.read($($keyspace,)? |reader| reader.multi_get(keys))
        }

        /// Whether each key has a value, as [`multi_get`](Self::multi_get) would find.
        $visibility fn multi_contains<K: AsRef<[u8]>>(
            &self,
            $($keyspace: &Keyspace,)?
            keys: &[K],
        ) -> Result<Vec<bool>> {
            self.read($($keyspace,)? |reader| reader.multi_contains(keys))
        }

        /// All entries in key order. Later writes don't show in a scan.
        $visibility fn iter(&self $(, $keyspace: &Keyspace)?) -> Iter {
            self.scan($($keyspace,)? ScanRange::default())
        }

        /// The entries in `range`, in key order.
        ///
        /// A [range filter](crate::KeyspaceOptions::range_filter) lets it skip tables. If the
        /// bounds share a prefix, it also skips all that [`prefix`](Self::prefix) would.
        $visibility fn range<K: ?Sized>(&self, $($keyspace: &Keyspace,)? range: impl KeyBounds<K>) -> Iter {
            self.scan($($keyspace,)? ScanRange::new(range))
        }

        /// The entries whose key starts with `prefix`, in key order.
        ///
        /// If the prefix holds a whole `{hash tag}`, only one partition is read. A
        /// [prefix filter](crate::KeyspaceOptions::prefix_filter) lets it skip tables.
        $visibility fn prefix(&self, $($keyspace: &Keyspace,)? prefix: impl AsRef<[u8]>) -> Iter {
            self.scan($($keyspace,)? ScanRange::prefix(prefix.as_ref()))
        }

        /// The exact number of keys. It reads all but the oldest run of each partition, and that too
        /// if it has many overwritten, deleted or expiring keys.
        $visibility fn len(&self $(, $keyspace: &Keyspace)?) -> Result<u64> {
            self.read($($keyspace,)? |reader| reader.len())
        }

        /// Whether there is no key.
        $visibility fn is_empty(&self $(, $keyspace: &Keyspace)?) -> Result<bool> {
            Ok(self.scan($($keyspace,)? ScanRange::default()).next_ref().transpose()?.is_none())
        }
    };
}

impl Keyspace {
    reads!(pub);
}

impl Snapshot {
    reads!(pub, keyspace);
}

impl Transaction {
    reads!(pub, keyspace);
}

impl Readable for Snapshot {
    reads!(, keyspace);
}

impl Readable for Transaction {
    reads!(, keyspace);
}

/// A [`Snapshot`] or a [`Transaction`], for code that reads from either.
///
/// ```
/// use skipstone::{Keyspace, Readable};
///
/// fn stock(from: &impl Readable, shelf: &Keyspace) -> skipstone::Result<u64> {
///     from.len(shelf)
/// }
/// # let dir = tempfile::tempdir()?;
/// # let db = skipstone::Db::open(&dir)?;
/// let (shelf, mut tx) = (db.keyspace("shelf")?, db.transaction());
/// tx.insert(&shelf, "tea", "");
/// assert_eq!([stock(&db.snapshot(), &shelf)?, stock(&tx, &shelf)?], [0, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Readable {
    /// As [`Keyspace::get`].
    fn get(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<Value>>;

    /// As [`Keyspace::contains_key`].
    fn contains_key(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<bool>;

    /// As [`Keyspace::get_with`].
    fn get_with<R>(
        &self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        take: impl FnOnce(&[u8]) -> R,
    ) -> Result<Option<R>>;

    /// As [`Keyspace::ttl`].
    fn ttl(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<Duration>>;

    /// As [`Keyspace::multi_get`].
    fn multi_get<K: AsRef<[u8]>>(
        &self,
        keyspace: &Keyspace,
        keys: &[K],
    ) -> Result<Vec<Option<Value>>>;

    /// As [`Keyspace::multi_contains`].
    fn multi_contains<K: AsRef<[u8]>>(&self, keyspace: &Keyspace, keys: &[K]) -> Result<Vec<bool>>;

    /// As [`Keyspace::iter`].
    fn iter(&self, keyspace: &Keyspace) -> Iter;

    /// As [`Keyspace::range`].
    fn range<K: ?Sized>(&self, keyspace: &Keyspace, range: impl KeyBounds<K>) -> Iter;

    /// As [`Keyspace::prefix`].
    fn prefix(&self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) -> Iter;

    /// As [`Keyspace::len`].
    fn len(&self, keyspace: &Keyspace) -> Result<u64>;

    /// As [`Keyspace::is_empty`].
    fn is_empty(&self, keyspace: &Keyspace) -> Result<bool>;
}
