//! A cache that keeps each tenant's keys in one partition, and lets them expire.
//!
//! `cargo run --release --example tenant_cache`

use std::error::Error;
use std::time::Duration;

use skipstone::{Db, Durability, KeyspaceOptions, ManualClock, PrefixRule};

const MINUTE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    // A cache can lose its last writes to a power cut. The manual clock spares us a real wait.
    let clock = ManualClock::default();
    let db = Db::builder(&dir).durability(Durability::Buffered).clock(clock.clone()).open()?;
    let options = KeyspaceOptions::default()
        .partitions(8)
        .prefix_filter(PrefixRule::Delimiter(b'}'))
        .default_ttl(60 * MINUTE);
    let cache = db.keyspace_with("cache", options)?;

    // Only the part in braces is hashed, so a tenant's keys share a slot and a partition.
    for tenant in ["acme", "globex"] {
        cache.insert(format!("{{{tenant}}}page:/"), "<h1>Welcome</h1>")?;
        cache.insert(format!("{{{tenant}}}page:/prices"), "<h1>Prices</h1>")?;
        cache.insert_with_ttl(format!("{{{tenant}}}token"), "f00d", 5 * MINUTE)?;
    }

    clock.advance(10 * MINUTE);
    println!("acme's keys, ten minutes on:");
    for entry in cache.prefix("{acme}") {
        let (key, value) = entry?;
        println!("  {} = {}", key.escape_ascii(), value.escape_ascii());
    }

    // A tenant leaves: one small write, however much it had.
    cache.remove_prefix("{globex}")?;
    println!("globex has {} keys left", cache.prefix("{globex}").count());
    Ok(db.close()?)
}
