//! Snapshots: reads of all keyspaces as of one moment.

use std::sync::Arc;

use super::iter::Iter;
use super::keyspace::Keyspace;
use crate::engine::snapshot;
use crate::error::Result;
use crate::keys::ScanRange;
use crate::read::Reader;
use crate::read::scan::Query;

/// All keyspaces as they were at one moment. Time stands still in it too, so nothing expires.
///
/// While it lives, compaction keeps the versions that it sees. It holds no memory, except that on a
/// read-only store it keeps the memtables that it began with.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = skipstone::Db::open(&dir)?;
/// let prices = db.keyspace("prices")?;
/// prices.insert("tea", "3")?;
/// let before = db.snapshot();
/// prices.insert("tea", "4")?;
/// assert_eq!(before.get(&prices, "tea")?.unwrap(), "3");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Snapshot(pub(super) Arc<snapshot::Snapshot>);

impl Snapshot {
    #[inline]
    pub(super) fn read<R>(
        &self,
        keyspace: &Keyspace,
        read: impl FnOnce(Reader) -> Result<R>,
    ) -> Result<R> {
        keyspace.check_belongs_to(&self.0.engine)?;
        self.0.read(&keyspace.state, read)
    }

    #[inline]
    pub(super) fn scan(&self, keyspace: &Keyspace, range: ScanRange) -> Iter {
        Iter::new(&self.0.engine, self.read(keyspace, |reader| Ok(Query::new(reader, range))))
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Snapshot").field("seq", &self.0.moment.seq).finish_non_exhaustive()
    }
}
