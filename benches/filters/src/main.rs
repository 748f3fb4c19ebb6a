//! Measures Skipstone's filters beside other Rust filters, and checks every entrant's answers.

mod entrants;
#[path = "../../../filter/tests/filters/key_sets.rs"]
mod key_sets;
mod race;
mod range;
mod report;
mod space;

use std::error::Error;
use std::num::NonZero;
use std::path::PathBuf;

use clap::Parser;
use skipstone_filter::Kernel;

use crate::entrants::{ENTRANTS, PLEAT};
use crate::race::Plan;

/// Measures Skipstone's filters beside other Rust filters. The largest size needs about 5 GB.
#[derive(Parser)]
struct Arguments {
    /// The sizes of filter to measure
    #[arg(long, value_delimiter = ',', default_value = "100000,10000000,100000000")]
    #[arg(default_value_if("ranges", "true", "5000000"))]
    keys: Vec<NonZero<usize>>,
    /// Absent keys, and as many present ones, asked for in each round
    #[arg(long, default_value = "1000000")]
    queries: NonZero<usize>,
    /// Rounds of queries, and the most rounds of builds
    #[arg(long, default_value = "7")]
    rounds: NonZero<usize>,
    /// Measure only these rows, such as "Ribbon" or "byte keys"; may be repeated
    #[arg(long, value_parser = row_names())]
    only: Vec<String>,
    /// Measure the range filter instead, by default on 5 million keys
    #[arg(long, conflicts_with = "only")]
    ranges: bool,
    /// Measure only the range rows whose names contain this, such as "digests" or "integers"
    #[arg(long, value_name = "TEXT", requires = "ranges")]
    shape: Vec<String>,
    /// A list of words, one a line, to measure the range filter on too
    #[arg(long, value_name = "FILE", requires = "ranges")]
    words: Option<PathBuf>,
    /// Run every row once at a small size, to check that it works
    #[arg(long, conflicts_with_all = ["keys", "queries", "rounds"])]
    smoke: bool,
    /// Instead of timing, print the sizes of small and large filters, and plot space against rate
    #[arg(long, value_name = "SVG", exclusive = true)]
    space: Option<PathBuf>,
}

/// At this size `pleat`'s standard Ribbon tries seeds for minutes, and then gives up.
const PLEAT_FAILS_AT_KEYS: usize = 100_000_000;
const BYTE_KEYS: &str = "byte keys";

fn row_names() -> Vec<&'static str> {
    ENTRANTS.iter().map(|entrant| entrant.0).chain([BYTE_KEYS]).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    if let Some(path) = &arguments.space {
        space::print_sizes()?;
        return space::plot(path);
    }
    let (queries, rounds) = (arguments.queries.get(), arguments.rounds.get());
    let plans = if arguments.smoke {
        vec![Plan { keys: 20_000, queries: 20_000, rounds: 1 }]
    } else {
        arguments.keys.iter().map(|keys| Plan { keys: keys.get(), queries, rounds }).collect()
    };
    if arguments.ranges {
        let (shapes, words) = (&arguments.shape, arguments.words.as_deref());
        return plans.into_iter().try_for_each(|plan| range::run(plan, shapes, words));
    }
    let wanted = |name| arguments.only.is_empty() || arguments.only.iter().any(|only| only == name);

    println!("Kernel: {}. Ribbons at 1% build on every core; all else uses one.", Kernel::best());
    for plan in plans {
        let can_build = |name| name != PLEAT || plan.keys < PLEAT_FAILS_AT_KEYS;
        let entrants =
            ENTRANTS.iter().copied().filter(|&(name, _)| wanted(name) && can_build(name));
        let mut rows = plan.run(&entrants.collect::<Vec<_>>());
        if wanted(BYTE_KEYS) {
            rows.extend(plan.run_on_byte_keys());
        }
        report::print(plan, &rows);
        if arguments.smoke && arguments.only.is_empty() {
            range::run(plan, &[], None)?;
        }
    }
    Ok(())
}
