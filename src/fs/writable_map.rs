//! Writable maps of files, on the file systems where a full disk cannot turn a write into a signal.
#![allow(unsafe_code, clippy::disallowed_methods)]

use std::fs::File;
use std::ops::Range;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::WritableMap;

/// The magic numbers of ext4 and tmpfs, which always overwrite in place. btrfs and ZFS copy on write,
/// and so does XFS once anyone has copied the file with a reflink.
const OVERWRITE_IN_PLACE: [u32; 2] = [0xef53, 0x0102_1994];

pub(super) fn map(file: &File, range: Range<u64>) -> Option<Box<dyn WritableMap>> {
    if !OVERWRITE_IN_PLACE.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32)) {
        return None;
    }
    let len = usize::try_from(range.end.checked_sub(range.start)?).ok()?;
    let map = MmapOptions::new().offset(range.start).len(len).map_raw(file).ok()?;
    // This takes all the page faults at once, and fails where one of them would raise a signal.
    map.advise(Advice::PopulateWrite).ok()?;
    Some(Box::new(Map { map, start: range.start }))
}

struct Map {
    map: MmapRaw,
    start: u64,
}

impl WritableMap for Map {
    fn write_at(&mut self, bytes: &[u8], offset: u64) {
        let at = offset.checked_sub(self.start).and_then(|at| usize::try_from(at).ok());
        let at = at.filter(|&at| at <= self.map.len() && bytes.len() <= self.map.len() - at);
        let at = at.expect("a write lies within its map");
        // SAFETY: the target was just checked to lie within the map, to which no reference exists.
        unsafe { self.map.as_mut_ptr().add(at).copy_from(bytes.as_ptr(), bytes.len()) };
    }
}
