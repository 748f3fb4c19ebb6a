//! Takes all memory from the server, so that it counts towards `maxmemory`.
//!
//! When there is none to be had, a client gets an error. But a server that is repeating its
//! primary's commands or its own log must stop instead, as it does for its own types. If it went on
//! without the write, it would call those items absent.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

thread_local! {
    static MAY_REFUSE: Cell<bool> = const { Cell::new(false) };
}

/// Does `work`, during which allocations fail if they must and `may_refuse`. At any other time the
/// server stops with its own message.
pub(super) fn refusing_if<T>(may_refuse: bool, work: impl FnOnce() -> T) -> T {
    let before = MAY_REFUSE.replace(may_refuse);
    let outcome = work();
    MAY_REFUSE.set(before);
    outcome
}

pub(super) struct ServerAllocator;

// SAFETY: the server's allocator is thread-safe, and aligns a block for any type of that size. The
// module allocates nothing before the server has filled in these functions.
unsafe impl GlobalAlloc for ServerAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let bytes = layout.pad_to_align().size();
        // SAFETY: they take any size.
        unsafe {
            let alloc =
                if MAY_REFUSE.get() { api!(RedisModule_TryAlloc) } else { api!(RedisModule_Alloc) };
            alloc(bytes).cast()
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is good, and the trial block is freed once.
        unsafe {
            // Redis 7.0 has no `calloc` that can fail, and to write the zeros here would touch
            // every page. So a trial shows whether the memory is there.
            let trial = self.alloc(layout);
            if trial.is_null() {
                return trial;
            }
            self.dealloc(trial, layout);
            api!(RedisModule_Calloc)(1, layout.pad_to_align().size()).cast()
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from the server.
        unsafe { api!(RedisModule_Free)(block.cast()) }
    }
}
