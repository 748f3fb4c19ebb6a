//! One of the small files beside a store's own, used by the call that reads it: a backup's label, an
//! export's label, an import's receipt, or the note of damaged tables.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Db, ManualClock, Result};
use skipstone_fuzz::store::{builder, disk_with, put};
use skipstone_fuzz::{choose, sample_each};

type Use = fn(&MemoryFs) -> Result<()>;

const FILES: [(&str, Use); 4] = [
    ("/backup/BACKUP", refresh),
    ("/export/EXPORT", |disk| import(disk, Duration::ZERO).and(drop_slots(disk))),
    ("/export/IMPORTED", drop_slots),
    ("/db/DAMAGED", |disk| builder(disk).open_read_only().map(|db| drop(db.metrics()))),
];

static DISK: LazyLock<MemoryFs> = LazyLock::new(|| make().expect("the disk is sound"));

skipstone_fuzz::target!(
    || sample_each(&FILES, |file| DISK.map(file.0.as_ref()).unwrap().mapped().unwrap().into()),
    read
);

fn make() -> Result<MemoryFs> {
    let disk = disk_with(&[], b"");
    refresh(&disk)?;
    builder(&disk).open_read_only()?.keyspace("a")?.export_slots(0..=16383, "/export")?;
    import(&disk, Duration::from_secs(60))?;
    // It lists the tables with the IDs 1 and 2, and ends in a checksum of zero.
    put(&disk, "/db/DAMAGED".as_ref(), b"SKIPDMG\n\x02\0\0\0\x02\x01\x02\0\0\0\0");
    Ok(disk)
}

fn read(input: &[u8]) -> Result<()> {
    let (((path, use_it), bytes), disk) = (choose(&FILES, input), DISK.after_kill());
    put(&disk, path.as_ref(), bytes);
    use_it(&disk)
}

fn refresh(disk: &MemoryFs) -> Result<()> {
    builder(disk).open_read_only()?.backup("/backup")?;
    let verified = Db::builder("/backup").file_system(disk.clone()).verify().unwrap();
    assert!(verified.problems.is_empty(), "a refresh has left {:?}", verified.problems);
    Ok(())
}

fn import(disk: &MemoryFs, time: Duration) -> Result<()> {
    let (clock, path) = (ManualClock::default(), format!("/importer-{}", time.as_secs()));
    clock.set(time);
    let db =
        Db::builder(path).file_system(disk.clone()).clock(clock).memory_budget(1 << 20).open()?;
    db.keyspace("a")?.import_slots("/export").map(drop)
}

fn drop_slots(disk: &MemoryFs) -> Result<()> {
    builder(disk).open()?.keyspace("a")?.drop_slots("/export").map(drop)
}
