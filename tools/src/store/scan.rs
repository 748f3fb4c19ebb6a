//! `skipstone scan`: keys in order, in a form that `skipstone load` reads back without loss, given
//! the same `--keys` and `--values`.

use std::io::Write;
use std::ops::Bound;

use anyhow::{Result, bail};
use serde_json::json;

use super::KeyspaceArgs;
use crate::bounds::BoundsArgs;
use crate::escape::quoted;
use crate::format::{Encoding, EncodingArgs, KeyFormat};
use crate::output::{Output, Status, note};

const EXAMPLES: &str = "\
Each line is a key and, unless the keyspace is a list of keys alone, a tab and the value.
To load it back, name the columns, and say --keys and --values as they are printed here.

Examples:
  skipstone scan seen --prefix 5ba --count
  skipstone scan old | skipstone load new --keys text --key-column 1 --value-column 2";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ScanArgs {
    #[command(flatten)]
    keyspace: KeyspaceArgs,
    #[command(flatten)]
    bounds: BoundsArgs,
    /// Print only how many keys there are
    #[arg(long)]
    count: bool,
    /// Print one JSON object a line, with each key's expiry
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    encodings: EncodingArgs,
}

pub(crate) fn run(args: ScanArgs, out: &mut Output) -> Result<Status> {
    let opened = args.keyspace.open_to_read()?;
    // Of a keyspace that a program filled, nothing says that it has no values.
    let unknown = KeyFormat { values: Some(Encoding::Text), ..KeyFormat::default() };
    let format = args.encodings.for_output(opened.remembered().or(Some(unknown)));
    let bounds = args.bounds.decode(format.keys)?;
    let mut entries = match bounds.as_prefix() {
        Some(prefix) => opened.keyspace.prefix(prefix),
        None => {
            let high = bounds.high.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            opened.keyspace.range((Bound::Included(&bounds.low[..]), high))
        }
    };
    let (limit, mut count) = (args.bounds.limit.unwrap_or(u64::MAX), 0);
    let mut any_expires = false;
    while count < limit
        && let Some((key, value)) = entries.next_ref().transpose()?
    {
        count += 1;
        if args.count {
            continue;
        }
        if args.json {
            let (key, value) =
                (format.keys.json(key), format.values.unwrap_or_default().json(value));
            out.json_line(
                &json!({"key": key, "value": value, "expires_ms": entries.expires_ms()}),
            )?;
        } else {
            print_entry(key, value, format, out)?;
            any_expires |= entries.expires_ms().is_some();
        }
    }
    if any_expires {
        out.flush()?;
        note("some of these keys expire, which only --json shows; loaded back, they need --ttl");
    }
    if args.count {
        writeln!(out, "{count}")?;
    }
    Ok(Status::found(count > 0))
}

fn print_entry(key: &[u8], value: &[u8], format: KeyFormat, out: &mut Output) -> Result<()> {
    let values = format.values.or((!value.is_empty()).then_some(Encoding::Text));
    if !out.is_terminal() {
        if format.keys != Encoding::Hex && !reads_back(key, true, values.is_some()) {
            bail!("the key {} would not load back as text; say --keys hex", quoted(key));
        }
        if values == Some(Encoding::Text) && !reads_back(value, false, true) {
            bail!("the value {} would not load back as text; say --values hex", quoted(value));
        }
    }
    if key.is_empty() && format.keys == Encoding::Hex {
        // An empty line or cell would be no key at all.
        out.write_all(b"0x")?;
    }
    out.bytes(key, format.keys)?;
    if let Some(encoding) = values {
        out.write_all(b"\t")?;
        out.bytes(value, encoding)?;
    }
    Ok(out.write_all(b"\n")?)
}

/// Whether `text`, printed as it is, would be read back as the same key or value.
///
/// `in_table` says that it is a cell between tabs, and not a whole line.
fn reads_back(text: &[u8], is_key: bool, in_table: bool) -> bool {
    let breaks_line = text.iter().any(|byte| matches!(byte, b'\t' | b'\n' | b'\r' | 0));
    let is_lost_in_table = text.trim_ascii().len() != text.len()
        || text.starts_with(b"\"")
        || (is_key && matches!(text, [b'#' | b';', ..]));
    let is_lost_as_key = text.is_empty() || text.starts_with("\u{feff}".as_bytes());
    !(breaks_line || (in_table && is_lost_in_table) || (is_key && is_lost_as_key))
        && str::from_utf8(text).is_ok()
}
