//! Measures a store in S3 beside SlateDB, with 10 ms added to each request. `run.sh` starts it.
//!
//! Keys are 16 random bytes and values are 100. The stores take turns, each round asks for other keys, and
//! every count of hits is checked. A figure is the median of its rounds.

mod proxy;
mod slate;

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skipstone::{Db, FilterPolicy, KeyspaceOptions, Target};
use skipstone_object_store::Remote;

type Key = [u8; 16];
/// Who does what. Skipstone goes by the name of its filter.
type Title = (&'static str, &'static str);

const BUCKET: &str = "lists";
/// Skipstone's default.
const REQUESTS_IN_FLIGHT: usize = 64;
const ROUNDS: usize = 5;
const ASKED: usize = 100_000;
const SETTLE: Duration = Duration::from_millis(300);

fn value_of(key: &Key) -> [u8; 100] {
    std::array::from_fn(|at| key[at % 16])
}

/// Each row's title, and its rounds' seconds, requests and bytes.
#[derive(Default)]
struct Rows(Vec<(Title, Vec<[f64; 3]>)>);

impl Rows {
    fn time<T>(&mut self, title: Title, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let counts =
            || [&proxy::REQUESTS, &proxy::BYTES].map(|count| count.swap(0, Relaxed) as f64);
        counts();
        let start = Instant::now();
        let result = work().with_context(|| format!("{title:?}"))?;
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
        title: Title,
        expected: usize,
        work: impl FnOnce() -> Result<usize>,
    ) -> Result<()> {
        let found = self.time(title, work)?;
        ensure!(found == expected, "{title:?} found {found}, and not {expected}");
        Ok(())
    }

    fn print(mut self) {
        println!("\n| store | work | seconds | requests | MB fetched |\n|---|---|--:|--:|--:|");
        for ((store, work), rounds) in &mut self.0 {
            let [seconds, requests, bytes] = [0, 1, 2].map(|column| {
                rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
                rounds[rounds.len() / 2][column]
            });
            println!("| {store} | {work} | {seconds:.2} | {requests} | {:.1} |", bytes / 1e6);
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

    let mut urls = Vec::new();
    for (name, filter) in [
        ("default", FilterPolicy::Auto),
        ("Ribbon", FilterPolicy::Ribbon(Target::BitsPerKey(10.0))),
    ] {
        let (url, place) = (format!("s3://{BUCKET}/{name}"), tempfile::tempdir()?);
        let db = Db::open(place.path().join("store"))?;
        let list = db.keyspace_with("default", KeyspaceOptions::default().filter(filter))?;
        list.ingest(keys.iter().map(|key| (key, value_of(key))))?;
        let report = rows.time((name, "backup"), || Ok(Remote::new(&url)?.backup(&db)?))?;
        println!("{name}: {} tables of {} bytes", report.tables, report.bytes);
        let restored = Db::builder(place.path().join("restored"));
        rows.time((name, "restore"), || Ok(Remote::new(&url)?.restore(restored)?))?;
        urls.push((name, url));
    }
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
        let (first, later) = (draw(ASKED, 100), draw(ASKED, 100));
        let (misses, hits, scanned) = (draw(ASKED, usize::MAX), draw(100, 1), keys.len() / 10);
        let file = folder.path().join("asked");
        let lines = first.iter().map(|key| format!("{:032x}\n", u128::from_be_bytes(*key)));
        std::fs::write(&file, String::from_iter(lines))?;

        for (name, url) in &urls {
            rows.check((name, "the program `check`"), ASKED / 100, || {
                let arguments = ["check", url, "--keys", "hex", "--count"];
                let ran = Command::new(program).args(arguments).arg(&file).output()?;
                ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
                Ok(String::from_utf8(ran.stdout)?.trim().parse()?)
            })?;
            let list =
                rows.time((name, "open"), || Ok(Remote::new(url)?.open()?.keyspace("default")?))?;
            let count =
                |keys: &[Key]| Ok(list.multi_contains(keys)?.iter().filter(|it| **it).count());
            rows.check((name, "first lookups"), ASKED / 100, || count(&first))?;
            rows.check((name, "later lookups"), ASKED / 100, || count(&later))?;
            rows.check((name, "100,000 misses"), 0, || count(&misses))?;
            rows.check((name, "100 hits, one at a time"), 100, || hits.chunks(1).map(count).sum())?;
            rows.check((name, "scan a tenth"), scanned, || {
                Ok(list.iter().take(scanned).flatten().count())
            })?;
            // Its read-ahead must not count for the next.
            drop(list);
            std::thread::sleep(SETTLE);
        }

        // It polls the server while it is open.
        let slate = rows.time(("SlateDB", "open"), || slate::Reader::open(&runtime))?;
        rows.check(("SlateDB", "first lookups"), ASKED / 100, || slate.count_present(&first))?;
        rows.check(("SlateDB", "later lookups"), ASKED / 100, || slate.count_present(&later))?;
        rows.check(("SlateDB", "100,000 misses"), 0, || slate.count_present(&misses))?;
        rows.check(("SlateDB", "scan a tenth"), scanned, || slate.scan(scanned))?;
        slate.close()?;
        std::thread::sleep(SETTLE);
    }
    rows.print();
    Ok(())
}
