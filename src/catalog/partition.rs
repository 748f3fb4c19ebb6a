//! A partition: one LSM tree, which is a stack of sorted runs.
//!
//! Where two runs hold the same key, the newer run has the newer version. A partition knows nothing
//! of the routing that sends keys to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::upkeep::Upkeep;
use crate::counters::{PartitionCounts, PerThread};
use crate::run::{Run, StoredTable};
use crate::skip::candidates::SkipIndex;

pub(crate) struct Partition {
    /// The same tables as in `runs`, laid out for lookups.
    pub skip_index: SkipIndex,
    pub counts: Arc<PerThread<PartitionCounts>>,
    /// Oldest first.
    pub runs: Vec<Run>,
    pub upkeep: Arc<Mutex<Upkeep>>,
    pub added: Added,
    /// A number is never given twice, so a merge that names runs by theirs cannot take in a new one.
    next_run: u64,
}

/// All that flushes and loads have added to a partition since the store was opened.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Added {
    pub entries: u64,
    pub bytes: u64,
}

impl Partition {
    pub fn new(runs: Vec<Run>) -> Self {
        Self {
            skip_index: SkipIndex::new(&runs),
            counts: Arc::default(),
            next_run: runs.last().map_or(0, |run| run.number + 1),
            runs,
            added: Added::default(),
            upkeep: Arc::default(),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.runs.iter().flat_map(|run| run.tables.iter())
    }

    /// The same partition with other runs.
    pub fn with_runs(&self, runs: Vec<Run>) -> Self {
        Self {
            skip_index: SkipIndex::new(&runs),
            counts: self.counts.clone(),
            next_run: runs.last().map_or(0, |run| run.number + 1).max(self.next_run),
            runs,
            added: self.added,
            upkeep: self.upkeep.clone(),
        }
    }

    pub fn with_newest_run(&self, tables: Vec<StoredTable>) -> Self {
        let newest = Run::new(self.next_run, tables);
        let added = Added {
            entries: self.added.entries + newest.entries(),
            bytes: self.added.bytes + newest.file_bytes(),
        };
        Self { added, ..self.with_runs(self.runs.iter().cloned().chain([newest]).collect()) }
    }

    /// The partition after a compaction: without the tables whose numbers are in `inputs`, and with
    /// each of `outputs` in the run with its number.
    pub fn replacing(&self, inputs: &BTreeSet<u64>, outputs: &[(u64, Vec<StoredTable>)]) -> Self {
        let mut runs = self.runs.clone();
        // An earlier slice of the same merge may have left nothing of the run.
        for (number, _) in outputs {
            if let Err(at) = runs.binary_search_by_key(number, |run| run.number) {
                runs.insert(at, Run::new(*number, Vec::new()));
            }
        }
        let mut replaced = 0;
        let runs = runs.into_iter().filter_map(|run| {
            let kept = run.tables.iter().filter(|table| !inputs.contains(&table.number()));
            let mut tables: Vec<_> = kept.cloned().collect();
            replaced += run.tables.len() - tables.len();
            // A run that is wholly rewritten has new filters, and starts counting afresh.
            let counts = if tables.is_empty() { Arc::default() } else { run.counts.clone() };
            if let Some((_, added)) = outputs.iter().find(|each| each.0 == run.number) {
                tables.extend_from_slice(added);
                assert!(Run::sort(&mut tables), "a run's tables never overlap");
            }
            (!tables.is_empty()).then(|| Run { number: run.number, tables: tables.into(), counts })
        });
        let runs = runs.collect();
        assert_eq!(replaced, inputs.len(), "no table is the input of two compactions");
        self.with_runs(runs)
    }
}
