//! Reshards a large keyspace from 4 to 5 to 16 to 3 partitions under a steady load, and compares
//! the worst write with that of the same load alone. Every key is checked afterwards.
//!
//! `cargo bench --bench reshard [-- ENTRIES]`

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use skipstone::{Db, Durability, Keyspace, KeyspaceOptions, Result};

const WRITES_PER_SECOND: u32 = 20_000;

fn key(number: u64) -> [u8; 16] {
    u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_be_bytes()
}

fn value(number: u64) -> [u8; 100] {
    std::array::from_fn(|at| (number >> (at % 4 * 8)) as u8)
}

/// Runs `work` while a thread writes new keys at a steady rate and reads old ones. Returns the
/// longest that a write took.
fn under_load(
    keyspace: &Keyspace,
    entries: &mut u64,
    work: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let (started, mut worst) = (Instant::now(), Duration::ZERO);
            for written in (0..).take_while(|_| !is_done.load(Relaxed)) {
                if written % 100 == 0 {
                    std::thread::sleep(
                        (Duration::from_secs(1) * written / WRITES_PER_SECOND)
                            .saturating_sub(started.elapsed()),
                    );
                }
                let before = Instant::now();
                keyspace.insert(key(*entries), value(*entries))?;
                worst = worst.max(before.elapsed());
                *entries += 1;
                let old = u64::from(written) * 7919 % *entries;
                assert!(keyspace.get(key(old))?.is_some_and(|found| found == value(old)));
            }
            Ok(worst)
        });
        let result = work();
        is_done.store(true, Relaxed);
        result.and(load.join().expect("every read is right"))
    })
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut entries =
        std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(20_000_000);
    let dir = tempfile::tempdir()?;
    let db = Db::builder(&dir).durability(Durability::Buffered).open()?;
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(4))?;
    keyspace.ingest((0..entries).map(|number| (key(number), value(number))))?;
    println!(
        "{entries} entries in {} MB, {WRITES_PER_SECOND} writes and reads a second",
        keyspace.stats().disk_bytes / 1_000_000
    );

    let started = Instant::now();
    let during = under_load(&keyspace, &mut entries, || {
        [5, 16, 3].into_iter().try_for_each(|partitions| {
            let report = keyspace.reshard(partitions)?;
            println!(
                "to {partitions} partitions: {:.1?}, {} MB rewritten",
                report.elapsed,
                report.bytes_rewritten / 1_000_000
            );
            Ok(())
        })
    })?;
    let as_long = started.elapsed();
    let alone = under_load(&keyspace, &mut entries, || {
        std::thread::sleep(as_long);
        Ok(())
    })?;
    println!("worst write: {during:.1?} while resharding, {alone:.1?} in as long without");

    for first in (0..entries).step_by(1000) {
        let numbers = first..entries.min(first + 1000);
        let found = keyspace.multi_get(&numbers.clone().map(key).collect::<Vec<_>>())?;
        assert!(
            found
                .into_iter()
                .zip(numbers)
                .all(|(found, number)| found.is_some_and(|found| found == value(number)))
        );
    }
    println!("all {entries} keys have their values");
    Ok(())
}
