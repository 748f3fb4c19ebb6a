//! Who is measured, and the groups that ratios are taken against.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Row;

/// An engine in one configuration.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Skipstone,
    SkipstoneRibbon,
    SkipstoneRangeFilter,
    SkipstonePartitioned,
    SkipstoneSmallReadAhead,
    SkipstoneLargeReadAhead,
    RocksdbCache,
    RocksdbMmap,
    RocksdbAsync,
    Fjall,
    Lmdb,
    Redb,
    ParityDb,
    /// No engine: the disk itself, reading one random page for each key.
    Device,
}

use Contender::*;

impl Contender {
    /// Skipstone's configurations that have lines of their own in the tables.
    pub const OURS: [Contender; 5] = [
        Skipstone,
        SkipstoneRibbon,
        SkipstoneRangeFilter,
        SkipstonePartitioned,
        SkipstoneSmallReadAhead,
    ];

    /// The name shown in tables.
    pub fn label(self) -> &'static str {
        match self {
            Skipstone => "Skipstone",
            SkipstoneRibbon => "Skipstone, Ribbon",
            SkipstoneRangeFilter => "Skipstone, range filter",
            SkipstonePartitioned => "Skipstone, 16 partitions",
            SkipstoneSmallReadAhead => "Skipstone, 128 KiB read-ahead",
            SkipstoneLargeReadAhead => "Skipstone, 4 MiB read-ahead",
            RocksdbCache => "RocksDB, cache",
            RocksdbMmap => "RocksDB, mmap",
            RocksdbAsync => "RocksDB, async_io",
            Fjall => "fjall",
            Lmdb => "LMDB",
            Redb => "redb",
            ParityDb => "parity-db",
            Device => "device",
        }
    }

    /// Whether this is Skipstone, in any configuration.
    pub fn is_skipstone(self) -> bool {
        self <= SkipstoneLargeReadAhead
    }

    /// Whether this build includes the engine.
    pub fn is_built(self) -> bool {
        cfg!(feature = "rocksdb") || !Peer::Rocksdb.contenders().contains(&self)
    }

    /// The configuration whose files this one reads: itself, unless they differ only in reading.
    pub fn loaded_as(self) -> Contender {
        match self {
            SkipstoneSmallReadAhead | SkipstoneLargeReadAhead => Skipstone,
            RocksdbMmap | RocksdbAsync => RocksdbCache,
            _ => self,
        }
    }

    /// The read-ahead of the loop device that it runs on, if it runs on one.
    pub fn read_ahead_kib(self) -> Option<u32> {
        match self {
            SkipstoneSmallReadAhead => Some(128),
            SkipstoneLargeReadAhead => Some(4096),
            _ => None,
        }
    }

    /// Whether it takes part in `row`. The B-trees are compared on loads and reads only, and
    /// RocksDB's way of reading has no bearing on a row that only writes.
    pub fn runs(self, row: Row) -> bool {
        use Row::*;
        let plain = row.is_read() || matches!(row, LoadBatches | Space | Memory);
        match self {
            SkipstoneRangeFilter => matches!(row, LoadBatches | EmptyRange | ColdEmptyRange),
            SkipstonePartitioned => matches!(row, Seek | Seek10 | ColdSeek),
            RocksdbMmap => !row.starts_empty() && row != Space,
            RocksdbAsync => row.is_cold(),
            Lmdb => plain || row == LoadSingles || row.reaches_disk(),
            Redb => plain,
            // It hashes its keys, so it has no scans.
            ParityDb => row.reaches_disk() && row.keys_in_call().is_some(),
            Device => matches!(row, ColdGet | ColdMultiGet64 | ColdMultiGet1024 | UniformBatches),
            _ => true,
        }
    }
}

/// What a ratio is taken against: the best of some contenders.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    BetterLsm,
    Rocksdb,
    Lmdb,
    Best,
    WithoutIoUring,
    Device,
    LargeReadAhead,
    NoRangeFilter,
}

impl Peer {
    /// The contenders whose best figure counts.
    pub fn contenders(self) -> &'static [Contender] {
        match self {
            Peer::BetterLsm => &[RocksdbCache, RocksdbMmap, RocksdbAsync, Fjall],
            Peer::Rocksdb => &[RocksdbCache, RocksdbMmap, RocksdbAsync],
            Peer::Lmdb => &[Lmdb],
            Peer::Best => &[RocksdbCache, RocksdbMmap, RocksdbAsync, Fjall, Lmdb, Redb, ParityDb],
            Peer::WithoutIoUring => &[RocksdbMmap, Fjall, Lmdb, Redb, ParityDb],
            Peer::Device => &[Device],
            Peer::LargeReadAhead => &[SkipstoneLargeReadAhead],
            Peer::NoRangeFilter => &[Skipstone],
        }
    }

    /// The name shown in tables.
    pub fn label(self) -> &'static str {
        match self {
            Peer::BetterLsm => "better LSM",
            Peer::Rocksdb => "RocksDB",
            Peer::Lmdb => "LMDB",
            Peer::Best => "best peer",
            Peer::WithoutIoUring => "best without io_uring",
            Peer::Device => "device",
            Peer::LargeReadAhead => "4 MiB read-ahead",
            Peer::NoRangeFilter => "no range filter",
        }
    }
}
