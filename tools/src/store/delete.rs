//! `skipstone delete`: one key, or all the keys of a file at once or not at all.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{KeyspaceArgs, Opened};
use crate::format::{EncodingArgs, refuse_digests_among_text};
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::output::{Status, note};
use crate::report::{count, plural};
use crate::strings::Strings;

/// How many keys are looked up at once.
const LOOKUP_KEYS: usize = 1024;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  skipstone delete fruit apple\n  skipstone delete blocked --file allowed.txt"
)]
pub(crate) struct DeleteArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    /// The key
    #[arg(allow_negative_numbers = true, required_unless_present = "file")]
    key: Option<OsString>,
    /// Delete every key of this key file, or of standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    file: Option<PathBuf>,
    #[command(flatten)]
    key_file: KeyFileArgs,
}

pub(crate) fn run(args: DeleteArgs) -> Result<Status> {
    let opened = args.keyspace.open_to_change()?;
    let deleted_any = match &args.key {
        Some(key) => delete_one(&opened, key, args.key_file.encodings)?,
        None => delete_all(&opened, opened.read_keys(args.file.as_slice(), &args.key_file)?)?,
    };
    opened.db.close()?;
    Ok(Status::found(deleted_any))
}

fn delete_one(opened: &Opened, key: &OsStr, encodings: EncodingArgs) -> Result<bool> {
    let format = encodings.for_input(opened.remembered())?;
    let key = format.decode_key(key)?;
    let was_there = opened.keyspace.contains_key(&key)?;
    if was_there {
        opened.keyspace.remove(&key)?;
    } else if format.is_digest(&key) {
        refuse_digests_among_text(opened.remembered())?;
    }
    match opened.longest_match(format.keys, &key)? {
        Some((block, _)) => {
            note(format_args!("the block {} still holds it", format.keys.show(&block)))
        }
        None if was_there => {}
        None => note("there is no such key"),
    }
    Ok(was_there)
}

/// Only keys that are stored get a tombstone, so a long file costs no more than what it deletes.
fn delete_all(opened: &Opened, mut reader: KeyReader) -> Result<bool> {
    let (mut batch, mut keys, mut rows) = (opened.db.batch(), Strings::default(), 0);
    while !reader.is_finished() {
        keys.clear();
        while keys.len() < LOOKUP_KEYS
            && let Some(row) = reader.next_row()?
        {
            keys.push(row.key);
        }
        rows += keys.len() as u64;
        let stored = opened.keyspace.multi_contains(&keys.iter().collect::<Vec<_>>())?;
        for (key, _) in keys.iter().zip(stored).filter(|(_, is_stored)| *is_stored) {
            batch.remove(&opened.keyspace, key);
        }
    }
    let deleted = batch.len() as u64;
    batch.commit().context("deleting the keys in one batch")?;
    note(format_args!("deleted the keys of {} of {}", count(deleted), plural(rows, "row")));
    Ok(deleted > 0)
}
