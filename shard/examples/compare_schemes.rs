//! Measures the balance and movement tables of `docs/sharding.md`. The keys are generated, and
//! every run prints the same figures.
//!
//! `cargo run --release -p skipstone-shard --example compare_schemes`

use skipstone_shard::{Error, Plan, PlanReport, Routing};

const KEYS: u64 = 1_000_000;
const PARTITIONS: usize = 16;

fn main() -> Result<(), Error> {
    growth()?;
    time_ranges()?;
    patterned_ids()?;
    virtual_nodes()?;
    tenants()
}

fn growth() -> Result<(), Error> {
    let steps = [(4, 5), (16, 17), (16, 32), (16, 12)];
    let reports = try_each(steps, |(from, to)| Ok(run(Plan::new(from, to)?, ids(|n| n))))?;
    header("Keys moved, IDs 0 to 999,999", "scheme", steps.map(|(a, b)| format!("{a} to {b}")));
    row("least possible", reports.iter().map(|report| percent(report.least_moved)));
    for scheme in ["slots", "ring", "ranges", "hash", "id"] {
        row(scheme, reports.iter().flat_map(|r| r.row(scheme)).map(|row| percent(row.moved)));
    }
    Ok(())
}

/// Ranges are cut to suit the events so far. Then a tenth as many again arrive.
fn time_ranges() -> Result<(), Error> {
    let event = |n: u64| format!("{}:sensor-{}", 1_700_000_000 + n / 10, n % 10);
    let stored: Vec<String> = (0..KEYS).map(event).collect();
    let newest = KEYS..KEYS + KEYS / 10;
    header("Skew of keys that start with a time", "scheme", ["stored", "new writes", "both"]);
    for scheme in ["ranges", "slots", "ring", "hash"] {
        let routing = match scheme {
            "ranges" => Routing::ranges_from_sample(&stored, PARTITIONS)?,
            _ => Routing::parse(scheme, PARTITIONS)?,
        };
        let spans = [0..KEYS, newest.clone(), 0..newest.end];
        row(scheme, try_each(spans, |span| skew(&routing, span.map(event)))?);
    }
    Ok(())
}

fn patterned_ids() -> Result<(), Error> {
    type Pattern = fn(u64) -> u64;
    let patterns: [(&str, Pattern); 4] = [
        ("consecutive", |n| n),
        ("even", |n| n * 2),
        ("multiples of 100", |n| n * 100),
        // A time, one of 8 machines, and a counter that a quiet machine leaves at 0.
        ("Snowflake, counter 0", |n| (400_000_000_000 + n * 7) << 22 | (n % 8) << 12),
    ];
    let schemes = [("id", 10), ("id", 16), ("id", 17), ("hash", 16), ("slots", 16)];
    header("Skew of patterned IDs", "IDs", schemes.map(|(name, n)| format!("{name}, {n}")));
    for (name, pattern) in patterns {
        row(
            name,
            try_each(schemes, |(scheme, n)| skew(&Routing::parse(scheme, n)?, ids(pattern)))?,
        );
    }
    Ok(())
}

fn virtual_nodes() -> Result<(), Error> {
    let counts = [4, 16, 64];
    header("Skew of a ring", "virtual nodes", counts.map(|n| format!("{n} nodes")));
    for points in [1, 16, 256, 4096] {
        let ring = |nodes| skew(&Routing::even_ring(nodes, points)?, ids(|n| n));
        row(&points.to_string(), try_each(counts, ring)?);
    }
    row("hash slots", try_each(counts, |n| skew(&Routing::slots(n)?, ids(|n| n)))?);
    Ok(())
}

/// Keys are `{tenant-T}:N`. In the uneven case, tenant T has a share in proportion to 1/T.
fn tenants() -> Result<(), Error> {
    let counts = [16u64, 100, 1_000, 10_000];
    let routing = Routing::slots(PARTITIONS)?;
    header("Skew of tagged keys under hash slots", "tenants", counts.map(|n| n.to_string()));
    for (name, exponent) in [("equal", 0), ("sizes 1, 1/2, 1/3 ...", 1)] {
        let measure = |count: u64| {
            let weight = |tenant: u64| (tenant as f64).powi(-exponent);
            let scale = KEYS as f64 / (1..=count).map(weight).sum::<f64>();
            let keys_of = |tenant| {
                let size = (weight(tenant) * scale).round() as u64;
                (0..size).map(move |n| format!("{{tenant-{tenant}}}:{n}"))
            };
            skew(&routing, (1..=count).flat_map(keys_of))
        };
        row(name, try_each(counts, measure)?);
    }
    Ok(())
}

fn ids(pattern: fn(u64) -> u64) -> impl Iterator<Item = String> {
    (0..KEYS).map(move |n| pattern(n).to_string())
}

fn run(mut plan: Plan, keys: impl Iterator<Item = String>) -> PlanReport {
    keys.for_each(|key| plan.add(key));
    plan.finish()
}

/// The largest partition over the mean.
fn skew(routing: &Routing, keys: impl Iterator<Item = String>) -> Result<String, Error> {
    let report = run(Plan::new(1, 1)?.with("given", routing.clone(), routing.clone()), keys);
    Ok(format!("{:.2}", report.row("given").expect("the keys suit the scheme").skew_before))
}

fn try_each<A, B>(
    inputs: impl IntoIterator<Item = A>,
    measure: impl FnMut(A) -> Result<B, Error>,
) -> Result<Vec<B>, Error> {
    inputs.into_iter().map(measure).collect()
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn header<const N: usize>(title: &str, first: &str, columns: [impl Into<String>; N]) {
    println!("\n{title}\n");
    row(first, columns.map(Into::into));
    println!("|---|{}", "---:|".repeat(N));
}

fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
}
