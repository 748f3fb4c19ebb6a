//! A child process that holds memory, so that a store can be larger than what is left.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;

use super::{PAGE_BYTES, counter};

/// Memory is taken in pieces of at most this size, until too little is left to be worth another.
const MAX_PIECE_BYTES: f64 = (256 << 20) as f64;
const MIN_PIECE_BYTES: f64 = (2 << 20) as f64;

/// The running child. It ends when this is dropped, or when this process does.
pub struct Ballast(Child);

impl Ballast {
    /// Returns once all the available memory but `free_bytes` is held.
    pub fn leave(free_bytes: u64) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["--ballast", &free_bytes.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().expect("it is piped")).read_line(&mut line)?;
        let ballast = Ballast(child);
        ensure!(!line.is_empty(), "the memory could not be held");
        eprint!("  {line}");
        Ok(ballast)
    }

    /// Fails if the memory is no longer held.
    pub fn check(&mut self) -> Result<()> {
        let ended = self.0.try_wait()?;
        ensure!(
            ended.is_none(),
            "the process that held memory was ended: leave more with --free-mib"
        );
        Ok(())
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}

/// The child's side: takes the memory, says so, and keeps it until its input ends.
pub fn hold(free_bytes: u64) -> Result<()> {
    // If memory runs out, the kernel then ends this process before any other.
    std::fs::write("/proc/self/oom_score_adj", "1000").context("holding memory needs Linux")?;
    let available = || counter("/proc/meminfo", "MemAvailable") * 1024.0;
    let swap_kib = counter("/proc/meminfo", "SwapFree");
    ensure!(swap_kib == 0.0, "held memory could be swapped out: run this case without swap");
    let mut pieces = Vec::new();
    while let excess @ MIN_PIECE_BYTES.. = available() - free_bytes as f64 {
        let mut piece = MmapMut::map_anon(excess.min(MAX_PIECE_BYTES) as usize)?;
        // Huge pages only make this quicker.
        #[cfg(target_os = "linux")]
        let _ = piece.advise(memmap2::Advice::HugePage);
        piece.iter_mut().step_by(PAGE_BYTES).for_each(|byte| *byte = 1);
        pieces.push(std::hint::black_box(piece));
    }
    let held_mib = pieces.iter().map(|piece| piece.len()).sum::<usize>() >> 20;
    println!("holding {held_mib} MiB, which leaves {} MiB", available() as u64 >> 20);
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
