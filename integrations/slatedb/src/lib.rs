//! Skipstone's Bloom and Ribbon filters as a [SlateDB](https://slatedb.io) filter policy.
//!
//! On object storage a false positive costs a request, and a filter costs cache. A Ribbon gives the
//! rate of SlateDB's built-in Bloom filter in about 30% fewer bytes.
//!
//! ```
//! use std::sync::Arc;
//!
//! use skipstone_slatedb::SkipstonePolicy;
//! use slatedb::Db;
//! use slatedb::object_store::memory::InMemory;
//!
//! let builder = Db::builder("events", Arc::new(InMemory::new()))
//!     .with_filter_policies(vec![Arc::new(SkipstonePolicy::ribbon(0.008)?)]);
//! # Ok::<(), skipstone_slatedb::Error>(())
//! ```
//!
//! Give the same policy to any compactor or reader that is built apart from the `Db`.

use std::sync::Arc;

use bytes::BufMut;
pub use skipstone_filter::Error;
use skipstone_filter::memory::Buffer;
use skipstone_filter::{Filter, Kind, Target, hash};
use slatedb::{
    FilterBuilder, FilterPolicy, FilterQuery, FilterTarget, PrefixExtractor, PrefixTarget, RowEntry,
};

/// A filter's bytes say their own kind and rate, so the name omits them and both can be changed.
const NAME: &str = "skipstone";

/// Gives each table a filter of its keys, and of their prefixes if there is an extractor.
#[derive(Clone)]
pub struct SkipstonePolicy {
    kind: Kind,
    rate: f64,
    bits_per_key: f64,
    name: String,
    extractor: Option<Arc<dyn PrefixExtractor>>,
}

impl SkipstonePolicy {
    /// Ribbon filters at this false-positive rate: the smallest.
    pub fn ribbon(rate: f64) -> Result<Self, Error> {
        Self::new(Kind::Ribbon, rate)
    }

    /// Bloom filters at this false-positive rate: the quickest to build.
    pub fn bloom(rate: f64) -> Result<Self, Error> {
        Self::new(Kind::Bloom, rate)
    }

    fn new(kind: Kind, rate: f64) -> Result<Self, Error> {
        let bits_per_key = kind.bits_per_key_for(rate)?;
        Ok(Self { kind, rate, bits_per_key, name: NAME.to_owned(), extractor: None })
    }

    /// Also filters prefix scans. The extractor's name joins the policy's, so tables that were
    /// written under another extractor are read without their filters, and never wrongly skipped.
    #[must_use]
    pub fn with_prefix_extractor(self, extractor: Arc<dyn PrefixExtractor>) -> Self {
        Self { name: format!("{NAME}:p={}", extractor.name()), extractor: Some(extractor), ..self }
    }

    fn prefix_hash(&self, target: &PrefixTarget) -> Option<u64> {
        let (PrefixTarget::Point(bytes) | PrefixTarget::Prefix(bytes)) = target;
        bytes.get(..self.extractor.as_ref()?.prefix_len(target)?).map(hash)
    }

    /// SlateDB's traits can't fail, so a filter that can't be made or read rules nothing out.
    fn table_filter(&self, filter: Result<Filter, Error>) -> Arc<dyn slatedb::Filter> {
        let filter =
            filter.inspect_err(|error| log::warn!("a table goes unfiltered: {error}")).ok();
        Arc::new(TableFilter { policy: self.clone(), filter })
    }
}

impl FilterPolicy for SkipstonePolicy {
    fn name(&self) -> &str {
        &self.name
    }

    fn builder(&self) -> Box<dyn FilterBuilder> {
        Box::new(Builder { policy: self.clone(), hashes: Vec::new(), last_prefix: None })
    }

    fn decode(&self, data: &[u8]) -> Arc<dyn slatedb::Filter> {
        let mut aligned = Buffer::zeroed(data.len());
        aligned.copy_from_slice(data);
        self.table_filter(Filter::from_bytes(aligned.freeze()))
    }

    fn estimate_size(&self, keys: usize) -> usize {
        (keys as f64 * self.bits_per_key / 8.0) as usize
    }

    fn supports_prefix_queries(&self) -> bool {
        self.extractor.is_some()
    }
}

struct Builder {
    policy: SkipstonePolicy,
    /// Repeats, as from several versions of a key, take no room in the filter.
    hashes: Vec<u64>,
    last_prefix: Option<u64>,
}

impl FilterBuilder for Builder {
    fn add_entry(&mut self, entry: &RowEntry) {
        self.hashes.push(hash(&entry.key));
        if self.policy.extractor.is_some() {
            let prefix = self.policy.prefix_hash(&PrefixTarget::Point(entry.key.clone()));
            self.hashes.extend(prefix.filter(|_| prefix != self.last_prefix));
            self.last_prefix = prefix;
        }
    }

    fn build(&mut self) -> Arc<dyn slatedb::Filter> {
        let SkipstonePolicy { kind, rate, .. } = self.policy;
        self.last_prefix = None;
        let hashes = std::mem::take(&mut self.hashes);
        self.policy.table_filter(Filter::build(kind, hashes, Target::Rate(rate)))
    }
}

#[derive(Clone)]
struct TableFilter {
    policy: SkipstonePolicy,
    filter: Option<Filter>,
}

impl slatedb::Filter for TableFilter {
    fn might_match(&self, query: &FilterQuery) -> bool {
        let asked = match &query.target {
            FilterTarget::Point(key) => Some(hash(key)),
            other => other.as_prefix_target().and_then(|prefix| self.policy.prefix_hash(&prefix)),
        };
        self.filter.as_ref().zip(asked).is_none_or(|(filter, hash)| filter.contains_hash(hash))
    }

    fn encode(&self, writer: &mut dyn BufMut) {
        writer.put_slice(&self.filter.as_ref().map(Filter::to_bytes).unwrap_or_default());
    }

    fn size(&self) -> usize {
        self.filter.as_ref().map_or(0, Filter::size_bytes)
    }

    /// The filter already has a buffer of its own, of the right size.
    fn clamp_allocated_size(&self) -> Arc<dyn slatedb::Filter> {
        Arc::new(self.clone())
    }
}
