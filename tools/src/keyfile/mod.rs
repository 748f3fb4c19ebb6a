//! The one reader of key files: lines or delimited columns, from files or standard input.
//!
//! A line that can't be read is an error that names the file, the line and the cause. Nothing is
//! guessed in silence, because a misread key later reads as "not on the list".
//!
//! Bytes flow through `source` and `lines` to `file`. There a line is a text key, or the keys' type
//! finds its keys (`list`), or it is a row of a `table` and is split into `cells`. `layout` chooses
//! from the first lines, with `detect` for the separator and `text` for what is plainly not text.

mod args;
mod cells;
mod detect;
mod file;
mod layout;
mod lines;
mod list;
mod source;
mod table;
mod text;

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::args::KeyFileArgs;
use self::file::KeyFile;
use self::lines::{Lines, Step};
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
    /// The number of that line, from 1.
    pub line_number: u64,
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
        let mut unopened = VecDeque::from(paths.to_vec());
        unopened.resize(paths.len().max(1), "-".into());
        let stdins = unopened.iter().filter(|path| source::is_stdin(path)).count();
        ensure!(stdins <= 1, "standard input can be read only once");
        let size = |path: &PathBuf| source::size_bytes(path).with_context(|| source::name(path));
        let sizes = unopened.iter().map(size).collect::<Result<Vec<_>>>()?;
        let progress = Progress::bytes("reading", sizes.into_iter().sum());
        if stdins > 0 && std::io::stdin().is_terminal() {
            // It would draw over what the user types.
            progress.clear();
        }
        let (args, format, file, rule) = (args.clone(), remembered, None, None);
        let mut reader = Self { args, unopened, file, row_is_fresh: false, format, rule, progress };
        reader.open_next_with_keys()?;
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

    /// Whether [`next_row`](Self::next_row) would have to wait for input.
    pub fn is_paused(&mut self) -> Result<bool> {
        self.advance(Some(Duration::ZERO))?;
        Ok(!self.row_is_fresh)
    }

    /// The next row, or `None` after the last file's last.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        self.advance(None)?;
        self.row_is_fresh = false;
        let row = self.file.as_ref().map(KeyFile::row);
        if let (Some(row), Some(rule)) = (row, &self.rule) {
            rule(row.key).with_context(|| self.position())?;
        }
        Ok(row)
    }

    /// The file and line of the last row, as context for an error that the row causes later on.
    pub fn position(&self) -> String {
        self.file.iter().map(|file| format!("{}: line {}", file.name, file.line_number)).collect()
    }

    /// Takes the progress bar off the terminal, for a command that prints results there as it reads.
    pub fn hide_progress(&self) {
        self.progress.clear();
    }

    fn advance(&mut self, wait: Option<Duration>) -> Result<()> {
        if let Some(file) = self.file.as_mut().filter(|_| !self.row_is_fresh) {
            match file.advance(wait).with_context(|| file.name.clone())? {
                Step::Moved => self.row_is_fresh = true,
                Step::Paused => {}
                Step::Ended => self.open_next_with_keys()?,
            }
        }
        Ok(())
    }

    fn open_next_with_keys(&mut self) -> Result<()> {
        self.file = None;
        while let Some(path) = self.unopened.pop_front() {
            let name = source::name(&path);
            let mut file = source::open(&path, self.args.encoding, &self.progress)
                .and_then(|input| KeyFile::new(&name, Lines::new(input)?, &self.args, self.format))
                .context(name.clone())?;
            if file.advance(None).context(name.clone())? == Step::Moved {
                let (format, key_length) = (file.layout.format, file.layout.format.key_length);
                self.format = Some(KeyFormat { key_length, ..format.merged_into(self.format) });
                (self.file, self.row_is_fresh) = (Some(file), true);
                return Ok(());
            }
            note(format_args!("{name}: no keys found"));
        }
        self.progress.clear();
        Ok(())
    }
}
