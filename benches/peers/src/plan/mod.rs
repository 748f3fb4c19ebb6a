//! What is measured: the contenders, the rows of work, and the cases that combine them.

mod contender;
mod row;
mod setup;

pub use self::contender::{Contender, Peer};
pub use self::row::{Row, State, rows};
pub use self::setup::Setup;
use self::{Contender::*, Row::*};
use crate::data::Shape;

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
    /// Whether its stores are loaded, closed and put on the shelf, where later runs may find them.
    pub shelved: bool,
}

impl Case {
    fn new(name: &'static str, title: &'static str, setup: Setup) -> Self {
        Case {
            name,
            title,
            setup,
            heats: vec![vec![Skipstone, RocksdbCache, RocksdbMmap, Fjall]],
            rows: rows(|row| is_usual_read(row) || matches!(row, LoadBatches | LoadSingles)),
            states: vec![State::Loaded, State::Flushed],
            rounds: 3,
            load_rounds: if setup.entries <= 1_000_000 { 3 } else { 1 },
            shelved: false,
        }
    }

    /// Makes it a shelved case, of stores in `state`.
    fn shelved(self, state: State) -> Self {
        Case { shelved: true, states: vec![state], load_rounds: 1, ..self }
    }

    /// Whether `contender` takes part in `row` in this case.
    pub fn runs(&self, contender: Contender, row: Row) -> bool {
        let is_compared = match self.shelved {
            // These loads are timed only to show what the range filter costs.
            true if row.is_load() => matches!(contender, Skipstone | SkipstoneRangeFilter),
            true => true,
            false => !(contender == Lmdb && row.is_cold()),
        };
        is_compared && contender.runs(row)
    }

    /// Whether `contender` takes part in any of the case's rows for which `wanted` holds.
    pub fn runs_any(&self, contender: Contender, wanted: impl Fn(Row) -> bool) -> bool {
        self.rows.iter().any(|&row| wanted(row) && self.runs(contender, row))
    }

    fn against(self, peers: &[Contender]) -> Self {
        Case { heats: vec![[&[Skipstone], peers].concat()], ..self }
    }

    fn only(self, wanted: impl Fn(Row) -> bool) -> Self {
        Case { rows: rows(wanted), ..self }
    }
}

fn is_usual_read(row: Row) -> bool {
    row.is_read() && !row.is_short_scan()
}

/// The published suite.
pub fn cases() -> Vec<Case> {
    [cases_in_memory(), cases_of_writes(), cases_on_disk(), cases_from_production()].concat()
}

fn cases_in_memory() -> Vec<Case> {
    let plain = Setup::PLAIN;
    let sized = |entries| Setup { entries, ..plain };
    let shaped = |shape| Setup { shape, ..plain };
    let threaded = [TwoReadersAbsent, TwoReadersPresent, BesideWriterAbsent, BesideWriterPresent];
    let reads_and_batches = |row: Row| is_usual_read(row) || row == LoadBatches;

    let main = Case::new("main", "16 random bytes + 100 bytes", sized(5_000_000))
        .against(&[RocksdbCache, RocksdbMmap, Fjall, Lmdb, Redb])
        .only(|row| {
            row.is_general() && !row.is_short_scan() && row != Ingest && !threaded.contains(&row)
        });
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
            .against(&[RocksdbCache, RocksdbMmap])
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

fn cases_of_writes() -> Vec<Case> {
    let sized = |entries| Setup { entries, ..Setup::PLAIN };
    let case = |name, title, setup, wanted: &[Row]| {
        Case::new(name, title, setup)
            .against(&[RocksdbCache, Fjall])
            .only(|row| wanted.contains(&row))
    };
    let default_budget = Setup { budget_bytes: Some(512 << 20), ..sized(50_000_000) };
    let text = Setup { shape: Shape::Url, ..sized(5_000_000) };
    let journaled = Setup { value_bytes: 4096, journaled: true, ..sized(2000) };
    vec![
        case(
            "load-50m",
            "A large load on Skipstone's default budget",
            default_budget,
            &[LoadBatches],
        ),
        case("load-text", "A load of URLs", text, &[LoadBatches]),
        case("overwrite", "Overwrites at random", sized(5_000_000), &[Overwrite]),
        case("write-latency", "Write latency", sized(3_000_000), &[LoadSingles, PacedWrites]),
        Case {
            rounds: 5,
            ..case("journaled", "Synced 4 KiB commits on a journaled ext4", journaled, &[Synced1])
        },
    ]
}

fn cases_on_disk() -> Vec<Case> {
    let sized = |entries| Setup { entries, ..Setup::PLAIN };
    let shaped = |shape| Setup { shape, ..sized(5_000_000) };
    let ordered_peers = [RocksdbCache, RocksdbMmap, RocksdbAsync, Fjall, Lmdb];

    let cold = |name, title, shape| {
        let case = Case::new(name, title, shaped(shape))
            .shelved(State::Flushed)
            .against(&[&[SkipstonePartitioned], &ordered_peers[..], &[ParityDb, Device]].concat())
            .only(|row| (ColdGet..=ColdSeek).contains(&row) || row == ColdInsertIfAbsent);
        Case { rounds: 5, ..case }
    };
    let ranges = |name, title, shape| {
        Case::new(name, title, shaped(shape))
            .shelved(State::Loaded)
            .against(&[&[SkipstoneRangeFilter, SkipstonePartitioned], &ordered_peers[..]].concat())
            .only(|row| row.is_short_scan() || matches!(row, Seek | LoadBatches | ColdEmptyRange))
    };
    let beyond_memory = |name, title, tight| {
        let setup = Setup { free_memory_bytes: Some(3 << 30), tight, ..sized(50_000_000) };
        Case::new(name, title, setup)
            .shelved(State::Flushed)
            .against(&[RocksdbCache, RocksdbMmap, Fjall, Lmdb, ParityDb, Device])
            .only(|row| matches!(row, UniformBatches | SkewedBatches))
    };
    let read_ahead = Case::new("read-ahead", "A disk with a small read-ahead", sized(2_000_000))
        .shelved(State::Flushed)
        .only(|row| matches!(row, ColdScan | ColdVerify | ColdCompact));
    vec![
        cold("cold", "Cold reads of random keys", Shape::Random),
        cold("cold-text", "Cold reads of URLs", Shape::Url),
        Case { heats: vec![vec![SkipstoneSmallReadAhead, SkipstoneLargeReadAhead]], ..read_ahead },
        beyond_memory("beyond-memory", "A store larger than memory", false),
        beyond_memory("half-filters", "Larger than memory, with room for half the filters", true),
        ranges("ranges", "Short scans of digests", Shape::Digest),
        ranges("ranges-paths", "Short scans of IDs within paths", Shape::Path),
    ]
}

fn cases_from_production() -> Vec<Case> {
    let case = |name, title, setup, wanted| {
        let case = Case::new(name, title, Setup { entries: 5_000_000, ..setup });
        Case { rounds: 7, ..case.shelved(State::Flushed).only(|row| row == wanted) }
    };
    let graph =
        Setup { shape: Shape::Padded, value_bytes: 43, pareto_updates: true, ..Setup::PLAIN };
    let cache = Setup { shape: Shape::Namespaced, value_bytes: 8, ..Setup::PLAIN };
    vec![
        case("mixgraph", "Facebook's social graph", graph, Mixgraph),
        case("twitter-cache", "Twitter's cache cluster 27", cache, TwitterCache),
    ]
}
