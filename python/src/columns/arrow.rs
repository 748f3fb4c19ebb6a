//! A binary or string column of pyarrow, polars, pandas or any other library that offers the Arrow
//! PyCapsule interface. Its items are lent in place, in every layout.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use pyo3::exceptions::{PyImportError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;

use super::Piece;
use super::arrow_abi::{Array, Schema, Stream};
use crate::error::invalid;

/// A view holds an item of up to this size itself.
const INLINE_BYTES: usize = 12;
const CHECKED_AT_ONCE: usize = 1 << 22;

/// How an array holds its items. Its first buffer always marks the nulls.
enum Layout {
    /// All of this width, end to end.
    Fixed(usize),
    /// End to end, with a buffer of where each starts, in numbers of this width.
    Offsets(usize),
    /// Sixteen bytes each: the length, and then the item or where it is.
    Views,
    /// Indices of this width into another array.
    Dictionary(usize, Box<Layout>),
    /// The type of a column that has nothing but nulls, or nothing at all.
    Null,
}

impl Layout {
    fn of(schema: &Schema) -> PyResult<Self> {
        let refuse = |found: &str| {
            PyTypeError::new_err(format!("expected a binary or string column, not {found}"))
        };
        let dictionary = schema.dictionary().map(Self::of).transpose()?.map(Box::new);
        Ok(match (schema.format(), dictionary) {
            ("c" | "C", Some(items)) => Self::Dictionary(1, items),
            ("s" | "S", Some(items)) => Self::Dictionary(2, items),
            ("i" | "I", Some(items)) => Self::Dictionary(4, items),
            ("l" | "L", Some(items)) => Self::Dictionary(8, items),
            ("z" | "u", _) => Self::Offsets(4),
            ("Z" | "U", _) => Self::Offsets(8),
            ("vz" | "vu", _) => Self::Views,
            ("n", _) => Self::Null,
            ("+s", _) => return Err(refuse("a table or a struct; pick one of its columns")),
            (format, _) => match format.strip_prefix("w:").and_then(|width| width.parse().ok()) {
                Some(width) => Self::Fixed(width),
                None => return Err(refuse(&format!("one of the Arrow format {format:?}"))),
            },
        })
    }

    /// The item in a row of `array`, or else what is wrong with it.
    ///
    /// # Safety
    ///
    /// `array` must have this layout.
    #[inline(always)]
    unsafe fn item<'a>(&self, array: &'a Array, row: usize) -> Result<&'a [u8], &'static str> {
        const NULL: &str = "null; drop or fill the nulls first";
        const MALFORMED: &str = "malformed";
        if row >= array.len() {
            return Err(MALFORMED);
        }
        let (at, buffers) = (array.offset() + row, array.buffers());
        let bytes = |buffer: usize, start: usize, len: usize| match buffers.get(buffer) {
            _ if len == 0 => Ok(&[][..]),
            Some(first) if !first.is_null() => {
                // SAFETY: the callers below read only what the layout says is in the buffer.
                Ok(unsafe { std::slice::from_raw_parts(first.add(start), len) })
            }
            _ => Err(MALFORMED),
        };
        let number =
            |buffer, index: usize, width| bytes(buffer, index * width, width).map(unsigned);
        if array.may_have_nulls() && number(0, at / 8, 1)? >> (at % 8) & 1 == 0 {
            return Err(NULL);
        }
        match self {
            Self::Fixed(width) => bytes(1, at * width, *width),
            Self::Offsets(width) => {
                let (start, end) = (number(1, at, *width)?, number(1, at + 1, *width)?);
                bytes(2, start, end.checked_sub(start).ok_or(MALFORMED)?)
            }
            Self::Views => {
                let view = bytes(1, 16 * at, 16)?;
                let len = unsigned(&view[..4]);
                if len <= INLINE_BYTES {
                    return Ok(&view[4..4 + len]);
                }
                // The data buffers follow the views, and the last buffer has their sizes.
                let (data, start) = (unsigned(&view[8..12]), unsigned(&view[12..]));
                let sizes = buffers.len() - 1;
                if 2 + data >= sizes || start + len > number(sizes, data, 8)? {
                    return Err(MALFORMED);
                }
                bytes(2 + data, start, len)
            }
            Self::Dictionary(width, items) => {
                // SAFETY: an array's dictionary has the layout of its schema's dictionary.
                unsafe {
                    items.item_of_dictionary(
                        array.dictionary().ok_or(MALFORMED)?,
                        number(1, at, *width)?,
                    )
                }
            }
            Self::Null => Err(NULL),
        }
    }

    /// [`Layout::item`], with the same contract, kept apart so that that can be inlined.
    #[inline(never)]
    unsafe fn item_of_dictionary<'a>(
        &self,
        array: &'a Array,
        row: usize,
    ) -> Result<&'a [u8], &'static str> {
        // SAFETY: the caller's promise.
        unsafe { self.item(array, row) }
    }
}

/// A number of 1, 2, 4 or 8 bytes.
#[inline(always)]
fn unsigned(bytes: &[u8]) -> usize {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]) as usize,
        _ => u64::from_ne_bytes(bytes.try_into().expect("a width of the format")) as usize,
    }
}

pub struct ArrowColumn {
    layout: Layout,
    /// The chunks that have been fetched, and how many of their rows have been read.
    chunks: VecDeque<Array>,
    rows_read: usize,
    /// The rows of earlier chunks, which have been released.
    rows_released: usize,
    /// `None` once it has no more chunks.
    stream: Option<Stream>,
}

impl ArrowColumn {
    /// `None` if `object` does not offer the interface.
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let py = object.py();
        let (schema, chunks, stream) =
            if let Some(export) = object.getattr_opt(intern!(py, "__arrow_c_array__"))? {
                let (schema, array) = export.call0()?.extract()?;
                (Schema::take(&schema)?, [Array::take(&array)?].into(), None)
            } else if let Some(export) = object.getattr_opt(intern!(py, "__arrow_c_stream__"))? {
                let mut stream = match export.call0() {
                    // pandas needs pyarrow for this, and can be iterated without.
                    Err(error)
                        if error.is_instance_of::<PyImportError>(py)
                            && !object.hasattr("columns")? =>
                    {
                        return Ok(None);
                    }
                    capsule => Stream::take(&capsule?)?,
                };
                (stream.schema()?, VecDeque::new(), Some(stream))
            } else {
                return Ok(None);
            };
        Ok(Some(Self {
            layout: Layout::of(&schema)?,
            chunks,
            rows_read: 0,
            rows_released: 0,
            stream,
        }))
    }

    pub fn next(&mut self, max_items: usize) -> PyResult<Piece<'_>> {
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.rows_read) {
            self.rows_read -= chunk.len();
            self.rows_released += chunk.len();
        }
        let unread = self.fetch(max_items)?;
        let (count, first_row) = (unread.min(max_items), self.rows_released + self.rows_read);
        let (mut items, mut first) = (Vec::with_capacity(count), self.rows_read);
        self.rows_read += count;
        for chunk in &self.chunks {
            for row in (first..chunk.len()).take(count - items.len()) {
                // SAFETY: each chunk has the layout of the column's schema.
                let item = unsafe { self.layout.item(chunk, row) };
                items.push(item.map_err(|fault| bad_row(first_row + items.len(), fault))?);
            }
            first = 0;
        }
        Ok(Piece { items, is_last: count == unread })
    }

    /// Fetches chunks until more than `rows` are unread, or there are none left. Returns how many are.
    fn fetch(&mut self, rows: usize) -> PyResult<usize> {
        let mut unread = self.chunks.iter().map(Array::len).sum::<usize>() - self.rows_read;
        while unread <= rows
            && let Some(stream) = &mut self.stream
        {
            match stream.next_array()? {
                Some(chunk) => unread += self.chunks.push_back_mut(chunk).len(),
                None => self.stream = None,
            }
        }
        Ok(unread)
    }

    /// All its rows, once each has been checked. No piece may have been read yet.
    pub fn rows(&mut self, py: Python<'_>) -> PyResult<Rows<'_>> {
        let len = self.fetch(usize::MAX)?;
        let starts = self
            .chunks
            .iter()
            .scan(0, |next, chunk| Some(std::mem::replace(next, *next + chunk.len())));
        let rows = Rows { column: self, starts: starts.collect(), len };
        for first in (0..len).step_by(CHECKED_AT_ONCE) {
            let check = |row| rows.try_get(row).map(drop).map_err(|fault| bad_row(row, fault));
            py.detach(|| (first..len).take(CHECKED_AT_ONCE).try_for_each(check))?;
            py.check_signals()?;
        }
        Ok(rows)
    }
}

#[cold]
fn bad_row(row: usize, fault: &str) -> PyErr {
    invalid(format!("row {row} of the column is {fault}"))
}

/// The rows of a whole column.
pub struct Rows<'a> {
    column: &'a ArrowColumn,
    /// Each chunk's first row.
    starts: Vec<usize>,
    pub len: usize,
}

// SAFETY: it only reads the chunks, which never change, and calls nothing of their library.
unsafe impl Sync for Rows<'_> {}

impl<'a> Rows<'a> {
    #[inline]
    fn try_get(&self, row: usize) -> Result<&'a [u8], &'static str> {
        let chunk = self.starts.partition_point(|&start| start <= row) - 1;
        // SAFETY: each chunk has the layout of the column's schema.
        unsafe { self.column.layout.item(&self.column.chunks[chunk], row - self.starts[chunk]) }
    }

    pub fn get(&self, row: usize) -> &'a [u8] {
        self.try_get(row).expect("every row was checked")
    }
}
