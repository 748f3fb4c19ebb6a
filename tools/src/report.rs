//! Numbers, bars and aligned columns, for reports that people read.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use skipstone::{Explanation, Keyspace};

use crate::escape::harmless;
use crate::format::Encoding;

/// `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 key`, `2 keys`.
pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `1.50 MiB`.
pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// A share as a percentage, with at least two significant digits however small it is.
pub fn percent(share: f64) -> String {
    let percent = 100.0 * share;
    let decimals = match percent.abs() {
        0.0 => 0,
        10.0.. => 1,
        size => (1.0 - size.log10().floor()).clamp(2.0, 10.0) as usize,
    };
    format!("{percent:.decimals$}%")
}

/// Milliseconds since the Unix epoch, as a time in UTC.
pub fn time(milliseconds: u64) -> String {
    const YEAR_10000_MS: u64 = 253_402_300_800_000;
    if milliseconds >= YEAR_10000_MS {
        return "after the year 9999".to_owned();
    }
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(milliseconds)).to_string()
}

/// `part / whole`, and 0 where there is no whole.
pub fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// A bar of up to 24 characters. Anything above nothing shows.
pub fn bar(share: f64) -> String {
    "█".repeat((24.0 * share.clamp(0.0, 1.0)).ceil() as usize)
}

/// Sets those of `figures` that a JSON object has to null, which says that they are not known.
pub(crate) fn blank(object: &mut serde_json::Value, figures: &[&str]) {
    for figure in figures {
        object.get_mut(figure).map(serde_json::Value::take);
    }
}

/// The last line of a verification. The figures are those of the tables that are whole.
pub(crate) fn verdict(damaged_files: usize, tables: u64, entries: u64, bytes: u64) -> String {
    let whole = format!("{}, {}, {}", plural(tables, "table"), plural(entries, "key"), size(bytes));
    match damaged_files {
        0 => format!("ok: {whole}"),
        _ => format!("damaged: {}; whole: {whole}", plural(damaged_files as u64, "file")),
    }
}

/// One lookup told table by table, with the key as the user writes it.
pub(crate) fn explain(
    keyspace: &Keyspace,
    key: &[u8],
    encoding: Encoding,
) -> skipstone::Result<Explanation> {
    let mut explanation = keyspace.explain(key)?;
    explanation.key = encoding.show(key);
    Ok(explanation)
}

/// Rows under headings, each column as wide as its widest cell.
pub struct Columns {
    right_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Columns {
    /// A heading that starts with `>` makes its column right-aligned. If all are empty, none prints.
    pub fn new(headings: &[&str]) -> Self {
        let names: Vec<_> =
            headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
        Self {
            right_aligned: headings.iter().map(|heading| heading.starts_with('>')).collect(),
            rows: if names.iter().all(String::is_empty) { Vec::new() } else { vec![names] },
        }
    }

    /// Adds a row. Its cells may hold users' text.
    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        self.rows.push(cells.iter().map(|cell| harmless(cell.to_string().as_bytes())).collect());
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max()
        };
        let widths: Vec<_> =
            (0..self.right_aligned.len()).map(|column| width(column).unwrap_or(0)).collect();
        for row in &self.rows {
            let cells =
                row.iter().zip(&widths).zip(&self.right_aligned).map(|((cell, &width), &right)| {
                    // A width in a format string may not pass 65,535, and a key in hex can.
                    let padding = " ".repeat(width - cell.chars().count());
                    if right { format!("{padding}{cell}") } else { format!("{cell}{padding}") }
                });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_may_have_any_width() {
        let (mut columns, wide) = (Columns::new(&[">a", "b"]), "x".repeat(70_000));
        columns.row(&[&wide, &"y"]);
        assert_eq!(columns.to_string(), format!("{}a  b\n{wide}  y\n", " ".repeat(69_999)));
    }

    #[test]
    fn small_percentages_keep_their_digits() {
        assert_eq!(
            [0.0, 0.5, 0.0097, 0.000_012_3].map(percent),
            ["0%", "50.0%", "0.97%", "0.0012%"]
        );
    }
}
