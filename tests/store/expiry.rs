//! Reading and changing a key's expiry, and what a wrong date does to it.

use std::time::Duration;

use skipstone::fs::MemoryFs;
use skipstone::{Db, Keyspace, KeyspaceOptions, ManualClock, ReadMode};

use crate::support::{builder, keys};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Some day in this century.
const TODAY: Duration = Duration::from_secs(1_800_000_000);

fn clock_at(time: Duration) -> ManualClock {
    let clock = ManualClock::default();
    clock.set(time);
    clock
}

fn open(disk: &MemoryFs, clock: &ManualClock) -> Keyspace {
    builder(disk).clock(clock.clone()).open().unwrap().keyspace("k").unwrap()
}

#[test]
fn a_swap_keeps_the_expiry_and_only_a_new_key_gets_the_default() {
    let clock = clock_at(TODAY);
    let db = builder(&MemoryFs::default()).clock(clock.clone()).open().unwrap();
    let leases = db.keyspace_with("k", KeyspaceOptions::default().default_ttl(DAY)).unwrap();
    leases.insert_with_ttl("lease", "a", 60 * SECOND).unwrap();
    leases.insert("permanent", "a").and_then(|()| leases.expire("permanent", None)).unwrap();
    leases.flush().unwrap();
    clock.advance(20 * SECOND);
    for (key, expected) in [("lease", Some(&b"a"[..])), ("permanent", Some(b"a")), ("new", None)] {
        assert!(leases.compare_and_swap(key, expected, Some(b"b")).unwrap());
    }
    let left = ["lease", "permanent", "new"].map(|key| leases.ttl(key).unwrap());
    assert_eq!(left, [Some(40 * SECOND), None, Some(DAY)]);
    clock.advance(40 * SECOND);
    assert_eq!(leases.multi_contains(&["lease", "permanent"]).unwrap(), [false, true]);
}

#[test]
fn an_expiry_can_be_read_changed_and_set_on_a_condition() {
    let (disk, clock) = (MemoryFs::default(), clock_at(TODAY));
    let db = builder(&disk).clock(clock.clone()).open().unwrap();
    let cache = db.keyspace("k").unwrap();
    assert_eq!((cache.expire("key", Some(DAY)).unwrap(), cache.ttl("key").unwrap()), (false, None));
    assert!(cache.insert_if_absent_with_ttl("key", "first", 10 * SECOND).unwrap());
    assert!(!cache.insert_if_absent_with_ttl("key", "second", DAY).unwrap());
    let before = db.snapshot();
    clock.advance(4 * SECOND);
    assert_eq!(cache.ttl("key").unwrap(), Some(6 * SECOND));
    assert!(cache.expire("key", Some(DAY)).unwrap());
    assert_eq!(before.ttl(&cache, "key").unwrap(), Some(10 * SECOND));

    let mut scan = cache.iter().rev();
    assert_eq!(scan.next().unwrap().unwrap().1, "first");
    assert_eq!(scan.expires_ms(), Some((TODAY + 4 * SECOND + DAY).as_millis() as u64));
    assert!(cache.compare_and_swap_with_ttl("key", Some(b"first"), b"renewed", 2 * DAY).unwrap());
    clock.advance(2 * DAY);
    assert!(!cache.expire("key", None).unwrap(), "an expired key does not come back");
    assert!(cache.insert_if_absent_with_ttl("key", "third", SECOND).unwrap());
}

#[test]
fn a_conditional_write_judges_expiry_at_the_moment_that_it_writes() {
    let (disk, clock) = (MemoryFs::default(), clock_at(TODAY));
    let db = builder(&disk).clock(clock.clone()).read_mode(ReadMode::Pread).open().unwrap();
    let leases = db.keyspace("k").unwrap();
    leases.insert_with_ttl("lease", "a", SECOND).and_then(|()| db.flush()).unwrap();
    leases.insert_with_ttl("other", "a", DAY).and_then(|()| db.wait_until_idle()).unwrap();
    disk.set_hook(move |_, _| {
        clock.advance(SECOND);
        Ok(())
    });
    let found = leases.multi_insert_if_absent([("lease", "b"), ("other", "b")]).unwrap();
    assert_eq!(found, [None, Some(b"a"[..].into())]);
}

#[test]
fn a_small_step_back_brings_no_expired_key_back_even_after_reopening() {
    let (disk, clock) = (MemoryFs::default(), clock_at(TODAY));
    open(&disk, &clock).insert_with_ttl("key", "", SECOND).unwrap();
    for time in [TODAY + SECOND, TODAY] {
        clock.set(time);
        assert_eq!(open(&disk, &clock).get("key").unwrap(), None);
    }
}

#[test]
fn once_a_wrong_date_is_put_right_a_key_lives_as_long_as_was_asked() {
    for wrong in [TODAY + 365 * DAY, TODAY + 3600 * SECOND, Duration::ZERO] {
        for stays_open in [false, true] {
            let (disk, clock) = (MemoryFs::default(), clock_at(wrong));
            let first = open(&disk, &clock);
            first
                .insert_with_ttl("under the wrong date", "", DAY)
                .and_then(|()| first.flush())
                .unwrap();
            let held = stays_open.then_some(first);
            let keyspace = || held.clone().unwrap_or_else(|| open(&disk, &clock));

            clock.set(TODAY);
            keyspace().insert_with_ttl("key", "", 60 * SECOND).unwrap();
            let reader = builder(&disk).clock(clock.clone()).open_read_only().unwrap();
            for (step, is_alive) in [(59, true), (1, false)] {
                clock.advance(step * SECOND);
                assert_eq!(keyspace().contains_key("key").unwrap(), is_alive);
                assert_eq!(reader.keyspace("k").unwrap().contains_key("key").unwrap(), is_alive);
            }
        }
    }
}

#[test]
fn a_start_in_1970_loses_nothing_and_uncovers_nothing() {
    let (disk, clock) = (MemoryFs::default(), clock_at(TODAY));
    let keyspace = open(&disk, &clock);
    keyspace.ingest([("overwritten", "old"), ("permanent", "")]).unwrap();
    keyspace.insert_with_ttl("overwritten", "new", SECOND).unwrap();
    keyspace.insert_with_ttl("lasting", "", 90 * DAY).unwrap();
    clock.advance(DAY);
    keyspace.flush().unwrap();
    drop(keyspace);

    for time in [Duration::ZERO, TODAY + DAY] {
        clock.set(time);
        let keyspace = open(&disk, &clock);
        for _ in 0..2 {
            let found = keyspace.multi_contains(&["permanent", "lasting", "overwritten"]).unwrap();
            assert_eq!(found, [true, true, false]);
            keyspace.compact().unwrap();
        }
    }
    assert_eq!(open(&disk, &clock).ttl("lasting").unwrap(), Some(89 * DAY));
}

#[test]
fn a_key_that_is_written_before_the_clock_has_been_set_outlives_the_setting() {
    let (disk, clock) = (MemoryFs::default(), clock_at(TODAY));
    open(&disk, &clock);
    clock.set(30 * SECOND);
    open(&disk, &clock).insert_with_ttl("lasting", "", 90 * DAY).unwrap();
    open(&disk, &clock).insert_with_ttl("brief", "", 60 * SECOND).unwrap();
    for (step, is_alive) in [(59, true), (1, false)] {
        clock.advance(step * SECOND);
        assert_eq!(open(&disk, &clock).contains_key("brief").unwrap(), is_alive);
    }
    clock.set(TODAY + DAY);
    assert_eq!(open(&disk, &clock).ttl("lasting").unwrap(), Some(89 * DAY + 30 * SECOND));
}

/// A source with 100 keys that have 90 days left and 50 that never expire, exported to `/parcel`.
fn exported(disk: &MemoryFs) -> Keyspace {
    let source = open(disk, &clock_at(TODAY));
    keys(0..100).iter().for_each(|key| source.insert_with_ttl(key, "", 90 * DAY).unwrap());
    keys(100..150).iter().for_each(|key| source.insert(key, "").unwrap());
    source.export_slots(0..=16383, "/parcel").unwrap();
    source
}

fn open_target(disk: &MemoryFs, path: &str, time: Duration) -> Keyspace {
    Db::builder(path)
        .file_system(disk.clone())
        .clock(clock_at(time))
        .open()
        .unwrap()
        .keyspace("k")
        .unwrap()
}

#[test]
fn all_keys_move_to_a_store_that_once_had_a_wrong_date() {
    let disk = MemoryFs::default();
    let source = exported(&disk);
    open_target(&disk, "/target", TODAY + 365 * DAY).expire("any", Some(DAY)).unwrap();
    let target = open_target(&disk, "/target", TODAY);
    assert_eq!(target.import_slots("/parcel").unwrap().keys, 150);
    assert_eq!(source.drop_slots("/parcel").unwrap().keys, 150);
    assert_eq!((source.iter().count(), target.iter().count()), (0, 150));
}

#[test]
fn a_drop_leaves_the_keys_that_an_import_under_a_wrong_date_left_out() {
    for is_imported_again in [false, true] {
        let disk = MemoryFs::default();
        let source = exported(&disk);
        let wrong = open_target(&disk, "/wrong", TODAY + 365 * DAY);
        assert_eq!(wrong.import_slots("/parcel").unwrap().keys, 50);
        if is_imported_again {
            open_target(&disk, "/right", TODAY).import_slots("/parcel").unwrap();
        }
        let dropped = source.drop_slots("/parcel").unwrap().keys;
        assert_eq!(
            (dropped, source.iter().count()),
            if is_imported_again { (150, 0) } else { (50, 100) }
        );
    }
}
