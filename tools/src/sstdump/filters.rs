//! `sstdump filter`: what each filter costs, and how well it does.

use std::io::Write;

use anyhow::Result;
use skipstone_filter::Filter;
use skipstone_sstable::{FilterBlock, RangeFilterBlock};

use super::tables::TableArgs;
use crate::output::{Output, Status};
use crate::progress::Progress;
use crate::report::{Columns, count, percent, plural, ratio, size};

/// Probing goes on for about this many false positives, which gives the rate to within about 3%.
const FALSE_POSITIVES_WANTED: f64 = 1000.0;
const PROBES: std::ops::RangeInclusive<f64> = 1e5..=1e7;

#[derive(Default, serde::Serialize)]
struct Report {
    kind: String,
    keys: u64,
    bytes: u64,
    bits_per_key: f64,
    /// A Bloom filter's share of set bits.
    fill: Option<f64>,
    /// A Ribbon filter's layers.
    layers: Option<usize>,
    /// A range filter has no rates of its own, since they depend on the ranges.
    expected_rate: Option<f64>,
    measured_rate: Option<f64>,
    probes: u64,
    /// How much more than log2(1 / rate) bits a key it takes. No filter can take less.
    over_bound: Option<f64>,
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
        let table = table.resident()?;
        let range =
            table.range_filter().map(|block| describe_range(block, table.properties().entries));
        let filters: Vec<_> = table.filters().iter().map(measure).chain(range).collect();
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
                &filter.expected_rate.map_or("-".into(), percent),
                &filter.measured_rate.map_or("-".into(), percent),
                &filter.over_bound.map_or("-".into(), percent),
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

fn describe_range(block: &RangeFilterBlock, keys: u64) -> Report {
    let bytes = block.size_bytes() as u64;
    Report {
        kind: "range".into(),
        keys,
        bytes,
        bits_per_key: ratio(8 * bytes, keys),
        ..Default::default()
    }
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
        expected_rate: Some(expected_rate),
        measured_rate: Some(ratio(maybes as u64, probes)),
        probes,
        over_bound: Some(if filter.keys() == 0 {
            0.0
        } else {
            bits_per_key / -expected_rate.log2() - 1.0
        }),
    }
}
