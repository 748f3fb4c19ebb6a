//! Dropping files from the page cache, and counting what is then read from the disk.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub(super) const PAGE_BYTES: u64 = 4096;

/// Fails, saying why, unless a file in `folder` can be made to come from the disk.
pub(super) fn check_cold_reads(folder: &Path) -> Result<()> {
    const PROBE_BYTES: usize = 64 << 10;
    ensure!(!is_in_memory(folder)?, "it is in memory, not on a disk; choose another with --dir");
    let mut probe = tempfile::NamedTempFile::new_in(folder)?;
    // Random bytes, which no file system can keep as a hole or compress away.
    probe.write_all(&Vec::from_iter((0..PROBE_BYTES).map(|_| fastrand::u8(..))))?;
    probe.as_file().sync_all()?;
    evict(probe.as_file())?;
    let before = bytes_read()?;
    fs::read(&probe)?;
    ensure!(
        bytes_read()? - before >= PROBE_BYTES as u64,
        "a file there was still read from memory after its cache was dropped; \
         choose a folder on a local disk with --dir"
    );
    Ok(())
}

/// The bytes that the kernel has fetched from disks for this process.
pub(super) fn bytes_read() -> Result<u64> {
    const NO_COUNT: &str = "the kernel keeps no count of this process's reads";
    let counts = fs::read_to_string("/proc/self/io").context(NO_COUNT)?;
    let bytes = counts.lines().find_map(|line| line.strip_prefix("read_bytes: "));
    Ok(bytes.context(NO_COUNT)?.parse()?)
}

/// Drops the pages of `file` that are written out and that no process has mapped.
#[cfg(target_os = "linux")]
pub(super) fn evict(file: &File) -> Result<()> {
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)
        .context("cannot drop a file from the page cache")
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> Result<bool> {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    Ok(TMPFS_AND_RAMFS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn evict(_file: &File) -> Result<()> {
    anyhow::bail!("a file can be dropped from the page cache only on Linux")
}

/// Other systems are refused by [`evict`].
#[cfg(not(target_os = "linux"))]
fn is_in_memory(_folder: &Path) -> Result<bool> {
    Ok(false)
}
