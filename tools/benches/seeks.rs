//! The trials of `skipstone seeks`, over every policy and over table counts, partition counts and
//! rates, and then with nothing in the page cache.

use anyhow::Result;
use skipstone::FilterPolicy;
use skipstone_tools::seeks::{Shape, Trial, Workload, tabulate};

const KEYS: usize = 1_000_000;
const USUAL: Shape = Shape { tables: 12, partitions: 4 };

type Case = (String, Shape, FilterPolicy);

fn main() -> Result<()> {
    let workload = Workload::generated(KEYS, Workload::LOOKUPS)?;
    let policies = [
        ("none", FilterPolicy::none()),
        ("bloom", FilterPolicy::bloom(0.01)),
        ("ribbon", FilterPolicy::ribbon(0.01)),
        ("both, 10% each", FilterPolicy::bloom_and_ribbon(0.1, 0.1)),
        ("auto", FilterPolicy::auto()),
    ];
    let in_shape = |name: String, shape: Shape| {
        policies[1..3]
            .iter()
            .map(move |&(filter, policy)| (format!("{filter}, {name}"), shape, policy))
    };
    let at_rate = |rate: f64| {
        [("bloom", FilterPolicy::bloom(rate)), ("ribbon", FilterPolicy::ribbon(rate))]
            .map(|(filter, policy)| (format!("{filter}, {rate}"), USUAL, policy))
    };
    let by_tables = |tables| in_shape(format!("{tables}"), Shape { tables, ..USUAL });
    let by_partitions =
        |partitions| in_shape(format!("{partitions}"), Shape { partitions, ..USUAL });

    println!(
        "{KEYS} keys. Unless a row says otherwise: 12 tables in each of 4 partitions, a rate of 1%.\n"
    );
    run("Policies", &workload, policies.map(|(name, policy)| (name.to_owned(), USUAL, policy)))?;
    run("Tables in a partition", &workload, [1, 4, 24].into_iter().flat_map(by_tables))?;
    run("Partitions", &workload, [1, 16, 64].into_iter().flat_map(by_partitions))?;
    run("Rates", &workload, [0.1, 0.001, 0.0001].into_iter().flat_map(at_rate))?;
    cold::run(&workload, &policies[..3])
}

fn run(title: &str, workload: &Workload, cases: impl IntoIterator<Item = Case>) -> Result<()> {
    let rows = cases
        .into_iter()
        .map(|(name, shape, policy)| Trial::load(workload, shape, policy)?.measure(&name));
    println!("{title}\n{}", tabulate(&rows.collect::<Result<Vec<_>>>()?));
    Ok(())
}

#[cfg(target_os = "linux")]
mod cold {
    use std::fs::File;
    use std::time::{Duration, Instant};

    use anyhow::{Context, ensure};
    use rustix::fs::{Advice, fadvise};
    use skipstone::{Db, ReadMode};
    use skipstone_tools::report::Columns;
    use skipstone_tools::seeks::KEYSPACE;

    use super::*;

    const MISSES: usize = 20_000;
    const PAGE_BYTES: f64 = 4096.0;

    /// Evicts every table before each lookup, and asks the kernel what it read from the device.
    pub fn run(workload: &Workload, policies: &[(&str, FilterPolicy)]) -> Result<()> {
        let mut table =
            Columns::new(&["filter", ">seeks/miss", ">4 KiB device reads/miss", ">µs/miss"]);
        for &(name, policy) in policies {
            let trial = Trial::load(workload, USUAL, policy)?;
            // Pages that a process has touched through a map can't be evicted.
            let db = Db::builder(trial.path()).read_mode(ReadMode::Pread).open_read_only()?;
            let keyspace = db.keyspace(KEYSPACE)?;
            let files = std::fs::read_dir(trial.path())?.map(|entry| File::open(entry?.path()));
            let files = files.collect::<Result<Vec<_>, _>>()?;
            let (mut time, bytes_before) = (Duration::ZERO, bytes_read_from_device()?);
            for key in workload.absent_keys().take(MISSES) {
                files.iter().try_for_each(|file| fadvise(file, 0, None, Advice::DontNeed))?;
                let start = Instant::now();
                ensure!(keyspace.get(key)?.is_none(), "an absent key was found");
                time += start.elapsed();
            }
            let pages = (bytes_read_from_device()? - bytes_before) as f64 / PAGE_BYTES;
            let [seeks, pages, microseconds] =
                [keyspace.stats().seeks as f64, pages, 1e6 * time.as_secs_f64()]
                    .map(|sum| sum / MISSES as f64);
            table.row(&[
                &name,
                &format!("{seeks:.3}"),
                &format!("{pages:.3}"),
                &format!("{microseconds:.1}"),
            ]);
        }
        println!(
            "Cold cache (no device reads means that the temporary folder is in memory)\n{table}"
        );
        Ok(())
    }

    fn bytes_read_from_device() -> Result<u64> {
        let counts = std::fs::read_to_string("/proc/self/io")?;
        let bytes = counts.lines().find_map(|line| line.strip_prefix("read_bytes: "));
        Ok(bytes.context("the kernel keeps no count of reads")?.parse()?)
    }
}

#[cfg(not(target_os = "linux"))]
mod cold {
    use super::*;

    pub fn run(_: &Workload, _: &[(&str, FilterPolicy)]) -> Result<()> {
        println!("The cold-cache rows need Linux.");
        Ok(())
    }
}
