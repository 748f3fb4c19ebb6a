//! What calls allocate. These tests have a binary of their own, for its allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use skipstone::{Db, Durability, KeyspaceOptions};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        PEAK_BYTES.fetch_max(HEAP_BYTES.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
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

#[test]
fn a_reshard_of_large_values_into_many_partitions_keeps_to_the_budget() {
    const BUDGET_BYTES: usize = 32 << 20;
    let dir = tempfile::tempdir().unwrap();
    let db = Db::builder(&dir).memory_budget(BUDGET_BYTES).open().unwrap();
    let (keyspace, value) = (db.keyspace("k").unwrap(), vec![7; 500_000]);
    keyspace.ingest((0..256u32).map(|n| (n.to_be_bytes(), &value))).unwrap();
    keyspace.reshard(128).unwrap();
    assert_eq!(keyspace.len().unwrap(), 256);
    assert!(PEAK_BYTES.load(Relaxed) < BUDGET_BYTES, "{PEAK_BYTES:?}");
}
