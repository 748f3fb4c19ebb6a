//! Ranges: N - 1 ascending boundary keys make N partitions, in key order.
//!
//! A boundary is the first key of the partition above it.

use std::ops::Range;

use crate::error::{Error, MAX_NAME_BYTES, Quoted, check_count, check_name, ensure};

/// How the keys of [`Routing::digest_ranges`](crate::Routing::digest_ranges) are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DigestForm {
    /// Raw bytes.
    Binary,
    /// Text made of `0-9` and `a-f`.
    LowerHex,
    /// Text made of `0-9` and `A-F`.
    UpperHex,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Ranges {
    boundaries: Vec<Vec<u8>>,
    /// What all the boundaries start with, such as `event:202`.
    stem: Vec<u8>,
    /// Each boundary's [`head`] after the stem, so that most searches compare only integers.
    heads: Vec<u64>,
}

/// The first eight bytes, padded with zeros. Heads that differ are ordered as their keys are.
#[inline]
fn head(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => key.iter().zip((0..8).rev()).map(|(&byte, at)| u64::from(byte) << (8 * at)).sum(),
    }
}

/// As much of a key as any boundary can look at.
pub(crate) fn boundary_part(key: &[u8]) -> &[u8] {
    &key[..key.len().min(MAX_NAME_BYTES)]
}

impl Ranges {
    pub fn new(boundaries: Vec<Vec<u8>>) -> Result<Self, Error> {
        check_count(boundaries.len() + 1)?;
        for boundary in &boundaries {
            check_name("boundary", boundary)?;
        }
        for pair in boundaries.windows(2) {
            ensure!(
                pair[0] < pair[1],
                "boundaries must ascend byte by byte, but {} is followed by {}",
                Quoted(&pair[0]),
                Quoted(&pair[1])
            );
        }
        let ends = boundaries.first().zip(boundaries.last());
        let columns = ends.into_iter().flat_map(|(first, last)| first.iter().zip(last));
        let stem: Vec<u8> = columns.map_while(|(a, b)| (a == b).then_some(*a)).collect();
        let heads = boundaries.iter().map(|boundary| head(&boundary[stem.len()..])).collect();
        Ok(Self { boundaries, stem, heads })
    }

    /// Cuts the values of the first four hex digits evenly.
    pub fn of_digests(form: DigestForm, partitions: usize) -> Result<Self, Error> {
        check_count(partitions)?;
        let boundary = |partition: usize| {
            let cut = ((partition << 16) / partitions) as u16;
            let (mut key, zero) = match form {
                DigestForm::Binary => (cut.to_be_bytes().to_vec(), 0),
                DigestForm::LowerHex => (format!("{cut:04x}").into_bytes(), b'0'),
                DigestForm::UpperHex => (format!("{cut:04X}").into_bytes(), b'0'),
            };
            // With "4" for "4000", a scan of the prefix "4" stays in one partition.
            while key.pop_if(|last| *last == zero).is_some() {}
            key
        };
        Self::new((1..partitions).map(boundary).collect())
    }

    /// Cuts at the sample's quantiles, or as near to them as repeated keys allow.
    pub fn of_sample(mut sample: Vec<&[u8]>, partitions: usize) -> Result<Self, Error> {
        check_count(partitions)?;
        sample.iter_mut().for_each(|key| *key = boundary_part(key));
        sample.sort_unstable();
        let mut distinct = sample.clone();
        distinct.dedup();
        ensure!(
            distinct.len() >= partitions,
            "{partitions} ranges need as many distinct keys, but the sample has {}",
            distinct.len()
        );
        let mut cut = 0;
        let boundaries = (1..partitions).map(|partition| {
            let quantile = sample[partition * sample.len() / partitions];
            // Leave a distinct key for the range below, and one for each range still to come.
            let latest = distinct.len() - (partitions - partition);
            cut = distinct.partition_point(|&key| key < quantile).clamp(cut + 1, latest);
            distinct[cut].to_vec()
        });
        Self::new(boundaries.collect())
    }

    pub fn boundaries(&self) -> &[Vec<u8>] {
        &self.boundaries
    }

    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> usize {
        let Some(rest) = key.strip_prefix(&*self.stem) else {
            return if *key < *self.stem { 0 } else { self.boundaries.len() };
        };
        let key_head = head(rest);
        let below = self.heads.partition_point(|&head| head < key_head);
        if self.heads.get(below) != Some(&key_head) {
            return below;
        }
        below + self.boundaries[below..].partition_point(|boundary| **boundary <= *key)
    }

    pub fn partitions_for_range(&self, low: &[u8], high: Option<&[u8]>) -> Range<usize> {
        let first = self.partition_of(low);
        match high {
            None => first..self.boundaries.len() + 1,
            Some(high) if high <= low => first..first,
            Some(high) => first..self.boundaries.partition_point(|b| **b < *high) + 1,
        }
    }

    pub fn partition_for_prefix(&self, prefix: &[u8]) -> Option<usize> {
        let first = self.partition_of(prefix);
        self.boundaries.get(first).is_none_or(|end| !end.starts_with(prefix)).then_some(first)
    }

    pub fn split_at(&self, key: &[u8]) -> Result<Self, Error> {
        let mut boundaries = self.boundaries.clone();
        ensure!(!boundaries.iter().any(|b| b == key), "{} is already a boundary", Quoted(key));
        boundaries.insert(self.partition_of(key), key.to_vec());
        Self::new(boundaries)
    }

    /// The partition of `next` with the same two ends.
    pub fn keeps(&self, next: &Self, partition: usize) -> Option<usize> {
        let ends = self.ends(partition);
        let heir = next.partition_of(ends.0);
        (next.ends(heir) == ends).then_some(heir)
    }

    fn ends(&self, partition: usize) -> (&[u8], Option<&Vec<u8>>) {
        let low = partition.checked_sub(1).map_or(&[][..], |below| &self.boundaries[below]);
        (low, self.boundaries.get(partition))
    }
}
