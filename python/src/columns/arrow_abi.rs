//! The three structures of Arrow's C data interface, and taking them over from Python's capsules.
//!
//! Each has a `release` callback, which is null once it has been released or moved from.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::invalid;

#[repr(C)]
pub struct Schema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const c_char,
    flags: i64,
    n_children: i64,
    children: *mut *mut Schema,
    dictionary: *mut Schema,
    release: Option<unsafe extern "C" fn(*mut Schema)>,
    private_data: *mut c_void,
}

#[repr(C)]
pub struct Array {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const u8,
    children: *mut *mut Array,
    dictionary: *mut Array,
    release: Option<unsafe extern "C" fn(*mut Array)>,
    private_data: *mut c_void,
}

#[repr(C)]
pub struct Stream {
    get_schema: Option<Getter<Schema>>,
    get_next: Option<Getter<Array>>,
    get_last_error: Option<unsafe extern "C" fn(*mut Stream) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut Stream)>,
    private_data: *mut c_void,
}

type Getter<T> = unsafe extern "C" fn(*mut Stream, *mut T) -> c_int;

macro_rules! owned {
    ($type:ident, $capsule_name:literal) => {
        impl $type {
            fn released() -> Self {
                // SAFETY: every field is a number, a raw pointer or an optional function.
                unsafe { std::mem::zeroed() }
            }

            /// Moves the structure out of `capsule`.
            pub fn take(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
                let place = capsule.cast::<PyCapsule>()?.pointer_checked(Some($capsule_name))?;
                // SAFETY: a capsule of this name holds this structure, which may be moved bit by bit.
                let taken = unsafe { place.cast::<Self>().replace(Self::released()) };
                taken
                    .release
                    .map(|_| taken)
                    .ok_or_else(|| invalid("the Arrow data was already used"))
            }
        }

        impl Drop for $type {
            fn drop(&mut self) {
                if let Some(release) = self.release {
                    // SAFETY: this is the structure's one owner.
                    unsafe { release(self) }
                }
            }
        }
    };
}

owned!(Schema, c"arrow_schema");
owned!(Array, c"arrow_array");
owned!(Stream, c"arrow_array_stream");

impl Schema {
    /// The code of its type. For a dictionary, that is the type of the indices.
    pub fn format(&self) -> &str {
        // SAFETY: a schema always has a format, which is a C string.
        unsafe { CStr::from_ptr(self.format) }.to_str().unwrap_or_default()
    }

    pub fn dictionary(&self) -> Option<&Self> {
        // SAFETY: it is null or a schema that lives as long as this one.
        unsafe { self.dictionary.as_ref() }
    }
}

impl Array {
    pub fn len(&self) -> usize {
        self.length as usize
    }

    /// Where its first row is in its buffers. A slice shares the buffers of the whole.
    pub fn offset(&self) -> usize {
        self.offset as usize
    }

    #[inline]
    pub fn buffers(&self) -> &[*const u8] {
        if self.n_buffers <= 0 {
            return &[];
        }
        // SAFETY: the list has this length, and lives as long as the array.
        unsafe { std::slice::from_raw_parts(self.buffers, self.n_buffers as usize) }
    }

    #[inline]
    pub fn dictionary(&self) -> Option<&Self> {
        // SAFETY: it is null or an array that lives as long as this one.
        unsafe { self.dictionary.as_ref() }
    }

    /// Whether any row may be null. Only then does the first buffer say which.
    #[inline]
    pub fn may_have_nulls(&self) -> bool {
        self.null_count != 0 && self.buffers().first().is_some_and(|bitmap| !bitmap.is_null())
    }
}

impl Stream {
    pub fn schema(&mut self) -> PyResult<Schema> {
        let schema = self.get(self.get_schema, Schema::released())?;
        schema.release.map(|_| schema).ok_or_else(|| invalid("the Arrow stream has no schema"))
    }

    pub fn next_array(&mut self) -> PyResult<Option<Array>> {
        let array = self.get(self.get_next, Array::released())?;
        Ok(array.release.map(|_| array))
    }

    fn get<T>(&mut self, getter: Option<Getter<T>>, mut out: T) -> PyResult<T> {
        // SAFETY: the stream has not been released, and `out` is an empty place for the result.
        if getter.is_some_and(|getter| unsafe { getter(self, &raw mut out) } == 0) {
            return Ok(out);
        }
        // SAFETY: after a failure this gives null, or a C string that lasts until the next call.
        let reason = self.get_last_error.and_then(|get| unsafe {
            get(self).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        });
        Err(invalid(format!("the Arrow stream failed: {}", reason.unwrap_or_default())))
    }
}
