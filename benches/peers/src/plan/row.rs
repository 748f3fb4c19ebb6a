//! The kinds of work that are measured.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::engines::BATCH;

/// A kind of work. Rows are listed, and those that need loaded data are run, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    GetAbsent,
    GetPresent,
    MultiGetAbsent,
    MultiGetPresent,
    Seek,
    #[value(name = "seek-10")]
    #[serde(rename = "seek-10")]
    Seek10,
    EmptyRange,
    LastBefore,
    Scan,
    LoadBatches,
    LoadSingles,
    Ingest,
    Overwrite,
    PacedWrites,
    TwoReadersAbsent,
    TwoReadersPresent,
    YcsbA,
    YcsbB,
    YcsbC,
    YcsbF,
    YcsbD,
    YcsbE,
    InsertIfAbsent,
    Mixgraph,
    TwitterCache,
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
    #[value(name = "cold-multi-get-64")]
    #[serde(rename = "cold-multi-get-64")]
    ColdMultiGet64,
    #[value(name = "cold-multi-get-1024")]
    #[serde(rename = "cold-multi-get-1024")]
    ColdMultiGet1024,
    ColdMultiGetAbsent,
    ColdSeek,
    ColdEmptyRange,
    ColdScan,
    ColdInsertIfAbsent,
    ColdVerify,
    ColdCompact,
    UniformBatches,
    SkewedBatches,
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
            Row::Seek10 => "seek and read 10",
            Row::EmptyRange => "empty range",
            Row::LastBefore => "last key before a given one",
            Row::Scan => "scan, per entry",
            Row::LoadBatches => "load in batches, per entry",
            Row::LoadSingles => "load in single writes, per entry",
            Row::Ingest => "unsorted bulk load, per entry",
            Row::Overwrite => "overwrite three times over, per entry",
            Row::PacedWrites => "single writes at half RocksDB's rate",
            Row::TwoReadersAbsent => "two readers, absent key",
            Row::TwoReadersPresent => "two readers, present key",
            Row::YcsbA => "YCSB A (50% updates)",
            Row::YcsbB => "YCSB B (5% updates)",
            Row::YcsbC => "YCSB C (reads)",
            Row::YcsbD => "YCSB D (latest keys, 5% inserts)",
            Row::YcsbE => "YCSB E (short scans, 5% inserts)",
            Row::YcsbF => "YCSB F (50% read-modify-write)",
            Row::InsertIfAbsent => "multi_insert_if_absent, per key",
            Row::Mixgraph => "mixgraph (14% puts, 1% scans)",
            Row::TwitterCache => "Twitter cache (15% sets, 81% of gets miss)",
            Row::BesideWriterAbsent => "reader beside a writer, absent key",
            Row::BesideWriterPresent => "reader beside a writer, present key",
            Row::Synced1 => "synced commit, 1 writer",
            Row::Synced8 => "synced commit, 8 writers",
            Row::Reopen => "close and reopen",
            Row::ColdGet => "get, cold cache",
            Row::ColdMultiGet64 => "cold multi_get of 64, per present key",
            Row::ColdMultiGet1024 => "cold multi_get of 1,024, per present key",
            Row::ColdMultiGetAbsent => "cold multi_get of 1,024, per absent key",
            Row::ColdSeek => "cold seek and read 100",
            Row::ColdEmptyRange => "cold empty range",
            Row::ColdScan => "cold scan, per entry",
            Row::ColdInsertIfAbsent => "cold multi_insert_if_absent, per key",
            Row::ColdVerify => "cold verify, per entry",
            Row::ColdCompact => "cold compact, per entry",
            Row::UniformBatches => "multi_get of 64, per uniform key",
            Row::SkewedBatches => "multi_get of 64, per skewed key",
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

    /// Whether each round starts with none of the store in the page cache.
    pub fn is_cold(self) -> bool {
        (Row::ColdGet..=Row::ColdCompact).contains(&self)
    }

    /// Whether the row is cold, or reads a store that is larger than memory.
    pub fn reaches_disk(self) -> bool {
        (Row::ColdGet..=Row::SkewedBatches).contains(&self)
    }

    /// Whether the row is one of the main case's, or could be but for its time.
    pub fn is_general(self) -> bool {
        let has_own_case = self.reaches_disk()
            || self.is_from_production()
            || matches!(self, Row::Overwrite | Row::PacedWrites);
        !has_own_case || self == Row::ColdGet
    }

    /// Whether the row is modelled on a service's published traffic.
    pub fn is_from_production(self) -> bool {
        matches!(self, Row::Mixgraph | Row::TwitterCache)
    }

    /// Whether the row is one of the very short scans, which have cases of their own.
    pub fn is_short_scan(self) -> bool {
        matches!(self, Row::Seek10 | Row::EmptyRange | Row::LastBefore)
    }

    /// How many keys the engine is given at once, in a row that looks keys up.
    pub fn keys_in_call(self) -> Option<usize> {
        use Row::*;
        match self {
            GetAbsent | GetPresent | ColdGet => Some(1),
            MultiGetAbsent | MultiGetPresent | ColdMultiGet64 => Some(64),
            UniformBatches | SkewedBatches => Some(64),
            ColdMultiGet1024 | ColdMultiGetAbsent => Some(1024),
            InsertIfAbsent | ColdInsertIfAbsent => Some(BATCH),
            _ => None,
        }
    }

    /// Whether each round starts from an empty store.
    pub fn starts_empty(self) -> bool {
        self.is_load()
            || matches!(self, Row::Overwrite | Row::PacedWrites | Row::Synced1 | Row::Synced8)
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

/// The rows for which `wanted` holds, in order.
pub fn rows(wanted: impl Fn(Row) -> bool) -> Vec<Row> {
    Row::value_variants().iter().copied().filter(|&row| wanted(row)).collect()
}
