//! Where a table's bytes come from.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Error, Result};

/// How far ahead of a long scan it pays to have a disk read.
pub const READ_AHEAD_BYTES: u64 = 2 << 20;

/// The bytes of an immutable file.
pub trait Source: Send + Sync + 'static {
    /// The file's length.
    fn size(&self) -> u64;

    /// Fills all of `buffer` from `offset`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// The whole file, if it is in memory or mapped. Then [`Source::read_at`] is never called.
    fn mapped(&self) -> Option<Bytes> {
        None
    }

    /// A hint that `range` is about to be read. It starts the read and does not wait for it, so
    /// that the reads of many ranges overlap.
    fn will_need(&self, range: Range<u64>) {
        let _ = range;
    }

    /// As [`Source::will_need`] for each of `ranges`, which are in order. A source may have a cheaper
    /// way to ask for many.
    fn will_need_all(&self, ranges: &[Range<u64>]) {
        ranges.iter().for_each(|range| self.will_need(range.clone()));
    }

    /// How far ahead a reader that goes through the file in order should [ask](Source::will_need).
    fn read_ahead_bytes(&self) -> u64 {
        READ_AHEAD_BYTES
    }

    /// Is told whenever a read finds that the bytes at `offset` are damaged.
    fn note_damage(&self, offset: u64, what: &str) {
        let _ = (offset, what);
    }
}

impl Source for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
        io::Read::read_exact(&mut rest.unwrap_or_default(), buffer)
    }

    fn mapped(&self) -> Option<Bytes> {
        Some(self.clone())
    }
}

impl<S: Source + ?Sized> Source for Arc<S> {
    fn size(&self) -> u64 {
        (**self).size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        (**self).read_at(buffer, offset)
    }

    fn mapped(&self) -> Option<Bytes> {
        (**self).mapped()
    }

    fn will_need(&self, range: Range<u64>) {
        (**self).will_need(range);
    }

    fn will_need_all(&self, ranges: &[Range<u64>]) {
        (**self).will_need_all(ranges);
    }

    fn read_ahead_bytes(&self) -> u64 {
        (**self).read_ahead_bytes()
    }

    fn note_damage(&self, offset: u64, what: &str) {
        (**self).note_damage(offset, what);
    }
}

/// A source with the name that its errors carry.
#[derive(Clone)]
pub(crate) struct File {
    pub map: Option<Bytes>,
    pub size: u64,
    pub source: Arc<dyn Source>,
    pub path: PathBuf,
    /// Where and why it failed to open, if it did. Every read then fails with this.
    pub fault: Option<Arc<(u64, String)>>,
}

impl File {
    pub fn new(path: PathBuf, source: Arc<dyn Source>) -> Self {
        Self { map: source.mapped(), size: source.size(), source, path, fault: None }
    }

    /// The unchecked bytes in `range`: borrowed from a map, or else fetched with one read.
    #[inline]
    pub fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        if range.start > range.end || range.end > self.size {
            return Err(self.damaged(range.start, "a part of the table lies outside the file"));
        }
        match &self.map {
            Some(map) => Ok(Cow::Borrowed(&map[range.start as usize..range.end as usize])),
            None => self.fetch(range).map(Cow::Owned),
        }
    }

    fn fetch(&self, range: Range<u64>) -> Result<Vec<u8>> {
        if self.fault.is_some() {
            return Err(self.damaged(range.start, ""));
        }
        let mut buffer = vec![0; (range.end - range.start) as usize];
        match self.source.read_at(&mut buffer, range.start) {
            Ok(()) => Ok(buffer),
            Err(source) => {
                Err(Error::Io { path: self.path.clone(), offset: range.start, source }.into())
            }
        }
    }

    /// Starts reading `range`, and what a reader that goes on from there will want next.
    pub fn will_need_onward(&self, range: Range<u64>) {
        let end = range.end.saturating_add(self.source.read_ahead_bytes());
        self.source.will_need(range.start..end.min(self.size));
    }

    #[cold]
    pub fn damaged(&self, offset: u64, what: impl Into<String>) -> Box<Error> {
        let (offset, what) = self.fault.as_deref().cloned().unwrap_or((offset, what.into()));
        self.source.note_damage(offset, &what);
        Error::Damaged { path: self.path.clone(), offset, what }.into()
    }

    #[cold]
    pub fn unsupported(&self, what: String) -> Box<Error> {
        Error::Unsupported { path: self.path.clone(), what }.into()
    }
}
