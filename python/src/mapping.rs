//! A keyspace as a `MutableMapping`. Each method is atomic, which those of the base class would not be.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::columns::Pairs;
use crate::convert::{Data, optional_bytes, support};
use crate::error::OrRaise;
use crate::keyspace::Keyspace;
use crate::reads::Span;
use crate::scan::{Part, Scan};
use crate::session::Held;

#[cold]
fn missing(key: &Bound<'_, PyAny>) -> PyErr {
    PyKeyError::new_err(key.clone().unbind())
}

impl Keyspace {
    /// Deletes the key, and returns the value that it had.
    fn take(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<Vec<u8>>> {
        let (py, key, mut taken) = (key.py(), key.extract::<Data>()?, None);
        self.held.detach(py, |this| {
            this.update(&*key, |old| {
                taken = old.map(Vec::from);
                None
            })
        })?;
        Ok(taken)
    }

    fn update_one<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        change: &Py<PyAny>,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let (py, key, this) = (key.py(), key.extract::<Data>()?, self.held.get()?);
        let call = |old: Option<&[u8]>| {
            let new = Python::attach(|py| {
                let new = change.call1(py, (optional_bytes(py, old),))?;
                // The function may have forked.
                self.held.get()?;
                Ok(new.extract::<Option<Data>>(py)?.map(|new| new.to_vec()))
            });
            // Unwinding is how a closure tells `update` to change nothing.
            new.unwrap_or_else(|raised: PyErr| resume_unwind(Box::new(raised)))
        };
        match py.detach(|| catch_unwind(AssertUnwindSafe(|| this.update(&*key, call)))) {
            Ok(new) => Ok(optional_bytes(py, new.or_raise()?)),
            Err(cause) => Err(*cause.downcast().unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }

    fn update_many<'py>(
        &self,
        py: Python<'py>,
        sources: impl Iterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let session = &self.held.session;
        let mut batch = Held::new(session, "batch", session.db()?.batch());
        for source in sources {
            Pairs::new(&source, None)?.for_each_piece(|keys, values| {
                let (batch, this) = (batch.get_mut()?, self.held.get()?);
                keys.iter().zip(values).for_each(|(key, value)| batch.insert(this, key, value));
                Ok(())
            })?;
        }
        let batch = batch.take()?;
        session.detach(py, |_| batch.commit())
    }
}

#[pymethods]
impl Keyspace {
    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        let data: Data = key.extract()?;
        self.reader()?.get(key.py(), &data)?.ok_or_else(|| missing(key))
    }

    fn __contains__(&self, py: Python<'_>, key: Data) -> PyResult<bool> {
        self.reader()?.contains(py, &key)
    }

    fn __setitem__(&self, py: Python<'_>, key: Data, value: Data) -> PyResult<()> {
        self.insert(py, key, value, None)
    }

    fn __delitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<()> {
        self.take(key)?.map(drop).ok_or_else(|| missing(key))
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.reader()?.len(py)?.try_into()?)
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(!self.reader()?.is_empty(py)?)
    }

    fn __iter__(&self) -> PyResult<Scan> {
        self.reader()?.scan(Part::Keys, Span::default())
    }

    /// A scan of the keys, from the last to the first.
    fn __reversed__(&self) -> PyResult<Scan> {
        self.reader()?.scan(Part::Keys, Span { reverse: true, ..Span::default() })
    }

    fn __eq__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        support(this.py(), "mappings_equal", (this, other))
    }

    /// Deletes the key and returns its value. If it has none, returns the default or raises KeyError.
    #[pyo3(signature = (key, /, *default))]
    fn pop<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        default: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if default.len() > 1 {
            return Err(PyTypeError::new_err("pop takes a key and at most one default"));
        }
        let value = optional_bytes(key.py(), self.take(key)?).map(Bound::into_any);
        value.or_else(|| default.iter().next()).ok_or_else(|| missing(key))
    }

    /// Deletes the first key, and returns it with its value. Raises KeyError if there is none.
    fn popitem<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyBytes>, Bound<'py, PyBytes>)> {
        let this = self.held.get()?;
        let first = self.held.session.detach(py, |db| {
            db.transact(|tx| {
                let first = tx.iter(this).next().transpose()?;
                Ok(first.inspect(|(key, _)| tx.remove(this, key)))
            })
        })?;
        let (key, value) = first.ok_or_else(|| PyKeyError::new_err("the keyspace is empty"))?;
        Ok((PyBytes::new(py, &key), PyBytes::new(py, &value)))
    }

    /// Sets the key's value to `default` unless it has one, and returns the value that it then has.
    #[pyo3(signature = (key, default, /))]
    fn setdefault<'py>(
        &self,
        py: Python<'py>,
        key: Data,
        default: Data,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let found =
            self.held.detach(py, |this| this.multi_insert_if_absent([(&*key, &*default)]))?;
        Ok(PyBytes::new(py, found[0].as_deref().unwrap_or(&default)))
    }

    /// update(pairs) writes a mapping or an iterable of pairs, as a dict's does, in one atomic batch.
    ///
    /// update(key, function) replaces the key's value with function(value), atomically, and returns the
    /// new value. None stands for an absent key on both sides. The function is called once, and if it
    /// raises, nothing changes.
    #[pyo3(signature = (*arguments, **pairs))]
    fn update<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        pairs: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        match (arguments.len(), pairs) {
            (0 | 1, pairs) => {
                let sources = arguments.iter().chain(pairs.map(Bound::into_any));
                self.update_many(arguments.py(), sources).map(|()| None)
            }
            (2, None) => self.update_one(&arguments.get_item(0)?, &arguments.get_item(1)?.unbind()),
            _ => Err(PyTypeError::new_err("update takes pairs, or a key and a function")),
        }
    }
}
