//! The iterator that scans return: a forward and a backward scan that stop where they meet.

use std::sync::Arc;

use skipstone_sstable::Direction;

use crate::error::{Error, Result};
use crate::lifecycle::open::OpenStore;
use crate::read::scan::{Query, Scan};
use crate::value::{Key, Value};

/// The entries of a key range in order, from either end, as they were when the scan was made.
///
/// It keeps its memtables and tables from being freed until it is dropped. After an error it ends.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let words = skipstone::Db::open(&dir)?.keyspace("words")?;
/// words.ingest([("a", "1"), ("b", "22"), ("c", "333")])?;
/// let (key, _) = words.range(.."c").next_back().unwrap()?;
/// assert_eq!(key, "b");
///
/// // `next_ref` lends each entry instead of copying it.
/// let (mut all, mut bytes) = (words.iter(), 0);
/// while let Some(entry) = all.next_ref() {
///     bytes += entry?.1.len();
/// }
/// assert_eq!(bytes, 6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a scan reads nothing until it is iterated"]
pub struct Iter {
    query: Option<Query>,
    /// The forward and the backward scan, each begun when it is first asked.
    ends: [Option<Scan>; 2],
    has_ended: bool,
    /// Why the scan could not be made, until that has been returned.
    refusal: Option<Box<Error>>,
    _store: Arc<OpenStore>,
}

type Borrowed<'a> = Option<Result<(&'a [u8], &'a [u8])>>;

impl Iter {
    pub(super) fn new(store: &Arc<OpenStore>, query: Result<Query>) -> Self {
        let (query, refusal) =
            query.map_or_else(|error| (None, Some(error.into())), |query| (Some(query), None));
        Self { query, ends: [None, None], has_ended: false, refusal, _store: store.clone() }
    }

    /// As [`Iterator::next`], but lends the key and the value until the next call.
    pub fn next_ref(&mut self) -> Borrowed<'_> {
        self.advance(Direction::Forward)
    }

    /// As [`DoubleEndedIterator::next_back`], but lends the key and the value until the next call.
    pub fn next_back_ref(&mut self) -> Borrowed<'_> {
        self.advance(Direction::Backward)
    }

    #[inline(always)]
    fn advance(&mut self, direction: Direction) -> Borrowed<'_> {
        let Some(query) = self.query.as_ref().filter(|_| !self.has_ended) else {
            return self.refusal.take().map(|error| Err(*error));
        };
        let [front, back] = &mut self.ends;
        let (this, other) =
            if direction == Direction::Forward { (front, back) } else { (back, front) };
        self.has_ended = true;
        let scan = match this {
            Some(scan) => scan,
            None => match Scan::new(query, direction) {
                Ok(scan) => this.insert(scan),
                Err(error) => return Some(Err(error)),
            },
        };
        if let Err(error) = scan.advance(query) {
            return Some(Err(error));
        }
        let (key, value) = scan.current_pair(query)?;
        if other
            .as_ref()
            .and_then(|other| other.current(query))
            .is_some_and(|(taken, _)| taken == key)
        {
            return None;
        }
        self.has_ended = false;
        Some(Ok((key, value)))
    }
}

#[inline]
fn copied(entry: Borrowed) -> Option<Result<(Key, Value)>> {
    entry.map(|entry| entry.map(|(key, value)| (key.into(), value.into())))
}

impl Iterator for Iter {
    type Item = Result<(Key, Value)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        copied(self.next_ref())
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Iter {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        copied(self.next_back_ref())
    }
}

impl std::iter::FusedIterator for Iter {}

impl std::fmt::Debug for Iter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}
