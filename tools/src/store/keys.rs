//! `skipstone check`, `get` and `put`: the commands that name keys.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use skipstone::KeyspaceOptions;

use super::read_ahead::ReadAhead;
use super::{KeyspaceArgs, Opened};
use crate::check::{self, CheckArgs};
use crate::format::{Encoding, EncodingArgs, KeyFormat, refuse_digests_among_text};
use crate::keyfile::KeyFileArgs;
use crate::output::{JsonFlag, Output, Status, note};

const CHECK_EXAMPLES: &str = "\
Examples:
  skipstone check seen suspects.txt --count
  sha1sum * | skipstone check seen --absent
  tail -f queries.log | skipstone check blocked --subdomains --json";

#[derive(clap::Args)]
#[command(after_help = CHECK_EXAMPLES)]
pub(crate) struct StoreCheckArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    /// The keys to look for [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    check: CheckArgs,
    /// Print a tab and the stored value after each line
    #[arg(long, conflicts_with_all = ["absent", "count"])]
    with_values: bool,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn check(mut args: StoreCheckArgs, out: &mut Output) -> Result<Status> {
    let opened = args.keyspace.open_to_read()?;
    let Opened { keyspace, .. } = &opened;
    args.check.is_remote = args.keyspace.store.is_remote();
    // In object storage, the exact answer would take a request for each run of each partition.
    let is_empty = if args.check.is_remote {
        keyspace.stats().tables == 0
    } else {
        super::is_empty(keyspace)?
    };
    if is_empty {
        note("the keyspace holds no keys");
    }
    let format = args.key_file.encodings.for_output(opened.remembered());
    let parents = opened.parent_lengths(format.keys, args.check.subdomains)?;
    args.key_file.is_live = !args.check.count;
    let reader = opened.read_keys(args.file.as_slice(), &args.key_file)?;
    let mut ahead = ReadAhead::new(&args.keyspace.store.store, keyspace);
    if args.with_values {
        check::check(reader, args.check, format, parents, out, |keys| {
            Ok(ahead.note(keyspace.multi_get(keys)?))
        })
    } else {
        check::check(reader, args.check, format, parents, out, |keys| {
            Ok(ahead.note(keyspace.multi_contains(keys)?))
        })
    }
}

/// One key of one keyspace.
#[derive(clap::Args)]
pub(crate) struct KeyArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    encodings: EncodingArgs,
}

impl KeyArgs {
    fn decode(&self, remembered: Option<KeyFormat>) -> Result<(Vec<u8>, KeyFormat)> {
        let format = self.encodings.for_input(remembered)?;
        Ok((format.decode_key(&self.key)?, format))
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  skipstone get fruit apple\n  skipstone get fruit pear --explain"
)]
pub(crate) struct GetArgs {
    #[command(flatten)]
    key: KeyArgs,
    /// Show the key's slot and partition, each table's verdict, and each seek
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    json: JsonFlag,
}

pub(crate) fn get(args: GetArgs, out: &mut Output) -> Result<Status> {
    let opened = args.key.keyspace.open_to_read()?;
    let (key, format) = args.key.decode(opened.remembered())?;
    let values = format.values.unwrap_or_default();
    let explain = |key| crate::report::explain(&opened.keyspace, key, format.keys);
    let found = opened.longest_match(format.keys, &key);
    let stored_key = found.iter().flatten().next().map_or(&key, |(key, _)| key).clone();
    if args.explain && !args.json.wanted {
        writeln!(out, "{}", explain(&stored_key)?)?;
    }
    let (mut value, mut expires_ms) = (found?.map(|(_, value)| value), None);
    if args.json.wanted && value.is_some() {
        // A scan gives the value and its expiry as of one moment.
        let mut entry = opened.keyspace.range(&stored_key[..]..=&stored_key[..]);
        value = entry.next().transpose()?.map(|(_, value)| value);
        expires_ms = entry.expires_ms();
    }
    if value.is_none() && format.is_digest(&key) {
        refuse_digests_among_text(opened.remembered())?;
    }
    if args.json.wanted {
        let value = value.as_ref().map(|value| values.json(value));
        let mut report =
            json!({"key": format.keys.json(&key), "value": value, "expires_ms": expires_ms});
        if stored_key != key {
            report["match"] = format.keys.json(&stored_key);
        }
        if args.explain {
            report["explanation"] = serde_json::to_value(explain(&stored_key)?)?;
        }
        out.json(&report)?;
    } else if let Some(value) = value.as_ref().filter(|value| !(args.explain && value.is_empty())) {
        out.bytes(value, values)?;
        writeln!(out)?;
    }
    Ok(Status::found(value.is_some()))
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  skipstone put fruit apple red\n  skipstone put cache session:7 ada --ttl 15m"
)]
pub(crate) struct PutArgs {
    #[command(flatten)]
    key: KeyArgs,
    /// The value
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// Let the key expire after this long, such as 90s, 15m or 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    ttl: Option<std::time::Duration>,
}

pub(crate) fn put(args: PutArgs) -> Result<Status> {
    args.key.keyspace.fill(|destination| {
        let (key, mut format) = args.key.decode(destination.remembered())?;
        let value = format.values.unwrap_or_default().decode(&args.value).context("the value")?;
        if !value.is_empty() {
            format.values.get_or_insert(Encoding::Text);
        }
        if format.is_digest(&key) {
            refuse_digests_among_text(destination.remembered())?;
            format.key_length = Some(key.len());
        }
        format.parent_lengths.note(format.keys, &key);
        let keyspace = destination.open(KeyspaceOptions::default(), Some(format))?;
        match args.ttl {
            Some(ttl) => keyspace.insert_with_ttl(key, value, ttl)?,
            None => keyspace.insert(key, value)?,
        }
        Ok(Status::Done)
    })
}
