//! A table's filter blocks. Each says what it covers, so readers follow the file and never the
//! options of the day.

use skipstone_filter::{Filter, Kind, Shape};

use crate::codec::Decoder;
use crate::error::Result;
use crate::footer::Listing;
use crate::pages::Section;
use crate::source::File;

/// Which part of a key a prefix filter holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PrefixRule {
    /// The first so many bytes.
    Fixed(u16),
    /// Everything up to and including the first occurrence of this byte.
    Delimiter(u8),
}

impl PrefixRule {
    /// The prefix of `key` under this rule, if it has one.
    ///
    /// Every key that starts with `key` has the same one, so this also tells a prefix scan what to
    /// ask the filter.
    #[inline]
    pub fn prefix_of(self, key: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Fixed(len) => key.get(..len.into()),
            Self::Delimiter(byte) => memchr::memchr(byte, key).map(|at| &key[..=at]),
        }
    }
}

/// Appends a prefix rule, or that there is none.
pub fn put_prefix_rule(out: &mut Vec<u8>, rule: Option<PrefixRule>) {
    match rule {
        None => out.push(0),
        Some(PrefixRule::Fixed(len)) => out.extend([1, len as u8, (len >> 8) as u8]),
        Some(PrefixRule::Delimiter(byte)) => out.extend([2, byte]),
    }
}

/// What [`put_prefix_rule`] wrote. The outer `None` means that it does not decode.
pub fn get_prefix_rule(input: &mut Decoder) -> Option<Option<PrefixRule>> {
    match input.u8()? {
        0 => Some(None),
        1 => Some(Some(PrefixRule::Fixed(input.u16()?))),
        2 => Some(Some(PrefixRule::Delimiter(input.u8()?))),
        _ => None,
    }
}

impl std::fmt::Display for PrefixRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(len) => write!(f, "the first {len} bytes"),
            Self::Delimiter(byte) => write!(f, "up to the first '{}'", byte.escape_ascii()),
        }
    }
}

/// One filter of a table.
#[derive(Clone)]
pub struct FilterBlock {
    loaded: Option<Filter>,
    rule: Option<PrefixRule>,
    shape: Shape,
    pub(crate) section: Section,
}

impl FilterBlock {
    /// Reads the filter's header. One that is too new, or covers something unknown, is skipped,
    /// which costs seeks and never answers.
    pub(crate) fn open(file: &File, listing: &Listing) -> Result<Option<Self>> {
        let Some(rule) = get_prefix_rule(&mut Decoder::new(&listing.parameters)) else {
            return Ok(None);
        };
        let section = listing.section;
        let prefix = section.read(file, None, 0, section.len.min(Shape::PREFIX_BYTES))?;
        match Shape::parse(&prefix, section.len) {
            Ok(shape) => Ok(Some(Self { loaded: None, rule, shape, section })),
            Err(skipstone_filter::Error::Unsupported(_)) => Ok(None),
            Err(error) => Err(file.damaged(section.offset, error.to_string())),
        }
    }

    pub(crate) fn set_resident(&mut self, file: &File, resident: bool) -> Result<()> {
        if !resident {
            self.loaded = None;
        } else if self.loaded.is_none() {
            let filter = Filter::from_bytes(self.section.load(file)?)
                .map_err(|error| file.damaged(self.section.offset, error.to_string()))?;
            self.loaded = Some(filter);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn may_contain(&self, file: &File, hash: u64) -> Result<bool> {
        match &self.loaded {
            Some(filter) => Ok(filter.contains_hash(hash)),
            None => self.probe_in_file(file, hash),
        }
    }

    #[inline(never)]
    fn probe_in_file(&self, file: &File, hash: u64) -> Result<bool> {
        self.shape.contains_hash_with(hash, |at, out| self.section.read_into(file, at, out))
    }

    /// Starts reading the page that [`FilterBlock::may_contain`] will probe, unless it is in memory.
    pub(crate) fn will_need(&self, file: &File, hash: u64) {
        if self.loaded.is_some() {
            return;
        }
        // A Ribbon first reads single bytes of its thresholds, which say where to probe. Those take
        // so few pages that they stay cached. The next read is the probe, which is only announced.
        let _ = self.shape.contains_hash_with(hash, |at, out| {
            if out.len() == 1 {
                return self.section.read_into(file, at, out).map_err(drop);
            }
            self.section.will_need(file, at, out.len());
            Err(())
        });
    }

    /// The filter itself, if the table is [resident](crate::Table::resident).
    #[inline]
    pub fn filter(&self) -> Option<&Filter> {
        self.loaded.as_ref()
    }

    /// The rule that it holds prefixes by, or `None` if it holds whole keys.
    #[inline]
    pub fn prefix_rule(&self) -> Option<PrefixRule> {
        self.rule
    }

    /// Bloom or Ribbon.
    pub fn kind(&self) -> Kind {
        self.shape.kind()
    }

    /// How many keys or prefixes it was built from.
    pub fn keys(&self) -> u64 {
        self.shape.keys()
    }

    /// The share of absent keys that it should let through.
    pub fn expected_rate(&self) -> f64 {
        self.shape.expected_rate()
    }

    /// The memory that it takes when resident.
    pub fn size_bytes(&self) -> usize {
        self.section.len
    }
}
