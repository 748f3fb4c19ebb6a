//! Very large filters. They take a few minutes and 5 GB:
//!
//! ```sh
//! cargo test --release -p skipstone-filter --test filters -- --ignored --test-threads 1 --nocapture
//! ```

use skipstone_filter::Ribbon;

use crate::*;

/// How many of the keys with these numbers get a "maybe".
fn count_maybes(filter: &Filter, numbers: Range<u64>) -> u64 {
    let batch = |start: u64| hashes(start..numbers.end.min(start + 4_096));
    numbers
        .clone()
        .step_by(4_096)
        .map(|start| maybes(filter.contains_hashes(&batch(start))) as u64)
        .sum()
}

#[test]
#[ignore = "long run"]
fn fifty_million_keys_keep_a_rate_of_one_in_ten_thousand() {
    const KEYS: u64 = 50_000_000;
    for kind in KINDS {
        let filter = build(kind, KEYS, Target::Rate(1e-4));
        assert_eq!(count_maybes(&filter, 0..KEYS), KEYS);
        let rate = count_maybes(&filter, ABSENT..ABSENT + KEYS) as f64 / KEYS as f64;
        println!("{kind}: {:.2} bits a key, rate {rate:e}", bits_per_key(&filter));
        assert!((0.9e-4..1.1e-4).contains(&rate));
    }
}

#[test]
#[ignore = "long run"]
fn two_hundred_million_keys_build_in_24_bytes_each() {
    const KEYS: u64 = 200_000_000;
    let ribbon = Ribbon::from_keys((0..KEYS).map(u64::to_le_bytes), Target::Rate(1e-9)).unwrap();
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        let per_key = peak.unwrap().trim().parse::<f64>().unwrap() * 1024.0 / KEYS as f64;
        println!("peak: {per_key:.1} bytes a key");
        assert!(per_key <= 24.0);
    }
    assert_eq!(count_maybes(&Filter::Ribbon(ribbon), 0..KEYS), KEYS);
}
