//! A keyspace's calls that move keys between partitions and between stores.

use std::ops::RangeInclusive;
use std::path::Path;

use skipstone_shard::Routing;

use super::keyspace::Keyspace;
use crate::bulk::reshard::{ReshardReport, reshard};
use crate::bulk::slots::{self, SlotReport};
use crate::error::Result;

impl Keyspace {
    /// Changes the number of partitions under the same scheme, and returns when that is done.
    ///
    /// Reads, writes, snapshots and open scans go on undisturbed. It needs free disk for a copy of
    /// the partitions that change. If it fails or the process dies, the keyspace stays as it was.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let seen = skipstone::Db::open(&dir)?.keyspace("seen")?;
    /// seen.insert("key", "value")?;
    /// seen.reshard(8)?;
    /// assert_eq!(seen.routing().partitions(), 8);
    /// assert!(seen.contains_key("key")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reshard(&self, partitions: usize) -> Result<ReshardReport> {
        reshard(&self.engine.writer, &self.state, |routing| Ok(routing.resized(partitions)?))
    }

    /// As [`Keyspace::reshard`], to any routing. It fails if a stored key does not fit the new one,
    /// and while it runs such keys are refused.
    pub fn reshard_to(&self, routing: Routing) -> Result<ReshardReport> {
        reshard(&self.engine.writer, &self.state, |_| Ok(routing))
    }

    /// As [`Keyspace::reshard`], but moves half of one partition to a new one and touches no other.
    pub fn split_partition(&self, partition: usize) -> Result<ReshardReport> {
        reshard(&self.engine.writer, &self.state, |routing| Ok(routing.split(partition)?))
    }

    /// Writes the keys of `slots`, as they are at one instant, to a new folder of tables with their
    /// filters and expiry times. The keyspace must be routed by hash slots.
    ///
    /// ```
    /// # use skipstone::Db;
    /// # let dir = tempfile::tempdir()?;
    /// let full = Db::open(dir.path().join("full"))?.keyspace("k")?;
    /// let spare = Db::open(dir.path().join("spare"))?.keyspace("k")?;
    /// full.ingest([("user:101", "slot 13437"), ("user:102", "slot 1054")])?;
    ///
    /// let parcel = dir.path().join("parcel");
    /// full.export_slots(8192..=16383, &parcel)?;
    /// spare.import_slots(&parcel)?;
    /// full.drop_slots(&parcel)?;
    /// assert!(spare.contains_key("user:101")? && !full.contains_key("user:101")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn export_slots(
        &self,
        slots: RangeInclusive<u16>,
        path: impl AsRef<Path>,
    ) -> Result<SlotReport> {
        slots::export(&self.engine, &self.state, slots, path.as_ref())
    }

    /// Adds the keys of an export atomically, whatever this keyspace's partitions. It fails with
    /// [`Error::Conflict`](crate::Error::Conflict) if those slots already hold keys.
    ///
    /// Keys that have expired by this store's clock are left out. That is noted in the export's
    /// folder, so that [`Keyspace::drop_slots`] leaves them too.
    pub fn import_slots(&self, path: impl AsRef<Path>) -> Result<SlotReport> {
        slots::import(&self.engine, &self.state, path.as_ref())
    }

    /// Deletes the keys of the slots that were exported from this keyspace to `path`, atomically. It
    /// fails with [`Error::Conflict`](crate::Error::Conflict) if those slots have changed since, and the export is stale.
    ///
    /// It then compacts their partitions, one at a time, to give the space back.
    pub fn drop_slots(&self, path: impl AsRef<Path>) -> Result<SlotReport> {
        slots::drop_exported(&self.engine, &self.state, path.as_ref())
    }
}
