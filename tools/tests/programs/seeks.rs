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
fn digests_need_no_flags_and_repeats_count_once() {
    let report = Sandbox::new()
        .json("printf '%032d\\n' $(seq 500) 7 8 | skipstone seeks - --lookups 100 --json");
    assert_eq!(report["keys"], 500);
}
