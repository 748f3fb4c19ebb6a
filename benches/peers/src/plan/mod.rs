//! What is measured: the contenders, the rows of work, and the cases that combine them.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::data::Shape;

/// An engine in one configuration.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Skipstone,
    SkipstoneRibbon,
    RocksdbCache,
    RocksdbMmap,
    Fjall,
    Lmdb,
    Redb,
}

impl Contender {
    /// Skipstone's configurations.
    pub const OURS: [Contender; 2] = [Contender::Skipstone, Contender::SkipstoneRibbon];

    /// The name shown in tables.
    pub fn label(self) -> &'static str {
        match self {
            Contender::Skipstone => "Skipstone",
            Contender::SkipstoneRibbon => "Skipstone, Ribbon",
            Contender::RocksdbCache => "RocksDB, cache",
            Contender::RocksdbMmap => "RocksDB, mmap",
            Contender::Fjall => "fjall",
            Contender::Lmdb => "LMDB",
            Contender::Redb => "redb",
        }
    }

    /// Whether this build includes the engine.
    pub fn is_built(self) -> bool {
        cfg!(feature = "rocksdb") || !Peer::Rocksdb.contenders().contains(&self)
    }

    /// Whether it takes part in `row`. The B-trees are compared on loads and plain reads only, and
    /// RocksDB's way of reading has no bearing on a row that only writes.
    pub fn runs(self, row: Row) -> bool {
        let plain = row.is_read() || matches!(row, Row::LoadBatches | Row::Space | Row::Memory);
        match self {
            Contender::Lmdb => plain || row == Row::LoadSingles,
            Contender::Redb => plain,
            Contender::RocksdbMmap => !row.starts_empty() && row != Row::Space,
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
}

impl Peer {
    /// The contenders whose best figure counts.
    pub fn contenders(self) -> &'static [Contender] {
        match self {
            Peer::BetterLsm => &[Contender::RocksdbCache, Contender::RocksdbMmap, Contender::Fjall],
            Peer::Rocksdb => &[Contender::RocksdbCache, Contender::RocksdbMmap],
            Peer::Lmdb => &[Contender::Lmdb],
        }
    }

    /// The name shown in tables.
    pub fn label(self) -> &'static str {
        match self {
            Peer::BetterLsm => "better LSM",
            Peer::Rocksdb => "RocksDB",
            Peer::Lmdb => "LMDB",
        }
    }
}

/// A kind of work. Rows are listed, and those that need loaded data are run, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    GetAbsent,
    GetPresent,
    MultiGetAbsent,
    MultiGetPresent,
    Seek,
    Scan,
    LoadBatches,
    LoadSingles,
    Ingest,
    TwoReadersAbsent,
    TwoReadersPresent,
    YcsbA,
    YcsbB,
    YcsbC,
    YcsbF,
    YcsbD,
    YcsbE,
    InsertIfAbsent,
    BesideWriterAbsent,
    BesideWriterPresent,
    #[value(name = "synced-1")]
    #[serde(rename = "synced-1")]
    Synced1,
    #[value(name = "synced-8")]
    #[serde(rename = "synced-8")]
    Synced8,
    Reopen,
    ColdGet,
    Space,
    Memory,
}

impl Row {
    /// The name shown in tables, which ends with what one unit of work is.
    pub fn label(self) -> &'static str {
        match self {
            Row::GetAbsent => "get, absent key",
            Row::GetPresent => "get, present key",
            Row::MultiGetAbsent => "multi_get of 64, per absent key",
            Row::MultiGetPresent => "multi_get of 64, per present key",
            Row::Seek => "seek and read 100",
            Row::Scan => "scan, per entry",
            Row::LoadBatches => "load in batches, per entry",
            Row::LoadSingles => "load in single writes, per entry",
            Row::Ingest => "unsorted bulk load, per entry",
            Row::TwoReadersAbsent => "two readers, absent key",
            Row::TwoReadersPresent => "two readers, present key",
            Row::YcsbA => "YCSB A (50% updates)",
            Row::YcsbB => "YCSB B (5% updates)",
            Row::YcsbC => "YCSB C (reads)",
            Row::YcsbD => "YCSB D (latest keys, 5% inserts)",
            Row::YcsbE => "YCSB E (short scans, 5% inserts)",
            Row::YcsbF => "YCSB F (50% read-modify-write)",
            Row::InsertIfAbsent => "multi_insert_if_absent, per key",
            Row::BesideWriterAbsent => "reader beside a writer, absent key",
            Row::BesideWriterPresent => "reader beside a writer, present key",
            Row::Synced1 => "synced commit, 1 writer",
            Row::Synced8 => "synced commit, 8 writers",
            Row::Reopen => "close and reopen",
            Row::ColdGet => "get, cold cache",
            Row::Space => "space",
            Row::Memory => "memory",
        }
    }

    /// Whether this is a lookup by one thread.
    pub fn is_point_read(self) -> bool {
        self <= Row::MultiGetPresent
    }

    /// Whether this is a lookup or scan by one thread. These rows are measured in each [`State`].
    pub fn is_read(self) -> bool {
        self <= Row::Scan
    }

    /// Whether each round starts from an empty store.
    pub fn starts_empty(self) -> bool {
        self.is_load() || matches!(self, Row::Synced1 | Row::Synced8)
    }

    /// Whether the work is to write all the case's entries.
    pub fn is_load(self) -> bool {
        matches!(self, Row::LoadBatches | Row::LoadSingles | Row::Ingest)
    }
}

/// Where the newest writes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Still in the memtable and the log.
    Loaded,
    /// In tables.
    Flushed,
}

impl State {
    /// The name shown in tables.
    pub fn label(self) -> &'static str {
        if self == State::Loaded { "as loaded" } else { "flushed" }
    }
}

/// The data, and the settings that all engines share.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub entries: u64,
    pub shape: Shape,
    pub value_bytes: usize,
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
}

impl Setup {
    /// 16 random bytes and 100 bytes, with every option at its default.
    pub const PLAIN: Setup = Setup {
        entries: 1_000_000,
        shape: Shape::Random,
        value_bytes: 100,
        partitions: 1,
        zstd: false,
        pread: false,
        synced: false,
        range_deletes: 0,
        bulk: false,
    };

    /// The size of one memtable, in every LSM.
    pub const MEMTABLE_BYTES: usize = 64 << 20;

    /// A cache that holds all the data in any peer's format, with room for the later writes.
    pub fn cache_bytes(&self) -> usize {
        let entry_bytes = self.shape.key(0).len() + self.value_bytes + 32;
        self.entries as usize * entry_bytes * 5 / 4 + (256 << 20)
    }
}

/// One set of data, and the work done on it.
#[derive(Clone)]
pub struct Case {
    pub name: &'static str,
    pub title: &'static str,
    pub setup: Setup,
    /// Groups of contenders whose rounds are interleaved. There is more than one only where their
    /// data would not fit in memory together. Each contender is loaded once, for all its heats.
    pub heats: Vec<Vec<Contender>>,
    pub rows: Vec<Row>,
    pub states: Vec<State>,
    pub rounds: usize,
    pub load_rounds: usize,
}

impl Case {
    fn new(name: &'static str, title: &'static str, setup: Setup) -> Self {
        Case {
            name,
            title,
            setup,
            heats: vec![[&[Contender::Skipstone], Peer::BetterLsm.contenders()].concat()],
            rows: rows(|row| row.is_read() || matches!(row, Row::LoadBatches | Row::LoadSingles)),
            states: vec![State::Loaded, State::Flushed],
            rounds: 3,
            load_rounds: if setup.entries <= 1_000_000 { 3 } else { 1 },
        }
    }

    fn against(self, peers: &[Contender]) -> Self {
        Case { heats: vec![[&[Contender::Skipstone], peers].concat()], ..self }
    }

    fn only(self, wanted: impl Fn(Row) -> bool) -> Self {
        Case { rows: rows(wanted), ..self }
    }
}

/// The rows for which `wanted` holds, in order.
pub fn rows(wanted: impl Fn(Row) -> bool) -> Vec<Row> {
    Row::value_variants().iter().copied().filter(|&row| wanted(row)).collect()
}

/// The published suite.
pub fn cases() -> Vec<Case> {
    use Contender::*;
    use Row::*;
    let plain = Setup::PLAIN;
    let sized = |entries| Setup { entries, ..plain };
    let shaped = |shape| Setup { shape, ..plain };
    let threaded = [TwoReadersAbsent, TwoReadersPresent, BesideWriterAbsent, BesideWriterPresent];
    let reads_and_batches = |row: Row| row.is_read() || row == LoadBatches;

    let main = Case::new("main", "16 random bytes + 100 bytes", sized(5_000_000))
        .against(&[RocksdbCache, RocksdbMmap, Fjall, Lmdb, Redb])
        .only(|row| row != Ingest && !threaded.contains(&row));
    let large = Case::new("50m", "A large store", sized(50_000_000))
        .only(|row| reads_and_batches(row) || matches!(row, Space | Memory));
    let heats = vec![
        vec![Skipstone, Fjall],
        vec![Skipstone, RocksdbCache, RocksdbMmap],
        vec![SkipstoneRibbon, RocksdbMmap],
    ];
    let digests = Setup { value_bytes: 8, ..shaped(Shape::Digest) };
    vec![
        Case { rounds: 5, ..main },
        Case::new("100k", "A small store", sized(100_000)),
        Case::new("digests", "32-byte digests + 8 bytes", digests),
        Case::new("urls", "URLs with long shared prefixes", shaped(Shape::Url)),
        Case::new("sequential", "Sequential integers", shaped(Shape::Sequential)),
        Case::new("4k-values", "4 KiB values", Setup { value_bytes: 4096, ..sized(100_000) }),
        Case::new("near-miss", "Absent keys that differ in the last byte", shaped(Shape::NearMiss))
            .only(|row| matches!(row, GetAbsent | MultiGetAbsent)),
        Case::new("partitions", "16 partitions", Setup { partitions: 16, ..plain }),
        Case::new("threads", "Two threads", plain).only(|row| threaded.contains(&row)),
        Case::new("zstd", "zstd on both sides", Setup { zstd: true, ..plain })
            .against(Peer::Rocksdb.contenders())
            .only(reads_and_batches),
        Case::new("pread", "pread on both sides", Setup { pread: true, ..plain })
            .against(&[RocksdbCache])
            .only(reads_and_batches),
        Case::new(
            "range-deletes",
            "1,000 range deletes",
            Setup { range_deletes: 1000, ..sized(5_000_000) },
        )
        .against(&[RocksdbCache, RocksdbMmap, Fjall, Lmdb])
        .only(Row::is_point_read),
        Case::new("ingest", "Bulk load", Setup { bulk: true, ..sized(20_000_000) })
            .against(&[RocksdbCache])
            .only(|row| row == Ingest),
        Case { heats, states: vec![State::Loaded], ..large },
    ]
}
