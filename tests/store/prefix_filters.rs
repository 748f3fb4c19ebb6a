//! Prefix filters let a prefix scan skip tables, under the rule that each table was written with.

use skipstone::fs::{Call, MemoryFs};
use skipstone::{FilterPolicy, KeyspaceOptions, PrefixRule, ReadMode};

use crate::support::{builder, count_table_calls, open};

#[test]
fn a_prefix_scan_reads_only_the_tables_that_have_the_prefix() {
    for (rule, policy) in [
        (PrefixRule::Fixed(5), FilterPolicy::auto()),
        (PrefixRule::Delimiter(b':'), FilterPolicy::none()),
    ] {
        let disk = MemoryFs::default();
        let db = builder(&disk).read_mode(ReadMode::Pread).open().unwrap();
        db.pause_compaction();
        let keyspace = db
            .keyspace_with("k", KeyspaceOptions::default().filter(policy).prefix_filter(rule))
            .unwrap();
        for table in 0..10 {
            let users = (table..1000).step_by(10);
            keyspace
                .ingest(
                    users
                        .flat_map(|user| (0..3).map(move |item| (format!("{user:04}:{item}"), ""))),
                )
                .unwrap();
        }
        // The tables keep their own rule.
        db.keyspace_with("k", KeyspaceOptions::default().prefix_filter(PrefixRule::Fixed(2)))
            .unwrap();
        let reads = count_table_calls(&disk, Call::Read);
        assert!((100..900).all(|user| keyspace.prefix(format!("{user:04}:")).count() == 3));
        assert!(reads() < 1200, "{} reads", reads());
        assert!(keyspace.stats().tables_skipped_by_prefix > 7000);
        assert_eq!(keyspace.prefix("0123:2").count(), 1);
        assert_eq!(keyspace.prefix("012").count(), 30, "a shorter prefix cannot use the filter");
    }
}

#[test]
fn tables_with_one_key_only_deletes_or_only_short_keys_give_right_answers() {
    let db = open();
    db.pause_compaction();
    let keyspace = db
        .keyspace_with("k", KeyspaceOptions::default().prefix_filter(PrefixRule::Fixed(4)))
        .unwrap();
    keyspace.ingest([("abcd1", "")]).unwrap();
    keyspace.ingest([("a", ""), ("abc", ""), ("z", "")]).unwrap();
    assert_eq!([keyspace.prefix("abcd").count(), keyspace.prefix("abc").count()], [1, 2]);
    keyspace.remove("abcd1").unwrap();
    keyspace.flush().unwrap();
    assert_eq!([keyspace.prefix("abcd").count(), keyspace.prefix("abc").count()], [0, 1]);
}
