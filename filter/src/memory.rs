//! Memory that is quick to probe at random: aligned, on huge pages, and fetched ahead of use.
#![allow(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use bytes::Bytes;
use memmap2::MmapMut;

use crate::Error;

const LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Starts loading the cache line at `at`. It is only a hint, so any address will do.
#[inline(always)]
pub fn prefetch<T>(at: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes nothing, and every x86-64 CPU has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(at.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes nothing.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = at;
}

/// Zeroed bytes that start on a cache line. From 2 MiB they ask Linux for huge pages, which spare
/// a random probe its TLB miss.
pub struct Buffer {
    /// The aligned part of `_owner`, kept apart so that a probe need not ask which owner it has.
    bytes: NonNull<[u8]>,
    _owner: Owner,
}

#[expect(dead_code, reason = "held only to be freed")]
enum Owner {
    Heap(Vec<u8>),
    Map(MmapMut),
}

// SAFETY: a buffer owns its bytes alone, and lends them only through `&self` and `&mut self`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer of `len` zeros. Like `Vec`, it aborts if there is no memory.
    pub fn zeroed(len: usize) -> Self {
        Self::try_zeroed(len).unwrap_or_else(|_| {
            handle_alloc_error(Layout::array::<u8>(len).expect("a length that fits in memory"))
        })
    }

    /// A buffer of `len` zeros, or [`Error::OutOfMemory`].
    pub fn try_zeroed(len: usize) -> Result<Self, Error> {
        if len < HUGE_PAGE_BYTES {
            let mut heap = vec![0; len + LINE_BYTES - 1];
            let start = heap.as_ptr().addr().wrapping_neg() % LINE_BYTES;
            let bytes = NonNull::from(&mut heap[start..start + len]);
            return Ok(Self { bytes, _owner: Owner::Heap(heap) });
        }
        // The slack is for alignment. It is never touched, so it takes no memory.
        let mut map = MmapMut::map_anon(len.saturating_add(2 * HUGE_PAGE_BYTES))
            .map_err(|_| Error::OutOfMemory { bytes: len })?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        #[cfg(target_os = "linux")]
        {
            // The last, partial page is huge only if that wastes at most a sixteenth of the buffer.
            let whole = len.next_multiple_of(HUGE_PAGE_BYTES);
            let huge = if whole - len <= len / 16 { whole } else { whole - HUGE_PAGE_BYTES };
            // A kernel without huge pages refuses, and small pages then do.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, huge);
        }
        let bytes = NonNull::from(&mut map[start..start + len]);
        Ok(Self { bytes, _owner: Owner::Map(map) })
    }

    /// Makes the bytes immutable and shareable, where they lie.
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in `_owner`'s allocation, which never moves and lives as long as we do.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` rules out any other borrow.
        unsafe { slice::from_raw_parts_mut(self.bytes.as_ptr().cast(), self.bytes.len()) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        let mut copy = Self::zeroed(bytes.len());
        copy.copy_from_slice(bytes);
        copy
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).finish()
    }
}
