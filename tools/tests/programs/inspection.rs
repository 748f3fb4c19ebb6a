//! The figures that `sstdump` and `stats` give, on whole stores, live ones and damaged ones.

use std::time::{Duration, UNIX_EPOCH};

use skipstone::{Db, ManualClock};

use crate::support::Sandbox;

fn flip_byte(path: &std::path::Path, offset: usize) {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[offset] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn the_reports_agree_with_the_file_and_each_other() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 20000 | skipstone load store --filter both --rate 0.0001");
    let file_bytes = sandbox.tables("store")[0].metadata().unwrap().len();
    let mut offset = 0;
    for section in
        sandbox.json("sstdump layout store --json")["tables"][0]["sections"].as_array().unwrap()
    {
        assert_eq!(section["offset"], offset);
        offset += section["bytes"].as_u64().unwrap();
    }
    assert_eq!(offset, file_bytes);

    let (stats, properties) = (
        sandbox.json("skipstone stats store --json"),
        sandbox.json("sstdump properties store --json"),
    );
    assert_eq!(
        (stats["entries"].as_u64(), stats["disk_bytes"].as_u64()),
        (Some(20_000), Some(file_bytes))
    );
    assert_eq!(properties["tables"][0]["filter_bytes"], stats["filter_bytes"]);
    assert_eq!(properties["tables"][0]["last_key"], "9999");

    let filters = &sandbox.json("sstdump filter store --json")["tables"][0]["filters"];
    for (index, kind, over_bound) in [(0, "bloom", 0.4..0.6), (1, "ribbon", 0.0..0.05)] {
        let figure = |name: &str| filters[index][name].as_f64().unwrap();
        assert_eq!(filters[index]["kind"], kind);
        assert!((0.008..0.012).contains(&figure("measured_rate")), "{filters}");
        assert!(over_bound.contains(&figure("over_bound")), "{filters}");
    }
}

#[test]
fn probe_tells_a_false_positive_from_a_true_one() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 1000 | skipstone load store --filter bloom --rate 0.5");
    let keyspace =
        Db::builder(sandbox.path("store")).open_read_only().unwrap().keyspace("default").unwrap();
    for seeks in [0, 1] {
        let key = (0..)
            .map(|number| format!("5x{number}"))
            .find(|key| keyspace.explain(key).unwrap().seeks == seeks)
            .unwrap();
        let verdict =
            &sandbox.json(&format!("sstdump probe {key} store --json; test $? = 1"))["tables"][0];
        assert_eq!(
            (&verdict["present"], &verdict["false_positive"]),
            (&false.into(), &(seeks == 1).into())
        );
    }
}

#[test]
fn probe_cuts_a_long_value_short() {
    let sandbox = Sandbox::new();
    let value = "v".repeat(70_000);
    Db::open(sandbox.path("store"))
        .unwrap()
        .keyspace("default")
        .unwrap()
        .ingest([("k", &value)])
        .unwrap();
    let report = sandbox.stdout("sstdump probe k store");
    assert!(report.ends_with(&format!(" put {}...\n", &value[..100])), "{report:.300}");
    assert_eq!(sandbox.json("sstdump probe k store --json")["tables"][0]["newest"]["value"], value);
}

#[test]
fn tables_named_one_by_one_keep_their_own_stores_places() {
    let sandbox = Sandbox::new();
    sandbox.stdout(
        "for name in a b; do seq 99 | skipstone load $name --keyspace $name --partitions 2; done",
    );
    let report = sandbox.json("sstdump properties a/*.sst b/*.sst --json");
    let tables = report["tables"].as_array().unwrap().iter();
    let places: Vec<_> = tables.map(|table| table["keyspace"].as_str().unwrap()).collect();
    assert_eq!(places, ["a", "a", "b", "b"]);
}

#[test]
fn an_explanation_comes_as_json_too() {
    let sandbox = Sandbox::new();
    sandbox.stdout("echo k,v | skipstone load store --value-column 2");
    let report = sandbox.json("skipstone get store k --explain --json");
    assert_eq!((&report["value"], &report["explanation"]["seeks"]), (&"v".into(), &1.into()));
}

#[test]
fn scan_shows_versions_deletes_and_expiry_beside_a_live_writer() {
    let sandbox = Sandbox::new();
    let clock = ManualClock::default();
    clock.advance(Duration::from_secs(4_000_000_000));
    let db = Db::builder(sandbox.path("store")).clock(clock).open().unwrap();
    let keyspace = db.keyspace("default").unwrap();
    keyspace.insert("a", "old").unwrap();
    keyspace.insert("n", "").unwrap();
    let _snapshot = db.snapshot();
    keyspace.remove("a").unwrap();
    keyspace.insert_with_ttl("b\x1b[2J", "x\ny", Duration::from_secs(1)).unwrap();
    keyspace.remove_range("m".."p").unwrap();
    keyspace.flush().unwrap();
    let expected = "\
a\t#3\tdelete
a\t#1\tput\told
b\\x1b[2J\t#4\tput\tx\\ny\texpires 2096-10-02T07:06:41.000Z
n\t#2\tput
# in default, range delete #5 hides older versions from 'm' up to 'p'
";
    assert_eq!(sandbox.stdout("sstdump scan store | tail -n +2"), expected);
    assert!(sandbox.stdout("sstdump probe o store; test $? = 1").contains("range delete #5"));
}

#[test]
fn damage_is_named_and_the_rest_is_still_read() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 20000 | skipstone load store --partitions 2");
    let table = &sandbox.tables("store")[0];
    flip_byte(table, 10_000);
    let name = table.file_name().unwrap().to_str().unwrap();
    for command in ["sstdump verify", "skipstone verify", "skipstone scan", "sstdump scan"] {
        let ran = sandbox.shell(&format!("{command} store"));
        assert_eq!(ran.status.code(), Some(2), "{command}");
        assert!(
            String::from_utf8_lossy(&ran.stderr).contains(&format!("{name} is damaged at offset")),
            "{command}"
        );
    }
    let keys_read =
        || sandbox.stdout("sstdump scan store | grep -c put").trim().parse::<u32>().unwrap();
    let salvaged = keys_read();
    assert!((19_000..20_000).contains(&salvaged), "{salvaged}");

    for name in ["MANIFEST", "MANIFEST.a", "MANIFEST.b"] {
        flip_byte(&sandbox.path("store").join(name), 20);
    }
    assert_eq!(keys_read(), salvaged);
    assert!(
        sandbox.json("sstdump properties store --json; test $? = 2")["errors"][0]
            .as_str()
            .unwrap()
            .contains("MANIFEST")
    );
}

#[test]
fn stats_gives_null_for_the_counts_of_a_process_that_has_ended() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 100 | skipstone load store");
    let writer = Db::open(sandbox.path("store")).unwrap().keyspace("default").unwrap();
    writer.insert("new", "").unwrap();
    writer.multi_get(&["1", "2", "none"]).unwrap();
    drop(writer);

    let report = sandbox.stdout("skipstone stats store --json");
    let counts = ["lookups", "seek", "writes", "measured", "skipped", "resident"];
    let lines = report.lines().filter(|line| counts.iter().any(|name| line.contains(name)));
    let values: Vec<_> = lines.map(|line| line.split_once(": ").unwrap().1).collect();
    assert!(values.len() >= 20 && values.iter().all(|it| it.starts_with("null")), "{report}");

    let replayed = sandbox.json("seq 7 | skipstone stats store --json --lookups -");
    assert_eq!(replayed["lookups"], 7);
    assert_eq!(replayed["partitions"][0]["levels"][0]["seeks"], 7);
    assert_eq!((&replayed["entries"], &replayed["memtable_entries"]), (&100.into(), &1.into()));
    assert!(replayed["writes"].is_null());
}

#[test]
fn json_shows_when_each_key_expires() {
    let sandbox = Sandbox::new();
    let now_ms = || UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let before = now_ms();
    sandbox.stdout("echo a | skipstone load store --ttl 1h && skipstone put store b x --ttl 2h");
    sandbox.stdout("skipstone put store c x");
    let scanned = sandbox.stdout("skipstone scan store --json");
    assert_eq!(scanned.lines().count(), 3);
    for (line, (key, hours)) in scanned.lines().zip([("a", Some(1)), ("b", Some(2)), ("c", None)]) {
        let scanned: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(scanned, sandbox.json(&format!("skipstone get store {key} --json")));
        let written =
            hours.map(|hours| scanned["expires_ms"].as_u64().unwrap() - hours * 3_600_000);
        assert!(written.is_none_or(|at| (before..=now_ms() + 1).contains(&at)), "{line}");
        assert_eq!(scanned["expires_ms"].is_null(), hours.is_none());
    }
    assert!(sandbox.stdout("skipstone scan store 2>&1").contains("some of these keys expire"));
}

#[test]
fn a_damaged_table_is_never_a_count() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 20000 > keys && skipstone load store keys");
    flip_byte(&sandbox.tables("store")[0], 10_000);
    for command in [
        "scan store --count",
        "check store keys --count",
        "check store keys --absent --count",
        "stats store --lookups keys",
        "delete store --file keys",
        "export store parcel --slots 0-99",
        "compact store",
    ] {
        let ran = sandbox.shell(&format!("skipstone {command}"));
        assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(2), &b""[..]), "{command}");
        assert!(String::from_utf8_lossy(&ran.stderr).contains("is damaged"), "{command}");
    }
}
