//! Repairs of tables: what is kept of a damaged one, and which older values are hidden.

use std::path::{Path, PathBuf};

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Compression, Db, Error, KeyspaceOptions, ReadMode};

use super::{ZSTD, builder, change, contents, key, paths, remove, repair};
use crate::support::{PATH, files_in, has_extension, keys_of, open_roomy};

/// Flips a bit `offset` bytes into the first place where a file has `pattern`.
fn flip_at(disk: &MemoryFs, path: &Path, pattern: &str, offset: usize) {
    change(disk, path, |bytes| {
        let at = bytes.windows(pattern.len()).position(|it| it == pattern.as_bytes()).unwrap();
        bytes[at + offset] ^= 0x40;
    });
}

/// A closed store with 20,000 old keys, of which every tenth is new in a second table. Returns that.
fn two_runs(disk: &MemoryFs, options: KeyspaceOptions) -> PathBuf {
    let db = builder(disk).open().unwrap();
    db.pause_compaction();
    let keyspace = db.keyspace_with("k", options).unwrap();
    keyspace.ingest((0..20_000).map(|n| (key(n), "old"))).unwrap();
    keyspace.ingest((0..20_000).step_by(10).map(|n| (key(n), format!("new {n}.")))).unwrap();
    db.close().unwrap();
    paths(disk, "sst").pop().unwrap()
}

#[test]
fn a_table_is_rebuilt_whole_from_its_blocks_whatever_happens_to_the_rest() {
    for compression in [Compression::None, ZSTD] {
        let whole = MemoryFs::default();
        let table = two_runs(&whole, KeyspaceOptions::default().compression(compression));
        let (expected, source) = (contents(&whole), whole.map(&table).unwrap());
        let layout = skipstone::inspect::Table::open(&table, source).unwrap().layout();
        assert_eq!(layout.len(), 6);
        for part in &layout[1..] {
            let (start, end) = (part.offset as usize, (part.offset + part.bytes) as usize);
            let [zeroed, cut] = [whole.after_kill(), whole.after_kill()];
            change(&zeroed, &table, |bytes| bytes[start..end].fill(0));
            change(&cut, &table, |bytes| bytes.truncate(start + 3));
            for disk in [zeroed, cut] {
                let report = repair(&disk, ReadMode::Mmap);
                assert!(report.is_lossless() && contents(&disk) == expected, "{part:?}: {report}");
            }
        }
    }
}

#[test]
fn the_filter_and_the_tags_keep_the_older_keys_around_a_lost_block() {
    let whole = MemoryFs::default();
    let table = two_runs(&whole, KeyspaceOptions::default());
    let lose = |damage: &dyn Fn(&MemoryFs)| {
        let disk = whole.after_kill();
        damage(&disk);
        let (report, found) = (repair(&disk, ReadMode::Mmap), contents(&disk));
        let range = &report.lost_ranges[0];
        assert!(found.iter().all(|(place, value)| place.1.ends_with('0') != (value == "old")));
        assert_eq!(report.hidden_keys, Some(20_000 - found.len() as u64));
        let within = (0..20_000).filter(|&n| range.contains(key(n))).count();
        let lost = 2000 - found.values().filter(|value| *value != "old").count() as u64;
        assert!(range.keys.is_none_or(|reported| reported == lost));
        (lost, report.hidden_keys.unwrap(), within)
    };
    assert_eq!(lose(&|disk| flip_at(disk, &table, "new 5000.", 0)), (1, 1, 19));
    let (lost, hidden, within) =
        lose(&|disk| change(disk, &table, |bytes| bytes[8192..12288].fill(0)));
    assert!(within > 1200 && hidden < lost + within as u64 / 50, "{lost} {hidden} {within}");

    // The first header has 392 bytes, and the first entries have 17 to 19.
    assert_eq!(lose(&|disk| change(disk, &table, |bytes| bytes[..512].fill(0))).0, 7);
    for garbled in [20..21, 0..392] {
        let disk = whole.after_kill();
        change(&disk, &table, |bytes| bytes[garbled].fill(0xee));
        assert!(repair(&disk, ReadMode::Mmap).is_lossless() && contents(&disk) == contents(&whole));
    }
}

#[test]
fn a_lost_entry_does_not_pass_for_padding() {
    let disk = MemoryFs::default();
    let table = two_runs(&disk, KeyspaceOptions::default());
    change(&disk, &table, |bytes| {
        let padding = bytes[..4096].iter().rev().take_while(|&&byte| byte == 0).count();
        let last_value = bytes[..4096 - padding].windows(4).rposition(|it| it == b"new ").unwrap();
        bytes[..8].fill(0xee);
        bytes[last_value - 11..4096].fill(0);
    });
    assert!(!repair(&disk, ReadMode::Mmap).is_lossless());
    assert!(
        contents(&disk).iter().all(|(place, value)| place.1.ends_with('0') != (value == "old"))
    );
}

#[test]
fn a_missing_table_is_reported_with_all_that_it_hides_and_the_last_backup_is_kept() {
    let disk = MemoryFs::default();
    let table = two_runs(&disk, KeyspaceOptions::default());
    let back_up = |path| builder(&disk).open_read_only().unwrap().backup(path);
    back_up("/before").unwrap();
    remove(&disk, &table);
    let dry_run = builder(&disk).repair_dry_run().unwrap().to_string();
    assert!(dry_run.contains("2000 keys from '00000' through '19990', and every older key there"));
    let set_aside = repair(&disk, ReadMode::Mmap).set_aside.unwrap();
    assert!(disk.open(&set_aside.join("000001.sst")).is_ok());

    assert!(back_up("/before").unwrap_err().to_string().contains("a repair of the store has lost"));
    let kept = Db::builder("/before").file_system(disk.clone()).open_read_only().unwrap();
    assert_eq!(kept.keyspace("k").unwrap().len().unwrap(), 20_000);
    back_up("/after").and_then(|_| back_up("/after")).unwrap();
}

#[test]
fn a_table_that_a_backup_made_does_not_pass_for_a_later_one_of_the_store() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    for key in 0..8u8 {
        keyspace.insert([key], "").and_then(|()| db.backup("/backup")).unwrap();
    }
    db.close().unwrap();
    for (from, bytes) in files_in(&disk, "/backup").iter().filter(|it| has_extension(it.0, "sst")) {
        let to = Path::new(PATH).join(from.file_name().unwrap());
        disk.create(&to).unwrap().write_at(bytes, 0).unwrap();
    }
    assert!(repair(&disk, ReadMode::Mmap).problems.is_empty());
    assert_eq!(keys_of(&open_roomy(&disk).1).len(), 8);
}

#[test]
fn compact_succeeds_once_the_damaged_keys_are_rewritten_or_deleted() {
    let whole = MemoryFs::default();
    let table = two_runs(&whole, KeyspaceOptions::default());
    let compact_after = |damage: &dyn Fn(&MemoryFs), write: &dyn Fn(&skipstone::Keyspace)| {
        let disk = whole.after_kill();
        damage(&disk);
        let db = builder(&disk).open().unwrap();
        db.pause_compaction();
        let keyspace = db.keyspace("k").unwrap();
        keyspace.insert(key(5001), "a neighbour").unwrap();
        assert!(matches!(keyspace.compact(), Err(Error::Damaged { path, .. }) if path == table));
        let snapshot = db.snapshot();
        write(&keyspace);
        assert!(keyspace.compact().is_err(), "the snapshot would see an older value");
        drop(snapshot);
        keyspace.compact().and_then(|()| db.close()).unwrap();
        assert!(builder(&disk).verify().unwrap().problems.is_empty());
        contents(&disk)
    };
    for damaged in ["05000", "new 5000."] {
        let rewrite = |it: &skipstone::Keyspace| it.insert(key(5000), "again").unwrap();
        let found = compact_after(&|disk| flip_at(disk, &table, damaged, 2), &rewrite);
        assert_eq!((found.len(), &*found[&("k".into(), key(5000))]), (20_000, "again"));
    }
    let delete = |it: &skipstone::Keyspace| it.remove_range(..key(8000)).unwrap();
    let found = compact_after(&|disk| change(disk, &table, |it| it[8192..9000].fill(0)), &delete);
    assert_eq!((found.len(), &*found[&("k".into(), key(8000))]), (12_000, "new 8000."));
    assert!(compact_after(&|disk| remove(disk, &table), &|it| it.clear().unwrap()).is_empty());
}
