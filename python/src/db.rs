//! Opening a store, and the calls that span its keyspaces.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use skipstone_object_store::Remote;

use crate::batch::{Batch, Transaction};
use crate::convert::{Ttl, report, support};
use crate::error::{OrRaise, invalid};
use crate::keyspace::Keyspace;
use crate::options;
use crate::reads::Snapshot;
use crate::session::{Held, Session};

/// Opens the store in the directory `path`, and unless `create` is false makes it if need be.
///
/// With `durability="synced"` a write returns once it is on the disk. With "buffered" it returns once
/// the operating system has it, and survives a killed process but perhaps not a power cut.
/// A `read_only` store can be opened beside a writer, and shows what was there until `catch_up`.
/// Its `path` may also be a backup at "s3://BUCKET/PATH". `memory_budget` is in bytes, and 512 MiB by default.
#[pyfunction]
#[pyo3(signature = (
    path, *, durability="synced", read_only=false, create=true, memory_budget=None,
    memtable_bytes=None, compaction_threads=None, read_mode="mmap", max_open_files=None,
))]
#[expect(clippy::too_many_arguments, reason = "they are keyword arguments")]
pub fn open(
    py: Python<'_>,
    path: PathBuf,
    durability: &str,
    read_only: bool,
    create: bool,
    memory_budget: Option<usize>,
    memtable_bytes: Option<usize>,
    compaction_threads: Option<usize>,
    read_mode: &str,
    max_open_files: Option<usize>,
) -> PyResult<Db> {
    use skipstone::Builder;
    let mut builder = builder_at(&path)?
        .durability(options::durability(durability)?)
        .read_mode(options::read_mode(read_mode)?);
    for (number, set) in [
        (memory_budget, Builder::memory_budget as fn(_, _) -> _),
        (memtable_bytes, Builder::memtable_bytes),
        (compaction_threads, Builder::compaction_threads),
        (max_open_files, Builder::max_open_files),
    ] {
        builder = number.into_iter().fold(builder, set);
    }
    let db = py.detach(|| match (read_only, create) {
        (true, _) => builder.open_read_only(),
        (false, true) => builder.open(),
        (false, false) => builder.open_existing(),
    });
    let db = db.or_raise()?;
    // A `Path` would lose one slash of an address.
    let settings = (path.as_os_str(), memory_budget, read_mode, max_open_files);
    let reopen = read_only.then(|| support(py, "reopener", settings)).transpose()?;
    Ok(Db { session: Session::new(db, reopen.map(Bound::unbind)) })
}

/// Starts opening the store in a folder or in object storage.
pub fn builder_at(path: &Path) -> PyResult<skipstone::Builder> {
    Ok(Remote::if_url(path)
        .or_raise()?
        .map_or_else(|| skipstone::Db::builder(path), |it| it.builder()))
}

/// A store: one directory of keyspaces that share a log and a memory budget.
///
/// It closes at the end of a `with` block, or when the last of its handles is dropped.
/// A read-only one can be pickled, and is opened anew when it is unpickled.
#[pyclass(module = "skipstone", frozen, weakref)]
pub struct Db {
    pub session: Arc<Session>,
}

impl Db {
    fn hold(&self, keyspace: skipstone::Keyspace) -> Keyspace {
        Keyspace {
            name: keyspace.name().into(),
            held: Held::new(&self.session, "keyspace", keyspace),
        }
    }
}

#[pymethods]
impl Db {
    /// The path that it was opened by, or as a str its address in object storage.
    #[getter]
    fn path<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let path = self.session.path();
        if self.session.is_remote {
            path.as_os_str().into_bound_py_any(py)
        } else {
            path.into_bound_py_any(py)
        }
    }

    /// Whether it has been closed.
    #[getter]
    fn closed(&self) -> bool {
        self.session.is_closed()
    }

    /// Opens or creates a keyspace. Options are stored with it, and one that is left out keeps its value.
    ///
    /// They are `filter` with `rate` or `bits_per_key`, `prefix_filter`, `range_filter`, `compression`,
    /// `key_length`, `default_ttl` and `metadata`, and for a new keyspace `partitions` and `routing`.
    #[pyo3(signature = (name, **options))]
    fn keyspace(
        &self,
        py: Python<'_>,
        name: &str,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Keyspace> {
        let options = options.map(options::keyspace_options).transpose()?.unwrap_or_default();
        Ok(self.hold(self.session.detach(py, |db| db.keyspace_with(name, options))?))
    }

    /// Opens a keyspace, or raises NotFoundError if there is none of that name.
    fn existing_keyspace(&self, py: Python<'_>, name: &str) -> PyResult<Keyspace> {
        Ok(self.hold(self.session.detach(py, |db| db.existing_keyspace(name))?))
    }

    /// The keyspaces' names, sorted.
    fn keyspace_names(&self) -> PyResult<Vec<String>> {
        Ok(self.session.db()?.keyspace_names())
    }

    /// Deletes a keyspace with all its data, and returns whether there was one.
    fn drop_keyspace(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        self.session.detach(py, |db| db.drop_keyspace(name))
    }

    /// Starts a batch of writes that will be atomic, across keyspaces.
    fn batch(&self) -> PyResult<Batch> {
        Batch::new(&self.session)
    }

    /// All keyspaces as they are now, which later writes and expiry don't change.
    fn snapshot(&self, py: Python<'_>) -> PyResult<Snapshot> {
        Snapshot::new(py, &self.session)
    }

    /// Begins a transaction. Transactions are optimistic and serializable.
    fn transaction(&self, py: Python<'_>) -> PyResult<Transaction> {
        Transaction::new(py, &self.session)
    }

    /// Calls `function` with a transaction, commits that, and returns the function's result.
    ///
    /// After a conflict it calls it again. After four, other threads' writes wait while it runs once
    /// more. So it must not wait for those, and should change nothing but the transaction.
    fn transact(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<Py<PyAny>> {
        Transaction::transact(py, &self.session, &function)
    }

    /// Makes all writes so far durable. Only buffered ones need it.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.session.detach(py, |db| db.sync())
    }

    /// Writes what the store holds in memory to tables.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.session.detach(py, |db| db.flush())
    }

    /// Returns once no flush or compaction is due.
    fn wait_until_idle(&self, py: Python<'_>) -> PyResult<()> {
        self.session.wait_for_upkeep(py, |db| db.wait_until_idle())
    }

    /// Stops background compaction, and returns once none is running.
    fn pause_compaction(&self, py: Python<'_>) -> PyResult<()> {
        self.session.detach(py, |db| {
            db.pause_compaction();
            Ok(())
        })
    }

    /// Lets background compaction go on.
    fn resume_compaction(&self) -> PyResult<()> {
        self.session.db().map(|db| db.resume_compaction())
    }

    /// Brings a read-only store up to its writer's latest write.
    fn catch_up(&self, py: Python<'_>) -> PyResult<()> {
        self.session.detach(py, |db| db.catch_up())
    }

    /// Makes a store of its own in `path`, which must be new or empty, with hard links where it can.
    fn checkpoint(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.session.detach(py, |db| db.checkpoint(path))
    }

    /// Makes a backup in `path`, or refreshes the one there by copying only the tables that it lacks.
    ///
    /// `path` may be "s3://BUCKET/PATH". Readers of earlier backups there can go on for `keep_replaced`
    /// seconds, which is a day by default.
    #[pyo3(signature = (path, *, keep_replaced=None))]
    fn backup<'py>(
        &self,
        py: Python<'py>,
        path: PathBuf,
        keep_replaced: Option<Ttl>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let remote = match (Remote::if_url(&path).or_raise()?, keep_replaced) {
            (Some(remote), Some(Ttl(time))) => Some(remote.keep_replaced(time)),
            (None, Some(_)) => {
                return Err(invalid("keep_replaced is for a backup in object storage"));
            }
            (remote, None) => remote,
        };
        let back_up =
            |db: &skipstone::Db| remote.map_or_else(|| db.backup(path), |it| it.backup(db));
        report(py, &self.session.detach(py, back_up)?, None)
    }

    /// The whole store's health: its reads and writes, its backlog, its memory and any damage.
    fn metrics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report(py, &self.session.detach(py, |db| Ok(db.metrics()))?, None)
    }

    /// How the memory budget is being used.
    fn memory_stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report(py, &self.session.detach(py, |db| Ok(db.memory_stats()))?, None)
    }

    /// Syncs all writes and frees the lock. Its handles then raise ClosedError. A second call does nothing.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.session.close(py)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().session.db()?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        self.close(_exception.py())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(&Py<PyAny>, Bound<'py, PyTuple>)> {
        self.session.db()?;
        let refusal =
            "only a store that was opened with read_only=True can be sent to another process";
        let reopen = self.session.reopen.as_ref().ok_or_else(|| PyTypeError::new_err(refusal))?;
        Ok((reopen, PyTuple::empty(py)))
    }

    fn __repr__(&self) -> String {
        format!("<skipstone.Db {:?}>", self.session.path())
    }
}
