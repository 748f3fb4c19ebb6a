//! `skipstone seeks`, the seek-count benchmark: what filters save, counted in real stores.
//!
//! `cargo bench --bench seeks` runs the same [`Trial`]s over more shapes and policies.

mod cold;
mod page_cache;
mod ranges;
mod trial;
mod workload;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use serde_json::json;
use skipstone::{FilterPolicy, KeyspaceOptions};

pub use self::trial::{KEYSPACE, Measurement, Shape, Trial, tabulate};
pub use self::workload::Workload;
use crate::cleanup::Provisional;
use crate::format::Encoding;
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{JsonFlag, Output, Status};
use crate::progress::Progress;
use crate::report::{count, explain, plural};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  skipstone seeks\n  skipstone seeks /usr/share/dict/words --tables 24\n  skipstone seeks --cold --dir .\n  skipstone seeks urls.txt --ranges"
)]
pub(crate) struct SeeksArgs {
    /// The keys, or `-` for standard input [default: generated keys]
    file: Option<PathBuf>,
    /// Overlapping tables in each partition
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = RangedU64ValueParser::<usize>::new().range(1..=64))]
    tables: usize,
    /// Partitions
    #[arg(long, value_name = "N", default_value_t = 4)]
    partitions: usize,
    /// The filters' false-positive rate
    #[arg(long, value_name = "R", default_value = "0.01", value_parser = crate::units::rate)]
    rate: f64,
    /// How many keys to generate
    #[arg(long, value_name = "N", default_value = "1000000", value_parser = crate::units::count, conflicts_with = "file")]
    count: u64,
    /// How many absent keys to look up, and how many present ones
    #[arg(long, value_name = "N", default_value_t = Workload::LOOKUPS as u64, value_parser = crate::units::count)]
    lookups: u64,
    /// Also time the lookups with nothing cached, one by one and in batches (Linux only)
    #[arg(long)]
    cold: bool,
    /// Measure scans instead, with and without range filters: each asks for the keys that start with a key
    #[arg(long, conflicts_with_all = ["cold", "rate"])]
    ranges: bool,
    /// Where to make the temporary stores [default: the system's temporary folder]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    json: JsonFlag,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn run(mut args: SeeksArgs, out: &mut Output) -> Result<Status> {
    // Nothing is kept, so there is no harm in taking digests as text.
    let encoding = *args.key_file.encodings.keys.get_or_insert(Encoding::Text);
    let parent = args.dir.take().unwrap_or_else(std::env::temp_dir);
    ensure!(parent.is_dir(), "there is no folder {}", parent.display());
    if args.cold {
        page_cache::check_cold_reads(&parent)
            .with_context(|| format!("cannot time cold reads in {}", parent.display()))?;
    }
    let lookups = args.lookups.try_into()?;
    let workload = match &args.file {
        Some(_) => {
            Workload::read(KeyReader::open(args.file.as_slice(), &args.key_file, None)?, lookups)?
        }
        None => Workload::generated(args.count.try_into()?, lookups)?,
    };
    let shape = Shape { tables: args.tables, partitions: args.partitions };
    if args.ranges {
        return run_ranges(&workload, shape, &parent, args.json.wanted, out);
    }
    let (mut rows, mut cold_rows) = (Vec::new(), Vec::new());
    // The first key written lies in the oldest table, so its lookup passes all the others.
    let key = workload.stored.get(0).expect("a workload stores a key");
    let mut run_trial = |name, policy| {
        let _progress = Progress::spinner(&format!("measuring with filter: {name}"));
        let options = KeyspaceOptions::default().filter(policy);
        let trial = Trial::load_in(new_folder(&parent)?, &workload, shape, options)?;
        rows.push(trial.measure(name)?);
        let seen = (trial.keyspace.stats().tables, explain(&trial.keyspace, key, encoding)?);
        let folder = trial.close();
        if args.cold {
            cold_rows.extend(cold::measure(folder.path(), &workload, name)?);
        }
        anyhow::Ok(seen)
    };
    run_trial("none", FilterPolicy::none())?;
    run_trial("bloom", FilterPolicy::bloom(args.rate))?;
    let (tables, one_lookup) = run_trial("ribbon", FilterPolicy::ribbon(args.rate))?;

    if args.json.wanted {
        let mut report = json!({
            "keys": workload.keys(), "held_out": workload.held_out,
            "partitions": shape.partitions, "tables": tables,
            "misses": workload.misses.len(), "hits": workload.hits.len(), "rows": rows,
        });
        if args.cold {
            report["cold"] = json!(cold_rows);
        }
        out.json(&report)?;
        return Ok(Status::Done);
    }
    writeln!(out, "{}", heading(&workload, shape, tables))?;
    writeln!(
        out,
        "{} lookups of each kind, every answer checked\n",
        count(workload.hits.len() as u64)
    )?;
    writeln!(out, "{}", tabulate(&rows))?;
    if args.cold {
        let (place, batch) = (parent.display(), cold::KEYS_IN_BATCH);
        writeln!(out, "From the disk under {place}, for each key; a batch has {batch}\n")?;
        writeln!(out, "{}", cold::tabulate(&cold_rows))?;
    }
    writeln!(out, "One lookup with Ribbon filters:\n{one_lookup}")?;
    Ok(Status::Done)
}

fn run_ranges(
    workload: &Workload,
    shape: Shape,
    parent: &Path,
    wants_json: bool,
    out: &mut Output,
) -> Result<Status> {
    let (prefixes, mut rows, mut tables) = (ranges::Prefixes::new(workload)?, Vec::new(), 0);
    for bits in ranges::SIZES {
        let _progress = Progress::spinner("measuring scans");
        let options = KeyspaceOptions::default().filter(FilterPolicy::none()).range_filter(bits);
        let trial = Trial::load_in(new_folder(parent)?, workload, shape, options)?;
        rows.push(prefixes.measure(&trial.keyspace)?);
        tables = trial.keyspace.stats().tables;
    }
    if wants_json {
        out.json(&json!({
            "keys": workload.keys(), "held_out": workload.held_out,
            "partitions": shape.partitions, "tables": tables,
            "empty": prefixes.empty.len(), "filled": prefixes.filled.len(), "rows": rows,
        }))?;
        return Ok(Status::Done);
    }
    writeln!(out, "{}", heading(workload, shape, tables))?;
    let scans = plural(prefixes.empty.len() as u64, "scan");
    writeln!(
        out,
        "{scans} for the keys that start with a held-out key, and as many with a stored one\n"
    )?;
    write!(out, "{}", ranges::tabulate(&rows))?;
    Ok(Status::Done)
}

fn heading(workload: &Workload, shape: Shape, tables: u64) -> String {
    let (keys, held_out) = (count(workload.keys() as u64), count(workload.held_out as u64));
    let (tables, partitions) =
        (plural(tables, "table"), plural(shape.partitions as u64, "partition"));
    format!("{keys} keys, of which {held_out} are held out; {tables} in {partitions}")
}

/// A folder for one trial's store.
fn new_folder(parent: &Path) -> Result<Provisional> {
    Provisional::if_new(&parent.join(format!("skipstone-{:016x}", fastrand::u64(..))))
}
