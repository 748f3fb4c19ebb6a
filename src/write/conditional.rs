//! Conditional writes: reading some keys and writing to them, with no other write in between.
//!
//! The keys are read before the write lock is taken, so other writers don't wait while a lookup goes
//! to the disk. Under the lock, only the keys that have been written since are read again, and those
//! are in the memtables.
//!
//! The reads see all that has been logged, visible or not, and the call returns only once that is
//! visible. So its answer never rests on a write that a crash could still take back.

use std::sync::Arc;

use skipstone_filter::hash;

use super::commit::{WriteLock, Writer};
use super::ops::Ops;
use crate::error::Result;
use crate::read::{Hit, Reader};
use crate::store::keyspace::KeyspaceState;

/// How often the keys are read outside the lock, if a flush gets in between each time.
const UNLOCKED_READS: usize = 3;

impl Writer {
    /// Looks `keys` up, gives `decide` what `keep` made of each value, and commits what it writes.
    pub fn read_and_write<T, R>(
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

    /// The write lock, and what the keys hold while it lasts.
    fn lock_with_values<T>(
        &self,
        keyspace: &KeyspaceState,
        keys: &[&[u8]],
        keep: impl Fn(Hit) -> T,
    ) -> Result<(WriteLock<'_>, Vec<Option<T>>)> {
        let store = &*self.store;
        let read_all = |reader: Reader| Ok((reader.seq, reader.multi_get_with(keys, &keep)?));
        for _ in 0..UNLOCKED_READS {
            let (read_seq, mut found) =
                store.read_from(store.sequences.logged(), keyspace, read_all)?;
            let lock = self.lock()?;
            let update = |reader: Reader| {
                // Once newer writes have been flushed, the memtables cannot say what has changed.
                let can_tell = reader.view.min_read_seq <= read_seq;
                if can_tell && reader.seq > read_seq {
                    for (key, found) in keys
                        .iter()
                        .zip(&mut found)
                        .filter(|(key, _)| was_written(&reader, key, read_seq))
                    {
                        *found = reader.get(key, &keep)?;
                    }
                }
                Ok(can_tell)
            };
            if store.read_from(store.sequences.logged(), keyspace, update)? {
                return Ok((lock, found));
            }
        }
        // By now the blocks are in the page cache.
        let lock = self.lock()?;
        Ok((lock, store.read_from(store.sequences.logged(), keyspace, read_all)?.1))
    }
}

/// Whether the memtables hold a write to `key`, or a range tombstone over it, from after `seq`.
fn was_written(reader: &Reader, key: &[u8], seq: u64) -> bool {
    let newest = reader.view.find_in_memtables(key, hash(key), reader.seq);
    newest.is_some_and(|version| version.seq > seq)
        || reader.view.covering(key, seq, reader.seq).is_some()
}
