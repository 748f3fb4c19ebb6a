//! The one reader of key files: lines or delimited columns, from files or standard input.
//!
//! A line that can't be read is an error that names the file, the line and the cause. Nothing is
//! guessed in silence, because a misread key later reads as "not on the list".
//!
//! Bytes flow through `source` (decompress, decode), `lines`, `cells` and `file`. `detect` looks at
//! the first lines to choose a `table` layout, and `doubts` questions it. Rows borrow from the
//! reader, so reading allocates nothing.

mod args;
mod cells;
mod detect;
mod doubts;
mod file;
mod lines;
mod source;
mod table;

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

pub use self::args::KeyFileArgs;
use self::file::KeyFile;
use crate::format::KeyFormat;
use crate::output::note;
use crate::progress::Progress;

/// One key of a key file.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// The key, decoded.
    pub key: &'a [u8],
    /// The value, decoded. Empty when no column of values was named.
    pub value: &'a [u8],
    /// The line as it stands in the file, without its line end.
    pub line: &'a [u8],
}

/// Says why a key cannot be used, if it can't.
type KeyRule = Box<dyn Fn(&[u8]) -> Result<()>>;

/// Reads the rows of several key files in turn, with a progress bar on a terminal.
pub struct KeyReader {
    args: KeyFileArgs,
    unopened: VecDeque<PathBuf>,
    /// The file being read. `None` once all are done.
    file: Option<KeyFile>,
    /// Whether `file` stands on a row that has not been handed out.
    row_is_fresh: bool,
    format: Option<KeyFormat>,
    rule: Option<KeyRule>,
    progress: Progress,
}

impl KeyReader {
    /// Opens `paths` (none, or `-`, means standard input) and reads as far as the first key, so
    /// that most mistakes show before the caller has created anything.
    ///
    /// `remembered` is the format of the keyspace or filter that the keys are meant for, if it has
    /// one. Flags that were left out are taken from it, and keys of another length are errors.
    pub fn open(
        paths: &[PathBuf],
        args: &KeyFileArgs,
        remembered: Option<KeyFormat>,
    ) -> Result<Self> {
        let unopened: VecDeque<_> =
            if paths.is_empty() { [PathBuf::from("-")].into() } else { paths.to_vec().into() };
        if unopened.iter().filter(|path| source::is_stdin(path)).count() > 1 {
            bail!("standard input can be read only once");
        }
        let sizes = unopened
            .iter()
            .map(|path| source::size_bytes(path).with_context(|| source::name(path)));
        let total_bytes = sizes.collect::<Result<Vec<_>>>()?.into_iter().sum();
        let progress = Progress::bytes("reading", total_bytes);
        if unopened.iter().any(|path| source::is_stdin(path)) && std::io::stdin().is_terminal() {
            // It would draw over what the user types.
            progress.clear();
        }
        let mut reader = Self {
            args: args.clone(),
            unopened,
            file: None,
            row_is_fresh: false,
            format: remembered,
            rule: None,
            progress,
        };
        reader.open_next_with_keys()?;
        reader.row_is_fresh = true;
        Ok(reader)
    }

    /// Makes a key that `rule` refuses an error at its line, before it is lost in a batch.
    pub(crate) fn with_rule(self, rule: impl Fn(&[u8]) -> Result<()> + 'static) -> Self {
        Self { rule: Some(Box::new(rule)), ..self }
    }

    /// The format to remember for these keys. `None` if there are no keys and none was remembered.
    pub fn format(&self) -> Option<KeyFormat> {
        self.format
    }

    /// Whether the input has ended. Just after opening, this says that it holds no keys.
    pub fn is_finished(&self) -> bool {
        self.file.is_none()
    }

    /// Whether the rows come with values.
    pub fn has_values(&self) -> bool {
        self.args.value_column.is_some()
    }

    /// The next row, or `None` after the last file's last.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        if !std::mem::take(&mut self.row_is_fresh)
            && let Some(file) = &mut self.file
            && !file.advance().with_context(|| file.name.clone())?
        {
            self.open_next_with_keys()?;
        }
        let row = self.file.as_ref().map(KeyFile::row);
        if let (Some(row), Some(rule)) = (row, &self.rule) {
            rule(row.key).with_context(|| self.position())?;
        }
        Ok(row)
    }

    /// The file and line of the last row, as context for an error that the row causes later on.
    pub fn position(&self) -> String {
        self.file
            .as_ref()
            .map_or_else(String::new, |file| format!("{}: line {}", file.name, file.line_number))
    }

    /// Takes the progress bar off the terminal, for a command that prints results there as it reads.
    pub fn hide_progress(&self) {
        self.progress.clear();
    }

    fn open_next_with_keys(&mut self) -> Result<()> {
        self.file = None;
        while let Some(path) = self.unopened.pop_front() {
            let name = source::name(&path);
            let mut file = KeyFile::open(&path, &self.args, self.format, &self.progress)
                .context(name.clone())?;
            if file.advance().context(name.clone())? {
                let merged = file.format.merged_into(self.format);
                self.format = Some(KeyFormat { key_length: file.format.key_length, ..merged });
                self.file = Some(file);
                return Ok(());
            }
            note(format_args!("{name}: no keys found"));
        }
        self.progress.clear();
        Ok(())
    }
}

/// Whether `text`, printed as it is, would be read back as the same key or value.
///
/// `in_table` says that it is a cell between tabs, and not a whole line.
pub fn reads_back(text: &[u8], is_key: bool, in_table: bool) -> bool {
    let breaks_line = text.iter().any(|byte| matches!(byte, b'\t' | b'\n' | b'\r' | 0));
    let is_lost_in_table = text.trim_ascii().len() != text.len()
        || text.starts_with(b"\"")
        || (is_key && table::has_comment_mark(text));
    let is_lost_as_key = text.is_empty() || text.starts_with(lines::BYTE_ORDER_MARK);
    !(breaks_line || (in_table && is_lost_in_table) || (is_key && is_lost_as_key))
        && str::from_utf8(text).is_ok()
}
