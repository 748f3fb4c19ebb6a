//! [`Routing`]: how to make one, and how to ask it where keys go.
//!
//! A routing never changes. The ways to derive the next one are in `reshape`.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use crate::MAX_PARTITIONS;
use crate::error::{Error, ensure};
use crate::modulo::{Modulo, Number};
use crate::ranges::{DigestForm, Ranges};
use crate::ring::{Node, Ring};
use crate::slot::{SLOT_COUNT, hash_tag};
use crate::slot_map::SlotMap;
use crate::splits::Splits;

/// A rule that sends each key to one of a number of partitions. Clones share their tables.
///
/// The default is hash slots with one partition.
#[derive(Clone, PartialEq, Eq)]
pub struct Routing {
    // These two follow from the scheme. They sit here so that a lookup in a keyspace with one
    // partition follows no pointer.
    partitions: usize,
    takes_any_key: bool,
    scheme: Arc<Scheme>,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Scheme {
    Slots(SlotMap),
    Modulo(Modulo),
    Ranges(Ranges),
    Ring(Ring),
}

/// Making a routing. Each of these refuses a partition count outside 1 to [`MAX_PARTITIONS`].
impl Routing {
    /// Redis Cluster's 16,384 hash slots, in one even stretch for each partition.
    pub fn slots(partitions: usize) -> Result<Self, Error> {
        Self::slots_with_count(SLOT_COUNT, partitions)
    }

    /// Hash slots with another slot count, up to 65,536. A power of two fills them most evenly.
    pub fn slots_with_count(slot_count: usize, partitions: usize) -> Result<Self, Error> {
        Ok(Self::of(Scheme::Slots(SlotMap::even(slot_count, partitions)?)))
    }

    /// The CRC32 (as in zlib) of the whole key, modulo the partition count.
    pub fn hash_modulo(partitions: usize) -> Result<Self, Error> {
        Self::modulo(Number::Crc32, partitions)
    }

    /// The key, read as a decimal integer below 2^64, modulo the partition count. Any other key
    /// is an error.
    ///
    /// ```
    /// let routing = skipstone_shard::Routing::id_modulo(10)?;
    /// assert_eq!(routing.partition_of(b"2023007")?, 7);
    /// assert!(routing.partition_of(b"ada").is_err());
    /// # Ok::<(), skipstone_shard::Error>(())
    /// ```
    pub fn id_modulo(partitions: usize) -> Result<Self, Error> {
        Self::modulo(Number::DecimalId, partitions)
    }

    /// Like [`id_modulo`](Self::id_modulo), for keys made by [`u64::to_be_bytes`].
    pub fn binary_id_modulo(partitions: usize) -> Result<Self, Error> {
        Self::modulo(Number::BigEndianId, partitions)
    }

    /// Ranges of keys. The boundaries ascend, and each is the first key of a further partition.
    pub fn ranges(boundaries: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Self, Error> {
        let mut given = boundaries.into_iter();
        let boundaries = given.by_ref().take(MAX_PARTITIONS - 1).map(|key| key.as_ref().to_vec());
        let boundaries = boundaries.collect();
        ensure!(given.next().is_none(), "more than {} boundaries", MAX_PARTITIONS - 1);
        Ok(Self::of(Scheme::Ranges(Ranges::new(boundaries)?)))
    }

    /// Ranges that share a sample of the keys evenly. The sample may be in any order.
    pub fn ranges_from_sample(
        sample: &[impl AsRef<[u8]>],
        partitions: usize,
    ) -> Result<Self, Error> {
        let sample = sample.iter().map(AsRef::as_ref).collect();
        Ok(Self::of(Scheme::Ranges(Ranges::of_sample(sample, partitions)?)))
    }

    /// Even ranges for keys that are digests. With 16 partitions, each has one leading hex digit.
    pub fn digest_ranges(form: DigestForm, partitions: usize) -> Result<Self, Error> {
        Ok(Self::of(Scheme::Ranges(Ranges::of_digests(form, partitions)?)))
    }

    /// A consistent-hash ring that honours hash tags. Node i is partition i, and has
    /// `virtual_nodes` points for each unit of its weight, up to 262,144 points in all.
    pub fn ring(nodes: impl IntoIterator<Item = Node>, virtual_nodes: u32) -> Result<Self, Error> {
        let nodes = nodes.into_iter().collect();
        Ok(Self::of(Scheme::Ring(Ring::new(nodes, virtual_nodes, Splits::default())?)))
    }

    /// A [`ring`](Self::ring) of equal nodes named `node-0`, `node-1` and so on.
    pub fn even_ring(partitions: usize, virtual_nodes: u32) -> Result<Self, Error> {
        Ok(Self::of(Scheme::Ring(Ring::numbered(partitions, virtual_nodes)?)))
    }

    pub(crate) fn modulo(number: Number, partitions: usize) -> Result<Self, Error> {
        Ok(Self::of(Scheme::Modulo(Modulo::new(number, partitions)?)))
    }

    pub(crate) fn of(scheme: Scheme) -> Self {
        let (partitions, takes_any_key) = match &scheme {
            Scheme::Slots(map) => (map.partitions(), true),
            Scheme::Modulo(modulo) => (modulo.partitions(), modulo.number == Number::Crc32),
            Scheme::Ranges(ranges) => (ranges.boundaries().len() + 1, true),
            Scheme::Ring(ring) => (ring.nodes.len(), true),
        };
        Self { partitions, takes_any_key, scheme: Arc::new(scheme) }
    }
}

/// Asking where keys go.
impl Routing {
    /// The number of partitions.
    #[inline]
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// The key's partition. Only the ID schemes can refuse a key.
    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> Result<usize, Error> {
        if self.partitions == 1 && self.takes_any_key {
            return Ok(0);
        }
        match self.scheme() {
            Scheme::Slots(map) => Ok(map.partition_of(key)),
            Scheme::Modulo(modulo) => modulo.partition_of(key),
            Scheme::Ranges(ranges) => Ok(ranges.partition_of(key)),
            Scheme::Ring(ring) => Ok(ring.partition_of(key)),
        }
    }

    /// Fails exactly when [`partition_of`](Self::partition_of) would, and hashes nothing.
    #[inline]
    pub fn check_key(&self, key: &[u8]) -> Result<(), Error> {
        if self.takes_any_key { Ok(()) } else { self.partition_of(key).map(drop) }
    }

    /// Whether every key is valid, as it is in all but the ID schemes.
    #[inline]
    pub fn takes_any_key(&self) -> bool {
        self.takes_any_key
    }

    /// The key's slot, if the scheme has slots.
    #[inline]
    pub fn slot_of(&self, key: &[u8]) -> Option<u16> {
        Some(self.slot_map()?.slot_of(key))
    }

    /// The number of slots, if the scheme has slots.
    pub fn slot_count(&self) -> Option<usize> {
        Some(self.slot_map()?.slot_count())
    }

    /// The partitions that a scan from `low` up to but not including `high` must visit. That is
    /// all of them, unless the scheme is ranges.
    pub fn partitions_for_range(&self, low: &[u8], high: Option<&[u8]>) -> Range<usize> {
        match self.scheme() {
            Scheme::Ranges(ranges) => ranges.partitions_for_range(low, high),
            _ => 0..self.partitions,
        }
    }

    /// The one partition that holds every key with this prefix: when the prefix fixes the hash
    /// tag (slots and ring), lies within one range, or there is only one partition.
    pub fn partition_for_prefix(&self, prefix: &[u8]) -> Option<usize> {
        match self.scheme() {
            _ if self.partitions == 1 => Some(0),
            Scheme::Slots(map) => hash_tag(prefix).map(|_| map.partition_of(prefix)),
            Scheme::Ring(ring) => hash_tag(prefix).map(|_| ring.partition_of(prefix)),
            Scheme::Ranges(ranges) => ranges.partition_for_prefix(prefix),
            Scheme::Modulo(_) => None,
        }
    }

    /// The partitions, in order, that can hold keys of these slots, pinned tags included. Fails
    /// if the scheme has no slots, or not these.
    pub fn partitions_for_slots(&self, slots: RangeInclusive<u16>) -> Result<Vec<usize>, Error> {
        let map = self.require_slots()?;
        map.check_slots(&slots)?;
        Ok(map.partitions_for_slots(slots))
    }

    /// The slots that a partition owns, as ascending ranges, if the scheme has slots.
    pub fn slots_of(&self, partition: usize) -> Option<Vec<RangeInclusive<u16>>> {
        let slots: Vec<u16> = self.slot_map()?.slots_of(partition).map(|s| s as u16).collect();
        Some(slots.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..=run[run.len() - 1]).collect())
    }

    /// The first key of each partition but the first, if the scheme is ranges.
    pub fn boundaries(&self) -> Option<&[Vec<u8>]> {
        let Scheme::Ranges(ranges) = self.scheme() else { return None };
        Some(ranges.boundaries())
    }

    /// The node of each partition, if the scheme is a ring.
    pub fn nodes(&self) -> Option<&[Node]> {
        let Scheme::Ring(ring) = self.scheme() else { return None };
        Some(&ring.nodes)
    }

    #[inline]
    pub(crate) fn scheme(&self) -> &Scheme {
        &self.scheme
    }

    #[inline]
    fn slot_map(&self) -> Option<&SlotMap> {
        let Scheme::Slots(map) = self.scheme() else { return None };
        Some(map)
    }

    pub(crate) fn require_slots(&self) -> Result<&SlotMap, Error> {
        self.slot_map().ok_or_else(|| {
            Error::Unsupported(format!("this needs hash slots, but the routing is {self}"))
        })
    }
}

impl Default for Routing {
    fn default() -> Self {
        Self::slots(1).expect("one partition is within the limits")
    }
}

/// A short description, such as `16384 hash slots, 4 partitions`.
impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        let count = |n: usize, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
        match self.scheme() {
            Scheme::Slots(map) => {
                parts.push(count(map.slot_count(), "hash slot"));
                let pins = [(map.pinned_slots(), "pinned slot"), (map.tags().len(), "pinned tag")];
                parts.extend(pins.iter().filter(|pin| pin.0 > 0).map(|pin| count(pin.0, pin.1)));
            }
            Scheme::Modulo(modulo) => {
                let number = match modulo.number {
                    Number::Crc32 => "CRC32",
                    Number::DecimalId => "ID",
                    Number::BigEndianId => "big-endian ID",
                };
                parts.push(format!("{number} modulo {}", modulo.modulus));
            }
            Scheme::Ranges(_) => parts.push("key ranges".into()),
            Scheme::Ring(ring) => {
                parts
                    .push(format!("ring ({})", count(ring.virtual_nodes as usize, "virtual node")));
            }
        }
        parts.push(count(self.partitions, "partition"));
        f.pad(&parts.join(", "))
    }
}

impl fmt::Debug for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Routing({self})")
    }
}
