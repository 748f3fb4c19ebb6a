//! The operating system's file system.
#![allow(unsafe_code, clippy::disallowed_methods)]

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use super::{FileSystem, Source, WritableFile};

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct RealFs;

impl FileSystem for RealFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(File::options().write(true).open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        let file = File::open(path)?;
        Ok(Arc::new(OpenFile { size: file.metadata()?.len(), file }))
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        // SAFETY: a map is sound while its file does not change. The store maps only finished
        // tables, which it never writes again, and `ReadMode` tells users not to either.
        let map = Arc::new(unsafe { Mmap::map(&File::open(path)?)? });
        // Without this, a cold lookup would read far more than its page. Scans ask for more.
        #[cfg(unix)]
        let _ = map.advise(memmap2::Advice::Random);
        Ok(Arc::new(MappedFile { bytes: Bytes::from_owner(SharedMap(map.clone())), map }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        // Windows cannot open a directory as a file, and journals its names by itself.
        if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }
}

struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child between `fork` and `exec` shares the lock.
        let _ = self.0.unlock();
    }
}

impl WritableFile for File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        platform::write_all_at(self, bytes, offset)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        File::set_len(self, len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn will_sync(&self, range: Range<u64>) {
        use std::os::fd::AsRawFd;
        let (offset, len) = (range.start as _, (range.end - range.start) as _);
        // SAFETY: the call takes an open descriptor and no pointer. It does not wait for the
        // writes, so it cannot consume an error that the later sync must see.
        unsafe {
            libc::sync_file_range(self.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE)
        };
    }
}

struct OpenFile {
    file: File,
    size: u64,
}

impl Source for OpenFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        platform::read_exact_at(&self.file, buffer, offset)
    }
}

struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct MappedFile {
    bytes: Bytes,
    map: Arc<Mmap>,
}

impl Source for MappedFile {
    fn size(&self) -> u64 {
        self.map.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.bytes.read_at(buffer, offset)
    }

    fn mapped(&self) -> Option<Bytes> {
        Some(self.bytes.clone())
    }

    #[cfg(unix)]
    fn will_need(&self, range: Range<u64>) {
        let (offset, len) = (range.start as usize, range.end.saturating_sub(range.start) as usize);
        let _ = self.map.advise_range(memmap2::Advice::WillNeed, offset, len);
    }
}

#[cfg(unix)]
mod platform {
    use std::os::unix::fs::FileExt;

    use super::{File, io};

    pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        file.read_exact_at(buffer, offset)
    }

    pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }
}

/// Without positioned reads and writes, a seek and its transfer must not be interleaved.
#[cfg(not(unix))]
mod platform {
    use std::io::{Read, Seek, SeekFrom, Write};

    use super::{File, io};

    static POSITION: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

    pub fn read_exact_at(mut file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let _position = POSITION.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(buffer)
    }

    pub fn write_all_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        let _position = POSITION.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }
}
