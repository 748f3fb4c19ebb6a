//! Partitions, resharding and moving slots.

use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Error, Keyspace, KeyspaceOptions, ManualClock, ReadMode, Routing};

use crate::support::{builder, count_table_calls, fill, key, keys, open};

fn routed(db: &Db, routing: Result<Routing, skipstone_shard::Error>) -> Keyspace {
    db.keyspace_with("k", KeyspaceOptions::default().routing(routing.unwrap())).unwrap()
}

#[test]
fn a_scan_reads_only_the_partitions_that_can_hold_its_keys() {
    let disk = MemoryFs::default();
    let keyspace =
        routed(&builder(&disk).read_mode(ReadMode::Pread).open().unwrap(), Routing::slots(16));
    keyspace
        .ingest(
            (0..200)
                .flat_map(|tenant| (0..3).map(move |item| (format!("{{t{tenant}}}{item}"), ""))),
        )
        .unwrap();
    let reads = count_table_calls(&disk, Call::Read);
    assert_eq!((keyspace.prefix("{t150}").count(), reads()), (3, 1));
    assert_eq!(keyspace.prefix("{t15").count(), 33, "this prefix lies in distant slots");
}

#[test]
fn resharding_under_load_loses_nothing_and_the_original_options_still_open() {
    let disk = MemoryFs::default();
    let db = builder(&disk).memtable_bytes(32 << 10).open().unwrap();
    let keyspace = routed(&db, Routing::slots(4));
    fill(&db, &keyspace, 0..20_000);
    let snapshot = db.snapshot();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            fill(&db, &keyspace, 20_000..40_000);
            keys(0..5000).iter().for_each(|key| keyspace.remove(key).unwrap());
        });
        for partitions in [5, 16, 3] {
            keyspace.reshard(partitions).unwrap();
            assert!(!keyspace.multi_contains(&keys(5000..20_000)).unwrap().contains(&false));
        }
    });
    assert_eq!(snapshot.iter(&keyspace).count(), 20_000);
    db.close().unwrap();
    let keyspace = routed(&builder(&disk).open().unwrap(), Routing::slots(4));
    assert_eq!((keyspace.routing().partitions(), keyspace.iter().count()), (3, 35_000));
    assert!(!keyspace.multi_contains(&keys(5000..40_000)).unwrap().contains(&false));
}

#[test]
fn a_split_rewrites_only_its_partition() {
    let keyspace = routed(&open(), Routing::slots(8));
    keyspace.ingest(keys(0..16_000).into_iter().map(|key| (key, key))).unwrap();
    let report = keyspace.split_partition(3).unwrap();
    assert_eq!((report.partitions_kept, keyspace.routing().partitions()), (7, 9));
    assert!(report.bytes_rewritten < keyspace.stats().disk_bytes / 7);
}

#[test]
fn a_scheme_that_does_not_fit_the_keys_is_refused_and_changes_nothing() {
    let keyspace = routed(&open(), Routing::slots(2));
    keyspace.insert("no ID", "").unwrap();
    assert!(matches!(
        keyspace.reshard_to(Routing::id_modulo(10).unwrap()),
        Err(Error::InvalidInput(_))
    ));
    keyspace.insert("still no ID", "").unwrap();
    keyspace.clear().unwrap();
    keyspace.reshard_to(Routing::id_modulo(10).unwrap()).unwrap();
    assert_eq!(keyspace.explain("2023007").unwrap().partition, 7);
    assert!(matches!(keyspace.insert("no ID", ""), Err(Error::InvalidInput(_))));
    assert!(matches!(keyspace.get("no ID"), Err(Error::InvalidInput(_))));
}

#[test]
fn a_load_that_a_reshard_overtakes_follows_the_new_routing() {
    let keyspace = routed(
        &builder(&MemoryFs::default()).memory_budget(64 << 10).open().unwrap(),
        Routing::slots(2),
    );
    let mut load = keyspace.ingestion().unwrap();
    (0..5000u32).for_each(|number| load.push(number.to_be_bytes(), "").unwrap());
    keyspace.reshard(7).unwrap();
    load.commit().unwrap();
    assert!((0..5000u32).all(|number| keyspace.contains_key(number.to_be_bytes()).unwrap()));
}

#[test]
fn skew_is_reported() {
    let keyspace = routed(&open(), Routing::slots(4));
    (0..1000).for_each(|number| keyspace.insert(format!("{{one tenant}}{number}"), "").unwrap());
    keyspace.flush().unwrap();
    let warnings = keyspace.stats().warnings;
    assert!(
        warnings.len() == 2
            && warnings.iter().all(|warning| warning.contains("4.0 times its share")),
        "{warnings:?}"
    );
}

#[test]
fn slots_move_to_another_store_with_their_expiry_times() {
    let (disk, clock) = (MemoryFs::default(), ManualClock::default());
    let store =
        |path| Db::builder(path).file_system(disk.clone()).clock(clock.clone()).open().unwrap();
    let (from, to) =
        (routed(&store("/from"), Routing::slots(4)), routed(&store("/to"), Routing::slots(7)));
    keys(0..1000)
        .iter()
        .for_each(|key| from.insert_with_ttl(key, key, Duration::from_secs(5)).unwrap());

    let moved = from.export_slots(0..=8191, "/parcel").unwrap().keys as usize;
    assert_eq!(moved, keys(0..1000).iter().filter(|key| skipstone_shard::slot(key) < 8192).count());
    to.import_slots("/parcel").unwrap();
    assert!(matches!(to.import_slots("/parcel"), Err(Error::Conflict(_))));
    assert!(matches!(to.import_slots("/from"), Err(Error::NotFound(_))));
    from.drop_slots("/parcel").unwrap();
    assert_eq!([from.iter().count(), to.iter().count()], [1000 - moved, moved]);
    clock.advance(Duration::from_secs(5));
    assert_eq!(to.iter().count(), 0);
}

#[test]
fn a_drop_is_refused_after_any_write_to_its_slots() {
    let in_slots = |from: u64, wanted: bool| {
        (from..).map(key).find(|key| (skipstone_shard::slot(key) < 8192) == wanted).unwrap()
    };
    let (held, new, elsewhere) = (in_slots(0, true), in_slots(100, true), in_slots(0, false));
    type Change<'a> = &'a dyn Fn(&Keyspace) -> skipstone::Result<()>;
    let changes: [(Change, bool); 5] = [
        (&|keyspace| keyspace.insert(new, ""), false),
        (&|keyspace| keyspace.insert(held, held), false),
        (&|keyspace| keyspace.remove(held), false),
        (&|keyspace| keyspace.remove_prefix(held), false),
        (&|keyspace| keyspace.remove(elsewhere), true),
    ];
    for (change, is_harmless) in changes {
        let db = open();
        let keyspace = routed(&db, Routing::slots(3));
        fill(&db, &keyspace, 0..100);
        keyspace.export_slots(0..=8191, "/parcel").unwrap();
        change(&keyspace).and_then(|()| keyspace.compact()).unwrap();
        let before = keyspace.iter().count();
        match keyspace.drop_slots("/parcel") {
            Ok(_) => assert!(is_harmless),
            Err(error) => assert!(
                !is_harmless
                    && matches!(error, Error::Conflict(_))
                    && keyspace.iter().count() == before
            ),
        }
    }
}

#[test]
fn dropping_a_few_slots_gives_their_space_back() {
    let keyspace = routed(&open(), Routing::slots(1));
    keyspace.ingest(keys(0..8000).into_iter().map(|key| (key, key))).unwrap();
    let before = keyspace.stats().disk_bytes;
    keyspace
        .export_slots(0..=2047, "/parcel")
        .and_then(|_| keyspace.drop_slots("/parcel"))
        .unwrap();
    assert!(keyspace.stats().disk_bytes < before * 92 / 100);
}
