//! Prints results as Markdown tables.

use crate::entrants::{
    BLOOM, BLOOM_PORTABLE, FASTBLOOM, PLEAT, RIBBON, RIBBON_PORTABLE, SBBF, XORF,
};
use crate::race::{Plan, Row};

/// What is compared between two rows.
#[derive(Clone, Copy)]
enum Measure {
    Build,
    OneByOne,
    /// Our batched query against the peer's loop.
    Batched,
    /// Our batched query against the peer's own.
    BothBatched,
}

const COMPARISONS: &[(&str, Measure, &str)] = &[
    (BLOOM, Measure::OneByOne, FASTBLOOM),
    (BLOOM, Measure::OneByOne, SBBF),
    (BLOOM, Measure::Batched, SBBF),
    (BLOOM, Measure::Build, FASTBLOOM),
    (BLOOM_PORTABLE, Measure::OneByOne, FASTBLOOM),
    (BLOOM_PORTABLE, Measure::Build, FASTBLOOM),
    (RIBBON, Measure::OneByOne, PLEAT),
    (RIBBON, Measure::Batched, PLEAT),
    (RIBBON, Measure::BothBatched, PLEAT),
    (RIBBON, Measure::OneByOne, XORF),
    (RIBBON, Measure::Batched, XORF),
    (RIBBON, Measure::Build, PLEAT),
    (RIBBON_PORTABLE, Measure::OneByOne, PLEAT),
    (RIBBON_PORTABLE, Measure::Build, PLEAT),
];

pub fn print(plan: Plan, rows: &[Row]) {
    println!(
        "\n## {} keys\n\nNanoseconds a key: medians of {} builds, and of {} rounds of {} queries. \
         Pairs are absent / present.\n",
        plan.keys,
        plan.build_rounds(),
        plan.rounds,
        plan.queries
    );
    println!("| filter | bits per key | false positives | build | one by one | batched |");
    println!("|---|---|---|---|---|---|");
    for row in rows {
        println!(
            "| {:29} | {:6.3} | {:.3}% | {:5.1} | {:>13} | {:>13} |",
            row.name,
            row.bits_per_key,
            100.0 * row.rate,
            row.build,
            join(&row.one_by_one, 1),
            row.batched.map_or_else(String::new, |times| join(&times, 1)),
        );
    }
    println!("\n| ours | doing | against | times as fast |\n|---|---|---|---|");
    let find = |name| rows.iter().find(|row| row.name == name);
    for &(ours, measure, peer) in COMPARISONS {
        if let Some((doing, ratios)) =
            find(ours).zip(find(peer)).and_then(|(a, b)| measure.of(a, b))
        {
            println!("| {ours:16} | {doing:12} | {peer:15} | {} |", join(&ratios, 2));
        }
    }
}

impl Measure {
    /// Its name, and the peer's times over ours.
    fn of(self, ours: &Row, peer: &Row) -> Option<(&'static str, Vec<f64>)> {
        let ratios = |ours: [f64; 2], peer: [f64; 2]| vec![peer[0] / ours[0], peer[1] / ours[1]];
        Some(match self {
            Self::Build => ("build", vec![peer.build / ours.build]),
            Self::OneByOne => ("one by one", ratios(ours.one_by_one, peer.one_by_one)),
            Self::Batched => ("batched", ratios(ours.batched?, peer.one_by_one)),
            Self::BothBatched => ("both batched", ratios(ours.batched?, peer.batched?)),
        })
    }
}

fn join(figures: &[f64], decimals: usize) -> String {
    let figures: Vec<_> = figures.iter().map(|figure| format!("{figure:.decimals$}")).collect();
    figures.join(" / ")
}
