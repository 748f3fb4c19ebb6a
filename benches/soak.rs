//! Mixed load on 20 times the memory budget, to see that nothing grows without end.
//!
//! `cargo bench --bench soak -- [MINUTES [CALLS_A_SECOND]]` checks every answer against a model,
//! and prints memory, disk, log and latency for each tenth of the run. It fails if memory passes
//! 1.25 times the budget, or if a run of ten minutes or more does not level off. Memory is the
//! growth of the process's anonymous pages, which counts the heap, its waste, and the memtables'
//! own maps. That figure needs Linux.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use skipstone::{Db, Durability, Keyspace, KeyspaceOptions, Result};

const BUDGET_BYTES: u64 = 32 << 20;
const VALUE_BYTES: usize = 400;
/// An eighth of the keys are deleted at any time, and the rest hold 20 times the budget.
const KEYS: u64 = 20 * BUDGET_BYTES / (8 + VALUE_BYTES as u64) * 8 / 7 + 1;
const PERIODS: usize = 10;
const BUCKETS_A_DOUBLING: f64 = 16.0;

/// The most memory, disk and log seen since they were last taken.
static PEAKS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

fn anonymous_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    field.map_or(0, |kib| kib.trim().parse::<u64>().unwrap() << 10)
}

fn watch(store: &Path, baseline_bytes: u64) {
    loop {
        let mut now = [anonymous_bytes().saturating_sub(baseline_bytes), 0, 0];
        for file in store.read_dir().into_iter().flatten().flatten() {
            let bytes = file.metadata().map_or(0, |metadata| metadata.len());
            now[1] += bytes;
            now[2] += if file.path().extension() == Some("wal".as_ref()) { bytes } else { 0 };
        }
        for (peak, now) in PEAKS.iter().zip(now) {
            peak.fetch_max(now, Relaxed);
        }
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Latencies, in buckets that are 4% wide.
struct Latencies([u64; 1024]);

impl Latencies {
    fn add(&mut self, latency: Duration) {
        self.0[((latency.as_nanos() as f64).log2() * BUCKETS_A_DOUBLING) as usize] += 1;
    }

    fn p99_microseconds(&self) -> f64 {
        let mut left = self.0.iter().sum::<u64>() / 100;
        let bucket = self
            .0
            .iter()
            .rposition(|&count| left.checked_sub(count).map(|rest| left = rest).is_none());
        ((bucket.unwrap_or(0) + 1) as f64 / BUCKETS_A_DOUBLING).exp2() / 1000.0
    }
}

struct Client {
    db: Db,
    keyspace: Keyspace,
    rng: Rng,
    /// The byte that each key's value is made of, or 0 if it has none.
    model: Vec<u8>,
}

impl Client {
    fn check(&self, key: u64, found: Option<&[u8]>) {
        let byte = self.model[key as usize];
        assert!(found == (byte != 0).then_some(&[byte; VALUE_BYTES][..]), "key {key} is wrong");
    }

    fn write(&mut self, keys: impl Iterator<Item = u64>) -> Result<()> {
        let mut batch = self.db.batch();
        for key in keys {
            let byte = if self.rng.u8(..8) == 0 { 0 } else { self.rng.u8(1..) };
            self.model[key as usize] = byte;
            match byte {
                0 => batch.remove(&self.keyspace, key.to_be_bytes()),
                _ => batch.insert(&self.keyspace, key.to_be_bytes(), [byte; VALUE_BYTES]),
            }
        }
        batch.commit()
    }

    fn scan(&self, keys: std::ops::Range<u64>) -> Result<()> {
        let mut scan = self.keyspace.range(keys.start.to_be_bytes()..keys.end.to_be_bytes());
        for key in keys.filter(|&key| self.model[key as usize] != 0) {
            let (found, value) = scan.next_ref().expect("a key is missing")?;
            assert_eq!(found, key.to_be_bytes());
            self.check(key, Some(value));
        }
        assert!(scan.next().is_none(), "a deleted key is back");
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        let (key, mut rng) = (self.rng.u64(..KEYS), self.rng.fork());
        match rng.u16(..1000) {
            0..300 => self.write([key].into_iter()),
            300..310 => self.write((0..10).map(|_| rng.u64(..KEYS))),
            310..360 => self.scan(key..KEYS.min(key + 20)),
            _ => {
                self.keyspace.get(key.to_be_bytes()).map(|found| self.check(key, found.as_deref()))
            }
        }
    }

    /// One second of calls in a hundred bursts, under a snapshot, and then a sync.
    fn second(&mut self, calls: u32, latencies: &mut Latencies) -> Result<()> {
        let (started, snapshot) = (Instant::now(), self.db.snapshot());
        let number = self.rng.u64(..KEYS);
        let (key, before) = (number.to_be_bytes(), self.keyspace.get(number.to_be_bytes())?);
        self.write([number].into_iter())?;
        for burst in 1..=100 {
            for _ in 0..calls / 100 {
                let called = Instant::now();
                self.call()?;
                latencies.add(called.elapsed());
            }
            std::thread::sleep(
                (Duration::from_millis(10) * burst).saturating_sub(started.elapsed()),
            );
        }
        assert_eq!(snapshot.get(&self.keyspace, key)?, before);
        self.db.sync()
    }
}

/// Prints and returns the peaks since the last call in MiB, and the p99 latency.
fn report(name: &str, p99: f64) -> [f64; 4] {
    let [memory, disk, log] = PEAKS.each_ref().map(|peak| peak.swap(0, Relaxed) as f64 / 1048576.0);
    println!("{name:<12}{memory:>12.1}{disk:>12.0}{log:>12.1}{p99:>12.1}");
    [memory, disk, log, p99]
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<u32>().ok());
    let (minutes, rate) = (numbers.next().unwrap_or(1), numbers.next().unwrap_or(20_000));
    let (dir, model) = (tempfile::tempdir()?, vec![1; KEYS as usize]);
    let (path, baseline_bytes) = (dir.path().to_owned(), anonymous_bytes());
    std::thread::spawn(move || watch(&path, baseline_bytes));
    let builder = Db::builder(&dir).memory_budget(BUDGET_BYTES as usize);
    let db = builder.durability(Durability::Buffered).open()?;
    let keyspace = db.keyspace_with("soak", KeyspaceOptions::default().partitions(4))?;
    let mut client = Client { db, keyspace, rng: Rng::with_seed(1), model };

    println!("{:<12}{:>12}{:>12}{:>12}{:>12}", "", "memory MiB", "disk MiB", "log MiB", "p99 µs");
    for first in (0..KEYS).step_by(100) {
        // A prime step visits every key once, in no order.
        client.write((first..KEYS.min(first + 100)).map(|number| number * 2_654_435_761 % KEYS))?;
    }
    let (mut rows, started) = (vec![report("load", 0.0)], Instant::now());
    for period in 1..=PERIODS as u32 {
        let mut latencies = Latencies([0; 1024]);
        let end = Duration::from_secs(60) * minutes * period / PERIODS as u32;
        while started.elapsed() < end {
            client.second(rate, &mut latencies)?;
        }
        rows.push(report(&format!("to {} s", end.as_secs()), latencies.p99_microseconds()));
    }
    client.scan(0..KEYS)?;
    rows.push(report("full scan", 0.0));
    client.db.close()?;
    assert!(skipstone::inspect::verify(&dir)?.problems.is_empty());

    let peak = |rows: &[[f64; 4]], at: usize| rows.iter().map(|row| row[at]).fold(0.0, f64::max);
    let memory = peak(&rows, 0) / (BUDGET_BYTES >> 20) as f64;
    println!("memory peaked at {memory:.2} times the budget");
    assert!(memory <= 1.25);
    // The last three periods against the four before them.
    for (at, name, most) in [(1, "disk", 1.15), (2, "log", 1.5), (3, "p99 latency", 1.5)] {
        let growth = peak(&rows[8..=10], at) / peak(&rows[4..8], at);
        println!("{name} ended at {growth:.2} times its peak in the middle of the run");
        assert!(minutes < 10 || growth <= most);
    }
    Ok(())
}
