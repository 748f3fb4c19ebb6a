//! The iterator that scans return.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyGenericAlias, PyType};

use crate::convert::Data;
use crate::error::OrRaise;
use crate::session::{Held, Session};

/// What a scan yields of each entry.
#[derive(Clone, Copy)]
pub enum Part {
    Keys,
    Values,
    Items,
}

/// An iterator over a range of keys, as they were when it was made.
///
/// It keeps the store's files of that moment from being deleted until it is closed or dropped.
#[pyclass(module = "skipstone")]
pub struct Scan {
    iter: Held<skipstone::Iter>,
    part: Part,
}

impl Scan {
    pub fn new(session: &Arc<Session>, iter: skipstone::Iter, part: Part) -> Self {
        Self { iter: Held::new(session, "scan", iter), part }
    }
}

#[pymethods]
impl Scan {
    #[classmethod]
    #[pyo3(signature = (item, /))]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        item: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyGenericAlias>> {
        PyGenericAlias::new(class.py(), class, item)
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(entry) = self.iter.step(py, skipstone::Iter::next_ref)? else { return Ok(None) };
        let (key, value) = entry.or_raise()?;
        let bytes = |bytes| PyBytes::new(py, bytes).into_any();
        Ok(Some(match self.part {
            Part::Keys => bytes(key),
            Part::Values => bytes(value),
            Part::Items => (bytes(key), bytes(value)).into_pyobject(py)?.into_any(),
        }))
    }

    /// Moves to the first key at or above `key`, or in a reversed scan at or below it.
    /// The scan keeps its moment and its bounds.
    fn seek(&mut self, py: Python<'_>, key: Data) -> PyResult<()> {
        self.iter.step(py, |iter| iter.seek(&*key))
    }

    /// Goes through the entries that are left, and returns their number.
    fn count(&mut self, py: Python<'_>) -> PyResult<usize> {
        const AT_ONCE: usize = 1 << 20;
        let (session, mut count) = (self.iter.session.clone(), 0);
        loop {
            let iter = self.iter.get_mut()?;
            let has_more = session.detach(py, |_| {
                for _ in 0..AT_ONCE {
                    let Some(_) = iter.next_ref().transpose()? else { return Ok(false) };
                    count += 1;
                }
                Ok(true)
            })?;
            if !has_more {
                return Ok(count);
            }
            py.check_signals()?;
        }
    }

    /// Ends the scan.
    fn close(&mut self) {
        self.iter.end();
    }
}
