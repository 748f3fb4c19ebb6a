//! A queue of any shape costs the same for each job, however many it has served.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use skipstone::fs::MemoryFs;
use skipstone::{Db, Keyspace, ManualClock};

use crate::support::builder;

const JOBS: u64 = 12_000;
/// The most dead entries that a job may meet on average. Its past holds thousands.
const MOST_STEPS_PER_JOB: u64 = 10;

fn job(queue: u64, order: u64) -> Vec<u8> {
    [&(queue as u16).to_be_bytes()[..], &order.to_be_bytes()].concat()
}

/// Runs `serve` with all in the memtable, and then with flushes that no compaction follows.
fn stays_flat(serve: impl Fn(&Db, &Keyspace, &ManualClock)) {
    for memtable_bytes in [64 << 20, 256 << 10] {
        let clock = ManualClock::default();
        let builder = builder(&MemoryFs::default()).clock(clock.clone());
        let db = builder.memtable_bytes(memtable_bytes).open().unwrap();
        db.pause_compaction();
        let queue = db.keyspace("queue").unwrap();
        serve(&db, &queue, &clock);
        let stats = queue.stats();
        assert_eq!(stats.memtable_entries < JOBS / 2, memtable_bytes < 1 << 20);
        let steps = stats.scan_dead_entries;
        assert!(steps > 0 && steps < MOST_STEPS_PER_JOB * JOBS, "{steps} steps, {memtable_bytes}");
    }
}

#[test]
fn one_queue_or_a_hundred_from_either_end() {
    for (queues, is_backward) in [(1, false), (1, true), (100, false), (100, true)] {
        stays_flat(|_, queue, _| {
            let job = |n: u64| job(n % queues, if is_backward { !n } else { n });
            (0..500).for_each(|n| queue.insert(job(n), "").unwrap());
            for n in 0..JOBS {
                queue.insert(job(n + 500), "").unwrap();
                let mut scan = queue.prefix(&job(n)[..2]);
                let first = if is_backward { scan.next_back() } else { scan.next() };
                assert_eq!(first.unwrap().unwrap().0, job(n));
                queue.remove(job(n)).unwrap();
            }
        });
    }
}

#[test]
fn a_delay_queue_whose_jobs_may_jump_the_line() {
    stays_flat(|_, queue, _| {
        let (mut rng, mut waiting) = (fastrand::Rng::with_seed(1), BTreeSet::new());
        for now in 0..JOBS {
            let due = if now % 20 == 0 { rng.u64(..=now) } else { now + rng.u64(..200) };
            waiting.insert(job(0, due << 16 | now));
            queue.insert(job(0, due << 16 | now), "").unwrap();
            let end = job(0, now << 16 | 0xffff);
            let first = queue.range(..=&end).next().map(|entry| entry.unwrap().0.to_vec());
            assert_eq!(first.as_ref(), waiting.first().filter(|&first| *first <= end));
            if let Some(key) = first {
                queue.remove(&key).unwrap();
                waiting.remove(&key);
            }
        }
    });
}

#[test]
fn a_queue_behind_a_stuck_job() {
    stays_flat(|_, queue, _| {
        queue.insert(job(0, 0), "").unwrap();
        for n in 1..JOBS {
            queue.insert(job(0, n), "").unwrap();
            assert_eq!(queue.iter().nth(1).unwrap().unwrap().0, job(0, n));
            queue.remove(job(0, n)).unwrap();
        }
    });
}

#[test]
fn a_queue_whose_jobs_expire_or_go_by_range() {
    for is_by_range in [false, true] {
        stays_flat(|_, queue, clock| {
            for n in 0..JOBS {
                let ttl = Duration::from_millis(if is_by_range { JOBS } else { 1 });
                queue.insert_with_ttl(job(0, n), "", ttl).unwrap();
                assert_eq!(queue.iter().next().unwrap().unwrap().0, job(0, n));
                clock.advance(Duration::from_millis(1));
                if is_by_range {
                    queue.remove_prefix(job(0, n)).unwrap();
                }
            }
        });
    }
}

#[test]
fn a_reader_that_lags_pays_for_its_lag_and_not_for_the_past() {
    let db = builder(&MemoryFs::default()).open().unwrap();
    let (queue, mut snapshots) = (db.keyspace("queue").unwrap(), VecDeque::new());
    for n in 0..JOBS {
        queue.insert(job(0, n), "").unwrap();
        snapshots.push_back((db.snapshot(), n));
        assert_eq!(queue.iter().next().unwrap().unwrap().0, job(0, n));
        queue.remove(job(0, n)).unwrap();
        if n >= 20 {
            let (snapshot, first) = snapshots.pop_front().unwrap();
            assert_eq!(snapshot.iter(&queue).next().unwrap().unwrap().0, job(0, first));
        }
    }
    let steps = queue.stats().scan_dead_entries;
    assert!(steps < 4 * MOST_STEPS_PER_JOB * JOBS, "{steps} steps");
}

#[test]
fn what_expired_comes_back_with_the_clock_and_stays_in_an_earlier_snapshot() {
    let clock = ManualClock::default();
    let db = builder(&MemoryFs::default()).clock(clock.clone()).open().unwrap();
    let queue = db.keyspace("queue").unwrap();
    (0..100).for_each(|n| queue.insert_with_ttl(job(0, n), "", Duration::from_secs(60)).unwrap());
    let before = db.snapshot();
    clock.set(Duration::from_secs(3600));
    assert_eq!((queue.iter().count(), before.iter(&queue).count()), (0, 100));
    clock.set(Duration::ZERO);
    assert_eq!(queue.iter().count(), 100);
}
