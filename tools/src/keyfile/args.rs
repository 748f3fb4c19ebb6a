//! The flags that say how to read a key file.

use std::str::FromStr;

use super::cells::{Cells, Separator};
use crate::format::EncodingArgs;

/// How to read a key file. Flatten it into any command that takes one.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Key files")]
pub struct KeyFileArgs {
    /// `--keys` and `--values`.
    #[command(flatten)]
    pub encodings: EncodingArgs,
    /// The column of keys, by header name or by number from 1. N- is the rest of the line
    #[arg(long, value_name = "NAME|N")]
    pub(super) key_column: Option<Column>,
    /// The column of values [default: no values]
    #[arg(long, value_name = "NAME|N")]
    pub(super) value_column: Option<Column>,
    /// The character between columns, or `tab` or `space` [default: found from the first lines]
    #[arg(long, value_name = "C")]
    pub(super) separator: Option<Separator>,
    /// Let hex keys differ in length, even if the first ones look like digests
    #[arg(long)]
    pub(super) any_length: bool,
    /// The text encoding of a file with no byte order mark, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = text_encoding)]
    pub(super) encoding: Option<&'static encoding_rs::Encoding>,
    /// Whether to start on the lines that have come, when the input pauses near its start.
    #[arg(skip)]
    pub is_live: bool,
}

impl KeyFileArgs {
    /// Whether the file is to be read as a table, and not as one key a line.
    pub(super) fn has_columns(&self) -> bool {
        self.key_column.is_some() || self.value_column.is_some() || self.separator.is_some()
    }

    pub(crate) fn has_values(&self) -> bool {
        self.value_column.is_some()
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &Column> {
        self.key_column.iter().chain(&self.value_column)
    }
}

fn text_encoding(label: &str) -> Result<&'static encoding_rs::Encoding, &'static str> {
    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("not a known encoding; try windows-1252, utf-16le or shift_jis")
}

#[derive(Clone, Debug)]
pub(super) enum Column {
    /// Counted from 0.
    Index(usize),
    /// From this column to the end of the line, as it stands.
    Rest(usize),
    Name(String),
}

impl Column {
    pub fn name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    pub fn index(&self) -> Option<usize> {
        if let Self::Index(index) | Self::Rest(index) = self { Some(*index) } else { None }
    }

    pub fn rest_from(&self) -> Option<usize> {
        self.index().filter(|_| matches!(self, Self::Rest(_)))
    }

    /// Where this column stands in `header`. Letter case, spaces, `-` and `_` count only to tell
    /// two columns apart.
    pub fn find(&self, header: &Cells) -> Vec<usize> {
        let Some(name) = self.name() else { return Vec::from_iter(self.index()) };
        let positions = |spelling: fn(&str) -> String| -> Vec<usize> {
            let cells = header.iter().map(|cell| spelling(String::from_utf8_lossy(cell).trim()));
            cells.enumerate().filter(|(_, cell)| *cell == spelling(name)).map(|it| it.0).collect()
        };
        let exact = positions(str::to_owned);
        let plain = |text: &str| text.to_lowercase().replace([' ', '-', '_'], "");
        if exact.is_empty() { positions(plain) } else { exact }
    }
}

impl FromStr for Column {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let kind = if text.ends_with('-') { Self::Rest } else { Self::Index };
        match text.trim().trim_end_matches('-').parse::<usize>() {
            Ok(number) => number.checked_sub(1).map(kind).ok_or("columns count from 1"),
            Err(_) if text.trim().is_empty() => Err("give a column's name or number"),
            Err(_) => Ok(Self::Name(text.trim().to_owned())),
        }
    }
}
