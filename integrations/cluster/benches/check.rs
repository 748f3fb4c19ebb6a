//! Times batched checks through the client: `cargo bench -p skipstone-cluster -- ADDRESS`.
//!
//! It builds a filter of that name, asks it about items of which half are there, and drops it.

use std::time::Instant;

use skipstone_cluster::{Address, ClusterBuilder, ClusterFilter, Error, Spec};

const ITEMS: u64 = 10_000_000;
const ASKED: u64 = 4_000_000;

fn item(number: u64) -> String {
    format!("user:{number:011}")
}

fn main() -> Result<(), Error> {
    let Some(address) = std::env::args().find(|argument| argument.contains("://")) else {
        eprintln!("give the address of a filter to make, such as redis://127.0.0.1:7000/bench");
        return Ok(());
    };
    let address: Address = address.parse()?;
    match ClusterFilter::open(&address) {
        Err(Error::NotFound(_)) => (),
        other => return other.map(|_| eprintln!("{address} exists, so choose another name")),
    }
    let (start, mut builder) = (Instant::now(), ClusterBuilder::new(&address, Spec::default())?);
    (0..ITEMS).try_for_each(|number| builder.push(item(2 * number)))?;
    let shards = builder.commit(|_, _| ())?.shards.len();
    println!("built {ITEMS} items in {shards} shards in {:.1} s", start.elapsed().as_secs_f64());

    let mut filter = ClusterFilter::open(&address)?;
    let asked: Vec<_> = (0..ASKED).map(item).collect();
    for batch in [128, 1024, 16_384] {
        let (start, mut answers) = (Instant::now(), Vec::with_capacity(asked.len()));
        for items in asked.chunks(batch) {
            answers.extend(filter.contains_many(items)?);
        }
        let millions = ASKED as f64 / start.elapsed().as_secs_f64() / 1e6;
        assert!(answers.iter().step_by(2).all(|&found| found), "an item was called absent");
        let wrong = answers.iter().skip(1).step_by(2).filter(|&&found| found).count();
        let percent = 100.0 * wrong as f64 / (ASKED / 2) as f64;
        println!(
            "batches of {batch}: {millions:.2} million items a second, {percent:.2}% false positives"
        );
    }
    ClusterFilter::remove(&address)
}
