//! `sstdump filter`: what each filter costs, and how well it does.

use std::io::Write;

use anyhow::Result;
use skipstone_filter::Filter;
use skipstone_sstable::FilterBlock;

use super::tables::TableArgs;
use crate::output::{Output, Status};
use crate::progress::Progress;
use crate::report::{Columns, count, percent, plural, ratio, size};

/// Probing goes on for about this many false positives, which gives the rate to within about 3%.
const FALSE_POSITIVES_WANTED: f64 = 1000.0;
const PROBES: std::ops::RangeInclusive<f64> = 1e5..=1e7;

#[derive(serde::Serialize)]
struct Report {
    kind: String,
    keys: u64,
    bytes: u64,
    bits_per_key: f64,
    /// A Bloom filter's share of set bits.
    fill: Option<f64>,
    /// A Ribbon filter's layers.
    layers: Option<usize>,
    expected_rate: f64,
    measured_rate: f64,
    probes: u64,
    /// How much more than log2(1 / rate) bits a key it takes. No filter can take less.
    over_bound: f64,
}

/// `bloom`, or `bloom of prefixes (...)`.
pub(super) fn name(block: &FilterBlock) -> String {
    let kind = block.kind().to_string().to_lowercase();
    block.prefix_rule().map_or(kind.clone(), |rule| format!("{kind} of prefixes ({rule})"))
}

pub(super) fn run(args: &TableArgs, out: &mut Output) -> Result<Status> {
    let mut tables = args.open()?;
    let headings = [
        "table",
        "kind",
        ">keys",
        ">size",
        ">bits/key",
        "state",
        ">expected",
        ">measured",
        ">over bound",
    ];
    let mut rows = Columns::new(&headings);
    let progress = Progress::spinner("probing");
    let reports = tables.each(|source, table| {
        let filters: Vec<_> = table.resident()?.filters().iter().map(measure).collect();
        if filters.is_empty() {
            rows.row(&[&source.name, &"none", &count(table.properties().entries)]);
        }
        for filter in &filters {
            let fill = filter.fill.map(|fill| format!("{} full", percent(fill)));
            let layers = filter.layers.map(|layers| plural(layers as u64, "layer"));
            rows.row(&[
                &source.name,
                &filter.kind,
                &count(filter.keys),
                &size(filter.bytes),
                &format_args!("{:.2}", filter.bits_per_key),
                &fill.or(layers).unwrap_or_default(),
                &percent(filter.expected_rate),
                &percent(filter.measured_rate),
                &percent(filter.over_bound),
            ]);
        }
        Ok(source.json(serde_json::json!({"filters": filters})))
    })?;
    drop(progress);
    if args.json.wanted {
        return tables.finish_json(reports, out);
    }
    write!(out, "{rows}")?;
    Ok(tables.status())
}

fn measure(block: &FilterBlock) -> Report {
    let filter = block.filter().expect("the table is resident");
    let expected_rate = filter.expected_rate();
    let probes =
        (FALSE_POSITIVES_WANTED / expected_rate).clamp(*PROBES.start(), *PROBES.end()) as u64;
    // A random 64-bit hash stands for an absent key: the chance that it is a stored key's is nil.
    let mut random = fastrand::Rng::with_seed(filter.keys());
    let maybes = (0..probes).filter(|_| filter.contains_hash(random.u64(..))).count();
    let bits_per_key = ratio(8 * filter.size_bytes() as u64, filter.keys());
    Report {
        kind: name(block),
        keys: filter.keys(),
        bytes: filter.size_bytes() as u64,
        bits_per_key,
        fill: if let Filter::Bloom(bloom) = filter { Some(bloom.fill()) } else { None },
        layers: if let Filter::Ribbon(ribbon) = filter { Some(ribbon.layers()) } else { None },
        expected_rate,
        measured_rate: ratio(maybes as u64, probes),
        probes,
        over_bound: if filter.keys() == 0 {
            0.0
        } else {
            bits_per_key / -expected_rate.log2() - 1.0
        },
    }
}
