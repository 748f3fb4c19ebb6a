//! The arguments of batch calls: many keys or values, as an iterable, a NumPy array or an Arrow column.
//!
//! They are read a *piece* at a time. A piece is plain slices, so it can be used without the GIL.
//! Pieces keep memory bounded, and Ctrl-C is noticed between them.

mod arrow;
mod arrow_abi;
mod matrix;
mod pairs;

use pyo3::exceptions::PyImportError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyIterator, PyList, PyMemoryView, PyString, PyTuple};

use self::arrow::ArrowColumn;
use self::matrix::Matrix;
pub use self::pairs::Pairs;
use crate::convert::{Data, WHY_NOT_NUMPY_S};
use crate::error::{invalid, wrong_type};

/// When a piece is full.
#[derive(Clone, Copy)]
pub struct Limit {
    items: usize,
    copied_bytes: usize,
}

impl Limit {
    /// Enough work to be worth releasing the GIL for.
    pub const PIECE: Self = Self { items: 1 << 16, copied_bytes: 8 << 20 };
    pub const NONE: Self = Self { items: usize::MAX, copied_bytes: usize::MAX };
}

pub struct Piece<'a> {
    pub items: Vec<&'a [u8]>,
    pub is_last: bool,
}

/// Items that had to be copied, end to end.
#[derive(Default)]
struct Copies {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Copies {
    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    #[inline]
    fn push(&mut self, item: &Bound<'_, PyAny>) -> PyResult<()> {
        self.bytes.extend_from_slice(&item.extract::<Data>()?);
        self.ends.push(self.bytes.len());
        Ok(())
    }

    #[inline]
    fn is_full(&self, limit: Limit) -> bool {
        self.ends.len() >= limit.items || self.bytes.len() >= limit.copied_bytes
    }

    fn piece(&self, is_last: bool) -> Piece<'_> {
        let mut start = 0;
        let item = |&end: &usize| &self.bytes[std::mem::replace(&mut start, end)..end];
        Piece { items: self.ends.iter().map(item).collect(), is_last }
    }
}

/// A whole column that lies in memory, and gives any row at once.
pub enum InPlace<'a> {
    Matrix(matrix::Rows<'a>),
    Arrow(arrow::Rows<'a>),
    Repeated(&'a [u8]),
}

impl<'a> InPlace<'a> {
    /// `None` stands for as many as are wanted.
    fn len(&self) -> Option<usize> {
        match self {
            Self::Matrix(rows) => Some(rows.len),
            Self::Arrow(rows) => Some(rows.len),
            Self::Repeated(_) => None,
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &'a [u8] {
        match self {
            Self::Matrix(rows) => rows.get(row),
            Self::Arrow(rows) => rows.get(row),
            Self::Repeated(item) => item,
        }
    }
}

enum Source<'py> {
    Objects(Bound<'py, PyIterator>),
    Matrix(Matrix),
    Arrow(ArrowColumn),
}

pub struct Column<'py> {
    py: Python<'py>,
    source: Source<'py>,
    copies: Copies,
    is_array: bool,
}

impl<'py> Column<'py> {
    pub fn new(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let column =
            |source, is_array| Ok(Self { py, source, copies: Copies::default(), is_array });
        if is_one_item(object) {
            return Err(wrong_type("a list, an array or another iterable of keys", object));
        }
        if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            return column(Source::Objects(object.try_iter()?), false);
        }
        // Through Arrow, pandas would cut the first at a zero byte, and polars give the second's addresses.
        if let Some(dtype) = object.getattr_opt(intern!(py, "dtype"))? {
            if dtype.getattr_opt(intern!(py, "kind"))?.is_some_and(|it| it.to_string() == "S") {
                return Err(invalid(WHY_NOT_NUMPY_S));
            } else if dtype.get_type().name()? == "Object" {
                return column(Source::Objects(object.try_iter()?), true);
            }
        }
        if let Some(arrow) = ArrowColumn::of(object)? {
            return column(Source::Arrow(arrow), true);
        }
        if let Some(matrix) = Matrix::of(object)? {
            return column(Source::Matrix(matrix), true);
        }
        column(Source::Objects(object.try_iter()?), object.hasattr(intern!(py, "__array__"))?)
    }

    pub fn next(&mut self, limit: Limit) -> PyResult<Piece<'_>> {
        self.py.check_signals()?;
        self.copies.clear();
        match &mut self.source {
            Source::Matrix(matrix) => Ok(matrix.next(limit, &mut self.copies)),
            Source::Arrow(arrow) => arrow.next(limit.items),
            Source::Objects(objects) => {
                while !self.copies.is_full(limit) {
                    let Some(object) = objects.next() else { return Ok(self.copies.piece(true)) };
                    self.copies.push(&object?)?;
                }
                Ok(self.copies.piece(false))
            }
        }
    }

    /// `None` unless it can be read in place. No piece may have been read yet.
    fn in_place(&mut self) -> PyResult<Option<InPlace<'_>>> {
        Ok(match &mut self.source {
            Source::Matrix(matrix) => matrix.rows().map(InPlace::Matrix),
            Source::Arrow(arrow) => Some(InPlace::Arrow(arrow.rows(self.py)?)),
            Source::Objects(_) => None,
        })
    }

    pub fn for_each_piece(
        &mut self,
        mut visit: impl FnMut(&Piece) -> PyResult<()>,
    ) -> PyResult<()> {
        loop {
            let piece = self.next(Limit::PIECE)?;
            visit(&piece)?;
            if piece.is_last {
                return Ok(());
            }
        }
    }

    /// Asks `answer` about each piece. The result is a NumPy array if the column is an array and
    /// NumPy is installed, and otherwise a list.
    pub fn answers(
        mut self,
        mut answer: impl FnMut(&Piece) -> PyResult<Vec<bool>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut all) = (self.py, Vec::new());
        self.for_each_piece(|piece| answer(piece).map(|answers| all.extend(answers)))?;
        if self.is_array
            && let Some(from_buffer) = numpy_from_buffer(py)?
        {
            let bytes: Vec<u8> = all.into_iter().map(u8::from).collect();
            return from_buffer.bind(py).call1((PyByteArray::new(py, &bytes), intern!(py, "?")));
        }
        Ok(PyList::new(py, all)?.into_any())
    }
}

/// Whether `object` is one key or value, which would iterate as characters or numbers.
fn is_one_item(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyBytes>()
        || object.is_instance_of::<PyString>()
        || object.is_instance_of::<PyByteArray>()
        || (object.is_instance_of::<PyMemoryView>() && object.extract::<Data>().is_ok())
}

fn numpy_from_buffer(py: Python<'_>) -> PyResult<&'static Option<Py<PyAny>>> {
    static FUNCTION: PyOnceLock<Option<Py<PyAny>>> = PyOnceLock::new();
    FUNCTION.get_or_try_init(py, || match py.import("numpy") {
        Ok(numpy) => Ok(Some(numpy.getattr("frombuffer")?.unbind())),
        Err(error) if error.is_instance_of::<PyImportError>(py) => Ok(None),
        Err(error) => Err(error),
    })
}
