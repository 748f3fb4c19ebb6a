//! The default policy spends filter memory where it saves the most seeks.

use skipstone::fs::MemoryFs;
use skipstone::{FilterPolicy, KeyspaceOptions, Stats};

use crate::support::{builder, fill, keys, open};

fn bits_per_key(stats: &Stats) -> f64 {
    8.0 * stats.filter_bytes as f64 / stats.entries as f64
}

#[test]
fn it_makes_fewer_false_seeks_than_even_bits_on_no_more_memory() {
    let [auto, even] = [FilterPolicy::auto(), FilterPolicy::bloom_bits(10.0)].map(|policy| {
        let db = open();
        db.pause_compaction();
        let keyspace = db.keyspace_with("k", KeyspaceOptions::default().filter(policy)).unwrap();
        for bounds in [0, 160_000, 200_000, 210_000, 213_000, 216_000].windows(2) {
            fill(&db, &keyspace, bounds[0]..bounds[1]);
            keyspace.flush().unwrap();
        }
        keyspace.multi_get(&keys(300_000..400_000)).unwrap();
        keyspace.stats()
    });
    assert!(auto.filter_bytes <= even.filter_bytes && bits_per_key(&auto) > 9.5);
    assert!(
        10 * auto.false_seeks < 6 * even.false_seeks,
        "{} against {}",
        auto.false_seeks,
        even.false_seeks
    );
}

#[test]
fn it_turns_to_ribbon_for_the_largest_run_when_memory_is_short() {
    let [roomy, short] = [64 << 20, 256 << 10].map(|budget| {
        let keyspace = builder(&MemoryFs::default())
            .memory_budget(budget)
            .open()
            .unwrap()
            .keyspace("k")
            .unwrap();
        keyspace.ingest(keys(0..80_000).into_iter().map(|key| (key, ""))).unwrap();
        keyspace.compact().unwrap();
        keyspace.stats()
    });
    assert!((9.9..10.1).contains(&bits_per_key(&roomy)) && bits_per_key(&short) < 7.3, "{short:?}");
    assert!((short.levels[0].expected_rate / roomy.levels[0].expected_rate - 1.0).abs() < 0.1);
}
