//! The reads that a keyspace, a snapshot and a transaction all offer, written once.
//!
//! A single lookup keeps the GIL, since releasing it would cost more than the lookup. Batches release it,
//! and so does every read from object storage.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::batch::Transaction;
use crate::columns::{Column, Piece};
use crate::convert::{Data, bounds, optional_bytes};
use crate::error::{OrRaise, invalid};
use crate::keyspace::Keyspace;
use crate::scan::{Part, Scan};
use crate::session::{Held, Session, ended};

/// The moment that a read sees.
#[derive(Clone, Copy)]
pub enum Moment<'a> {
    Now,
    Snapshot(&'a skipstone::Snapshot),
    Transaction(&'a skipstone::Transaction),
}

/// One keyspace at one moment.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub session: &'a Arc<Session>,
    pub keyspace: &'a skipstone::Keyspace,
    pub moment: Moment<'a>,
}

/// Calls the method of this name on whichever Rust handle `$reader` stands for.
macro_rules! read {
    ($reader:ident.$method:ident($($argument:expr),*)) => {
        match $reader.moment {
            Moment::Now => $reader.keyspace.$method($($argument),*),
            Moment::Snapshot(snapshot) => snapshot.$method($reader.keyspace, $($argument),*),
            Moment::Transaction(tx) => tx.$method($reader.keyspace, $($argument),*),
        }
    };
}

impl Reader<'_> {
    #[inline(always)]
    pub fn get<'py>(self, py: Python<'py>, key: &[u8]) -> PyResult<Option<Bound<'py, PyBytes>>> {
        if self.session.is_remote {
            return Ok(optional_bytes(py, self.session.detach(py, |_| read!(self.get(key)))?));
        }
        read!(self.get_with(key, |value| PyBytes::new(py, value))).or_raise()
    }

    #[inline(always)]
    pub fn contains(self, py: Python<'_>, key: &[u8]) -> PyResult<bool> {
        self.session.read(py, || read!(self.contains_key(key))).or_raise()
    }

    pub fn len(self, py: Python<'_>) -> PyResult<u64> {
        self.session.detach(py, |_| read!(self.len()))
    }

    pub fn is_empty(self, py: Python<'_>) -> PyResult<bool> {
        self.session.detach(py, |_| read!(self.is_empty()))
    }

    /// Gives `look_up` a piece of a batch, without the GIL. A batch of several pieces must still see one
    /// moment, so the first of them puts a snapshot in `pinned`.
    fn piece<T: Send>(
        self,
        py: Python<'_>,
        piece: &Piece,
        pinned: &mut Option<Held<skipstone::Snapshot>>,
        look_up: impl FnOnce(Reader, &[&[u8]]) -> skipstone::Result<T> + Send,
    ) -> PyResult<T> {
        if matches!(self.moment, Moment::Now) && !piece.is_last && pinned.is_none() {
            *pinned = Some(Snapshot::new(py, self.session)?.held);
        }
        let moment =
            pinned.as_ref().map(Held::get).transpose()?.map_or(self.moment, Moment::Snapshot);
        self.session.detach(py, |_| look_up(Reader { moment, ..self }, &piece.items))
    }

    fn multi_get<'py>(self, keys: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let (py, mut pinned, mut all) = (keys.py(), None, Vec::new());
        Column::new(keys)?.for_each_piece(|piece| {
            let values =
                self.piece(py, piece, &mut pinned, |reader, keys| read!(reader.multi_get(keys)))?;
            all.extend(values.iter().map(|value| optional_bytes(py, value.as_ref())));
            Ok(())
        })?;
        PyList::new(py, all)
    }

    fn multi_contains<'py>(self, keys: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut pinned) = (keys.py(), None);
        Column::new(keys)?.answers(|piece| {
            self.piece(py, piece, &mut pinned, |reader, keys| read!(reader.multi_contains(keys)))
        })
    }

    pub fn scan(self, part: Part, span: Span) -> PyResult<Scan> {
        let iter = match &span.prefix {
            None => read!(self.range(bounds(&span.start, &span.stop))),
            Some(prefix) if span.start.is_none() && span.stop.is_none() => {
                read!(self.prefix(&**prefix))
            }
            Some(_) => return Err(invalid("give prefix, or start and stop, but not both")),
        };
        Ok(Scan::new(self.session, if span.reverse { iter.rev() } else { iter }, part))
    }
}

/// The arguments of a scan.
#[derive(Default)]
pub struct Span<'a> {
    pub start: Option<Data<'a>>,
    pub stop: Option<Data<'a>>,
    pub prefix: Option<Data<'a>>,
    pub reverse: bool,
}

/// All the reads, for a class that has the method `reader`.
macro_rules! reads {
    ($class:ident $(, $keyspace:ident)?) => {
        #[pymethods]
        impl $class {
            /// The key's value, or `default` if it has none.
            #[pyo3(signature = ($($keyspace,)? key, default=None))]
            fn get<'py>(
                &self,
                py: Python<'py>,
                $($keyspace: &Keyspace,)?
                key: Data,
                default: Option<Bound<'py, PyAny>>,
            ) -> PyResult<Option<Bound<'py, PyAny>>> {
                Ok(self.reader($($keyspace)?)?.get(py, &key)?.map(Bound::into_any).or(default))
            }

            /// Whether the key has a value. The answer is exact.
            fn contains_key(&self, py: Python<'_>, $($keyspace: &Keyspace,)? key: Data) -> PyResult<bool> {
                self.reader($($keyspace)?)?.contains(py, &key)
            }

            /// The seconds that the key has left to live, or None if it is absent or never expires.
            fn ttl(&self, py: Python<'_>, $($keyspace: &Keyspace,)? key: Data) -> PyResult<Option<f64>> {
                let reader = self.reader($($keyspace)?)?;
                let ttl = reader.session.read(py, || read!(reader.ttl(&*key))).or_raise()?;
                Ok(ttl.map(|ttl| ttl.as_secs_f64()))
            }

            /// A list of each key's value or None, all as of one moment. `keys` is an iterable or an array.
            fn multi_get<'py>(
                &self,
                $($keyspace: &Keyspace,)?
                keys: &Bound<'py, PyAny>,
            ) -> PyResult<Bound<'py, PyList>> {
                self.reader($($keyspace)?)?.multi_get(keys)
            }

            /// Whether each key has a value, all as of one moment: a boolean array for an array, and
            /// otherwise a list.
            fn multi_contains<'py>(
                &self,
                $($keyspace: &Keyspace,)?
                keys: &Bound<'py, PyAny>,
            ) -> PyResult<Bound<'py, PyAny>> {
                self.reader($($keyspace)?)?.multi_contains(keys)
            }

            /// A scan of all (key, value) pairs, in key order.
            #[pyo3(signature = ($($keyspace,)? *, reverse=false))]
            fn iter(&self, $($keyspace: &Keyspace,)? reverse: bool) -> PyResult<Scan> {
                self.reader($($keyspace)?)?.scan(Part::Items, Span { reverse, ..Span::default() })
            }

            /// A scan of the (key, value) pairs from `start` up to but not including `stop`.
            #[pyo3(signature = ($($keyspace,)? start=None, stop=None, *, reverse=false))]
            fn range(
                &self,
                $($keyspace: &Keyspace,)?
                start: Option<Data>,
                stop: Option<Data>,
                reverse: bool,
            ) -> PyResult<Scan> {
                self.reader($($keyspace)?)?.scan(Part::Items, Span { start, stop, prefix: None, reverse })
            }

            /// A scan of the (key, value) pairs whose key starts with `prefix`.
            #[pyo3(signature = ($($keyspace,)? prefix, *, reverse=false))]
            fn prefix(&self, $($keyspace: &Keyspace,)? prefix: Data, reverse: bool) -> PyResult<Scan> {
                let span = Span { prefix: Some(prefix), reverse, ..Span::default() };
                self.reader($($keyspace)?)?.scan(Part::Items, span)
            }

            /// The exact number of keys. It may have to read much of the keyspace.
            #[pyo3(name = "len")]
            fn exact_len(&self, py: Python<'_> $(, $keyspace: &Keyspace)?) -> PyResult<u64> {
                self.reader($($keyspace)?)?.len(py)
            }

            /// Whether there is no key.
            fn is_empty(&self, py: Python<'_> $(, $keyspace: &Keyspace)?) -> PyResult<bool> {
                self.reader($($keyspace)?)?.is_empty(py)
            }
        }

        reads!(@scan $class, keys, Keys, "keys" $(, $keyspace)?);
        reads!(@scan $class, values, Values, "values" $(, $keyspace)?);
        reads!(@scan $class, items, Items, "(key, value) pairs" $(, $keyspace)?);
    };

    (@scan $class:ident, $name:ident, $part:ident, $what:literal $(, $keyspace:ident)?) => {
        #[pymethods]
        impl $class {
            #[doc = concat!("A scan of the ", $what, " from `start` up to but not including `stop`, or under `prefix`.")]
            ///
            /// With no arguments, a keyspace gives a view, as a dict does.
            #[pyo3(signature = ($($keyspace,)? *, start=None, stop=None, prefix=None, reverse=None))]
            fn $name<'py>(
                this: &Bound<'py, Self>,
                $($keyspace: &Keyspace,)?
                start: Option<Data>,
                stop: Option<Data>,
                prefix: Option<Data>,
                reverse: Option<bool>,
            ) -> PyResult<Bound<'py, PyAny>> {
                let handle = this.try_borrow()?;
                let reader = handle.reader($($keyspace)?)?;
                let is_plain = start.is_none() && stop.is_none() && prefix.is_none() && reverse.is_none();
                if is_plain && matches!(reader.moment, Moment::Now) {
                    return crate::convert::support(this.py(), stringify!($part), (this,));
                }
                let span = Span { start, stop, prefix, reverse: reverse.unwrap_or(false) };
                Ok(Bound::new(this.py(), reader.scan(Part::$part, span)?)?.into_any())
            }
        }
    };
}

reads!(Keyspace);
reads!(Snapshot, keyspace);
reads!(Transaction, keyspace);

/// All keyspaces as they were at one moment. Its reads take the keyspace first.
///
/// Compaction keeps what it sees until it is closed or dropped, so use it in a `with` block.
#[pyclass(module = "skipstone")]
pub struct Snapshot {
    held: Held<skipstone::Snapshot>,
    /// It is closed, even if another thread's call keeps it from being ended.
    is_closed: AtomicBool,
}

impl Snapshot {
    pub fn new(py: Python<'_>, session: &Arc<Session>) -> PyResult<Self> {
        let held = Held::new(session, "snapshot", session.detach(py, |db| Ok(db.snapshot()))?);
        Ok(Self { held, is_closed: false.into() })
    }

    #[inline(always)]
    fn handle(&self) -> PyResult<&skipstone::Snapshot> {
        if self.is_closed.load(Relaxed) { Err(ended("snapshot")) } else { self.held.get() }
    }

    #[inline(always)]
    fn reader<'a>(&'a self, keyspace: &'a Keyspace) -> PyResult<Reader<'a>> {
        Ok(Reader { moment: Moment::Snapshot(self.handle()?), ..keyspace.reader()? })
    }
}

#[pymethods]
impl Snapshot {
    /// Ends the snapshot. Scans that are open run on, and so do other threads' calls.
    fn close(this: &Bound<'_, Self>) {
        this.borrow().is_closed.store(true, Relaxed);
        if let Ok(mut unused) = this.try_borrow_mut() {
            unused.held.end();
        }
    }

    fn __enter__(this: PyRef<'_, Self>) -> PyResult<PyRef<'_, Self>> {
        this.handle()?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyAny>) {
        Self::close(this);
    }
}
