//! A set of keys, held as ranges.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use skipstone_sstable::Direction;

use crate::keys::{KeyRange, next_key};

/// The ranges lie under their low ends. No two overlap or touch.
#[derive(Default)]
pub(super) struct RangeSet(BTreeMap<Vec<u8>, KeyRange>);

impl RangeSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ranges in order.
    pub fn iter(&self) -> impl Iterator<Item = &KeyRange> {
        self.0.values()
    }

    pub fn insert(&mut self, new: KeyRange) {
        if new.is_empty() {
            return;
        }
        let before = self.0.range::<[u8], _>((Unbounded, Included(&new.low[..]))).next_back();
        let low = match before {
            Some((low, range)) if range.high.as_ref().is_none_or(|high| *high >= new.low) => low,
            _ => &new.low,
        };
        let touched = (Included(low.clone()), new.high.clone().map_or(Unbounded, Included));
        let mut joined = KeyRange { low: low.clone(), high: new.high };
        if let Some((_, last)) = self.0.extract_if(touched, |_, _| true).last() {
            joined.high = joined.high.zip(last.high).map(|(a, b)| a.max(b));
        }
        self.0.insert(joined.low.clone(), joined);
    }

    pub fn remove(&mut self, key: &[u8]) {
        let Some(KeyRange { low, high }) = self.holding(key).cloned() else { return };
        self.0.remove(&low);
        self.insert(KeyRange { low, high: Some(key.into()) });
        self.insert(KeyRange { low: next_key(key), high });
    }

    fn holding(&self, key: &[u8]) -> Option<&KeyRange> {
        let (_, nearest) = self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        nearest.contains(key).then_some(nearest)
    }

    /// The range that holds the start of `keys`, for a scan in `direction`.
    pub fn at_start_of(&self, keys: &KeyRange, direction: Direction) -> Option<&KeyRange> {
        if direction == Direction::Forward {
            return self.holding(&keys.low);
        }
        let below = (Unbounded, keys.high.as_deref().map_or(Unbounded, Excluded));
        let (_, nearest) = self.0.range::<[u8], _>(below).next_back()?;
        let reaches = |high: &Vec<u8>| keys.high.as_ref().is_some_and(|start| start <= high);
        nearest.high.as_ref().is_none_or(reaches).then_some(nearest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_the_keys_that_were_inserted_and_not_removed() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut set, mut expected) = (RangeSet::default(), [false; 32]);
            for _ in 0..12 {
                let (low, high, gone) = (rng.u8(..32), rng.u8(..40), rng.u8(..32));
                set.insert(KeyRange { low: vec![low], high: (high < 36).then(|| vec![high]) });
                (low..high.min(32)).for_each(|key| expected[usize::from(key)] = true);
                set.remove(&[gone]);
                expected[usize::from(gone)] = false;
                assert_eq!(
                    std::array::from_fn(|key| set.holding(&[key as u8]).is_some()),
                    expected
                );
                let ranges: Vec<_> = set.iter().collect();
                assert!(ranges.is_sorted_by(|a, b| a.high.as_ref().is_some_and(|it| *it < b.low)));
            }
        }
    }
}
