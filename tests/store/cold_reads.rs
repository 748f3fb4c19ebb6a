//! Reads that reach the disk are announced together, and hold no other writer up.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Barrier, Mutex};

use skipstone::fs::{Call, FileSystem, MemoryFs, Source, WritableFile};
use skipstone::{Builder, Compression, Db, FilterPolicy, Keyspace, KeyspaceOptions, ReadMode};

use crate::support::{builder, key, keys};

const KEYS: u64 = 400_000;

/// A file system with a page cache in front of a device that serves any number of reads at once.
#[derive(Clone, Default)]
struct Device {
    files: MemoryFs,
    state: Arc<Mutex<DeviceState>>,
}

#[derive(Default)]
struct DeviceState {
    cached: BTreeSet<(PathBuf, u64)>,
    in_flight: BTreeSet<(PathBuf, u64)>,
    /// How often a read had to wait for the device.
    waits: u64,
    pages: u64,
    hints: u64,
}

impl DeviceState {
    /// Starts reading the pages of `range`, and returns whether any is not there yet.
    fn start(&mut self, path: &Path, range: Range<u64>) -> bool {
        let pages = (range.start / 4096..range.end.div_ceil(4096)).map(|page| (path.into(), page));
        let missing: Vec<_> = pages.filter(|page| !self.cached.contains(page)).collect();
        self.pages +=
            missing.iter().filter(|&page| self.in_flight.insert(page.clone())).count() as u64;
        !missing.is_empty()
    }
}

impl Device {
    /// The waits, the pages read and the hints that `read` causes.
    fn cost_of(&self, read: impl FnOnce()) -> [u64; 3] {
        let counts =
            || self.state.lock().map(|state| [state.waits, state.pages, state.hints]).unwrap();
        let before = counts();
        read();
        std::array::from_fn(|at| counts()[at] - before[at])
    }

    /// A keyspace of four runs, opened with no page cached.
    fn cold(options: KeyspaceOptions, settings: fn(Builder) -> Builder) -> (Self, Keyspace) {
        let device = Self::default();
        let db = builder(&device.files).open().unwrap();
        db.pause_compaction();
        let keyspace = db.keyspace_with("k", options).unwrap();
        for run in 0..4 {
            keyspace.ingest((run..KEYS).step_by(4).map(|number| (key(number), [7; 20]))).unwrap();
        }
        let reader =
            settings(builder(&device.files).file_system(device.clone()).read_mode(ReadMode::Pread));
        let keyspace = reader.open_read_only().unwrap().keyspace("k").unwrap();
        device.state.lock().unwrap().cached.clear();
        (device, keyspace)
    }
}

struct File(Arc<dyn Source>, PathBuf, Arc<Mutex<DeviceState>>);

impl Source for File {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = &mut *self.2.lock().unwrap();
        if state.start(&self.1, offset..offset + buffer.len() as u64) {
            state.waits += 1;
            state.cached.extend(std::mem::take(&mut state.in_flight));
        }
        self.0.read_at(buffer, offset)
    }

    fn will_need(&self, range: Range<u64>) {
        let mut state = self.2.lock().unwrap();
        state.hints += 1;
        state.start(&self.1, range);
    }
}

macro_rules! pass_on {
    ($($name:ident($($path:ident),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($path: &Path),*) -> io::Result<$result> {
            self.files.$name($($path),*)
        }
    )*};
}

impl FileSystem for Device {
    pass_on! {
        create(path) -> Box<dyn WritableFile>;
        reopen(path) -> Box<dyn WritableFile>;
        map(path) -> Arc<dyn Source>;
        rename(from, to) -> ();
        hard_link(from, to) -> ();
        remove(path) -> ();
        create_dir(path) -> ();
        list(path) -> Vec<String>;
        sync_dir(path) -> ();
        lock(path) -> Box<dyn Send + Sync>;
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        Ok(Arc::new(File(self.files.open(path)?, path.into(), self.state.clone())))
    }

    fn fetched_bytes(&self) -> Option<u64> {
        Some(4096 * self.state.lock().unwrap().pages)
    }
}

#[test]
fn a_cold_batch_waits_a_few_times_and_a_warm_one_stops_announcing() {
    for compression in
        [Compression::None, Compression::Zstd].into_iter().filter(|it| it.is_available())
    {
        let (device, keyspace) =
            Device::cold(KeyspaceOptions::default().compression(compression), |it| it);
        let present = || assert!(!keyspace.multi_contains(&keys(0..500)).unwrap().contains(&false));
        let [waits, pages, _] = device.cost_of(present);
        assert!(waits <= 3 && pages > 400, "{waits} waits for {pages} pages");
        let absent =
            || assert!(!keyspace.multi_contains(&keys(KEYS..KEYS + 1024)).unwrap().contains(&true));
        let [waits, pages, _] = device.cost_of(absent);
        assert!(waits <= 2 && pages > 10, "{waits} waits for {pages} pages");

        (0..2).for_each(|_| present());
        assert_eq!(device.cost_of(present), [0, 0, 0]);

        // The store turns cold again. It notices within a few hundred blocks.
        device.state.lock().unwrap().cached.clear();
        let [waits, pages, _] =
            device.cost_of(|| drop(keyspace.multi_get(&keys(1000..3000)).unwrap()));
        assert!(waits < 250 && pages > 1000, "{waits} waits for {pages} pages");
    }
}

#[test]
fn filters_and_indexes_that_stay_in_their_files_are_overlapped_too() {
    for policy in [FilterPolicy::bloom(0.01), FilterPolicy::ribbon(0.01)] {
        let options = KeyspaceOptions::default().filter(policy);
        let (device, keyspace) = Device::cold(options, |builder| builder.memory_budget(16 << 10));
        assert_eq!(keyspace.stats().tables_not_resident, 4);
        let [waits, pages, _] = device.cost_of(|| drop(keyspace.multi_get(&keys(0..500)).unwrap()));
        assert!(waits < 20 && pages > 500, "{waits} waits for {pages} pages");
    }
}

#[test]
fn a_single_hit_reads_one_page_and_a_short_scan_waits_once() {
    let (device, keyspace) =
        Device::cold(KeyspaceOptions::default().filter(FilterPolicy::bloom(1e-6)), |it| it);
    assert_eq!(device.cost_of(|| drop(keyspace.get(key(7)).unwrap())), [1, 1, 0]);
    for partitions in [1, 16] {
        let (device, keyspace) =
            Device::cold(KeyspaceOptions::default().partitions(partitions), |it| it);
        let forward =
            device.cost_of(|| assert_eq!(keyspace.range([0x40]..).take(100).count(), 100));
        let backward =
            device.cost_of(|| assert_eq!(keyspace.range(..[0xc0]).rev().take(100).count(), 100));
        let most_waits = if partitions == 1 { 1 } else { 4 };
        assert!(forward[0].max(backward[0]) <= most_waits, "{forward:?} {backward:?}");
    }
}

type Write = fn(&Db, &Keyspace);

/// Runs `conditional`, and `meanwhile` while the first is waiting for a block of the key `a`.
fn overtaken<R: Send>(conditional: impl FnOnce(&Keyspace) -> R + Send, meanwhile: Write) -> R {
    let disk = MemoryFs::default();
    let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    keyspace.ingest([("a", "old"), ("b", "old")]).and_then(|()| db.wait_until_idle()).unwrap();
    let meeting = Arc::new(Barrier::new(2));
    let in_read = meeting.clone();
    disk.set_hook(move |call, _| {
        (0..2).filter(|_| call == Call::Read).for_each(|_| _ = in_read.wait());
        Ok(())
    });
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| conditional(&keyspace));
        meeting.wait();
        disk.clear_hook();
        meanwhile(&db, &keyspace);
        meeting.wait();
        thread.join().unwrap()
    })
}

#[test]
fn others_write_while_a_conditional_write_waits_for_the_disk_and_it_sees_what_they_did() {
    let writes: [(Write, Option<&str>); 6] = [
        (|_, keyspace| keyspace.insert("other", "").unwrap(), Some("old")),
        (|_, keyspace| keyspace.insert("a", "new").unwrap(), Some("new")),
        (|_, keyspace| keyspace.remove("a").unwrap(), None),
        (|_, keyspace| keyspace.remove_prefix("a").unwrap(), None),
        (|_, keyspace| keyspace.ingest([("a", "loaded")]).unwrap(), Some("loaded")),
        (
            |db, keyspace| {
                keyspace
                    .remove("a")
                    .and_then(|()| db.flush())
                    .and_then(|()| keyspace.compact())
                    .unwrap()
            },
            None,
        ),
    ];
    for (write, left) in writes {
        let offer = |keyspace: &Keyspace| {
            keyspace.multi_insert_if_absent([("a", "mine"), ("b", "mine")]).unwrap()
        };
        assert_eq!(overtaken(offer, write)[0].as_deref(), left.map(str::as_bytes));
        let swap =
            |keyspace: &Keyspace| keyspace.compare_and_swap("a", Some(b"old"), None).unwrap();
        assert_eq!(overtaken(swap, write), left == Some("old"));
    }
}
