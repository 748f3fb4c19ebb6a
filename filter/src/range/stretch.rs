//! The keys that the builder holds at one time, and where to cut them into segments.
//!
//! One grid serves evenly spread keys. A cluster, such as the points of one time series, falls into
//! a few of its cells, so it gets a segment of its own if that buys more cells than the header costs.

use std::ops::Range;

use super::grid::{Columns, Grid, MAX_COLUMNS};
use super::segment::{self, Separator};
use super::{cells, index, shared_len};
use crate::Kernel;

/// The fewest keys that may pay for a header.
const MIN_CLUSTER_KEYS: usize = 32;
/// A cluster is cut out only if it gets this many times more cells.
const MIN_GAIN: u64 = 2;
/// The most of the budget that cutting may spend on headers.
const MAX_HEADER_SHARE: f64 = 0.8;

/// Distinct keys in ascending order.
pub(super) struct Stretch {
    bytes: Vec<u8>,
    /// Where each key starts in `bytes`, and where the last one ends.
    starts: Vec<u32>,
    /// How many bytes each key shares with the one before.
    shared: Vec<u8>,
    /// The first key of the whole filter.
    pub first_key: Vec<u8>,
}

/// Some of a stretch's keys that are to be one segment.
pub(super) struct Piece {
    pub keys: Range<usize>,
    prefix_len: usize,
    columns: Columns,
}

impl Stretch {
    pub fn new() -> Self {
        Self { bytes: Vec::new(), starts: vec![0], shared: Vec::new(), first_key: Vec::new() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.shared.len()
    }

    #[inline(always)]
    fn key(&self, at: usize) -> &[u8] {
        &self.bytes[self.starts[at] as usize..self.starts[at + 1] as usize]
    }

    #[inline(always)]
    pub fn last_key(&self) -> Option<&[u8]> {
        self.len().checked_sub(1).map(|at| self.key(at))
    }

    /// Adds a key that has `shared` bytes in common with the last.
    #[inline(always)]
    pub fn push(&mut self, key: &[u8], shared: usize) {
        self.bytes.extend_from_slice(key);
        self.starts.push(self.bytes.len() as u32);
        self.shared.push(shared as u8);
    }

    /// Forgets the first `count` keys.
    pub fn drain(&mut self, count: usize) {
        let (start, end) = (self.starts[count], self.starts[self.len()]);
        self.bytes.truncate(end as usize);
        self.bytes.drain(..start as usize);
        self.shared.drain(..count);
        self.starts.drain(..count);
        self.starts.iter_mut().for_each(|at| *at -= start);
    }

    /// A key in the last quarter at which to end a segment without splitting a cluster.
    pub fn best_end(&self) -> usize {
        let least = self.shared[self.len() * 3 / 4..].iter().copied().min();
        self.shared.iter().rposition(|&shared| Some(shared) == least).expect("a key")
    }

    /// Cuts the first `count` keys into pieces. Also returns the bits that their headers take.
    pub fn cut(&mut self, count: usize, bits_per_key: f64) -> (Vec<Piece>, f64) {
        // Columns are read a whole window at a time, even from the end of the last key.
        self.bytes.resize(self.bytes.len() + MAX_COLUMNS, 0);
        let mut min_keys = MIN_CLUSTER_KEYS;
        loop {
            let mut cutter = Cutter { stretch: self, bits_per_key, min_keys, pieces: Vec::new() };
            cutter.cut(self.piece(0..count));
            let pieces = cutter.pieces;
            let bits: f64 = pieces.iter().map(|piece| self.header_bits(piece, bits_per_key)).sum();
            if pieces.len() == 1 || bits <= MAX_HEADER_SHARE * bits_per_key * count as f64 {
                return (pieces, bits);
            }
            min_keys *= 2;
        }
    }

    fn prefix_len(&self, keys: &Range<usize>) -> usize {
        shared_len(self.key(keys.start), self.key(keys.end - 1))
    }

    /// The length of each key's tail, and a fixed number of bytes that start with the tail.
    #[inline(always)]
    fn windows(
        &self,
        keys: &Range<usize>,
        prefix_len: usize,
    ) -> impl Iterator<Item = (usize, &[u8; MAX_COLUMNS])> + use<'_> {
        let bytes = &self.bytes[prefix_len..];
        self.starts[keys.start..=keys.end].array_windows().map(move |&[start, end]| {
            let window = &bytes[start as usize..start as usize + MAX_COLUMNS];
            ((end - start) as usize - prefix_len, window.first_chunk().expect("a whole window"))
        })
    }

    fn piece(&self, keys: Range<usize>) -> Piece {
        let prefix_len = self.prefix_len(&keys);
        let windows = self.windows(&keys, prefix_len);
        let columns = Kernel::best().run(
            #[inline(always)]
            |_| Columns::of(windows),
        );
        Piece { keys, prefix_len, columns }
    }

    /// What follows the prefix of `piece` in key number `at`.
    #[inline(always)]
    pub fn tail(&self, piece: &Piece, at: usize) -> &[u8] {
        &self.bytes[self.starts[at] as usize + piece.prefix_len..self.starts[at + 1] as usize]
    }

    /// Sets `numbers` to the grid's number for each key of `piece`, modulo 2^32.
    #[inline(always)]
    pub fn number_keys(&self, piece: &Piece, grid: Grid, numbers: &mut Vec<u32>) {
        numbers.clear();
        numbers.resize(piece.keys.len(), 0);
        grid.for_each_batch(
            #[inline(always)]
            |batch| {
                let keys = numbers.iter_mut().zip(self.windows(&piece.keys, piece.prefix_len));
                // If every tail reaches these columns, the loop need not look at lengths.
                if batch.columns[0] < usize::from(grid.shortest_tail) {
                    for (number, (_, bytes)) in keys {
                        *number = number.wrapping_add(batch.value(bytes, usize::MAX));
                    }
                } else {
                    for (number, (len, bytes)) in keys {
                        *number = number.wrapping_add(batch.value(bytes, len));
                    }
                }
            },
        );
    }

    pub fn separator(&self, piece: &Piece) -> Separator<'_> {
        let (key, prefix_len) = (self.key(piece.keys.start), piece.prefix_len);
        let distinct_len = usize::from(self.shared[piece.keys.start]) + 1;
        let shared = shared_len(&key[..prefix_len], &self.first_key);
        Separator {
            shared,
            rest: &key[shared..distinct_len.clamp(prefix_len, key.len())],
            prefix_len,
        }
    }

    /// The grid of `piece`, if its cells may take `bits_per_key`.
    pub fn grid<'p>(&self, piece: &'p Piece, bits_per_key: f64) -> Grid<'p> {
        let [first, last] = [piece.keys.start, piece.keys.end - 1].map(|at| self.tail(piece, at));
        piece.columns.grid(first, last, cells::affordable(piece.keys.len(), bits_per_key))
    }

    fn header_bits(&self, piece: &Piece, bits_per_key: f64) -> f64 {
        let bytes = segment::header_bytes(self.separator(piece), self.grid(piece, bits_per_key));
        8.0 * (bytes + index::ENTRY_BYTES) as f64
    }
}

struct Cutter<'a> {
    stretch: &'a Stretch,
    bits_per_key: f64,
    min_keys: usize,
    pieces: Vec<Piece>,
}

impl Cutter<'_> {
    /// Adds `whole` to the pieces, or else its clusters and what lies between them.
    fn cut(&mut self, whole: Piece) {
        let clusters = self.crowded_clusters(&whole);
        if clusters.is_empty() {
            return self.pieces.push(whole);
        }
        let mut next = whole.keys.start;
        for cluster in clusters {
            self.keep(next..cluster.keys.start);
            next = cluster.keys.end;
            self.cut(cluster);
        }
        self.keep(next..whole.keys.end);
    }

    fn keep(&mut self, keys: Range<usize>) {
        if !keys.is_empty() {
            self.pieces.push(self.stretch.piece(keys));
        }
    }

    /// The largest groups of keys with a common prefix that are better off outside `whole`.
    fn crowded_clusters(&self, whole: &Piece) -> Vec<Piece> {
        let stretch = self.stretch;
        let cells_of = |piece: &Piece, grid: Grid, keys: &Range<usize>| {
            let number = |at| grid.number(stretch.tail(piece, at));
            number(keys.end - 1) - number(keys.start) + 1
        };
        let grid = stretch.grid(whole, self.bits_per_key);
        let (mut clusters, mut groups) = (Vec::new(), Vec::new());
        self.push_groups(whole.keys.clone(), &mut groups);
        while let Some(keys) = groups.pop() {
            let wanted = MIN_GAIN * cells_of(whole, grid, &keys);
            // Making a piece reads all its keys, so first see whether it could pay with no header.
            if cells::affordable(keys.len(), self.bits_per_key - 1.0) >= wanted {
                let cluster = stretch.piece(keys.clone());
                let header = stretch.header_bits(&cluster, self.bits_per_key) / keys.len() as f64;
                let alone = stretch.grid(&cluster, self.bits_per_key - header);
                if cells_of(&cluster, alone, &keys) >= wanted {
                    clusters.push(cluster);
                    continue;
                }
            }
            self.push_groups(keys, &mut groups);
        }
        clusters
    }

    /// Splits `keys` by the byte after their common prefix, and pushes the large groups, last first.
    fn push_groups(&self, keys: Range<usize>, groups: &mut Vec<Range<usize>>) {
        let prefix_len = self.stretch.prefix_len(&keys) as u8;
        let mut end = keys.end;
        while end - keys.start >= self.min_keys {
            let shared = &self.stretch.shared[keys.start + 1..end];
            let start = keys.start + len_through_last(shared, prefix_len);
            if end - start >= self.min_keys {
                groups.push(start..end);
            }
            end = start;
        }
    }
}

/// The length of `bytes` up to and including the last `byte`, or 0 if there is none.
fn len_through_last(mut bytes: &[u8], byte: u8) -> usize {
    // With no early exit, each chunk is one vector comparison.
    while let Some((rest, chunk)) = bytes.split_last_chunk::<16>()
        && !chunk.iter().fold(false, |found, &other| found | (other == byte))
    {
        bytes = rest;
    }
    bytes.iter().rposition(|&other| other == byte).map_or(0, |at| at + 1)
}
