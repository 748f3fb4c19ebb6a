//! A table's range filter, which says whether any of its keys may lie between two bounds.

use skipstone_filter::RangeFilter;

use crate::error::Result;
use crate::pages::Section;
use crate::source::File;

/// A table's range filter. Unlike the others, it can be asked only while it is in memory.
#[derive(Clone)]
pub struct RangeFilterBlock {
    loaded: Option<RangeFilter>,
    section: Section,
}

impl RangeFilterBlock {
    pub(crate) fn new(section: Section) -> Self {
        Self { loaded: None, section }
    }

    /// One that is too new is never loaded, which costs seeks and never answers.
    pub(crate) fn set_resident(&mut self, file: &File, resident: bool) -> Result<()> {
        if !resident {
            self.loaded = None;
        } else if self.loaded.is_none() {
            self.loaded = match RangeFilter::from_bytes(self.section.load(file)?) {
                Ok(filter) => Some(filter),
                Err(skipstone_filter::Error::Unsupported(_)) => None,
                Err(error) => return Err(file.damaged(self.section.offset, error.to_string())),
            };
        }
        Ok(())
    }

    /// The filter itself, if the table is [resident](crate::Table::resident).
    #[inline]
    pub fn filter(&self) -> Option<&RangeFilter> {
        self.loaded.as_ref()
    }

    /// The memory that it takes when resident.
    pub fn size_bytes(&self) -> usize {
        self.section.len
    }
}
