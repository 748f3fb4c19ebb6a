//! Estimating how many live keys a keyspace has, by the sampling that finds [garbage](super::garbage).
//!
//! A sampled entry counts if it is a live value and nothing newer has its key. The estimate is kept
//! until a hundredth of it may have changed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use skipstone_filter::hash;
use skipstone_sstable::{Direction, Measure, Version};

use super::garbage::{is_in_runs, time_to_expire};
use crate::catalog::view::View;
use crate::error::Result;
use crate::keys::ScanRange;
use crate::memtable::Memtable;
use crate::read::scan::{Query, Scan};
use crate::read::{Reader, Time};
use crate::run::{Run, StoredTable, version_at};

/// Sampling goes on until the standard error is this share of the estimate.
const STANDARD_ERROR: f64 = 0.0125;
const FIRST_SAMPLES: u64 = 512;
/// About how many entries a scan passes in the time of one sample.
const ENTRIES_PER_SAMPLE: u64 = 8;

/// Each keyspace's last estimate, by ID.
#[derive(Default)]
pub(crate) struct LiveKeys(Mutex<HashMap<u32, Kept>>);

struct Kept {
    keys: u64,
    /// A flush, a load and a range tombstone each replace the view.
    view: Weak<View>,
    until_seq: u64,
    until_ms: u64,
}

impl LiveKeys {
    /// About how many keys `reader` sees in the keyspace with this ID.
    pub fn estimate(&self, id: u32, reader: Reader) -> Result<u64> {
        let now_ms = reader.time.now_ms();
        if let Some(kept) = self.0.lock().get(&id)
            && kept.view.as_ptr() == Arc::as_ptr(reader.view)
            && reader.seq <= kept.until_seq
            && now_ms < kept.until_ms
        {
            return Ok(kept.keys);
        }
        let tally = sample_enough(Reader { time: Time::Fixed(now_ms), ..reader })?;
        let (keys, view) = (tally.keys.round() as u64, Arc::downgrade(reader.view));
        let until_ms = time_to_expire(tally.expiring, tally.keys / 100.0).unwrap_or(u64::MAX);
        self.0.lock().insert(id, Kept { keys, view, until_seq: reader.seq + keys / 100, until_ms });
        Ok(keys)
    }

    pub fn forget(&self, id: u32) {
        self.0.lock().remove(&id);
    }
}

#[derive(Default)]
struct Tally {
    keys: f64,
    /// When some of them expire, and how many.
    expiring: Vec<(u64, f64)>,
}

impl Tally {
    fn add(&mut self, version: Version, keys: f64) {
        self.keys += keys;
        self.expiring.extend(version.kind.expires_ms().map(|time| (time, keys)));
    }
}

/// The fewer entries are live, the more samples it takes, until it is quicker to count them all.
fn sample_enough(reader: Reader) -> Result<Tally> {
    let View { memtables, layout, .. } = &**reader.view;
    let (entries, mut samples) = (reader.view.entries(), FIRST_SAMPLES);
    while ENTRIES_PER_SAMPLE * samples < entries {
        let (stride, mut tally) = (entries / samples, Tally::default());
        for (at, memtable) in memtables.iter().enumerate() {
            sample_memtable(reader, memtable, &memtables[..at], stride, &mut tally);
        }
        let mut passed = stride / 2;
        for partition in &layout.partitions {
            for (at, run) in partition.runs.iter().enumerate() {
                for stored in run.tables.iter() {
                    let count = (passed % stride + stored.entries()) / stride;
                    passed += stored.entries();
                    sample_table(
                        reader,
                        stored,
                        &partition.runs[at + 1..],
                        (count, stride),
                        &mut tally,
                    )?;
                }
            }
        }
        let dead_for_each_live = (entries as f64 - tally.keys) / tally.keys.max(stride as f64);
        let needed = (dead_for_each_live / STANDARD_ERROR.powi(2)) as u64;
        if samples >= needed {
            return Ok(tally);
        }
        samples = needed.max(2 * samples);
    }
    let query = Query::new(reader, ScanRange::default());
    let (mut scan, mut tally) = (Scan::new(&query, Direction::Forward)?, Tally::default());
    while scan.advance(&query)? {
        tally.add(scan.current(&query).expect("it has just advanced").1, 1.0);
    }
    Ok(tally)
}

/// Whether `version` is a live value, and none of `newer` has its key.
fn is_live(reader: Reader, newer: &[Memtable], key: &[u8], version: Version) -> bool {
    reader.resolve(key, Some(version), |_| ()).found().is_some()
        && newer.iter().all(|memtable| memtable.get(key, hash(key), reader.seq).is_none())
}

fn sample_memtable(
    reader: Reader,
    memtable: &Memtable,
    newer: &[Memtable],
    stride: u64,
    tally: &mut Tally,
) {
    let keys = memtable.keys();
    let count = keys.div_ceil(stride as usize);
    for record in memtable.sample(count) {
        if let Some(version) = record.version_at(reader.seq)
            && is_live(reader, newer, record.key(), version)
        {
            tally.add(version, keys as f64 / count as f64);
        }
    }
}

fn sample_table(
    reader: Reader,
    stored: &StoredTable,
    newer: &[Run],
    (count, stride): (u64, u64),
    tally: &mut Tally,
) -> Result<()> {
    let (mut total, mut own) = (f64::MIN_POSITIVE, Tally::default());
    stored.table.sample(count, Measure::Entries, |entry, weight| {
        total += weight;
        if let Some(version) = version_at(entry, stored.base_seq, reader.seq)
            && is_live(reader, &reader.view.memtables, entry.key(), version)
            && !is_in_runs(newer, entry.key(), reader.seq)?
        {
            own.add(version, weight);
        }
        Ok(())
    })?;
    let scale = (count * stride) as f64 / total;
    tally.keys += own.keys * scale;
    tally.expiring.extend(own.expiring.into_iter().map(|(time, weight)| (time, weight * scale)));
    Ok(())
}
