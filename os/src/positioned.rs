//! Reads and writes that name their offset, so that threads can share a file without a lock.

use std::fs::File;
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;

/// Fills `buffer` from `offset`, or fails with [`io::ErrorKind::UnexpectedEof`].
#[inline]
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    Place { file, offset }.read_exact(buffer)
}

/// Writes all of `bytes` at `offset`.
#[inline]
pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    Place { file, offset }.write_all(bytes)
}

/// A cursor of the caller's own. Windows also moves the file's cursor, but never goes by it here.
struct Place<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Place<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = self.file.read_at(buffer, self.offset)?;
        #[cfg(windows)]
        let count = self.file.seek_read(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Write for Place<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = self.file.write_at(bytes, self.offset)?;
        #[cfg(windows)]
        let count = self.file.seek_write(bytes, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
