//! A file as bytes in memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;

/// Maps all of a filter file, for reading.
pub(super) fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the bytes must not change under the map, and we never write to a finished filter file.
    // That no other program does is a documented condition of using one.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(map))
}
