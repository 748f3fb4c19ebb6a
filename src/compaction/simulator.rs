//! Runs the picker over terabytes. A table here is only a range of evenly spread keys and a size.

use std::collections::{BTreeMap, VecDeque};

use super::picker::{self, BUSY_GARBAGE, IDLE_GARBAGE, MAX_RUNS};
use super::slices::{self, Action, Limits, Slice, TINY_PARTS};
use super::summary::{Garbage, RunSummary, TableSummary};
use crate::catalog::upkeep::Upkeep;

const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;
/// The largest that the format allows.
const TABLE_BYTES: u64 = 64 * GIB;
const LIMITS: Limits = Limits {
    table_bytes: TABLE_BYTES,
    table_keys: u64::MAX,
    max_slice_bytes: Limits::SLICE_TABLES * TABLE_BYTES,
};
const KEYS: u64 = 1 << 60;

#[derive(Clone)]
struct Table {
    number: u64,
    min_key: [u8; 8],
    max_key: [u8; 8],
    bytes: u64,
}

impl Table {
    fn keys(&self) -> (u64, u64) {
        (u64::from_be_bytes(self.min_key), u64::from_be_bytes(self.max_key))
    }

    /// Its bytes for each key.
    fn density(&self) -> f64 {
        self.bytes as f64 / (self.keys().1 - self.keys().0 + 1) as f64
    }
}

#[derive(Default)]
struct Simulator {
    runs: BTreeMap<u64, Vec<Table>>,
    upkeep: Upkeep,
    running: VecDeque<Slice>,
    threads: usize,
    /// If flushes overwrite keys at random, the size of them all.
    live_bytes: Option<u64>,
    is_idle: bool,
    next_number: u64,
    flushed_bytes: u64,
    rewritten_bytes: u64,
    largest_slice_bytes: u64,
    most_running: usize,
}

impl Simulator {
    fn new(threads: usize) -> Self {
        Self { threads, ..Default::default() }
    }

    /// A table with keys in `low..high`. Its first and last lie a little inside, as real ones do.
    fn table(&mut self, low: u64, high: u64, bytes: u64) -> Table {
        self.next_number += 1;
        let gap = (self.next_number % 1000).min((high - low) / 4);
        Table {
            number: self.next_number,
            min_key: (low + gap).to_be_bytes(),
            max_key: (high - 1 - gap).to_be_bytes(),
            bytes,
        }
    }

    fn flush(&mut self, keys: std::ops::Range<u64>, bytes: u64) {
        let (count, number) = (bytes.div_ceil(TABLE_BYTES), self.next_number);
        let bound = |at: u64| keys.start + (keys.end - keys.start) / count * at;
        let tables =
            (0..count).map(|at| self.table(bound(at), bound(at + 1), bytes / count)).collect();
        self.runs.insert(number, tables);
        self.flushed_bytes += bytes;
    }

    fn bytes(&self) -> u64 {
        self.runs.values().flatten().map(|table| table.bytes).sum()
    }

    /// The share of all keys that a table has within its range. It is zero if none is written twice.
    fn coverage(live_bytes: Option<u64>, table: &Table) -> f64 {
        live_bytes.map_or(0.0, |live| (table.density() * KEYS as f64 / live as f64).min(1.0))
    }

    fn summarise<'a>(
        runs: &BTreeMap<u64, Vec<Table>>,
        live_bytes: Option<u64>,
        run: u64,
        table: &'a Table,
    ) -> TableSummary<'a> {
        let Table { number, min_key, max_key, bytes } = table;
        let middle = table.keys().0.midpoint(table.keys().1).to_be_bytes();
        let newer = runs.range(run + 1..).filter(|_| live_bytes.is_some());
        let above = newer.filter_map(|(_, tables)| {
            tables
                .get(tables.partition_point(|each| each.max_key < middle))
                .filter(|each| each.min_key <= middle)
        });
        let live: f64 = above.map(|each| 1.0 - Self::coverage(live_bytes, each)).product();
        let garbage =
            Garbage { shadowed: ((1.0 - live) * *bytes as f64) as u64, ..Default::default() };
        TableSummary {
            number: *number,
            run,
            min_key,
            max_key,
            bytes: *bytes,
            entries: 1,
            is_covered: false,
            garbage,
        }
    }

    fn pick(&mut self) -> Option<Slice> {
        let runs: Vec<_> = (self.runs.iter())
            .map(|(&number, tables)| RunSummary {
                number,
                tables: tables
                    .iter()
                    .map(|table| Self::summarise(&self.runs, self.live_bytes, number, table))
                    .collect(),
                ..Default::default()
            })
            .collect();
        slices::retire(&runs, &mut self.upkeep);
        picker::pick(&runs, &mut self.upkeep, &LIMITS, self.is_idle)
    }

    /// Keeps all threads busy, and ends the oldest slice. Returns whether there was one.
    fn step(&mut self) -> bool {
        while self.running.len() < self.threads
            && let Some(slice) = self.pick()
        {
            self.running.push_back(slice);
        }
        self.most_running = self.most_running.max(self.running.len());
        let Some(slice) = self.running.pop_front() else { return false };
        self.upkeep.running.retain(|region| *region != slice.region);
        let mut inputs = Vec::new();
        for (&run, tables) in &mut self.runs {
            inputs.extend(
                tables
                    .extract_if(.., |table| slice.inputs.contains(&table.number))
                    .map(|table| (run, table)),
            );
        }
        assert_eq!(inputs.len(), slice.inputs.len());
        let (target, tables) = (
            *slice.region.runs.start(),
            inputs.iter().map(|each| each.1.clone()).collect::<Vec<_>>(),
        );
        if slice.action != Action::Cut {
            self.assert_none_is_passed(target, &inputs);
        }
        if slice.action != Action::Move {
            self.largest_slice_bytes =
                self.largest_slice_bytes.max(tables.iter().map(|each| each.bytes).sum());
        }
        match slice.action {
            Action::Merge => self.rewrite(&tables, target, &slice.fences, TABLE_BYTES / TINY_PARTS),
            Action::Cut => inputs
                .into_iter()
                .for_each(|(run, table)| self.rewrite(&[table], run, &slice.fences, 0)),
            Action::Move => self.add(target, tables),
            Action::Drop => unreachable!("no table is covered"),
        }
        self.runs.retain(|_, tables| !tables.is_empty());
        true
    }

    /// A key that went down past an older version of itself would come back as that.
    fn assert_none_is_passed(&self, target: u64, inputs: &[(u64, Table)]) {
        for (run, input) in inputs {
            let mut passed = self.runs.range(target..*run).flat_map(|each| each.1);
            assert!(
                passed.all(|table| table.max_key < input.min_key || input.max_key < table.min_key)
            );
        }
    }

    fn rewrite(&mut self, inputs: &[Table], run: u64, fences: &[Vec<u8>], least_bytes: u64) {
        let low = inputs.iter().map(|table| table.keys().0).min().unwrap();
        let high = inputs.iter().map(|table| table.keys().1).max().unwrap() + 1;
        let width = (high - low) as f64;
        let mut density = inputs.iter().map(|table| table.bytes).sum::<u64>() as f64 / width;
        if let Some(live) = self.live_bytes.filter(|_| inputs.len() > 1) {
            let missed = |table: &Table| {
                (1.0 - Self::coverage(Some(live), table) * 0.999_999)
                    .powf((table.keys().1 - table.keys().0) as f64 / width)
            };
            density = density.min(
                (1.0 - inputs.iter().map(missed).product::<f64>()) * live as f64 / KEYS as f64,
            );
        }
        let fences = fences.iter().map(|fence| u64::from_be_bytes(fence[..].try_into().unwrap()));
        let (mut start, mut outputs) = (low, Vec::new());
        for fence in fences.filter(|&fence| low < fence && fence < high).chain([high]) {
            let is_enough = (fence - start) as f64 * density >= least_bytes as f64 || fence == high;
            while is_enough && start < fence {
                let end = fence.min(start.saturating_add((TABLE_BYTES as f64 / density) as u64));
                outputs.push(self.table(
                    start,
                    end,
                    (((end - start) as f64 * density) as u64).max(1),
                ));
                start = end;
            }
        }
        self.rewritten_bytes += outputs.iter().map(|table| table.bytes).sum::<u64>();
        self.add(run, outputs);
    }

    fn add(&mut self, run: u64, added: Vec<Table>) {
        let tables = self.runs.entry(run).or_default();
        tables.extend(added);
        tables.sort_by_key(|table| table.min_key);
        assert!(tables.is_sorted_by(|a, b| a.max_key < b.min_key));
    }

    fn settle(&mut self) {
        assert!((0..1_000_000).any(|_| !self.step()), "compaction comes to an end");
        assert!(self.runs.len() <= MAX_RUNS && self.upkeep.merges.is_empty());
    }

    /// Checks the bounds on slices and tables, and returns how often each byte was rewritten.
    fn finish(mut self, name: &str) -> f64 {
        self.settle();
        let rewrites = self.rewritten_bytes as f64 / self.flushed_bytes as f64;
        let (tables, slice) = (
            self.runs.values().flatten().count() as u64,
            self.largest_slice_bytes as f64 / TABLE_BYTES as f64,
        );
        println!(
            "{name}: {rewrites:.2} rewrites, slices of {slice:.1} tables, {tables} tables for {} full ones",
            self.bytes() / TABLE_BYTES
        );
        assert!(self.largest_slice_bytes <= 2 * LIMITS.max_slice_bytes);
        assert!(tables <= TINY_PARTS * (self.bytes() / TABLE_BYTES + MAX_RUNS as u64));
        rewrites
    }
}

/// How often the binomial schedule merges a byte at most, in so many flushes.
fn binomial_merges(flushes: u64) -> f64 {
    let capacity = |m: u64| (1..=MAX_RUNS as u64).fold(1, |product, i| product * (m + 1 + i) / i);
    (0..).find(|&m| capacity(m) > flushes).unwrap() as f64
}

fn load(total_bytes: u64, flush_bytes: u64) {
    let (mut store, flushes) = (Simulator::new(1), total_bytes / flush_bytes);
    for _ in 0..flushes {
        store.flush(0..KEYS, flush_bytes);
        store.settle();
    }
    assert!(store.finish(&format!("{flushes} flushes")) <= binomial_merges(flushes) + 0.5);
}

#[test]
fn a_load_keeps_to_the_binomial_schedule() {
    load(128 * 12 * GIB, 12 * GIB);
    load(32 * TIB, 16 * GIB);
}

#[test]
#[ignore = "takes minutes"]
fn so_does_a_load_of_256_tebibytes() {
    load(256 * TIB, 16 * GIB);
}

#[test]
fn threads_share_a_merge_while_flushes_go_on() {
    let (mut store, mut rng, mut most_runs) = (Simulator::new(4), fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        store.flush(0..KEYS, rng.u64(8..24) * GIB);
        (0..3).for_each(|_| _ = store.step());
        most_runs = most_runs.max(store.runs.len());
    }
    assert!(store.most_running == 4 && most_runs <= 4 * MAX_RUNS, "{most_runs} runs");
    assert!(store.finish("four threads") <= binomial_merges(2000) + 1.0);
}

#[test]
fn pauses_leave_fewer_runs_for_few_more_writes() {
    let [(busy_runs, busy_writes), (idle_runs, idle_writes)] = [false, true].map(|pauses| {
        let (mut store, mut runs) = (Simulator::new(1), 0);
        for flush in 1..=1000 {
            store.flush(0..KEYS, GIB);
            store.is_idle = pauses && flush % 5 == 0;
            store.settle();
            runs += if flush % 5 == 0 { store.runs.len() } else { 0 };
        }
        (runs as f64 / 200.0, store.finish("pauses"))
    });
    println!("{busy_runs:.1} runs without pauses, and {idle_runs:.1} with");
    assert!(idle_runs < busy_runs - 0.5 && idle_writes < 1.25 * busy_writes);
}

#[test]
fn keys_in_order_are_never_rewritten() {
    let mut store = Simulator::new(2);
    for at in 0..1000 {
        store.flush(at << 40..(at + 1) << 40, 32 * GIB);
        store.settle();
    }
    assert_eq!((store.runs.len(), store.finish("in order")), (1, 0.0));
}

#[test]
fn loads_of_any_size_and_range_and_closes_at_any_point_keep_the_bounds() {
    let (mut store, mut rng) = (Simulator::new(3), fastrand::Rng::with_seed(2));
    for _ in 0..600 {
        let low = rng.u64(..KEYS / 2) * u64::from(rng.bool());
        store.flush(low..rng.u64(low + KEYS / 100..KEYS), 1 << rng.u32(24..40));
        (0..rng.u32(..30)).for_each(|_| _ = store.step());
        if rng.u8(..4) == 0 {
            (store.upkeep, store.running) = Default::default();
        }
    }
    assert!(store.finish("mixed") <= 12.0);
}

#[test]
fn overwrites_keep_the_garbage_within_its_share() {
    const LIVE_BYTES: u64 = 8 * TIB;
    let mut store = Simulator { live_bytes: Some(LIVE_BYTES), ..Simulator::new(2) };
    store.flush(0..KEYS, LIVE_BYTES);
    for _ in 0..3 * LIVE_BYTES / (32 * GIB) {
        store.flush(0..KEYS, 32 * GIB);
        store.settle();
        assert!(store.bytes() as f64 <= (1.02 + BUSY_GARBAGE) * LIVE_BYTES as f64);
    }
    store.is_idle = true;
    store.settle();
    assert!(store.bytes() as f64 <= (1.02 + IDLE_GARBAGE) * LIVE_BYTES as f64);
    assert!(store.finish("overwrites") <= binomial_merges(200) + 1.0 / BUSY_GARBAGE);
}

#[test]
fn scans_pay_for_the_merge_of_as_many_runs_as_they_have_lost_time_to() {
    let first_merged = |scan_cost_ns| {
        let run = |(number, bytes)| {
            let table = TableSummary {
                number,
                run: number,
                min_key: b"a",
                max_key: b"z",
                bytes,
                ..Default::default()
            };
            RunSummary { number, tables: vec![table], scan_cost_ns, is_damaged: false }
        };
        let runs = [(0, 10 * GIB), (1, GIB), (2, GIB)].map(run);
        picker::pick(&runs, &mut Upkeep::default(), &LIMITS, false)
            .map(|slice| *slice.region.runs.start())
    };
    assert_eq!([GIB, 5 * GIB, 13 * GIB].map(first_merged), [None, Some(1), Some(0)]);
}
