//! `skipstone filter build` and `add`. Both read all their input before they change anything.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use skipstone_cluster::{Address, ClusterBuilder, ClusterFilter, Keys};
use skipstone_filter::Kind;
use skipstone_sharded::{FileAdder, FileBuilder, Keep, Report, Route, Spec, Spool};

use super::place::{Place, PlaceArgs, ensure_same_keys, format_of};
use crate::cleanup::Provisional;
use crate::format::{Encoding, KeyFormat};
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{Status, note};
use crate::progress::Progress;
use crate::report::{plural, size};
use crate::strings::Strings;
use crate::units;

/// How much of the keys goes to a cluster at once.
const BATCH_BYTES: usize = 256 << 10;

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
    /// Key files, which may end in .gz or .zst [default: standard input]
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
    let old = place.open().ok().map(|old| old.format());
    let remembered = old.flatten().filter(|_| args.input.key_file.encodings.keys.is_none());
    let reader = args.input.open(remembered)?;
    let is_wanted = |rows: u64| match (rows, old, args.capacity) {
        (0, Some(_), _) => {
            bail!("refusing to replace the filter with nothing, as a failed download would")
        }
        (0, None, None) => Ok(false),
        _ => Ok(true),
    };
    // It is recorded even with no keys to go by, since nothing may change it under readers later.
    let format = reader.format().unwrap_or(args.input.key_file.encodings.for_output(None));
    let mut spec = args.spec(format);
    let (rows, report) = match &place {
        Place::File(path) => {
            let scratch = scratch_beside(path)?;
            spec.scratch_dir = Some(scratch.path().to_owned());
            let mut builder = FileBuilder::new(path, spec)?;
            let rows = feed(reader, |key| Ok(builder.push(key)?))?;
            (rows, is_wanted(rows)?.then(|| builder.commit(shard_progress())).transpose()?)
        }
        Place::Cluster(address) => {
            let keys = if format.keys == Encoding::Hex { Keys::Hex } else { Keys::Text };
            let mut builder = ClusterBuilder::new(address, spec)?.with_keys(keys);
            let rows = feed(reader, |key| Ok(builder.push(key)?))?;
            (rows, is_wanted(rows)?.then(|| builder.commit(shard_progress())).transpose()?)
        }
    };
    let Some(report) = report else { return Ok(Status::NothingFound) };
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
                (RouteArg::Prefix, Encoding::Hex) => Route::Prefix,
                (RouteArg::Prefix, Encoding::Text) => Route::HexPrefix,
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
    let added = match args.place.resolve()? {
        Place::File(path) => add_to_file(&path, args.input)?,
        Place::Cluster(address) => add_to_cluster(&address, args.input)?,
    };
    let Some((rows, report)) = added else { return Ok(Status::NothingFound) };
    tell(format!("added {}", plural(rows, "row")), start, &report);
    Ok(Status::Done)
}

fn add_to_file(path: &Path, input: InputArgs) -> Result<Option<(u64, Report)>> {
    let scratch = scratch_beside(path)?;
    let mut adder = FileAdder::new(path, Some(scratch.path().to_owned()))?;
    let reader = input.open_to_add(KeyFormat::from_metadata(adder.filter().metadata()))?;
    let rows = feed(reader, |key| Ok(adder.push(key)?))?;
    if rows == 0 {
        return Ok(None);
    }
    Ok(Some((rows, adder.commit(shard_progress())?)))
}

fn add_to_cluster(address: &Address, input: InputArgs) -> Result<Option<(u64, Report)>> {
    let mut filter = ClusterFilter::open(address)?;
    let before = filter.report()?;
    if before.kind == Kind::Ribbon {
        bail!(skipstone_sharded::Error::takes_no_items(address.name()));
    }
    let format = format_of(&filter);
    let reader = input.open_to_add(format)?;
    let mut spool = Spool::new(before.route, Keep::Items, std::env::temp_dir())?;
    let rows = feed(reader, |key| Ok(spool.push(key)?))?;
    if rows == 0 {
        return Ok(None);
    }

    let (progress, mut sent) = (Progress::items("adding", Some(rows)), 0);
    let mut batch = Strings::default();
    spool.visit(0, 1, |key| {
        batch.push(key);
        sent += 1;
        if batch.total_bytes() >= BATCH_BYTES || sent == rows {
            filter.insert_many(&batch.iter().collect::<Vec<_>>())?;
            ensure_same_keys(format, format_of(&filter))?;
            batch.clear();
            progress.set(sent);
        }
        anyhow::Ok(())
    })?;
    Ok(Some((rows, filter.report()?)))
}

impl InputArgs {
    fn open(&self, remembered: Option<KeyFormat>) -> Result<KeyReader> {
        let reader = KeyReader::open(&self.file, &self.key_file, remembered)?;
        if reader.has_values() {
            bail!("a filter holds no values, so leave out --value-column");
        }
        Ok(reader)
    }

    /// Opens keys that are to join a filter's. They must be written as `check` will read them.
    fn open_to_add(&self, remembered: Option<KeyFormat>) -> Result<KeyReader> {
        let keys = remembered.unwrap_or_default().keys;
        if self.key_file.encodings.keys.is_some_and(|asked| asked != keys) {
            let name = if keys == Encoding::Hex { "hex" } else { "text" };
            bail!(
                "this filter's keys are {name}, and only a new build can change that; leave out --keys"
            );
        }
        self.open(remembered)
    }
}

/// Hands every key to `push`, and counts them.
fn feed(mut reader: KeyReader, mut push: impl FnMut(&[u8]) -> Result<()>) -> Result<u64> {
    let mut rows = 0;
    while let Some(row) = reader.next_row()? {
        push(row.key).with_context(|| reader.position())?;
        rows += 1;
    }
    Ok(rows)
}

/// A folder for the unfinished file, on the same file system, that Ctrl-C does not leave behind.
fn scratch_beside(path: &Path) -> Result<Provisional> {
    let path = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
    let folder = path.parent().unwrap_or(&path);
    if !folder.is_dir() {
        bail!("{}: there is no such folder", folder.display());
    }
    Provisional::if_new(&folder.join(format!(".skipstone-{:016x}", fastrand::u64(..))))
}

fn shard_progress() -> impl FnMut(usize, usize) {
    let mut bar = None;
    move |done, shards| {
        bar.get_or_insert_with(|| Progress::items("shards", Some(shards as u64))).set(done as u64);
    }
}

fn tell(what: String, start: Instant, report: &Report) {
    note(format_args!("{what} in {:.1} s", start.elapsed().as_secs_f64()));
    report.warnings().iter().for_each(|warning| note(format_args!("warning: {warning}")));
}
