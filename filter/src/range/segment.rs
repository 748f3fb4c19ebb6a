//! A segment: a run of keys with one grid. All numbers are little-endian.
//!
//! | bytes | field |
//! |---|---|
//! | 8 | the grid's number for the first key, which is cell 0 |
//! | 1 | how much of the separator is the start of the filter's first key |
//! | 1 | the length of the rest of the separator |
//! | 1 | how much of the separator all the segment's keys start with: the prefix |
//! | 3 | the grid's columns, its parts less one, and its shortest tail |
//! | | the rest of the separator, 4 bytes for each column, and the cells |
//!
//! The separator is a start of the segment's first key that is above every earlier key.

use std::cmp::Ordering;
use std::ops::Range;

use bytes::BufMut;

use super::cells::{self, Cells};
use super::grid::{Digits, End, Grid};
use super::shared_len;

const FIELD_BYTES: usize = 14;

/// A bound, already compared with the filter's first key.
#[derive(Clone, Copy)]
pub(super) struct Sought<'a> {
    pub key: &'a [u8],
    /// How many bytes it shares with the first key.
    pub shared: usize,
    /// Whether it is above the first key. If not, it may be a start of it.
    pub is_above: bool,
}

/// The bounds of a query.
#[derive(Clone, Copy)]
pub(super) struct Query<'a> {
    pub low: Sought<'a>,
    pub high: Sought<'a>,
    pub end: End,
    /// How many bytes the bounds share. Those are read once for both.
    pub shared: usize,
}

/// Which keys a segment holds.
#[derive(Clone, Copy)]
pub(super) struct Separator<'a> {
    /// How many of its bytes are the start of the filter's first key. At most `prefix_len`.
    pub shared: usize,
    pub rest: &'a [u8],
    pub prefix_len: usize,
}

impl Separator<'_> {
    /// Compares the first `len` bytes of `sought` with as many of the separator, from `shared` up.
    /// A key that stops short is `Less`, and the flag says whether it matched until then.
    #[inline(always)]
    fn compare(self, sought: Sought, len: usize) -> (Ordering, bool) {
        if sought.shared < self.shared {
            let order = if sought.is_above { Ordering::Greater } else { Ordering::Less };
            return (order, sought.shared == sought.key.len());
        }
        let (key, rest) = (&sought.key[self.shared..], &self.rest[..len - self.shared]);
        let matched = shared_len(key, rest);
        match rest.get(matched) {
            None => (Ordering::Equal, false),
            byte => (key.get(matched).cmp(&byte), matched == key.len()),
        }
    }

    #[inline(always)]
    pub fn is_at_most(self, sought: Sought) -> bool {
        self.compare(sought, self.shared + self.rest.len()).0.is_ge()
    }
}

/// The bytes of a segment that do not grow with its keys.
pub(super) fn header_bytes(separator: Separator, grid: Grid) -> usize {
    FIELD_BYTES + separator.rest.len() + size_of_val(grid.alphabets) + cells::FIELD_BYTES
}

/// Appends all of a segment but its cells.
pub(super) fn write_header(separator: Separator, grid: Grid, first_number: u64, out: &mut Vec<u8>) {
    out.put_u64_le(first_number);
    let Separator { shared, rest, prefix_len } = separator;
    out.extend([shared, rest.len(), prefix_len, grid.alphabets.len()].map(|len| len as u8));
    out.extend([(grid.parts - 1) as u8, grid.shortest_tail]);
    out.put_slice(rest);
    out.put_slice(grid.alphabets.as_flattened());
}

#[derive(Clone, Copy)]
pub(super) struct Segment<'a> {
    pub separator: Separator<'a>,
    grid: Grid<'a>,
    first_number: u64,
    pub cells: Cells<'a>,
}

impl<'a> Segment<'a> {
    /// Reads the segment that `bytes` start with.
    #[inline(always)]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (&first_number, bytes) = bytes.split_first_chunk()?;
        let (&[shared, rest_len, prefix_len, columns, parts, shortest_tail], bytes) =
            bytes.split_first_chunk()?;
        let (rest, bytes) = bytes.split_at_checked(rest_len.into())?;
        let (alphabets, bytes) = bytes.split_at_checked(4 * usize::from(columns))?;
        if columns == 0 || prefix_len.checked_sub(shared)? > rest_len {
            return None;
        }
        Some(Self {
            separator: Separator { shared: shared.into(), rest, prefix_len: prefix_len.into() },
            grid: Grid {
                alphabets: alphabets.as_chunks().0,
                parts: u32::from(parts) + 1,
                shortest_tail,
            },
            first_number: u64::from_le_bytes(first_number),
            cells: Cells::read(bytes)?,
        })
    }

    /// The cells that can hold keys within the bounds. Either end may be past the last cell.
    #[inline(always)]
    pub fn cells_of(&self, Query { low, high, end, shared }: Query) -> Range<u64> {
        let (grid, prefix_len) = (self.grid, self.separator.prefix_len);
        let cell = |number: u64| number.saturating_sub(self.first_number);
        let low_order = self.separator.compare(low, prefix_len).0;
        if low_order.is_eq() && shared >= prefix_len {
            let (low, high) = (&low.key[prefix_len..], &high.key[prefix_len..]);
            let known = grid.read(Digits::default(), &low[..shared - prefix_len]);
            return cell(grid.start(known, low))..cell(grid.end(known, high, end));
        }
        let from = match low_order {
            Ordering::Less => 0,
            Ordering::Equal => cell(grid.number(&low.key[prefix_len..])),
            Ordering::Greater => u64::MAX,
        };
        from..match self.separator.compare(high, prefix_len) {
            (Ordering::Less, true) if end == End::Prefix => u64::MAX,
            (Ordering::Less, _) => 0,
            (Ordering::Equal, _) => cell(grid.end(Digits::default(), &high.key[prefix_len..], end)),
            (Ordering::Greater, _) => u64::MAX,
        }
    }
}
