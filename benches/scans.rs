//! The scans that could fall off a cliff: queues, old snapshots, a full memtable and a follower.
//!
//! `cargo bench --bench scans`, with an optional word to run only the lines whose names have it.

use std::hint::black_box;
use std::time::Instant;

use skipstone::{Db, Durability, Keyspace, Result};

const JOBS: u64 = 1_000_000;
/// How many jobs wait in a queue while it is being served.
const WAITING: u64 = 1000;
const VALUE: [u8; 100] = [7; 100];

type Store = (Db, Keyspace, tempfile::TempDir);

fn open() -> Result<Store> {
    let dir = tempfile::tempdir().expect("a temporary folder");
    let db = Db::builder(&dir).durability(Durability::Buffered).open()?;
    let keyspace = db.keyspace("k")?;
    Ok((db, keyspace, dir))
}

fn micros<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    black_box(work()?);
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

fn key(high: u64, low: u64) -> [u8; 16] {
    (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
}

fn scattered(number: u64) -> u64 {
    skipstone_filter::hash(&number.to_le_bytes())
}

/// A job is one insert, one scan for the first key, and one remove.
fn queue(
    name: &str,
    job: impl Fn(u64) -> [u8; 16],
    first: impl Fn(&Keyspace, u64) -> skipstone::Iter,
) -> Result<()> {
    let (_db, queue, _dir) = &open()?;
    (0..WAITING).try_for_each(|n| queue.insert(job(n), VALUE))?;
    let serve = |n| {
        queue.insert(job(n + WAITING), VALUE)?;
        first(queue, n).next().transpose()?.map_or(Ok(()), |(key, _)| queue.remove(key))
    };
    let thousand = |at: u64| micros(|| (1000 * at..1000 * (at + 1)).try_for_each(serve));
    let times = (0..JOBS / 1000 + 10).map(thousand).collect::<Result<Vec<_>>>()?;
    let per_job = |times: &[f64]| times.iter().sum::<f64>() / times.len() as f64 / 1000.0;
    let (first, last) = (per_job(&times[..1]), per_job(&times[times.len() - 10..]));
    println!(
        "{name}: {first:.2} µs a job in the first thousand, {last:.2} after a million ({:.2} times), {:.2} over all",
        last / first,
        per_job(&times)
    );
    Ok(())
}

fn first_scan(name: &str) -> Result<()> {
    let (_db, keyspace, _dir) = &open()?;
    (0..700_000).try_for_each(|n| keyspace.insert(key(scattered(n), n), [0; 8]))?;
    let scan = |n| micros(|| keyspace.range(key(scattered(n), 0)..).nth(9).transpose());
    let times = (0..100).map(scan).collect::<Result<Vec<_>>>()?;
    let (first, slowest) = (times[0], times.iter().copied().fold(0.0, f64::max));
    println!(
        "{name}: {first:.0} µs, the slowest of 100 {slowest:.0}, and the last {:.1}",
        times[99]
    );
    Ok(())
}

fn snapshot_beneath_clear(name: &str) -> Result<()> {
    let (db, keyspace, _dir) = &open()?;
    keyspace.ingest((0..200_000).map(|n| (key(n / 10, n), VALUE)))?;
    (0..10_000u64).try_for_each(|n| keyspace.remove_prefix((2 * n).to_be_bytes()))?;
    let snapshot = db.snapshot();
    let before = micros(|| snapshot.iter(keyspace).try_count())?;
    keyspace.clear()?;
    let after = micros(|| snapshot.iter(keyspace).try_count())?;
    println!("{name}: {:.1} ms before the clear, {:.1} after", before / 1e3, after / 1e3);
    Ok(())
}

fn hot_key(name: &str) -> Result<()> {
    let (db, keyspace, _dir) = &open()?;
    let write = |_| keyspace.insert("hot", VALUE).map(|()| db.snapshot());
    let snapshots = (0..2000).map(write).collect::<Result<Vec<_>>>()?;
    keyspace.flush()?;
    let newest = micros(|| (0..2000).try_for_each(|_| keyspace.get("hot").map(drop)))?;
    let each = micros(|| snapshots.iter().try_for_each(|it| it.get(keyspace, "hot").map(drop)))?;
    println!("{name}: {:.2} µs a get, {:.2} in a snapshot", newest / 2000.0, each / 2000.0);
    Ok(())
}

fn catch_up(name: &str) -> Result<()> {
    let (_db, keyspace, dir) = &open()?;
    (0..500_000).try_for_each(|n| keyspace.insert(key(scattered(n), n), [0; 8]))?;
    let reader = Db::builder(dir).open_read_only()?;
    let idle = micros(|| (0..100).try_for_each(|_| reader.catch_up()))? / 100.0;
    (0..1000).try_for_each(|n| keyspace.insert(key(0, n), [0; 8]))?;
    println!(
        "{name}: {idle:.0} µs with nothing new, {:.0} with 1,000 writes",
        micros(|| reader.catch_up())?
    );
    Ok(())
}

fn seeks(name: &str) -> Result<()> {
    let (db, keyspace, _dir) = &open()?;
    db.pause_compaction();
    for run in 0..5 {
        keyspace.ingest(
            (0..1_000_000).filter(|&n| scattered(n) % 5 == run).map(|n| (key(n, 0), VALUE)),
        )?;
    }
    keyspace.iter().try_count()?;
    for gap in [3, 30, 300] {
        let (keys, mut scan) = ((0..1_000_000).step_by(gap).map(|n| key(n, 0)), keyspace.iter());
        let seek = |key| {
            scan.seek(key);
            scan.next_ref().transpose().map(drop)
        };
        let anew = |key| keyspace.range(key..).next_ref().transpose().map(drop);
        let times = [
            micros(|| keys.clone().try_for_each(seek))?,
            micros(|| keys.clone().try_for_each(anew))?,
        ];
        let [seek, anew] = times.map(|time| time * gap as f64 / 1e3);
        println!("{name}, {gap} keys ahead: {seek:.0} ns, against {anew:.0} for a new scan");
    }
    Ok(())
}

fn main() -> Result<()> {
    type Line = (&'static str, fn(&str) -> Result<()>);
    let lines: [Line; 10] = [
        ("queue, first in first out", |name| queue(name, |n| key(0, n), |it, _| it.iter())),
        ("queue, from the back", |name| queue(name, |n| key(0, !n), |it, _| it.iter().rev())),
        ("queue, delayed", |name| {
            let job = |n| key(n + scattered(n) % WAITING, n);
            queue(name, job, |it, n| it.range(..key(n + WAITING, 0)))
        }),
        ("queue, one of 100 by prefix", |name| {
            queue(name, |n| key(n % 100, n), |it, n| it.prefix((n % 100).to_be_bytes()))
        }),
        ("queue, one of 1,000 by prefix", |name| {
            queue(name, |n| key(n % 1000, n), |it, n| it.prefix((n % 1000).to_be_bytes()))
        }),
        ("first scan after 700,000 writes", first_scan),
        ("snapshot of 10,000 range deletes", snapshot_beneath_clear),
        ("one key under 2,000 snapshots", hot_key),
        ("catch_up with 500,000 keys in the log", catch_up),
        ("Iter::seek over five runs", seeks),
    ];
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with("--")).unwrap_or_default();
    lines.iter().filter(|line| line.0.contains(&wanted)).try_for_each(|(name, run)| run(name))
}
