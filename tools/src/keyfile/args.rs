//! The flags that say how to read a key file.

use std::fmt;
use std::str::FromStr;

use super::cells::{Cells, Separator};
use crate::escape::quoted;
use crate::format::EncodingArgs;

/// How to read a key file. Flatten it into any command that takes one.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Key files")]
pub struct KeyFileArgs {
    /// `--keys` and `--values`.
    #[command(flatten)]
    pub encodings: EncodingArgs,
    /// The column of keys, by header name or by number from 1 [default: the whole line]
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
}

impl KeyFileArgs {
    /// Whether the file is to be read as a table, and not as one key a line.
    pub(super) fn has_columns(&self) -> bool {
        self.key_column.is_some() || self.value_column.is_some() || self.separator.is_some()
    }

    /// The same flags, reading the first column.
    pub(super) fn with_first_column(&self) -> Self {
        Self { key_column: Some(Column::Index(0)), ..self.clone() }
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
    Name(String),
}

impl Column {
    pub fn name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    pub fn index(&self) -> Option<usize> {
        if let Self::Index(index) = self { Some(*index) } else { None }
    }

    /// Where this column stands in `header`. Letter case, spaces, `-` and `_` count only to tell
    /// two columns apart.
    pub fn find(&self, header: &Cells) -> Vec<usize> {
        let name = match self {
            Self::Index(index) => return vec![*index],
            Self::Name(name) => name,
        };
        let positions = |matches: &dyn Fn(&str) -> bool| -> Vec<usize> {
            let cells = header.iter().map(String::from_utf8_lossy).enumerate();
            cells.filter(|(_, cell)| matches(cell.trim())).map(|(index, _)| index).collect()
        };
        let exact = positions(&|cell| cell == name);
        let plain = |text: &str| text.to_lowercase().replace([' ', '-', '_'], "");
        if exact.is_empty() { positions(&|cell| plain(cell) == plain(name)) } else { exact }
    }
}

impl FromStr for Column {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse::<usize>() {
            Ok(number) => number.checked_sub(1).map(Self::Index).ok_or("columns count from 1"),
            Err(_) if text.trim().is_empty() => Err("give a column's name or number"),
            Err(_) => Ok(Self::Name(text.trim().to_owned())),
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "{}", index + 1),
            Self::Name(name) => f.write_str(&quoted(name.as_bytes())),
        }
    }
}
