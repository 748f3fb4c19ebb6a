//! `skipstone load`: key files into a keyspace, all at once or not at all.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use skipstone::{Compression, FilterPolicy, Keyspace, KeyspaceOptions};

use super::partitions::SchemeArgs;
use super::{Destination, KeyspaceArgs};
use crate::key_type::Lengths;
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{Status, note};
use crate::progress::Progress;
use crate::report::plural;

const DEFAULT_RATE: f64 = 0.01;

const EXAMPLES: &str = "\
Examples:
  skipstone load seen digests.txt.gz --keys hex
  skipstone load seen feed.csv --key-column sha1 --value-column label --replace
  skipstone load blocked hosts.txt --keys domain --ttl 7d
  cut -f1 log.tsv | skipstone load users --partitions 8 --filter ribbon --rate 0.1%";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct LoadArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    /// Key files, which may be compressed with gzip or zstd [default: standard input]
    file: Vec<PathBuf>,
    /// Make these the only keys, with no moment at which the keyspace is empty
    #[arg(long)]
    replace: bool,
    /// Let these keys expire after this long, such as 90s, 15m or 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// How new tables are compressed [default: as before, or none]
    #[arg(long, value_name = "HOW", ignore_case = true)]
    compression: Option<CompressionArg>,
    #[command(flatten)]
    routing: SchemeArgs,
    /// The filters that new tables get [default: as before, or auto]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    filter: Option<FilterKind>,
    /// The filters' false-positive rate [default: 0.01]
    #[arg(long, value_name = "R", value_parser = crate::units::rate)]
    rate: Option<f64>,
    /// Give new tables a range filter with so many bits a key, such as 10, or with 0 none [default: as before]
    #[arg(long, value_name = "BITS")]
    range_filter: Option<f64>,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum FilterKind {
    Auto,
    Bloom,
    Ribbon,
    Both,
    None,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum CompressionArg {
    None,
    Zstd,
}

pub(crate) fn run(args: LoadArgs) -> Result<Status> {
    let start = Instant::now();
    let rows = args.keyspace.fill(|destination| {
        let existing = destination.existing.as_ref();
        let mut options = args
            .routing
            .apply(args.with_filter(KeyspaceOptions::default(), existing)?, existing)?;
        match args.compression {
            Some(CompressionArg::None) => options = options.compression(Compression::None),
            Some(CompressionArg::Zstd) => options = options.compression(Compression::Zstd),
            None => {}
        }
        if let Some(bits) = args.range_filter {
            options = options.range_filter((bits != 0.0).then_some(bits));
        }
        let reader = KeyReader::open(&args.file, &args.key_file, destination.remembered())?;
        // With no keys to go by, the flags alone say what later commands should expect.
        let encodings = args.key_file.encodings;
        let format = reader.format().or(encodings.keys.map(|_| encodings.for_output(None)));
        let keyspace = destination.open(options, format)?;
        args.ingest(reader, destination, &keyspace)
    })?;
    if rows > 0 {
        note(format_args!(
            "loaded {} in {:.1} s",
            plural(rows, "row"),
            start.elapsed().as_secs_f64()
        ));
    }
    Ok(Status::found(rows > 0))
}

impl LoadArgs {
    fn ingest(
        &self,
        mut reader: KeyReader,
        destination: &Destination,
        keyspace: &Keyspace,
    ) -> Result<u64> {
        let format = reader.format().unwrap_or_default();
        let (mut ingestion, mut rows, mut lengths) = (keyspace.ingestion()?, 0, Lengths::default());
        while let Some(row) = reader.next_row()? {
            lengths.note(format.keys, row.key);
            let pushed = match self.ttl {
                Some(ttl) => ingestion.push_with_ttl(row.key, row.value, ttl),
                None => ingestion.push(row.key, row.value),
            };
            pushed.with_context(|| reader.position())?;
            rows += 1;
        }
        if rows == 0 && self.replace {
            bail!("refusing to replace the list with nothing, as a failed download would");
        }
        // A length is recorded before its keys show, and forgotten only once they have gone.
        let old_lengths = format.parent_lengths.iter();
        destination.set_parent_lengths(keyspace, old_lengths.chain(lengths.iter()).collect())?;
        let progress = Progress::items("writing", Some(rows));
        ingestion.on_progress(move |done| progress.set(done.committed));
        if self.replace {
            ingestion.commit_replacing()?;
            // The load stands even if this fails, since a spare length costs only a lookup.
            let _narrowed = destination.set_parent_lengths(keyspace, lengths);
        } else {
            ingestion.commit()?;
        }
        Ok(rows)
    }

    fn with_filter(
        &self,
        options: KeyspaceOptions,
        existing: Option<&Keyspace>,
    ) -> Result<KeyspaceOptions> {
        let kind = match (self.filter, self.rate) {
            (None, None) => return Ok(options),
            (Some(FilterKind::Auto | FilterKind::None), Some(_)) => {
                bail!("--rate needs --filter bloom, ribbon or both")
            }
            (Some(kind), _) => kind,
            (None, Some(_)) => match existing.map(|keyspace| keyspace.config().filter) {
                Some(FilterPolicy::Ribbon(_)) => FilterKind::Ribbon,
                Some(FilterPolicy::BloomAndRibbon(..)) => FilterKind::Both,
                _ => FilterKind::Bloom,
            },
        };
        let rate = self.rate.unwrap_or(DEFAULT_RATE);
        Ok(options.filter(match kind {
            FilterKind::Auto => FilterPolicy::auto(),
            FilterKind::Bloom => FilterPolicy::bloom(rate),
            FilterKind::Ribbon => FilterPolicy::ribbon(rate),
            // The two rates multiply.
            FilterKind::Both => FilterPolicy::bloom_and_ribbon(rate.sqrt(), rate.sqrt()),
            FilterKind::None => FilterPolicy::none(),
        }))
    }
}
