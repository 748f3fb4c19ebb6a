//! A table's layout, and the rules that say which of its lines are rows.

use anyhow::{Result, bail, ensure};

use super::cells::{Cells, Separator};
use crate::key_type::KeyType;

const TITLE: &str = "if this is a title or a remark, start it with \"# \"";
const NAMES: &str = "this line has several names; leave out --key-column, or say --separator";
const NAME_IT: &str = "say so with --separator, or say --separator tab if it has one column";

#[derive(Clone, Copy, Debug)]
pub(super) struct Table {
    pub separator: Separator,
    /// Whether neither the user nor a header gave the separator.
    pub is_guessed: bool,
    pub keys: KeyType,
    /// Columns count from 0 here, and from 1 in messages.
    pub key_column: usize,
    pub value_column: Option<usize>,
    /// The column that takes the rest of the line, if one does.
    pub last_column: Option<usize>,
    /// The number of columns in the header or, without one, in most rows.
    pub width: usize,
    /// The number of the header's line, or 0.
    pub header_line: usize,
}

/// Whether the line starts as comments do. Inside a table it may yet be a row.
pub(super) fn has_comment_mark(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start(), [b'#' | b';', ..])
}

impl Table {
    pub fn cells(&self, line: &[u8]) -> Cells {
        let mut cells = Cells::default();
        cells.split(line, self.separator, self.last_column);
        cells
    }

    /// How many columns a row must have.
    pub fn columns_needed(&self) -> usize {
        self.key_column.max(self.value_column.unwrap_or(0)) + 1
    }

    /// The key of a line, parsed, if it has one and all the columns that are read.
    pub fn key_of(&self, line: &[u8]) -> Option<Vec<u8>> {
        let (cells, mut key) = (self.cells(line), Vec::new());
        let cell = cells.get(self.key_column).filter(|_| cells.len() >= self.columns_needed())?;
        (!cell.is_empty() && self.keys.parse(cell, &mut key).is_ok()).then_some(key)
    }

    pub fn is_one_text_column(&self) -> bool {
        self.keys == KeyType::Text && self.width == 1
    }

    /// Whether a line has a key, and fills several columns.
    pub fn is_full_row(&self, line: &[u8]) -> bool {
        self.cells(line).filled_len() >= 2 && self.key_of(line).is_some()
    }

    /// Whether a line is a comment. `#1 hits.mp3,DIGEST` is not, and neither is `;DIGEST;3`, whose
    /// first cell is empty: to drop either would lose a key in silence.
    pub fn is_comment(&self, line: &[u8]) -> bool {
        let is_short = || self.cells(line).len() < self.width;
        match (line.trim_ascii_start(), self.separator) {
            ([b'#', b' ', ..], _) => true,
            ([b';', ..], Separator::Byte(b';')) if self.key_column > 0 => is_short(),
            ([b'#' | b';', ..], Separator::Blanks) if self.key_column > 0 => true,
            ([b'#' | b';', ..], _) if self.keys == KeyType::Text && is_short() => true,
            ([b'#' | b';', ..], _) => self.key_of(line).is_none(),
            _ => false,
        }
    }

    /// Refuses a row that lacks a column, or that can be read in two ways: a stray separator may
    /// have cut or shifted a cell of text. Other types need no such care, as they would not parse.
    pub fn check(&self, line: &[u8], cells: &Cells, values: KeyType) -> Result<()> {
        let Self { width, separator, key_column: column, .. } = *self;
        let (found, needed) = (cells.len(), self.columns_needed());
        let is_wide = found > width && cells.filled_len() > width;
        ensure!(found >= needed, "there is no column {needed} (the separator is {separator})");
        let uneven = |flag: &str, column: usize| {
            format!(
                "{found} columns, where the table has {width}; if the text runs to the end of the \
                 line, say --{flag}-column {}-, or else quote any cell that holds {separator}",
                column + 1
            )
        };
        // Records of several fields between colons never quote, and may end in optional ones.
        let is_record = separator == Separator::Byte(b':') && width > 2;
        if let Some(column) = self.value_column.filter(|_| values == KeyType::Text && !is_record) {
            ensure!(!is_wide, uneven("value", column));
        }
        let is_named = !self.is_guessed && self.header_line == 0;
        let is_quoted = line.ends_with(b"\"") && column + 1 == found && self.last_column.is_none();
        let is_name = |cell| self.keys == KeyType::Domain && self.keys.accepts(cell);
        let has_two_names = || self.is_guessed && cells.get(column + 1).is_some_and(is_name);
        let is_hosts_line = || cells.get(0).is_some_and(|cell| KeyType::Ip.accepts(cell));
        let may_be_whole = column == 0 && self.value_column.is_none();
        match separator {
            Separator::Blanks if has_two_names() => bail!(NAMES),
            Separator::Byte(b'\t') if has_two_names() && is_hosts_line() => bail!(NAMES),
            _ if self.keys != KeyType::Text => Ok(()),
            Separator::None => refuse_columns(line),
            Separator::Blanks if is_named => Ok(()),
            Separator::Blanks
                if self.is_guessed && (found != width || is_quoted || may_be_whole) =>
            {
                bail!(
                    "the key may have spaces or quotes in it; say --key-column {}- for the rest of \
                 the line, or --separator space for one word",
                    column + 1
                )
            }
            _ if is_wide && !(is_named && width == 1) => bail!(uneven("key", column)),
            _ if found == 1 && width > 1 => bail!("1 column, where the table has {width}; {TITLE}"),
            _ => Ok(()),
        }
    }
}

/// Refuses a line that has columns or a remark, among lines that have none.
fn refuse_columns(line: &[u8]) -> Result<()> {
    let has_remark = line.windows(2).any(|pair| pair == b" #");
    let mut separators = Separator::FIRM.into_iter().chain(has_remark.then_some(Separator::Blanks));
    let found = separators.find(|&it| it.find(line).is_some() && Cells::of(line, it).len() > 1);
    found.map_or(Ok(()), |it| bail!("this line may have {it} between columns; {NAME_IT}"))
}
