//! Nanoseconds for each `partition_of`, with everything in cache.

use std::hint::black_box;
use std::time::Instant;

use skipstone_shard::{Error, Routing};

const KEYS: usize = 4096;

fn main() -> Result<(), Error> {
    let mut rng = fastrand::Rng::with_seed(1);
    let widths = [8, 16, 40];
    // Zero-padded IDs, which every scheme takes.
    let key_sets = widths.map(|width| -> Vec<String> {
        (0..KEYS).map(|_| format!("{:0width$}", rng.u32(..100_000_000))).collect()
    });
    println!("{:<8} {:>10} {widths:>8?} bytes", "scheme", "partitions");
    let schemes = ["slots", "ring", "hash", "id", "ranges"];
    for (scheme, partitions) in [("slots", 1)].into_iter().chain(schemes.map(|name| (name, 16))) {
        print!("{scheme:<8} {partitions:>10}");
        for keys in &key_sets {
            let routing = match scheme {
                "ranges" => Routing::ranges_from_sample(keys, partitions)?,
                _ => Routing::parse(scheme, partitions)?,
            };
            print!("{:>10.1}", best_ns(&routing, keys));
        }
        println!();
    }
    Ok(())
}

fn best_ns(routing: &Routing, keys: &[String]) -> f64 {
    let pass = |_| {
        let start = Instant::now();
        for key in keys {
            black_box(black_box(routing).partition_of(key.as_bytes()).ok());
        }
        start.elapsed().as_nanos() as f64 / KEYS as f64
    };
    (0..200).map(pass).fold(f64::MAX, f64::min)
}
