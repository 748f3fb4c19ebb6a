//! The reads that a keyspace and a snapshot both offer, written once.
//!
//! They differ only in how they get a [`Reader`](crate::read::Reader), and in that a snapshot's take
//! the keyspace as an argument. A macro makes them inherent methods, so users import no trait.

use super::iter::Iter;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use crate::arguments::KeyBounds;
use crate::error::Result;
use crate::keys::ScanRange;
use crate::value::Value;

/// Gives `$handle` all the reads. It must have the methods `read` and `scan`.
macro_rules! reads {
    ($handle:ty $(, $keyspace:ident)?) => {
        impl $handle {
            /// The key's value.
            #[inline]
            pub fn get(&self, $($keyspace: &Keyspace,)? key: impl AsRef<[u8]>) -> Result<Option<Value>> {
                let key = key.as_ref();
                self.read($($keyspace,)? |reader| reader.get_value(key))
            }

            /// Whether the key has a value. The answer is exact: a filter's "maybe" is always
            /// followed up.
            #[inline]
            pub fn contains_key(&self, $($keyspace: &Keyspace,)? key: impl AsRef<[u8]>) -> Result<bool> {
                let key = key.as_ref();
                self.read($($keyspace,)? |reader| reader.contains_key(key))
            }

            /// What is left of the key's time to live. It is `None` if the key is absent or never
            /// expires.
            pub fn ttl(
                &self,
                $($keyspace: &Keyspace,)?
                key: impl AsRef<[u8]>,
            ) -> Result<Option<std::time::Duration>> {
                self.read($($keyspace,)? |reader| reader.ttl(key.as_ref()))
            }

            /// Each key's value, in the keys' order, all as of one moment. It overlaps the lookups'
            /// waits for memory and for the disk, and so is several times faster than calling
            /// [`get`](Self::get) for each.
            pub fn multi_get<K: AsRef<[u8]>>(
                &self,
                $($keyspace: &Keyspace,)?
                keys: &[K],
            ) -> Result<Vec<Option<Value>>> {
                self.read($($keyspace,)? |reader| reader.multi_get(keys))
            }

            /// Whether each key has a value, as [`multi_get`](Self::multi_get) would find.
            pub fn multi_contains<K: AsRef<[u8]>>(
                &self,
                $($keyspace: &Keyspace,)?
                keys: &[K],
            ) -> Result<Vec<bool>> {
                self.read($($keyspace,)? |reader| reader.multi_contains(keys))
            }

            /// All entries in key order. Later writes don't show in a scan.
            pub fn iter(&self $(, $keyspace: &Keyspace)?) -> Iter {
                self.scan($($keyspace,)? ScanRange::default())
            }

            /// The entries in `range`, in key order.
            ///
            /// A [range filter](crate::KeyspaceOptions::range_filter) lets it skip tables. If the
            /// bounds share a prefix, it also skips all that [`prefix`](Self::prefix) would.
            pub fn range(&self, $($keyspace: &Keyspace,)? range: impl KeyBounds) -> Iter {
                self.scan($($keyspace,)? ScanRange::new(range))
            }

            /// The entries whose key starts with `prefix`, in key order.
            ///
            /// If the prefix holds a whole `{hash tag}`, only one partition is read. A
            /// [prefix filter](crate::KeyspaceOptions::prefix_filter) lets it skip tables.
            pub fn prefix(&self, $($keyspace: &Keyspace,)? prefix: impl AsRef<[u8]>) -> Iter {
                self.scan($($keyspace,)? ScanRange::prefix(prefix.as_ref()))
            }
        }
    };
}

reads!(Keyspace);
reads!(Snapshot, keyspace);
