//! Turns results into Markdown tables and a chart, and keeps them in a directory.

pub mod chart;
pub mod table;
mod targets;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::results::CaseResult;

/// The name of the file that holds every round's figures.
pub const JSON_FILE: &str = "results.json";

/// Reads the results saved in `dir`.
pub fn load(dir: &Path) -> Result<Vec<CaseResult>> {
    let path = dir.join(JSON_FILE);
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Writes the JSON, the tables and, if the main case is among the results, the chart.
pub fn save(dir: &Path, results: &[CaseResult]) -> Result<()> {
    let write = |name: &str, text: String| {
        let path = dir.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    write(JSON_FILE, serde_json::to_string(results)? + "\n")?;
    write("results.md", table::document(results))?;
    match results.iter().find(|result| result.name == "main") {
        Some(main) => write("chart.svg", chart::draw(main)),
        None => Ok(()),
    }
}

/// `value` to three significant digits, or all its whole digits if it has more.
fn three_digits(value: f64) -> String {
    let decimals = if value > 0.0 { 2 - (value * 1.0005).log10().floor() as i32 } else { 0 };
    format!("{value:.*}", decimals.max(0) as usize)
}

/// `value` in the largest of `units` that it fills, where each is a thousand of the one before.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    three_digits(value) + units[unit]
}

/// A count such as `5M` or `100k`.
fn count(value: u64) -> String {
    match value {
        1_000_000.. => format!("{}M", value as f64 / 1e6),
        _ => format!("{}k", value as f64 / 1e3),
    }
}
