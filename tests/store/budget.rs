//! One memory budget covers everything, and past it lookups read filters in place.

use skipstone::fs::{Call, MemoryFs};
use skipstone::{FilterPolicy, KeyspaceOptions, ReadMode};

use crate::support::{builder, count_table_calls, fill, keys};

#[test]
fn a_budget_of_half_the_filters_holds_and_no_lookup_reloads_a_filter() {
    const KEYS: u64 = 100_000;
    for policy in [FilterPolicy::bloom(0.01), FilterPolicy::ribbon(0.01)] {
        let disk = MemoryFs::default();
        let db = builder(&disk).open().unwrap();
        let keyspace =
            db.keyspace_with("k", KeyspaceOptions::default().filter(policy).partitions(4)).unwrap();
        keyspace.ingest(keys(0..KEYS).into_iter().map(|key| (key, key))).unwrap();
        let budget = keyspace.stats().filter_bytes / 2;
        db.close().unwrap();

        let db = builder(&disk)
            .memory_budget(budget as usize)
            .read_mode(ReadMode::Pread)
            .open()
            .unwrap();
        let keyspace = db.keyspace("k").unwrap();
        let reads = count_table_calls(&disk, Call::Read);
        assert!(!keyspace.multi_contains(&keys(KEYS..KEYS + 2000)).unwrap().contains(&true));
        assert!((1000..3 * 2000).contains(&reads()), "{} small reads", reads());
        assert!(keys(0..2000).iter().all(|key| keyspace.get(key).unwrap().unwrap() == key));

        let memory = db.memory_stats();
        assert!(memory.filter_bytes + memory.index_bytes + memory.cache_bytes <= budget);
        assert!(keyspace.stats().warnings.iter().any(|warning| warning.starts_with("memory")));
    }
}

#[test]
fn many_keyspaces_share_the_budget() {
    const BUDGET: u64 = 1 << 20;
    let db = builder(&MemoryFs::default()).memory_budget(BUDGET as usize).open().unwrap();
    let compression =
        if cfg!(feature = "zstd") { skipstone::Compression::Zstd } else { Default::default() };
    let options = KeyspaceOptions::default().compression(compression);
    for number in 0..20 {
        let keyspace = db.keyspace_with(number.to_string(), options.clone()).unwrap();
        fill(&db, &keyspace, 0..5000);
        assert!(!keyspace.multi_contains(&keys(0..5000)).unwrap().contains(&false));
        let memory = db.memory_stats();
        assert!(
            memory.memtable_bytes + memory.filter_bytes + memory.index_bytes + memory.cache_bytes
                <= BUDGET,
            "{memory:?}"
        );
    }
}
