//! A table's layout, and the rules that say which of its lines are rows.
//!
//! A list of hex keys, one a line, is a table with one column.

use anyhow::{Result, bail};

use super::cells::{Cells, Separator};
use crate::format::{Encoding, hex_digits};

#[derive(Clone, Debug)]
pub(super) struct Table {
    pub separator: Separator,
    pub keys: Encoding,
    /// Columns count from 0 here, and from 1 in messages.
    pub key_column: usize,
    pub value_column: Option<usize>,
    /// The number of columns in the header or, without one, in most rows.
    pub width: usize,
    /// How many lines of banner, title and header stand above the rows.
    pub lines_above: usize,
    /// The header's line. Files joined with `cat` repeat it.
    pub header: Option<Vec<u8>>,
}

/// Whether the line starts as comments do. Inside a table it may yet be a row.
pub(super) fn has_comment_mark(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start(), [b'#' | b';', ..])
}

impl Table {
    /// How many columns a row must have.
    pub fn columns_needed(&self) -> usize {
        self.key_column.max(self.value_column.unwrap_or(0)) + 1
    }

    /// Whether these cells are just what a row of this table should be.
    pub fn fits(&self, cells: &Cells) -> bool {
        let Some(key) = cells.get(self.key_column).filter(|key| !key.is_empty()) else {
            return false;
        };
        cells.len() >= self.columns_needed()
            && match self.keys {
                Encoding::Hex => hex_digits(key).is_some(),
                Encoding::Text => (cells.filled_len()..=cells.len()).contains(&self.width),
            }
    }

    /// Whether a line below the header is a comment. `#1 hits.mp3,DIGEST` is not, and neither is
    /// `;DIGEST;3`, whose first cell is empty: to drop either would lose a key in silence.
    pub fn is_comment(&self, line: &[u8]) -> bool {
        match line.trim_ascii_start() {
            [b'#', b' ', ..] => true,
            [b';', ..] if self.separator == Separator::Byte(b';') && self.key_column > 0 => {
                Cells::of(line, self.separator).len() < self.width
            }
            [b'#' | b';', ..] => !self.fits(&Cells::of(line, self.separator)),
            _ => false,
        }
    }

    /// Refuses a row that lacks a column, or in which a stray separator may have shifted or cut a
    /// cell that is read as text. Hex cells need no such care, since they would fail to decode.
    pub fn check_width(&self, cells: &Cells, values: Encoding) -> Result<()> {
        let (found, width, separator) = (cells.len(), self.width, self.separator);
        if found < self.columns_needed() {
            bail!(
                "there is no column {} (columns are separated by {separator})",
                self.columns_needed()
            );
        }
        let text_key = self.keys == Encoding::Text;
        let text_value = self.value_column.is_some() && values == Encoding::Text;
        // Where blanks separate, remarks commonly follow the key, as in a hosts file.
        let strict_key = text_key && separator != Separator::Blanks;
        if (strict_key || text_value) && cells.filled_len() > width {
            bail!(
                "{found} columns, where the table has {width}; quote any cell that holds {separator}"
            );
        }
        if strict_key && found == 1 && width > 1 {
            bail!(
                "1 column, where the table has {width}; if this is a title or a remark, start it with \"# \""
            );
        }
        Ok(())
    }
}
