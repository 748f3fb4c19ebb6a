//! Keys chosen to hurt: the time for each must not grow with their number.
//!
//! `cargo bench --bench hard_keys` writes, reads and scans n keys of each kind and then 8 n, in one
//! memtable and then in tables. Quadratic time would show as a ratio of 8, and 4 fails the run.

use std::time::Instant;

use skipstone::fs::MemoryFs;
use skipstone::{Db, Durability, KeyspaceOptions, Result};

/// XXH3 XORs a key's first eight bytes with these and multiplies the next eight by the result.
const BLINDS_THE_HASH: [u8; 8] = [0xb8, 0xfe, 0x6c, 0x39, 0x23, 0xa4, 0x4b, 0xbe];

fn scrambled(number: u64) -> [u8; 8] {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

fn same_hash(number: u64) -> Vec<u8> {
    [BLINDS_THE_HASH, scrambled(number), [0; 8], [0; 8]].concat()
}

fn nanoseconds_a_key(count: u64, key: fn(u64) -> Vec<u8>) -> Result<f64> {
    let builder = Db::builder("/db").file_system(MemoryFs::default());
    let db = builder.durability(Durability::Buffered).memtable_bytes(512 << 20).open()?;
    let keyspace = db.keyspace_with("k", KeyspaceOptions::default().partitions(4))?;
    let (before, started) = (db.snapshot(), Instant::now());
    for number in 0..count {
        keyspace.insert(key(number), "")?;
        if number % 100 == 0 {
            assert!(keyspace.range(key(number)..).next().is_some());
        }
    }
    for _ in 0..2 {
        for number in 0..count {
            assert!(keyspace.contains_key(key(number))?);
            assert!(number % 100 != 0 || !before.contains_key(&keyspace, key(number))?);
        }
        keyspace.iter().try_for_each(|entry| entry.map(drop))?;
        keyspace.compact()?;
    }
    Ok(started.elapsed().as_nanos() as f64 / count as f64)
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    assert_eq!(skipstone_filter::hash(&same_hash(1)), skipstone_filter::hash(&same_hash(2)));
    println!("{:<32}{:>9}{:>12}{:>12}{:>7}", "keys", "n", "ns at n", "ns at 8 n", "ratio");
    let compare = |name: &str, count: u64, key: fn(u64) -> Vec<u8>| {
        let (few, many) = (nanoseconds_a_key(count, key)?, nanoseconds_a_key(8 * count, key)?);
        println!("{name:<32}{count:>9}{few:>12.0}{many:>12.0}{:>7.1}", many / few);
        assert!(many / few < 4.0, "the time for a key grows with their number");
        Result::Ok(())
    };
    compare("random", 25_000, |n| scrambled(n).into())?;
    compare("one 64-bit hash", 25_000, same_hash)?;
    compare("one slot", 25_000, |n| [*b"{a tag}:", scrambled(n)].concat())?;
    compare("a shared prefix of 1,000 bytes", 10_000, |n| {
        [&[7; 1000][..], &scrambled(n)].concat()
    })?;
    compare("one key, rewritten", 500_000, |_| b"hot".into())
}
