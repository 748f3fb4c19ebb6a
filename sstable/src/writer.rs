//! Writing a table, in one pass over keys in ascending order.

use std::io::{self, Write};

use skipstone_filter::{Filter, Kind, RangeFilter, RangeFilterBuilder, Target, hash};

use crate::block::{self, ALIGN};
use crate::compression::{self, Compression};
use crate::entry::Version;
use crate::filters::{PrefixRule, put_prefix_rule};
use crate::footer::{self, Listing};
use crate::pages::Section;
use crate::properties::{Owner, Properties};
use crate::{MAX_KEY_BYTES, index};

/// Blocks end on a page of the file where they can, so that a cold lookup reads one page.
const PAGE_BYTES: usize = 4096;
/// The most padding that ending on a page is worth.
pub(crate) const MAX_PADDING_BYTES: usize = 256;
/// A block of this size is one large entry, and is written at once.
const MAX_HELD_BYTES: usize = 16 << 10;

/// What must be known before the first key is written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WriterOptions {
    /// A number that no other table has. It seeds every checksum, so bytes from another table fail.
    pub id: u64,
    /// The store, keyspace and partition that the table is written for.
    pub owner: Option<Owner>,
    /// How to store the data blocks.
    pub compression: Compression,
    /// Adds a filter of the keys' prefixes under this rule.
    pub prefix_rule: Option<PrefixRule>,
    /// Adds a range filter with this many bits per key.
    pub range_filter_bits: Option<f64>,
    /// The size of each write but the last. Linux maps a file written in whole, aligned 2 MiB
    /// pieces with huge pages.
    pub write_bytes: usize,
}

impl WriterOptions {
    /// Options for an uncompressed table with no prefix filter and no range filter.
    pub fn new(id: u64) -> Self {
        Self {
            id,
            owner: None,
            compression: Compression::None,
            prefix_rule: None,
            range_filter_bits: None,
            write_bytes: 2 << 20,
        }
    }
}

/// Writes one table to `W`. After an error it is good only for dropping.
pub struct Writer<W> {
    options: WriterOptions,
    output: Output<W>,
    block: block::Builder,
    /// How large the current block may grow.
    block_limit: usize,
    index: index::Builder,
    properties: Properties,
    hashes: Vec<u64>,
    prefix_hashes: Vec<u64>,
    range_filter: Option<Box<RangeFilterBuilder>>,
    /// The expiry time and size of each version that has one.
    expiries: Vec<(u64, u64)>,
}

impl<W: Write> Writer<W> {
    /// Starts a table.
    pub fn new(sink: W, options: WriterOptions) -> Self {
        let properties = Properties {
            compression: options.compression,
            owner: options.owner,
            min_seq: u64::MAX,
            ..Default::default()
        };
        let piece_bytes = options.write_bytes.max(1);
        Self {
            output: Output { sink, piece: Vec::new(), piece_bytes, offset: 0 },
            options,
            block: block::Builder::default(),
            block_limit: PAGE_BYTES,
            index: index::Builder::default(),
            properties,
            hashes: Vec::new(),
            prefix_hashes: Vec::new(),
            range_filter: None,
            expiries: Vec::new(),
        }
    }

    /// The counts and bounds of the keys added so far.
    #[inline]
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// How many bytes of finished blocks have been produced.
    #[inline]
    pub fn data_bytes(&self) -> u64 {
        self.output.offset
    }

    /// Adds a key, above all earlier ones, with one or more versions, newest first.
    #[inline]
    pub fn add<'v>(
        &mut self,
        key: &[u8],
        versions: impl IntoIterator<Item = Version<'v>>,
    ) -> io::Result<()> {
        let is_first = self.properties.entries == 0;
        if key.len() > MAX_KEY_BYTES {
            return Err(invalid("a table's keys are at most 65,535 bytes long"));
        }
        if !is_first && !crate::key::is_less(&self.properties.max_key, key) {
            return Err(invalid("a table's keys must be added in ascending order"));
        }
        let (totals, expiries) = (&mut self.properties, &mut self.expiries);
        let mut count = 0;
        let versions = versions.into_iter().inspect(|version| {
            let value_bytes = version.payload().len() as u64;
            totals.deletes += u64::from(count == 0 && version.is_tombstone());
            totals.value_bytes += value_bytes;
            totals.min_seq = totals.min_seq.min(version.seq);
            totals.max_seq = totals.max_seq.max(version.seq);
            if let Some(time) = version.kind.expires_ms() {
                expiries.push((time, key.len() as u64 + value_bytes));
            }
            count += 1;
        });
        self.block.stage(key, versions);
        if count == 0 {
            return Err(invalid("an entry needs a version"));
        }
        if self.block.overflows(self.block_limit) {
            self.finish_block()?;
        }
        if self.block.is_empty() {
            self.start_block(key, is_first)?;
        }
        let key_hash = hash(key);
        self.block.accept(key_hash);
        self.hashes.push(key_hash);
        if let Some(prefix) = self.options.prefix_rule.and_then(|rule| rule.prefix_of(key))
            && (is_first || !self.properties.max_key.starts_with(prefix))
        {
            self.prefix_hashes.push(hash(prefix));
        }
        if let Some(filter) = &mut self.range_filter {
            filter.add(key).map_err(io::Error::other)?;
        }
        self.properties.entries += 1;
        self.properties.older_versions += count - 1;
        self.properties.key_bytes += key.len() as u64;
        key.clone_into(&mut self.properties.max_key);
        // Many writers may be open at once, so none holds on to a large entry.
        if self.block.len() > MAX_HELD_BYTES {
            self.finish_block()?;
            self.block = block::Builder::default();
        }
        Ok(())
    }

    fn start_block(&mut self, key: &[u8], is_first: bool) -> io::Result<()> {
        let offset = self.output.offset;
        if is_first {
            self.properties.min_key = key.to_vec();
            let builder = self.options.range_filter_bits.map(RangeFilter::builder).transpose();
            self.range_filter = builder.map_err(io::Error::other)?.map(Box::new);
        }
        self.index.add_block(offset, (!is_first).then_some(&self.properties.max_key), key);
        if self.options.compression == Compression::None {
            let page = PAGE_BYTES as u64;
            self.block_limit = ((offset + page / 2).next_multiple_of(page) - offset) as usize;
        }
        Ok(())
    }

    fn finish_block(&mut self) -> io::Result<()> {
        self.properties.blocks += 1;
        let output = &mut self.output;
        let seed = self.options.id.wrapping_add(output.offset);
        if self.options.compression == Compression::Zstd {
            let block = self.block.finish(None, 0, |parts| parts.concat());
            return output.write(&compression::compress(&block, seed)?);
        }
        let len = self.block.len();
        let padding = match self.block_limit.checked_sub(len) {
            Some(room) if room <= MAX_PADDING_BYTES => room,
            _ => len.next_multiple_of(ALIGN) - len,
        };
        self.block.finish(Some(seed), padding, |[header, entries]| {
            output.write(header)?;
            output.write(entries)?;
            output.write(&[0; MAX_PADDING_BYTES][..padding])
        })
    }

    /// Ends a table of at least one key, and returns the sink.
    ///
    /// Each of `filters` becomes a filter of the whole keys, asked in that order. The first also
    /// sets the kind and size of the prefix filter, which is otherwise Bloom at 10 bits a prefix.
    pub fn finish(mut self, filters: &[(Kind, Target)]) -> io::Result<W> {
        if self.properties.entries == 0 {
            return Err(invalid("a table needs a key"));
        }
        if !self.block.is_empty() {
            self.finish_block()?;
        }
        self.properties.data_bytes = self.output.offset;
        self.properties.expiring = self.expiries.len() as u64;
        self.properties.quarter_expired_ms = self.quarter_expired_ms();

        let Self { mut output, options, properties, mut hashes, prefix_hashes, .. } = self;
        let index = self.index.finish(properties.data_bytes, &properties.max_key);
        let index = index.ok_or_else(|| invalid("a table holds at most 64 GiB"))?;
        let mut listings = Vec::new();
        let mut list = |kind, content: &[u8], parameters| {
            let section = output.write_section(options.id, content)?;
            let required = !matches!(kind, footer::FILTER | footer::RANGE_FILTER);
            listings.push(Listing { kind, required, section, parameters });
            io::Result::Ok(())
        };
        list(footer::INDEX, &index, Vec::new())?;
        let mut add_filter = |(kind, target), hashes, rule| {
            let filter = Filter::build(kind, hashes, target).map_err(io::Error::other)?;
            let mut parameters = Vec::new();
            put_prefix_rule(&mut parameters, rule);
            list(footer::FILTER, &filter.to_bytes(), parameters)
        };
        for (at, &filter) in filters.iter().enumerate() {
            let is_last = at + 1 == filters.len();
            add_filter(
                filter,
                if is_last { std::mem::take(&mut hashes) } else { hashes.clone() },
                None,
            )?;
        }
        if let Some(rule) = options.prefix_rule {
            let filter =
                filters.first().copied().unwrap_or((Kind::Bloom, Target::BitsPerKey(10.0)));
            add_filter(filter, prefix_hashes, Some(rule))?;
        }
        if let Some(builder) = self.range_filter {
            let filter = builder.finish().map_err(io::Error::other)?;
            list(footer::RANGE_FILTER, &filter.to_bytes(), Vec::new())?;
        }
        list(footer::PROPERTIES, &properties.encode(), Vec::new())?;

        let directory = output.write_section(options.id, &footer::encode_directory(&listings))?;
        output.write(&footer::encode_footer(directory))?;
        output.sink.write_all(&output.piece)?;
        Ok(output.sink)
    }

    fn quarter_expired_ms(&mut self) -> Option<u64> {
        let quarter = (self.properties.key_bytes + self.properties.value_bytes) / 4;
        self.expiries.sort_unstable();
        let mut expired = 0;
        self.expiries.iter().find_map(|&(time, bytes)| {
            expired += bytes;
            (expired >= quarter).then_some(time)
        })
    }
}

fn invalid(rule: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, rule)
}

/// Passes bytes on in pieces of exactly one size.
struct Output<W> {
    sink: W,
    piece: Vec<u8>,
    piece_bytes: usize,
    offset: u64,
}

impl<W: Write> Output<W> {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.offset += bytes.len() as u64;
        self.piece.reserve_exact(self.piece_bytes - self.piece.len());
        while let Some(fill) = bytes.split_off(..self.piece_bytes - self.piece.len()) {
            self.piece.extend_from_slice(fill);
            self.sink.write_all(&self.piece)?;
            self.piece.clear();
        }
        self.piece.extend_from_slice(bytes);
        Ok(())
    }

    fn write_section(&mut self, table_id: u64, content: &[u8]) -> io::Result<Section> {
        let section = Section { table_id, offset: self.offset, len: content.len() };
        for (page, checksum) in section.paginate(content) {
            self.write(page)?;
            self.write(&checksum)?;
        }
        Ok(section)
    }
}
