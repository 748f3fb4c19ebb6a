//! What users choose: how durable writes are, how tables are read, and each keyspace's settings.

use std::time::Duration;

use skipstone_filter::{Kind, RangeFilter, Target};
use skipstone_shard::Routing;
use skipstone_sstable::{Compression, PrefixRule, WriterOptions};

use crate::error::{Error, Result};
use crate::limits::{self, MAX_KEY_BYTES, MAX_METADATA_BYTES};

/// When a write returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Once it is on the disk. Writers that wait at the same time share one sync.
    #[default]
    Synced,
    /// Once the operating system has it. It survives a killed process. After a power cut, the
    /// store holds all batches up to some point, whole, and none after it.
    Buffered,
}

/// How tables are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadMode {
    /// Through memory maps, which is fastest. If the device fails a read, or something truncates
    /// a table of an open store, the process gets `SIGBUS`.
    #[default]
    Mmap,
    /// With one `pread` for each seek. A failed read is an [`Error::Io`].
    Pread,
}

/// Which filters a keyspace's new tables get.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum FilterPolicy {
    /// See [`FilterPolicy::auto`].
    #[default]
    Auto,
    /// No filter.
    None,
    /// A Bloom filter of this rate or so many bits per key.
    Bloom(Target),
    /// A Ribbon filter of this rate or so many bits per key.
    Ribbon(Target),
    /// A Bloom filter with a Ribbon filter behind it.
    BloomAndRibbon(Target, Target),
}

impl FilterPolicy {
    /// The default: no more than about 10 bits per key on average, shared out so as to make the
    /// fewest false seeks. Small runs get more bits and the largest fewer. The filters are Bloom,
    /// but the largest run takes Ribbon from 16 million keys, or once Bloom filters would take a
    /// quarter of the memory budget.
    pub fn auto() -> Self {
        Self::Auto
    }

    /// No filters: a lookup seeks into every table whose key range holds the key.
    pub fn none() -> Self {
        Self::None
    }

    /// Bloom filters with this false-positive rate. They are the fastest to build and to ask.
    pub fn bloom(rate: f64) -> Self {
        Self::Bloom(Target::Rate(rate))
    }

    /// Ribbon filters with this false-positive rate. They take about 30% less memory than Bloom.
    pub fn ribbon(rate: f64) -> Self {
        Self::Ribbon(Target::Rate(rate))
    }

    /// Both: a seek needs a "maybe" from each, so the two rates multiply.
    pub fn bloom_and_ribbon(bloom_rate: f64, ribbon_rate: f64) -> Self {
        Self::BloomAndRibbon(Target::Rate(bloom_rate), Target::Rate(ribbon_rate))
    }

    /// Bloom filters with this many bits per key.
    pub fn bloom_bits(bits_per_key: f64) -> Self {
        Self::Bloom(Target::BitsPerKey(bits_per_key))
    }

    /// Ribbon filters with this many bits per key.
    pub fn ribbon_bits(bits_per_key: f64) -> Self {
        Self::Ribbon(Target::BitsPerKey(bits_per_key))
    }

    /// The filters that every table gets, or `None` if each run gets its own.
    pub(crate) fn fixed_filters(self) -> Option<Vec<(Kind, Target)>> {
        match self {
            Self::Auto => None,
            Self::None => Some(vec![]),
            Self::Bloom(target) => Some(vec![(Kind::Bloom, target)]),
            Self::Ribbon(target) => Some(vec![(Kind::Ribbon, target)]),
            Self::BloomAndRibbon(a, b) => Some(vec![(Kind::Bloom, a), (Kind::Ribbon, b)]),
        }
    }

    /// A policy that cannot be built must fail now, and not in every later flush.
    fn validate(self) -> Result<()> {
        for (kind, target) in self.fixed_filters().unwrap_or_default() {
            if !matches!(target, Target::Rate(_) | Target::BitsPerKey(_)) {
                let message =
                    "a filter policy takes a rate or bits per key, since tables vary in size";
                return Err(Error::InvalidInput(message.into()));
            }
            skipstone_filter::Filter::build(kind, (0..64).collect(), target)
                .map_err(|error| Error::InvalidInput(format!("bad filter policy: {error}")))?;
        }
        Ok(())
    }
}

/// Settings for [`Db::keyspace_with`](crate::Db::keyspace_with).
///
/// They are stored with the keyspace. One left unset keeps its stored value, and a changed one
/// applies to what is written from then on.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KeyspaceOptions {
    routing: Option<Result<Routing>>,
    filter: Option<FilterPolicy>,
    prefix_filter: Option<Option<PrefixRule>>,
    range_filter: Option<Option<f64>>,
    compression: Option<Compression>,
    key_length: Option<Option<usize>>,
    default_ttl: Option<Option<Duration>>,
    metadata: Option<Vec<u8>>,
}

impl KeyspaceOptions {
    /// Spreads a new keyspace over this many partitions by hash slot. The default is one, since a
    /// short scan pays for each. An existing keyspace changes only by
    /// [resharding](crate::Keyspace::reshard).
    pub fn partitions(self, count: usize) -> Self {
        Self { routing: Some(Routing::slots(count).map_err(Error::from)), ..self }
    }

    /// Like [`KeyspaceOptions::partitions`], under any scheme. The later of the two calls counts.
    pub fn routing(self, routing: Routing) -> Self {
        Self { routing: Some(Ok(routing)), ..self }
    }

    /// Which filters new tables get. The default is [`FilterPolicy::auto`].
    pub fn filter(self, policy: FilterPolicy) -> Self {
        Self { filter: Some(policy), ..self }
    }

    /// Gives new tables a second filter, of key prefixes, which lets a
    /// [prefix scan](crate::Keyspace::prefix) skip tables. `None` turns it off.
    pub fn prefix_filter(self, rule: impl Into<Option<PrefixRule>>) -> Self {
        Self { prefix_filter: Some(rule.into()), ..self }
    }

    /// Gives new tables a range filter, which lets a scan with an upper bound skip the tables that
    /// have no key in its range. `None` turns it off.
    ///
    /// `bits_per_key` is from 4 to 64, and 10 suits most uses. It is an average: small runs get more
    /// and the largest less. The filter cannot rule out a range that lies right beside a key.
    pub fn range_filter(self, bits_per_key: impl Into<Option<f64>>) -> Self {
        Self { range_filter: Some(bits_per_key.into()), ..self }
    }

    /// How new tables store their blocks. The default is uncompressed.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Makes a key of any other length an error, on reads too, so that asking for an MD5 among
    /// SHA-1s never reads as "absent". It can change only while the keyspace is empty. `None` allows
    /// any length.
    pub fn key_length(self, bytes: impl Into<Option<usize>>) -> Self {
        Self { key_length: Some(bytes.into()), ..self }
    }

    /// The time to live of keys that are written without their own. `None` is for ever.
    pub fn default_ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Self { default_ttl: Some(ttl.into()), ..self }
    }

    /// A few bytes of the user's own, which the store keeps and never reads.
    pub fn metadata(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { metadata: Some(bytes.as_ref().to_vec()), ..self }
    }

    pub(crate) fn initial_routing(&self) -> Result<Routing> {
        self.routing.clone().unwrap_or_else(|| Ok(Routing::default()))
    }

    /// `stored` with the options that were set.
    pub(crate) fn applied_to(&self, stored: &KeyspaceConfig) -> Result<KeyspaceConfig> {
        let config = KeyspaceConfig {
            filter: self.filter.unwrap_or(stored.filter),
            prefix_filter: self.prefix_filter.unwrap_or(stored.prefix_filter),
            range_filter: self.range_filter.unwrap_or(stored.range_filter),
            compression: self.compression.unwrap_or(stored.compression),
            key_length: self.key_length.unwrap_or(stored.key_length),
            // The manifest holds whole milliseconds.
            default_ttl: (self.default_ttl.unwrap_or(stored.default_ttl))
                .map(|ttl| Duration::from_millis(crate::clock::millis(ttl))),
            metadata: self.metadata.as_ref().unwrap_or(&stored.metadata).clone(),
        };
        self.filter.map_or(Ok(()), FilterPolicy::validate)?;
        (config.range_filter.map(RangeFilter::builder).transpose())
            .map_err(|error| Error::InvalidInput(error.to_string()))?;
        limits::check("a key length", config.key_length.unwrap_or(0), MAX_KEY_BYTES)?;
        limits::check("metadata", config.metadata.len(), MAX_METADATA_BYTES)?;
        if self.compression.is_some_and(|compression| !compression.is_available()) {
            return Err(Error::InvalidInput("this build lacks the zstd feature".into()));
        }
        Ok(config)
    }
}

impl From<KeyspaceConfig> for KeyspaceOptions {
    /// Options that give another keyspace the same settings.
    fn from(config: KeyspaceConfig) -> Self {
        Self {
            routing: None,
            filter: Some(config.filter),
            prefix_filter: Some(config.prefix_filter),
            range_filter: Some(config.range_filter),
            compression: Some(config.compression),
            key_length: Some(config.key_length),
            default_ttl: Some(config.default_ttl),
            metadata: Some(config.metadata),
        }
    }
}

/// The settings in force in a keyspace.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct KeyspaceConfig {
    /// See [`KeyspaceOptions::filter`].
    pub filter: FilterPolicy,
    /// See [`KeyspaceOptions::prefix_filter`].
    pub prefix_filter: Option<PrefixRule>,
    /// See [`KeyspaceOptions::range_filter`].
    pub range_filter: Option<f64>,
    /// See [`KeyspaceOptions::compression`].
    pub compression: Compression,
    /// See [`KeyspaceOptions::key_length`].
    pub key_length: Option<usize>,
    /// See [`KeyspaceOptions::default_ttl`].
    pub default_ttl: Option<Duration>,
    /// See [`KeyspaceOptions::metadata`].
    pub metadata: Vec<u8>,
}

impl KeyspaceConfig {
    /// How to write the table with this ID.
    pub(crate) fn table_options(&self, id: u64) -> WriterOptions {
        let mut options = WriterOptions::new(id);
        options.compression = self.compression;
        options.prefix_rule = self.prefix_filter;
        options.range_filter_bits = self.range_filter;
        options
    }

    #[inline]
    pub(crate) fn check_key(&self, key: &[u8]) -> Result<()> {
        match self.key_length {
            Some(length) if length != key.len() => Err(wrong_length(key.len(), length)),
            _ => limits::check("a key", key.len(), MAX_KEY_BYTES),
        }
    }
}

#[cold]
fn wrong_length(found: usize, length: usize) -> Error {
    Error::InvalidInput(format!("a key has {found} bytes, but this keyspace's keys have {length}"))
}
