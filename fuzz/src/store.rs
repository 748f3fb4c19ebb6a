//! A small store with some of everything, in which some files are replaced by the fuzzer's.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{
    Builder, Db, FilterPolicy, Iter, KeyspaceOptions, ManualClock, PrefixRule, Result, Routing,
};

pub const PATH: &str = "/db";
const KEYS: [&str; 6] = ["", "1", "15", "2", "300", "4"];
const TTL: Duration = Duration::from_secs(1);

static DISK: LazyLock<MemoryFs> = LazyLock::new(|| make().expect("the disk is sound"));

pub fn builder(disk: &MemoryFs) -> Builder {
    Db::builder(PATH).file_system(disk.clone()).clock(ManualClock::default()).memory_budget(1 << 20)
}

fn make() -> Result<MemoryFs> {
    let disk = MemoryFs::default();
    let db = builder(&disk).open()?;
    db.pause_compaction();
    let options = KeyspaceOptions::default;
    let all_options = [
        options().partitions(2).prefix_filter(PrefixRule::Fixed(1)).default_ttl(TTL),
        options().routing(Routing::ranges(["2"])?).filter(FilterPolicy::ribbon(0.1)).metadata("m"),
        options().routing(Routing::id_modulo(1)?).range_filter(8.0),
    ];
    let mut keyspaces = Vec::new();
    for (name, options) in ["a", "b", "c"].into_iter().zip(all_options) {
        keyspaces.push(db.keyspace_with(name, options)?);
    }
    keyspaces[0].ingest(KEYS.map(|key| (key, "loaded")))?;
    for is_flushed in [true, false] {
        for keyspace in &keyspaces {
            let mut batch = db.batch();
            batch.remove_range(keyspace, "1".."2");
            batch.insert(keyspace, "15", "put");
            batch.insert_with_ttl(keyspace, "2", "expires", TTL);
            batch.remove(keyspace, "4");
            batch.commit()?;
        }
        if is_flushed {
            // These leave edits that remove a table, a range tombstone and a keyspace.
            keyspaces[1].ingest([("1", "deleted")])?;
            keyspaces[1].remove_range("1".."15").and_then(|()| keyspaces[1].compact())?;
            db.keyspace("dropped").and_then(|_| db.drop_keyspace("dropped"))?;
        }
    }
    db.close()?;
    Ok(disk)
}

fn path_of(ending: &str) -> PathBuf {
    let names = DISK.list(PATH.as_ref()).unwrap();
    Path::new(PATH).join(names.iter().find(|name| name.ends_with(ending)).unwrap())
}

/// The bytes of the file whose name has this ending.
pub fn file(ending: &str) -> Vec<u8> {
    DISK.map(&path_of(ending)).unwrap().mapped().unwrap().into()
}

/// Gives the file at `path` these `bytes`, whether it was there or not.
pub fn put(disk: &MemoryFs, path: &Path, bytes: &[u8]) {
    let _ = disk.remove(path);
    disk.create(path).and_then(|file| file.write_at(bytes, 0)).unwrap();
}

/// The store with `bytes` in place of each of those files.
pub fn disk_with(endings: &[&str], bytes: &[u8]) -> MemoryFs {
    let disk = DISK.after_kill();
    endings.iter().for_each(|ending| put(&disk, &path_of(ending), bytes));
    disk
}

pub fn use_with(endings: &[&str], bytes: &[u8]) -> Result<()> {
    use_store(disk_with(endings, bytes), bytes)
}

/// Uses a store that has no file but `name`, with these `bytes`.
pub fn use_alone(name: &str, bytes: &[u8]) -> Result<()> {
    let disk = DISK.after_kill();
    let names = disk.list(PATH.as_ref()).unwrap();
    names.iter().for_each(|name| disk.remove(&Path::new(PATH).join(name)).unwrap());
    put(&disk, &Path::new(PATH).join(name), bytes);
    use_store(disk, bytes)
}

pub fn use_store(disk: MemoryFs, bytes: &[u8]) -> Result<()> {
    read(&builder(&disk).open_read_only()?)?;

    // Writing takes far longer than reading, so only some inputs go on to it.
    if crc32fast::hash(bytes).is_multiple_of(8) {
        let db = builder(&disk).open()?;
        for name in db.keyspace_names() {
            let keyspace = db.keyspace(name)?;
            keyspace.insert("7", "new")?;
            keyspace.compact()?;
        }
        read(&db)?;
        db.close()?;
        assert!(builder(&disk).verify()?.problems.is_empty(), "the store damaged itself");
    }
    Ok(())
}

fn read(db: &Db) -> Result<()> {
    for name in db.keyspace_names() {
        let keyspace = db.keyspace(name)?;
        let _ = (keyspace.stats(), keyspace.multi_get(&KEYS[1..]), keyspace.get(KEYS[0]));
        let _ = [keyspace.prefix("1"), keyspace.iter(), keyspace.iter().rev()].map(Iter::try_count);
    }
    Ok(())
}
