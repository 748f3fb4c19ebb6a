//! A merge that is large enough to be done in slices, each with an edit of its own.

use skipstone::fs::MemoryFs;
use skipstone::{Db, KeyspaceOptions, Result};

use super::{Event, Simulation};

const WIDE: &str = "wide";

impl Simulation {
    /// Loads several tables, and lays one across them all, which must be cut before it is merged.
    pub(super) fn merge_in_slices(&mut self) {
        let (mut next, stamp) = (self.latest(), self.workload_rng.u32(..));
        next.partitions.insert(WIDE.into(), 1);
        let options = KeyspaceOptions::default().range_filter(8.0);
        if !self.step(next, false, |db| db.keyspace_with(WIDE, options).map(drop)) {
            return;
        }

        let key = |number: usize| format!("{number:02}");
        let pairs: Vec<_> = (0..24).map(|n| (key(n), format!("{stamp}.{n:x<1300}"))).collect();
        let mut next = self.latest();
        pairs.iter().for_each(|(key, value)| next.insert(WIDE, key, value));
        if self.step(next, true, |db| db.existing_keyspace(WIDE)?.ingest(pairs)) {
            self.merge_inputs = self.unsabotaged(|_| tables_of(self.db.as_ref().unwrap())).unwrap();
        }

        let (mut next, written, removed) = (self.latest(), [0, 9, 23].map(key), [3, 16].map(key));
        written.iter().for_each(|key| next.insert(WIDE, key, "new"));
        next.take(WIDE, |key| removed.iter().any(|it| it == key) || ("11".."14").contains(&key));
        self.step(next, true, |db| {
            let (mut batch, keyspace) = (db.batch(), db.existing_keyspace(WIDE)?);
            written.iter().for_each(|key| batch.insert(&keyspace, key, "new"));
            removed.iter().for_each(|key| batch.remove(&keyspace, key));
            batch.remove_range(&keyspace, "11".."14");
            batch.commit()
        });
        self.keep(|db| db.existing_keyspace(WIDE)?.compact());
        self.merge_inputs.clear();
        self.drop_keyspace(WIDE);
    }

    /// Counts a crash after which some of the merge's inputs are replaced, and some are not.
    pub(super) fn note_if_half_merged(&mut self, disk: &MemoryFs) {
        if self.merge_inputs.is_empty() {
            return;
        }
        let listed = tables_of(&self.calendar.builder(disk).open_read_only().unwrap()).unwrap();
        let left = self.merge_inputs.iter().filter(|input| listed.contains(input)).count();
        let is_half_merged = (1..self.merge_inputs.len()).contains(&left);
        self.tally.add(Event::CrashBetweenSlices, is_half_merged.into());
    }
}

fn tables_of(db: &Db) -> Result<Vec<String>> {
    let runs = db.existing_keyspace(WIDE)?.explain_range(..)?.runs;
    Ok(runs.into_iter().flat_map(|run| run.files).collect())
}
