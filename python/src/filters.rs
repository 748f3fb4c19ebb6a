//! The filters on their own. They hash a key's bytes, so they answer alike in every process and in Rust.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};
use skipstone_filter::memory::Buffer;
use skipstone_filter::{self as filter, hash};

use crate::columns::{Column, Limit, Piece};
use crate::convert::{Data, bounds};
use crate::error::OrRaise;
use crate::gil_cell::GilCell;
use crate::options::target;

/// Bloom(capacity, rate=0.01): a set that takes about 10 bits a key at that false-positive rate.
///
/// `key in bloom` is never false for a key that was added. Past its capacity, the rate climbs.
#[pyclass(module = "skipstone", frozen)]
pub struct Bloom(GilCell<filter::Bloom>);

/// ScalableBloom(capacity, rate=0.01): a Bloom filter that grows past its capacity, and keeps its rate.
#[pyclass(module = "skipstone", frozen)]
pub struct ScalableBloom(GilCell<filter::ScalableBloom>);

/// Ribbon(keys, rate=0.01): a filter that is built once, in about 30% less memory than a Bloom filter.
#[pyclass(module = "skipstone", frozen)]
pub struct Ribbon(GilCell<filter::Ribbon>);

/// RangeFilter(keys, bits_per_key=10): tells whether any of the keys may lie in a range.
#[pyclass(module = "skipstone", frozen)]
pub struct RangeFilter(GilCell<filter::RangeFilter>);

fn hashes<'a>(piece: &'a Piece) -> impl Iterator<Item = u64> + 'a {
    piece.items.iter().map(|key| hash(key))
}

/// What every filter has.
macro_rules! stored {
    ($($class:ident),*) => {$(
        #[pymethods]
        impl $class {
            /// The filter as versioned, checksummed bytes.
            fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
                PyBytes::new(py, &self.0.read_detached(py, |this| this.to_bytes()))
            }

            /// A filter from the result of `to_bytes`. It raises DamagedError if a byte has changed.
            #[classmethod]
            fn from_bytes(_class: &Bound<'_, PyType>, py: Python<'_>, data: Data) -> PyResult<Self> {
                let read = || {
                    // A filter is quickest in memory that is aligned to a cache line.
                    let mut aligned = Buffer::try_zeroed(data.len())?;
                    aligned.copy_from_slice(&data);
                    filter::$class::from_bytes(aligned.freeze())
                };
                Ok(Self(GilCell::new(py.detach(read).or_raise()?)))
            }

            /// The number of distinct keys, less any that were false positives when they were added.
            fn keys(&self, py: Python<'_>) -> u64 {
                self.0.read(py, |this| this.keys())
            }

            /// The length of `to_bytes`, which is also the memory that it takes.
            fn size_bytes(&self, py: Python<'_>) -> usize {
                self.0.read(py, |this| this.size_bytes())
            }

            fn __reduce__<'py>(
                this: &Bound<'py, Self>,
            ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyBytes>,))> {
                Ok((this.get_type().getattr("from_bytes")?, (this.get().to_bytes(this.py()),)))
            }

            fn __repr__(&self, py: Python<'_>) -> String {
                let (keys, bytes) = (self.keys(py), self.size_bytes(py));
                format!("<skipstone.{} of {keys} keys in {bytes} bytes>", stringify!($class))
            }
        }
    )*};
}

/// What the filters of single keys have.
macro_rules! queries {
    ($($class:ident),*) => {$(
        #[pymethods]
        impl $class {
            #[inline(always)]
            fn __contains__(&self, py: Python<'_>, key: Data) -> bool {
                self.0.read(py, |this| this.contains(&*key))
            }

            /// Whether the key may be in the set, as `in` tells. False is certain.
            fn contains(&self, py: Python<'_>, key: Data) -> bool {
                self.__contains__(py, key)
            }

            /// Whether each key may be in the set: a boolean array for an array, and otherwise a list.
            fn contains_many<'py>(&self, keys: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
                Column::new(keys)?.answers(|piece| {
                    Ok(self.0.read_detached(keys.py(), |this| this.contains_many(&piece.items)))
                })
            }

            /// The share of absent keys that it takes for present now.
            fn expected_rate(&self, py: Python<'_>) -> f64 {
                self.0.read_detached(py, |this| this.expected_rate())
            }
        }
    )*};
}

stored!(Bloom, ScalableBloom, Ribbon, RangeFilter);
queries!(Bloom, ScalableBloom, Ribbon);

#[pymethods]
impl Bloom {
    #[new]
    #[pyo3(signature = (capacity, rate=None, *, bits_per_key=None))]
    fn new(capacity: u64, rate: Option<f64>, bits_per_key: Option<f64>) -> PyResult<Self> {
        let bloom = filter::Bloom::with_capacity(capacity, target(rate, bits_per_key)?);
        Ok(Self(GilCell::new(bloom.or_raise()?)))
    }

    /// Adds the key, and returns whether it was certainly new.
    #[pyo3(signature = (key, /))]
    fn add(&self, py: Python<'_>, key: Data) -> bool {
        self.0.write(py, |this| this.insert(&*key))
    }

    /// Adds the keys of an iterable or an array, and returns how many were certainly new.
    fn update(&self, keys: &Bound<'_, PyAny>) -> PyResult<usize> {
        let mut new = 0;
        Column::new(keys)?.for_each_piece(|piece| {
            new += self.0.write_detached(keys.py(), |this| {
                this.insert_hashes(&Vec::from_iter(hashes(piece)))
            });
            Ok(())
        })?;
        Ok(new)
    }

    /// Adds every key of `other`, which must have been made with the same capacity and rate.
    fn __ior__(&self, py: Python<'_>, other: &Self) -> PyResult<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        // One cell is used at a time, so two threads cannot wait for each other.
        let other = other.0.read_detached(py, Clone::clone);
        self.0.write_detached(py, |this| this.union(&other)).or_raise()
    }

    /// A new filter with the keys of both, which must have been made with the same capacity and rate.
    fn union(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        let both = Self(GilCell::new(self.0.read_detached(py, Clone::clone)));
        both.__ior__(py, other).map(|()| both)
    }

    fn __or__(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        self.union(py, other)
    }

    /// The number of distinct keys, judged from the bits that are set. It holds after a union too.
    fn estimated_keys(&self, py: Python<'_>) -> u64 {
        self.0.read_detached(py, |this| this.estimated_keys())
    }
}

#[pymethods]
impl ScalableBloom {
    #[new]
    #[pyo3(signature = (capacity, rate=0.01))]
    fn new(capacity: u64, rate: f64) -> PyResult<Self> {
        Ok(Self(GilCell::new(filter::ScalableBloom::new(capacity, rate).or_raise()?)))
    }

    /// Adds the key, and returns whether it was certainly new.
    #[pyo3(signature = (key, /))]
    fn add(&self, py: Python<'_>, key: Data) -> PyResult<bool> {
        self.0.write(py, |this| this.insert(&*key)).or_raise()
    }

    /// Adds the keys of an iterable or an array, and returns how many were certainly new.
    fn update(&self, keys: &Bound<'_, PyAny>) -> PyResult<usize> {
        let mut new = 0;
        Column::new(keys)?.for_each_piece(|piece| {
            let insert = |this: &mut filter::ScalableBloom| {
                hashes(piece).try_for_each(|hash| {
                    this.insert_hash(hash).map(|is_new| new += usize::from(is_new))
                })
            };
            self.0.write_detached(keys.py(), insert).or_raise()
        })?;
        Ok(new)
    }
}

#[pymethods]
impl Ribbon {
    #[new]
    #[pyo3(signature = (keys, rate=None, *, bits_per_key=None))]
    fn new(
        keys: &Bound<'_, PyAny>,
        rate: Option<f64>,
        bits_per_key: Option<f64>,
    ) -> PyResult<Self> {
        let (py, target, mut all) = (keys.py(), target(rate, bits_per_key)?, Vec::new());
        target.validate().or_raise()?;
        Column::new(keys)?.for_each_piece(|piece| {
            py.detach(|| all.extend(hashes(piece)));
            Ok(())
        })?;
        Ok(Self(GilCell::new(py.detach(|| filter::Ribbon::from_hashes(all, target)).or_raise()?)))
    }
}

#[pymethods]
impl RangeFilter {
    #[new]
    #[pyo3(signature = (keys, bits_per_key=10.0))]
    fn new(keys: &Bound<'_, PyAny>, bits_per_key: f64) -> PyResult<Self> {
        let (py, mut column) = (keys.py(), Column::new(keys)?);
        let keys = column.next(Limit::NONE)?.items;
        Ok(Self(GilCell::new(
            py.detach(|| filter::RangeFilter::from_keys(keys, bits_per_key)).or_raise()?,
        )))
    }

    /// Whether a key may lie from `start` up to but not including `stop`. False is certain.
    #[pyo3(signature = (start=None, stop=None))]
    fn may_contain_range(&self, py: Python<'_>, start: Option<Data>, stop: Option<Data>) -> bool {
        let (low, high) = bounds(&start, &stop);
        self.0.read(py, |this| this.may_contain_range(low, high))
    }

    /// Whether a key may start with `prefix`. False is certain.
    fn may_contain_prefix(&self, py: Python<'_>, prefix: Data) -> bool {
        self.0.read(py, |this| this.may_contain_prefix(&prefix))
    }
}
