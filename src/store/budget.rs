//! How the one memory budget is shared out, and the sizes that follow from it.

use crate::error::{Error, Result};
use crate::limits::MIN_MEMORY_BUDGET_BYTES;

const DEFAULT_BUDGET_BYTES: usize = 512 << 20;
const DEFAULT_MEMTABLE_BYTES: usize = 64 << 20;
const MEMTABLE_BYTES_RANGE: (usize, usize) = (1 << 10, 2 << 30);
const MAX_COMPACTORS: usize = 64;

pub(crate) struct Budget {
    pub total_bytes: usize,
    /// The size of a memtable set: all keyspaces' memtables together.
    pub memtable_bytes: usize,
    /// How many memtable sets may wait for their flush while another takes writes.
    pub max_frozen: usize,
    /// How many threads compact.
    pub compactors: usize,
    /// What one flush, compaction or ingest may use to build tables.
    pub build_bytes: usize,
    /// What is left for filters and indexes. The block cache gets what they don't need.
    pub table_memory_bytes: usize,
    /// The size at which a run's first table is ended. Later ones may be larger.
    pub table_bytes: u64,
}

impl Budget {
    pub fn new(
        budget_bytes: Option<usize>,
        memtable_bytes: Option<usize>,
        compactors: Option<usize>,
    ) -> Result<Self> {
        let memtable_bytes =
            memtable_bytes.map(|bytes| bytes.clamp(MEMTABLE_BYTES_RANGE.0, MEMTABLE_BYTES_RANGE.1));
        let budget_bytes = budget_bytes
            .unwrap_or(DEFAULT_BUDGET_BYTES.max(memtable_bytes.unwrap_or(0).saturating_mul(8)));
        if budget_bytes < MIN_MEMORY_BUDGET_BYTES {
            let message = format!(
                "a memory budget of {budget_bytes} bytes is under the least, {MIN_MEMORY_BUDGET_BYTES} bytes"
            );
            return Err(Error::InvalidInput(message));
        }
        let memtable_bytes = memtable_bytes
            .unwrap_or(DEFAULT_MEMTABLE_BYTES.min(budget_bytes / 8))
            .min(budget_bytes / 4);
        let max_frozen = if memtable_bytes <= budget_bytes / 8 { 2 } else { 1 };
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let compactors = compactors.unwrap_or_else(|| (cores() / 2).clamp(1, 4));
        if !(1..=MAX_COMPACTORS).contains(&compactors) {
            let message = format!(
                "a store has 1 to {MAX_COMPACTORS} compaction threads, and not {compactors}"
            );
            return Err(Error::InvalidInput(message));
        }
        Ok(Self {
            total_bytes: budget_bytes,
            memtable_bytes,
            max_frozen,
            compactors,
            build_bytes: budget_bytes / 8 / compactors,
            table_memory_bytes: budget_bytes - (max_frozen + 1) * memtable_bytes - budget_bytes / 8,
            table_bytes: (4 * memtable_bytes as u64).min(1 << 30),
        })
    }

    /// How many keys a table may have while one is being written for each of `partitions`. All hold
    /// their keys' hashes, and one at a time needs a Ribbon's working memory.
    pub fn table_keys(&self, partitions: usize) -> u64 {
        (self.build_bytes / (8 * partitions + 24)).clamp(16 << 10, 8 << 20) as u64
    }
}
