//! A keyspace's writes and upkeep. Its reads are in `reads`, and what it shares with a dict in `mapping`.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::columns::{Limit, Pairs};
use crate::convert::{Data, Ttl, bounds, optional_bytes, report};
use crate::db::Db;
use crate::error::OrRaise;
use crate::ingestion::Ingestion;
use crate::options;
use crate::reads::{Moment, Reader};
use crate::session::Held;

/// A named, ordered map of bytes to bytes, and a MutableMapping. A str is taken as UTF-8.
///
/// Any number of threads may use it. That of a read-only store can be pickled.
#[pyclass(module = "skipstone", frozen, mapping, weakref)]
pub struct Keyspace {
    pub held: Held<skipstone::Keyspace>,
    #[pyo3(get)]
    /// Its name.
    pub name: String,
}

impl Keyspace {
    #[inline(always)]
    pub fn reader(&self) -> PyResult<Reader<'_>> {
        Ok(Reader { session: &self.held.session, keyspace: self.held.get()?, moment: Moment::Now })
    }

    fn upkeep<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(skipstone::Keyspace) -> skipstone::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let keyspace = self.held.get()?.clone();
        self.held.session.wait_for_upkeep(py, |_| work(keyspace))
    }
}

#[pymethods]
impl Keyspace {
    /// Sets the key's value, for `ttl` seconds or else the keyspace's default time to live.
    #[pyo3(signature = (key, value, ttl=None))]
    #[inline]
    pub fn insert(&self, py: Python<'_>, key: Data, value: Data, ttl: Option<Ttl>) -> PyResult<()> {
        let (key, value) = (&*key, &*value);
        match ttl {
            Some(Ttl(ttl)) => self.held.detach(py, |this| this.insert_with_ttl(key, value, ttl)),
            // Beside a busy thread, getting the GIL back takes milliseconds. So it is kept if it can be.
            None if self.held.get()?.insert_without_waiting(key, value).or_raise()? => Ok(()),
            None => self.held.detach(py, |this| this.insert(key, value)),
        }
    }

    /// Deletes the key, if it is there.
    fn remove(&self, py: Python<'_>, key: Data) -> PyResult<()> {
        self.held.detach(py, |this| this.remove(&*key))
    }

    /// Deletes the keys from `start` up to but not including `stop`, with one small write.
    /// None is an open end.
    fn remove_range(
        &self,
        py: Python<'_>,
        start: Option<Data>,
        stop: Option<Data>,
    ) -> PyResult<()> {
        self.held.detach(py, |this| this.remove_range(bounds(&start, &stop)))
    }

    /// Deletes the keys that start with `prefix`, with one small write.
    fn remove_prefix(&self, py: Python<'_>, prefix: Data) -> PyResult<()> {
        self.held.detach(py, |this| this.remove_prefix(&*prefix))
    }

    /// Deletes all keys, with one small write.
    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        self.held.detach(py, |this| this.clear())
    }

    /// Sets the key's value unless it has one, atomically. Returns whether the key was new.
    #[pyo3(signature = (key, value, ttl=None))]
    fn insert_if_absent(
        &self,
        py: Python<'_>,
        key: Data,
        value: Data,
        ttl: Option<Ttl>,
    ) -> PyResult<bool> {
        self.held.detach(py, |this| match ttl {
            Some(Ttl(ttl)) => this.insert_if_absent_with_ttl(&*key, &*value, ttl),
            None => this.insert_if_absent(&*key, &*value),
        })
    }

    /// `insert_if_absent` for many pairs in one atomic commit. It takes them as `ingest` does.
    ///
    /// Returns for each the value that was already there, or None if it was inserted.
    /// If a key repeats, the first wins.
    #[pyo3(signature = (pairs, /, values=None))]
    fn multi_insert_if_absent<'py>(
        &self,
        pairs: &Bound<'py, PyAny>,
        values: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Option<Bound<'py, PyBytes>>>> {
        let (py, mut pairs) = (pairs.py(), Pairs::new(pairs, values)?);
        let (keys, values) = pairs.next(Limit::NONE)?;
        let found = self
            .held
            .detach(py, |this| this.multi_insert_if_absent(keys.items.iter().zip(values)))?;
        Ok(found.iter().map(|value| optional_bytes(py, value.as_ref())).collect())
    }

    /// Replaces the key's value with `new` if it is `expected`, atomically, and returns whether it was.
    ///
    /// None stands for an absent key on both sides. Without a `ttl`, the key keeps its expiry time.
    #[pyo3(signature = (key, expected, new, ttl=None))]
    fn compare_and_swap(
        &self,
        py: Python<'_>,
        key: Data,
        expected: Option<Data>,
        new: Option<Data>,
        ttl: Option<Ttl>,
    ) -> PyResult<bool> {
        self.held.detach(py, |this| match (new.as_deref(), ttl) {
            (Some(new), Some(Ttl(ttl))) => {
                this.compare_and_swap_with_ttl(&*key, expected.as_deref(), new, ttl)
            }
            (new, _) => this.compare_and_swap(&*key, expected.as_deref(), new),
        })
    }

    /// Makes the key expire after `ttl` seconds, or with None never. Returns whether it was there.
    fn expire(&self, py: Python<'_>, key: Data, ttl: Option<Ttl>) -> PyResult<bool> {
        self.held.detach(py, |this| this.expire(&*key, ttl.map(|ttl| ttl.0)))
    }

    /// Loads many pairs, in any order and in bounded memory. All become visible at once, or none.
    ///
    /// It takes an iterable of pairs or a mapping. Or it takes keys and `values`, each an iterable or
    /// an array; one bytes object as `values` serves every key. If a key repeats, the last wins.
    /// With `replace`, the pairs become the whole keyspace.
    #[pyo3(signature = (pairs, /, values=None, *, ttl=None, replace=false))]
    fn ingest(
        &self,
        pairs: &Bound<'_, PyAny>,
        values: Option<&Bound<'_, PyAny>>,
        ttl: Option<Ttl>,
        replace: bool,
    ) -> PyResult<()> {
        let mut load = self.ingestion(pairs.py(), replace)?;
        load.extend(pairs, values, ttl)?;
        load.commit(pairs.py())
    }

    /// Starts an `ingest` that takes its pairs in several calls.
    #[pyo3(signature = (*, replace=false))]
    fn ingestion(&self, py: Python<'_>, replace: bool) -> PyResult<Ingestion> {
        Ingestion::new(py, self, replace)
    }

    /// About how many keys it holds, within 5%. It is far quicker than len().
    fn approximate_len(&self, py: Python<'_>) -> PyResult<u64> {
        self.held.detach(py, |this| Ok(this.approximate_len()))
    }

    /// Looks the key up, and tells each step. Print the report to read it.
    fn explain<'py>(&self, py: Python<'py>, key: Data) -> PyResult<Bound<'py, PyAny>> {
        let explanation = self.held.detach(py, |this| this.explain(&*key))?;
        report(py, &explanation, Some(explanation.to_string()))
    }

    /// Tells which tables a scan would seek into, and which it would skip and why.
    #[pyo3(signature = (start=None, stop=None))]
    fn explain_range<'py>(
        &self,
        py: Python<'py>,
        start: Option<Data>,
        stop: Option<Data>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let explanation = self.held.detach(py, |this| this.explain_range(bounds(&start, &stop)))?;
        report(py, &explanation, Some(explanation.to_string()))
    }

    /// What it holds and what its lookups have cost: in all, by partition and by level.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report(py, &self.held.detach(py, |this| Ok(this.stats()))?, None)
    }

    /// The settings in force, as keyword arguments of Db.keyspace.
    fn config<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        options::of_config(py, &self.held.get()?.config())
    }

    /// Writes what the store holds in memory to tables.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.held.detach(py, |this| this.flush())
    }

    /// Rewrites each partition as one run. Reads and writes go on meanwhile.
    fn compact(&self, py: Python<'_>) -> PyResult<()> {
        self.upkeep(py, |this| this.compact())
    }

    /// Changes the number of partitions, and with `routing` the scheme. Reads and writes go on meanwhile.
    #[pyo3(signature = (partitions, *, routing=None))]
    fn reshard<'py>(
        &self,
        py: Python<'py>,
        partitions: usize,
        routing: Option<&str>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let routing =
            routing.map(|scheme| options::routing(scheme, Some(partitions))).transpose()?;
        let done = self.upkeep(py, move |this| match routing {
            Some(routing) => this.reshard_to(routing),
            None => this.reshard(partitions),
        })?;
        report(py, &done, None)
    }

    /// Writes the keys of the hash slots from `first` to `last`, both included, to a new folder.
    fn export_slots<'py>(
        &self,
        py: Python<'py>,
        first: u16,
        last: u16,
        path: PathBuf,
    ) -> PyResult<Bound<'py, PyAny>> {
        report(py, &self.held.detach(py, |this| this.export_slots(first..=last, path))?, None)
    }

    /// Adds the keys of an export, atomically.
    fn import_slots<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Bound<'py, PyAny>> {
        report(py, &self.held.detach(py, |this| this.import_slots(path))?, None)
    }

    /// Deletes the slots that were exported to `path`, unless they have changed since.
    fn drop_slots<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Bound<'py, PyAny>> {
        report(py, &self.held.detach(py, |this| this.drop_slots(path))?, None)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (&str,))> {
        let db = Bound::new(py, Db { session: self.held.session.clone() })?;
        Ok((db.getattr("existing_keyspace")?, (&self.name,)))
    }

    fn __repr__(&self) -> String {
        format!("<skipstone.Keyspace {:?} of {:?}>", self.name, self.held.session.path())
    }
}
