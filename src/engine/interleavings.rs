//! The lock-free code under `loom`, which tries the interleavings of a few threads and the stale
//! values that the memory model lets each of them load. Run with `scripts/reliability.sh loom`.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use loom::thread::JoinHandle;
use skipstone_filter::hash;
use skipstone_sstable::{Direction, EntryKind, Version};

use crate::catalog::Catalog;
use crate::catalog::layout::Layout;
use crate::compaction::flush::flush;
use crate::fs::directory::Directory;
use crate::fs::table_files::Access;
use crate::fs::{Call, FileSystem, MemoryFs};
use crate::ids::StoreId;
use crate::manifest::ManifestWriter;
use crate::memtable::MemtableSet;
use crate::store::Store;
use crate::store::budget::Budget;
use crate::store::keyspace::KeyspaceState;
use crate::store::sequences::Sequences;
use crate::sync::Mutex;
use crate::write::commit::Writer;
use crate::write::group_commit::GroupCommit;
use crate::write::ops::{Op, Ops};
use crate::write::wal::LogWriter;
use crate::{Durability, ManualClock};

/// `loom`'s own stacks are too small for a flush.
fn spawn(run: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(run).unwrap()
}

fn explore(scenario: impl Fn() + Copy + Send + Sync + 'static) {
    let (mut model, runs) = (loom::model::Builder::new(), Arc::new(AtomicU64::new(0)));
    model.max_branches = 100_000;
    model.preemption_bound = model.preemption_bound.or(Some(3));
    let counted = runs.clone();
    model.check(move || {
        counted.fetch_add(1, SeqCst);
        spawn(scenario).join().unwrap();
    });
    println!("{runs:?} executions");
}

fn directory(disk: &MemoryFs) -> Arc<Directory> {
    let fs: Arc<dyn FileSystem> = Arc::new(disk.clone());
    Directory::open(&fs, "/".as_ref()).unwrap()
}

fn put(value: &[u8]) -> EntryKind<'_> {
    Version::put(0, value).kind
}

#[test]
fn a_reader_finds_only_whole_records_in_a_memtable_that_is_being_written() {
    explore(|| {
        let mut set = MemtableSet::new(1, 0, 1 << 10).unwrap();
        set.add_keyspace(0, || 0);
        set.insert(0, b"a", put(b"1"));
        let memtable = set.memtable(0).unwrap().clone();
        let reader = spawn(move || {
            assert_eq!(memtable.get(b"a", hash(b"a"), 1), Some(Version::put(1, b"1")));
            let new = memtable.get(b"b", hash(b"b"), 9);
            assert!(new.is_none_or(|found| found == Version::put(3, b"3")));
            let mut cursor = memtable.cursors(Direction::Forward).next().unwrap();
            assert!(cursor.seek(None) && cursor.key() == b"a");
            assert_eq!(cursor.newest_record().version_at(1), Some(Version::put(1, b"1")));
        });
        set.insert(0, b"a", put(b"2"));
        set.insert(0, b"b", put(b"3"));
        reader.join().unwrap();
    });
}

/// A store with one keyspace and no threads of its own.
fn store() -> (Arc<Writer>, Arc<KeyspaceState>) {
    let directory = directory(&MemoryFs::default());
    let (access, budget) = (Access::new(directory.fs().clone()), Budget::new(Some(1 << 20), None));
    let store = Store::new(directory, access, budget.unwrap(), Arc::new(ManualClock::default()));
    let nothing = store.edit_between(&Catalog::default(), &Catalog::default());
    let manifest = ManifestWriter::create(&store.directory, StoreId::new(), &nothing, 0);
    store.start_publishing(manifest.unwrap());
    let layout = Layout::empty("k".into(), Default::default(), Default::default());
    let create = |catalog: &mut Catalog| {
        catalog.next_keyspace_id = 1;
        Ok(catalog.keyspaces.insert(0, layout.into()))
    };
    store.publish(create).unwrap();
    let keyspace = store.keyspace(0).unwrap();
    (Arc::new(Writer::new(store, Durability::Buffered)), keyspace)
}

fn commit(writer: &Writer, keyspace: &Arc<KeyspaceState>, keys: Range<u8>, value: u8) {
    let mut ops = Ops::default();
    keys.for_each(|key| ops.push(0, &Op::put(&[key], &[value], None)).unwrap());
    let lock = writer.lock().unwrap();
    lock.commit(&mut ops, std::slice::from_ref(keyspace), Durability::Buffered).unwrap();
}

/// Reads keys 0 and 1, which every batch sets to the same value, and returns that.
fn read_pair(store: &Store, keyspace: &KeyspaceState) -> u8 {
    let read = store.read(keyspace, |reader| {
        let pair = [0, 1].map(|key| reader.get(&[key], |hit| hit.value[0]).unwrap());
        assert_eq!(pair[0], pair[1], "half a batch");
        // Each batch has two writes, and those before the race have 63 in all.
        assert_eq!(pair[0], Some((reader.seq.saturating_sub(63) / 2) as u8), "a write is missing");
        Ok(pair[0].unwrap())
    });
    read.unwrap()
}

/// Runs `write` beside a reader, on a store whose memtable's index is one key short of full.
fn beside_a_reader(write: fn(&Writer, &Arc<KeyspaceState>)) {
    explore(move || {
        let (writer, keyspace) = store();
        commit(&writer, &keyspace, 0..63, 0);
        let shared = (writer.store.clone(), keyspace.clone());
        let reader = spawn(move || assert!(read_pair(&shared.0, &shared.1) <= 1));
        write(&writer, &keyspace);
        reader.join().unwrap();
        assert_eq!(read_pair(&writer.store, &keyspace), 1);
    });
}

#[test]
fn a_reader_sees_all_of_a_batch_or_none_while_the_index_grows() {
    beside_a_reader(|writer, keyspace| {
        commit(writer, keyspace, 63..64, 0);
        commit(writer, keyspace, 0..2, 1);
    });
}

#[test]
fn a_reader_misses_nothing_while_a_memtable_is_begun() {
    beside_a_reader(|writer, keyspace| {
        writer.lock().unwrap().freeze();
        commit(writer, keyspace, 0..2, 1);
    });
}

#[test]
fn a_reader_misses_nothing_while_a_flush_drops_the_versions_it_began_with() {
    beside_a_reader(|writer, keyspace| {
        commit(writer, keyspace, 0..2, 1);
        writer.lock().unwrap().freeze();
        flush(writer, &writer.store.flushes.oldest().unwrap()).unwrap();
    });
}

/// Two writers that sync and one that does not, on a disk whose `failing`th sync fails.
fn share_syncs(failing: u64) {
    explore(move || {
        let (disk, sequences) = (MemoryFs::default(), Arc::new(Sequences::default()));
        let group = Arc::new(GroupCommit::default());
        group.add_log(LogWriter::create(&directory(&disk), StoreId::new()).unwrap().log);
        let [written, synced, syncs] = [(); 3].map(|()| Arc::new(AtomicU64::new(0)));
        let on_disk = (written.clone(), synced.clone());
        disk.set_hook(move |call, _| {
            assert_eq!(call, Call::Sync);
            if syncs.fetch_add(1, SeqCst) + 1 == failing {
                return Err(io::Error::other("the disk failed"));
            }
            Ok(on_disk.1.store(on_disk.0.load(SeqCst), SeqCst))
        });
        let write_lock = Arc::new(Mutex::<()>::default());
        let write = move |must_sync: bool| {
            let turn = write_lock.lock();
            let seq = written.fetch_add(1, SeqCst) + 1;
            sequences.set_logged(seq);
            let is_visible = !must_sync && sequences.try_make_visible(seq, seq);
            drop(turn);
            match if is_visible { Ok(()) } else { group.sync_through(seq, &sequences) } {
                Ok(()) => {
                    assert!(
                        sequences.visible() >= seq && (is_visible || synced.load(SeqCst) >= seq)
                    )
                }
                Err(_) => assert!(failing > 0 && sequences.visible() < seq),
            }
        };
        let others = [(); 2].map(|()| write.clone()).map(|write| spawn(move || write(true)));
        write(false);
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn a_shared_sync_covers_each_writer_that_it_releases() {
    share_syncs(0);
}

#[test]
fn a_failed_sync_wakes_every_writer_and_shows_none_of_their_writes() {
    share_syncs(1);
    share_syncs(2);
}
