//! Streams a key file through batched lookups, and prints the lines that match, in input order.
//!
//! Checking against a store and against a filter differ only in the lookup that they pass in.

use std::io::Write;

use anyhow::Result;

use crate::format::Encoding;
use crate::keyfile::KeyReader;
use crate::output::{Output, Status};
use crate::strings::Strings;

/// Enough keys for a lookup to overlap its cache misses, or to fill a network round trip.
const BATCH_KEYS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// Which lines to print.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct CheckArgs {
    /// Print the lines whose key is not there
    #[arg(long)]
    pub absent: bool,
    /// Print only how many lines there would be
    #[arg(long)]
    pub count: bool,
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

/// Asks `lookup` about every key of `reader`. It must give one answer a key, in order. Any values
/// in the answers are printed in the encoding `values`.
pub fn check<A: Answer>(
    mut reader: KeyReader,
    args: CheckArgs,
    values: Encoding,
    out: &mut Output,
    mut lookup: impl FnMut(&[&[u8]]) -> Result<Vec<A>>,
) -> Result<Status> {
    if out.is_terminal() && !args.count {
        reader.hide_progress();
    }
    let (mut keys, mut lines) = (Strings::default(), Strings::default());
    let mut matches = 0_u64;
    loop {
        keys.clear();
        lines.clear();
        while keys.len() < BATCH_KEYS && lines.total_bytes() < BATCH_BYTES {
            let Some(row) = reader.next_row()? else { break };
            keys.push(row.key);
            lines.push(row.line);
        }
        if keys.is_empty() {
            break;
        }
        let answers = lookup(&keys.iter().collect::<Vec<_>>())?;
        assert_eq!(answers.len(), keys.len(), "a lookup answers for every key");
        for (line, answer) in
            lines.iter().zip(answers).filter(|(_, answer)| answer.is_present() != args.absent)
        {
            matches += 1;
            if args.count {
                continue;
            }
            out.input_line(line)?;
            if let Some(value) = answer.value() {
                out.write_all(b"\t")?;
                out.bytes(value, values)?;
            }
            out.write_all(b"\n")?;
        }
    }
    if args.count {
        writeln!(out, "{matches}")?;
    }
    Ok(Status::found(matches > 0))
}
