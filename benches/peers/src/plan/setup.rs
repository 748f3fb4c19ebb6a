//! The data of a case, and the settings that all its engines share.

use serde::{Deserialize, Serialize};

use crate::data::Shape;

/// The data, and the settings that all engines share.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub entries: u64,
    pub shape: Shape,
    pub value_bytes: usize,
    /// Whether updates have the value sizes of `mixgraph`, and not `value_bytes`.
    #[serde(default)]
    pub pareto_updates: bool,
    /// Skipstone's partitions. The peers have none.
    pub partitions: usize,
    pub zstd: bool,
    /// Whether Skipstone reads with `pread`, as RocksDB does beneath its block cache.
    pub pread: bool,
    /// Whether each write is synced before it returns. Otherwise it only reaches the kernel.
    pub synced: bool,
    /// How many ranges are deleted after the load.
    pub range_deletes: usize,
    /// Whether the store is opened for a bulk load.
    pub bulk: bool,
    /// Whether the store is opened for reads that reach the disk.
    #[serde(default)]
    pub cold: bool,
    /// The memory that is left to the engine and the page cache, if the rest is taken away.
    #[serde(default)]
    pub free_memory_bytes: Option<u64>,
    /// Whether each engine's own memory is too small for its filters.
    #[serde(default)]
    pub tight: bool,
    /// That memory. It follows from the size of Skipstone's filters, so a load is made without it.
    #[serde(default)]
    pub budget_bytes: Option<usize>,
    /// Whether the stores are on a journaled ext4, on a loop device.
    #[serde(default)]
    pub journaled: bool,
}

impl Setup {
    /// 16 random bytes and 100 bytes, with every option at its default.
    pub const PLAIN: Setup = Setup {
        entries: 1_000_000,
        shape: Shape::Random,
        value_bytes: 100,
        pareto_updates: false,
        partitions: 1,
        zstd: false,
        pread: false,
        synced: false,
        range_deletes: 0,
        bulk: false,
        cold: false,
        free_memory_bytes: None,
        tight: false,
        budget_bytes: None,
        journaled: false,
    };

    /// The size of one memtable, in every LSM.
    pub const MEMTABLE_BYTES: usize = 64 << 20;

    /// The size of all the keys and values.
    pub fn data_bytes(&self) -> u64 {
        self.entries * (self.shape.key(0).len() + self.value_bytes) as u64
    }

    /// Room for all the data in any peer's format, and for the later writes.
    pub fn ample_bytes(&self) -> usize {
        (self.data_bytes() + 32 * self.entries) as usize * 5 / 4 + (256 << 20)
    }

    /// The size of an engine's cache. It holds all the data unless memory is short, and then it
    /// leaves most of the memory to the page cache.
    pub fn cache_bytes(&self) -> usize {
        let share = self.free_memory_bytes.map_or(usize::MAX, |bytes| bytes as usize / 6);
        self.budget_bytes.unwrap_or(self.ample_bytes().min(share))
    }

    /// Changes the number of entries, and the free memory in proportion.
    pub fn resize(&mut self, entries: u64) {
        let scale = entries as f64 / self.entries as f64;
        self.free_memory_bytes = self.free_memory_bytes.map(|bytes| (bytes as f64 * scale) as u64);
        self.entries = entries;
    }
}
