//! The handle of a transaction.

use std::time::Duration;

use super::batch::Batch;
use super::db::Db;
use super::iter::Iter;
use super::keyspace::Keyspace;
use crate::arguments::KeyBounds;
use crate::error::{Error, Result};
use crate::keys::ScanRange;
use crate::options::Durability;
use crate::transaction::{self, TransactionReader};
use crate::write::claims::Scope;

/// How often [`Db::transact`] runs a transaction beside other writers.
const OPTIMISTIC_TRIES: usize = 4;

/// Reads and writes over any keyspaces that take effect at one instant, or not at all.
///
/// It has the reads of a [`Snapshot`](crate::Snapshot) and the writes of a [`Batch`]. The reads see the
/// store as it was when the transaction began, together with its own writes. It holds no lock, and
/// dropping it discards it. [`Db::transact`] runs one again after a conflict.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = skipstone::Db::open(&dir)?;
/// let (users, emails) = (db.keyspace("users")?, db.keyspace("emails")?);
/// let mut tx = db.transaction();
/// if !tx.contains_key(&emails, "ada@example.com")? {
///     tx.insert(&emails, "ada@example.com", "user:1");
///     tx.insert(&users, "user:1", "Ada");
/// }
/// assert_eq!(tx.prefix(&users, "user:").count(), 1);
///
/// emails.insert("ada@example.com", "user:2")?;
/// assert!(matches!(tx.commit(), Err(skipstone::Error::Conflict(_))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a transaction does nothing until it is committed"]
pub struct Transaction {
    reads: transaction::Transaction,
    writes: Batch,
}

impl Db {
    /// Begins a transaction. Transactions are optimistic and serializable.
    pub fn transaction(&self) -> Transaction {
        Transaction { reads: transaction::Transaction::new(&self.engine), writes: self.batch() }
    }

    /// Runs `body` in a transaction and commits it, and after a conflict runs it again. If `body` fails,
    /// nothing is written.
    ///
    /// It always finishes: after four conflicts, other threads' writes wait while `body` runs once more.
    /// So `body` must not wait for those, and should change nothing but the transaction.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = skipstone::Db::open(&dir)?;
    /// let (todo, doing) = (db.keyspace("todo")?, db.keyspace("doing")?);
    /// todo.insert("job 1", "")?;
    /// let job = db.transact(|tx| {
    ///     let (job, details) = tx.iter(&todo).next().ok_or("there is nothing to do")??;
    ///     tx.remove(&todo, &job);
    ///     tx.insert(&doing, &job, details);
    ///     Ok::<_, Box<dyn std::error::Error>>(job)
    /// })?;
    /// assert_eq!(job, "job 1");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn transact<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(&mut Transaction) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        for _ in 0..OPTIMISTIC_TRIES {
            let mut transaction = self.transaction();
            let result = body(&mut transaction)?;
            match transaction.commit() {
                Err(Error::Conflict(_)) => {}
                committed => return Ok(committed.map(|()| result)?),
            }
        }
        let _no_other_writer = self.engine.writer.claim(Scope::Store)?;
        self.engine.writer.wait_until_visible()?;
        let mut transaction = self.transaction();
        transaction.reads.runs_alone = true;
        let result = body(&mut transaction)?;
        Ok(transaction.commit().map(|()| result)?)
    }
}

impl Transaction {
    /// Adds a [`Keyspace::insert`].
    #[inline]
    pub fn insert(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.writes.insert(keyspace, key, value);
    }

    /// Adds a [`Keyspace::insert_with_ttl`]. The time counts from this call.
    pub fn insert_with_ttl(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        self.writes.insert_with_ttl(keyspace, key, value, ttl);
    }

    /// Adds a [`Keyspace::remove`].
    pub fn remove(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) {
        self.writes.remove(keyspace, key);
    }

    /// Adds a [`Keyspace::remove_range`].
    pub fn remove_range<K: ?Sized>(&mut self, keyspace: &Keyspace, range: impl KeyBounds<K>) {
        self.writes.remove_range(keyspace, range);
    }

    /// Adds a [`Keyspace::remove_prefix`]. An empty prefix clears the keyspace.
    pub fn remove_prefix(&mut self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) {
        self.writes.remove_prefix(keyspace, prefix);
    }

    /// Gives the commit a durability other than the store's.
    pub fn set_durability(&mut self, durability: Durability) {
        self.writes.set_durability(durability);
    }

    /// The size of its writes, as [`Batch::size_bytes`] counts it.
    pub fn size_bytes(&self) -> usize {
        self.writes.size_bytes()
    }

    /// Makes the writes. It fails with [`Error::Conflict`], and changes nothing, if a key or a range
    /// that the transaction read has been written since it began, or a value that it read has expired.
    /// A transaction that has written nothing never fails.
    pub fn commit(mut self) -> Result<()> {
        self.writes
            .commit_with(|ops, keyspaces, durability| self.reads.commit(ops, keyspaces, durability))
    }

    #[inline]
    pub(super) fn read<R>(
        &self,
        keyspace: &Keyspace,
        read: impl FnOnce(TransactionReader) -> Result<R>,
    ) -> Result<R> {
        keyspace.check_belongs_to(&self.writes.engine)?;
        self.reads.read(&self.writes.ops, &keyspace.state, read)
    }

    pub(super) fn scan(&self, keyspace: &Keyspace, range: ScanRange) -> Iter {
        Iter::of_transaction(
            &self.writes.engine,
            self.read(keyspace, |reader| Ok(reader.scan(range))),
        )
    }
}

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").field("writes", &self.writes.len()).finish_non_exhaustive()
    }
}
