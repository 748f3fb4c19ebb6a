//! `skipstone filter size`: sizing on paper, for both kinds of filter.

use std::io::Write;

use anyhow::{Result, bail};
use skipstone_filter::Kind;

use crate::output::{JsonFlag, Output, Status};
use crate::report::{Columns, count, percent, ratio, size};
use crate::units;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  skipstone filter size --count 100M --rate 0.1%
  skipstone filter size --count 1e9 --memory 1GiB")]
pub(crate) struct SizeArgs {
    /// The number of keys
    #[arg(long, value_name = "N", value_parser = units::count)]
    count: Option<u64>,
    /// The false-positive rate
    #[arg(long, value_name = "R", value_parser = units::rate)]
    rate: Option<f64>,
    /// The filter's size
    #[arg(long, value_name = "M", value_parser = units::bytes)]
    memory: Option<u64>,
    #[command(flatten)]
    json: JsonFlag,
}

#[derive(serde::Serialize)]
struct Row {
    kind: String,
    keys: u64,
    rate: f64,
    bytes: u64,
    bits_per_key: f64,
}

pub(super) fn run(args: SizeArgs, out: &mut Output) -> Result<Status> {
    let rows = [args.solve(Kind::Bloom)?, args.solve(Kind::Ribbon)?];
    if args.json.wanted {
        out.json(&serde_json::json!({ "rows": rows }))?;
        return Ok(Status::Done);
    }
    let mut columns = Columns::new(&["kind", ">keys", ">rate", ">memory", ">bits per key"]);
    for row in rows {
        let bits = format!("{:.2}", row.bits_per_key);
        columns.row(&[&row.kind, &count(row.keys), &percent(row.rate), &size(row.bytes), &bits]);
    }
    write!(out, "{columns}")?;
    Ok(Status::Done)
}

impl SizeArgs {
    fn solve(&self, kind: Kind) -> Result<Row> {
        let memory = self.memory.map(usize::try_from).transpose()?;
        let (keys, rate, bytes) = match (self.count, self.rate, memory) {
            (Some(keys), Some(rate), None) => (keys, rate, kind.bytes_for(keys, rate)?),
            (Some(keys), None, Some(bytes)) => (keys, kind.rate_for(keys, bytes)?, bytes),
            (None, Some(rate), Some(bytes)) => (kind.keys_for(bytes, rate)?, rate, bytes),
            _ => bail!("give exactly two of --count, --rate and --memory"),
        };
        let bytes = bytes as u64;
        Ok(Row {
            kind: kind.to_string(),
            keys,
            rate,
            bytes,
            bits_per_key: 8.0 * ratio(bytes, keys),
        })
    }
}
