//! What all the handles of one open store share, and the checks that come before each call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::{ClosedError, Error, Exception, ForkedError, OrRaise};
use crate::fork;

/// How long Ctrl-C may go unnoticed in a long call.
pub const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);

pub struct Session {
    db: skipstone::Db,
    /// For a read-only store, a function that can be pickled and opens it again.
    pub reopen: Option<Py<PyAny>>,
    /// Whether it is in object storage, where any read may wait for the network.
    pub is_remote: bool,
    generation: u64,
    is_closed: AtomicBool,
}

impl Session {
    pub fn new(db: skipstone::Db, reopen: Option<Py<PyAny>>) -> Arc<Self> {
        let is_remote = skipstone::fs::is_url(db.path());
        Arc::new(Self {
            db,
            reopen,
            is_remote,
            generation: fork::generation(),
            is_closed: false.into(),
        })
    }

    /// Whether this is a parent process's writable store, which must not be touched or even dropped.
    #[inline(always)]
    pub fn is_parents_writer(&self) -> bool {
        self.generation != fork::generation() && self.reopen.is_none()
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub fn path(&self) -> &std::path::Path {
        self.db.path()
    }

    /// The store, if it may be used.
    #[inline(always)]
    pub fn db(&self) -> PyResult<&skipstone::Db> {
        if self.is_closed() || self.is_parents_writer() {
            Err(self.refusal())
        } else {
            Ok(&self.db)
        }
    }

    #[cold]
    fn refusal(&self) -> PyErr {
        if self.is_closed() {
            return skipstone::Error::Closed.exception();
        }
        ForkedError::new_err(
            "this store was opened for writing before the process forked; \
             open it with read_only=True to read it here",
        )
    }

    /// Runs `work` without the GIL.
    pub fn detach<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&skipstone::Db) -> skipstone::Result<T> + Send,
    ) -> PyResult<T> {
        let db = self.db()?;
        self.without_gil(py, || work(db)).or_raise()
    }

    /// Runs one step of a read. It keeps the GIL, unless it may wait for the network.
    #[inline(always)]
    pub fn read<T: Send>(&self, py: Python<'_>, read: impl FnOnce() -> T + Send) -> T {
        if self.is_remote { self.without_gil(py, read) } else { read() }
    }

    #[inline(never)]
    fn without_gil<T: Send>(&self, py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
        // A fork must not wait for a writer, which may itself be waiting for a Python callback.
        if self.reopen.is_some() { fork::detach(py, work) } else { py.detach(work) }
    }

    /// Runs upkeep that may take minutes on a thread of its own, so that Ctrl-C can end the wait. The
    /// upkeep then goes on until it is done or the store is closed.
    pub fn wait_for_upkeep<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(skipstone::Db) -> skipstone::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (db, (sender, receiver)) = (self.db()?.clone(), channel());
        std::thread::Builder::new().spawn(move || drop(sender.send(work(db))))?;
        py.detach(move || {
            loop {
                match receiver.recv_timeout(BETWEEN_SIGNAL_CHECKS) {
                    Ok(result) => return result.or_raise(),
                    Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                    Err(_) => return Err(Error::new_err("the store's upkeep has panicked")),
                }
            }
        })
    }

    /// Closes the store. In a forked child it closes only the handles.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.is_closed.store(true, Relaxed);
        if self.is_parents_writer() {
            return Ok(());
        }
        self.without_gil(py, || self.db.clone().close()).or_raise()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_parents_writer() {
            std::mem::forget(self.db.clone());
        } else if !self.is_closed() {
            Python::try_attach(|py| {
                self.close(py).map_err(|error| error.write_unraisable(py, None))
            });
        }
    }
}

/// A Rust handle, which is given out only while it may be used.
pub struct Held<T> {
    /// `None` once it has ended.
    handle: Option<T>,
    /// What users call it.
    noun: &'static str,
    pub session: Arc<Session>,
}

impl<T> Held<T> {
    pub fn new(session: &Arc<Session>, noun: &'static str, handle: T) -> Self {
        Self { handle: Some(handle), noun, session: session.clone() }
    }

    #[inline(always)]
    pub fn get(&self) -> PyResult<&T> {
        self.session.db()?;
        self.handle.as_ref().ok_or_else(|| ended(self.noun))
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> PyResult<&mut T> {
        self.session.db()?;
        self.handle.as_mut().ok_or_else(|| ended(self.noun))
    }

    /// Runs `work` on the handle without the GIL.
    pub fn detach<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&T) -> skipstone::Result<R> + Send,
    ) -> PyResult<R>
    where
        T: Sync,
    {
        let handle = self.get()?;
        self.session.detach(py, |_| work(handle))
    }

    /// As [`Session::read`], for a step that moves the handle.
    #[inline(always)]
    pub fn step<'a, R: Send>(
        &'a mut self,
        py: Python<'_>,
        step: impl FnOnce(&'a mut T) -> R + Send,
    ) -> PyResult<R>
    where
        T: Send,
    {
        self.session.db()?;
        let handle = self.handle.as_mut().ok_or_else(|| ended(self.noun))?;
        Ok(self.session.read(py, || step(handle)))
    }

    /// Ends it, and returns the handle.
    pub fn take(&mut self) -> PyResult<T> {
        self.session.db()?;
        self.handle.take().ok_or_else(|| ended(self.noun))
    }

    pub fn has_ended(&self) -> bool {
        self.handle.is_none()
    }

    /// Ends it, if that has not happened yet.
    pub fn end(&mut self) {
        let handle = self.handle.take();
        if self.session.is_parents_writer() {
            std::mem::forget(handle);
        }
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.end();
    }
}

#[cold]
pub fn ended(noun: &str) -> PyErr {
    ClosedError::new_err(format!("the {noun} has ended"))
}
