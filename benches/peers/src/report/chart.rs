//! The README's chart: a small panel of throughput bars for each of the main rows.
//!
//! The background is transparent and every colour is a middle tone, so that one file reads on both
//! light and dark pages. Bars start at zero, and each panel has its own scale.

use super::{count, scaled};
use crate::plan::{Contender, Peer, Row, State};
use crate::results::{CaseResult, Measure, Metric};

const TEXT: &str = "#737d8a";
const ACCENT: &str = "#1a8f85";

const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 290;
const PANEL_HEIGHT: usize = 146;
const HEADER_HEIGHT: usize = 62;
const NAME_WIDTH: usize = 78;
const BAR_WIDTH: f64 = 140.0;
const BAR_PITCH: usize = 20;

const PANELS: [(Row, &str, &str); 9] = [
    (Row::GetAbsent, "Get, absent key", "keys"),
    (Row::GetPresent, "Get, present key", "keys"),
    (Row::Seek, "Seek and read 100", "seeks"),
    (Row::MultiGetAbsent, "Get 64 absent keys", "keys"),
    (Row::MultiGetPresent, "Get 64 present keys", "keys"),
    (Row::Scan, "Full scan", "entries"),
    (Row::LoadBatches, "Load in batches", "entries"),
    (Row::LoadSingles, "Load in single writes", "entries"),
    (Row::YcsbA, "YCSB A", "operations"),
];

/// Each engine's operations a second in `row`, as loaded and in its best configuration.
fn rates(case: &CaseResult, row: Row) -> Vec<(&'static str, f64)> {
    let engines = [
        ("Skipstone", &[Contender::Skipstone][..]),
        ("RocksDB", Peer::Rocksdb.contenders()),
        ("fjall", &[Contender::Fjall]),
        ("LMDB", &[Contender::Lmdb]),
        ("redb", &[Contender::Redb]),
    ];
    let state = row.is_read().then_some(State::Loaded);
    let measure = Measure { row, state, metric: Metric::Time };
    let rate = |(name, contenders)| Some((name, 1e9 / case.best(measure, contenders)?));
    engines.into_iter().filter_map(rate).collect()
}

fn panel(title: &str, unit: &str, rates: &[(&str, f64)]) -> String {
    let highest = rates.iter().map(|rate| rate.1).fold(0.0, f64::max);
    let mut svg = format!(
        "<text y=\"12\"><tspan font-size=\"14\" font-weight=\"700\">{title}</tspan>\
         <tspan dx=\"6\">{unit}/s</tspan></text>\n"
    );
    for (index, &(name, rate)) in rates.iter().enumerate() {
        let (text, bar) = match name {
            "Skipstone" => (format!(r#" fill="{ACCENT}" font-weight="700""#), ""),
            _ => (String::new(), r#" fill-opacity="0.55""#),
        };
        let (top, width) = (24 + index * BAR_PITCH, (BAR_WIDTH * rate / highest).max(1.0));
        svg += &format!(
            "<g{text}><text y=\"{baseline}\">{name}</text>\
             <rect x=\"{NAME_WIDTH}\" y=\"{top}\" width=\"{width:.1}\" height=\"14\" rx=\"2\"{bar}/>\
             <text x=\"{end:.1}\" y=\"{baseline}\">{value}</text></g>\n",
            baseline = top + 11,
            end = NAME_WIDTH as f64 + width + 6.0,
            value = scaled(rate, &["", "k", "M", "G"]),
        );
    }
    svg
}

/// The chart of the main case, as SVG. Rows that were not run are left out.
pub fn draw(case: &CaseResult) -> String {
    let measured = PANELS.iter().filter_map(|&(row, title, unit)| {
        let rates = rates(case, row);
        (!rates.is_empty()).then(|| panel(title, unit, &rates))
    });
    let place = |(index, panel)| {
        let (x, y) =
            (index % COLUMNS * PANEL_WIDTH, HEADER_HEIGHT + index / COLUMNS * PANEL_HEIGHT);
        format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n")
    };
    let panels: Vec<String> = measured.enumerate().map(place).collect();
    let width = COLUMNS * PANEL_WIDTH;
    let height = HEADER_HEIGHT + panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT - 12;
    let title = format!("Throughput on {} entries of {}", count(case.setup.entries), case.title);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif" font-size="12.5" fill="{TEXT}">
<title>{title}</title>
<text y="18" font-size="17" font-weight="700">{title}</text>
<text y="39">Longer is better. One thread, warm, as loaded, each peer in its best configuration. {machine}.</text>
{panels}</svg>
"#,
        title = escape(&title),
        machine = escape(&case.machine),
        panels = panels.concat(),
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
