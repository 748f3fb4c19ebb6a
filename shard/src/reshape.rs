//! From one routing to the next: resizing, splitting and pinning, and what each leaves in place.

use crate::error::{Error, check_partition};
use crate::routing::{Routing, Scheme};
use crate::slot_map::Pin;

/// Deriving the next routing.
impl Routing {
    /// The same scheme with another partition count, moving as few keys as the scheme allows.
    ///
    /// Partitions are added or dropped at the end. Slots are evened out, even if the count stays
    /// the same, and pins hold. Modulo forgets its splits. Ranges cannot be resized, because only
    /// the caller knows where to cut.
    pub fn resized(&self, partitions: usize) -> Result<Self, Error> {
        match self.scheme() {
            Scheme::Slots(map) => Ok(Self::of(Scheme::Slots(map.resized(partitions)?))),
            Scheme::Modulo(modulo) => Self::modulo(modulo.number, partitions),
            Scheme::Ring(ring) => Ok(Self::of(Scheme::Ring(ring.resized(partitions)?))),
            Scheme::Ranges(_) => Err(Error::Unsupported(
                "key ranges cannot be resized by a count alone: give the new boundaries".into(),
            )),
        }
    }

    /// Adds a last partition that takes half of `partition`, and touches no other. For ranges,
    /// use [`split_at`](Self::split_at).
    pub fn split(&self, partition: usize) -> Result<Self, Error> {
        check_partition(partition, self.partitions())?;
        Ok(Self::of(match self.scheme() {
            Scheme::Slots(map) => Scheme::Slots(map.split(partition)?),
            Scheme::Modulo(modulo) => Scheme::Modulo(modulo.clone().split(partition)?),
            Scheme::Ring(ring) => Scheme::Ring(ring.split(partition)?),
            Scheme::Ranges(_) => {
                let advice = "a key range is split at a key: give the new boundary";
                return Err(Error::Unsupported(advice.into()));
            }
        }))
    }

    /// Cuts the range that holds `key`, which starts the upper part. The ranges above it keep
    /// their keys, and their numbers go up by one.
    pub fn split_at(&self, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        let Scheme::Ranges(ranges) = self.scheme() else {
            let message = format!("only key ranges split at a key, but the routing is {self}");
            return Err(Error::Unsupported(message));
        };
        Ok(Self::of(Scheme::Ranges(ranges.split_at(key.as_ref())?)))
    }

    /// Lays a mapping table over hash slots: each row fixes a tag or some slots to a partition.
    /// A later row replaces an earlier one, and a tag's row beats its slot's.
    ///
    /// ```
    /// use skipstone_shard::{Pin, Routing};
    ///
    /// let table = Routing::slots(4)?.pinned([(Pin::Tag("acme".into()), 2)])?;
    /// assert_eq!(table.resized(9)?.partition_of(b"{acme}:invoice:1")?, 2);
    /// # Ok::<(), skipstone_shard::Error>(())
    /// ```
    pub fn pinned(&self, rows: impl IntoIterator<Item = (Pin, usize)>) -> Result<Self, Error> {
        let mut map = self.require_slots()?.clone();
        for (pin, partition) in rows {
            map.pin(pin, partition)?;
        }
        Ok(Self::of(Scheme::Slots(map)))
    }

    /// The partition of `next` that provably gets all the keys of `partition` and no others, so
    /// that its files can be kept. `None` means that there is no proof.
    pub fn keeps_partition(&self, next: &Self, partition: usize) -> Option<usize> {
        if partition >= self.partitions() {
            return None;
        }
        if self.partitions() == 1 && next.partitions() == 1 && next.takes_any_key() {
            return Some(0);
        }
        match (self.scheme(), next.scheme()) {
            (Scheme::Slots(old), Scheme::Slots(new)) => old.keeps(new, partition),
            (Scheme::Modulo(old), Scheme::Modulo(new)) => old.keeps(new, partition),
            (Scheme::Ranges(old), Scheme::Ranges(new)) => old.keeps(new, partition),
            (Scheme::Ring(old), Scheme::Ring(new)) => old.keeps(new, partition),
            _ => None,
        }
    }
}
