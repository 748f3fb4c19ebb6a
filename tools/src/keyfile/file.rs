//! Reads the rows of one key file.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::Row;
use super::args::KeyFileArgs;
use super::cells::{Cells, Separator};
use super::layout::Layout;
use super::lines::{Lines, MIXED_LINE_ENDS, Step, refuse_hidden_row};
use super::table::Table;
use super::{list, text};
use crate::escape::quoted;
use crate::format::KeyFormat;
use crate::key_type::{KeyType, hex};
use crate::output::note;
use crate::strings::Strings;

/// A quoted cell may span this many lines. Past that, its closing quote is surely missing.
const MAX_LINES_IN_ROW: u64 = 1000;
/// How long a live reader waits for a header, while the lines that it has make no sense.
const LIVE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct KeyFile {
    pub name: String,
    pub layout: Layout,
    /// The line on which the current row starts.
    pub line_number: u64,
    args: KeyFileArgs,
    /// The format that the keys must have.
    known: Option<KeyFormat>,
    lines: Lines,
    /// Whether the layout rests on all of the head.
    is_settled: bool,
    remarks_made: Vec<&'static str>,
    cells: Cells,
    /// The keys of the current line, of which only a hosts file has several, and which is current.
    keys: Strings,
    current_key: usize,
    value: Vec<u8>,
    buffer: Vec<u8>,
}

impl KeyFile {
    /// Works out the layout from the head, or, for live input, from the first lines that show it.
    pub fn new(
        name: &str,
        lines: Lines,
        args: &KeyFileArgs,
        known: Option<KeyFormat>,
    ) -> Result<Self> {
        let (name, start) = (name.to_owned(), Instant::now());
        let mut file = Self { name, args: args.clone(), known, lines, ..Self::default() };
        file.layout = loop {
            file.lines.read_head(args.is_live)?;
            file.is_settled = file.lines.head_is_whole();
            let is_too_late = file.is_settled || start.elapsed() > LIVE_PATIENCE;
            match Layout::find(&file.lines.head(), args, known) {
                Ok(layout) if layout.has_rows || file.is_settled => break layout,
                Err(error) if is_too_late => return Err(error),
                _ => {}
            }
        };
        file.layout.note.iter().for_each(|text| note(format_args!("{}: {text}", file.name)));
        Ok(file)
    }

    /// Moves to the next key, waiting for input no longer than `wait`.
    pub fn advance(&mut self, wait: Option<Duration>) -> Result<Step> {
        self.current_key += 1;
        while self.current_key >= self.keys.len() {
            self.keys.clear();
            self.current_key = 0;
            let step = self.lines.advance(wait)?;
            if !self.is_settled && self.lines.head_is_whole() {
                self.is_settled = true;
                self.layout.confirm(Layout::find(&self.lines.head(), &self.args, self.known)?)?;
            }
            if step != Step::Moved {
                return Ok(step);
            }
            self.line_number = self.lines.number;
            self.read_line().with_context(|| format!("line {}", self.line_number))?;
        }
        Ok(Step::Moved)
    }

    pub fn row(&self) -> Row<'_> {
        let key = self.keys.get(self.current_key).unwrap_or_default();
        Row { key, value: &self.value, line: self.lines.line(), line_number: self.line_number }
    }

    /// Puts the keys of the current line in `self.keys`, if it has any.
    fn read_line(&mut self) -> Result<()> {
        let (line, Layout { format, table, header, .. }) = (self.lines.line(), &self.layout);
        // Nearly every line of a hash list is a digest and no more.
        if table.is_none() && hex::decode_bare(line, format.key_length, &mut self.buffer) {
            self.keys.push(&self.buffer);
            return Ok(());
        } else if table.is_none() && format.keys == KeyType::Text {
            ensure!(memchr::memchr(b'\n', line).is_none(), MIXED_LINE_ENDS);
        } else {
            refuse_hidden_row(line)?;
        }
        // In one column of text, a row may happen to equal the header.
        let is_header = |it: &[u8]| it == line && table.is_none_or(|it| !it.is_one_text_column());
        match *table {
            _ if self.line_number <= self.layout.lines_above as u64 => {}
            _ if line.is_empty() || header.as_deref().is_some_and(is_header) => {}
            Some(table) => self.read_row(&table)?,
            None => list::read(format.keys, line, &mut self.buffer, &mut self.keys)?,
        }
        let (Some(key), format) = (self.keys.get(0), &self.layout.format) else { return Ok(()) };
        format.check_key(key).map_err(|error| {
            let is_assumed = format.key_length > self.known.and_then(|it| it.key_length);
            if is_assumed { anyhow!("{error}; if that is meant, say --any-length") } else { error }
        })?;
        if format.keys == KeyType::Text {
            self.lines.refuse_lost_characters(key)?;
            if self.args.encodings.keys.is_none()
                && let Some(remark) = text::remark(key, self.layout.likely_type, &mut self.buffer)?
            {
                self.remark(remark);
            }
        }
        Ok(())
    }

    fn read_row(&mut self, table: &Table) -> Result<()> {
        if table.is_comment(self.lines.line()) {
            if table.is_full_row(self.lines.line()) {
                self.remark("has the form of a row, but starts as a comment and is skipped");
            }
            return Ok(());
        }
        while !self.cells.split(self.lines.line(), table.separator, table.last_column) {
            let may_go_on = self.lines.number - self.line_number < MAX_LINES_IN_ROW;
            let goes_on = may_go_on && self.lines.extend(None)? == Step::Moved;
            ensure!(goes_on, "a quote is opened and never closed");
            refuse_hidden_row(self.lines.line())?;
        }
        if self.cells.filled_len() == 0 {
            return Ok(());
        }
        let values = self.layout.format.values.unwrap_or_default();
        table.check(self.lines.line(), &self.cells, values)?;
        let cell = |column| self.cells.get(column).expect("the width was checked");
        let key = cell(table.key_column);
        ensure!(!key.is_empty(), "the key's cell, column {}, is empty", table.key_column + 1);
        parse_cell(key, table.keys, &mut self.buffer)?;
        self.keys.push(&self.buffer);
        if let Some(value) = table.value_column.map(cell) {
            self.lines.refuse_lost_characters(value).context("the value")?;
            parse_cell(value, values, &mut self.value).context("the value")?;
            if self.cells.len() > table.width && table.separator == Separator::Byte(b':') {
                self.remark("has more columns than most, and its value ends at the next ':'");
            }
        }
        Ok(())
    }

    /// Tells of a line that is read by the rules and may yet surprise, once a file for each cause.
    fn remark(&mut self, remark: &'static str) {
        if !self.remarks_made.contains(&remark) {
            self.remarks_made.push(remark);
            note(format_args!("{}: line {} {remark}", self.name, self.line_number));
        }
    }
}

fn parse_cell(cell: &[u8], kind: KeyType, into: &mut Vec<u8>) -> Result<()> {
    const ADVICE: &str = "name the file's encoding, as in --encoding windows-1252";
    let is_readable = kind == KeyType::Hex || str::from_utf8(cell).is_ok();
    ensure!(is_readable, "{} is not UTF-8; {ADVICE}", quoted(cell));
    kind.parse(cell, into)
}
