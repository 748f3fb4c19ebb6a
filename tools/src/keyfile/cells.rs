//! Splits one row into cells, without their padding and quotes.
//!
//! This is not left to a CSV library. Feeds put a space between the comma and the quote, where
//! `csv` would split the cell, and it takes an unclosed quote as far as the file's end in silence.

use std::fmt;
use std::str::FromStr;

use memchr::{memchr, memchr2};

use crate::strings::Strings;

/// What stands between the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    /// One character.
    Byte(u8),
    /// Any run of spaces and tabs.
    Blanks,
    /// The output of `sha1sum` and its kin: a digest, a space, a mode mark, and a file name.
    Checksum,
    /// Nothing: there is one column.
    None,
}

impl Separator {
    /// Those that are rare inside a cell, in order of preference, and those that are common there.
    pub const FIRM: [Self; 4] =
        [Self::Byte(b'\t'), Self::Byte(b','), Self::Byte(b';'), Self::Byte(b'|')];
    pub const LOOSE: [Self; 2] = [Self::Byte(b':'), Self::Blanks];

    pub fn find(self, text: &[u8]) -> Option<usize> {
        match self {
            Self::Byte(byte) => memchr(byte, text),
            Self::Blanks => memchr2(b' ', b'\t', text),
            Self::Checksum | Self::None => None,
        }
    }

    fn skip_padding(self, text: &[u8]) -> &[u8] {
        let is_padding = |byte: u8| matches!(byte, b' ' | b'\t') && self != Self::Byte(byte);
        &text[text.iter().take_while(|&&byte| is_padding(byte)).count()..]
    }
}

impl FromStr for Separator {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self::Byte(b'\t')),
            b"space" | b" " => Ok(Self::Blanks),
            &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(Self::Byte(byte)),
            _ => Err("give one ASCII character other than a quote, or `tab` or `space`"),
        }
    }
}

impl fmt::Display for Separator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte(b'\t') => f.write_str("tabs"),
            Self::Byte(byte) => write!(f, "'{}'", char::from(*byte)),
            Self::Blanks | Self::Checksum => f.write_str("spaces"),
            Self::None => f.write_str("nothing"),
        }
    }
}

/// The cells of one row. It is reused from row to row, so that splitting allocates nothing.
#[derive(Default)]
pub(super) struct Cells {
    cells: Strings,
    /// The quoted cell in hand, with its doubled quotes undone.
    unquoted: Vec<u8>,
}

/// How a cell that starts with a quote goes on.
enum Quoted<'a> {
    /// It is closed, and this follows.
    Closed(&'a [u8]),
    /// The row ends inside it, or it spans lines and is never properly closed.
    Open,
    /// Other text follows the closing quote, so the quotes were part of the text.
    Literal,
}

impl Cells {
    pub fn of(row: &[u8], separator: Separator) -> Self {
        let mut cells = Self::default();
        cells.split(row, separator, None);
        cells
    }

    /// Splits `row`, of which column `last` takes all that is left, as it stands. False if a quote
    /// is left open, so that the row needs the next line too.
    pub fn split(&mut self, row: &[u8], separator: Separator, last: Option<usize>) -> bool {
        self.cells.clear();
        if separator == Separator::Checksum {
            // A backslash before the digest says that the file name has escapes in it.
            let row = row.strip_prefix(b"\\").unwrap_or(row).trim_ascii();
            match row.split_at(memchr(b' ', row).unwrap_or(row.len())) {
                (digest, [b' ', b' ' | b'*', name @ ..]) => self.cells.extend([digest, name]),
                _ => self.cells.push(row),
            }
            return true;
        }
        let mut rest = row;
        loop {
            let is_blanks = separator == Separator::Blanks;
            if last == Some(self.len()) {
                self.cells.push(if is_blanks { rest.trim_ascii_start() } else { rest });
                return true;
            }
            rest = separator.skip_padding(rest);
            if is_blanks && rest.is_empty() {
                return true;
            }
            let quoted = match rest {
                // `HASH:password` files never quote, and their passwords may look quoted.
                [b'"', ..] if separator == Separator::Byte(b':') => Quoted::Literal,
                [b'"', inside @ ..] => self.unquote(inside, separator),
                _ => Quoted::Literal,
            };
            match quoted {
                Quoted::Closed(after) => {
                    self.cells.push(&self.unquoted);
                    rest = after;
                }
                // Outside CSV an open quote is mostly text, and reading on would swallow rows.
                Quoted::Open if matches!(separator, Separator::Byte(b',' | b';')) => return false,
                Quoted::Open | Quoted::Literal => {
                    let (cell, after) = rest.split_at(separator.find(rest).unwrap_or(rest.len()));
                    self.cells.push(cell.trim_ascii_end());
                    rest = after;
                }
            }
            let Some(after_separator) = rest.get(1..) else { return true };
            rest = after_separator;
        }
    }

    fn unquote<'a>(&mut self, mut rest: &'a [u8], separator: Separator) -> Quoted<'a> {
        self.unquoted.clear();
        loop {
            let Some(quote) = memchr(b'"', rest) else { return Quoted::Open };
            self.unquoted.extend_from_slice(&rest[..quote]);
            rest = &rest[quote + 1..];
            if let [b'"', after @ ..] = rest {
                self.unquoted.push(b'"');
                rest = after;
                continue;
            }
            let after =
                if separator == Separator::Blanks { rest } else { separator.skip_padding(rest) };
            return if after.is_empty() || separator.find(&after[..1]).is_some() {
                Quoted::Closed(after)
            } else if self.unquoted.contains(&b'\n') {
                Quoted::Open
            } else {
                Quoted::Literal
            };
        }
    }

    /// The number of cells up to the last that holds something.
    pub fn filled_len(&self) -> usize {
        (1..=self.len()).rfind(|&count| self.get(count - 1) != Some(b"")).unwrap_or(0)
    }
}

impl std::ops::Deref for Cells {
    type Target = Strings;

    fn deref(&self) -> &Strings {
        &self.cells
    }
}
