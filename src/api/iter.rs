//! The iterator that scans return: a forward and a backward scan that stop where they meet.

use std::sync::Arc;

use skipstone_sstable::Direction;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::read::scan::{Query, Scan};
use crate::transaction::scan::TransactionScan;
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
    /// In a transaction, this takes the place of the two fields above.
    in_transaction: Option<Box<TransactionScan>>,
    /// The error that has ended the scan, and whether it has been returned.
    failure: Option<Box<Error>>,
    has_returned_failure: bool,
    /// The end that `next` takes from, and the one that was last taken from.
    front: Direction,
    last_taken: Direction,
    _engine: Arc<Engine>,
}

type Borrowed<'a> = Option<Result<(&'a [u8], &'a [u8])>>;

impl Iter {
    #[inline]
    pub(super) fn new(engine: &Arc<Engine>, query: Result<Query>) -> Self {
        let (query, failure) =
            query.map_or_else(|error| (None, Some(error.into())), |query| (Some(query), None));
        Self {
            query,
            ends: [None, None],
            in_transaction: None,
            failure,
            has_returned_failure: false,
            front: Direction::Forward,
            last_taken: Direction::Forward,
            _engine: engine.clone(),
        }
    }

    pub(super) fn of_transaction(engine: &Arc<Engine>, scan: Result<TransactionScan>) -> Self {
        match scan {
            Ok(scan) => Self {
                in_transaction: Some(scan.into()),
                failure: None,
                ..Self::new(engine, Err(Error::Closed))
            },
            Err(error) => Self::new(engine, Err(error)),
        }
    }

    /// As [`Iterator::next`], but lends the key and the value until the next call.
    pub fn next_ref(&mut self) -> Borrowed<'_> {
        // With a constant direction, the usual case is quicker.
        if self.front == Direction::Forward {
            self.advance(Direction::Forward)
        } else {
            self.advance_either(self.front)
        }
    }

    /// As [`DoubleEndedIterator::next_back`], but lends the key and the value until the next call.
    pub fn next_back_ref(&mut self) -> Borrowed<'_> {
        self.advance_either(self.back())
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
        let (key, end) =
            (key.as_ref(), &mut self.ends[usize::from(self.front == Direction::Backward)]);
        let sought = match (&self.query, &mut self.in_transaction) {
            _ if self.failure.is_some() => return,
            (Some(query), _) => Scan::seek(end, query, self.front, key),
            (None, scan) => scan.as_mut().map_or(Ok(()), |scan| scan.seek(self.front, key)),
        };
        self.failure = sought.err().map(Box::new);
    }

    /// The same scan from its other end. Unlike [`Iterator::rev`], which it stands in for, it keeps
    /// the methods of an `Iter`.
    pub fn rev(self) -> Self {
        Self { front: self.back(), ..self }
    }

    /// When the entry that was returned last expires, in milliseconds since the Unix epoch, if it does.
    pub fn expires_ms(&self) -> Option<u64> {
        if let Some(scan) = &self.in_transaction {
            return scan.expires_ms();
        }
        let scan = self.ends[usize::from(self.last_taken == Direction::Backward)].as_ref()?;
        scan.current(self.query.as_ref().filter(|_| self.failure.is_none())?)?.1.kind.expires_ms()
    }

    /// How many entries are left, or the error that the scan meets. [`Iterator::count`] panics with
    /// that error instead.
    pub fn try_count(mut self) -> Result<usize> {
        let mut count = 0;
        while self.next_ref().transpose()?.is_some() {
            count += 1;
        }
        // An adapter such as `skip` may have swallowed the error.
        self.failure.map_or(Ok(count), |error| Err(*error))
    }

    /// The entry after the next `n`. An error on the way is returned, and not skipped like an entry.
    fn take_nth(&mut self, n: usize, direction: Direction) -> Option<Result<(Key, Value)>> {
        for _ in 0..n {
            if let Err(error) = self.advance_either(direction)? {
                return Some(Err(error));
            }
        }
        copied(self.advance_either(direction))
    }

    #[inline]
    fn back(&self) -> Direction {
        if self.front == Direction::Forward { Direction::Backward } else { Direction::Forward }
    }

    #[inline(never)]
    fn advance_either(&mut self, direction: Direction) -> Borrowed<'_> {
        self.advance(direction)
    }

    #[inline(always)]
    fn advance(&mut self, direction: Direction) -> Borrowed<'_> {
        let Some(query) = self.query.as_ref().filter(|_| self.failure.is_none()) else {
            return advance_without_query(
                &mut self.in_transaction,
                &mut self.failure,
                &mut self.has_returned_failure,
                direction,
            );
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
                (self.failure, self.has_returned_failure) = (Some(error.clone().into()), true);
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

/// Advances a transaction's scan, or returns once the error that has ended any scan.
#[inline(never)]
fn advance_without_query<'a>(
    scan: &'a mut Option<Box<TransactionScan>>,
    failure: &mut Option<Box<Error>>,
    has_returned_failure: &mut bool,
    direction: Direction,
) -> Borrowed<'a> {
    if let Some(scan) = scan.as_mut().filter(|_| failure.is_none()) {
        match scan.advance(direction) {
            Ok(entry) => return entry.map(Ok),
            Err(error) => *failure = Some(error.into()),
        }
    }
    let is_news = !std::mem::replace(has_returned_failure, true);
    failure.as_deref().filter(|_| is_news).cloned().map(Err)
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
