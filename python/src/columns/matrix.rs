//! A 2-D array of bytes with an item in each row, read through the buffer protocol.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

use super::{Copies, Limit, Piece};
use crate::convert::WHY_NOT_NUMPY_S;
use crate::error::invalid;

pub struct Matrix {
    /// While this is held, the array can be neither freed nor resized.
    buffer: PyUntypedBuffer,
    row_bytes: usize,
    /// The distance from one byte of a row to the next.
    byte_stride: isize,
    next_row: usize,
}

impl Matrix {
    /// `None` if `object` has no buffer, or one of objects or text, and so is to be iterated.
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let Ok(buffer) = PyUntypedBuffer::get(object) else { return Ok(None) };
        let format = buffer.format().to_string_lossy().into_owned();
        let code = format.trim_start_matches(|c: char| c.is_ascii_digit() || "@=<>!".contains(c));
        let (row_bytes, byte_stride) = match (code, buffer.shape()) {
            ("O" | "w", [_]) => return Ok(None),
            ("s", _) => return Err(invalid(WHY_NOT_NUMPY_S)),
            // NumPy's V type.
            ("x", [_]) => (buffer.item_size(), 1),
            ("B", &[_, row_bytes]) if buffer.item_size() == 1 && buffer.suboffsets().is_none() => {
                (row_bytes, buffer.strides()[1])
            }
            (_, shape) => {
                let kind = object.getattr("dtype").map_or(format.clone(), |kind| kind.to_string());
                return Err(PyTypeError::new_err(format!(
                    "expected a 2-D array of uint8 with an item in each row, not a {}-D array of {kind}",
                    shape.len()
                )));
            }
        };
        if object.hasattr(intern!(object.py(), "mask"))? {
            return Err(invalid("a masked array has missing items; drop or fill them first"));
        }
        Ok(Some(Self { buffer, row_bytes, byte_stride, next_row: 0 }))
    }

    /// `None` unless each row is contiguous.
    pub fn rows(&self) -> Option<Rows<'_>> {
        (self.byte_stride == 1 && self.row_bytes > 0).then(|| Rows {
            first: self.buffer.buf_ptr().cast(),
            stride: self.buffer.strides()[0],
            row_bytes: self.row_bytes,
            len: self.buffer.shape()[0],
            _matrix: PhantomData,
        })
    }

    /// The next rows. They are lent in place if each is contiguous, and otherwise go through `copies`.
    pub fn next<'a>(&'a mut self, limit: Limit, copies: &'a mut Copies) -> Piece<'a> {
        let (first, len) = (self.next_row, self.buffer.shape()[0]);
        if self.rows().is_some() {
            self.next_row += limit.items.min(len - first);
            let rows = self.rows().expect("it has not changed");
            let items = (first..self.next_row).map(|row| rows.get(row)).collect();
            return Piece { items, is_last: self.next_row == len };
        }
        while self.next_row < len && !copies.is_full(limit) {
            let start = self.next_row as isize * self.buffer.strides()[0];
            let place = |at: usize| {
                self.buffer
                    .buf_ptr()
                    .cast::<u8>()
                    .wrapping_offset(start + at as isize * self.byte_stride)
            };
            // SAFETY: as in `Rows::get`.
            copies.bytes.extend((0..self.row_bytes).map(|at| unsafe { *place(at) }));
            copies.ends.push(copies.bytes.len());
            self.next_row += 1;
        }
        copies.piece(self.next_row == len)
    }
}

/// The rows of a matrix, each of which is contiguous.
pub struct Rows<'a> {
    first: *const u8,
    stride: isize,
    row_bytes: usize,
    pub len: usize,
    _matrix: PhantomData<&'a Matrix>,
}

// SAFETY: it only reads.
unsafe impl Sync for Rows<'_> {}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn get(&self, row: usize) -> &'a [u8] {
        assert!(row < self.len);
        // SAFETY: by its shape and strides, the buffer holds these bytes. As with any function that
        // takes an array, other threads must not write to it during the call.
        unsafe {
            std::slice::from_raw_parts(
                self.first.offset(row as isize * self.stride),
                self.row_bytes,
            )
        }
    }
}
