//! Single arguments and results: keys and values, times to live, key ranges and reports.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::{Bound as Edge, Deref};
use std::time::Duration;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDelta, PyString};
use pyo3::{ffi, intern};

use crate::error::{Error, invalid, wrong_type};

pub const WHY_NOT_NUMPY_S: &str = "NumPy's S type cannot tell a key's trailing zero bytes from \
    padding; pass array.view('uint8').reshape(len(array), -1) for digests, or array.tolist() for text";

/// A key or a value. It is borrowed from `bytes` or `str`, which cannot change, and otherwise copied.
pub struct Data<'a>(Cow<'a, [u8]>);

impl Deref for Data<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<'a, 'py> FromPyObject<'a, 'py> for Data<'a> {
    type Error = PyErr;

    #[inline(always)]
    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        if !object.is_exact_instance_of::<PyBytes>() {
            return other_data(object).map(Self);
        }
        let (mut start, mut len) = (std::ptr::null_mut(), 0);
        // SAFETY: the call cannot fail on `bytes`, and gives memory that is constant while the object
        // lives. PyO3's own way takes three calls into Python.
        Ok(Self(Cow::Borrowed(unsafe {
            ffi::PyBytes_AsStringAndSize(object.as_ptr(), &raw mut start, &raw mut len);
            std::slice::from_raw_parts(start.cast(), len as usize)
        })))
    }
}

#[inline(never)]
fn other_data<'a>(object: Borrowed<'a, '_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if object.is_instance_of::<PyString>() {
        return Ok(object.extract::<&str>()?.as_bytes().into());
    }
    if object.is_instance_of::<PyBytes>() {
        if object.get_type().fully_qualified_name()? == "numpy.bytes_" {
            return Err(invalid(WHY_NOT_NUMPY_S));
        }
        return Ok(object.extract::<&[u8]>()?.into());
    }
    // An item of NumPy's V type, unless it is a record.
    if object.get_type().fully_qualified_name()? == "numpy.void"
        && object.getattr("dtype")?.getattr("names")?.is_none()
    {
        return Ok(object.call_method0("tobytes")?.extract::<&[u8]>()?.to_vec().into());
    }
    // A number or an array of wider items has bytes too, but they depend on the machine.
    match PyBuffer::<u8>::get(&object) {
        Ok(buffer) if buffer.dimensions() == 1 => Ok(buffer.to_vec(object.py())?.into()),
        _ => Err(wrong_type("bytes, str or a buffer of bytes", &object)),
    }
}

/// A time to live, given as seconds or a `timedelta`.
#[derive(Clone, Copy)]
pub struct Ttl(pub Duration);

impl FromPyObject<'_, '_> for Ttl {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match object.extract() {
            Ok(seconds) => seconds,
            Err(_) if object.is_instance_of::<PyDelta>() => {
                object.call_method0(intern!(object.py(), "total_seconds"))?.extract()?
            }
            Err(_) => return Err(wrong_type("seconds or a timedelta", &object)),
        };
        Duration::try_from_secs_f64(seconds).map(Self).map_err(|_| {
            invalid(format!("a time to live must be finite and not negative, not {seconds:?} s"))
        })
    }
}

pub type Bounds<'a> = (Edge<&'a [u8]>, Edge<&'a [u8]>);

/// The keys from `start` up to but not including `stop`.
pub fn bounds<'a>(start: &'a Option<Data>, stop: &'a Option<Data>) -> Bounds<'a> {
    (
        start.as_deref().map_or(Edge::Unbounded, Edge::Included),
        stop.as_deref().map_or(Edge::Unbounded, Edge::Excluded),
    )
}

pub fn optional_bytes(
    py: Python<'_>,
    value: Option<impl AsRef<[u8]>>,
) -> Option<Bound<'_, PyBytes>> {
    value.map(|value| PyBytes::new(py, value.as_ref()))
}

/// Calls a function of `skipstone/_support.py`.
pub fn support<'py>(
    py: Python<'py>,
    function: &str,
    arguments: impl pyo3::call::PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import(intern!(py, "skipstone._support"))?.call_method1(function, arguments)
}

/// A `Report` of `fields`, which prints as `text` if there is one.
pub fn report<'py>(
    py: Python<'py>,
    fields: &impl serde::Serialize,
    text: Option<String>,
) -> PyResult<Bound<'py, PyAny>> {
    let json = serde_json::to_string(fields).map_err(|error| Error::new_err(error.to_string()))?;
    support(py, "report", (json, text))
}
