//! `skipstone filter build` and `add`. Both read all their input before they change anything.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use skipstone_filter::Kind;
use skipstone_sharded::{Report, Route, Spec};

use super::NO_PARENTS;
use super::place::PlaceArgs;
use crate::format::KeyFormat;
use crate::key_type::KeyType;
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{Status, note};
use crate::report::{plural, size};
use crate::units;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  skipstone filter build seen.filter digests.txt.gz --keys hex --kind ribbon --rate 0.01%
  skipstone filter build redis://127.0.0.1:6379/seen users.txt --capacity 50M")]
pub(crate) struct BuildArgs {
    #[command(flatten)]
    place: PlaceArgs,
    /// Bloom takes more keys later, and Ribbon is smaller
    #[arg(long, value_name = "KIND", default_value = "bloom", ignore_case = true)]
    kind: KindArg,
    /// The false-positive rate
    #[arg(long, value_name = "R", default_value = "0.01", value_parser = units::rate)]
    rate: f64,
    /// Leave room in a Bloom filter for this many keys in all [default: those given]
    #[arg(long, value_name = "N", value_parser = units::count)]
    capacity: Option<u64>,
    /// The number of shards [default: as the size calls for, and 8 a primary on a cluster]
    #[arg(long, value_name = "N")]
    shards: Option<usize>,
    /// Send keys to shards by their hash or, for digests, by their leading hex digits
    #[arg(long, value_name = "HOW", default_value = "hash", ignore_case = true)]
    route: RouteArg,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  skipstone filter add seen.filter today.txt")]
pub(crate) struct AddArgs {
    #[command(flatten)]
    place: PlaceArgs,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::Args)]
struct InputArgs {
    /// Key files, which may be compressed with gzip or zstd [default: standard input]
    file: Vec<PathBuf>,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum KindArg {
    Bloom,
    Ribbon,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum RouteArg {
    Hash,
    Prefix,
}

pub(super) fn build(args: BuildArgs) -> Result<Status> {
    let (start, place) = (Instant::now(), args.place.resolve()?);
    // A filter that can't be opened is no obstacle here. The builder reports whatever is one.
    let old = place.format().ok();
    let remembered = old.flatten().filter(|_| args.input.key_file.encodings.keys.is_none());
    let reader = args.input.open(remembered)?;
    match (reader.is_finished(), old, args.capacity) {
        (true, Some(_), _) => {
            bail!("refusing to replace the filter with nothing, as a failed download would")
        }
        (true, None, None) => return Ok(Status::NothingFound),
        _ => {}
    }
    // It is recorded even with no keys to go by, since readers must know how to read theirs.
    let format = reader.format().unwrap_or(args.input.key_file.encodings.for_output(None));
    let (rows, report) = place.build(args.spec(format), reader)?;
    let bytes = size(report.total(|shard| shard.bytes));
    tell(format!("built a filter of {bytes} from {}", plural(rows, "row")), start, &report);
    Ok(Status::Done)
}

impl BuildArgs {
    fn spec(&self, format: KeyFormat) -> Spec {
        Spec {
            kind: if self.kind == KindArg::Bloom { Kind::Bloom } else { Kind::Ribbon },
            rate: self.rate,
            route: match (self.route, format.keys) {
                (RouteArg::Hash, _) => Route::Hash,
                (RouteArg::Prefix, KeyType::Hex) => Route::Prefix,
                (RouteArg::Prefix, _) => Route::HexPrefix,
            },
            capacity: self.capacity,
            shards: self.shards,
            metadata: format.to_metadata(),
            scratch_dir: None,
        }
    }
}

pub(super) fn add(args: AddArgs) -> Result<Status> {
    let start = Instant::now();
    let added = args.place.resolve()?.add(&|remembered| args.input.open_to_add(remembered))?;
    let Some((rows, report)) = added else { return Ok(Status::NothingFound) };
    tell(format!("added {}", plural(rows, "row")), start, &report);
    Ok(Status::Done)
}

impl InputArgs {
    fn open(&self, remembered: Option<KeyFormat>) -> Result<KeyReader> {
        if self.key_file.has_values() {
            bail!("a filter holds no values, so leave out --value-column");
        }
        let reader = KeyReader::open(&self.file, &self.key_file, remembered)?;
        if reader.format().is_none_or(|format| format.keys != KeyType::Ip) {
            return Ok(reader);
        }
        Ok(reader.with_rule(|key| {
            ensure!(!KeyType::Ip.is_block(key), "a filter can't hold CIDR blocks, {NO_PARENTS}");
            Ok(())
        }))
    }

    /// Opens keys that are to join a filter's. They must be written as `check` will read them.
    fn open_to_add(&self, remembered: Option<KeyFormat>) -> Result<KeyReader> {
        let keys = remembered.unwrap_or_default().keys;
        if self.key_file.encodings.keys.is_some_and(|asked| asked != keys) {
            bail!(
                "this filter's keys are {keys}, and only a new build can change that; leave out --keys"
            );
        }
        self.open(remembered)
    }
}

fn tell(what: String, start: Instant, report: &Report) {
    note(format_args!("{what} in {:.1} s", start.elapsed().as_secs_f64()));
    report.warnings().iter().for_each(|warning| note(format_args!("warning: {warning}")));
}
