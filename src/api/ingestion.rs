//! The handle of a bulk load.

use std::io::ErrorKind;
use std::time::Duration;

use skipstone_sstable::EntryKind;

use super::keyspace::Keyspace;
use crate::arguments::Pair;
use crate::bulk::in_place::InPlace;
use crate::bulk::ingest::{Load, OldKeys};
use crate::error::{IoContext, Result};
use crate::store::Store;

const PAIRS_BETWEEN_REPORTS: u64 = 1 << 16;

/// How far a bulk load has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IngestProgress {
    /// The pairs pushed so far.
    pub pushed: u64,
    /// How many of them the commit has dealt with. It equals `pushed` once the load is visible.
    pub committed: u64,
}

/// A bulk load in progress. It takes pairs in any order, in at most a quarter of the memory budget.
/// If a key repeats, the last wins.
///
/// Nothing is visible until the commit, and then all of it is, durably, as newer than every earlier
/// write. Dropped without a commit, or after an I/O error, it leaves nothing behind.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let list = skipstone::Db::open(&dir)?.keyspace("list")?;
/// list.insert("yesterday", "")?;
/// let mut load = list.ingestion()?;
/// load.on_progress(|progress| eprintln!("{} of {}", progress.committed, progress.pushed));
/// load.push("today", "")?;
/// load.commit_replacing()?;
/// assert_eq!(list.multi_contains(&["yesterday", "today"])?, [false, true]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a load does nothing until it is committed"]
pub struct Ingestion {
    load: Load,
    report: Box<dyn FnMut(IngestProgress) + Send>,
    should_stop: Box<dyn FnMut() -> bool + Send>,
}

impl Keyspace {
    /// Starts a bulk load, which is several times faster than batches for large inputs.
    pub fn ingestion(&self) -> Result<Ingestion> {
        Ok(Ingestion {
            load: Load::new(&self.engine, &self.state)?,
            report: Box::new(|_| {}),
            should_stop: Box::new(|| false),
        })
    }

    /// Loads `pairs` as one [`Ingestion`].
    pub fn ingest(&self, pairs: impl IntoIterator<Item: Pair>) -> Result<()> {
        let mut load = self.ingestion()?;
        for pair in pairs {
            let (key, value) = pair.key_and_value();
            load.push(key, value)?;
        }
        load.commit()
    }
}

impl Ingestion {
    /// Calls `report` now and then, during pushes and during the commit. It may use the store.
    pub fn on_progress(&mut self, report: impl FnMut(IngestProgress) + Send + 'static) {
        self.report = Box::new(report);
    }

    /// Asks `should_stop` every few thousand keys of the commit's merge, and once more after it. If
    /// it says yes, the commit fails with an [`Error::Io`](crate::Error::Io) of the kind `Interrupted`, and
    /// leaves nothing behind.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let list = skipstone::Db::open(&dir)?.keyspace("list")?;
    /// let mut load = list.ingestion()?;
    /// load.push("today", "")?;
    /// load.stop_when(|| true);
    /// assert_eq!(load.commit().unwrap_err().io_kind(), Some(std::io::ErrorKind::Interrupted));
    /// assert!(list.is_empty()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stop_when(&mut self, should_stop: impl FnMut() -> bool + Send + 'static) {
        self.should_stop = Box::new(should_stop);
    }

    /// Adds a pair. If it is refused as [`Error::InvalidInput`](crate::Error::InvalidInput), the load
    /// can go on without it.
    #[inline]
    pub fn push(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.push_expiring(key.as_ref(), value.as_ref(), self.load.start.config.default_ttl)
    }

    /// Adds a pair that expires once `ttl` has passed from now.
    pub fn push_with_ttl(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        self.push_expiring(key.as_ref(), value.as_ref(), Some(ttl))
    }

    /// Adds the pairs `(key(0), value(0))` to `(key(count - 1), value(count - 1))`, which are already in
    /// memory, such as in two columns. After an error, some of them may have been added.
    ///
    /// As a load's only push it is several times faster than a loop: the pairs are sorted where they
    /// lie, on up to four threads, and written once. That takes up to 8 bytes a pair beyond the memory
    /// budget. [`Ingestion::stop_when`] can stop it.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let list = skipstone::Db::open(&dir)?.keyspace("list")?;
    /// let digests = [[7; 20], [3; 20], [5; 20]];
    /// let mut load = list.ingestion()?;
    /// load.push_indexed(digests.len(), |row| &digests[row], |_| b"")?;
    /// load.commit()?;
    /// assert_eq!(list.len()?, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn push_indexed<'a>(
        &mut self,
        count: usize,
        key: impl Fn(usize) -> &'a [u8] + Sync,
        value: impl Fn(usize) -> &'a [u8] + Sync,
    ) -> Result<()> {
        let store = self.load.engine.store.clone();
        let mut go_on = || go_on(&mut self.should_stop, &store);
        if let (0, Ok(count)) = (self.load.pushed, u32::try_from(count)) {
            let (key, value) = (|at: u32| key(at as usize), |at: u32| value(at as usize));
            let expires_ms = store.clock.expiry_ms(self.load.start.config.default_ttl);
            self.load.push_in_place(InPlace { count, key, value, expires_ms }, &mut go_on)?;
            (self.report)(IngestProgress { pushed: self.load.pushed, committed: 0 });
            return Ok(());
        }
        for at in 0..count {
            if (at as u64).is_multiple_of(PAIRS_BETWEEN_REPORTS) {
                self::go_on(&mut self.should_stop, &store)?;
            }
            self.push(key(at), value(at))?;
        }
        Ok(())
    }

    fn push_expiring(&mut self, key: &[u8], value: &[u8], ttl: Option<Duration>) -> Result<()> {
        let expires_ms = self.load.engine.store.clock.expiry_ms(ttl);
        self.load.push(key, EntryKind::Put { value, expires_ms })?;
        if self.load.pushed.is_multiple_of(PAIRS_BETWEEN_REPORTS) {
            (self.report)(IngestProgress { pushed: self.load.pushed, committed: 0 });
        }
        Ok(())
    }

    /// Adds the pairs to the keyspace.
    pub fn commit(self) -> Result<()> {
        self.commit_with(OldKeys::Keep)
    }

    /// Makes the pairs the whole keyspace. There is no moment at which it is empty or mixed.
    pub fn commit_replacing(self) -> Result<()> {
        self.commit_with(OldKeys::Replace)
    }

    fn commit_with(self, old_keys: OldKeys) -> Result<()> {
        let Self { load, mut report, mut should_stop } = self;
        let (pushed, store) = (load.pushed, load.engine.store.clone());
        let mut progress = |committed: u64| {
            if committed.is_multiple_of(PAIRS_BETWEEN_REPORTS) && committed < pushed {
                report(IngestProgress { pushed, committed });
            }
            go_on(&mut should_stop, &store)
        };
        load.commit(old_keys, &mut progress, || Ok(()))?;
        report(IngestProgress { pushed, committed: pushed });
        Ok(())
    }
}

fn go_on(should_stop: &mut dyn FnMut() -> bool, store: &Store) -> Result<()> {
    let answer = if should_stop() { Err(ErrorKind::Interrupted.into()) } else { Ok(()) };
    answer.doing("finish the load into", &store.directory.path)
}

impl std::fmt::Debug for Ingestion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ingestion").field("pushed", &self.load.pushed).finish_non_exhaustive()
    }
}
