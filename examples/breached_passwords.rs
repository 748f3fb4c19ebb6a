//! Checks passwords against a list of breached ones, held as SHA-1 digests with counts.
//!
//! `cargo run --release --example breached_passwords -- PASSWORD...`

use std::error::Error;

use sha1::{Digest, Sha1};
use skipstone::{Db, FilterPolicy, KeyspaceOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    // Most checks miss, and the list is large: Ribbon spares the disk on the least memory. With the
    // length fixed, a digest of the wrong kind is an error, and never passes for a safe password.
    let options = KeyspaceOptions::default().filter(FilterPolicy::ribbon(0.001)).key_length(20);
    let breached = Db::open(&dir)?.keyspace_with("breached", options)?;

    // A made-up list. Each new edition replaces the last in one step, while checks go on.
    let mut edition = breached.ingestion()?;
    for number in 0..100_000u32 {
        let times_seen = 1_000_000 / (number + 1);
        edition.push(Sha1::digest(format!("password{number}")), times_seen.to_le_bytes())?;
    }
    edition.commit_replacing()?;

    let mut passwords: Vec<String> = std::env::args().skip(1).collect();
    if passwords.is_empty() {
        passwords = vec!["password123".into(), "a flat stone on still water".into()];
    }
    let digests: Vec<_> = passwords.iter().map(Sha1::digest).collect();
    for (password, count) in passwords.iter().zip(breached.multi_get(&digests)?) {
        match count {
            Some(count) => {
                println!("{password:?}: seen {} times", u32::from_le_bytes(count[..].try_into()?))
            }
            None => println!("{password:?}: not on the list"),
        }
    }
    let stats = breached.stats();
    println!("lookups: {}, seeks: {}", stats.lookups, stats.seeks);
    Ok(())
}
