//! A transaction's lookups: its own writes first, and then its snapshot.

use std::sync::Arc;

use super::Transaction;
use super::own_writes::OwnValue;
use crate::error::Result;
use crate::keys::{KeyRange, ScanRange};
use crate::read::lookups::Lookups;
use crate::read::{Hit, Reader};
use crate::store::keyspace::KeyspaceState;
use crate::write::ops::Ops;

/// One keyspace as a transaction sees it.
#[derive(Clone, Copy)]
pub(crate) struct TransactionReader<'a> {
    pub(super) transaction: &'a Transaction,
    /// The transaction's writes so far.
    pub(super) ops: &'a Ops,
    pub(super) keyspace: &'a Arc<KeyspaceState>,
    pub(super) snapshot: Reader<'a>,
}

impl Transaction {
    #[inline]
    pub fn read<R>(
        &self,
        ops: &Ops,
        keyspace: &Arc<KeyspaceState>,
        read: impl FnOnce(TransactionReader) -> Result<R>,
    ) -> Result<R> {
        self.snapshot.read(keyspace, |snapshot| {
            read(TransactionReader { transaction: self, ops, keyspace, snapshot })
        })
    }
}

impl TransactionReader<'_> {
    /// What the transaction has made of `key`. If nothing, the key is noted as read.
    fn own_or_note(&self, key: &[u8]) -> Option<OwnValue> {
        let mut footprint = self.transaction.footprint_with(self.ops);
        let own = footprint.writes.get(self.keyspace.id, key, footprint.writes.count);
        if own.is_none() {
            footprint.reads_of(self.keyspace).add_key(key);
        }
        own
    }

    fn own_hit<'v>(&self, own: &'v OwnValue) -> Option<Hit<'v>> {
        let hit = own.as_ref().map(|(value, expires_ms)| Hit { value, expires_ms: *expires_ms });
        hit.filter(|hit| hit.expires_ms.is_none_or(|expiry| expiry > self.now_ms()))
    }

    fn note_expiry(&self, hit: Hit) {
        if hit.expires_ms.is_some() {
            self.transaction.footprint.lock().note_expiry(hit.expires_ms);
        }
    }
}

impl Lookups for TransactionReader<'_> {
    fn now_ms(&self) -> u64 {
        self.snapshot.time.now_ms()
    }

    fn get<T>(&self, key: &[u8], mut take: impl FnMut(Hit) -> T) -> Result<Option<T>> {
        match self.own_or_note(key) {
            Some(own) => Ok(self.own_hit(&own).map(take)),
            None => self.snapshot.get(key, |hit| {
                self.note_expiry(hit);
                take(hit)
            }),
        }
    }

    fn for_each_hit<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        mut found: impl FnMut(usize, Hit),
    ) -> Result<()> {
        let (mut places, mut unwritten) = (Vec::new(), Vec::new());
        for (place, key) in keys.iter().map(K::as_ref).enumerate() {
            match self.own_or_note(key) {
                Some(own) => self.own_hit(&own).into_iter().for_each(|hit| found(place, hit)),
                None => {
                    places.push(place);
                    unwritten.push(key);
                }
            }
        }
        self.snapshot.for_each_hit(&unwritten, |at, hit| {
            self.note_expiry(hit);
            found(places[at], hit);
        })
    }

    /// The snapshot's count, put right for each key that was written. After a range delete, a scan.
    fn len(&self) -> Result<u64> {
        let written = self.transaction.footprint_with(self.ops).writes.all_keys(self.keyspace.id);
        if let Some(written) = written {
            let all = KeyRange::default();
            self.transaction.footprint.lock().reads_of(self.keyspace).ranges.insert(all);
            let (keys, values): (Vec<_>, Vec<_>) = written.into_iter().unzip();
            let added = values.iter().filter_map(|own| self.own_hit(own)).count() as u64;
            let mut replaced = 0;
            self.snapshot.for_each_hit(&keys, |_, _| replaced += 1)?;
            return Ok(self.snapshot.len()? + added - replaced);
        }
        let (mut scan, mut count) = (self.scan(ScanRange::default()), 0);
        while scan.advance(skipstone_sstable::Direction::Forward)?.is_some() {
            count += 1;
        }
        Ok(count)
    }
}
