//! The goal for each line of the tables.

use crate::plan::{Contender, Peer, Row};
use crate::results::{Measure, Metric};

/// A condition on Skipstone's median.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The peer's time over ours is at least this.
    Faster(Peer, f64),
    /// No more than 10% behind the better LSM, which is within the noise.
    Level,
    /// Ours is at most this share of RocksDB's.
    ShareOfRocksdb(f64),
    /// Ours is under this value.
    Under(f64),
}

impl Target {
    /// Whether `ours` meets it. `best` gives a peer's median; with none, there is no verdict.
    pub fn is_met(self, ours: f64, best: impl Fn(Peer) -> Option<f64>) -> Option<bool> {
        Some(match self {
            Target::Faster(peer, ratio) => best(peer)? >= ours * ratio,
            Target::Level => ours <= best(Peer::BetterLsm)? * 1.1,
            Target::ShareOfRocksdb(share) => ours <= best(Peer::Rocksdb)? * share,
            Target::Under(limit) => ours < limit,
        })
    }

    /// The words shown in tables.
    pub fn label(self) -> String {
        match self {
            Target::Faster(peer, ratio) => format!("{ratio}× {}", peer.label()),
            Target::Level => "level".into(),
            Target::ShareOfRocksdb(share) => format!("≤ {:.0}% of RocksDB", share * 100.0),
            Target::Under(limit) => format!("< {limit}"),
        }
    }
}

/// The targets for one of Skipstone's configurations on one line of a case.
pub fn targets(case: &str, ours: Contender, measure: Measure) -> Vec<Target> {
    let Measure { row, metric, .. } = measure;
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
        _ if ours == Contender::SkipstoneRibbon && !row.is_point_read() => vec![],
        _ if matches!(row, Row::Synced1 | Row::Synced8 | Row::Reopen | Row::ColdGet) => {
            vec![Target::Level]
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
        Row::LoadBatches | Row::LoadSingles => (2.5, Some(2.5)),
        Row::Seek | Row::Scan => (2.0, Some(1.0)),
        Row::YcsbE => (1.5, None),
        _ => (2.0, None),
    };
    let over_lmdb = over_lmdb.map(|ratio| Target::Faster(Peer::Lmdb, ratio));
    [Target::Faster(Peer::BetterLsm, over_lsm)].into_iter().chain(over_lmdb).collect()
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
