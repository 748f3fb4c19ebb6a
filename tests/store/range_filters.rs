//! Range filters, and what else lets a scan leave out a table.

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Db, Error, Keyspace, KeyspaceOptions, PrefixRule, RangeVerdict, ReadMode};

use crate::support::{builder, count_table_calls, key, open};

/// Each run has about half the keys of the one before.
const RUN_KEYS: [u64; 5] = [41_600, 20_800, 10_000, 5000, 2600];

type MakeKey<'a> = &'a dyn Fn(u64) -> Vec<u8>;

fn digest(number: u64) -> Vec<u8> {
    skipstone_filter::hash(&key(number)).to_be_bytes().repeat(2)
}

/// Five runs over the same key range, of the keys from 0 up.
fn five_runs(db: &Db, options: KeyspaceOptions, key: impl Fn(u64) -> Vec<u8>) -> Keyspace {
    db.pause_compaction();
    let (keyspace, mut numbers) = (db.keyspace_with("k", options).unwrap(), 0..);
    for keys in RUN_KEYS {
        keyspace.ingest(numbers.by_ref().take(keys as usize).map(|n| (key(n), ""))).unwrap();
    }
    keyspace
}

#[test]
fn empty_ranges_of_digests_and_paths_cost_under_two_seeks_in_a_hundred() {
    let hex = |n| digest(n).iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect();
    let id = |n| u64::from_be_bytes(digest(n / 4)[..8].try_into().unwrap());
    let path = |n| format!("users/{:020}/file{}", id(n), n % 4).into_bytes();
    let shapes: [(MakeKey, usize); 3] = [(&digest, 8), (&hex, 16), (&path, 27)];
    for (key, prefix_len) in shapes {
        let keyspace = five_runs(&open(), KeyspaceOptions::default().range_filter(10.0), key);
        for n in 0..20_000 {
            assert!(keyspace.prefix(&key(1_000_000 + 4 * n)[..prefix_len]).next().is_none());
        }
        let stats = keyspace.stats();
        let bits = 8.0 * stats.range_filter_bytes as f64 / stats.entries as f64;
        println!("{} false seeks at {bits:.2} bits", stats.scan_seeks);
        assert!(stats.scan_seeks <= 400 && stats.scan_seeks_saved > 99_000 && bits < 10.2);
        for n in (0..80_000).step_by(7) {
            assert!(keyspace.prefix(&key(n)[..prefix_len]).any(|entry| entry.unwrap().0 == key(n)));
        }
    }
}

#[test]
fn a_skipped_table_is_not_read_and_the_explanation_says_so() {
    let disk = MemoryFs::default();
    let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
    let keyspace = five_runs(&db, KeyspaceOptions::default().range_filter(20.0), digest);
    let reads = count_table_calls(&disk, Call::Read);
    let range = || digest(0)..=digest(0);
    let explanation = keyspace.explain_range(range()).unwrap();
    let verdicts: Vec<_> = explanation.runs.iter().map(|run| run.verdict).collect();
    assert_eq!(verdicts[..4], [RangeVerdict::SkippedByRangeFilter; 4]);
    assert!(explanation.to_string().ends_with("range filter: maybe, seek\n1 seek among 5 runs"));
    assert_eq!((reads(), keyspace.stats().scan_seeks), (0, 0));
    assert_eq!(keyspace.range(range()).count(), 1);
    let stats = keyspace.stats();
    assert_eq!((reads(), stats.scan_seeks, stats.scan_seeks_saved), (1, 1, 4));
}

#[test]
fn the_option_is_stored_reaches_old_tables_by_compaction_and_counts_in_the_budget() {
    let disk = MemoryFs::default();
    let db = builder(&disk).open().unwrap();
    five_runs(&db, KeyspaceOptions::default(), digest);
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().range_filter(12.0)).unwrap();
    assert_eq!(keyspace.stats().range_filter_bytes, 0);
    keyspace.compact().unwrap();
    let stats = keyspace.stats();
    assert!((115_000..=121_000).contains(&stats.range_filter_bytes), "{stats:?}");
    assert!(stats.filter_bytes > stats.range_filter_bytes + 80_000);
    assert_eq!(db.memory_stats().filter_bytes, stats.filter_bytes);
    db.close().unwrap();
    assert!(builder(&disk).verify().unwrap().problems.is_empty());

    // With no room for it, it is not asked, and scans are still right.
    let keyspace = builder(&disk).memory_budget(200 << 10).open().unwrap().keyspace("k").unwrap();
    assert_eq!(keyspace.config().range_filter, Some(12.0));
    let counts = [0, 1_000_000].map(|n| keyspace.prefix(digest(n)).count());
    assert_eq!((counts, keyspace.stats().scan_seeks), ([1, 0], 2));
}

#[test]
fn bits_that_cannot_be_built_are_refused_at_once() {
    for bits in [0.0, 3.9, 65.0, f64::NAN] {
        let refused = open().keyspace_with("k", KeyspaceOptions::default().range_filter(bits));
        assert!(matches!(refused, Err(Error::InvalidInput(why)) if why.contains("from 4 to 64")));
    }
}

#[test]
fn a_range_whose_bounds_share_a_prefix_skips_what_a_prefix_scan_does() {
    let options = KeyspaceOptions::default().prefix_filter(PrefixRule::Delimiter(b':'));
    let key = |n| format!("{{t{}}}:{n:06}", skipstone_filter::hash(&key(n / 100))).into_bytes();
    let keyspace = five_runs(&open(), options.partitions(4), key);
    let (low, high) = (key(110), key(120));
    let prefix = &low[..low.len() - 6];
    let costs =
        [(keyspace.prefix(prefix), 100), (keyspace.range(&low..&high), 10)].map(|(scan, len)| {
            let before = keyspace.stats();
            assert_eq!(scan.count(), len);
            let after = keyspace.stats();
            (after.scan_seeks - before.scan_seeks, after.scan_seeks_saved - before.scan_seeks_saved)
        });
    assert_eq!(costs, [(1, 4); 2]);
}
