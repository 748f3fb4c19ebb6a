//! Hash slots and the mapping table: an array from slot to partition, with pins over it.
//!
//! A pinned slot keeps its partition through every resize and split. A pinned tag overrides its
//! slot's partition for that tag alone, so two tags in one slot can be pinned apart.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::error::{Error, Quoted, check_count, check_name, check_partition, ensure};
use crate::slot::{hashed_part, slot_among};

/// CRC16 has no more values than this.
const MAX_SLOTS: usize = 1 << 16;
const MAX_PINNED_TAGS: usize = u16::MAX as usize;

/// Set in the entry of a pinned slot.
const PINNED: u16 = 1 << 15;
/// Set in the entry of a slot that holds a pinned tag, so other slots never search the tags.
const HAS_TAGS: u16 = 1 << 14;

/// What a row of a mapping table applies to. See [`Routing::pinned`](crate::Routing::pinned).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pin {
    /// Keys with this hash tag, given without braces, and the key that equals it.
    Tag(Vec<u8>),
    /// Keys in these slots, except those with a pinned tag.
    Slots(RangeInclusive<u16>),
}

/// Neighbouring slots with one owner. It starts where the run before it ends.
pub(crate) struct Run {
    pub last_slot: u16,
    pub partition: u16,
    pub pinned: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SlotMap {
    partitions: usize,
    /// For each slot, its partition and the two flags.
    entries: Vec<u16>,
    tags: BTreeMap<Vec<u8>, u16>,
}

fn owner(entry: u16) -> usize {
    usize::from(entry & !(PINNED | HAS_TAGS))
}

fn check_size(slot_count: usize, partitions: usize) -> Result<(), Error> {
    check_count(partitions)?;
    ensure!(
        (1..=MAX_SLOTS).contains(&slot_count),
        "the slot count must be from 1 to {MAX_SLOTS}, not {slot_count}"
    );
    ensure!(partitions <= slot_count, "{slot_count} slots cannot fill {partitions} partitions");
    Ok(())
}

impl SlotMap {
    /// Gives each partition one stretch of slots, cut at the slot nearest to an even share.
    pub fn even(slot_count: usize, partitions: usize) -> Result<Self, Error> {
        check_size(slot_count, partitions)?;
        let mut entries = Vec::with_capacity(slot_count);
        for partition in 0..partitions {
            let end = ((partition + 1) * slot_count + partitions / 2) / partitions;
            entries.resize(end, partition as u16);
        }
        Ok(Self { partitions, entries, tags: BTreeMap::new() })
    }

    pub fn from_runs(partitions: usize, runs: &[Run]) -> Result<Self, Error> {
        check_size(runs.last().map_or(0, |run| usize::from(run.last_slot) + 1), partitions)?;
        let mut entries = Vec::new();
        for run in runs {
            check_partition(run.partition.into(), partitions)?;
            let end = usize::from(run.last_slot) + 1;
            ensure!(end > entries.len(), "the run that ends at slot {} is out of order", end - 1);
            entries.resize(end, run.partition | if run.pinned { PINNED } else { 0 });
        }
        Ok(Self { partitions, entries, tags: BTreeMap::new() })
    }

    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let mut end = 0;
        self.entries.chunk_by(|a, b| (a ^ b) & !HAS_TAGS == 0).map(move |run| {
            end += run.len();
            let (partition, pinned) = (owner(run[0]) as u16, run[0] & PINNED != 0);
            Run { last_slot: (end - 1) as u16, partition, pinned }
        })
    }

    pub fn partitions(&self) -> usize {
        self.partitions
    }

    pub fn slot_count(&self) -> usize {
        self.entries.len()
    }

    pub fn tags(&self) -> &BTreeMap<Vec<u8>, u16> {
        &self.tags
    }

    pub fn pinned_slots(&self) -> usize {
        self.entries.iter().filter(|&entry| entry & PINNED != 0).count()
    }

    #[inline]
    pub fn slot_of(&self, key: &[u8]) -> u16 {
        slot_among(hashed_part(key), self.slot_count())
    }

    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> usize {
        self.partition_of_part(hashed_part(key))
    }

    #[inline]
    fn partition_of_part(&self, part: &[u8]) -> usize {
        let entry = self.entries[usize::from(slot_among(part, self.slot_count()))];
        if entry & HAS_TAGS != 0
            && let Some(&partition) = self.tags.get(part)
        {
            return partition.into();
        }
        owner(entry)
    }

    pub fn check_slots(&self, slots: &RangeInclusive<u16>) -> Result<(), Error> {
        let (first, last, count) = (slots.start(), slots.end(), self.slot_count());
        ensure!(first <= last, "the slot range {first}-{last} runs backwards");
        ensure!(
            usize::from(*last) < count,
            "there is no slot {last}: they are numbered 0 to {}",
            count - 1
        );
        Ok(())
    }

    /// The partitions, in order, that can hold a key of one of these slots.
    pub fn partitions_for_slots(&self, slots: RangeInclusive<u16>) -> Vec<usize> {
        let mut holds = vec![false; self.partitions];
        for &entry in slots.clone().map_while(|slot| self.entries.get(usize::from(slot))) {
            holds[owner(entry)] = true;
        }
        for (tag, &partition) in &self.tags {
            holds[usize::from(partition)] |= slots.contains(&slot_among(tag, self.slot_count()));
        }
        (0..self.partitions).filter(|&partition| holds[partition]).collect()
    }

    pub fn slots_of(&self, partition: usize) -> impl Iterator<Item = usize> {
        (0..self.slot_count()).filter(move |&slot| owner(self.entries[slot]) == partition)
    }

    pub fn pin(&mut self, pin: Pin, partition: usize) -> Result<(), Error> {
        check_partition(partition, self.partitions)?;
        match pin {
            Pin::Tag(tag) => {
                check_name("pinned tag", &tag)?;
                ensure!(!tag.contains(&b'}'), "give the tag {} without braces", Quoted(&tag));
                let slot = slot_among(&tag, self.slot_count());
                self.entries[usize::from(slot)] |= HAS_TAGS;
                self.tags.insert(tag, partition as u16);
                ensure!(self.tags.len() <= MAX_PINNED_TAGS, "over {MAX_PINNED_TAGS} pinned tags");
            }
            Pin::Slots(slots) => {
                self.check_slots(&slots)?;
                for slot in slots {
                    let entry = &mut self.entries[usize::from(slot)];
                    *entry = *entry & HAS_TAGS | PINNED | partition as u16;
                }
            }
        }
        Ok(())
    }

    /// Shares the unpinned slots evenly among `partitions`, moving as few as that allows.
    pub fn resized(&self, partitions: usize) -> Result<Self, Error> {
        check_size(self.slot_count(), partitions)?;
        let pinned_slots = self.entries.iter().filter(|&entry| entry & PINNED != 0);
        let pins = pinned_slots.chain(self.tags.values());
        if let Some(highest) = pins.map(|&entry| owner(entry)).max() {
            ensure!(
                highest < partitions,
                "cannot shrink to {partitions} partitions while keys are pinned to partition \
                 {highest}: pin them elsewhere first"
            );
        }

        let mut room = self.quotas(partitions);
        let mut homeless = Vec::new();
        for slot in self.unpinned_slots() {
            match room.get_mut(owner(self.entries[slot])) {
                Some(left) if *left > 0 => *left -= 1,
                _ => homeless.push(slot),
            }
        }
        let vacancies = room.iter().enumerate().flat_map(|(p, &left)| std::iter::repeat_n(p, left));
        Ok(self.with_moves(partitions, homeless.into_iter().zip(vacancies)))
    }

    /// How many unpinned slots each of `partitions` is to have. The odd slots go to those that
    /// hold the most already, where they need not move.
    fn quotas(&self, partitions: usize) -> Vec<usize> {
        let mut held = vec![0; partitions.max(self.partitions)];
        for slot in self.unpinned_slots() {
            held[owner(self.entries[slot])] += 1;
        }
        let total: usize = held.iter().sum();
        let mut fullest_first: Vec<usize> = (0..partitions).collect();
        fullest_first.sort_by_key(|&partition| Reverse(held[partition]));
        let mut quotas = vec![total / partitions; partitions];
        for &partition in &fullest_first[..total % partitions] {
            quotas[partition] += 1;
        }
        quotas
    }

    /// Gives the upper half of the partition's unpinned slots to a new last partition.
    pub fn split(&self, partition: usize) -> Result<Self, Error> {
        let slots: Vec<usize> =
            self.unpinned_slots().filter(|&slot| owner(self.entries[slot]) == partition).collect();
        ensure!(slots.len() >= 2, "partition {partition} has under two unpinned slots to split");
        check_size(self.slot_count(), self.partitions + 1)?;
        let upper = slots[slots.len().div_ceil(2)..].iter().map(|&slot| (slot, self.partitions));
        Ok(self.with_moves(self.partitions + 1, upper))
    }

    fn unpinned_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.slot_count()).filter(|&slot| self.entries[slot] & PINNED == 0)
    }

    fn with_moves(&self, partitions: usize, moves: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut next = Self { partitions, ..self.clone() };
        for (slot, partition) in moves {
            next.entries[slot] = next.entries[slot] & HAS_TAGS | partition as u16;
        }
        next
    }

    /// The partition of `next` with the same slots and the same pinned tags.
    pub fn keeps(&self, next: &Self, partition: usize) -> Option<usize> {
        if self.slot_count() != next.slot_count() {
            return None;
        }
        let slots = self.entries.iter().zip(&next.entries).map(|(&a, &b)| (owner(a), owner(b)));
        let tags = self.tags.keys().chain(next.tags.keys());
        let tags = tags.map(|tag| (self.partition_of_part(tag), next.partition_of_part(tag)));
        let mut moves = slots.chain(tags);
        let (_, heir) = moves.clone().find(|&(from, _)| from == partition)?;
        moves.all(|(from, to)| (from == partition) == (to == heir)).then_some(heir)
    }
}
