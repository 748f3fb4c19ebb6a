//! `skipstone load`: key files into a keyspace, all at once or not at all.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use skipstone::{FilterPolicy, Keyspace, KeyspaceOptions};

use super::KeyspaceArgs;
use super::partitions::SchemeArgs;
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{Status, note};
use crate::progress::Progress;
use crate::report::plural;

const DEFAULT_RATE: f64 = 0.01;

const EXAMPLES: &str = "\
Examples:
  skipstone load seen digests.txt.gz --keys hex
  skipstone load seen feed.csv --key-column sha1 --value-column label --replace
  cut -f1 log.tsv | skipstone load users --partitions 8 --filter ribbon --rate 0.1%";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct LoadArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    /// Key files, which may end in .gz or .zst [default: standard input]
    file: Vec<PathBuf>,
    /// Make these the only keys, with no moment at which the keyspace is empty
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    routing: SchemeArgs,
    /// The filters that new tables get [default: as before, or auto]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    filter: Option<FilterKind>,
    /// The filters' false-positive rate [default: 0.01]
    #[arg(long, value_name = "R", value_parser = crate::units::rate)]
    rate: Option<f64>,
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

pub(crate) fn run(args: LoadArgs) -> Result<Status> {
    let start = Instant::now();
    let rows = args.keyspace.fill(|destination| {
        let existing = destination.existing.as_ref();
        let options = args
            .routing
            .apply(args.with_filter(KeyspaceOptions::default(), existing)?, existing)?;
        let reader = KeyReader::open(&args.file, &args.key_file, destination.remembered())?;
        // With no keys to go by, the flags alone say what later commands should expect.
        let encodings = args.key_file.encodings;
        let format = reader.format().or(encodings.keys.map(|_| encodings.for_output(None)));
        let keyspace = destination.open(options, format)?;
        ingest(reader, &keyspace, args.replace)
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

fn ingest(mut reader: KeyReader, keyspace: &Keyspace, replace: bool) -> Result<u64> {
    let mut ingestion = keyspace.ingestion()?;
    let mut rows = 0;
    while let Some(row) = reader.next_row()? {
        let pushed = ingestion.push(row.key, row.value);
        pushed.with_context(|| reader.position())?;
        rows += 1;
    }
    if rows == 0 && replace {
        bail!("refusing to replace the list with nothing, as a failed download would");
    }
    let progress = Progress::items("writing", Some(rows));
    ingestion.on_progress(move |done| progress.set(done.committed));
    if replace {
        ingestion.commit_replacing()?
    } else {
        ingestion.commit()?
    };
    Ok(rows)
}

impl LoadArgs {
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
