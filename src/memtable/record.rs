//! A write in the arena.
//!
//! ```text
//! entry length (4) | earlier (4) | previous (4) | [jump (4) | depth (4)] | entry | padding
//! ```
//!
//! All keyspaces share the arena, so `earlier` links a record to the one before it in its own
//! memtable. `previous` links it to the older version of its key. A key's first record has none, and
//! no jump or depth. The entry is encoded as in a table, with one version.

use std::io;

use skipstone_sstable::codec::put_varint;
use skipstone_sstable::{Entry, Version};

use super::arena::ArenaWriter;

/// Records start at multiples of this, and an ID is an offset divided by it.
pub(super) const ALIGN: usize = 4;
/// A key's versions form a skip list, so that an old snapshot passes a hot key's rewrites in
/// logarithmic time. Every so many versions, one is a *landmark*. The others jump to the landmark
/// before them, and landmarks jump further.
const LANDMARK_EVERY: u32 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    arena: &'a [u8],
    pub(super) id: u32,
    previous: u32,
    entry: Entry<'a>,
}

#[inline]
fn word(arena: &[u8], id: u32, number: usize) -> u32 {
    u32::from_le_bytes(arena.as_chunks().0[id as usize + number])
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(super) fn at(arena: &'a [u8], id: u32) -> Self {
        let (len, previous) = (word(arena, id, 0) as usize, word(arena, id, 2));
        let start = id as usize * ALIGN + if previous == 0 { 12 } else { 20 };
        let entry = Entry::decode(&arena[start..start + len]).expect("the memtable encoded it");
        Self { arena, id, previous, entry }
    }

    /// The record `id` and all the earlier ones of its memtable, the latest first.
    pub(super) fn back_from(arena: &'a [u8], id: u32) -> impl Iterator<Item = Self> {
        let at = move |id: u32| (id != 0).then(|| Self::at(arena, id));
        std::iter::successors(at(id), move |record| at(word(arena, record.id, 1)))
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.entry.key()
    }

    #[inline]
    fn is_first(&self) -> bool {
        self.previous == 0
    }

    /// The ID of a landmark before this record, or its own if it is the first.
    fn jump(&self) -> u32 {
        if self.is_first() { self.id } else { word(self.arena, self.id, 3) }
    }

    /// How many records of its key come before it.
    fn depth(&self) -> u32 {
        if self.is_first() { 0 } else { word(self.arena, self.id, 4) }
    }

    /// The jump of the record that follows this one. Among landmarks, two equal jumps in a row are
    /// joined into one (Myers, "An applicative random-access stack", 1983).
    fn next_jump(&self) -> u32 {
        let nearest =
            if self.depth().is_multiple_of(LANDMARK_EVERY) { self.id } else { self.jump() };
        if !(self.depth() + 1).is_multiple_of(LANDMARK_EVERY) {
            return nearest;
        }
        let near = Self::at(self.arena, nearest);
        let middle = Self::at(self.arena, near.jump());
        let far = Self::at(self.arena, middle.jump());
        if near.depth() - middle.depth() == middle.depth() - far.depth() { far.id } else { near.id }
    }

    #[inline]
    pub fn version(&self) -> Version<'a> {
        self.entry.version_at(u64::MAX).expect("a record has a version")
    }

    /// The newest version, from this one back, that a reader at `seq` sees.
    #[inline]
    pub fn version_at(self, seq: u64) -> Option<Version<'a>> {
        let version = self.version();
        if version.seq <= seq { Some(version) } else { self.older_version_at(seq) }
    }

    fn older_version_at(self, seq: u64) -> Option<Version<'a>> {
        self.way_back_to(seq).map(|record| record.version()).find(|version| version.seq <= seq)
    }

    /// Ever older records, which leave out only those that a reader at `seq` cannot see.
    fn way_back_to(self, seq: u64) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), move |record| {
            let landmark = (!record.is_first()).then(|| Self::at(record.arena, record.jump()))?;
            let is_too_new = landmark.version().seq > seq;
            Some(if is_too_new { landmark } else { Self::at(record.arena, record.previous) })
        })
    }
}

/// An arena for records whose keys and values, with their overhead, take `capacity_bytes`.
pub(super) fn new_arena(capacity_bytes: usize) -> io::Result<ArenaWriter> {
    let mut arena = ArenaWriter::new(capacity_bytes + ALIGN)?;
    // No record lies at offset 0, so the ID 0 can mean "none".
    arena.append([&[0; ALIGN], &[]]);
    Ok(arena)
}

/// Appends a record and returns its ID.
#[inline]
pub(super) fn append(
    arena: &mut ArenaWriter,
    key: &[u8],
    version: Version,
    previous: Option<Record>,
    earlier: u32,
) -> u32 {
    let scratch = &mut arena.scratch;
    scratch.clear();
    scratch.extend_from_slice(&[0; 4]);
    scratch.extend_from_slice(&earlier.to_le_bytes());
    scratch.extend_from_slice(&previous.map_or(0, |record| record.id).to_le_bytes());
    if let Some(previous) = previous {
        scratch.extend_from_slice(&previous.next_jump().to_le_bytes());
        scratch.extend_from_slice(&(previous.depth() + 1).to_le_bytes());
    }
    // The value may be large, so it goes straight to the arena.
    let (entry_start, value) = (scratch.len(), version.payload());
    put_varint(scratch, key.len() as u64);
    scratch.extend_from_slice(key);
    version.encode_header(false, scratch);
    let entry_len = scratch.len() - entry_start + value.len();
    scratch[..4].copy_from_slice(&(entry_len as u32).to_le_bytes());
    let padding = &[0; ALIGN][..entry_len.next_multiple_of(ALIGN) - entry_len];
    (arena.append([value, padding]) / ALIGN) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_version_of_a_hot_key_is_a_few_steps_away() {
        let mut writer = new_arena(8 << 20).unwrap();
        let (arena, mut newest) = (writer.arena().clone(), None);
        for seq in 1..=200_000 {
            let previous = newest.map(|id| Record::at(arena.bytes(), id));
            newest = Some(append(&mut writer, b"", Version::put(seq, b""), previous, 0));
        }
        for seq in (0..200_000).step_by(97) {
            let way = Record::at(arena.bytes(), newest.unwrap()).way_back_to(seq);
            assert!(way.take_while(|record| record.version().seq > seq).count() < 70);
        }
    }
}
