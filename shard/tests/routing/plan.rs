//! A plan's figures equal what arithmetic gives, and it reports only the schemes that fit.

use skipstone_shard::{Plan, PlanReport};

use crate::{assert_refused, counts, id_keys, parse, route};

fn run(mut plan: Plan, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> PlanReport {
    keys.into_iter().for_each(|key| plan.add(key));
    plan.finish()
}

fn four_to_five(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> PlanReport {
    run(Plan::new(4, 5).unwrap(), keys)
}

fn figures(report: &PlanReport, scheme: &str) -> (f64, f64, f64) {
    let row = report.row(scheme).unwrap();
    (row.skew_before, row.skew_after, row.moved)
}

#[test]
fn even_ids_leave_half_of_four_partitions_empty() {
    let report = four_to_five((0..10_000).map(|n| (n * 2).to_string()));
    assert_eq!((report.keys, report.least_moved), (10_000, 0.2));
    assert_eq!(figures(&report, "id"), (2.0, 1.0, 0.8));
    // Quarters keep 20%, 15%, 15% and 20% of the keys in the first two and last two fifths.
    assert_eq!(figures(&report, "ranges"), (1.0, 1.0, 0.3));
    assert!(report.rows.iter().all(|row| !row.sampled));
}

#[test]
fn figures_equal_a_direct_count() {
    let keys = id_keys(5_000);
    let table = "table:0-9999=1";
    let own = parse(table, 4);
    let report =
        run(Plan::new(4, 5).unwrap().with(table, own.clone(), own.resized(5).unwrap()), &keys);
    for scheme in ["slots", "ring", "hash", table] {
        let before = parse(scheme, 4);
        let after = before.resized(5).unwrap();
        let [skew_before, skew_after] = [&before, &after].map(|routing| {
            (counts(routing, &keys).iter().max().unwrap() * routing.partitions()) as f64 / 5e3
        });
        let moved = keys.iter().filter(|key| route(&before, key) != route(&after, key)).count();
        assert_eq!(figures(&report, scheme), (skew_before, skew_after, moved as f64 / 5e3));
    }
}

#[test]
fn a_long_sorted_stream_is_sampled_throughout() {
    let report = four_to_five((0..200_000).map(|n| format!("{n:06}")));
    assert!(report.row("ranges").unwrap().sampled && !report.row("slots").unwrap().sampled);
    assert!((report.row("ranges").unwrap().moved - 0.3).abs() < 0.001);

    // The hot key comes only after the sample has filled, and is half of the stream.
    let early = (0..100_000).map(|n| n.to_string());
    let report = four_to_five(early.chain(std::iter::repeat_n("hot".into(), 100_000)));
    assert!((report.row("ranges").unwrap().skew_before - 2.0).abs() < 0.05);
}

#[test]
fn each_kind_of_key_gets_its_own_schemes() {
    type Make = fn(u128) -> Vec<u8>;
    let kinds: [(Make, &[&str]); 7] = [
        (|n| format!("user:{n}").into(), &[]),
        (|n| format!("{:08x}", n as u32).into(), &[]),
        (|n| format!("{:019}", n as u32).into(), &["id"]),
        (|n| (n as u64 % 1000).to_be_bytes().into(), &["id-be64"]),
        (|n| n.to_be_bytes().into(), &["digest"]),
        (|n| format!("{n:032x}").into(), &["digest-hex"]),
        (|n| format!("{n:032X}").into(), &["digest-upper-hex"]),
    ];
    let mut rng = fastrand::Rng::with_seed(8);
    for (make, special) in kinds {
        let report = four_to_five((0..100).map(|_| make(rng.u128(..))));
        let fitted: Vec<&str> = report.rows.iter().map(|row| &*row.scheme).collect();
        assert_eq!(fitted, [&["slots", "ring", "hash"], special, &["ranges"]].concat());
        assert_eq!(report.rows.len() + report.unfit.len(), 9);
    }
}

#[test]
fn an_unfit_scheme_says_why() {
    let report = four_to_five(["1", "tw\x07o", "3"]);
    let reason = |scheme| &report.unfit.iter().find(|u| u.scheme == scheme).unwrap().reason;
    assert!(reason("id").contains(r#""tw\x07o" is not an ID"#));
    assert!(reason("ranges").contains("the sample has 3"));
    assert_eq!(four_to_five([""; 0]).rows, []);
    assert_refused(Plan::new(4, 0), "from 1 to 1024");
}
