//! Bulk loads, which Ctrl-C can stop at any stage.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::columns::Pairs;
use crate::convert::Ttl;
use crate::keyspace::Keyspace;
use crate::session::{BETWEEN_SIGNAL_CHECKS, Held};

/// A bulk load that takes its pairs in several calls. None is visible until the commit.
///
/// A `with` block commits it, unless the block raises.
#[pyclass(module = "skipstone")]
pub struct Ingestion {
    /// The mutex is never locked. It lets threads share the object, which a Python class must allow.
    load: Held<Mutex<skipstone::Ingestion>>,
    interrupt: Interrupt,
    replaces: bool,
    /// Whether the user has ended it. If an error has, leaving the `with` block must not look like success.
    is_settled: bool,
}

impl Ingestion {
    pub fn new(py: Python<'_>, keyspace: &Keyspace, replaces: bool) -> PyResult<Self> {
        let mut load = keyspace.held.detach(py, |keyspace| keyspace.ingestion())?;
        let (interrupt, mut checked) = (Interrupt::default(), Instant::now());
        let raised = interrupt.0.clone();
        load.stop_when(move || {
            if checked.elapsed() < BETWEEN_SIGNAL_CHECKS {
                return false;
            }
            checked = Instant::now();
            Python::attach(|py| py.check_signals()).map_err(|error| raised.set(error)).is_err()
        });
        let load = Held::new(&keyspace.held.session, "load", load.into());
        Ok(Self { load, interrupt, replaces, is_settled: false })
    }

    /// Runs `work` on the load without the GIL.
    fn detach(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut skipstone::Ingestion) -> skipstone::Result<()> + Send,
    ) -> PyResult<()> {
        let session = self.load.session.clone();
        let load = self.load.get_mut()?.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.interrupt.or(py, session.detach(py, |_| work(load)))
    }

    fn push(&mut self, py: Python<'_>, mut pairs: Pairs, ttl: Option<Ttl>) -> PyResult<()> {
        if ttl.is_none()
            && let Some((count, keys, values)) = pairs.in_place()?
        {
            let (keys, values) = (&keys, &values);
            return self.detach(py, |load| {
                load.push_indexed(count, |row| keys.get(row), |row| values.get(row))
            });
        }
        pairs.for_each_piece(|keys, values| {
            self.detach(py, |load| {
                keys.iter().zip(values).try_for_each(|(key, value)| match ttl {
                    Some(Ttl(ttl)) => load.push_with_ttl(key, value, ttl),
                    None => load.push(key, value),
                })
            })
        })
    }
}

/// What a signal's handler has raised during the load.
#[derive(Default)]
struct Interrupt(Arc<OnceLock<PyErr>>);

impl Interrupt {
    fn or(&self, py: Python<'_>, result: PyResult<()>) -> PyResult<()> {
        self.0.get().map_or(result, |raised| Err(raised.clone_ref(py)))
    }
}

#[pymethods]
impl Ingestion {
    /// Adds pairs, in any of the forms that Keyspace.ingest takes. An error ends the load.
    #[pyo3(signature = (pairs, /, values=None, *, ttl=None))]
    pub fn extend(
        &mut self,
        pairs: &Bound<'_, PyAny>,
        values: Option<&Bound<'_, PyAny>>,
        ttl: Option<Ttl>,
    ) -> PyResult<()> {
        let pushed = Pairs::new(pairs, values).and_then(|all| self.push(pairs.py(), all, ttl));
        pushed.inspect_err(|_| self.load.end())
    }

    /// Makes all the pairs visible at once, durably, and ends the load.
    pub fn commit(&mut self, py: Python<'_>) -> PyResult<()> {
        self.is_settled = true;
        let load = self.load.take()?.into_inner().unwrap_or_else(PoisonError::into_inner);
        let commit = |_: &_| if self.replaces { load.commit_replacing() } else { load.commit() };
        self.interrupt.or(py, self.load.session.detach(py, commit))
    }

    /// Ends the load, and leaves nothing of it behind.
    fn rollback(&mut self) {
        self.is_settled = true;
        self.load.end();
    }

    fn __enter__(this: PyRef<'_, Self>) -> PyResult<PyRef<'_, Self>> {
        this.load.get()?;
        Ok(this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&mut self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        if exception.get_item(0)?.is_none() && !self.is_settled {
            return self.commit(exception.py());
        }
        self.rollback();
        Ok(())
    }
}
