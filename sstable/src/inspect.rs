//! Looking into a table: where its bytes go, and whether all of them are right.

use std::borrow::Cow;
use std::ops::Bound::Included;
use std::ops::Range;

use skipstone_filter::hash;

use crate::block::{Damage, Header};
use crate::entry::Entry;
use crate::error::Result;
use crate::footer::{self, FOOTER_BYTES};
use crate::index::BlockRef;
use crate::source::READ_AHEAD_BYTES;
use crate::table::Table;

/// One stretch of a table's file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// `data`, `index`, `filter`, `range filter`, `properties`, `directory`, `footer` or `unknown`.
    pub name: &'static str,
    /// Where it starts.
    pub offset: u64,
    /// Its length, checksums included.
    pub bytes: u64,
}

impl Table {
    /// The parts of the file, in order. They cover it with no gap.
    pub fn layout(&self) -> Vec<Part> {
        let sections = self.listings.iter().map(|listing| {
            let name = match listing.kind {
                footer::INDEX => "index",
                footer::FILTER => "filter",
                footer::RANGE_FILTER => "range filter",
                footer::PROPERTIES => "properties",
                _ => "unknown",
            };
            (name, listing.section.stored())
        });
        let tail = [
            ("directory", self.directory.stored()),
            ("footer", self.file.size - FOOTER_BYTES..self.file.size),
        ];
        let parts =
            [("data", 0..self.properties.data_bytes)].into_iter().chain(sections).chain(tail);
        parts.map(|(name, at)| Part { name, offset: at.start, bytes: at.end - at.start }).collect()
    }

    /// The file's bytes in `range`, unchecked, for copying it.
    pub fn raw_bytes(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        self.file.will_need_onward(range.clone());
        self.file.read(range)
    }

    /// About how many bytes of data blocks hold only keys less than `key`.
    pub fn offset_of(&self, key: &[u8]) -> Result<u64> {
        if key <= self.properties.min_key.as_slice() {
            Ok(0)
        } else if key > self.properties.max_key.as_slice() {
            Ok(self.properties.data_bytes)
        } else {
            Ok(self.index.find_block(&self.file, self.find_leaf(key)?, key)?.start)
        }
    }

    /// Checks every byte of the file, that the keys ascend, that the index and the tags find each
    /// of them, and that each passes every filter.
    pub fn verify(&self) -> Result<()> {
        self.will_need_residents();
        footer::read_directory(&self.file, footer::read_footer(&self.file)?)?;
        for listing in &self.listings {
            listing.section.load(&self.file)?;
        }
        let table = self.with_residency(false)?.resident()?;
        let mut walk = Walk::default();
        for number in 0..self.properties.blocks as usize {
            table.verify_block(table.index.block(&table.file, number)?, &mut walk)?;
        }
        let Walk { offset, entries, last_key } = walk;
        let said = &self.properties;
        if (offset, entries, &last_key) != (said.data_bytes, said.entries, &said.max_key) {
            return Err(self.file.damaged(offset, "the blocks disagree with the properties"));
        }
        Ok(())
    }

    fn verify_block(&self, block: BlockRef, walk: &mut Walk) -> Result<()> {
        let damaged = |at, what| self.block_error(block, Damage { at, what });
        if std::mem::replace(&mut walk.offset, block.end) != block.start {
            return Err(damaged(0, "the blocks do not lie end to end"));
        }
        if block.start == 0 || block.start / READ_AHEAD_BYTES != block.end / READ_AHEAD_BYTES {
            self.file.will_need_onward(block.start..block.end + READ_AHEAD_BYTES);
        }
        let stored = self.file.read(block.range())?;
        let decompressed =
            self.is_compressed().then(|| self.decompress(block, &stored)).transpose()?;
        let bytes = decompressed.as_deref().unwrap_or(&stored);
        let header = Header::read(bytes, self.seed(block)).map_err(|d| damaged(d.at, d.what))?;
        if bytes[header.end..].iter().any(|&byte| byte != 0) {
            return Err(damaged(header.end, "a block's padding is not zero"));
        }
        let range_filter = self.range_filter().and_then(|block| block.filter());
        for position in 0..header.count {
            let span = header.span(bytes, position);
            let Entry { key, .. } =
                header.entry(bytes, span.clone(), None).map_err(|d| damaged(d.at, d.what))?;
            let key_hash = hash(key);
            // The index is ordered, so if it finds a block's ends it finds all between them.
            let is_end = position == 0 || position + 1 == header.count;
            let in_order = match walk.entries {
                0 => key == self.properties.min_key,
                _ => key > walk.last_key.as_slice(),
            };
            let fault = if !in_order {
                "a key is out of order"
            } else if !header.tagged(bytes, key_hash).any(|tagged| tagged == position) {
                "a key has the wrong tag"
            } else if is_end && self.find_block(self.find_leaf(key)?, key)? != block {
                "the index does not lead to a key"
            } else if !self.may_contain(key_hash)? || !self.may_contain_prefix(key)? {
                "a filter denies a key"
            } else if range_filter
                .is_some_and(|it| !it.may_contain_range(Included(key), Included(key)))
            {
                "the range filter denies a key"
            } else {
                key.clone_into(&mut walk.last_key);
                walk.entries += 1;
                continue;
            };
            return Err(damaged(span.start, fault));
        }
        Ok(())
    }
}

/// How far [`Table::verify`] has come.
#[derive(Default)]
struct Walk {
    offset: u64,
    entries: u64,
    last_key: Vec<u8>,
}
