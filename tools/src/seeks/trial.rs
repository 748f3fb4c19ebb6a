//! One trial of the seek-count benchmark: a real store with overlapping tables, and what lookups
//! cost in it. Every answer is checked, and the seeks are the store's own count.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use skipstone::{Db, Durability, FilterPolicy, Keyspace, KeyspaceOptions};

use super::Workload;
use crate::cleanup::Provisional;
use crate::escape::quoted;
use crate::report::{Columns, percent, ratio};
use crate::strings::Strings;

/// The keyspace that a trial fills.
pub const KEYSPACE: &str = "seeks";

/// The time is the median of this many passes over the keys.
const PASSES: usize = 3;

const KEYS_IN_BATCH: usize = 1000;

/// The shape of a trial's store.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// How many tables overlap in each partition.
    pub tables: usize,
    /// How many partitions there are.
    pub partitions: usize,
}

/// What a trial measured.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Measurement {
    filter: String,
    bits_per_key: f64,
    /// Of the tables whose key range held an absent key, the share that was sought.
    false_positive_rate: f64,
    seeks_per_miss: f64,
    seeks_per_hit: f64,
    ns_per_miss: f64,
    ns_per_hit: f64,
}

/// A temporary store that holds a workload's keys.
pub struct Trial<'a> {
    workload: &'a Workload,
    pub(super) keyspace: Keyspace,
    _db: Db,
    /// Last, so that the store is closed before its folder goes.
    folder: Provisional,
}

/// What one lookup cost, on average.
struct Cost {
    seeks: f64,
    false_positive_rate: f64,
    nanoseconds: f64,
}

impl<'a> Trial<'a> {
    /// Writes the keys in random order, with compaction paused and one flush for each table, so
    /// that every table of a partition spans nearly all its keys.
    pub fn load(workload: &'a Workload, shape: Shape, policy: FilterPolicy) -> Result<Self> {
        Self::load_in(
            Provisional::temporary()?,
            workload,
            shape,
            KeyspaceOptions::default().filter(policy),
        )
    }

    /// As [`Trial::load`], in an empty folder and with any options.
    pub(super) fn load_in(
        folder: Provisional,
        workload: &'a Workload,
        shape: Shape,
        options: KeyspaceOptions,
    ) -> Result<Self> {
        let keys: Vec<_> = workload.stored.iter().collect();
        ensure!(
            keys.len() >= shape.tables,
            "{} keys are too few for {} tables",
            workload.keys(),
            shape.tables
        );
        // Room for a table's keys with plenty to spare, so that no flush comes unasked.
        let memtable_bytes =
            (64 << 20) + 2 * (workload.stored.total_bytes() + 128 * keys.len()) / shape.tables;
        let db = Db::builder(folder.path())
            .durability(Durability::Buffered)
            .memtable_bytes(memtable_bytes)
            .memory_budget(8 * memtable_bytes)
            .open()?;
        db.pause_compaction();
        let keyspace = db.keyspace_with(KEYSPACE, options.partitions(shape.partitions))?;
        for table in 0..shape.tables {
            let share =
                &keys[table * keys.len() / shape.tables..(table + 1) * keys.len() / shape.tables];
            for chunk in share.chunks(KEYS_IN_BATCH) {
                let mut batch = db.batch();
                for key in chunk {
                    batch.insert(&keyspace, key, value_of(key));
                }
                batch.commit()?;
            }
            keyspace.flush()?;
        }
        Ok(Self { workload, keyspace, _db: db, folder })
    }

    /// The store's folder.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Closes the store, and hands over its folder.
    pub(super) fn close(self) -> Provisional {
        self.folder
    }

    /// Looks up the workload's absent and present keys. `filter` names the row.
    pub fn measure(&self, filter: &str) -> Result<Measurement> {
        let miss = self.look_up(&self.workload.misses, false)?;
        let hit = self.look_up(&self.workload.hits, true)?;
        let stats = self.keyspace.stats();
        Ok(Measurement {
            filter: filter.to_owned(),
            bits_per_key: ratio(8 * stats.filter_bytes, stats.entries),
            false_positive_rate: miss.false_positive_rate,
            seeks_per_miss: miss.seeks,
            seeks_per_hit: hit.seeks,
            ns_per_miss: miss.nanoseconds,
            ns_per_hit: hit.nanoseconds,
        })
    }

    fn look_up(&self, keys: &Strings, are_stored: bool) -> Result<Cost> {
        let before = self.keyspace.stats();
        let mut seconds = [0.0; PASSES];
        for pass in &mut seconds {
            let start = Instant::now();
            for key in keys.iter() {
                check_answer(key, self.keyspace.get(key)?.as_deref(), are_stored)?;
            }
            *pass = start.elapsed().as_secs_f64();
        }
        seconds.sort_by(f64::total_cmp);
        let after = self.keyspace.stats();
        let false_seeks = after.false_seeks - before.false_seeks;
        Ok(Cost {
            seeks: ratio(after.seeks - before.seeks, (PASSES * keys.len()) as u64),
            false_positive_rate: ratio(
                false_seeks,
                false_seeks + after.seeks_saved - before.seeks_saved,
            ),
            nanoseconds: 1e9 * seconds[PASSES / 2] / keys.len() as f64,
        })
    }
}

/// Fails unless `answer` is what a trial's store holds for `key`.
pub(super) fn check_answer(key: &[u8], answer: Option<&[u8]>, is_stored: bool) -> Result<()> {
    let is_right = answer.map_or(!is_stored, |value| is_stored && *value == value_of(key));
    ensure!(is_right, "the store gave a wrong answer for {}", quoted(key));
    Ok(())
}

/// 100 bytes that belong to this key alone.
fn value_of(key: &[u8]) -> [u8; 100] {
    let mut value = [b'.'; 100];
    value[..8].copy_from_slice(&skipstone_filter::hash(key).to_le_bytes());
    value
}

/// Measurements as a table, one a row.
pub fn tabulate(rows: &[Measurement]) -> Columns {
    let headings = [
        "filter",
        ">bits/key",
        ">false positives",
        ">seeks/miss",
        ">seeks/hit",
        ">ns/miss",
        ">ns/hit",
    ];
    let mut table = Columns::new(&headings);
    for row in rows {
        table.row(&[
            &row.filter,
            &format_args!("{:.2}", row.bits_per_key),
            &percent(row.false_positive_rate),
            &format_args!("{:.3}", row.seeks_per_miss),
            &format_args!("{:.3}", row.seeks_per_hit),
            &format_args!("{:.0}", row.ns_per_miss),
            &format_args!("{:.0}", row.ns_per_hit),
        ]);
    }
    table
}
