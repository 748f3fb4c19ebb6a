//! Splits one row into cells, without their padding and quotes.
//!
//! This is not left to a CSV library because key files are seldom strict CSV: feeds put a space
//! between the comma and the quote, and `sha1sum` output has no quoting at all.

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
    /// Only in CSV does an open quote go on to the next line. Elsewhere it is far more often part
    /// of the text, and reading on would swallow rows.
    fn quotes_span_lines(self) -> bool {
        matches!(self, Self::Byte(b',' | b';'))
    }

    /// `HASH:password` files never quote, and their passwords may look quoted.
    fn has_quotes(self) -> bool {
        self != Self::Byte(b':')
    }

    fn find(self, text: &[u8]) -> Option<usize> {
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
        cells.split(row, separator);
        cells
    }

    /// Splits `row`. False if a quote is left open, so that the row needs the next line too.
    pub fn split(&mut self, row: &[u8], separator: Separator) -> bool {
        self.cells.clear();
        if separator == Separator::Checksum {
            self.split_checksum(row);
            return true;
        }
        let mut rest = if separator == Separator::Blanks { row.trim_ascii() } else { row };
        loop {
            rest = separator.skip_padding(rest);
            let quoted = match rest {
                [b'"', inside @ ..] if separator.has_quotes() => self.unquote(inside, separator),
                _ => Quoted::Literal,
            };
            match quoted {
                Quoted::Closed(after) => {
                    self.cells.push(&self.unquoted);
                    rest = after;
                }
                Quoted::Open if separator.quotes_span_lines() => return false,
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

    fn split_checksum(&mut self, row: &[u8]) {
        // A backslash before the digest says that the file name has escapes in it.
        let row = row.trim_ascii();
        let row = row.strip_prefix(b"\\").unwrap_or(row);
        match row.split_at(memchr(b' ', row).unwrap_or(row.len())) {
            (digest, [b' ', b' ' | b'*', name @ ..]) => {
                self.cells.push(digest);
                self.cells.push(name);
            }
            _ => self.cells.push(row),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_split_into_cells() {
        let cases: &[(&str, Separator, &[&str])] = &[
            (r#"a, "b, ""c""" ,d ,"#, Separator::Byte(b','), &["a", r#"b, "c""#, "d", ""]),
            (r#""Weird" Al,2"#, Separator::Byte(b','), &[r#""Weird" Al"#, "2"]),
            ("\t\"open\t b", Separator::Byte(b'\t'), &["", "\"open", "b"]),
            (r#"a:"b""#, Separator::Byte(b':'), &["a", r#""b""#]),
            (" a \t \"b c\"  d ", Separator::Blanks, &["a", "b c", "d"]),
            ("\\00ff *my  file", Separator::Checksum, &["00ff", "my  file"]),
            (r#" "a,b" "#, Separator::None, &["a,b"]),
        ];
        for &(row, separator, expected) in cases {
            let cells = Cells::of(row.as_bytes(), separator);
            assert_eq!(cells.iter().map(String::from_utf8_lossy).collect::<Vec<_>>(), expected);
        }
    }
}
