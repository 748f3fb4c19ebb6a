//! What the harness asks of the operating system. Counters come from Linux's `/proc`, and are
//! left out of the results on other Unix systems.

pub mod ballast;
pub mod loop_device;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

/// The unit in which reads from the disk are counted.
pub const PAGE_BYTES: usize = 4096;

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

fn counter(file: &str, name: &str) -> f64 {
    let number = field(file, name).and_then(|value| value.trim_end_matches(" kB").parse().ok());
    number.unwrap_or(f64::NAN)
}

/// The bytes that this process has sent towards the disk, by calls or through maps.
pub fn bytes_written() -> f64 {
    counter("/proc/self/io", "write_bytes")
}

/// The bytes that this process has made the kernel fetch from the disk.
pub fn bytes_read() -> f64 {
    counter("/proc/self/io", "read_bytes")
}

/// This process's memory, in bytes.
#[derive(Clone, Copy)]
pub struct Memory {
    /// Resident memory that no file backs. Unlike a counting allocator, it sees C++'s heap too.
    pub heap: f64,
    /// The heap, and the pages of mapped files.
    pub resident: f64,
}

impl Memory {
    /// The memory in use.
    pub fn now() -> Self {
        let bytes = |name| counter("/proc/self/status", name) * 1024.0;
        Memory { heap: bytes("RssAnon"), resident: bytes("VmRSS") }
    }

    /// The growth since `base`.
    pub fn since(self, base: Memory) -> Self {
        Memory { heap: self.heap - base.heap, resident: self.resident - base.resident }
    }

    /// Runs `work`, and returns the highest growth seen, in samples 20 ms apart.
    pub fn peak_during<T>(work: impl FnOnce() -> T) -> (T, Memory) {
        let base = Memory::now();
        let (running, stopped) = mpsc::channel::<()>();
        let sampler = thread::spawn(move || {
            let mut peak = base;
            loop {
                let wake = stopped.recv_timeout(Duration::from_millis(20));
                let now = Memory::now();
                peak.heap = peak.heap.max(now.heap);
                peak.resident = peak.resident.max(now.resident);
                if wake != Err(RecvTimeoutError::Timeout) {
                    return peak;
                }
            }
        });
        let result = work();
        drop(running);
        (result, sampler.join().expect("the sampler does not panic").since(base))
    }
}

/// The number of cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// A line that describes this machine.
pub fn machine() -> String {
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let gib = counter("/proc/meminfo", "MemTotal") / f64::from(1 << 20);
    let memory = if gib.is_finite() { format!(", {gib:.0} GiB") } else { String::new() };
    format!("{cpu}, {} cores{memory}", cores())
}

/// Writes out all dirty pages, so that their write-back falls in nobody's round.
pub fn write_back() {
    rustix::fs::sync();
}

/// Every file beneath `dir`.
pub fn files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() { found.extend(files(&path)?) } else { found.push(path) }
    }
    Ok(found)
}

/// The bytes stored beneath `dir`, without holes or space reserved past the end of a file.
pub fn disk_bytes(dir: &Path) -> Result<u64> {
    let size = |path| fs::metadata(path).map(|file| file.len().min(file.blocks() * 512));
    Ok(files(dir)?.into_iter().map(size).sum::<std::io::Result<u64>>()?)
}

/// Drops the files beneath `dir` from the page cache. They must be clean, and mapped by nobody.
#[cfg(target_os = "linux")]
pub fn evict(dir: &Path) -> Result<()> {
    for path in files(dir)? {
        rustix::fs::fadvise(fs::File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

/// Refuses, as there is no portable way to drop a file from the page cache.
#[cfg(not(target_os = "linux"))]
pub fn evict(_dir: &Path) -> Result<()> {
    anyhow::bail!("the cold rows need Linux: choose the other rows with --rows")
}
