//! Finds a table's separator from its first lines.
//!
//! A header that names the wanted column settles it. Without one, the keys' type does: the
//! separator is the one under which they parse. Text has no such test, so only one may fit.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::args::{Column, KeyFileArgs};
use super::cells::{Cells, Separator};
use super::table::{Table, has_comment_mark};
use crate::escape::quoted;
use crate::key_type::{KeyType, hex};

/// How many rows are looked at.
pub(super) const SAMPLE_ROWS: usize = 200;

/// The first lines that are surely neither empty nor comments.
pub(super) fn sample<'a>(lines: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let is_row = |line: &&[u8]| match line.trim_ascii() {
        [b'#', ..] | [b';', b' ', ..] => false,
        line => !line.iter().all(|byte| b"\t,;| ".contains(byte)),
    };
    lines.iter().copied().filter(is_row).take(SAMPLE_ROWS).collect()
}

/// The commonest number. Of equals, the largest.
pub(super) fn most_common(numbers: impl Iterator<Item = usize>) -> Option<usize> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers.chunk_by(usize::eq).max_by_key(|run| run.len()).map(|run| run[0])
}

/// The first lines of a file, and what the user said about it.
pub(super) struct Detector<'a> {
    pub head: &'a [&'a [u8]],
    pub args: &'a KeyFileArgs,
    pub keys: KeyType,
}

impl Detector<'_> {
    pub fn table(&self) -> Result<Table> {
        let has_rows = !self.head.iter().all(|line| line.is_empty() || has_comment_mark(line));
        match self.args.separator {
            _ if has_rows && self.args.columns().any(|it| it.name().is_some()) => self.by_header(),
            Some(separator) => Ok(Table { is_guessed: false, ..self.unheaded(separator) }),
            _ if self.keys == KeyType::Text => self.by_shape(),
            _ => self.by_type(),
        }
    }

    fn count_fitting(&self, table: &Table) -> usize {
        sample(&self.head[table.header_line..]).iter().filter_map(|it| table.key_of(it)).count()
    }

    fn unheaded(&self, separator: Separator) -> Table {
        let mut table = Table {
            separator,
            is_guessed: true,
            keys: self.keys,
            key_column: self.args.key_column.as_ref().and_then(Column::index).unwrap_or(0),
            value_column: self.args.value_column.as_ref().and_then(Column::index),
            last_column: self.args.columns().filter_map(Column::rest_from).min(),
            width: 1,
            header_line: 0,
        };
        let rows = sample(self.head);
        table.width = most_common(rows.iter().map(|line| table.cells(line).len())).unwrap_or(1);
        table
    }

    /// A title or a banner may have the column's name in it too. So a header must have rows below
    /// it that fit, and one with a firm separator comes before the name among words.
    fn by_header(&self) -> Result<Table> {
        let all = [&Separator::FIRM[..], &[Separator::None], &Separator::LOOSE].concat();
        let mut headers = Vec::new();
        for separator in self.args.separator.map_or(all, |separator| vec![separator]) {
            let found = (0..self.head.len()).filter_map(|index| self.header_at(index, separator));
            let may_be_alone = self.args.separator.is_some() || separator == Separator::None;
            headers.extend(found.filter(|(table, _)| table.width > 1 || may_be_alone).take(8));
        }
        let best = headers.iter().min_by_key(|(it, cells)| {
            let is_prose = Separator::LOOSE.contains(&it.separator);
            let is_padded_title = cells.filled_len() < it.width.min(2);
            (self.count_fitting(it) == 0, is_prose, is_padded_title, it.header_line)
        });
        let mut names = self.args.columns().filter_map(Column::name);
        let Some((table, cells)) = best else {
            let width = |line: &[u8]| Separator::FIRM.map(|it| Cells::of(line, it).filled_len());
            let widest =
                self.head.iter().take(20).min_by_key(|line| Reverse(width(line).into_iter().max()));
            let (names, widest) =
                (Vec::from_iter(names).join("' and '"), widest.map(|it| quoted(it)));
            bail!(
                "no header names a column '{names}'; the table starts {}",
                widest.unwrap_or_default()
            );
        };
        match names.find(|&name| Column::Name(name.into()).find(cells).len() > 1) {
            Some(name) => bail!("several columns are named '{name}'; give the number"),
            None => Ok(*table),
        }
    }

    /// The table whose header is this line, if it names the wanted columns.
    fn header_at(&self, index: usize, separator: Separator) -> Option<(Table, Cells)> {
        let line = self.head[index];
        let marks = line.iter().take_while(|byte| b"#%".contains(byte)).count();
        let cells = Cells::of(&line[marks..], separator);
        let find = |column: &Column| column.find(&cells).first().copied();
        // `hashdeep` marks its header so, and ends each row with a file name that it never quotes.
        let file_names = line.starts_with(b"%%%% ").then(|| cells.len().saturating_sub(1));
        let table = Table {
            separator,
            is_guessed: false,
            keys: self.keys,
            key_column: self.args.key_column.as_ref().map_or(Some(0), find)?,
            value_column: self
                .args
                .value_column
                .as_ref()
                .map_or(Some(None), |it| find(it).map(Some))?,
            last_column: self.args.columns().filter_map(Column::rest_from).chain(file_names).min(),
            width: cells.len(),
            header_line: index + 1,
        };
        Some((table, cells))
    }

    fn by_type(&self) -> Result<Table> {
        let all = Separator::FIRM.into_iter().chain([Separator::Checksum]).chain(Separator::LOOSE);
        // If nothing fits, the separator that gives enough columns makes for the clearest error.
        let score = |it: &Table| (self.count_fitting(it), it.width >= it.columns_needed().max(2));
        let best = all.map(|it| self.unheaded(it)).min_by_key(|table| Reverse(score(table)));
        let table = best.expect("there are separators");
        // `AA:BB:CC` and `AAAA BBBB` split into columns of good hex, but each is one key.
        let first = sample(self.head).first().map(|line| table.cells(line)).unwrap_or_default();
        let group = |column| first.get(column).and_then(hex::digits).map(<[u8]>::len);
        let is_grouped = matches!(group(0), Some(1..=4)) && group(0) == group(1);
        if self.keys == KeyType::Hex && is_grouped && Separator::LOOSE.contains(&table.separator) {
            let mark = table.separator;
            bail!("a key seems to have {mark} between its digits; join them, or say --separator");
        }
        Ok(table)
    }

    /// Tabs come before the other firm separators, and those before the loose ones.
    fn by_shape(&self) -> Result<Table> {
        let rows = sample(self.head);
        let has = |text: &[u8]| rows.iter().any(|it| memchr::memmem::find(it, text).is_some());
        let colons_are_text = has(b"://") || has(b"::");
        let loose = &Separator::LOOSE[usize::from(colons_are_text)..];
        for class in [&Separator::FIRM[..1], &Separator::FIRM[1..], loose] {
            let tables = class.iter().map(|&separator| self.unheaded(separator));
            match Vec::from_iter(tables.filter(|it| it.width >= it.columns_needed().max(2)))[..] {
                [] => {}
                [table] => return Ok(table),
                [Table { separator: one, .. }, Table { separator: other, .. }, ..] => bail!(
                    "the columns may be separated by {one} or by {other}; say which with --separator"
                ),
            }
        }
        Ok(self.unheaded(Separator::None))
    }
}
