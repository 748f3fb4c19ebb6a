//! The goal for each line of the tables.

use crate::os::PAGE_BYTES;
use crate::plan::{Contender, Peer, Row};
use crate::results::{Measure, Metric};

/// A condition on Skipstone's median.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The peer's time over ours is at least this.
    Faster(Peer, f64),
    /// Ours is at most this many times the peer's.
    Within(Peer, f64),
    /// No more than 10% behind the peer, which is within the noise.
    Level(Peer),
    /// Ours reads at most this many pages, to one decimal place.
    Pages(f64),
    /// Ours is at most this share of RocksDB's.
    ShareOfRocksdb(f64),
    /// Ours is at most this share of the better LSM's.
    ShareOfBetterLsm(f64),
    /// Ours is at most this many gigabytes.
    Gigabytes(f64),
    /// Ours is under this value.
    Under(f64),
}

impl Target {
    /// Whether `ours` meets it. `best` gives a peer's median; with none, there is no verdict.
    pub fn is_met(self, ours: f64, best: impl Fn(Peer) -> Option<f64>) -> Option<bool> {
        Some(match self {
            Target::Faster(peer, ratio) => best(peer)? >= ours * ratio,
            Target::Within(peer, ratio) => ours <= best(peer)? * ratio,
            Target::Level(peer) => ours <= best(peer)? * 1.1,
            Target::Pages(limit) => ours / (PAGE_BYTES as f64) < limit + 0.05,
            Target::ShareOfRocksdb(share) => ours <= best(Peer::Rocksdb)? * share,
            Target::ShareOfBetterLsm(share) => ours <= best(Peer::BetterLsm)? * share,
            Target::Gigabytes(limit) => ours <= limit * 1e9,
            Target::Under(limit) => ours < limit,
        })
    }

    /// Whom it compares with, if the comparison is of times.
    pub fn peer(self) -> Option<Peer> {
        match self {
            Target::Faster(peer, _) | Target::Within(peer, _) | Target::Level(peer) => Some(peer),
            _ => None,
        }
    }

    /// The words shown in tables.
    pub fn label(self) -> String {
        match self {
            Target::Faster(peer, ratio) => format!("{ratio}× {}", peer.label()),
            Target::Within(peer, ratio) => format!("within {ratio}× {}", peer.label()),
            Target::Level(Peer::BetterLsm) => "level".into(),
            Target::Level(peer) => format!("level with {}", peer.label()),
            Target::Pages(limit) => format!("≤ {limit:.1}"),
            Target::ShareOfRocksdb(share) => format!("≤ {:.0}% of RocksDB", share * 100.0),
            Target::ShareOfBetterLsm(share) => format!("≤ {:.0}% of better LSM", share * 100.0),
            Target::Gigabytes(limit) => format!("≤ {limit} GB"),
            Target::Under(limit) => format!("< {limit}"),
        }
    }
}

/// The targets for one of Skipstone's configurations on one line of a case.
pub fn targets(case: &str, ours: Contender, measure: Measure) -> Vec<Target> {
    let Measure { row, metric, .. } = measure;
    match (case, metric) {
        ("load-50m" | "load-text" | "overwrite" | "write-latency" | "journaled", _) => {
            return Vec::from_iter(write_target(case, measure));
        }
        ("cold" | "cold-text", Metric::Time) => return cold_targets(row),
        ("cold" | "cold-text", _) if row == Row::ColdGet => return vec![Target::Pages(1.0)],
        ("mixgraph" | "twitter-cache", _) => return vec![Target::Faster(Peer::BetterLsm, 2.0)],
        ("read-ahead", Metric::Time) => return vec![Target::Within(Peer::LargeReadAhead, 1.3)],
        ("beyond-memory", Metric::Time) => return vec![Target::Faster(Peer::Best, 3.0)],
        ("half-filters", Metric::Time) => return vec![Target::Faster(Peer::Best, 1.0)],
        ("half-filters", Metric::BytesRead) => return vec![Target::Pages(2.5)],
        ("ranges" | "ranges-paths", Metric::Time) => {
            return Vec::from_iter(range_target(ours, row));
        }
        _ => {}
    }
    if metric != Metric::Time {
        return space_target(ours, metric).filter(|_| case == "50m").into_iter().collect();
    }
    let threaded = matches!(
        row,
        Row::TwoReadersAbsent
            | Row::TwoReadersPresent
            | Row::BesideWriterAbsent
            | Row::BesideWriterPresent
    );
    match case {
        _ if row.is_short_scan() => vec![],
        _ if ours == Contender::SkipstoneRibbon && !row.is_point_read() => vec![],
        _ if matches!(row, Row::Synced1 | Row::Synced8 | Row::Reopen | Row::ColdGet) => {
            vec![Target::Level(Peer::BetterLsm)]
        }
        "ingest" => vec![Target::Faster(Peer::Rocksdb, 2.0)],
        "zstd" | "pread" => vec![Target::Faster(Peer::Rocksdb, 1.0)],
        "main" if !threaded => main_targets(row),
        "range-deletes" if row.is_point_read() => main_targets(row),
        "partitions" if matches!(row, Row::Seek | Row::YcsbE) => vec![],
        _ if row.is_point_read() || row.is_load() || threaded => {
            vec![Target::Faster(Peer::BetterLsm, 2.0)]
        }
        _ => vec![Target::Faster(Peer::BetterLsm, 1.0)],
    }
}

fn main_targets(row: Row) -> Vec<Target> {
    let (over_lsm, over_lmdb) = match row {
        Row::InsertIfAbsent => return vec![Target::Faster(Peer::Rocksdb, 3.0)],
        Row::GetAbsent => (3.0, Some(6.0)),
        Row::GetPresent => (3.0, Some(2.0)),
        Row::MultiGetAbsent => (5.0, None),
        Row::MultiGetPresent => (8.0, Some(5.0)),
        Row::LoadBatches => (2.5, Some(2.5)),
        Row::LoadSingles => (4.0, Some(2.5)),
        Row::Seek | Row::Scan => (2.0, Some(1.0)),
        Row::YcsbE => (1.5, None),
        _ => (2.0, None),
    };
    let over_lmdb = over_lmdb.map(|ratio| Target::Faster(Peer::Lmdb, ratio));
    [Target::Faster(Peer::BetterLsm, over_lsm)].into_iter().chain(over_lmdb).collect()
}

fn write_target(case: &str, Measure { row, metric, .. }: Measure) -> Option<Target> {
    Some(match (case, metric) {
        ("load-50m" | "overwrite", Metric::Time) => Target::Faster(Peer::BetterLsm, 3.0),
        ("load-50m", Metric::BytesWritten) => Target::Gigabytes(29.0),
        ("load-text", Metric::Time) => Target::Faster(Peer::BetterLsm, 2.5),
        ("load-text", Metric::BytesWritten) => Target::ShareOfBetterLsm(1.0),
        ("overwrite", Metric::BytesWritten) => Target::ShareOfBetterLsm(5.0 / 6.0),
        ("overwrite", Metric::DiskOverLive) => Target::Under(1.45),
        (_, Metric::PeakDiskBytes) => Target::ShareOfRocksdb(1.0),
        (_, Metric::WriteP99 | Metric::WriteWorst) if row == Row::PacedWrites => {
            Target::ShareOfRocksdb(1.0)
        }
        ("journaled", Metric::Time) => Target::Faster(Peer::BetterLsm, 1.5),
        _ => return None,
    })
}

fn cold_targets(row: Row) -> Vec<Target> {
    match row {
        Row::ColdMultiGet64 | Row::ColdMultiGet1024 => vec![
            Target::Within(Peer::Device, 1.4),
            Target::Faster(Peer::Best, 2.0),
            Target::Faster(Peer::WithoutIoUring, 5.0),
        ],
        Row::ColdMultiGetAbsent | Row::ColdInsertIfAbsent => vec![Target::Faster(Peer::Best, 3.0)],
        Row::ColdSeek => vec![Target::Faster(Peer::BetterLsm, 2.0)],
        _ => vec![Target::Faster(Peer::Best, 1.0)],
    }
}

fn range_target(ours: Contender, row: Row) -> Option<Target> {
    use Contender::{Skipstone, SkipstonePartitioned, SkipstoneRangeFilter};
    Some(match (ours, row) {
        (SkipstoneRangeFilter, Row::EmptyRange) => Target::Faster(Peer::Lmdb, 3.0),
        (SkipstoneRangeFilter, Row::ColdEmptyRange) => Target::Faster(Peer::BetterLsm, 10.0),
        (SkipstoneRangeFilter, Row::LoadBatches) => Target::Within(Peer::NoRangeFilter, 1.15),
        (SkipstonePartitioned, _) => Target::Level(Peer::BetterLsm),
        (Skipstone, Row::Seek) => Target::Faster(Peer::Lmdb, 1.5),
        (Skipstone, _) if row.is_short_scan() => Target::Level(Peer::Lmdb),
        _ => return None,
    })
}

fn space_target(ours: Contender, metric: Metric) -> Option<Target> {
    match (ours, metric) {
        (Contender::SkipstoneRibbon, Metric::FilterBits) => Some(Target::ShareOfRocksdb(0.7)),
        (Contender::SkipstoneRibbon, Metric::FilterAndIndexBits) => Some(Target::Under(10.5)),
        (Contender::Skipstone, Metric::FalseSeeks | Metric::FilterBits)
        | (_, Metric::BytesWritten) => Some(Target::ShareOfRocksdb(1.0)),
        (_, Metric::DiskBytes) => Some(Target::ShareOfRocksdb(1.1)),
        _ => None,
    }
}
