//! The lock-free code under `loom`, which tries the interleavings of a few threads and the stale
//! values that the memory model lets each of them load. Run with `scripts/reliability.sh loom`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use loom::thread::JoinHandle;
use skipstone_sstable::{Direction, Version};

use crate::compaction::flush::flush;
use crate::directory::{Access, Directory};
use crate::fs::{Call, MemoryFs};
use crate::memtable::MemtableWriter;
use crate::store::Store;
use crate::store::commit::WriteLock;
use crate::store::settings::Settings;
use crate::store::space::Space;
use crate::sync::Mutex;
use crate::write::group_sync::Sequences;
use crate::write::log::LogWriter;
use crate::write::ops::{Op, Ops};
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
    Directory::new("/".as_ref(), Access::new(Arc::new(disk.clone())), 0)
}

#[test]
fn a_reader_finds_only_whole_records_in_a_memtable_that_is_being_written() {
    explore(|| {
        let hash = skipstone_filter::hash(b"a");
        let mut writer = MemtableWriter::new(1, 1 << 10, 0).unwrap();
        writer.insert(b"a", hash, Version::put(1, b"1"));
        let memtable = writer.memtable().clone();
        let reader = spawn(move || {
            assert_eq!(memtable.get(b"a", hash, 1), Some(Version::put(1, b"1")));
            assert!(memtable.get(b"b", hash, 9).is_none_or(|found| found == Version::put(3, b"3")));
            let mut cursor = memtable.cursors(Direction::Forward).next().unwrap();
            assert!(cursor.seek(None) && cursor.key() == b"a");
            assert_eq!(cursor.newest_record().version_at(1), Some(Version::put(1, b"1")));
        });
        writer.insert(b"a", hash, Version::put(2, b"2"));
        // It shares the first key's slot.
        writer.insert(b"b", hash, Version::put(3, b"3"));
        reader.join().unwrap();
    });
}

/// A store with one keyspace and no threads of its own.
fn store() -> (Arc<Store>, Arc<Space>) {
    let settings = Settings::new(Durability::Buffered, Some(1 << 20), None).unwrap();
    let store =
        Store::new(directory(&MemoryFs::default()), settings, Arc::new(ManualClock::default()));
    let version =
        crate::version::KeyspaceVersion::empty("k".into(), Default::default(), Default::default());
    let create = |catalog: &mut crate::version::Catalog| {
        catalog.next_keyspace_id = 1;
        Ok(catalog.keyspaces.insert(0, version.into()))
    };
    store.publish(create).unwrap();
    let space = store.space(0).unwrap();
    (store, space)
}

fn commit(store: &Store, space: &Arc<Space>, keys: impl Iterator<Item = u8>, value: u8) {
    let mut ops = Ops::default();
    keys.for_each(|key| ops.push(0, &Op::put(&[key], &[value], None)).unwrap());
    let lock = WriteLock::take(store).unwrap();
    lock.commit(&mut ops, std::slice::from_ref(space), Durability::Buffered).unwrap();
}

/// Reads keys 0 and 1, which every batch sets to the same value, and returns that.
fn read_pair(store: &Store, space: &Space) -> u8 {
    let read = store.read(space, |reader, _| {
        let pair = [0, 1].map(|key| reader.get(&[key], |value| value[0]).unwrap());
        assert_eq!(pair[0], pair[1], "half a batch");
        // Each batch has two writes, and those before the race have 63 in all.
        assert_eq!(pair[0], Some((reader.seq.saturating_sub(63) / 2) as u8), "a write is missing");
        Ok(pair[0].unwrap())
    });
    read.unwrap()
}

/// Runs `write` beside a reader, on a store whose memtable's index is one key short of full.
fn beside_a_reader(write: fn(&Store, &Arc<Space>)) {
    explore(move || {
        let (store, space) = store();
        commit(&store, &space, 0..63, 0);
        let shared = (store.clone(), space.clone());
        let reader = spawn(move || assert!(read_pair(&shared.0, &shared.1) <= 1));
        write(&store, &space);
        reader.join().unwrap();
        assert_eq!(read_pair(&store, &space), 1);
    });
}

#[test]
fn a_reader_sees_all_of_a_batch_or_none_while_the_index_grows() {
    beside_a_reader(|store, space| {
        commit(store, space, [63].into_iter(), 0);
        commit(store, space, 0..2, 1);
    });
}

#[test]
fn a_reader_misses_nothing_while_a_memtable_is_begun() {
    beside_a_reader(|store, space| {
        WriteLock::take(store).unwrap().freeze();
        commit(store, space, 0..2, 1);
    });
}

#[test]
fn a_reader_misses_nothing_while_a_flush_drops_the_versions_it_began_with() {
    beside_a_reader(|store, space| {
        commit(store, space, 0..2, 1);
        WriteLock::take(store).unwrap().freeze();
        flush(store, &store.work.oldest_frozen().unwrap()).unwrap();
    });
}

/// Two writers that sync and one that does not, on a disk whose `failing`th sync fails.
fn share_syncs(failing: u64) {
    explore(move || {
        let (disk, sequences) = (MemoryFs::default(), Arc::new(Sequences::default()));
        sequences.add_log(LogWriter::create(&directory(&disk)).unwrap().log);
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
            let is_shown = !must_sync && sequences.try_show(seq, seq);
            drop(turn);
            match if is_shown { Ok(()) } else { sequences.sync_through(seq) } {
                Ok(()) => {
                    assert!(sequences.visible() >= seq && (is_shown || synced.load(SeqCst) >= seq))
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
