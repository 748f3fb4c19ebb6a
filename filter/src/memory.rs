//! Memory that is quick to probe at random: aligned, on huge pages, and fetched ahead of use.
//!
//! [`Buffer`] and [`prefetch`] are public for Skipstone's other crates, and may change in any release.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use memmap2::MmapMut;

use crate::Error;

const LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;

static HEAP_ONLY: AtomicBool = AtomicBool::new(false);

/// Makes every later [`Buffer`] in this process come from the global allocator, and none be mapped.
/// It is for a host that counts its memory, or that forks, after which a write copies a huge page.
pub fn use_global_allocator() {
    HEAP_ONLY.store(true, Ordering::Relaxed);
}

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
    /// The bytes within `owner`, kept apart so that a probe need not ask which owner it has.
    bytes: NonNull<[u8]>,
    owner: Owner,
}

enum Owner {
    Heap {
        _held: Vec<u8>,
    },
    Map {
        _held: MmapMut,
    },
    /// Someone else's bytes, at any alignment. They are copied before the first write.
    Shared(Bytes),
}

// SAFETY: a buffer lends its bytes only through `&self` and `&mut self`, and writes to no shared ones.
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
        if len < HUGE_PAGE_BYTES || HEAP_ONLY.load(Ordering::Relaxed) {
            let mut heap = padded_zeros(len).ok_or(Error::OutOfMemory { bytes: len })?;
            let start = heap.as_ptr().addr().wrapping_neg() % LINE_BYTES;
            let bytes = NonNull::from(&mut heap[start..start + len]);
            return Ok(Self { bytes, owner: Owner::Heap { _held: heap } });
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
        Ok(Self { bytes, owner: Owner::Map { _held: map } })
    }

    /// Makes the bytes immutable and shareable, where they lie.
    pub fn freeze(self) -> Bytes {
        match self.owner {
            Owner::Shared(bytes) => bytes,
            _ => Bytes::from_owner(self),
        }
    }

    /// A buffer that reads `bytes` in place until it is written to.
    pub(crate) fn shared(bytes: Bytes) -> Self {
        Self { bytes: NonNull::from(&bytes[..]), owner: Owner::Shared(bytes) }
    }

    #[cold]
    fn copy(&self) -> Self {
        let mut copy = Self::zeroed(self.len());
        copy.copy_from_slice(self);
        copy
    }
}

/// `len` zeros and the slack to align them, unless the allocator refuses. Filling a `Vec` with zeros
/// instead would touch every page.
fn padded_zeros(len: usize) -> Option<Vec<u8>> {
    let layout = Layout::array::<u8>(len.checked_add(LINE_BYTES - 1)?).ok()?;
    // SAFETY: the layout is not empty. The global allocator gives that many initialised bytes, with
    // the alignment of a `Vec<u8>`.
    unsafe {
        let start = NonNull::new(alloc_zeroed(layout))?;
        Some(Vec::from_raw_parts(start.as_ptr(), layout.size(), layout.size()))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in `owner`'s allocation, which never moves and lives as long as we do.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        if let Owner::Shared(_) = self.owner {
            *self = self.copy();
        }
        // SAFETY: as in `deref`. The bytes are now ours alone, and `&mut self` rules out other borrows.
        unsafe { self.bytes.as_mut() }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        match &self.owner {
            Owner::Shared(bytes) => Self::shared(bytes.clone()),
            _ => self.copy(),
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).finish()
    }
}
