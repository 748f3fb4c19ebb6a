//! Finds a table's separator and header from its first lines.
//!
//! Each separator is tried, and the one under which most lines fit wins. Where two readings are
//! equally good, or a line that is passed over might have been a row, the user is told.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::args::{Column, KeyFileArgs};
use super::cells::{Cells, Separator};
use super::table::{Table, has_comment_mark};
use crate::escape::quoted;
use crate::format::{Encoding, digest_name, hex_digits, is_text};

/// How many rows are looked at.
pub(super) const SAMPLE_ROWS: usize = 200;

/// In order of preference. The last two are common inside text, so they count for less.
const SEPARATORS: [Separator; 7] = [
    Separator::Byte(b'\t'),
    Separator::Byte(b','),
    Separator::Byte(b';'),
    Separator::Byte(b'|'),
    Separator::Checksum,
    Separator::Byte(b':'),
    Separator::Blanks,
];

/// Whether the separator is one of those that are common inside text.
fn is_loose(separator: Separator) -> bool {
    SEPARATORS[5..].contains(&separator)
}

/// The first lines of a file, and what the user said about it.
pub(super) struct Detector<'a> {
    pub head: &'a [&'a [u8]],
    pub args: &'a KeyFileArgs,
    pub keys: Encoding,
    /// What the user should know about the layout that was chosen.
    pub notes: Vec<String>,
}

impl Detector<'_> {
    pub fn table(&mut self) -> Result<Table> {
        let name = [&self.args.key_column, &self.args.value_column]
            .into_iter()
            .flatten()
            .find_map(Column::name);
        match name {
            Some(name) => self.table_with_header(name),
            None => self.table_by_numbers(),
        }
    }

    /// The first rows of `table`, with each one's index in the head.
    fn rows<'t>(&'t self, table: &'t Table) -> impl Iterator<Item = (usize, Cells)> + 't {
        let lines = self.head.iter().enumerate().skip(table.lines_above);
        lines
            .filter(|(_, line)| !table.is_comment(line))
            .map(|(index, line)| (index, Cells::of(line, table.separator)))
            .filter(|(_, cells)| cells.filled_len() > 0)
            .take(SAMPLE_ROWS)
    }

    fn has_rows(&self, table: &Table) -> bool {
        self.rows(table).next().is_some()
    }

    fn count_fitting(&self, table: &Table) -> usize {
        self.rows(table).filter(|(_, cells)| table.fits(cells)).count()
    }

    /// The commonest length in bytes of the digests in the key column, if at least half its cells
    /// are digests of any kind.
    pub fn digest_length(&self, table: &Table) -> Option<usize> {
        let rows: Vec<_> = self.rows(table).map(|(_, cells)| cells).collect();
        let keys = rows.iter().filter_map(|cells| hex_digits(cells.get(table.key_column)?));
        if keys.clone().all(|digits| const_hex::decode(digits).is_ok_and(|key| is_text(&key))) {
            return None;
        }
        let lengths =
            keys.map(|digits| digits.len() / 2).filter(|&length| digest_name(length).is_some());
        let are_most = 2 * lengths.clone().count() >= rows.len();
        most_common(lengths).filter(|_| are_most).map(|(length, _)| length)
    }

    fn separators(&self) -> Vec<Separator> {
        self.args.separator.map_or(SEPARATORS.to_vec(), |separator| vec![separator])
    }

    fn table_with_header(&mut self, name: &str) -> Result<Table> {
        let mut found = Vec::new();
        for separator in self.separators().into_iter().filter(|&each| each != Separator::Checksum) {
            found.extend(self.headers(separator).filter(|table| table.width > 1));
        }
        // A banner or title may mention the column's name too; the rows tell which is the header.
        let is_believable = |table: &Table| {
            let is_prose = table.separator == Separator::Blanks
                || has_comment_mark(self.head[table.lines_above - 1]);
            !is_prose || !self.has_rows(table) || self.count_fitting(table) > 0
        };
        let best = found
            .into_iter()
            .filter(is_believable)
            .min_by_key(|table| Reverse(self.count_fitting(table)));
        let Some(table) = self.or_one_column(best) else {
            if self.head.iter().all(|line| has_comment_mark(line) || line.trim_ascii().is_empty()) {
                return Ok(self.unheaded(Separator::None));
            }
            bail!("{}", self.missing_header(name));
        };
        let header = header_cells(self.head[table.lines_above - 1], table.separator);
        for column in [&self.args.key_column, &self.args.value_column].into_iter().flatten() {
            if let [first, second, ..] = column.find(&header)[..] {
                bail!(
                    "columns {} and {} are both named {column}; give the number",
                    first + 1,
                    second + 1
                );
            }
        }
        self.check_lines_above_header(&table)?;
        Ok(table)
    }

    /// Chooses between the best table of several columns and a header that is the name alone. In a
    /// list of passwords under `password`, the line `password 123` is a row.
    fn or_one_column(&mut self, wide: Option<Table>) -> Option<Table> {
        let narrow = self.headers(Separator::None).next();
        match (narrow, wide) {
            (Some(narrow), Some(wide))
                if self.args.separator.is_none()
                    && narrow.lines_above < wide.lines_above
                    && self.count_fitting(&narrow) > 0 =>
            {
                let (chosen, other) =
                    if is_loose(wide.separator) { (narrow, wide) } else { (wide, narrow) };
                self.notes.push(format!(
                    "took line {} for the header, although line {} also names the column; see --separator",
                    chosen.lines_above, other.lines_above
                ));
                Some(chosen)
            }
            (narrow, wide) => wide.or(narrow),
        }
    }

    /// A table for each of the first lines that names the wanted columns.
    fn headers(&self, separator: Separator) -> impl Iterator<Item = Table> {
        let candidates = self.head.iter().enumerate().filter_map(move |(index, line)| {
            let cells = header_cells(line, separator);
            let find = |column: &Column| column.find(&cells).first().copied();
            Some(Table {
                separator,
                keys: self.keys,
                key_column: self.args.key_column.as_ref().map_or(Some(0), find)?,
                value_column: self
                    .args
                    .value_column
                    .as_ref()
                    .map_or(Some(None), |column| find(column).map(Some))?,
                width: cells.len(),
                lines_above: index + 1,
                header: Some(line.to_vec()),
            })
        });
        candidates.take(8)
    }

    fn check_lines_above_header(&mut self, table: &Table) -> Result<()> {
        let whole = Table { lines_above: 0, ..table.clone() };
        let above = self.rows(&whole).take_while(|(index, _)| index + 1 < table.lines_above);
        let row = above
            .filter(|(index, cells)| {
                !has_comment_mark(self.head[*index]) && cells.filled_len() >= table.width
            })
            .find(|(_, cells)| table.fits(cells));
        match row.map(|(index, _)| index + 1) {
            Some(line) if self.keys == Encoding::Hex => {
                bail!(
                    "line {line}: a row stands above the header, which is on line {}",
                    table.lines_above
                )
            }
            Some(line) => {
                self.notes.push(format!("line {line} is above the header, and was not read"))
            }
            None => {}
        }
        Ok(())
    }

    fn missing_header(&self, name: &str) -> String {
        let wanted = match (&self.args.key_column, &self.args.value_column) {
            (Some(key @ Column::Name(_)), Some(value @ Column::Name(_))) => {
                format!("columns {key} and {value}")
            }
            _ => format!("a column {}", quoted(name.as_bytes())),
        };
        let width = |line: &[u8]| {
            SEPARATORS[..4].iter().map(|&each| Cells::of(line, each).filled_len()).max()
        };
        let widest = self.head.iter().take(20).min_by_key(|line| Reverse(width(line)));
        format!(
            "no header names {wanted}; the table starts {}",
            quoted(widest.unwrap_or(&&b""[..]))
        )
    }

    fn table_by_numbers(&mut self) -> Result<Table> {
        let mut table = match (self.args.separator, self.keys) {
            (Some(separator), _) => self.unheaded(separator),
            _ if !self.args.has_columns() => self.unheaded(Separator::None),
            (None, Encoding::Hex) => self.best_for_hex()?,
            (None, Encoding::Text) => self.best_for_text()?,
        };
        match self.keys {
            Encoding::Hex => self.skip_titles(&mut table),
            Encoding::Text => self.note_doubtful_top(&table),
        }
        Ok(table)
    }

    fn unheaded(&self, separator: Separator) -> Table {
        let may_be_row = |line: &&&[u8]| match line.trim_ascii() {
            [] | [b'#', ..] => false,
            [b';', ..] => separator == Separator::Byte(b';') && !line.starts_with(b"; "),
            _ => true,
        };
        let plain = self.head.iter().filter(may_be_row);
        let widths = plain.take(SAMPLE_ROWS).map(|line| Cells::of(line, separator).len());
        let is_banner =
            |line: &&&[u8]| line.trim_ascii().is_empty() || line.trim_ascii().starts_with(b"#");
        Table {
            separator,
            keys: self.keys,
            key_column: self.args.key_column.as_ref().and_then(Column::index).unwrap_or(0),
            value_column: self.args.value_column.as_ref().and_then(Column::index),
            width: most_common(widths).map_or(1, |(width, _)| width),
            // A hex key shows by itself whether a marked line is a row.
            lines_above: if self.keys == Encoding::Hex {
                0
            } else {
                self.head.iter().take_while(is_banner).count()
            },
            header: None,
        }
    }

    fn best_for_hex(&self) -> Result<Table> {
        let tables = SEPARATORS.map(|separator| self.unheaded(separator));
        // If nothing fits, the separator that gives enough columns makes for the clearest error.
        let score = |table: &Table| {
            (self.count_fitting(table), table.width >= table.columns_needed().max(2))
        };
        let best = tables.into_iter().min_by_key(|table| Reverse(score(table)));
        let table = best.expect("there are separators");
        if is_loose(table.separator) {
            self.refuse_grouped_digits(&table)?;
        }
        Ok(table)
    }

    /// `AA:BB:CC` and `AAAA BBBB` split into columns of good hex, but each is one key.
    fn refuse_grouped_digits(&self, table: &Table) -> Result<()> {
        let is_grouped = |cells: &Cells| {
            let digits = cells.get(table.key_column).map_or(0, <[u8]>::len);
            // The last group runs on into the next column, as in `CC,name`.
            let words = cells
                .iter()
                .filter_map(|cell| cell.split(|byte| !byte.is_ascii_alphanumeric()).next());
            let groups = words.filter(|word| word.len() == digits && hex_digits(word).is_some());
            digits <= 4 && groups.count() > 1
        };
        let grouped: Vec<_> =
            self.rows(table).filter(|(_, cells)| table.fits(cells) && is_grouped(cells)).collect();
        if 2 * grouped.len() > self.count_fitting(table) {
            let (index, separator) = (grouped[0].0, table.separator);
            bail!(
                "line {}: {} seems to have {separator} between the digits of one key; \
                 write the digits together, or say --separator if these are columns",
                index + 1,
                quoted(self.head[index])
            );
        }
        Ok(())
    }

    fn best_for_text(&mut self) -> Result<Table> {
        let has = |text: &[u8]| {
            self.head.iter().any(|line| !has_comment_mark(line) && contains(line, text))
        };
        let colons_are_text = has(b"://") || has(b"::");
        let loose = if colons_are_text { &SEPARATORS[6..] } else { &SEPARATORS[5..] };
        for class in [&SEPARATORS[..1], &SEPARATORS[1..4], loose] {
            let tables = class
                .iter()
                .map(|&separator| self.unheaded(separator))
                .filter(|table| table.width > 1);
            let mut ranked: Vec<_> =
                tables.map(|table| (self.count_fitting(&table), table)).collect();
            ranked.sort_by_key(|(fitting, _)| Reverse(*fitting));
            match &ranked[..] {
                [] => {}
                [(best, a), (second, b), ..] if best == second && *best > 0 => {
                    bail!(
                        "the columns may be separated by {} or by {}; say which with --separator",
                        a.separator,
                        b.separator
                    )
                }
                [(_, table), ..] => {
                    if class == loose && table.columns_needed() == 1 {
                        self.notes.push(format!(
                            "took the columns to be separated by {}",
                            table.separator
                        ));
                    }
                    return Ok(table.clone());
                }
            }
        }
        Ok(self.unheaded(Separator::None))
    }

    /// Passes over a title or header above digests. A line that might be a damaged digest stays,
    /// to be reported.
    fn skip_titles(&mut self, table: &mut Table) {
        let Some((first_row, _)) = self.rows(table).find(|(_, cells)| table.fits(cells)) else {
            return;
        };
        let below = Table { lines_above: first_row, ..table.clone() };
        let Some(length) = self.digest_length(&below) else { return };
        let is_title = |(index, cells): &(usize, Cells)| {
            let mut runs = self.head[*index].split(|byte| !byte.is_ascii_hexdigit());
            runs.all(|run| run.len() < 12)
                && cells.get(table.key_column).is_none_or(|key| key.len() != 2 * length)
        };
        let above: Vec<_> = self.rows(table).take_while(|(index, _)| *index < first_row).collect();
        if let Some((last, _)) = above.last().filter(|_| above.iter().all(is_title)) {
            let header = self.head[*last];
            self.notes.push(format!(
                "the keys start on line {}, below {}",
                first_row + 1,
                quoted(header)
            ));
            *table = Table { header: Some(header.to_vec()), ..below };
        }
    }

    /// Text keys give no proof of where the rows start, so say when the top looks doubtful.
    fn note_doubtful_top(&mut self, table: &Table) {
        if let Some(index) = (0..table.lines_above).find(|&index| {
            has_comment_mark(self.head[index])
                && table.width > 1
                && !table.is_comment(self.head[index])
        }) {
            self.notes
                .push(format!("line {} starts with #, and was taken for a comment", index + 1));
        }
        let rows: Vec<_> = self.rows(table).collect();
        let [(index, first), rest @ ..] = &rows[..] else { return };
        let has_digit = |cell: &[u8]| cell.iter().any(u8::is_ascii_digit);
        let is_numeric =
            |column| rest.iter().all(|(_, cells)| cells.get(column).is_some_and(has_digit));
        if !rest.is_empty() && !first.iter().any(has_digit) && (0..table.width).any(is_numeric) {
            let name = quoted(first.get(table.key_column).unwrap_or_default());
            let line = index + 1;
            self.notes.push(format!(
                "line {line} was read as a row; if it is a header, say --key-column {name}"
            ));
        }
    }
}

/// A header may be commented out, and its first cell may also be a lone `#`, for a row number.
fn header_cells(line: &[u8], separator: Separator) -> Cells {
    let marks = line.iter().take_while(|&&byte| byte == b'#').count();
    Cells::of(&line[marks..], separator)
}

/// The commonest number and how often it occurs. Of equals, the largest.
pub(super) fn most_common(numbers: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    for number in numbers {
        *counts.entry(number).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count)
}

fn contains(line: &[u8], text: &[u8]) -> bool {
    memchr::memmem::find(line, text).is_some()
}
