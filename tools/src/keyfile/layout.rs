//! What the first lines of a file say about how to read it.

use anyhow::{Result, ensure};

use super::args::KeyFileArgs;
use super::detect::{Detector, SAMPLE_ROWS, most_common, sample};
use super::table::{Table, has_comment_mark};
use super::{list, text};
use crate::escape::quoted;
use crate::format::{KeyFormat, refuse_digests_among_text};
use crate::key_type::{KeyType, hex};

#[derive(Default)]
pub(super) struct Layout {
    pub format: KeyFormat,
    /// `None` if no column was named, so that the keys' type finds them in each line.
    pub table: Option<Table>,
    /// How many lines of banner, title and header stand above the rows.
    pub lines_above: usize,
    /// The header, or the last title. Files joined with `cat` repeat it.
    pub header: Option<Vec<u8>>,
    /// The type that text keys seem to have.
    pub likely_type: Option<KeyType>,
    /// Whether any of the lines bore this layout out.
    pub has_rows: bool,
    /// What the user should know of the lines that are passed over.
    pub note: Option<String>,
}

impl Layout {
    /// `known` is the format that the keys must have.
    pub fn find(head: &[&[u8]], args: &KeyFileArgs, known: Option<KeyFormat>) -> Result<Self> {
        let format = args.encodings.for_input(known)?;
        let values = format.values.or(args.has_values().then_some(KeyType::Text));
        text::refuse_other_files(head)?;
        let detector = Detector { head, args, keys: format.keys };
        let table = args.has_columns().then(|| detector.table()).transpose()?;
        let mut layout = Self { format: KeyFormat { values, ..format }, table, ..Self::default() };
        layout.find_top(head)?;

        let rows = sample(&head[layout.lines_above..]);
        let keys: Vec<_> = rows.iter().filter_map(|line| layout.key_of(line)).collect();
        layout.has_rows = head[layout.lines_above..].iter().any(|line| layout.is_row(line));
        let length = digest_length(&keys, format.keys);
        if format.keys == KeyType::Text && args.encodings.keys.is_none() {
            let unexpected = length.filter(|_| !format.text_digests);
            layout.likely_type = text::refuse_misreading(table, &rows, &keys, unexpected)?;
        }
        layout.format.text_digests |= format.keys == KeyType::Text && length.is_some();
        if format.keys == KeyType::Hex && length.is_some() {
            refuse_digests_among_text(known)?;
            layout.format.key_length = format.key_length.or(length.filter(|_| !args.any_length));
        }
        Ok(layout)
    }

    /// Checks a layout that a slow pipe's first lines gave against that of its whole head, so that
    /// it is not read in one way where a file is read in another.
    pub fn confirm(&mut self, whole: Self) -> Result<()> {
        let gist = |it: &Self| it.table.map(|it| (it.separator, it.header_line));
        let agrees = gist(self) == gist(&whole) || self.format.keys != KeyType::Text;
        ensure!(agrees, "later lines don't bear out how the first were split; say --separator");
        self.likely_type = whole.likely_type;
        Ok(())
    }

    /// The first key of a line, parsed, if it has one.
    fn key_of(&self, line: &[u8]) -> Option<Vec<u8>> {
        match self.table {
            Some(table) => table.key_of(line).filter(|_| !table.is_comment(line)),
            None => list::first_key(self.format.keys, line).ok()?.filter(|_| !line.is_empty()),
        }
    }

    /// Whether a line has a key, or may be a damaged row, which must be read to be reported.
    fn is_row(&self, line: &[u8]) -> bool {
        let is_title = sample(&[line]).is_empty() || list::may_be_title(self.format.keys, line);
        !is_title || self.key_of(line).is_some()
    }

    /// Finds where the rows start.
    fn find_top(&mut self, head: &[&[u8]]) -> Result<()> {
        let (keys, header_line) = (self.format.keys, self.table.map_or(0, |it| it.header_line));
        let is_banner = |line: &&&[u8]| line.is_empty() || line.starts_with(b"#");
        let first = head.iter().take(SAMPLE_ROWS).position(|line| self.is_row(line)).unwrap_or(0);
        let is_unread = |line: &&[u8]| self.table.is_some() || list::first_key(keys, line).is_err();
        let title = sample(&head[..first]).into_iter().rfind(is_unread);
        let (top, title) = match self.table {
            _ if header_line > 0 => (header_line, Some(head[header_line - 1])),
            Some(_) if keys == KeyType::Text => (head.iter().take_while(is_banner).count(), None),
            _ => (title.map_or(0, |_| first), title),
        };
        let is_lost = |line: &&[u8]| self.table.is_some_and(|it| it.is_full_row(line));
        let above = &head[..top - usize::from(header_line > 0)];
        if let Some(at) = above.iter().position(|line| !line.starts_with(b"# ") && is_lost(line)) {
            let may_be_title = keys == KeyType::Text || has_comment_mark(head[at]);
            ensure!(may_be_title, "line {}: a row stands above the header, on line {top}", at + 1);
            self.note = Some(format!("line {} was skipped as a title or comment", at + 1));
        } else if let Some(title) = title.filter(|_| header_line == 0).map(quoted) {
            self.note = Some(format!("the keys start on line {}, below {title}", top + 1));
        }
        (self.lines_above, self.header) = (top, title.map(<[u8]>::to_vec));
        Ok(())
    }
}

/// The commonest length in bytes of the digests among `keys`, if at least half of them are digests.
fn digest_length(keys: &[Vec<u8>], kind: KeyType) -> Option<usize> {
    let bytes = |key: &Vec<u8>| match kind {
        KeyType::Text => const_hex::decode(hex::digits(key)?).ok(),
        _ => Some(key.clone()),
    };
    let digests = keys.iter().filter_map(bytes).filter(|it| hex::is_digest(it)).map(|it| it.len());
    most_common(digests.clone()).filter(|_| 2 * digests.count() >= keys.len())
}
