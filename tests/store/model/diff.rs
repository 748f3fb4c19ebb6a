//! Compares the store's answers with the model's, and describes only what differs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use skipstone::Iter;

use super::ops::{Key, Order, Step, Value};
use super::reference::Pairs;

/// A difference, or an error from the store. It is not a panic, so that shrinking prints nothing.
pub type Checked<T = ()> = Result<T, Box<dyn std::error::Error>>;

const MOST_KEYS_SHOWN: usize = 10;

pub fn same<T: PartialEq + Debug>(what: &str, store: T, model: T) -> Checked {
    if store == model {
        return Ok(());
    }
    Err(format!("{what} differs: store {store:?}, model {model:?}").into())
}

/// Compares two lists of answers, which have one for each of `keys`.
pub fn same_answers<'k, T: Answer>(
    what: &str,
    keys: impl IntoIterator<Item = &'k Key>,
    store: &[T],
    model: &[T],
) -> Checked {
    if store == model {
        return Ok(());
    }
    same(&format!("the number of answers from {what}"), store.len(), model.len())?;
    let lines: Vec<_> = (keys.into_iter().zip(store.iter().zip(model)))
        .filter(|(_, (store, model))| store != model)
        .map(|(key, (store, model))| {
            format!("\n    {key:?}: store {}, model {}", store.describe(), model.describe())
        })
        .collect();
    let shown = lines[..lines.len().min(MOST_KEYS_SHOWN)].concat();
    Err(format!("{what} differs in {} key(s):{shown}", lines.len()).into())
}

/// Reads `scan` to its end in the given order, and compares it with `model`.
pub fn same_scan(what: &str, mut scan: Iter, order: Order, model: &Pairs) -> Checked {
    let (mut store, mut from_back) = (Pairs::new(), Pairs::new());
    // The limit stops a scan that would never end.
    for step in 0..model.len() as u32 + 10_000 {
        let (entry, taken) = match order.is_from_back(step) {
            true => (scan.next_back(), &mut from_back),
            false => (scan.next(), &mut store),
        };
        let Some((key, value)) = entry.transpose()? else { break };
        taken.push((Key(key.into()), value.into()));
    }
    store.extend(from_back.into_iter().rev());
    if store != *model {
        return different_scans(what, &store, model);
    }
    match scan.next().or_else(|| scan.next_back()).transpose()? {
        Some((key, _)) => Err(format!("{what} gave {:?} after its end", Key(key.into())).into()),
        None => Ok(()),
    }
}

/// Takes `steps` in `scan`, whose entries are `model` in the order that `next` gives them.
pub fn same_walk(mut scan: Iter, is_reversed: bool, steps: &[Step], model: &Pairs) -> Checked {
    let mut left = 0..model.len();
    for (number, step) in (1..).zip(steps) {
        let (found, expected) = match step {
            Step::Next => (scan.next(), left.next()),
            Step::NextBack => (scan.next_back(), left.next_back()),
            Step::Seek(key) => {
                scan.seek(key);
                left.start =
                    model.partition_point(|(it, _)| it != key && (it < key) != is_reversed);
                continue;
            }
        };
        let found = found.transpose()?.map(|(key, value)| (Key(key.into()), value.into()));
        same(&format!("step {number} of the walk"), found.as_ref(), expected.map(|at| &model[at]))?;
    }
    Ok(())
}

fn different_scans(what: &str, store: &Pairs, model: &Pairs) -> Checked {
    if let Some([(first, _), (second, _)]) = store.array_windows().find(|[a, b]| a.0 >= b.0) {
        return Err(format!("{what} is out of order: {first:?} comes before {second:?}").into());
    }
    let keys: BTreeSet<_> = store.iter().chain(model).map(|(key, _)| key).collect();
    let [store, model] = [store, model].map(|pairs| {
        let mut map: BTreeMap<_, _> = pairs.iter().cloned().collect();
        keys.iter().map(|&key| map.remove(key)).collect::<Vec<_>>()
    });
    same_answers(what, keys, &store, &model)
}

/// What a call says about one key.
pub trait Answer: PartialEq {
    fn describe(&self) -> String;
}

impl Answer for bool {
    fn describe(&self) -> String {
        self.to_string()
    }
}

impl Answer for Option<Vec<u8>> {
    fn describe(&self) -> String {
        match self.as_deref() {
            None => "absent".into(),
            Some(bytes @ &[byte, ..]) if bytes.iter().all(|&each| each == byte) => {
                format!("{:?}", Value { byte, len: bytes.len() })
            }
            Some(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        }
    }
}
