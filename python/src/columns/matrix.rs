//! A 2-D array of bytes with an item in each row, read through the buffer protocol.
#![allow(unsafe_code)]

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

    /// The next rows. They are lent in place if each is contiguous, and otherwise go through `copies`.
    pub fn next<'a>(&'a mut self, limit: Limit, copies: &'a mut Copies) -> Piece<'a> {
        let (rows, row_stride) = (self.buffer.shape()[0], self.buffer.strides()[0]);
        let (base, row_bytes) = (self.buffer.buf_ptr().cast::<u8>(), self.row_bytes);
        let start_of = move |row: usize| base.wrapping_offset(row as isize * row_stride);
        if self.byte_stride == 1 && row_bytes > 0 {
            let first = self.next_row;
            self.next_row += limit.items.min(rows - first);
            // SAFETY: by its shape and strides, the buffer holds these bytes. As with any function that
            // takes an array, other threads must not write to it during the call.
            let row = |row| unsafe { std::slice::from_raw_parts(start_of(row), row_bytes) };
            let items = (first..self.next_row).map(row).collect();
            return Piece { items, is_last: self.next_row == rows };
        }
        while self.next_row < rows && !copies.is_full(limit) {
            let start = start_of(self.next_row);
            // SAFETY: as above.
            let byte = |at: usize| unsafe { *start.offset(at as isize * self.byte_stride) };
            copies.bytes.extend((0..row_bytes).map(byte));
            copies.ends.push(copies.bytes.len());
            self.next_row += 1;
        }
        copies.piece(self.next_row == rows)
    }
}
