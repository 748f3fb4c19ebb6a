//! Measures Skipstone side by side with other embedded stores. See `README.md` for the method.
//!
//! [`plan`] lists the cases. For each, the [`runner`] starts one [`worker`] process per engine and
//! gives them turns. A worker does the [`work`] through an adapter in [`engines`], on keys from
//! [`data`], and checks the answers against the [`model`]. The [`results`] end in a [`report`].
//! Loaded [`stores`] can be kept for later runs, and cold rows are set beside the [`device`]'s limit.

mod data;
mod device;
mod engines;
mod model;
mod os;
mod plan;
mod report;
mod results;
mod runner;
mod stores;
mod transfers;
mod work;
mod worker;

use std::fs;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use itertools::Itertools;

use plan::{Case, Contender, Row, State};
use runner::Settings;
use stores::Shelf;

/// The range deletes need two keys each.
const MIN_ENTRIES: u64 = 2000;

/// Measures Skipstone side by side with RocksDB, fjall, LMDB, redb and parity-db.
///
/// Lists are separated by commas, and a name may be cut short: `--rows get,ycsb` gives eight rows.
#[derive(Parser)]
struct Arguments {
    /// Run only these cases
    #[arg(long, alias = "cases", value_delimiter = ',', value_name = "LIST")]
    case: Vec<String>,
    /// Run only these engines
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    engines: Vec<String>,
    /// Run only these rows
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    rows: Vec<String>,
    /// Offer the main case's rows and the short scans in each case from `main` to `range-deletes`
    #[arg(long)]
    all_rows: bool,
    /// Read in only this state
    #[arg(long)]
    state: Option<State>,
    /// Load this many entries, such as 200k or 5M, instead of the case's own number. The free memory
    /// of a case that is larger than memory changes in proportion
    #[arg(long, value_parser = parse_entries)]
    entries: Option<u64>,
    /// Leave this many MiB free in a case that is larger than memory
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    free_mib: Option<u32>,
    /// Warm such a case up for this share of the usual number of lookups
    #[arg(long, value_name = "PERCENT", default_value_t = 100)]
    warm_up: u16,
    /// Rounds of each row [default: 3 to 7, by case]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Rounds of each load [default: 3 up to 1M entries, otherwise 1]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    load_rounds: Option<u16>,
    /// The length of a round; rounds with a fixed number of operations scale with it
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u16).range(1..))]
    round_ms: u16,
    /// Run at a tiny size, to check the harness and the answers. The times mean nothing
    #[arg(long, conflicts_with_all = ["entries", "rounds", "load_rounds", "round_ms"])]
    smoke: bool,
    /// Where to put the stores [default: the system's temporary directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Keep the loaded stores of the cases from `cold` on in this directory, and use those that it has
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Load Skipstone's kept stores again, as after a change to what it writes
    #[arg(long, requires = "keep")]
    reload: bool,
    /// Load the stores that --keep lacks, and measure nothing
    #[arg(long, requires = "keep", conflicts_with = "out")]
    load_only: bool,
    /// Save results.json, results.md and chart.svg here, keeping the cases not run this time
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure nothing: make the table and the chart again from this directory's results.json
    #[arg(long, value_name = "DIR", exclusive = true)]
    render: Option<PathBuf>,
    /// Measure transactions, and not the cases. It takes --entries, --rounds, --round-ms, --smoke and --dir
    #[arg(long, conflicts_with_all = ["case", "engines", "rows", "out"])]
    transactions: bool,
    /// List the chosen cases with their engines and rows, and stop
    #[arg(long)]
    list: bool,
    #[arg(long, hide = true, exclusive = true)]
    worker: Option<String>,
    #[arg(long, hide = true, exclusive = true)]
    ballast: Option<u64>,
}

fn parse_entries(text: &str) -> Result<u64> {
    let number = text.to_lowercase().replace('k', "e3").replace('m', "e6");
    let entries: f64 = number.parse().context("expected a number such as 200k or 5M")?;
    ensure!((MIN_ENTRIES as f64..=1e9).contains(&entries), "expected {MIN_ENTRIES} to 1000M");
    Ok(entries as u64)
}

fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is skipped").get_name().into()
}

/// The items that `wanted` names, or all if it is empty. A whole name means only itself.
fn choose<T: Clone>(wanted: &[String], all: &[T], name: impl Fn(&T) -> String) -> Result<Vec<T>> {
    let names = all.iter().map(name).collect_vec();
    let means = |word: &String, name: &String| {
        if names.contains(word) { name == word } else { name.starts_with(word) }
    };
    if let Some(word) = wanted.iter().find(|word| !names.iter().any(|name| means(word, name))) {
        bail!("{word:?} is not one of: {}", names.join(", "));
    }
    let chosen = |name| wanted.is_empty() || wanted.iter().any(|word| means(word, name));
    Ok(all
        .iter()
        .zip(&names)
        .filter(|(_, name)| chosen(name))
        .map(|(item, _)| item.clone())
        .collect())
}

impl Arguments {
    /// The suite, cut down to what was asked for.
    fn cases(&self) -> Result<Vec<Case>> {
        let rows = choose(&self.rows, Row::value_variants(), name_of)?;
        let mut engines = choose(&self.engines, Contender::value_variants(), name_of)?;
        if engines.iter().any(|engine| !engine.is_built()) {
            ensure!(self.engines.is_empty(), "this build has no RocksDB: use run.sh");
            eprintln!("This build has no RocksDB, so the only other LSM is fjall. See run.sh.\n");
            engines.retain(|engine| engine.is_built());
        }
        let mut cases = choose(&self.case, &plan::cases(), |case| case.name.into())?;
        for case in &mut cases {
            if self.all_rows && case.heats.len() == 1 && !case.setup.bulk && !case.shelved {
                case.rows = plan::rows(|row| row.is_general() && row != Row::Ingest);
            }
            case.rows.retain(|row| rows.contains(row));
            case.states.retain(|&state| self.state.is_none_or(|only| only == state));
            let mut chosen = engines.clone();
            chosen.retain(|&one| !case.shelved || case.runs_any(one, |_| true));
            case.heats.iter_mut().for_each(|heat| heat.retain(|one| chosen.contains(one)));
            case.heats.retain(|heat| !heat.is_empty());
            case.heats.dedup_by(|later, earlier| later.iter().all(|one| earlier.contains(one)));
            let entries = if self.smoke { Some(MIN_ENTRIES) } else { self.entries };
            case.setup.resize(entries.unwrap_or(case.setup.entries));
            if let Some((bytes, mib)) = case.setup.free_memory_bytes.as_mut().zip(self.free_mib) {
                *bytes = u64::from(mib) << 20;
            }
            case.rounds = self.rounds.map_or(case.rounds, usize::from);
            case.load_rounds = self.load_rounds.map_or(case.load_rounds, usize::from);
            if self.smoke {
                (case.rounds, case.load_rounds) = (1, 1);
            }
        }
        cases.retain(|case| {
            !(case.rows.is_empty() || case.heats.is_empty() || case.states.is_empty())
        });
        ensure!(!cases.is_empty(), "no chosen case has those rows and engines: see --list");
        Ok(cases)
    }

    fn measure_transactions(&self) -> Result<()> {
        ensure!(self.smoke || !cfg!(debug_assertions), "build with --release to measure");
        let size = match self.smoke {
            true => transfers::Size {
                accounts: MIN_ENTRIES,
                rounds: 1,
                round: std::time::Duration::ZERO,
            },
            false => transfers::Size {
                accounts: self.entries.unwrap_or(1_000_000),
                rounds: self.rounds.map_or(7, usize::from),
                round: std::time::Duration::from_millis(self.round_ms.into()),
            },
        };
        transfers::run(&self.dir.clone().unwrap_or_else(std::env::temp_dir), &size)
    }

    fn measure(&self, cases: &[Case]) -> Result<()> {
        ensure!(self.smoke || !cfg!(debug_assertions), "build with --release to measure");
        // Trouble with the output directory should show before the measuring, not after it.
        let mut results = Vec::new();
        if let Some(out) = &self.out {
            fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
            if out.join(report::JSON_FILE).exists() {
                results = report::load(out)?;
            }
        }
        let seconds = if self.smoke { 0.002 } else { f64::from(self.round_ms) / 1000.0 };
        let dir = self.dir.clone().unwrap_or_else(std::env::temp_dir);
        let warm_up = f64::from(self.warm_up) / 100.0;
        let settings = Settings { seconds, warm_up, holds_memory: !self.smoke, dir: &dir };
        let mut shelf = match &self.keep {
            Some(keep) => Shelf::lasting(keep, self.reload)?,
            None => Shelf::temporary(&dir)?,
        };
        for case in cases {
            if self.load_only {
                ensure!(
                    case.shelved,
                    "{}: its stores are never kept: choose with --case",
                    case.name
                );
                for &contender in case.heats.iter().flatten() {
                    shelf.stock(case, contender).context(case.name)?;
                }
                continue;
            }
            let result = runner::run(case, &settings, &mut shelf).context(case.name)?;
            shelf.clear_if_temporary()?;
            let Some(result) = result else { continue };
            writeln!(stdout(), "{}", report::table::section(&result))?;
            results::merge(&mut results, result);
            if let Some(out) = &self.out {
                report::save(out, &results)?;
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(assignment) = &arguments.worker {
        return worker::serve(assignment);
    }
    if let Some(free_bytes) = arguments.ballast {
        return os::ballast::hold(free_bytes);
    }
    if let Some(dir) = &arguments.render {
        let results = report::load(dir)?;
        write!(stdout(), "{}", report::table::document(&results))?;
        return report::save(dir, &results);
    }
    if arguments.transactions {
        return arguments.measure_transactions();
    }
    let cases = arguments.cases()?;
    if !arguments.list {
        return arguments.measure(&cases);
    }
    for case in cases {
        writeln!(stdout(), "{}: {}, {} entries", case.name, case.title, case.setup.entries)?;
        writeln!(
            stdout(),
            "  engines: {}",
            case.heats.iter().flatten().unique().map(name_of).join(", ")
        )?;
        writeln!(stdout(), "  rows: {}", case.rows.iter().map(name_of).join(", "))?;
    }
    Ok(())
}
