//! Transactions: transfers among accounts, each of which reads two balances and writes two.
//!
//! This runs in one process, apart from the cases. Engines take turns round by round, and after each
//! engine's last round all its balances are read and compared with what the transfers should have left.

mod banks;

use std::io::{Write, stdout};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use self::banks::Bank;
use crate::plan::Setup;

const OPENING_BALANCE: i64 = 1000;

/// An account's key. Accounts are spread evenly over the key space.
type Account = [u8; 8];

fn account(number: u64) -> Account {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

/// How much to run.
pub struct Size {
    pub accounts: u64,
    pub rounds: usize,
    pub round: Duration,
}

/// Runs `work` on `threads` threads for one round. Returns the time for each call, and their results.
fn round<T: Send>(
    size: &Size,
    threads: usize,
    seed: usize,
    work: impl Fn(&mut SmallRng) -> Result<T> + Sync,
) -> Result<(f64, Vec<T>)> {
    let (started, work) = (Instant::now(), &work);
    let run = move |thread: usize| {
        let (mut rng, mut done) =
            (SmallRng::seed_from_u64((seed << 8 | thread) as u64), Vec::new());
        while done.is_empty() || started.elapsed() < size.round {
            for _ in 0..16 {
                done.push(work(&mut rng)?);
            }
        }
        Ok(done)
    };
    let done: Vec<T> = std::thread::scope(|scope| {
        let running = (0..threads).map(|thread| scope.spawn(move || run(thread))).collect_vec();
        running
            .into_iter()
            .map(|thread| thread.join().expect("no thread panics"))
            .flatten_ok()
            .collect::<Result<_>>()
    })?;
    Ok((started.elapsed().as_secs_f64() * 1e6 / done.len() as f64, done))
}

fn median(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Prints the table. The stores go in `dir`.
pub fn run(dir: &Path, size: &Size) -> Result<()> {
    let out = &mut stdout();
    for (synced, thread_counts) in [(false, &[1, 2][..]), (true, &[8])] {
        let folder = tempfile::Builder::new().prefix("skipstone-peers-").tempdir_in(dir)?;
        let banks = banks::open_all(
            folder.path(),
            &Setup { entries: size.accounts, synced, ..Setup::PLAIN },
        )?;
        if !synced {
            writeln!(
                out,
                "| work | {} | over best peer |",
                banks.iter().map(|bank| bank.0).join(" | ")
            )?;
            writeln!(out, "|---|{}", "--:|".repeat(banks.len() + 1))?;
        }
        let mut expected = vec![vec![OPENING_BALANCE; size.accounts as usize]; banks.len()];
        for &threads in thread_counts {
            let mut times = vec![Vec::new(); banks.len()];
            for (seed, at) in (0..size.rounds).cartesian_product(0..banks.len()) {
                times[at].push(transfer_round(
                    &*banks[at].1,
                    size,
                    threads,
                    seed + 100 * threads,
                    &mut expected[at],
                )?);
            }
            let times = times.iter_mut().map(|times| median(times)).collect_vec();
            let ratio = times[1..].iter().copied().fold(f64::MAX, f64::min) / times[0];
            let (durability, cells) = (
                if synced { "synced" } else { "buffered" },
                times.iter().map(|time| format!("{time:.2} µs")).join(" | "),
            );
            writeln!(
                out,
                "| transfer, {durability}, {threads} thread(s) | {cells} | {ratio:.2}× |"
            )?;
        }
        for ((name, bank), expected) in banks.iter().zip(expected) {
            ensure!(bank.balances()? == expected, "{name} has lost or made up a transfer");
        }
    }
    time_one_counter(dir, size)
}

fn transfer_round(
    bank: &dyn Bank,
    size: &Size,
    threads: usize,
    seed: usize,
    balances: &mut [i64],
) -> Result<f64> {
    let (time, transfers) = round(size, threads, seed, |rng| {
        let from = rng.random_range(0..size.accounts);
        let to = (from + rng.random_range(1..size.accounts)) % size.accounts;
        bank.transfer(&account(from), &account(to)).map(|()| (from, to))
    })?;
    for (from, to) in transfers {
        balances[from as usize] -= 1;
        balances[to as usize] += 1;
    }
    bank.settle()?;
    Ok(time)
}

/// Skipstone's `update` of one synced counter, from one thread and from eight.
fn time_one_counter(dir: &Path, size: &Size) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("skipstone-peers-").tempdir_in(dir)?;
    let counters = skipstone::Db::open(&folder)?.keyspace("counters")?;
    let add_one =
        |old: Option<&[u8]>| Some((old.map_or(0, banks::balance) + 1).to_le_bytes().into());
    let (mut times, mut total) = ([Vec::new(), Vec::new()], 0);
    for (seed, (at, threads)) in (0..size.rounds).cartesian_product([1, 8].into_iter().enumerate())
    {
        let (time, done) =
            round(size, threads, seed, |_| Ok(counters.update("hot", add_one).map(drop)?))?;
        times[at].push(time);
        total += done.len() as i64;
    }
    ensure!(counters.get_with("hot", banks::balance)? == Some(total), "an update was lost");
    let [one, eight] = times.map(|mut times| median(&mut times));
    let ratio = one / eight;
    Ok(writeln!(
        stdout(),
        "\n`update` of one synced counter: {one:.1} µs from 1 thread, {eight:.1} µs from 8 ({ratio:.1}×)"
    )?)
}
