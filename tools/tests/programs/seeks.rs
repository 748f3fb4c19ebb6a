//! `skipstone seeks` counts what the filters save.

use crate::support::Sandbox;

#[test]
fn filters_cut_twelve_seeks_a_miss_to_an_eighth_of_one() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("skipstone seeks --count 60k --lookups 20k --json");
    assert_eq!((report["keys"].as_u64(), report["tables"].as_u64()), (Some(60_000), Some(48)));
    let figure = |row: usize, name: &str| report["rows"][row][name].as_f64().unwrap();
    assert_eq!(
        [0, 1, 2].map(|row| report["rows"][row]["filter"].as_str().unwrap()),
        ["none", "bloom", "ribbon"]
    );
    assert!((11.9..=12.0).contains(&figure(0, "seeks_per_miss")), "{report}");
    assert!((6.3..6.7).contains(&figure(0, "seeks_per_hit")), "{report}");
    for row in [1, 2] {
        assert!((0.008..0.012).contains(&figure(row, "false_positive_rate")), "{report}");
        assert!((0.1..0.14).contains(&figure(row, "seeks_per_miss")), "{report}");
        assert!((1.0..1.14).contains(&figure(row, "seeks_per_hit")), "{report}");
    }
    assert!(figure(2, "bits_per_key") < 0.75 * figure(1, "bits_per_key"), "{report}");
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0, "the stores are removed");
}

#[test]
fn range_filters_cut_twelve_seeks_an_empty_range_to_a_small_part_of_one() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("skipstone seeks --ranges --count 60k --partitions 1 --json");
    let figure = |row: usize, name: &str| report["rows"][row][name].as_f64().unwrap();
    assert_eq!((report["empty"].as_u64(), figure(0, "bits_per_key")), (Some(3000), 0.0));
    assert!((11.9..=12.0).contains(&figure(0, "seeks_per_empty")), "{report}");
    assert!((9.5..10.5).contains(&figure(1, "bits_per_key")), "{report}");
    assert!((0.02..0.1).contains(&figure(1, "seeks_per_empty")), "{report}");
    assert!((1.0..1.1).contains(&figure(1, "seeks_per_filled")), "{report}");
    assert!(figure(2, "seeks_per_empty") < 0.01, "{report}");
    assert!(sandbox.stdout("seq 1000 | skipstone seeks - --ranges").contains("seeks/empty"));
}

#[test]
fn a_loaded_range_filter_shows_in_stats_and_sstdump_until_it_is_turned_off() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 5000 | skipstone load store --range-filter 10");
    assert!(sandbox.stdout("skipstone stats store").contains("range filters"));
    assert!(sandbox.stdout("sstdump properties store").contains("bloom, range"));
    assert!(sandbox.stdout("sstdump layout store").contains("range filter"));
    assert!(sandbox.stdout("sstdump filter store").contains(" range "));
    assert_eq!(sandbox.stdout("skipstone scan store --prefix 499").lines().count(), 11);
    let refused = sandbox.shell("seq 5 | skipstone load store --range-filter 2");
    assert!(String::from_utf8(refused.stderr).unwrap().contains("from 4 to 64 bits"));
    sandbox.stdout("seq 5 | skipstone load store --range-filter 0 && skipstone compact store");
    assert_eq!(sandbox.json("skipstone stats store --json")["range_filter_bytes"], 0);
}

#[test]
fn digests_need_no_flags_and_repeats_count_once() {
    let report = Sandbox::new()
        .json("printf '%032d\\n' $(seq 500) 7 8 | skipstone seeks - --lookups 100 --json");
    assert_eq!(report["keys"], 500);
}

#[cfg(target_os = "linux")]
#[test]
fn cold_seeks_are_pages_read_from_the_disk() {
    // The build's folder is on a disk, where the system's temporary one may not be.
    let (sandbox, disk) =
        (Sandbox::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let command = format!(
        "skipstone seeks --count 20k --lookups 200 --partitions 1 --cold --dir '{}'",
        disk.path().display()
    );
    let report = sandbox.json(&format!("{command} --json"));
    let rows = report["cold"].as_array().unwrap();
    let expected = [
        ("none", "miss", 11.9..12.1),
        ("none", "hit", 5.5..7.5),
        ("bloom", "miss", 0.03..0.25),
        ("bloom", "hit", 1.0..1.2),
        ("ribbon", "miss", 0.03..0.25),
        ("ribbon", "hit", 1.0..1.2),
    ];
    assert_eq!(rows.len(), expected.len());
    for (row, (filter, lookup, seeks)) in rows.iter().zip(expected) {
        let figure = |name: &str| row[name].as_f64().unwrap();
        assert!(row["filter"] == filter && row["lookup"] == lookup, "{row}");
        assert!(seeks.contains(&figure("seeks")), "{row}");
        assert!(figure("pages_read") >= 0.99 * figure("seeks"), "a seek was not cold: {row}");
        assert!(figure("ns_one_by_one") > 0.0 && figure("ns_in_batches") > 0.0, "{row}");
    }
    assert!(sandbox.stdout(&command).contains("pages read  µs one by one  µs in batches"));
    assert_eq!(std::fs::read_dir(&disk).unwrap().count(), 0, "the stores are removed");
}

#[test]
fn a_folder_that_cannot_give_cold_times_is_refused() {
    let sandbox = Sandbox::new();
    let refusal = |folder: &str| {
        let ran = sandbox.shell(&format!("skipstone seeks --cold --dir {folder}"));
        assert_eq!((ran.status.code(), ran.stdout.len()), (Some(2), 0));
        String::from_utf8(ran.stderr).unwrap()
    };
    assert!(refusal("mistyped").contains("there is no folder mistyped"));
    assert!(!sandbox.path("mistyped").exists());
    if cfg!(target_os = "linux") {
        assert!(refusal("/dev/shm").contains("/dev/shm: it is in memory, not on a disk"));
    } else {
        assert!(refusal(".").contains("only on Linux"));
    }
}
