//! Repairs of logs.

use skipstone::fs::MemoryFs;
use skipstone::{Durability, ReadMode};

use super::{change, contents, repair};
use crate::support::{commit, end_of_records, newest_log, open_roomy};

#[test]
fn a_killed_writers_log_is_read_past_damage_and_a_damaged_batchs_keys_are_hidden() {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    keyspace.ingest(["a", "b", "c"].map(|key| (key, "old"))).unwrap();
    let ends = ["a", "b", "c"].map(|key| {
        commit(&db, Durability::Synced, &[key], "new");
        end_of_records(&newest_log(&disk).1)
    });
    let log = newest_log(&disk).0;
    let repaired = |damage: &dyn Fn(&mut Vec<u8>)| {
        let disk = disk.after_kill();
        change(&disk, &log, damage);
        (repair(&disk, ReadMode::Mmap), Vec::from_iter(contents(&disk).into_values()))
    };
    for at in 0..ends[1] {
        let (report, values) = repaired(&|bytes| bytes[at] ^= 1 << (at % 8));
        // A payload is the last 8 bytes of its record.
        let hidden = [0, 1].into_iter().find(|&n| (ends[n] - 8..ends[n]).contains(&at));
        assert_eq!(values, vec!["new"; 3 - usize::from(hidden.is_some())], "byte {at}");
        let lost = report.lost_ranges.iter().map(|range| range.low.clone());
        assert!(lost.eq(hidden.map(|n| vec![b"ab"[n]])) && report.lost_writes.is_empty());
    }
    let (report, values) = repaired(&|bytes| bytes[ends[0]..ends[1]].fill(0));
    assert_eq!(values, ["new", "old", "new"]);
    assert_eq!(
        Vec::from_iter(report.lost_writes.iter().map(|it| (it.first_seq, it.last_seq))),
        [(4, Some(4))]
    );
    let (report, values) = repaired(&|bytes| bytes.truncate(ends[2] - 1));
    assert!(
        report.problems.is_empty() && values == ["new", "new", "old"],
        "a torn tail is no damage"
    );
}
