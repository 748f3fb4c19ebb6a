//! A writer process that is killed at random moments loses no write that it had acknowledged.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use skipstone::{Db, Durability, KeyspaceOptions};

use crate::support::key;
use crate::this_test::this_test;

const STORE: &str = "SKIPSTONE_KILL_STORE";
const SYNCED: &str = "SKIPSTONE_KILL_SYNCED";

/// Commits numbered batches for ever, and prints each number once its commit has returned.
fn write_until_killed(path: &str) -> ! {
    let durability = if std::env::var(SYNCED).unwrap() == "true" {
        Durability::Synced
    } else {
        Durability::Buffered
    };
    let db = Db::builder(path).durability(durability).memtable_bytes(16 << 10).open().unwrap();
    let data = db.keyspace_with("data", KeyspaceOptions::default().partitions(3)).unwrap();
    let meta = db.keyspace("meta").unwrap();
    let mut number = meta
        .get("last")
        .unwrap()
        .map_or(0, |last| u64::from_le_bytes(last[..].try_into().unwrap()));
    loop {
        number += 1;
        let mut batch = db.batch();
        batch.insert(&data, key(number), [number as u8; 300]);
        batch.insert(&meta, "last", number.to_le_bytes());
        batch.commit().unwrap();
        println!("acknowledged {number}");
    }
}

#[test]
fn a_killed_writer_loses_no_acknowledged_write() {
    if let Ok(path) = std::env::var(STORE) {
        write_until_killed(&path);
    }
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(9));
    for round in 0..20 {
        let mut writer = this_test(&[])
            .arg("--nocapture")
            .env(STORE, dir.path())
            .env(SYNCED, (round % 2 == 0).to_string())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut numbers =
            lines.filter_map(|line| line.strip_prefix("acknowledged ")?.parse::<u64>().ok());
        let seen = numbers.nth(rng.usize(..300)).expect("the writer runs until it is killed");
        assert!(matches!(Db::open(&dir), Err(skipstone::Error::Locked { .. })));
        std::thread::sleep(std::time::Duration::from_micros(rng.u64(..3000)));
        writer.kill().unwrap();
        let acknowledged = numbers.last().unwrap_or(seen);
        writer.wait().unwrap();

        // Reading only, so that it is the next writer that recovers.
        let db = Db::builder(&dir).open_read_only().unwrap();
        let (data, meta) = (db.keyspace("data").unwrap(), db.keyspace("meta").unwrap());
        let last = u64::from_le_bytes(meta.get("last").unwrap().unwrap()[..].try_into().unwrap());
        assert!(last == acknowledged || last == acknowledged + 1, "{last} after {acknowledged}");
        assert_eq!(data.iter().count() as u64, last, "only whole batches");
        assert!(
            (1..=last).all(|number| data.get(key(number)).unwrap().unwrap() == [number as u8; 300])
        );
    }
}
