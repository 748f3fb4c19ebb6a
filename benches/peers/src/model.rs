//! What a store must hold, and the cheap check of its answers.
//!
//! A timed loop folds each answer into a [`Digest`]. The model works out the right digest outside
//! the loop, so checking costs every engine the same nanosecond or two.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::data::{Keys, Shape, Values};
use crate::plan::Setup;
use crate::work::production;

/// A running hash of answers, which depends on their order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Digest(u64);

impl Digest {
    /// Adds the answer to a lookup: whether it was found, its length, and both ends of the value.
    #[inline]
    pub fn answer(&mut self, value: Option<&[u8]>) {
        self.fold(value.map_or(1, ends));
    }

    /// Adds an entry that a scan returned.
    #[inline]
    pub fn entry(&mut self, key: &[u8], value: &[u8]) {
        self.fold(ends(key).rotate_left(32) ^ ends(value));
    }

    /// Fails unless the answers were the expected ones.
    pub fn check(self, expected: Digest) -> Result<()> {
        ensure!(self == expected, "wrong answer: what was read differs from what was written");
        Ok(())
    }

    #[inline]
    fn fold(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}

#[inline]
fn ends(bytes: &[u8]) -> u64 {
    let word = |chunk: Option<&[u8; 8]>| chunk.map_or(0, |chunk| u64::from_le_bytes(*chunk));
    word(bytes.first_chunk()).wrapping_add(word(bytes.last_chunk()).rotate_left(17))
        ^ bytes.len() as u64
}

/// The entries that were loaded, and the changes since.
pub struct Model {
    /// What the keys look like.
    pub shape: Shape,
    /// The source of values.
    pub values: Values,
    /// IDs below this have been written.
    pub ids: u64,
    loaded_ids: u64,
    loaded: OnceLock<Vec<u64>>,
    /// The version of each entry that was inserted or updated after the load.
    written: BTreeMap<u64, u32>,
    removed: HashSet<u64>,
}

impl Model {
    /// The model of a store just loaded as `setup` says.
    pub fn new(setup: &Setup) -> Self {
        let later_lengths = setup.pareto_updates.then(production::value_lengths);
        Model {
            shape: setup.shape,
            values: Values::new(setup.value_bytes, later_lengths.unwrap_or_default()),
            ids: setup.entries,
            loaded_ids: setup.entries,
            loaded: OnceLock::new(),
            written: BTreeMap::new(),
            removed: HashSet::new(),
        }
    }

    /// The codes of the loaded entries, in key order. They are listed on first use, since lookups
    /// don't need them and a store larger than memory has none to spare.
    pub fn loaded(&self) -> &[u64] {
        let codes = (0..self.loaded_ids).map(|id| self.shape.code(id));
        self.loaded.get_or_init(|| codes.sorted_unstable().collect())
    }

    /// The keys of these IDs.
    pub fn keys(&self, ids: Range<u64>) -> Keys {
        let mut keys = Keys::new(self.shape);
        ids.for_each(|id| keys.push(self.shape.code(id)));
        keys
    }

    /// Pairs `keys`, which start at ID `first`, with their first values.
    pub fn pairs<'a>(
        &'a self,
        keys: &'a Keys,
        first: u64,
    ) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {
        let value = move |index: usize| self.values.get(self.shape.code(first + index as u64), 0);
        keys.iter().enumerate().map(move |(index, key)| (key, value(index)))
    }

    /// The value of an entry that has been written, unless it was removed.
    pub fn get(&self, code: u64) -> Option<&[u8]> {
        let version = self.written.get(&code).copied().unwrap_or(0);
        (!self.removed.contains(&code)).then(|| self.values.get(code, version))
    }

    /// Records a new entry, at version 0, and returns its code.
    pub fn insert(&mut self) -> u64 {
        let code = self.shape.code(self.ids);
        self.ids += 1;
        self.written.insert(code, 0);
        code
    }

    /// Records an update, and returns the entry's new version.
    pub fn update(&mut self, code: u64) -> u32 {
        self.removed.remove(&code);
        *self.written.entry(code).and_modify(|version| *version += 1).or_insert(1)
    }

    /// Records the removal of the loaded entries at these positions in key order.
    pub fn remove(&mut self, positions: Range<usize>) {
        self.removed.extend(self.loaded()[positions].to_vec());
    }

    /// The codes and values from `start` on, in key order.
    pub fn scan(&self, start: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let loaded = &self.loaded()[self.loaded().partition_point(|&code| code < start)..];
        let written = self.written.range(start..).map(|(code, _)| code);
        loaded.iter().merge(written).dedup().filter_map(|&code| Some((code, self.get(code)?)))
    }

    /// The code and value of the last entry before `end`.
    pub fn last_before(&self, end: u64) -> Option<(u64, &[u8])> {
        let loaded = &self.loaded()[..self.loaded().partition_point(|&code| code < end)];
        let written = self.written.range(..end).map(|(code, _)| code);
        let mut codes = loaded.iter().rev().merge_by(written.rev(), |a, b| a > b);
        codes.find_map(|&code| Some((code, self.get(code)?)))
    }

    /// Adds to `digest` what a scan of `limit` entries from `start` must return, and counts them.
    pub fn expect_scan(&self, start: u64, limit: usize, digest: &mut Digest) -> usize {
        let (mut key, mut count) = (Vec::new(), 0);
        for (code, value) in self.scan(start).take(limit) {
            key.clear();
            self.shape.append_key(code, &mut key);
            digest.entry(&key, value);
            count += 1;
        }
        count
    }
}
