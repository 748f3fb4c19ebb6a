//! A short scan allocates next to nothing. It has a binary of its own, for its allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use skipstone::{Db, Durability, KeyspaceOptions};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations of `scan`, once a first call has set up this thread's counters.
fn allocations(scan: impl Fn()) -> u64 {
    scan();
    let before = ALLOCATIONS.get();
    scan();
    ALLOCATIONS.get() - before
}

#[test]
fn a_short_scan_allocates_twice_and_one_that_the_filters_answer_never() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::builder(&dir).durability(Durability::Buffered).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().range_filter(20.0)).unwrap();
    let key = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
    for run in 0..5 {
        keyspace.ingest((0..1000).map(|n| (key(5 * n + run), [0; 100]))).unwrap();
    }
    assert_eq!(allocations(|| assert!(keyspace.prefix(key(9999)).next().is_none())), 0);

    (5000..6000).for_each(|n| keyspace.insert(key(n), "").unwrap());
    assert_eq!(allocations(|| assert_eq!(keyspace.range(key(7)..).take(10).count(), 10)), 2);
    assert_eq!(allocations(|| assert!(keyspace.range(..=key(7)).next_back().is_some())), 2);
    let skip_scan = || {
        let mut scan = keyspace.iter();
        for n in 0..100 {
            scan.seek(key(n));
            assert_eq!(scan.next().unwrap().unwrap().0, key(n));
        }
    };
    assert_eq!(allocations(skip_scan), 2);
}
