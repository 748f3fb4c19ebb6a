//! Keys with their values: an iterable of pairs, a mapping, or two columns.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList, PyTuple};

use super::{Column, Copies, InPlace, Limit, Piece, is_one_item};
use crate::convert::{Data, support};
use crate::error::{invalid, wrong_type};

pub enum Pairs<'py> {
    Together(Together<'py>),
    Columns(Column<'py>, Column<'py>),
    OneValue(Column<'py>, Vec<u8>),
}

pub struct Together<'py> {
    pairs: Bound<'py, PyIterator>,
    keys: Copies,
    values: Copies,
}

impl<'py> Pairs<'py> {
    /// Without `values`, `first` holds the pairs. With them, it holds the keys.
    pub fn new(first: &Bound<'py, PyAny>, values: Option<&Bound<'py, PyAny>>) -> PyResult<Self> {
        let py = first.py();
        Ok(match values {
            Some(value) if is_one_item(value) => {
                Self::OneValue(Column::new(first)?, value.extract::<Data>()?.to_vec())
            }
            Some(values) => Self::Columns(Column::new(first)?, Column::new(values)?),
            None if first.hasattr(intern!(py, "__array__"))? => {
                return Err(invalid(
                    "an array of keys needs values as well; pass b\"\" for none, \
                     or series.items() for a pandas Series whose index holds the keys",
                ));
            }
            None => {
                let pairs = match first.getattr_opt(intern!(py, "items"))? {
                    Some(items) => items.call0()?,
                    None if first.hasattr(intern!(py, "keys"))? => support(py, "items", (first,))?,
                    None => first.clone(),
                };
                let (keys, values) = Default::default();
                Self::Together(Together { pairs: pairs.try_iter()?, keys, values })
            }
        })
    }

    /// The next keys, and as many values.
    pub fn next(&mut self, limit: Limit) -> PyResult<(Piece<'_>, Vec<&[u8]>)> {
        match self {
            Self::Together(together) => together.next(limit),
            Self::OneValue(keys, value) => {
                let keys = keys.next(limit)?;
                let values = vec![&value[..]; keys.items.len()];
                Ok((keys, values))
            }
            Self::Columns(keys, values) => {
                let Piece { items: values, is_last } = values.next(limit)?;
                // After the last value, one more key is asked for, and must not be there.
                let items = values.len() + usize::from(is_last);
                let keys = keys.next(Limit { items, ..Limit::NONE })?.items;
                check_counts(keys.len(), values.len())?;
                Ok((Piece { items: keys, is_last }, values))
            }
        }
    }

    /// Their number, the keys and the values, if both can be read in place. No piece may have been read yet.
    pub fn in_place(&mut self) -> PyResult<Option<(usize, InPlace<'_>, InPlace<'_>)>> {
        let (keys, values) = match self {
            Self::Together(_) => return Ok(None),
            Self::Columns(keys, values) => (keys.in_place()?, values.in_place()?),
            Self::OneValue(keys, value) => (keys.in_place()?, Some(InPlace::Repeated(value))),
        };
        let Some((keys, values)) = keys.zip(values) else { return Ok(None) };
        let count = keys.len().expect("only values are repeated");
        check_counts(count, values.len().unwrap_or(count))?;
        Ok(Some((count, keys, values)))
    }

    pub fn for_each_piece(
        &mut self,
        mut visit: impl FnMut(&[&[u8]], &[&[u8]]) -> PyResult<()>,
    ) -> PyResult<()> {
        loop {
            let (keys, values) = self.next(Limit::PIECE)?;
            visit(&keys.items, &values)?;
            if keys.is_last {
                return Ok(());
            }
        }
    }
}

fn check_counts(keys: usize, values: usize) -> PyResult<()> {
    let more = if keys > values { "more" } else { "fewer" };
    if keys == values { Ok(()) } else { Err(invalid(format!("there are {more} keys than values"))) }
}

impl Together<'_> {
    fn next(&mut self, limit: Limit) -> PyResult<(Piece<'_>, Vec<&[u8]>)> {
        let Self { pairs, keys, values } = self;
        pairs.py().check_signals()?;
        keys.clear();
        values.clear();
        while !keys.is_full(limit) && !values.is_full(limit) {
            let Some(pair) = pairs.next().transpose()? else {
                return Ok((keys.piece(true), values.piece(true).items));
            };
            let pair = match pair.cast_into::<PyTuple>() {
                Ok(pair) => pair,
                Err(other) => {
                    let other = other.into_inner();
                    let list = other.cast::<PyList>();
                    list.map_err(|_| wrong_type("a (key, value) pair", &other))?.to_tuple()
                }
            };
            if pair.len() != 2 {
                return Err(invalid(format!("a (key, value) pair has {} items", pair.len())));
            }
            keys.push(&*pair.get_borrowed_item(0)?)?;
            values.push(&*pair.get_borrowed_item(1)?)?;
        }
        Ok((keys.piece(false), values.piece(false).items))
    }
}
