//! The iterator that scans return: a forward and a backward scan that stop where they meet.

use std::sync::Arc;

use skipstone_sstable::Direction;

use crate::engine::Engine;
use crate::error::{Error, Result};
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
    has_failed: bool,
    /// Why the scan or a seek could not be made, until that has been returned.
    refusal: Option<Box<Error>>,
    /// The end that `next` takes from, and the one that was last taken from.
    front: Direction,
    last_taken: Direction,
    _engine: Arc<Engine>,
}

type Borrowed<'a> = Option<Result<(&'a [u8], &'a [u8])>>;

impl Iter {
    #[inline]
    pub(super) fn new(engine: &Arc<Engine>, query: Result<Query>) -> Self {
        let (query, refusal) =
            query.map_or_else(|error| (None, Some(error.into())), |query| (Some(query), None));
        Self {
            query,
            ends: [None, None],
            has_failed: false,
            refusal,
            front: Direction::Forward,
            last_taken: Direction::Forward,
            _engine: engine.clone(),
        }
    }

    /// As [`Iterator::next`], but lends the key and the value until the next call.
    pub fn next_ref(&mut self) -> Borrowed<'_> {
        self.advance(self.front)
    }

    /// As [`DoubleEndedIterator::next_back`], but lends the key and the value until the next call.
    pub fn next_back_ref(&mut self) -> Borrowed<'_> {
        self.advance(self.back())
    }

    /// Makes the next entry the first whose key is at or above `key`, or after [`Iter::rev`] at or
    /// below it. The scan keeps its moment and its bounds, and its other end stays where it is.
    ///
    /// `key` may lie on either side of the current place, and the scan may have run out. The nearer
    /// ahead it lies, the less this costs. If it fails, the next entry is the error.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let words = skipstone::Db::open(&dir)?.keyspace("words")?;
    /// words.ingest([("ash", ""), ("elm", ""), ("oak", ""), ("yew", "")])?;
    /// let mut scan = words.range(.."p");
    /// scan.seek("f");
    /// assert_eq!(scan.next().unwrap()?.0, "oak");
    /// assert!(scan.next().is_none());
    /// scan.seek("elm");
    /// assert_eq!(scan.next().unwrap()?.0, "elm");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        let Some(query) = self.query.as_ref().filter(|_| !self.has_failed) else { return };
        let scan = &mut self.ends[usize::from(self.front == Direction::Backward)];
        if let Err(error) = Scan::seek(scan, query, self.front, key.as_ref()) {
            (self.has_failed, self.refusal) = (true, Some(error.into()));
        }
    }

    /// The same scan from its other end. Unlike [`Iterator::rev`], which it stands in for, it keeps
    /// the methods of an `Iter`.
    pub fn rev(self) -> Self {
        Self { front: self.back(), ..self }
    }

    /// When the entry that was returned last expires, in milliseconds since the Unix epoch, if it does.
    pub fn expires_ms(&self) -> Option<u64> {
        let scan = self.ends[usize::from(self.last_taken == Direction::Backward)].as_ref()?;
        scan.current(self.query.as_ref().filter(|_| !self.has_failed)?)?.1.kind.expires_ms()
    }

    /// How many entries are left, or the error that the scan meets. [`Iterator::count`] panics with
    /// that error instead.
    pub fn try_count(mut self) -> Result<usize> {
        let mut count = 0;
        while self.next_ref().transpose()?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// The entry after the next `n`. An error on the way is returned, and not skipped like an entry.
    fn take_nth(&mut self, n: usize, direction: Direction) -> Option<Result<(Key, Value)>> {
        for _ in 0..n {
            if let Err(error) = self.advance(direction)? {
                return Some(Err(error));
            }
        }
        copied(self.advance(direction))
    }

    #[inline]
    fn back(&self) -> Direction {
        if self.front == Direction::Forward { Direction::Backward } else { Direction::Forward }
    }

    #[inline(always)]
    fn advance(&mut self, direction: Direction) -> Borrowed<'_> {
        let Some(query) = self.query.as_ref().filter(|_| !self.has_failed) else {
            return self.refusal.take().map(|error| Err(*error));
        };
        let [front, back] = &mut self.ends;
        let (this, other) =
            if direction == Direction::Forward { (front, back) } else { (back, front) };
        self.last_taken = direction;
        let advanced = match this {
            Some(scan) => scan.advance(query),
            None => Scan::begin(this, query, direction),
        };
        match advanced {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => {
                self.has_failed = true;
                return Some(Err(error));
            }
        }
        let scan = this.as_mut()?;
        if let Some(other) = other
            && !other.has_ahead(scan.current_pair(query)?.0)
        {
            scan.put_back();
            return None;
        }
        scan.current_pair(query).map(Ok)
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

    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        self.take_nth(n, self.front)
    }

    /// Panics if the scan meets an error, since any number would be wrong. See [`Iter::try_count`].
    fn count(self) -> usize {
        self.try_count().unwrap_or_else(|error| panic!("a scan cannot be counted: {error}"))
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

    fn nth_back(&mut self, n: usize) -> Option<Self::Item> {
        self.take_nth(n, self.back())
    }
}

impl std::iter::FusedIterator for Iter {}

impl std::fmt::Debug for Iter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}
