//! `skipstone load` and `check` on a list of SHA-1 lines, beside the `sqlite3` program.
//!
//! ```text
//! cargo bench --bench hash_list                                  20M lines, and a check of 5M
//! cargo bench --bench hash_list -- --lines 200000000 --alone     the heap at ten times the size
//! cargo bench --bench hash_list -- --key-types --lines 5000000   each type of key beside digests
//! ```
//!
//! SQLite gets its best settings: no journal, no syncs, a table without row IDs, and a cache and a
//! map that hold everything. Its join is timed without the import of the lines to check.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::{Ipv4Addr, Ipv6Addr};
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
    /// Compare the types of key, checking as many lines as are loaded
    #[arg(long)]
    key_types: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

struct Cost {
    seconds: f64,
    /// Anonymous resident memory, which is the heap and the stacks. Known on Linux only.
    peak_bytes: Option<u64>,
}

/// Writes one line of a list, made from `random`.
type Line = fn(&mut fastrand::Rng, &mut dyn Write) -> std::io::Result<()>;

/// Each list's name, its `--keys`, the flags of its check, and its lines.
const LISTS: [(&str, &str, &[&str], Line); 7] = [
    ("SHA-1 digests", "hex", &[], digest),
    ("domains", "domain", &[], domain),
    ("domains, with --subdomains", "domain", &["--subdomains"], domain),
    ("IPv4 addresses", "ip", &[], |random, out| {
        writeln!(out, "{}", Ipv4Addr::from(random.u32(..)))
    }),
    ("IPv6 addresses", "ip", &[], |random, out| {
        writeln!(out, "{}", Ipv6Addr::from(0x2001 << 112 | random.u128(..) >> 16))
    }),
    ("IPv4, 1% in blocks of 9 lengths", "ip", &[], |random, out| {
        let length = if random.u8(..100) == 0 { random.u32(20..29) } else { 32 };
        let address = Ipv4Addr::from(random.u32(..) >> (32 - length) << (32 - length));
        if length < 32 { writeln!(out, "{address}/{length}") } else { writeln!(out, "{address}") }
    }),
    ("e-mail addresses", "email", &[], |random, out| {
        write!(out, "{}@", label(random)).and_then(|()| domain(random, out))
    }),
];

fn main() -> Result<()> {
    let Args { lines, alone, key_types, .. } = Args::parse();
    let folder = tempfile::tempdir()?;
    if key_types {
        compare_key_types(folder.path(), lines)
    } else {
        compare_with_sqlite(folder.path(), lines, alone)
    }
}

/// Writes a list, and lines to check of which every other one is on it.
fn write_lists(folder: &Path, lines: u64, checked: u64, line: Line) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    write_lines(&folder.join("list.txt"), 0..lines, line)?;
    let picks = (0..checked).map(|index| random.u64(..lines) + index % 2 * lines);
    write_lines(&folder.join("suspects.txt"), picks, line)
}

fn compare_key_types(folder: &Path, lines: u64) -> Result<()> {
    let mut table = Columns::new(&["keys", ">load", ">check", ">both, over digests"]);
    let mut digest_seconds = None;
    for (name, keys, flags, line) in LISTS {
        write_lists(folder, lines, lines, line)?;
        let skipstone = |args: &[&str]| run(folder, env!("CARGO_BIN_EXE_skipstone"), args);
        let load = skipstone(&["load", "store", "list.txt", "--keys", keys])?.seconds;
        let check = skipstone(&[&["check", "store", "suspects.txt"], flags].concat())?.seconds;
        // Chance, and the blocks, put a few more of the addresses on the list.
        let share = count_lines(&folder.join("stdout.txt"))? as f64 / lines as f64;
        ensure!((0.5..0.52).contains(&share), "{share} of the {name} matched");
        std::fs::remove_dir_all(folder.join("store"))?;
        let ratio = (load + check) / *digest_seconds.get_or_insert(load + check);
        table.row(&[
            &name,
            &format!("{load:.2} s"),
            &format!("{check:.2} s"),
            &format!("{ratio:.2}"),
        ]);
    }
    print!("{table}");
    Ok(())
}

fn compare_with_sqlite(folder: &Path, lines: u64, alone: bool) -> Result<()> {
    let checked = lines / 4;
    write_lists(folder, lines, checked, digest)?;
    let skipstone = |args: &[&str]| run(folder, env!("CARGO_BIN_EXE_skipstone"), args);
    let sqlite = |steps: &[&str]| {
        run(folder, "sqlite3", &[&["-bail", "list.db", SQLITE_SETTINGS], steps].concat())
    };
    let check_matches = |file: &str| -> Result<()> {
        let matches = count_lines(&folder.join(file))?;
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

/// Writes the line of each number, and syncs so that no timed step pays for it.
fn write_lines(path: &Path, numbers: impl Iterator<Item = u64>, line: Line) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    for number in numbers {
        line(
            &mut fastrand::Rng::with_seed(skipstone_filter::hash(&number.to_le_bytes())),
            &mut file,
        )?;
    }
    Ok(file.into_inner()?.sync_all()?)
}

fn count_lines(path: &Path) -> Result<u64> {
    Ok(BufReader::new(File::open(path)?).split(b'\n').count() as u64)
}

fn digest(random: &mut fastrand::Rng, out: &mut dyn Write) -> std::io::Result<()> {
    let mut digest = [0; 20];
    random.fill(&mut digest);
    writeln!(out, "{}", const_hex::Buffer::<20>::new().format(&digest))
}

/// A name of two to four labels.
fn domain(random: &mut fastrand::Rng, out: &mut dyn Write) -> std::io::Result<()> {
    let host = ["", "", "www.", "ads.", "cdn-1.img."][random.usize(..5)];
    let ending = ["com", "net", "org", "info", "de"][random.usize(..5)];
    writeln!(out, "{host}{}.{ending}", label(random))
}

fn label(random: &mut fastrand::Rng) -> String {
    (0..random.usize(7..16)).map(|_| random.digit(36)).collect()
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
