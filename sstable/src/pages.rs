//! Sections: the parts of a table other than its data blocks, stored as checksummed pages.
//!
//! Each page is 1,020 bytes of content and a checksum; the last may be shorter. A section can be
//! loaded whole, or read a few checked bytes at a time when it does not fit the memory budget.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use skipstone_filter::memory::Buffer;

use crate::codec::checksum;
use crate::error::Result;
use crate::source::File;

const CONTENT_BYTES: usize = 1020;
const PAGE_BYTES: usize = CONTENT_BYTES + 4;
/// How much of a section one read fetches while it is being loaded.
const LOAD_STEP_BYTES: usize = 1024 * CONTENT_BYTES;

/// Where a section lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Section {
    pub table_id: u64,
    pub offset: u64,
    /// The length of the content, without the checksums.
    pub len: usize,
}

impl Section {
    /// The section's place in the file, checksums included.
    pub fn stored(&self) -> Range<u64> {
        let checksums = 4 * self.len.div_ceil(CONTENT_BYTES) as u64;
        self.offset..self.offset.saturating_add(self.len as u64).saturating_add(checksums)
    }

    fn page_offset(&self, page: usize) -> u64 {
        self.offset + (page * PAGE_BYTES) as u64
    }

    fn page_checksum(&self, page: usize, content: &[u8]) -> [u8; 4] {
        checksum(self.table_id.wrapping_add(self.page_offset(page)), content).to_le_bytes()
    }

    /// The pages to write for `content`, each with its checksum.
    pub fn paginate(self, content: &[u8]) -> impl Iterator<Item = (&[u8], [u8; 4])> {
        let pages = content.chunks(CONTENT_BYTES).enumerate();
        pages.map(move |(page, content)| (content, self.page_checksum(page, content)))
    }

    /// The whole pages that hold `content`, as a stretch of the file.
    fn pages_of(&self, content: Range<usize>) -> Range<u64> {
        let end = self.page_offset(content.end.div_ceil(CONTENT_BYTES)).min(self.stored().end);
        self.page_offset(content.start / CONTENT_BYTES)..end
    }

    /// Starts reading `len` bytes of content from `at` on from the disk.
    pub fn will_need(&self, file: &File, at: usize, len: usize) {
        if let Some(end) = at.checked_add(len).filter(|&end| end <= self.len) {
            file.source.will_need(self.pages_of(at..end));
        }
    }

    /// Fills `out` with the content from `at` on, checking each page that it touches.
    pub fn read_into(&self, file: &File, at: usize, mut out: &mut [u8]) -> Result<()> {
        let end = self.end_of(file, at, out.len())?;
        let first = at / CONTENT_BYTES;
        let stored = file.read(self.pages_of(at..end))?;
        let mut skip = at % CONTENT_BYTES;
        for (page, bytes) in (first..).zip(stored.chunks(PAGE_BYTES)) {
            let (content, sum) = bytes.split_at(bytes.len() - 4);
            if sum != self.page_checksum(page, content) {
                return Err(file.damaged(self.page_offset(page), "a page fails its checksum"));
            }
            let (now, later) = out.split_at_mut(out.len().min(content.len() - skip));
            now.copy_from_slice(&content[skip..skip + now.len()]);
            (out, skip) = (later, 0);
        }
        Ok(())
    }

    #[inline]
    fn end_of(&self, file: &File, at: usize, len: usize) -> Result<usize> {
        let end = at.checked_add(len).filter(|&end| end <= self.len);
        end.ok_or_else(|| file.damaged(self.offset, "a section points past its own end"))
    }

    /// `len` bytes of content from `at`: borrowed from the loaded copy if there is one.
    #[inline]
    pub fn read<'a>(
        &self,
        file: &File,
        loaded: Option<&'a Bytes>,
        at: usize,
        len: usize,
    ) -> Result<Cow<'a, [u8]>> {
        let end = self.end_of(file, at, len)?;
        if let Some(loaded) = loaded {
            return Ok(Cow::Borrowed(&loaded[at..end]));
        }
        let mut out = vec![0; len];
        self.read_into(file, at, &mut out)?;
        Ok(Cow::Owned(out))
    }

    /// The whole content, checked, in memory that is aligned to a cache line.
    pub fn load(&self, file: &File) -> Result<Bytes> {
        file.source.will_need(self.stored());
        let mut content = Buffer::zeroed(self.len);
        for (step, out) in content.chunks_mut(LOAD_STEP_BYTES).enumerate() {
            self.read_into(file, step * LOAD_STEP_BYTES, out)?;
        }
        Ok(content.freeze())
    }
}
