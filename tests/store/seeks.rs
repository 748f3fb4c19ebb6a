//! The filters' worth, as reads counted at the file system.

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, FilterPolicy, Keyspace, KeyspaceOptions, Outcome, ReadMode, Verdict};

use crate::support::{builder, count_table_calls, fill, key, keys, policies};

const TABLES: u64 = 12;
const KEYS: u64 = TABLES * 4000;

fn overlapping_tables(disk: &MemoryFs, policy: FilterPolicy) -> (Db, Keyspace) {
    let db = builder(disk).read_mode(ReadMode::Pread).open().unwrap();
    db.pause_compaction();
    let keyspace =
        db.keyspace_with("k", KeyspaceOptions::default().partitions(2).filter(policy)).unwrap();
    for table in 0..TABLES {
        fill(&db, &keyspace, table * KEYS / TABLES..(table + 1) * KEYS / TABLES);
        keyspace.flush().unwrap();
    }
    assert_eq!(keyspace.stats().tables, 2 * TABLES);
    (db, keyspace)
}

#[test]
fn reads_at_the_file_system_equal_the_seeks_counted() {
    const LOOKUPS: u64 = 10_000;
    for policy in policies() {
        let disk = MemoryFs::default();
        let (_db, keyspace) = overlapping_tables(&disk, policy);
        let reads = count_table_calls(&disk, Call::Read);

        let absent = keys(KEYS..KEYS + LOOKUPS);
        assert!(absent.iter().all(|key| keyspace.get(key).unwrap().is_none()));
        let misses = keyspace.stats();
        assert_eq!((misses.lookups, misses.seeks, misses.false_seeks), (LOOKUPS, reads(), reads()));
        let per_miss = misses.seeks as f64 / LOOKUPS as f64;
        let expected = if policy == FilterPolicy::none() { 11.9..12.01 } else { 0.08..0.15 };
        assert!(expected.contains(&per_miss), "{per_miss} seeks a miss under {policy:?}");

        assert!(!keyspace.multi_contains(&absent).unwrap().contains(&true));
        assert_eq!(reads(), 2 * misses.seeks, "a batch seeks as single lookups do");

        assert!(!keyspace.multi_contains(&keys(0..KEYS)).unwrap().contains(&false));
        let all = keyspace.stats();
        assert_eq!((all.seeks, all.seeks - all.false_seeks), (reads(), KEYS));
        assert_eq!(all.levels.iter().map(|level| level.seeks).sum::<u64>(), all.seeks);
        assert_eq!(
            all.partitions.iter().map(|partition| partition.lookups).sum::<u64>(),
            all.lookups
        );
    }
}

#[test]
fn an_explanation_tells_the_seeks_that_a_get_makes() {
    let (_db, keyspace) =
        overlapping_tables(&MemoryFs::default(), FilterPolicy::bloom_and_ribbon(0.3, 0.3));
    for number in (0..2 * KEYS).step_by(97) {
        let (explanation, before) =
            (keyspace.explain(key(number)).unwrap(), keyspace.stats().seeks);
        keyspace.get(key(number)).unwrap();
        assert_eq!(explanation.seeks, keyspace.stats().seeks - before);
        assert_eq!(explanation.slot, Some(skipstone_shard::slot(key(number))));
        assert_eq!(
            explanation.outcome,
            if number < KEYS { Outcome::Value(16) } else { Outcome::Absent }
        );
        for table in explanation.tables.iter().filter(|table| table.verdict == Verdict::FalseSeek) {
            assert_eq!(
                table.filters.iter().map(|answer| answer.maybe).collect::<Vec<_>>(),
                [true, true]
            );
        }
    }
    let told = keyspace.explain(b"\x1b[2J").unwrap().to_string();
    assert!(
        told.starts_with(r#"key "\x1b[2J": slot "#) && told.lines().count() == TABLES as usize + 3,
        "{told}"
    );
}

#[test]
fn old_tables_still_skip_after_the_policy_changes() {
    let disk = MemoryFs::default();
    drop(overlapping_tables(&disk, FilterPolicy::ribbon(0.01)));
    let db = builder(&disk).open().unwrap();
    db.pause_compaction();
    let keyspace =
        db.keyspace_with("k", KeyspaceOptions::default().filter(FilterPolicy::none())).unwrap();
    keyspace.multi_get(&keys(KEYS..KEYS + 1000)).unwrap();
    assert!(keyspace.stats().seeks < 200);
    keyspace.compact().unwrap();
    assert_eq!(keyspace.stats().filter_bytes, 0);
}

#[test]
fn measured_rates_stand_beside_expected_ones_and_drift_is_reported() {
    let (_db, keyspace) = overlapping_tables(&MemoryFs::default(), FilterPolicy::bloom(0.02));
    let absent = keys(KEYS..KEYS + 30_000);
    keyspace.multi_get(&absent).unwrap();
    let stats = keyspace.stats();
    for level in &stats.levels {
        assert!((0.016..=0.0201).contains(&level.expected_rate), "{level:?}");
        assert!(
            (level.measured_rate.unwrap() / level.expected_rate - 1.0).abs() < 0.25,
            "{level:?}"
        );
    }
    assert_eq!(stats.warnings, [""; 0]);

    let false_positive =
        absent.iter().find(|key| keyspace.explain(key).unwrap().seeks > 0).unwrap();
    keyspace.multi_get(&[false_positive; 2000]).unwrap();
    assert!(keyspace.stats().warnings.iter().any(|warning| warning.starts_with("drift")));
}
