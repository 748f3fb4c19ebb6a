//! `skipstone stats` beside a writer in another process, which here is the test.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skipstone::{Db, inspect};

use crate::support::Sandbox;

/// Quotes, a backslash, a line end and a terminal's escape.
const AWKWARD: &str = "a\"b\\c\nd\x1b[31m";

/// Returns once other processes can see all that `db` has counted.
pub fn wait_until_posted(db: &Db) {
    let started = Instant::now();
    while inspect::metrics(db.path()).unwrap().is_none_or(|it| it.metrics != db.metrics()) {
        assert!(started.elapsed() < Duration::from_secs(60), "nothing was posted");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn busy_store(sandbox: &Sandbox) -> Db {
    sandbox.stdout("seq 100 | skipstone load store --keyspace users");
    let db = Db::open(sandbox.path("store")).unwrap();
    db.keyspace("users").unwrap().multi_get(&["1", "2", "2x"]).unwrap();
    let other = db.keyspace(AWKWARD).unwrap();
    other.insert("new", "").unwrap();
    other.get("new").unwrap();
    wait_until_posted(&db);
    db
}

fn pick<const N: usize>(report: &Value, names: [&str; N]) -> Value {
    names
        .map(|name| report.get(name).unwrap_or_else(|| panic!("no {name}")).clone())
        .to_vec()
        .into()
}

#[test]
fn stats_shows_the_figures_of_the_writer_for_the_whole_store_or_one_keyspace() {
    let sandbox = Sandbox::new();
    let db = busy_store(&sandbox);
    let all = sandbox.json("skipstone stats store --json");
    let counts = ["lookups", "hits", "misses", "writes", "entries", "memtable_entries"];
    assert_eq!(pick(&all, counts), json!([4, 3, 1, 1, 100, 1]));
    assert_eq!(pick(&all["keyspaces"][0], counts), json!([1, 1, 0, 1, 0, 1]));
    assert_eq!(all["keyspaces"][0]["name"], AWKWARD);
    assert_eq!(pick(&all, ["has_writer", "writer_pid"]), json!([true, std::process::id()]));
    assert_eq!(all["log_bytes"], db.metrics().log_bytes);
    // A partition's counts are not posted, and so must not be shown as 0.
    assert!(all["keyspaces"][1]["partitions"][0]["lookups"].is_null());

    std::thread::sleep(Duration::from_millis(300));
    let one = sandbox.json("skipstone stats store --json --keyspace users");
    assert_eq!(pick(&one, counts), json!([3, 2, 1, 0, 100, 0]));
    assert_eq!(one["keyspaces"].as_array().unwrap().len(), 1);
    assert!(one["age_seconds"].as_f64().unwrap() >= all["age_seconds"].as_f64().unwrap() + 0.29);

    let text = sandbox.stdout("skipstone stats store");
    assert!(text.contains("4, of which 3 hit and 1 missed") && !text.contains('\x1b'), "{text}");
    assert!(text.contains(r#"a"b\\c\nd\x1b[31m"#), "{text}");
}

#[test]
fn the_figures_of_a_writer_that_has_died_are_not_shown() {
    let sandbox = Sandbox::new();
    let db = busy_store(&sandbox);
    // A kill leaves the same files as this copy has, with no lock on them.
    sandbox.stdout("cp -r store killed && test -s killed/METRICS");
    db.close().unwrap();
    for store in ["killed", "store"] {
        let report = sandbox.json(&format!("skipstone stats {store} --json"));
        let figures = ["has_writer", "age_seconds", "lookups", "log_bytes", "memory", "entries"];
        assert_eq!(pick(&report, figures), json!([false, null, null, null, null, 100]));
        assert!(report["keyspaces"][1]["hits"].is_null());
        let scraped = sandbox.stdout(&format!("skipstone stats {store} --prometheus"));
        assert!(scraped.contains(&format!("skipstone_writer_up{{store=\"{store}\"}} 0\n")));
        assert!(
            scraped.contains("skipstone_disk_bytes") && !scraped.contains("_total"),
            "{scraped}"
        );
        check_with_promtool(&scraped);
    }
}

/// Asks Prometheus's own checker too, if `PROMTOOL` names it, as it does in `.ci/run`.
fn check_with_promtool(text: &str) {
    let Some(promtool) = std::env::var_os("PROMTOOL") else { return };
    let mut check =
        Command::new(promtool).args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    check.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert!(check.wait().unwrap().success(), "{text}");
}

#[test]
fn the_prometheus_text_has_every_figure_and_escapes_names() {
    let sandbox = Sandbox::new();
    let db = busy_store(&sandbox);
    let scraped = sandbox.stdout("skipstone stats store --prometheus");
    for line in [
        "# TYPE skipstone_hits_total counter",
        "skipstone_hits_total{store=\"store\",keyspace=\"a\\\"b\\\\c\\nd\x1b[31m\"} 1",
        "skipstone_hits_total{store=\"store\",keyspace=\"users\"} 2",
        "skipstone_damaged_tables{store=\"store\",keyspace=\"users\"} 0",
        "skipstone_sync_seconds_bucket{store=\"store\",le=\"+Inf\"} 1",
        "skipstone_writer_up{store=\"store\"} 1",
        &format!(
            "skipstone_written_bytes_total{{store=\"store\",by=\"log\"}} {}",
            db.metrics().log_bytes
        ),
    ] {
        assert!(scraped.lines().any(|each| each == line), "{line} is not in\n{scraped}");
    }
    // Only the time of an error is missing, since there has been none.
    assert_eq!(scraped.matches("# HELP").count(), 28, "{scraped}");
    check_with_promtool(&scraped);
    let narrowed = sandbox.stdout("skipstone stats store --prometheus --keyspace users");
    assert_eq!(narrowed.matches("skipstone_hits_total{").count(), 1);
    assert_eq!(
        sandbox.shell("skipstone stats store --prometheus --keyspace typo").status.code(),
        Some(2)
    );
}

#[test]
fn damage_that_one_command_met_shows_in_stats_and_fails_a_backup_until_it_is_repaired() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 100 | skipstone load store && skipstone backup store backup");
    sandbox.stdout("seq 20000 | skipstone load store");
    let table = sandbox.tables("store").pop().unwrap();
    let mut bytes = std::fs::read(&table).unwrap();
    bytes[10_000] ^= 1;
    std::fs::write(&table, bytes).unwrap();
    for command in ["compact store", "backup store backup", "backup store new", "restore store new"]
    {
        let ran = sandbox.shell(&format!("skipstone {command}"));
        assert_eq!(ran.status.code(), Some(2), "{command}");
        assert!(
            String::from_utf8_lossy(&ran.stderr)
                .contains(&format!("{} is damaged", table.display()))
        );
    }
    assert_eq!(
        sandbox.stdout("skipstone verify backup >&2 && skipstone scan backup --count; ls"),
        "100\nbackup\nstore\n"
    );
    let shown = || {
        let report = sandbox.json("skipstone stats store --json");
        let warnings = sandbox.stdout("skipstone stats store").matches("warning: damage: ").count();
        let scraped =
            sandbox.stdout("skipstone stats store --prometheus | grep ^skipstone_damaged");
        (report["damaged_tables"].as_array().unwrap().len(), warnings, scraped.ends_with(" 1\n"))
    };
    assert_eq!(shown(), (1, 1, true));
    sandbox.shell("skipstone repair store");
    assert_eq!(shown(), (0, 0, false));
    sandbox.stdout("skipstone backup store new");
}
