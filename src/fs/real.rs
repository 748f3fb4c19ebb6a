//! The operating system's file system.
#![allow(unsafe_code, clippy::disallowed_methods)]

use std::fs::{self, File};
use std::io;
#[cfg(unix)]
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use bytes::Bytes;
use memmap2::Mmap;
use skipstone_os as os;

use super::{FileSystem, Source, WritableFile};

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct RealFs;

impl FileSystem for RealFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(File::options().read(true).write(true).open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        source(File::open(path)?)
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        map(&File::open(path)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        os::rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        os::remove_file(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        os::sync_dir(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        lock(File::options().write(true).create(true).truncate(false).open(path)?)
    }

    fn is_locked(&self, path: &Path) -> io::Result<bool> {
        is_locked(File::open(path)?)
    }

    fn modified(&self, path: &Path) -> Option<SystemTime> {
        fs::metadata(path).ok()?.modified().ok()
    }

    fn hold_dir(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        super::held::HeldFs::default().hold_dir(path)
    }

    #[cfg(unix)]
    fn fetched_bytes(&self) -> Option<u64> {
        #[cfg(target_os = "linux")]
        const WHOSE: libc::c_int = libc::RUSAGE_THREAD;
        #[cfg(not(target_os = "linux"))]
        const WHOSE: libc::c_int = libc::RUSAGE_SELF;
        // SAFETY: zeros are a valid `rusage`, and the call writes to nothing else.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::getrusage(WHOSE, &raw mut usage) == 0).then_some(usage)?
        };
        // Not every kernel counts the blocks that were read, but each counts the page faults.
        Some((512 * usage.ru_inblock as u64).max(4096 * usage.ru_majflt as u64))
    }
}

pub(super) fn lock(file: File) -> io::Result<Box<dyn Send + Sync>> {
    file.try_lock()?;
    Ok(Box::new(Lock(file)))
}

/// The lock is taken as a shared one, so that two who test it don't take each other for its holder.
pub(super) fn is_locked(file: File) -> io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => {
            drop(Lock(file));
            Ok(false)
        }
        Err(fs::TryLockError::WouldBlock) => Ok(true),
        Err(fs::TryLockError::Error(error)) => Err(error),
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
        os::write_all_at(self, bytes, offset)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        File::set_len(self, len)
    }

    fn sync(&self) -> io::Result<()> {
        os::sync_data(self)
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

    #[cfg(target_os = "linux")]
    fn map_written(&self, range: Range<u64>) -> Option<Box<dyn super::WritableMap>> {
        super::writable_map::map(self, range)
    }
}

/// Cuts `range` into pieces to ask for. Linux ignores whatever part of one request lies beyond the
/// device's read-ahead size, which is often no more than this.
#[cfg(unix)]
fn advice_pieces(range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    const PIECE_BYTES: u64 = 128 << 10;
    // A piece that straddled pages would count one page too many.
    let start = range.start - range.start % 4096;
    (start..range.end)
        .step_by(PIECE_BYTES as usize)
        .map(move |at| (at, PIECE_BYTES.min(range.end - at)))
}

pub(super) fn source(file: File) -> io::Result<Arc<dyn Source>> {
    Ok(Arc::new(OpenFile { size: file.metadata()?.len(), file }))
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
        os::read_exact_at(&self.file, buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn will_need(&self, range: Range<u64>) {
        use rustix::fs::{Advice, fadvise};
        for (offset, len) in advice_pieces(range) {
            let _ = fadvise(&self.file, offset, len.try_into().ok(), Advice::WillNeed);
        }
    }
}

/// How many maps, and how many bytes of them, all the stores in this process have.
static MAPS: [AtomicU64; 2] = [AtomicU64::new(0), AtomicU64::new(0)];

/// The most that [`MAPS`] may reach: half of what the process may have, because the allocator needs
/// maps too and aborts when it gets none.
static MAP_LIMITS: LazyLock<[u64; 2]> = LazyLock::new(|| {
    let count = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    #[cfg(unix)]
    let bytes = rustix::process::getrlimit(rustix::process::Resource::As).current;
    #[cfg(not(unix))]
    let bytes = None;
    [count.and_then(|text| text.trim().parse().ok()), bytes]
        .map(|limit| limit.unwrap_or(u64::MAX) / 2)
});

pub(super) fn map(file: &File) -> io::Result<Arc<dyn Source>> {
    // SAFETY: a map is sound while its file does not change. The store maps only finished
    // tables, which it never writes again, and `ReadMode` tells users not to either.
    let map = CountedMap::new(unsafe { Mmap::map(file)? })?;
    // Without this, a cold lookup would read far more than its page. Scans ask for more.
    #[cfg(unix)]
    let _ = map.0.advise(memmap2::Advice::Random);
    let map = Arc::new(map);
    Ok(Arc::new(MappedFile { bytes: Bytes::from_owner(SharedMap(map.clone())), map }))
}

/// A map that counts towards [`MAPS`] while it lives.
struct CountedMap(Mmap);

impl CountedMap {
    fn new(map: Mmap) -> io::Result<Self> {
        let counted = Self(map);
        let count = MAPS[0].fetch_add(1, Relaxed) + 1;
        let bytes = MAPS[1].fetch_add(counted.0.len() as u64, Relaxed) + counted.0.len() as u64;
        if count > MAP_LIMITS[0] || bytes > MAP_LIMITS[1] {
            let cause =
                "tables take half of the maps or the address space that the process may have";
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, cause));
        }
        Ok(counted)
    }
}

impl Drop for CountedMap {
    fn drop(&mut self) {
        MAPS[0].fetch_sub(1, Relaxed);
        MAPS[1].fetch_sub(self.0.len() as u64, Relaxed);
    }
}

struct SharedMap(Arc<CountedMap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

struct MappedFile {
    bytes: Bytes,
    map: Arc<CountedMap>,
}

impl Source for MappedFile {
    fn size(&self) -> u64 {
        self.map.0.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.bytes.read_at(buffer, offset)
    }

    fn mapped(&self) -> Option<Bytes> {
        Some(self.bytes.clone())
    }

    #[cfg(unix)]
    fn will_need(&self, range: Range<u64>) {
        for (offset, len) in advice_pieces(range.start..range.end.min(self.size())) {
            let _ =
                self.map.0.advise_range(memmap2::Advice::WillNeed, offset as usize, len as usize);
        }
    }

    /// One system call for many ranges takes a fifth less time than one for each. Linux has it from 6.15.
    #[cfg(target_os = "linux")]
    fn will_need_all(&self, ranges: &[Range<u64>]) {
        const PIDFD_SELF: libc::c_int = -10000;
        static IS_MISSING: std::sync::atomic::AtomicBool =
            std::sync::atomic::AtomicBool::new(false);
        if ranges.len() > 1 && !IS_MISSING.load(Relaxed) {
            let pieces = ranges
                .iter()
                .flat_map(|range| advice_pieces(range.start..range.end.min(self.size())));
            let vector = |(offset, len): (u64, u64)| libc::iovec {
                iov_base: self.bytes.as_ptr().wrapping_add(offset as usize).cast_mut().cast(),
                iov_len: len as usize,
            };
            // SAFETY: the call only reads the vectors, and this advice changes no byte of the map.
            let advise = |some: &[libc::iovec]| unsafe {
                libc::syscall(
                    libc::SYS_process_madvise,
                    PIDFD_SELF,
                    some.as_ptr(),
                    some.len(),
                    libc::MADV_WILLNEED,
                    0,
                ) >= 0
            };
            if pieces.map(vector).collect::<Vec<_>>().chunks(libc::UIO_MAXIOV as usize).all(advise)
            {
                return;
            }
            IS_MISSING.store(true, Relaxed);
        }
        ranges.iter().for_each(|range| self.will_need(range.clone()));
    }
}
