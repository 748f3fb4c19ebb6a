//! Placing keys on purpose: finding a hash tag that lands in a wanted place, and checking that
//! keys landed together.
//!
//! A found tag is the least decimal number that fits, so the same question always has the same
//! answer.

use crate::error::{Error, check_partition};
use crate::routing::{Routing, Scheme};

/// Every one of 65,536 slots has a tag below this.
const MAX_TRIES: u32 = 1 << 22;

/// A hash tag, without braces, that puts keys in this one of the 16,384 slots.
///
/// ```
/// use skipstone_shard::{slot, tag_for_slot};
///
/// let tag = tag_for_slot(42)?;
/// assert_eq!(slot(format!("{{{tag}}}:anything")), 42);
/// # Ok::<(), skipstone_shard::Error>(())
/// ```
pub fn tag_for_slot(slot: u16) -> Result<String, Error> {
    Routing::default().tag_for_slot(slot)
}

/// The slot that all the keys share, as Redis Cluster demands of one command's keys. It is `None`
/// for no keys, and [`Error::CrossSlot`] names the first two that differ.
pub fn same_slot(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Option<u16>, Error> {
    common_slot(keys, |key| crate::slot(key))
}

/// Placing keys on purpose.
impl Routing {
    /// Like [`tag_for_slot`], with this routing's slot count. Fails if the scheme has no slots.
    pub fn tag_for_slot(&self, slot: u16) -> Result<String, Error> {
        let map = self.require_slots()?;
        map.check_slots(&(slot..=slot))?;
        find_tag(|tag| map.slot_of(tag) == slot, format_args!("slot {slot}"))
    }

    /// A hash tag, without braces, that puts keys in this partition. Fails if the scheme ignores
    /// tags, or the partition has no slots.
    pub fn tag_for_partition(&self, partition: usize) -> Result<String, Error> {
        check_partition(partition, self.partitions())?;
        let obstacle = match self.scheme() {
            Scheme::Slots(map) if map.slots_of(partition).next().is_none() => {
                format!("partition {partition} has no slots")
            }
            Scheme::Modulo(_) | Scheme::Ranges(_) => {
                format!("only hash slots and rings honour hash tags, but the routing is {self}")
            }
            Scheme::Slots(_) | Scheme::Ring(_) => {
                let fits = |tag: &[u8]| self.partition_of(tag) == Ok(partition);
                return find_tag(fits, format_args!("partition {partition}"));
            }
        };
        Err(Error::Unsupported(obstacle))
    }

    /// Like [`same_slot`], with this routing's slot count. Fails if the scheme has no slots.
    pub fn same_slot(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Option<u16>, Error> {
        let map = self.require_slots()?;
        common_slot(keys, |key| map.slot_of(key))
    }
}

/// A key with no braces goes where its tag would, so `fits` can route the bare tag.
fn find_tag(fits: impl Fn(&[u8]) -> bool, goal: std::fmt::Arguments) -> Result<String, Error> {
    let found = (0..MAX_TRIES).map(|n| n.to_string()).find(|tag| fits(tag.as_bytes()));
    found.ok_or_else(|| Error::Unsupported(format!("no tag below {MAX_TRIES} lands in {goal}")))
}

fn common_slot(
    keys: impl IntoIterator<Item: AsRef<[u8]>>,
    slot_of: impl Fn(&[u8]) -> u16,
) -> Result<Option<u16>, Error> {
    let mut keys = keys.into_iter();
    let Some(first) = keys.next() else { return Ok(None) };
    let slot = slot_of(first.as_ref());
    match keys.find(|key| slot_of(key.as_ref()) != slot) {
        None => Ok(Some(slot)),
        Some(other) => Err(Error::CrossSlot {
            keys: [first.as_ref().to_vec(), other.as_ref().to_vec()],
            slots: [slot, slot_of(other.as_ref())],
        }),
    }
}
