//! Entries held in memory until they are sorted and written, for a bulk load.

use skipstone_filter::memory::prefetch;
use skipstone_sstable::{Entry, Version};

use crate::compaction::output::Output;
use crate::error::Result;
use crate::heads;

/// What sorting takes for each entry.
const SORT_BYTES_PER_ENTRY: usize = 32;
const PREFETCH_ENTRIES: usize = 12;

pub(crate) struct SortBuffer {
    /// Each entry behind its length.
    bytes: Vec<u8>,
    offsets: Vec<u32>,
    limit_bytes: usize,
    has_been_in_order: bool,
}

fn entry_at(bytes: &[u8], offset: u32) -> Entry<'_> {
    let (len, rest) = bytes[offset as usize..].split_first_chunk().expect("the buffer encoded it");
    Entry::decode(&rest[..u32::from_le_bytes(*len) as usize]).expect("the buffer encoded it")
}

impl SortBuffer {
    pub fn new(limit_bytes: usize) -> Self {
        Self { bytes: Vec::new(), offsets: Vec::new(), limit_bytes, has_been_in_order: true }
    }

    /// Whether no key so far, written or not, was less than the one before it.
    pub fn has_been_in_order(&self) -> bool {
        self.has_been_in_order
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() + SORT_BYTES_PER_ENTRY * self.offsets.len() >= self.limit_bytes
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], version: Version) {
        const MAX_HEADER_BYTES: usize = 24;
        if self.has_been_in_order {
            self.has_been_in_order =
                self.offsets.last().is_none_or(|&last| entry_at(&self.bytes, last).key() <= key);
        }
        let (start, len) =
            (self.bytes.len(), key.len() + version.payload().len() + MAX_HEADER_BYTES);
        if start + len > self.bytes.capacity() {
            // Doubling, but not past the limit.
            self.bytes.reserve_exact(start.min(self.limit_bytes.saturating_sub(start)).max(len));
        }
        self.bytes.extend_from_slice(&[0; 4]);
        Entry::encode(key, [version], &mut self.bytes);
        let len = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..start + 4].copy_from_slice(&len.to_le_bytes());
        self.offsets.push(start as u32);
    }

    /// Writes the entries in key order, the last of each key only, and forgets them.
    ///
    /// With `holds_back`, the greatest key stays, in case the next push repeats it.
    pub fn drain_to(&mut self, output: &mut Output, holds_back: bool) -> Result<()> {
        let Self { bytes, offsets, .. } = self;
        if !self.has_been_in_order {
            heads::sort(offsets, |offset| entry_at(bytes, offset).key());
        }
        for (at, &offset) in offsets.iter().enumerate() {
            if let Some(&ahead) = offsets.get(at + PREFETCH_ENTRIES) {
                (0..3).for_each(|line| {
                    prefetch(bytes.as_ptr().wrapping_add(ahead as usize + 64 * line))
                });
            }
            let entry = entry_at(bytes, offset);
            if offsets
                .get(at + 1)
                .map_or(!holds_back, |&next| entry_at(bytes, next).key() != entry.key())
            {
                output.add(entry.key(), entry.version_at(u64::MAX))?;
            }
        }
        let held = offsets.last().filter(|_| holds_back).map(|&last| last as usize);
        bytes.drain(..held.unwrap_or(bytes.len()));
        offsets.clear();
        offsets.extend(held.map(|_| 0));
        Ok(())
    }
}
