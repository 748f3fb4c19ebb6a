//! `skipstone seeks`, the seek-count benchmark: what filters save, counted in real stores.
//!
//! `cargo bench --bench seeks` runs the same [`Trial`]s over more shapes and policies.

mod trial;
mod workload;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use serde_json::json;
use skipstone::FilterPolicy;

pub use self::trial::{KEYSPACE, Measurement, Shape, Trial, tabulate};
pub use self::workload::Workload;
use crate::format::Encoding;
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{JsonFlag, Output, Status};
use crate::progress::Progress;
use crate::report::{count, explain, plural};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  skipstone seeks\n  skipstone seeks /usr/share/dict/words --tables 24"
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
    #[command(flatten)]
    json: JsonFlag,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn run(mut args: SeeksArgs, out: &mut Output) -> Result<Status> {
    // Nothing is kept, so there is no harm in taking digests as text.
    let encoding = *args.key_file.encodings.keys.get_or_insert(Encoding::Text);
    let lookups = args.lookups.try_into()?;
    let workload = match &args.file {
        Some(_) => {
            Workload::read(KeyReader::open(args.file.as_slice(), &args.key_file, None)?, lookups)?
        }
        None => Workload::generated(args.count.try_into()?, lookups)?,
    };
    let shape = Shape { tables: args.tables, partitions: args.partitions };
    let mut rows = Vec::new();
    let mut run_trial = |name, policy| -> Result<Trial> {
        let _progress = Progress::spinner(&format!("measuring with filter: {name}"));
        let trial = Trial::load(&workload, shape, policy)?;
        rows.push(trial.measure(name)?);
        Ok(trial)
    };
    run_trial("none", FilterPolicy::none())?;
    run_trial("bloom", FilterPolicy::bloom(args.rate))?;
    let ribbon = run_trial("ribbon", FilterPolicy::ribbon(args.rate))?;

    let (keys, held_out, tables) =
        (workload.keys(), workload.held_out, ribbon.keyspace.stats().tables);
    if args.json.wanted {
        out.json(&json!({
            "keys": keys, "held_out": held_out, "partitions": shape.partitions, "tables": tables,
            "misses": workload.misses.len(), "hits": workload.hits.len(), "rows": rows,
        }))?;
        return Ok(Status::Done);
    }
    let (tables, partitions) =
        (plural(tables, "table"), plural(shape.partitions as u64, "partition"));
    writeln!(
        out,
        "{} keys, of which {} are held out; {tables} in {partitions}",
        count(keys as u64),
        count(held_out as u64)
    )?;
    writeln!(
        out,
        "{} lookups of each kind, every answer checked\n",
        count(workload.hits.len() as u64)
    )?;
    writeln!(out, "{}", tabulate(&rows))?;

    // The first key written lies in the oldest table, so its lookup passes all the others.
    let key = workload.stored.get(0).expect("a workload stores a key");
    writeln!(
        out,
        "One lookup with Ribbon filters:\n{}",
        explain(&ribbon.keyspace, key, encoding)?
    )?;
    Ok(Status::Done)
}
