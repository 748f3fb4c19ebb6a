//! `skipstone filter`: a filter on its own, in a file or on a cluster, with no store behind it.

#[cfg(feature = "network")]
mod cluster;
mod file;
mod info;
mod place;
mod size;
mod write;

use std::path::PathBuf;

use anyhow::{Result, bail};

use self::place::PlaceArgs;
pub(crate) use self::place::refuse_passwords;
use crate::check::CheckArgs;
use crate::key_type::Lengths;
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{Output, Status};

const NO_PARENTS: &str = "since each further lookup would add to its false-positive rate; \
    put the list in a store, with skipstone load";

pub(crate) const EXAMPLES: &str = "\
Examples:
  skipstone filter size --count 100M --rate 1%
  skipstone filter build seen.filter digests.txt --keys hex
  skipstone filter check seen.filter suspects.txt";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Of a count of keys, a rate and an amount of memory, work out the third from any two
    Size(size::SizeArgs),
    /// Make a filter from key files, in place of any older one
    Build(write::BuildArgs),
    /// Add keys to a Bloom filter
    Add(write::AddArgs),
    /// Print the input lines whose key may be in a filter
    Check(FilterCheckArgs),
    /// Show each shard's size, fill and rate, and any warnings
    Info(info::InfoArgs),
    /// Delete a filter
    #[command(after_help = "Example:\n  skipstone filter drop redis://127.0.0.1:6379/seen")]
    Drop(PlaceArgs),
}

#[derive(clap::Args)]
#[command(after_help = "\
A line that --absent prints is certainly not in the filter. Any other may be a false positive.

Examples:
  skipstone filter check seen.filter suspects.txt
  cut -f1 log.tsv | skipstone filter check redis://127.0.0.1:6379/seen --absent --count")]
pub(crate) struct FilterCheckArgs {
    #[command(flatten)]
    place: PlaceArgs,
    /// A key file [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    check: CheckArgs,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn run(command: Command, out: &mut Output) -> Result<Status> {
    match command {
        Command::Size(args) => size::run(args, out),
        Command::Build(args) => write::build(args),
        Command::Add(args) => write::add(args),
        Command::Check(args) => check(args, out),
        Command::Info(args) => info::run(args, out),
        Command::Drop(args) => args.resolve()?.remove().map(|()| Status::Done),
    }
}

fn check(mut args: FilterCheckArgs, out: &mut Output) -> Result<Status> {
    if args.check.subdomains {
        bail!("a filter can't match subdomains, {NO_PARENTS}");
    }
    let (lookup, remembered) = args.place.resolve()?.open()?;
    args.key_file.is_live = !args.check.count;
    let reader = KeyReader::open(args.file.as_slice(), &args.key_file, remembered)?;
    let format = args.key_file.encodings.for_output(remembered);
    crate::check::check(reader, args.check, format, Lengths::default(), out, lookup)
}
