//! The memtable's keys in order.
//!
//! Writes are sorted in batches, each into a [list](super::list) of its own. A scan or a flush sorts
//! whatever is new, and the writer has a helper thread do so whenever many writes have gathered. So
//! no scan has much to sort. Scans also merge the lists, a few at a time, since they pay for each.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::{RwLock, RwLockWriteGuard};

use super::Memtable;
use super::list::SortedList;

/// The writer asks for a sort after so many writes, which take about a millisecond to sort.
pub(super) const BATCH_RECORDS: usize = 1 << 15;
/// Lists are merged until each is this many times larger than the next. Merging a small list into
/// a large one is little more than a copy.
const LIST_RATIO: usize = 64;
/// A scan starts no further merge once it has merged this many keys.
const MERGED_KEYS_PER_SCAN: usize = 1 << 15;

#[derive(Default)]
pub(super) struct Order {
    sorted: RwLock<Sorted>,
    /// The ID of the latest record that the lists cover. It changes only under the write lock.
    latest_id: AtomicU32,
    has_helper: AtomicBool,
}

#[derive(Default)]
struct Sorted {
    /// Oldest first.
    lists: Vec<Arc<SortedList>>,
    has_merges_due: bool,
}

impl Order {
    /// Lends `read` lists that cover all writes so far, oldest first.
    #[inline]
    pub fn with_lists<R>(
        &self,
        memtable: &Memtable,
        read: impl FnOnce(&[Arc<SortedList>]) -> R,
    ) -> R {
        let latest_id = memtable.tail.record.load(Acquire) as u32;
        let mut sorted = self.sorted.read();
        if latest_id > self.latest_id.load(Relaxed) || sorted.has_merges_due {
            drop(sorted);
            let mut changing = self.sorted.write();
            self.sort_new_records(&mut changing, memtable);
            changing.merge_some();
            sorted = RwLockWriteGuard::downgrade(changing);
        }
        read(&sorted.lists)
    }

    fn sort_new_records(&self, sorted: &mut Sorted, memtable: &Memtable) {
        let covered_id = self.latest_id.load(Relaxed);
        let mut new = memtable.records().take_while(|record| record.id > covered_id).peekable();
        if let Some(latest) = new.peek() {
            self.latest_id.store(latest.id, Relaxed);
            sorted.lists.push(Arc::new(SortedList::new(
                &memtable.arena,
                new,
                sorted.lists.first().map(Arc::as_ref),
            )));
            sorted.has_merges_due = true;
        }
    }

    /// Starts a thread that sorts what is new and ends. Without it, the next scan or the flush does
    /// the same work.
    #[cold]
    pub fn sort_in_background(&self, memtable: &Memtable) {
        if self.has_helper.swap(true, Relaxed) {
            return;
        }
        let memtable = memtable.clone();
        let helper = std::thread::Builder::new().name("skipstone-sort".into()).spawn(move || {
            let order = &memtable.order;
            order.sort_new_records(&mut order.sorted.write(), &memtable);
            order.has_helper.store(false, Relaxed);
        });
        if helper.is_err() {
            self.has_helper.store(false, Relaxed);
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.sorted.read().lists.iter().map(|list| list.size_bytes()).sum()
    }
}

impl Sorted {
    /// Merges neighbours that are too close in size, the smallest first.
    fn merge_some(&mut self) {
        let (lists, mut merged_keys) = (&mut self.lists, 0);
        loop {
            let due =
                (1..lists.len()).filter(|&at| lists[at - 1].len() < LIST_RATIO * lists[at].len());
            let next = due.min_by_key(|&at| lists[at - 1].len() + lists[at].len());
            self.has_merges_due = next.is_some();
            let Some(at) = next.filter(|_| merged_keys < MERGED_KEYS_PER_SCAN) else { return };
            let newer = lists.remove(at);
            lists[at - 1] = Arc::new(lists[at - 1].merged(&newer));
            merged_keys += lists[at - 1].len();
        }
    }
}

#[cfg(test)]
mod tests {
    use skipstone_filter::hash;
    use skipstone_sstable::Version;

    use super::super::{MemtableWriter, record};
    use super::*;

    #[test]
    fn the_first_scan_after_many_writes_sorts_and_merges_only_a_few_batches() {
        const WRITES: usize = 6 * BATCH_RECORDS + 100;
        let mut arena = record::new_arena(32 << 20).unwrap();
        let mut writer = MemtableWriter::new(1, &arena, 0);
        for seq in 1..=WRITES as u64 {
            let key = hash(&seq.to_le_bytes()).to_be_bytes();
            writer.insert(&mut arena, &key, hash(&key), Version::put(seq, b""));
            writer.sort_if_due();
            while writer.memtable().order.has_helper.load(Relaxed) {
                std::thread::yield_now();
            }
        }
        let (memtable, order) = (writer.memtable(), &writer.memtable().order);
        let before = order.sorted.read().lists.clone();
        let after = order.with_lists(memtable, <[_]>::to_vec);
        let made = after.iter().filter(|list| !before.iter().any(|old| Arc::ptr_eq(old, list)));
        assert_eq!(made.map(|list| list.len()).sum::<usize>(), 2 * BATCH_RECORDS + 100);

        (0..5).for_each(|_| drop(order.with_lists(memtable, <[_]>::to_vec)));
        let lists = order.with_lists(memtable, <[_]>::to_vec);
        assert_eq!(lists.iter().map(|list| list.len()).collect::<Vec<_>>(), [WRITES - 100, 100]);
    }
}
