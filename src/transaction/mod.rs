//! Optimistic transactions.
//!
//! A transaction reads one snapshot with [its own writes](own_writes) laid over it, and notes
//! [what it has read](read_set). It takes no lock until its commit, which checks under the write lock
//! that nobody has written any of that since the snapshot. If so, the transaction would have read just
//! the same had it run at that instant, so transactions are serializable in the order of their commits.

mod own_writes;
mod range_set;
mod read_set;
mod reader;
pub(crate) mod scan;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use self::own_writes::OwnWrites;
use self::read_set::ReadSet;
pub(crate) use self::reader::TransactionReader;
use crate::engine::Engine;
use crate::engine::snapshot::Snapshot;
use crate::error::{Error, Result};
use crate::options::Durability;
use crate::read::Reader;
use crate::store::keyspace::KeyspaceState;
use crate::write::ops::Ops;

pub(crate) struct Transaction {
    snapshot: Snapshot,
    /// Shared with the scans that it has made.
    footprint: Arc<Mutex<Footprint>>,
    /// Whether other threads cannot write while it runs, so that it need not fear an expiry either.
    pub runs_alone: bool,
}

/// What a transaction has read and written.
struct Footprint {
    /// The keyspaces that it has read.
    reads: SmallVec<[(Arc<KeyspaceState>, ReadSet); 1]>,
    /// When the first of the values that it has read expires.
    first_expiry_ms: u64,
    writes: OwnWrites,
}

impl Footprint {
    fn reads_of(&mut self, keyspace: &Arc<KeyspaceState>) -> &mut ReadSet {
        let known = self.reads.iter().position(|(read, _)| read.id == keyspace.id);
        let at = known.unwrap_or_else(|| {
            self.reads.push((keyspace.clone(), ReadSet::default()));
            self.reads.len() - 1
        });
        &mut self.reads[at].1
    }

    fn note_expiry(&mut self, expires_ms: Option<u64>) {
        self.first_expiry_ms = self.first_expiry_ms.min(expires_ms.unwrap_or(u64::MAX));
    }
}

impl Transaction {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let footprint = Footprint {
            reads: SmallVec::new(),
            first_expiry_ms: u64::MAX,
            writes: OwnWrites::default(),
        };
        Self {
            snapshot: Snapshot::new(engine),
            footprint: Arc::new(footprint.into()),
            runs_alone: false,
        }
    }

    /// The footprint, with all of `ops`, which are the transaction's writes so far.
    fn footprint_with(&self, ops: &Ops) -> MutexGuard<'_, Footprint> {
        let mut footprint = self.footprint.lock();
        footprint.writes.catch_up(ops);
        footprint
    }

    /// Commits `ops` to `keyspaces`, unless something that was read has changed.
    pub fn commit(
        &self,
        ops: &mut Ops,
        keyspaces: &[Arc<KeyspaceState>],
        durability: Durability,
    ) -> Result<()> {
        // One that only reads took effect at its snapshot.
        if ops.count == 0 {
            return Ok(());
        }
        let (store, writer) = (&self.snapshot.engine.store, &self.snapshot.engine.writer);
        let footprint = self.footprint.lock();
        // Whatever may be slow to check is checked before the lock is taken, and only the rest under it.
        let (mut checked_seq, logged_seq) = (self.snapshot.moment.seq, store.sequences.logged());
        let is_quick = |(keyspace, reads): &(Arc<KeyspaceState>, ReadSet)| {
            reads.is_small() && keyspace.view().is_ok_and(|view| view.min_read_seq <= checked_seq)
        };
        let mut conflict = None;
        if logged_seq > checked_seq && !footprint.reads.iter().all(is_quick) {
            (conflict, checked_seq) = (self.find_conflict(&footprint, checked_seq)?, logged_seq);
        }
        if conflict.is_none() {
            let lock = writer.lock_unclaimed(|claimed| claimed.covers_any(ops))?;
            conflict = self.find_conflict(&footprint, checked_seq)?;
            if conflict.is_none() {
                return lock.commit(ops, keyspaces, durability);
            }
        }
        // The next try must see the write that this one lost to.
        writer.wait_until_visible()?;
        conflict.map_or(Ok(()), Err)
    }

    /// The conflict, if anything that was read has been written after `seq`, or has expired.
    fn find_conflict(&self, footprint: &Footprint, seq: u64) -> Result<Option<Error>> {
        let store = &self.snapshot.engine.store;
        let logged_seq = store.sequences.logged();
        for (keyspace, reads) in footprint.reads.iter().filter(|_| logged_seq > seq) {
            if store.read_from(logged_seq, keyspace, |reader: Reader| {
                reads.was_written_since(&reader, seq)
            })? {
                let message = format!(
                    "something that the transaction read in {:?} has been written since",
                    keyspace.name
                );
                return Ok(Some(Error::Conflict(message)));
            }
        }
        let has_expired = !self.runs_alone
            && footprint.first_expiry_ms < u64::MAX
            && footprint.first_expiry_ms <= store.clock.now_ms();
        Ok(has_expired
            .then(|| Error::Conflict("a key that the transaction read has expired since".into())))
    }
}
