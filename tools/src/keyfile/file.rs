//! Reads the rows of one key file.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::args::KeyFileArgs;
use super::cells::{Cells, Separator};
use super::detect::Detector;
use super::doubts::{Doubts, digests_in, refuse_binary, refuse_likely_misreading};
use super::lines::{Lines, MIXED_LINE_ENDS, refuse_hidden_row};
use super::table::Table;
use super::{Row, source};
use crate::escape::quoted;
use crate::format::{Encoding, KeyFormat, decode_hex, refuse_digests_among_text};
use crate::output::note;
use crate::progress::Progress;

/// A quoted cell may span this many lines. Past that, its closing quote is surely missing.
const MAX_LINES_IN_ROW: u64 = 1000;

pub(super) struct KeyFile {
    pub name: String,
    pub format: KeyFormat,
    /// The line on which the current row starts.
    pub line_number: u64,
    lines: Lines,
    /// `None` when each line is a text key, byte for byte.
    table: Option<Table>,
    cells: Cells,
    /// The current key and value, where they had to be decoded.
    key: Vec<u8>,
    value: Vec<u8>,
    doubts: Doubts,
    /// False if the keys' length is only what this file's first lines suggest.
    length_was_known: bool,
    is_transcoded: bool,
}

impl KeyFile {
    /// Opens a file and works out its layout. `known` is the format that its keys must have.
    pub fn open(
        path: &Path,
        args: &KeyFileArgs,
        known: Option<KeyFormat>,
        progress: &Progress,
    ) -> Result<Self> {
        let name = source::name(path);
        let (input, is_transcoded) = source::open(path, args.encoding, progress)?;
        let lines = Lines::new(input)?;
        let head = lines.head();
        let mut format = args.encodings.for_input(known)?;
        if args.value_column.is_some() {
            format.values.get_or_insert(Encoding::Text);
        }
        refuse_binary(&head)?;
        if format.keys == Encoding::Text {
            if args.encodings.keys.is_none() {
                refuse_likely_misreading(path, &head, args, format.text_digests)?;
            }
            format.text_digests |= digests_in(&head, args).is_some();
        }

        let length_was_known = format.key_length.is_some();
        let mut table = None;
        if format.keys == Encoding::Hex || args.has_columns() {
            let mut detector = Detector { head: &head, args, keys: format.keys, notes: Vec::new() };
            let found = detector.table()?;
            if format.keys == Encoding::Hex
                && let Some(length) = detector.digest_length(&found)
            {
                refuse_digests_among_text(known)?;
                if !args.any_length {
                    format.key_length.get_or_insert(length);
                }
            }
            detector.notes.iter().for_each(|text| note(format_args!("{name}: {text}")));
            table = Some(found);
        }
        let (cells, key, value) = Default::default();
        let doubts = Doubts::new(name.clone(), args);
        Ok(Self {
            name,
            format,
            line_number: 0,
            lines,
            table,
            cells,
            key,
            value,
            doubts,
            length_was_known,
            is_transcoded,
        })
    }

    /// Moves to the next row. False at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        while self.lines.advance()? {
            self.line_number = self.lines.number();
            if self.read_row().with_context(|| format!("line {}", self.line_number))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The current row.
    pub fn row(&self) -> Row<'_> {
        let line = self.lines.line();
        Row { key: if self.table.is_some() { &self.key } else { line }, value: &self.value, line }
    }

    /// False if the current line is not a row.
    fn read_row(&mut self) -> Result<bool> {
        let is_row = if self.table.is_some() { self.read_cells() } else { self.read_whole_line() }?;
        if is_row && self.is_transcoded {
            let Row { key, value, .. } = self.row();
            refuse_lost_characters(key, self.format.keys)?;
            refuse_lost_characters(value, self.format.values.unwrap_or_default())
                .context("the value")?;
        }
        Ok(is_row)
    }

    fn read_whole_line(&mut self) -> Result<bool> {
        let line = self.lines.line();
        if line.is_empty() {
            return Ok(false);
        }
        if memchr::memchr(b'\n', line).is_some() {
            bail!(MIXED_LINE_ENDS);
        }
        self.doubts.about_text_key(self.line_number, line);
        self.format.check_key(line)?;
        Ok(true)
    }

    fn read_cells(&mut self) -> Result<bool> {
        let table = self.table.as_ref().expect("only tables have cells");
        let line = self.lines.line();
        refuse_hidden_row(line)?;
        if self.line_number <= table.lines_above as u64 {
            return Ok(false);
        }
        if table.header.as_deref() == Some(line) {
            return Ok(false);
        }
        if table.is_comment(line) {
            if table.width > 1 && table.fits(&Cells::of(line, table.separator)) {
                self.doubts.voice(
                    self.line_number,
                    "has the form of a row, but starts as a comment and is skipped",
                );
            }
            return Ok(false);
        }
        while !self.cells.split(self.lines.line(), table.separator) {
            if self.lines.number() - self.line_number >= MAX_LINES_IN_ROW || !self.lines.extend()? {
                bail!("a quote is opened and never closed");
            }
            refuse_hidden_row(self.lines.line())?;
        }
        if self.cells.filled_len() == 0 {
            return Ok(false);
        }

        let values = self.format.values.unwrap_or_default();
        table.check_width(&self.cells, values)?;
        let cell = |column| self.cells.get(column).expect("the width was checked");
        let key = cell(table.key_column);
        if key.is_empty() {
            bail!("the key's cell, column {}, is empty", table.key_column + 1);
        }
        decode(key, table.keys, &mut self.key)
            .map_err(|error| with_column_hint(error, table, key))?;
        self.format.check_key(&self.key).map_err(|error| match self.format.key_length {
            Some(_) if !self.length_was_known => {
                anyhow!("{error}; if that is meant, say --any-length")
            }
            _ => error,
        })?;
        if table.keys == Encoding::Text {
            self.doubts.about_text_key(self.line_number, key);
        }
        if let Some(column) = table.value_column {
            decode(cell(column), values, &mut self.value).context("the value")?;
        }
        Ok(true)
    }
}

fn decode(cell: &[u8], encoding: Encoding, into: &mut Vec<u8>) -> Result<()> {
    match encoding {
        Encoding::Hex => return decode_hex(cell.trim_ascii(), into),
        Encoding::Text if str::from_utf8(cell).is_err() => {
            bail!(
                "{} is not UTF-8; name the file's encoding, as in --encoding windows-1252",
                quoted(cell)
            )
        }
        Encoding::Text => cell.clone_into(into),
    }
    Ok(())
}

/// The decoder turns all malformed bytes into one character, so different keys would become one.
fn refuse_lost_characters(text: &[u8], encoding: Encoding) -> Result<()> {
    if encoding == Encoding::Text && memchr::memmem::find(text, "\u{fffd}".as_bytes()).is_some() {
        bail!(
            "{} has bytes that are not valid in the file's encoding; see --encoding",
            quoted(text)
        );
    }
    Ok(())
}

fn with_column_hint(error: anyhow::Error, table: &Table, key: &[u8]) -> anyhow::Error {
    if table.separator == Separator::None && key.iter().any(|byte| b"\t,;|: ".contains(byte)) {
        return anyhow!("{error}; if the file has columns, choose one with --key-column");
    }
    error
}
