//! The memtable's memory: bytes that one thread appends to while others read, and atomic slots.
//! All of the memtable's `unsafe` code is here.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_utils::CachePadded;
use memmap2::{MmapOptions, MmapRaw};
use skipstone_filter::memory::{Buffer, prefetch};

use crate::sync::{AtomicU64, AtomicUsize};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Bytes that only grow, and never move. The address space is reserved at the start, and the
/// operating system provides each page when it is first written.
pub(super) struct Arena {
    map: MmapRaw,
    len: CachePadded<AtomicUsize>,
}

impl Arena {
    /// All that has been appended so far.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let len = self.len.load(Ordering::Acquire);
        // SAFETY: the first `len` bytes lie in the map, were written before the release store that
        // this load saw, and are never written again.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr(), len) }
    }

    #[inline]
    pub fn prefetch(&self, offset: usize) {
        prefetch(self.map.as_ptr().wrapping_add(offset));
    }
}

/// The one handle that can append to an arena.
pub(super) struct ArenaWriter {
    arena: Arc<Arena>,
    /// Reused memory, in which a record's header is put together.
    pub scratch: Vec<u8>,
}

impl ArenaWriter {
    pub fn new(capacity: usize) -> io::Result<Self> {
        let capacity = capacity.next_multiple_of(HUGE_PAGE_BYTES);
        let map = MmapOptions::new().len(capacity).no_reserve_swap().map_anon()?;
        // The start keeps small pages, so that a store with few writes takes little.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(
            memmap2::Advice::HugePage,
            HUGE_PAGE_BYTES,
            capacity - HUGE_PAGE_BYTES,
        );
        let arena = Arc::new(Arena { map: map.into(), len: CachePadded::default() });
        Ok(Self { arena, scratch: Vec::new() })
    }

    pub fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    /// Appends the scratch and then `parts`, which readers see all at once. Returns where they start.
    #[inline]
    pub fn append(&mut self, parts: [&[u8]; 2]) -> usize {
        let Arena { map, len } = &*self.arena;
        let start = len.load(Ordering::Relaxed);
        let mut end = start;
        for part in [&self.scratch[..], parts[0], parts[1]] {
            assert!(part.len() <= map.len() - end, "room is made before a batch is applied");
            // SAFETY: the target lies in the map, past `len`, where no reader looks and so no
            // `part` can point. `&mut self` on the only writer rules out another append.
            unsafe {
                map.as_mut_ptr().add(end).copy_from_nonoverlapping(part.as_ptr(), part.len())
            };
            end += part.len();
        }
        len.store(end, Ordering::Release);
        start
    }
}

/// Zeroed atomic words, on huge pages when there are many.
pub(super) struct Slots {
    words: *const [AtomicU64],
    _memory: Buffer,
}

// SAFETY: `words` points into memory that this value owns, and is only ever used as atomics.
unsafe impl Send for Slots {}
// SAFETY: as above.
unsafe impl Sync for Slots {}

impl Slots {
    /// `loom`'s atomics are more than their bytes.
    #[cfg(all(test, loom))]
    pub fn zeroed(count: usize) -> Self {
        let words = Box::leak((0..count).map(|_| AtomicU64::new(0)).collect::<Box<[_]>>());
        Self { words, _memory: Buffer::zeroed(0) }
    }

    #[cfg(not(all(test, loom)))]
    pub fn zeroed(count: usize) -> Self {
        let mut memory = Buffer::zeroed(count * size_of::<AtomicU64>());
        let first = memory.as_mut_ptr().cast::<AtomicU64>();
        assert!(first.is_aligned());
        Self { words: std::ptr::slice_from_raw_parts(first, count), _memory: memory }
    }
}

impl std::ops::Deref for Slots {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the buffer's bytes are aligned, initialised, do not move with it, live as long
        // as `self`, and are reached only through this pointer.
        unsafe { &*self.words }
    }
}
