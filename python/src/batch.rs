//! Batches and transactions, which have the same writes.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::convert::{Data, Ttl, bounds};
use crate::error::{Exception, invalid};
use crate::keyspace::Keyspace;
use crate::options;
use crate::reads::{Moment, Reader};
use crate::session::{Held, Session};

/// Writes that take effect together and in order, or not at all. They take the keyspace first.
///
/// A `with` block commits it, unless the block raises.
#[pyclass(module = "skipstone")]
pub struct Batch {
    held: Held<skipstone::Batch>,
}

/// Reads and writes over any keyspaces that take effect at one instant, or not at all.
///
/// It has the reads of a snapshot, which also see its own writes, and the writes of a batch.
/// A `with` block commits it, unless the block raises.
#[pyclass(module = "skipstone")]
pub struct Transaction {
    held: Held<skipstone::Transaction>,
    is_in_transact: bool,
}

macro_rules! writes {
    ($class:ident) => {
        #[pymethods]
        impl $class {
            /// Sets the key's value, for `ttl` seconds from now if that is given.
            #[pyo3(signature = (keyspace, key, value, ttl=None))]
            fn insert(
                &mut self,
                keyspace: &Keyspace,
                key: Data,
                value: Data,
                ttl: Option<Ttl>,
            ) -> PyResult<()> {
                let (writes, keyspace) = (self.held.get_mut()?, keyspace.held.get()?);
                match ttl {
                    Some(Ttl(ttl)) => writes.insert_with_ttl(keyspace, &*key, &*value, ttl),
                    None => writes.insert(keyspace, &*key, &*value),
                }
                Ok(())
            }

            /// Deletes the key, if it is there.
            fn remove(&mut self, keyspace: &Keyspace, key: Data) -> PyResult<()> {
                self.held.get_mut()?.remove(keyspace.held.get()?, &*key);
                Ok(())
            }

            /// Deletes the keys from `start` up to but not including `stop`. None is an open end.
            fn remove_range(
                &mut self,
                keyspace: &Keyspace,
                start: Option<Data>,
                stop: Option<Data>,
            ) -> PyResult<()> {
                self.held.get_mut()?.remove_range(keyspace.held.get()?, bounds(&start, &stop));
                Ok(())
            }

            /// Deletes the keys that start with `prefix`.
            fn remove_prefix(&mut self, keyspace: &Keyspace, prefix: Data) -> PyResult<()> {
                self.held.get_mut()?.remove_prefix(keyspace.held.get()?, &*prefix);
                Ok(())
            }

            /// Makes the commit "synced" or "buffered", whatever the store's durability is.
            fn set_durability(&mut self, durability: &str) -> PyResult<()> {
                self.held.get_mut()?.set_durability(options::durability(durability)?);
                Ok(())
            }

            /// The memory that its writes will take in the store.
            fn size_bytes(&self) -> PyResult<usize> {
                Ok(self.held.get()?.size_bytes())
            }

            /// Ends it, and discards the writes that have not been committed.
            fn rollback(&mut self) {
                self.held.end();
            }

            fn __enter__(this: PyRef<'_, Self>) -> PyResult<PyRef<'_, Self>> {
                this.held.get()?;
                Ok(this)
            }

            #[pyo3(signature = (*exception))]
            fn __exit__(&mut self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
                let is_done = exception.get_item(0)?.is_none() && !self.held.has_ended();
                let committed = if is_done { self.commit(exception.py()) } else { Ok(()) };
                self.held.end();
                committed
            }
        }
    };
}

writes!(Batch);
writes!(Transaction);

impl Batch {
    pub fn new(session: &Arc<Session>) -> PyResult<Self> {
        Ok(Self { held: Held::new(session, "batch", session.db()?.batch()) })
    }
}

#[pymethods]
impl Batch {
    /// Makes the writes and empties the batch. After an error it keeps them, and can be committed again.
    fn commit(&mut self, py: Python<'_>) -> PyResult<()> {
        let session = self.held.session.clone();
        let batch = self.held.get_mut()?;
        session.detach(py, |_| batch.try_commit())
    }

    fn __len__(&self) -> PyResult<usize> {
        Ok(self.held.get()?.len())
    }
}

impl Transaction {
    pub fn new(py: Python<'_>, session: &Arc<Session>) -> PyResult<Self> {
        let transaction = session.detach(py, |db| Ok(db.transaction()))?;
        Ok(Self { held: Held::new(session, "transaction", transaction), is_in_transact: false })
    }

    #[inline(always)]
    pub fn reader<'a>(&'a self, keyspace: &'a Keyspace) -> PyResult<Reader<'a>> {
        Ok(Reader { moment: Moment::Transaction(self.held.get()?), ..keyspace.reader()? })
    }

    /// Runs `body` under the store's own `transact`.
    pub fn transact(
        py: Python<'_>,
        session: &Arc<Session>,
        body: &Py<PyAny>,
    ) -> PyResult<Py<PyAny>> {
        struct Raised(PyErr);
        impl From<skipstone::Error> for Raised {
            fn from(error: skipstone::Error) -> Self {
                Self(error.exception())
            }
        }
        let db = session.db()?;
        let attempt = |borrowed: &mut skipstone::Transaction| {
            // A Python object cannot borrow, so an empty transaction stands in while it has the real one.
            let held =
                Held::new(session, "transaction", std::mem::replace(borrowed, db.transaction()));
            Python::attach(|py| {
                let object = Bound::new(py, Self { held, is_in_transact: true })?;
                let result = body.call1(py, (&object,));
                let held = &mut object.try_borrow_mut()?.held;
                if !held.has_ended() {
                    *borrowed = held.take()?;
                }
                result
            })
            .map_err(Raised)
        };
        py.detach(|| db.transact(attempt)).map_err(|raised| raised.0)
    }
}

#[pymethods]
impl Transaction {
    /// Makes the writes and ends the transaction. It raises ConflictError, and changes nothing, if
    /// something that it read has changed.
    fn commit(&mut self, py: Python<'_>) -> PyResult<()> {
        if self.is_in_transact {
            return Err(invalid(
                "transact commits the transaction itself, when the function returns",
            ));
        }
        let transaction = self.held.take()?;
        self.held.session.detach(py, |_| transaction.commit())
    }
}
