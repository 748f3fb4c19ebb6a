//! Bulk loads, which Ctrl-C can stop at any stage.

use std::sync::mpsc::channel;
use std::sync::{Mutex, PoisonError};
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
    replaces: bool,
    /// Whether the user has ended it. If an error has, leaving the `with` block must not look like success.
    is_settled: bool,
}

impl Ingestion {
    pub fn new(py: Python<'_>, keyspace: &Keyspace, replaces: bool) -> PyResult<Self> {
        let load = keyspace.held.detach(py, |keyspace| keyspace.ingestion())?;
        Ok(Self {
            load: Held::new(&keyspace.held.session, "load", load.into()),
            replaces,
            is_settled: false,
        })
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
        let (py, session) = (pairs.py(), self.load.session.clone());
        let push = |keys: &[&[u8]], values: &[&[u8]]| {
            let load = self.load.get_mut()?.get_mut().unwrap_or_else(PoisonError::into_inner);
            session.detach(py, |_| {
                keys.iter().zip(values).try_for_each(|(key, value)| match ttl {
                    Some(Ttl(ttl)) => load.push_with_ttl(key, value, ttl),
                    None => load.push(key, value),
                })
            })
        };
        let pushed = Pairs::new(pairs, values).and_then(|mut pairs| pairs.for_each_piece(push));
        pushed.inspect_err(|_| self.load.end())
    }

    /// Makes all the pairs visible at once, durably, and ends the load.
    pub fn commit(&mut self, py: Python<'_>) -> PyResult<()> {
        self.is_settled = true;
        let mut load = self.load.take()?.into_inner().unwrap_or_else(PoisonError::into_inner);
        let ((sender, signals), mut checked) = (channel(), Instant::now());
        load.stop_when(move || {
            if checked.elapsed() < BETWEEN_SIGNAL_CHECKS {
                return false;
            }
            checked = Instant::now();
            Python::attach(|py| py.check_signals()).map_err(|raised| sender.send(raised)).is_err()
        });
        let commit = if self.replaces {
            skipstone::Ingestion::commit_replacing
        } else {
            skipstone::Ingestion::commit
        };
        let committed = self.load.session.detach(py, |_| commit(load));
        signals.try_recv().map_or(committed, Err)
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
