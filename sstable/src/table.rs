//! Opening a table, and asking its filters.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skipstone_filter::hash;

use crate::compression::BlockCache;
use crate::error::Result;
use crate::filters::FilterBlock;
use crate::footer::{self, Listing};
use crate::index::Index;
use crate::pages::Section;
use crate::properties::{Outline, Properties};
use crate::range_filter::RangeFilterBlock;
use crate::source::{File, Source};

/// An open table.
///
/// Freshly opened, it holds next to nothing and probes its index and filters in the file.
/// [`Table::resident`] loads them. Either way the answers are the same, and are checked.
#[derive(Clone)]
pub struct Table {
    pub(crate) file: File,
    pub(crate) index: Index,
    /// The filters of whole keys, in the order to ask them, and then any prefix filters.
    filters: Vec<FilterBlock>,
    key_filters: usize,
    range_filter: Option<RangeFilterBlock>,
    /// Whether its entries are so small that a block's header takes more than two cache lines.
    pub(crate) has_long_headers: bool,
    pub(crate) properties: Properties,
    pub(crate) cache: Option<Arc<BlockCache>>,
    pub(crate) directory: Section,
    pub(crate) listings: Vec<Listing>,
}

impl Table {
    /// Reads the footer, directory and properties. `path` is only for errors to name.
    pub fn open(path: impl Into<PathBuf>, source: impl Source) -> Result<Self> {
        let file = File::new(path.into(), Arc::new(source));
        let directory = footer::read_footer(&file)?;
        let listings = footer::read_directory(&file, directory)?;
        let (mut index, mut properties, mut filters) = (None, None, Vec::new());
        let mut range_filter = None;
        for listing in &listings {
            let section = listing.section;
            match listing.kind {
                footer::INDEX => index = Some(section),
                footer::PROPERTIES => {
                    properties = Properties::decode(&section.read(&file, None, 0, section.len)?);
                }
                footer::FILTER => filters.extend(FilterBlock::open(&file, listing)?),
                footer::RANGE_FILTER => range_filter = Some(RangeFilterBlock::new(section)),
                kind if listing.required => {
                    return Err(file.unsupported(format!("it has a section of new kind {kind}")));
                }
                _ => {}
            }
        }
        let properties = properties.filter(|found| found.data_bytes == listings[0].section.offset);
        let (Some(index), Some(properties)) = (index, properties) else {
            return Err(file.damaged(directory.offset, "the index or the properties are missing"));
        };
        if !properties.compression.is_available() {
            return Err(
                file.unsupported(format!("it needs the {} feature", properties.compression))
            );
        }
        let index = Index::open(&file, index, properties.blocks)?;
        filters.sort_by_key(|filter| filter.prefix_rule().is_some());
        let key_filters = filters.partition_point(|filter| filter.prefix_rule().is_none());
        let has_long_headers = properties.entries / properties.blocks > 36;
        Ok(Self {
            has_long_headers,
            file,
            index,
            filters,
            key_filters,
            range_filter,
            properties,
            cache: None,
            directory,
            listings,
        })
    }

    /// Stands in for a table that is too damaged to open, with what is known of it from elsewhere.
    /// It has no filters, so it may hold any key within its bounds, and every read of it fails with
    /// `fault`: the offset of the damage, and what is wrong.
    pub fn unreadable(path: PathBuf, id: u64, outline: Outline, fault: (u64, String)) -> Self {
        let Outline { file_bytes, entries, max_seq, min_key, max_key } = outline;
        let (source, index) = (Arc::new(bytes::Bytes::new()), Index::unreadable(id));
        Self {
            file: File { map: None, size: file_bytes, source, path, fault: Some(fault.into()) },
            directory: index.section,
            index,
            filters: Vec::new(),
            key_filters: 0,
            range_filter: None,
            has_long_headers: false,
            // Any of its entries may be a tombstone, so none can be counted as a live key.
            properties: Properties {
                entries,
                deletes: entries,
                blocks: 1,
                max_seq,
                min_key,
                max_key,
                ..Default::default()
            },
            cache: None,
            listings: Vec::new(),
        }
    }

    /// Whether it was made by [`Table::unreadable`].
    pub fn is_unreadable(&self) -> bool {
        self.file.fault.is_some()
    }

    /// What to remember of it, in case it cannot be opened one day.
    pub fn outline(&self) -> Outline {
        let Properties { entries, max_seq, min_key, max_key, .. } = self.properties.clone();
        Outline { file_bytes: self.file.size, entries, max_seq, min_key, max_key }
    }

    /// Keeps the blocks that lookups decompress in `cache`.
    pub fn with_cache(self, cache: Arc<BlockCache>) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// The same table with its index and filters checked and held in memory.
    pub fn resident(&self) -> Result<Self> {
        self.with_residency(true)
    }

    /// The same table with its index and filters in memory, or left in the file.
    pub fn with_residency(&self, resident: bool) -> Result<Self> {
        let mut table = self.clone();
        if self.is_unreadable() {
            return Ok(table);
        }
        table.index.set_resident(&self.file, resident)?;
        for filter in &mut table.filters {
            filter.set_resident(&self.file, resident)?;
        }
        if let Some(filter) = &mut table.range_filter {
            filter.set_resident(&self.file, resident)?;
        }
        Ok(table)
    }

    /// Starts reading from the disk what [`Table::resident`] will load: all that follows the data.
    pub fn will_need_residents(&self) {
        self.file.source.will_need(self.properties.data_bytes..self.file.size);
    }

    /// Whether the index and filters are in memory.
    pub fn is_resident(&self) -> bool {
        self.index.is_resident() || self.is_unreadable()
    }

    /// Whether the table may hold the key with this [`hash`]: true if every filter says "maybe".
    #[inline]
    pub fn may_contain(&self, hash: u64) -> Result<bool> {
        for filter in self.key_filters() {
            if !filter.may_contain(&self.file, hash)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Starts reading from the disk what [`Table::may_contain`] will probe, if it is not in memory.
    pub fn will_need_filters(&self, hash: u64) {
        self.key_filters().iter().for_each(|filter| filter.will_need(&self.file, hash));
    }

    /// Whether the table may hold a key that starts with `prefix`. It is true whenever no prefix
    /// filter's rule applies to `prefix`.
    #[inline]
    pub fn may_contain_prefix(&self, prefix: &[u8]) -> Result<bool> {
        for filter in &self.filters[self.key_filters..] {
            if let Some(covered) = filter.prefix_rule().and_then(|rule| rule.prefix_of(prefix))
                && !self.ask(filter, hash(covered))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What one of this table's [filters](Table::filters) says of a hash.
    pub fn ask(&self, filter: &FilterBlock, hash: u64) -> Result<bool> {
        filter.may_contain(&self.file, hash)
    }

    /// All the filters: those of whole keys, then those of prefixes.
    pub fn filters(&self) -> &[FilterBlock] {
        &self.filters
    }

    /// The filters of whole keys, in the order that they are asked.
    #[inline]
    pub fn key_filters(&self) -> &[FilterBlock] {
        &self.filters[..self.key_filters]
    }

    /// The range filter, if the table was written with one.
    #[inline]
    pub fn range_filter(&self) -> Option<&RangeFilterBlock> {
        self.range_filter.as_ref()
    }

    /// The share of absent keys that [`Table::may_contain`] should let through.
    pub fn expected_rate(&self) -> f64 {
        self.key_filters().iter().map(FilterBlock::expected_rate).product()
    }

    /// The counts and bounds.
    #[inline]
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// The ID that it was written with.
    #[inline]
    pub fn id(&self) -> u64 {
        self.directory.table_id
    }

    /// The path that it was opened with.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The file's length.
    pub fn file_bytes(&self) -> u64 {
        self.file.size
    }

    /// The memory that the index takes when resident.
    pub fn index_bytes(&self) -> usize {
        self.index.section.len
    }

    /// The memory that the filters take when resident, the range filter included.
    pub fn filter_bytes(&self) -> usize {
        let range_bytes = self.range_filter().map_or(0, RangeFilterBlock::size_bytes);
        self.filters.iter().map(FilterBlock::size_bytes).sum::<usize>() + range_bytes
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table").field("path", &self.file.path).finish_non_exhaustive()
    }
}
