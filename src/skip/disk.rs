//! Telling whether a thread's reads are reaching the disk.
//!
//! A disk serves many reads at once nearly as quickly as one. So a batch or a scan that knows its
//! blocks announces them all before it looks at any. But each announcement is a system call, which
//! costs more than a whole lookup when the block is in the page cache already. So a thread announces
//! only while the operating system says that it has been fetching from the device.

use std::cell::Cell;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use crate::fs::FileSystem;

/// How many blocks a thread reads between two questions to the operating system.
const BLOCKS_PER_SAMPLE: usize = 128;
/// If so little was fetched for that many blocks, there was nothing to overlap.
const MIN_FETCHED_BYTES: u64 = 2 * 4096;

pub(crate) struct DiskMonitor {
    fs: Arc<dyn FileSystem>,
    threads: ThreadLocal<CachePadded<Cell<Sample>>>,
}

#[derive(Clone, Copy)]
struct Sample {
    is_cold: bool,
    /// The thread's count of fetched bytes when the sample began, and its blocks since.
    fetched_bytes: Option<u64>,
    blocks: usize,
}

impl DiskMonitor {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { fs, threads: ThreadLocal::new() }
    }

    /// A thread starts cold, so that the one batch of a short program is overlapped too.
    #[inline]
    fn sample(&self) -> &Cell<Sample> {
        let first = || Sample { is_cold: true, fetched_bytes: self.fs.fetched_bytes(), blocks: 0 };
        self.threads.get_or(|| Cell::new(first()).into())
    }

    /// Whether this thread should announce its reads.
    #[inline]
    pub fn is_cold(&self) -> bool {
        self.sample().get().is_cold
    }

    /// Notes that this thread has read so many blocks.
    #[inline]
    pub fn count_blocks(&self, blocks: usize) {
        let cell = self.sample();
        let mut sample = Sample { blocks: cell.get().blocks + blocks, ..cell.get() };
        if sample.blocks >= BLOCKS_PER_SAMPLE {
            let fetched_bytes = self.fs.fetched_bytes();
            let since =
                fetched_bytes.zip(sample.fetched_bytes).map(|(now, then)| now.wrapping_sub(then));
            let is_cold = since.is_none_or(|bytes| bytes >= MIN_FETCHED_BYTES);
            sample = Sample { is_cold, fetched_bytes, blocks: 0 };
        }
        cell.set(sample);
    }
}
