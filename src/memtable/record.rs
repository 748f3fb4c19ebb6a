//! A write in the arena, linked to the earlier writes of its key.
//!
//! ```text
//! entry length (4) | previous (4) | [jump (4) | depth (4)] | entry | padding
//! ```
//!
//! The entry is a table's, with one version. A key's first record has no previous, jump or depth.

use skipstone_sstable::codec::put_varint;
use skipstone_sstable::{Entry, Version};

use super::arena::ArenaWriter;

/// Records start at multiples of this, and an ID is an offset divided by it.
pub(super) const ALIGN: usize = 4;
/// Every so many versions of a key, one is a landmark that later ones jump to. An old snapshot
/// then need not walk through all the rewrites of a hot key.
const LANDMARK_EVERY: u32 = 256;

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    arena: &'a [u8],
    pub(super) id: u32,
    previous: u32,
    entry: Entry<'a>,
    pub(super) end: usize,
}

#[inline]
fn word(arena: &[u8], id: u32, number: usize) -> u32 {
    u32::from_le_bytes(arena.as_chunks().0[id as usize + number])
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(super) fn at(arena: &'a [u8], id: u32) -> Self {
        let (len, previous) = (word(arena, id, 0) as usize, word(arena, id, 1));
        let start = id as usize * ALIGN + if previous == 0 { 8 } else { 16 };
        let entry = Entry::decode(&arena[start..start + len]).expect("the memtable encoded it");
        Self { arena, id, previous, entry, end: start + len }
    }

    /// The records from the offset `start` on, in the order they were written.
    pub(super) fn all_from(arena: &'a [u8], start: usize) -> impl Iterator<Item = Self> {
        let at = move |start: usize| {
            let id = start.div_ceil(ALIGN).max(1);
            (id * ALIGN < arena.len()).then(|| Self::at(arena, id as u32))
        };
        std::iter::successors(at(start), move |record| at(record.end))
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.entry.key()
    }

    #[inline]
    pub(super) fn is_first(&self) -> bool {
        self.previous == 0
    }

    /// The nearest landmark before this record, and how many records come before it.
    fn jump_and_depth(&self) -> (u32, u32) {
        if self.is_first() {
            (0, 0)
        } else {
            (word(self.arena, self.id, 2), word(self.arena, self.id, 3))
        }
    }

    #[inline]
    pub(super) fn version(&self) -> Version<'a> {
        self.entry.version_at(u64::MAX).expect("a record has a version")
    }

    /// The newest version, from this one back, that a reader at `seq` sees.
    #[inline]
    pub fn version_at(self, seq: u64) -> Option<Version<'a>> {
        let version = self.version();
        if version.seq <= seq { Some(version) } else { self.older_version_at(seq) }
    }

    fn older_version_at(mut self, seq: u64) -> Option<Version<'a>> {
        while self.version().seq > seq {
            if self.is_first() {
                return None;
            }
            let landmark = Self::at(self.arena, self.jump_and_depth().0);
            let is_too_new = landmark.version().seq > seq;
            self = if is_too_new { landmark } else { Self::at(self.arena, self.previous) };
        }
        Some(self.version())
    }
}

/// Appends a record and returns its ID. `scratch` is only reused memory.
#[inline]
pub(super) fn append(
    arena: &mut ArenaWriter,
    scratch: &mut Vec<u8>,
    key: &[u8],
    version: Version,
    previous: Option<Record>,
) -> u32 {
    scratch.clear();
    scratch.extend_from_slice(&[0; 4]);
    scratch.extend_from_slice(&previous.map_or(0, |record| record.id).to_le_bytes());
    if let Some(previous) = previous {
        let (jump, depth) = previous.jump_and_depth();
        let jump = if depth % LANDMARK_EVERY == 0 { previous.id } else { jump };
        scratch.extend_from_slice(&jump.to_le_bytes());
        scratch.extend_from_slice(&(depth + 1).to_le_bytes());
    }
    // The value may be large, so it goes straight to the arena.
    let (entry_start, value) = (scratch.len(), version.value.unwrap_or_default());
    put_varint(scratch, key.len() as u64);
    scratch.extend_from_slice(key);
    version.encode_header(false, scratch);
    let entry_len = scratch.len() - entry_start + value.len();
    scratch[..4].copy_from_slice(&(entry_len as u32).to_le_bytes());
    let padding = &[0; ALIGN][..entry_len.next_multiple_of(ALIGN) - entry_len];
    (arena.append(&[scratch, value, padding]) / ALIGN) as u32
}
