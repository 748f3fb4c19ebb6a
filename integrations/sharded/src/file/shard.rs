//! One shard of a filter file.
//!
//! Its base filter has the whole rate, so a filter that never grows pays nothing for the option.
//! Items past the base's capacity go to a growing filter at a tenth of the rate, so that adding any
//! number of them raises the shard's rate by at most that tenth.

use skipstone_filter::{Bloom, Filter, ScalableBloom, Target};

use crate::{Error, ShardReport, Spec, Spool};

const OVERFLOW_SHARE_OF_RATE: f64 = 0.1;
const MIN_OVERFLOW_CAPACITY: u64 = 1024;

#[derive(Clone, Debug)]
pub(super) struct Shard {
    /// The items that `base` takes.
    pub capacity: u64,
    pub base: Filter,
    pub overflow: Option<ScalableBloom>,
}

impl Shard {
    /// Builds shard `index` of `shards`.
    pub fn build(
        spec: &Spec,
        spool: &mut Spool,
        index: usize,
        shards: usize,
    ) -> Result<Self, Error> {
        let target = Target::Rate(spec.rate);
        if spec.capacity.is_none() {
            let base = Filter::build(spec.kind, spool.hashes(index, shards)?, target)?;
            return Ok(Self { capacity: base.keys(), base, overflow: None });
        }
        let hashes = spool.distinct_hashes(index, shards)?;
        let capacity = spec.shard_capacity(hashes.len(), shards);
        let mut bloom = Bloom::with_capacity(capacity, target)?;
        bloom.insert_hashes(&hashes);
        Ok(Self { capacity, base: Filter::Bloom(bloom), overflow: None })
    }

    #[inline]
    pub fn contains(&self, hash: u64) -> bool {
        self.base.contains_hash(hash)
            || self.overflow.as_ref().is_some_and(|overflow| overflow.contains_hash(hash))
    }

    /// Adds distinct hashes to a Bloom shard whose target is `rate`.
    pub fn add(&mut self, mut hashes: Vec<u64>, rate: f64) -> Result<(), Error> {
        hashes.retain(|&hash| !self.contains(hash));
        let mut rest = &hashes[..];
        if let Filter::Bloom(base) = &mut self.base {
            // A hash that meets a false positive takes no room, so one round may not fill it.
            while !rest.is_empty() && base.keys() < self.capacity {
                let room = (self.capacity - base.keys()).min(rest.len() as u64);
                let (fitting, others) = rest.split_at(room as usize);
                base.insert_hashes(fitting);
                rest = others;
            }
        }
        if !rest.is_empty() && self.overflow.is_none() {
            let capacity = (rest.len() as u64).max(self.capacity / 8).max(MIN_OVERFLOW_CAPACITY);
            self.overflow = Some(ScalableBloom::new(capacity, rate * OVERFLOW_SHARE_OF_RATE)?);
        }
        if let Some(overflow) = &mut self.overflow {
            rest.iter().try_for_each(|&hash| overflow.insert_hash(hash).map(drop))?;
        }
        Ok(())
    }

    pub fn report(&self) -> ShardReport {
        let mut report = ShardReport {
            items: self.base.keys(),
            capacity: self.capacity,
            bytes: self.base.size_bytes() as u64,
            sub_filters: 1,
            estimated_rate: self.base.expected_rate(),
            ..ShardReport::default()
        };
        if let Some(overflow) = &self.overflow {
            report.items = report.items.saturating_add(overflow.keys());
            report.bytes += overflow.size_bytes() as u64;
            report.sub_filters += overflow.sub_filters().len() as u64;
            report.estimated_rate += (1.0 - report.estimated_rate) * overflow.expected_rate();
        }
        report
    }
}
