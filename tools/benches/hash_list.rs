//! `skipstone load` and `check` on a list of SHA-1 lines, beside the `sqlite3` program.
//!
//! ```text
//! cargo bench --bench hash_list                                  20M lines, and a check of 5M
//! cargo bench --bench hash_list -- --lines 200000000 --alone     the heap at ten times the size
//! ```
//!
//! SQLite gets its best settings: no journal, no syncs, a table without row IDs, and a cache and a
//! map that hold everything. Its join is timed without the import of the lines to check.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use skipstone_tools::report::{Columns, size};

const SQLITE_SETTINGS: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; \
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -4000000; PRAGMA mmap_size = 4000000000;";

#[derive(Parser)]
struct Args {
    /// Lines to load. A quarter as many are checked, and half of those are on the list
    #[arg(long, default_value_t = 20_000_000)]
    lines: u64,
    /// Leave SQLite out
    #[arg(long)]
    alone: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

struct Cost {
    seconds: f64,
    /// Anonymous resident memory, which is the heap and the stacks. Known on Linux only.
    peak_bytes: Option<u64>,
}

fn main() -> Result<()> {
    let Args { lines, alone, .. } = Args::parse();
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let (checked, mut random) = (lines / 4, fastrand::Rng::with_seed(1));
    write_digests(&folder.join("list.txt"), 0..lines)?;
    let picks = (0..checked).map(|index| random.u64(..lines) + index % 2 * lines);
    write_digests(&folder.join("suspects.txt"), picks)?;

    let skipstone = |args: &[&str]| run(folder, env!("CARGO_BIN_EXE_skipstone"), args);
    let sqlite = |steps: &[&str]| {
        run(folder, "sqlite3", &[&["-bail", "list.db", SQLITE_SETTINGS], steps].concat())
    };
    let check_matches = |file: &str| -> Result<()> {
        let matches = BufReader::new(File::open(folder.join(file))?).lines().count() as u64;
        ensure!(matches == checked.div_ceil(2), "{file} holds {matches} matches");
        Ok(())
    };

    let load = skipstone(&["load", "store", "list.txt", "--keys", "hex"])?;
    let check = skipstone(&["check", "store", "suspects.txt"])?;
    check_matches("stdout.txt")?;
    let mut peers = [None, None];
    if !alone {
        peers[0] = Some(sqlite(&[
            "CREATE TABLE list (digest TEXT PRIMARY KEY) WITHOUT ROWID",
            ".import list.txt list",
        ])?);
        sqlite(&["CREATE TABLE suspects (digest TEXT)", ".import suspects.txt suspects"])?;
        peers[1] = Some(sqlite(&[
            ".output joined.txt",
            "SELECT digest FROM suspects CROSS JOIN list USING (digest)",
        ])?);
        check_matches("joined.txt")?;
    }

    let mut table = Columns::new(&[
        "",
        ">lines",
        ">seconds",
        ">peak heap",
        ">sqlite3 seconds",
        ">its heap",
        ">ratio",
    ]);
    let heap = |cost: &Cost| cost.peak_bytes.map_or("unknown".to_owned(), size);
    for ((name, lines, ours), peer) in
        [("load", lines, load), ("check", checked, check)].into_iter().zip(peers)
    {
        let [seconds, its_heap, ratio] = peer.map_or_else(Default::default, |peer| {
            [
                format!("{:.2}", peer.seconds),
                heap(&peer),
                format!("{:.1}", peer.seconds / ours.seconds),
            ]
        });
        table.row(&[
            &name,
            &lines,
            &format!("{:.2}", ours.seconds),
            &heap(&ours),
            &seconds,
            &its_heap,
            &ratio,
        ]);
    }
    print!("{table}");
    Ok(())
}

/// Writes the digest of each number, one a line, and syncs so that no timed step pays for it.
fn write_digests(path: &Path, numbers: impl Iterator<Item = u64>) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    let mut digest = [0; 20];
    for number in numbers {
        fastrand::Rng::with_seed(skipstone_filter::hash(&number.to_le_bytes())).fill(&mut digest);
        writeln!(file, "{}", const_hex::Buffer::<20>::new().format(&digest))?;
    }
    Ok(file.into_inner()?.sync_all()?)
}

fn run(folder: &Path, program: &str, args: &[&str]) -> Result<Cost> {
    let stdout = File::create(folder.join("stdout.txt"))?;
    let start = Instant::now();
    let spawned = Command::new(program)
        .args(args)
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(stdout)
        .spawn();
    let mut child = spawned.with_context(|| format!("cannot run {program}"))?;
    let mut peak_bytes = None;
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{program} failed");
            return Ok(Cost { seconds: start.elapsed().as_secs_f64(), peak_bytes });
        }
        peak_bytes = peak_bytes.max(anonymous_bytes(child.id()));
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn anonymous_bytes(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(1024 * line.trim_end_matches("kB").trim().parse::<u64>().ok()?)
}
