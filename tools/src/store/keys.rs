//! `skipstone check`, `get`, `put` and `delete`: the commands that name keys.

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
  sha1sum * | skipstone check seen --key-column 1 --absent";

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

pub(crate) fn check(args: StoreCheckArgs, out: &mut Output) -> Result<Status> {
    let opened = args.keyspace.open_to_read()?;
    let Opened { keyspace, .. } = &opened;
    if super::is_empty(keyspace)? {
        note("the keyspace holds no keys");
    }
    let values = args.key_file.encodings.for_output(opened.remembered()).values.unwrap_or_default();
    let reader = opened.read_keys(args.file.as_slice(), &args.key_file)?;
    let mut ahead = ReadAhead::new(&args.keyspace.store.store, keyspace);
    if args.with_values {
        check::check(reader, args.check, values, out, |keys| {
            Ok(ahead.note(keyspace.multi_get(keys)?))
        })
    } else {
        check::check(reader, args.check, values, out, |keys| {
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
    let explain = || crate::report::explain(&opened.keyspace, &key, format.keys);
    if args.explain && !args.json.wanted {
        writeln!(out, "{}", explain()?)?;
    }
    let value = opened.keyspace.get(&key)?;
    if value.is_none() && format.is_digest(&key) {
        refuse_digests_among_text(opened.remembered())?;
    }
    if args.json.wanted {
        let value = value.as_ref().map(|value| values.json(value));
        let mut report = json!({"key": format.keys.json(&key), "value": value});
        if args.explain {
            report["explanation"] = serde_json::to_value(explain()?)?;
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
        let keyspace = destination.open(KeyspaceOptions::default(), Some(format))?;
        match args.ttl {
            Some(ttl) => keyspace.insert_with_ttl(key, value, ttl)?,
            None => keyspace.insert(key, value)?,
        }
        Ok(Status::Done)
    })
}

pub(crate) fn delete(args: KeyArgs) -> Result<Status> {
    let opened = args.keyspace.open_to_change()?;
    let (key, format) = args.decode(opened.remembered())?;
    let was_there = opened.keyspace.contains_key(&key)?;
    if was_there {
        opened.keyspace.remove(&key)?;
    } else {
        if format.is_digest(&key) {
            refuse_digests_among_text(opened.remembered())?;
        }
        note("there is no such key");
    }
    opened.db.close()?;
    Ok(Status::found(was_there))
}
