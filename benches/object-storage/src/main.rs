//! Measures a store in S3 beside SlateDB, with 10 ms added to each request. `run.sh` starts it.
//!
//! Keys are 16 random bytes and values are 100. The two take turns, each round asks for other keys, and
//! every count of hits is checked. A figure is the median of its rounds.

mod proxy;
mod slate;

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use skipstone_object_store::Remote;

type Key = [u8; 16];

const BUCKET: &str = "lists";
const URL: &str = "s3://lists/skipstone";
/// Skipstone's default.
const REQUESTS_IN_FLIGHT: usize = 64;
const ROUNDS: usize = 5;
const ASKED: usize = 100_000;

fn value_of(key: &Key) -> [u8; 100] {
    std::array::from_fn(|at| key[at % 16])
}

/// Each row's title, and its rounds' seconds, requests and bytes.
#[derive(Default)]
struct Rows(Vec<(&'static str, Vec<[f64; 3]>)>);

impl Rows {
    fn time<T>(&mut self, title: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let counts =
            || [&proxy::REQUESTS, &proxy::BYTES].map(|count| count.swap(0, Relaxed) as f64);
        counts();
        let start = Instant::now();
        let result = work().context(title)?;
        let (seconds, [requests, bytes]) = (start.elapsed().as_secs_f64(), counts());
        match self.0.iter_mut().find(|row| row.0 == title) {
            Some(row) => row.1.push([seconds, requests, bytes]),
            None => self.0.push((title, vec![[seconds, requests, bytes]])),
        }
        Ok(result)
    }

    /// As [`Rows::time`], for work whose result must be `expected`.
    fn check(
        &mut self,
        title: &'static str,
        expected: usize,
        work: impl FnOnce() -> Result<usize>,
    ) -> Result<()> {
        let found = self.time(title, work)?;
        ensure!(found == expected, "{title} found {found}, and not {expected}");
        Ok(())
    }

    fn print(mut self) {
        println!("| work | seconds | requests | MB fetched |\n|---|--:|--:|--:|");
        for (title, rounds) in &mut self.0 {
            let [seconds, requests, bytes] = [0, 1, 2].map(|column| {
                rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
                rounds[rounds.len() / 2][column]
            });
            println!("| {title} | {seconds:.2} | {requests} | {:.1} |", bytes / 1e6);
        }
    }
}

fn main() -> Result<()> {
    let [_, program, entries] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("the arguments are the skipstone program and the number of entries");
    };
    let delayed = proxy::start(&std::env::var("AWS_ENDPOINT_URL")?)?;
    // SAFETY: the only other thread is the proxy's, which does not use the environment.
    unsafe { std::env::set_var("AWS_ENDPOINT_URL", delayed) };
    let (mut rows, folder) = (Rows::default(), tempfile::tempdir()?);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut keys =
        Vec::from_iter((0..entries.parse::<usize>()?).map(|_| rng.u128(..).to_be_bytes()));
    keys.sort_unstable();

    let db = skipstone::Db::open(folder.path().join("store"))?;
    db.keyspace("default")?.ingest(keys.iter().map(|key| (key, value_of(key))))?;
    let report = rows.time("Skipstone: backup", || Ok(Remote::new(URL)?.backup(&db)?))?;
    println!("{} entries in {} tables of {} bytes\n", keys.len(), report.tables, report.bytes);
    let restored = skipstone::Db::builder(folder.path().join("restored"));
    rows.time("Skipstone: restore", || Ok(Remote::new(URL)?.restore(restored)?))?;
    let runtime = tokio::runtime::Runtime::new()?;
    slate::load(&runtime, &keys)?;

    // So many keys, of which one in `every` is present.
    let mut draw = |count: usize, every: usize| {
        let key = |at| {
            if at % every == 0 { keys[rng.usize(..keys.len())] } else { rng.u128(..).to_be_bytes() }
        };
        Vec::from_iter((1..=count).map(key))
    };
    for _ in 0..ROUNDS {
        let (asked, file) = (draw(ASKED, 100), folder.path().join("asked"));
        let lines = asked.iter().map(|key| format!("{:032x}\n", u128::from_be_bytes(*key)));
        std::fs::write(&file, String::from_iter(lines))?;
        rows.check("`skipstone check`, from start to end", ASKED / 100, || {
            let arguments = ["check", URL, "--keys", "hex", "--count"];
            let ran = Command::new(program).args(arguments).arg(&file).output()?;
            ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
            Ok(String::from_utf8(ran.stdout)?.trim().parse()?)
        })?;
        let slate = rows.time("SlateDB: open", || slate::Reader::open(&runtime))?;
        rows.check("SlateDB: the first lookups", ASKED / 100, || slate.count_present(&asked))?;

        let list =
            rows.time("Skipstone: open", || Ok(Remote::new(URL)?.open()?.keyspace("default")?))?;
        let count_present =
            |keys: &[Key]| Ok(list.multi_contains(keys)?.iter().filter(|it| **it).count());
        // Both then have their connections, filters and indexes.
        count_present(&asked)?;
        let asked = draw(ASKED, 100);
        rows.check("Skipstone: later lookups", ASKED / 100, || count_present(&asked))?;
        rows.check("SlateDB: later lookups", ASKED / 100, || slate.count_present(&asked))?;
        let (misses, hits) = (draw(ASKED, usize::MAX), draw(100, 1));
        rows.check("Skipstone: 100,000 misses", 0, || count_present(&misses))?;
        rows.check("SlateDB: 100,000 misses", 0, || slate.count_present(&misses))?;
        rows.check("Skipstone: 100 hits, one at a time", 100, || {
            hits.chunks(1).map(count_present).sum()
        })?;
        let count = keys.len() / 10;
        rows.check("Skipstone: scan a tenth", count, || {
            Ok(list.iter().take(count).flatten().count())
        })?;
        rows.check("SlateDB: scan a tenth", count, || slate.scan(count))?;
        slate.close()?;
    }
    rows.print();
    Ok(())
}
