//! Catches files that could be read without an error, but probably not as the user means.

use std::path::Path;

use anyhow::{Result, bail};

use super::args::KeyFileArgs;
use super::cells::{Cells, Separator};
use super::detect::{Detector, SAMPLE_ROWS, most_common};
use super::source;
use crate::format::{Encoding, digest_name};
use crate::output::note;

/// Remarks on lines that are read by the rules, and may yet surprise. Each is made once a file.
pub(super) struct Doubts {
    file: String,
    voiced: Vec<&'static str>,
    /// With `--keys text`, the user has said that keys are just as they stand.
    keys_are_vouched_for: bool,
}

impl Doubts {
    pub fn new(file: String, args: &KeyFileArgs) -> Self {
        Self { file, voiced: Vec::new(), keys_are_vouched_for: args.encodings.keys.is_some() }
    }

    /// Password lists hold keys like these on purpose, so none is changed or refused.
    #[inline]
    pub fn about_text_key(&mut self, line: u64, key: &[u8]) {
        if self.keys_are_vouched_for {
            return;
        }
        if key.trim_ascii().len() != key.len() {
            self.voice(line, "has spaces around its key, and they are kept as part of it");
        }
        if key.starts_with(b"# ") {
            self.voice(line, "is a key, although it starts with #; --key-column 1 skips comments");
        }
        if memchr::memchr(b'\r', key).is_some() {
            self.voice(line, "has a carriage return inside its key, and it is kept as part of it");
        }
        if !key.is_ascii() && str::from_utf8(key).is_err() {
            self.voice(line, "is not UTF-8, and is taken byte for byte; see --encoding");
        }
    }

    #[cold]
    pub fn voice(&mut self, line: u64, doubt: &'static str) {
        if !self.voiced.contains(&doubt) {
            self.voiced.push(doubt);
            note(format_args!("{}: line {line} {doubt}", self.file));
        }
    }
}

pub(super) fn refuse_binary(head: &[&[u8]]) -> Result<()> {
    // A stray NUL occurs in real password lists. In binary files they are everywhere.
    let with_nul = head.iter().filter(|line| line.contains(&0)).count();
    if with_nul > 0 && (head[0].contains(&0) || 4 * with_nul > head.len()) {
        bail!(
            "this is not text, as it holds NUL bytes; a compressed file's name must end in .gz or .zst, \
             and UTF-16 with no byte order mark needs --encoding utf-16le"
        );
    }
    Ok(())
}

/// Anything at all can be read as text keys, and would later be "not on the list". So when the
/// user has not asked for text, refuse what looks like something else.
pub(super) fn refuse_likely_misreading(
    path: &Path,
    head: &[&[u8]],
    args: &KeyFileArgs,
    takes_digests: bool,
) -> Result<()> {
    if !takes_digests && let Some(kind) = digests_in(head, args) {
        bail!(
            "the keys look like {kind} digests; say --keys hex to read them as bytes, or --keys text"
        );
    }
    if args.has_columns() {
        return Ok(());
    }
    if let Some(kind) = digests_in(head, &args.with_first_column())
        && digests_in(head, args).is_none()
    {
        bail!(
            "the lines start with {kind} digests; say --keys hex --key-column 1, or --keys text for whole lines"
        );
    }
    let rows: Vec<_> =
        head.iter().copied().filter(|line| !line.is_empty() && !line.starts_with(b"#")).collect();
    let marks: &[u8] = if source::is_named_as_table(path) { b"\t,;|\"" } else { b"\t" };
    if 2 * rows.iter().filter(|line| line.iter().any(|byte| marks.contains(byte))).count()
        > rows.len()
        || have_even_columns(&rows)
    {
        bail!(
            "this looks like a table; choose a column with --key-column, or say --keys text for whole lines"
        );
    }
    Ok(())
}

/// Whether some separator cuts nearly all of several rows, a title aside, into equally many columns.
fn have_even_columns(rows: &[&[u8]]) -> bool {
    let rows = &rows[..rows.len().min(SAMPLE_ROWS)];
    b",;|".iter().any(|&mark| {
        let widths = rows.iter().map(|row| Cells::of(row, Separator::Byte(mark)).len());
        most_common(widths)
            .is_some_and(|(width, count)| width > 1 && count > 1 && 4 * count >= 3 * rows.len())
    })
}

/// The kind of digest that the keys would be, if they were read as hex.
pub(super) fn digests_in(head: &[&[u8]], args: &KeyFileArgs) -> Option<&'static str> {
    let mut detector = Detector { head, args, keys: Encoding::Hex, notes: Vec::new() };
    let table = detector.table().ok()?;
    digest_name(detector.digest_length(&table)?)
}
