//! Streams a key file through batched lookups, and prints the lines that match, in input order.
//!
//! Checking against a store and against a filter differ only in the lookup that they pass in.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use serde_json::json;

use crate::format::KeyFormat;
use crate::key_type::Lengths;
use crate::keyfile::KeyReader;
use crate::output::{Output, Status};
use crate::strings::Strings;

/// Enough keys for a lookup to overlap its cache misses, or to fill a network round trip.
const BATCH_KEYS: usize = 1024;
/// Enough to keep many requests to object storage in flight, even if the filters stop most keys.
const REMOTE_BATCH_KEYS: usize = 1 << 16;
/// A batch ends early if its lines are longer than this on average.
const LINE_BYTES: usize = 1024;

/// Which lines to print.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct CheckArgs {
    /// Print the lines whose key is not there
    #[arg(long)]
    pub absent: bool,
    /// Print only how many lines there would be
    #[arg(long)]
    pub count: bool,
    /// Let a domain match a parent that is listed, as a.b.example does b.example
    #[arg(long)]
    pub subdomains: bool,
    /// Print every key with its answer, as one JSON object a line
    #[arg(long, conflicts_with = "count")]
    pub json: bool,
    /// Whether each seek is a request to object storage.
    #[arg(skip)]
    pub is_remote: bool,
}

/// What a lookup says of one key.
pub trait Answer {
    /// Whether the key is there.
    fn is_present(&self) -> bool;

    /// The value to print after the line, if any.
    fn value(&self) -> Option<&[u8]> {
        None
    }
}

impl Answer for bool {
    fn is_present(&self) -> bool {
        *self
    }
}

impl<V: std::ops::Deref<Target = [u8]>> Answer for Option<V> {
    fn is_present(&self) -> bool {
        self.is_some()
    }

    fn value(&self) -> Option<&[u8]> {
        self.as_deref()
    }
}

/// Some rows of the input, and the keys to look up for them.
#[derive(Default)]
struct Batch {
    /// Each row's own key and then its parents, longest first.
    keys: Strings,
    lines: Strings,
    /// Each row's line number, and its part of `keys`.
    rows: Vec<(u64, Range<usize>)>,
}

impl Batch {
    /// Takes rows until it is full, or the input pauses or ends. It waits only for the first.
    fn refill(&mut self, reader: &mut KeyReader, parents: &Lengths, max_keys: usize) -> Result<()> {
        let keys = reader.format().unwrap_or_default().keys;
        self.keys.clear();
        self.lines.clear();
        self.rows.clear();
        while self.keys.len() < max_keys
            && self.lines.total_bytes() < max_keys * LINE_BYTES
            && (self.rows.is_empty() || !reader.is_paused()?)
            && let Some(row) = reader.next_row()?
        {
            let start = self.keys.len();
            parents.candidates(keys, row.key, &mut self.keys);
            self.lines.push(row.line);
            self.rows.push((row.line_number, start..self.keys.len()));
        }
        Ok(())
    }
}

/// Asks `lookup` about every key of `reader`, and about those of its parents that have one of the
/// lengths `parents`. It must give one answer a key, in order. Keys and values print in `format`.
pub fn check<A: Answer>(
    mut reader: KeyReader,
    args: CheckArgs,
    format: KeyFormat,
    parents: Lengths,
    out: &mut Output,
    mut lookup: impl FnMut(&[&[u8]]) -> Result<Vec<A>>,
) -> Result<Status> {
    if out.is_terminal() && !args.count {
        reader.hide_progress();
    }
    let (mut batch, values) = (Batch::default(), format.values.unwrap_or_default());
    let max_keys = if args.is_remote { REMOTE_BATCH_KEYS } else { BATCH_KEYS };
    let (mut matches, mut last_match) = (0_u64, 0);
    while !reader.is_finished() {
        // The rows before a bad line are answered first, wherever the batches happen to end.
        let read = batch.refill(&mut reader, &parents, max_keys);
        let keys: Vec<_> = batch.keys.iter().collect();
        let answers = if keys.is_empty() { Vec::new() } else { lookup(&keys)? };
        assert_eq!(answers.len(), keys.len(), "a lookup answers for every key");
        for (line, (number, asked)) in batch.lines.iter().zip(&batch.rows) {
            let found = asked.clone().find(|&index| answers[index].is_present());
            let value = found.and_then(|index| answers[index].value());
            // A line with several keys is printed, and counted, for the first that matches.
            let is_match = found.is_some() != args.absent && *number != last_match;
            if is_match {
                (matches, last_match) = (matches + 1, *number);
            }
            if args.json && !(args.absent && found.is_some()) {
                let mut record = json!({
                    "line": number, "key": format.keys.json(keys[asked.start]),
                    "present": found.is_some(), "match": found.map(|at| format.keys.json(keys[at])),
                });
                if let Some(value) = value {
                    record["value"] = values.json(value);
                }
                out.json_line(&record)?;
            } else if is_match && !args.count {
                out.input_line(line)?;
                if let Some(value) = value {
                    out.write_all(b"\t")?;
                    out.bytes(value, values)?;
                }
                out.write_all(b"\n")?;
            }
        }
        read?;
        if reader.is_paused()? {
            out.flush()?;
        }
    }
    if args.count {
        writeln!(out, "{matches}")?;
    }
    Ok(Status::found(matches > 0))
}
