//! Explaining a lookup: the same code as any `get`, with an observer that writes down each step.
//! A scan is explained by the code that chooses its tables.

use std::collections::HashMap;

use skipstone_filter::hash;

use super::get::Observer;
use super::query::Query;
use super::{Lookup, Reader};
use crate::error::Result;
use crate::explanation::{
    Explanation, FilterAnswer, Outcome, RangeExplanation, RunVerdict, TableVerdict, Verdict,
};
use crate::run::{Run, StoredTable};
use crate::skip::candidates::Candidate;

/// What a lookup did.
#[derive(Default)]
struct Steps {
    ended_in_memtable: bool,
    /// By table number. A table that had the key holds `Found(Absent)`, until the answer is known.
    verdicts: HashMap<u64, Verdict>,
    last_table: Option<u64>,
}

impl Observer for &mut Steps {
    fn found_in_memtable(&mut self) {
        self.ended_in_memtable = true;
    }

    fn skipped(&mut self, candidate: &Candidate) {
        self.verdicts.insert(candidate.stored.number(), Verdict::Skipped);
    }

    fn sought(&mut self, candidate: &Candidate, has_key: bool) {
        let verdict = if has_key { Verdict::Found(Outcome::Absent) } else { Verdict::FalseSeek };
        self.verdicts.insert(candidate.stored.number(), verdict);
        self.last_table = Some(candidate.stored.number());
    }
}

impl Reader<'_> {
    pub fn explain(&self, key: &[u8]) -> Result<Explanation> {
        let (layout, mut steps) = (&self.view.layout, Steps::default());
        let partition_number = layout.partition_number(key)?;
        let partition = &layout.partitions[partition_number];
        let answer =
            self.lookup(partition, &Default::default(), key, &mut steps, |hit| hit.value.len())?;
        let outcome = match answer {
            Lookup::Found(len) => Outcome::Value(len),
            Lookup::Deleted => Outcome::Deleted,
            Lookup::RangeDeleted => Outcome::RangeDeleted,
            Lookup::Expired => Outcome::Expired,
            Lookup::NotFound => Outcome::Absent,
        };

        let (mut tables, mut is_answered) = (Vec::new(), steps.ended_in_memtable);
        for (level, run) in partition.runs.iter().rev().enumerate() {
            let stored = nearest_table(run, key);
            let gave_answer = answer.is_final() && steps.last_table == Some(stored.number());
            let (verdict, filters) = match steps.verdicts.get(&stored.number()) {
                None => {
                    (if is_answered { Verdict::NotAsked } else { Verdict::OutOfRange }, Vec::new())
                }
                Some(&verdict) => (
                    if gave_answer { Verdict::Found(outcome) } else { verdict },
                    filter_answers(stored, key)?,
                ),
            };
            is_answered |= gave_answer;
            tables.push(TableVerdict { level, file: file_name(stored), filters, verdict });
        }
        Ok(Explanation {
            key: key.escape_ascii().to_string(),
            slot: layout.routing.slot_of(key),
            partition: partition_number,
            memtable: steps.ended_in_memtable.then_some(outcome),
            seeks: steps.verdicts.values().filter(|&&verdict| verdict != Verdict::Skipped).count()
                as u64,
            tables,
            outcome,
        })
    }
}

impl Query {
    pub fn explain(&self) -> Result<RangeExplanation> {
        let mut runs = Vec::<RunVerdict>::new();
        self.choose_runs(|choice| {
            let (partition, verdict) = (choice.partition_number, choice.verdict);
            let newer = runs.last().filter(|newer| newer.partition == partition);
            let level = newer.map_or(0, |newer| newer.level + 1);
            let files = choice.run.tables[choice.tables.clone()].iter().map(file_name).collect();
            runs.push(RunVerdict { partition, level, files, verdict });
        })?;
        let escaped = |key: &[u8]| key.escape_ascii().to_string();
        Ok(RangeExplanation {
            low: escaped(&self.range.low),
            high: self.range.high.as_deref().map(escaped),
            seeks: runs.iter().filter(|run| run.verdict.is_seek()).count() as u64,
            runs,
        })
    }
}

fn file_name(stored: &StoredTable) -> String {
    stored.table.path().file_name().unwrap_or_default().to_string_lossy().into()
}

/// The table of `run` that holds `key` in its range, or else one beside it.
fn nearest_table<'a>(run: &'a Run, key: &[u8]) -> &'a StoredTable {
    &run.tables[run.tables.partition_point(|table| table.max_key() < key).min(run.tables.len() - 1)]
}

/// What each of the table's filters says, up to the first that says no.
fn filter_answers(stored: &StoredTable, key: &[u8]) -> Result<Vec<FilterAnswer>> {
    let mut answers = Vec::<FilterAnswer>::new();
    for filter in stored.table.key_filters() {
        if answers.last().is_none_or(|answer| answer.maybe) {
            answers.push(FilterAnswer {
                kind: filter.kind().to_string(),
                maybe: stored.table.ask(filter, hash(key))?,
            });
        }
    }
    Ok(answers)
}
