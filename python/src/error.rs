//! From the store's and the filters' errors to the exceptions in `skipstone/_errors.py`.

use pyo3::exceptions::{PyMemoryError, PyTypeError};
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(skipstone._errors, Error);
import_exception!(skipstone._errors, InvalidInputError);
import_exception!(skipstone._errors, NotFoundError);
import_exception!(skipstone._errors, ConflictError);
import_exception!(skipstone._errors, LockedError);
import_exception!(skipstone._errors, ReadOnlyError);
import_exception!(skipstone._errors, ClosedError);
import_exception!(skipstone._errors, ForkedError);
import_exception!(skipstone._errors, IoError);
import_exception!(skipstone._errors, NeedsReopenError);
import_exception!(skipstone._errors, DamagedError);
import_exception!(skipstone._errors, UnsupportedError);

#[cold]
pub fn invalid(message: impl Into<String>) -> PyErr {
    InvalidInputError::new_err(message.into())
}

/// A `TypeError` that names what was `wanted`, and the type that came instead.
#[cold]
pub fn wrong_type(wanted: &str, found: &Bound<'_, PyAny>) -> PyErr {
    match found.get_type().fully_qualified_name() {
        Ok(name) => PyTypeError::new_err(format!("expected {wanted}, not {name}")),
        Err(error) => error,
    }
}

/// An error that has an exception to stand for it.
pub trait Exception {
    fn exception(self) -> PyErr;
}

impl Exception for skipstone::Error {
    #[cold]
    fn exception(self) -> PyErr {
        let message = self.to_string();
        match self {
            Self::InvalidInput(_) => invalid(message),
            Self::NotFound(_) => NotFoundError::new_err(message),
            Self::Conflict(_) => ConflictError::new_err(message),
            Self::Locked { .. } => LockedError::new_err(message),
            Self::ReadOnly => ReadOnlyError::new_err(message),
            Self::Closed => ClosedError::new_err(message),
            // On Windows the code is no `errno`.
            Self::Io { source, .. } => match source.raw_os_error().filter(|_| cfg!(unix)) {
                Some(errno) => IoError::new_err((errno, message)),
                None => IoError::new_err(message),
            },
            Self::NeedsReopen(_) => NeedsReopenError::new_err(message),
            Self::Damaged { path, offset, .. } => {
                DamagedError::new_err((message, path.into_os_string(), offset))
            }
            Self::Unsupported { .. } => UnsupportedError::new_err(message),
            _ => Error::new_err(message),
        }
    }
}

impl Exception for skipstone_filter::Error {
    #[cold]
    fn exception(self) -> PyErr {
        let message = self.to_string();
        match self {
            Self::OutOfMemory { .. } => PyMemoryError::new_err(message),
            Self::Damaged(_) => DamagedError::new_err(message),
            Self::Unsupported(_) => UnsupportedError::new_err(message),
            _ => invalid(message),
        }
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Exception> OrRaise<T> for Result<T, E> {
    #[inline(always)]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(E::exception)
    }
}
