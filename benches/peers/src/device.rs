//! The disk's own limit: random pages of a file as large as the data, read through io_uring with
//! direct I/O, so that no engine and no page cache is in the way.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use rand::{RngCore, SeedableRng, rngs::SmallRng};

use crate::plan::Setup;
use crate::results::Sample;
use crate::work::{Round, per_operation};

const FILE: &str = "pages";

/// More reads in flight than this make a disk no quicker.
const MAX_DEPTH: usize = 256;

/// Writes the file.
pub fn fill(dir: &Path, setup: &Setup) -> Result<Sample> {
    let (mut file, mut random) = (File::create(dir.join(FILE))?, SmallRng::seed_from_u64(0));
    let mut piece = vec![0; 1 << 20];
    for _ in 0..setup.data_bytes().div_ceil(piece.len() as u64) {
        random.fill_bytes(&mut piece);
        file.write_all(&piece)?;
    }
    Ok(Sample::new())
}

/// Keeps as many reads in flight as the row has keys in a call. The time is per page. Where the
/// system forbids io_uring or direct I/O, it says so and gives no figure.
pub fn read(dir: &Path, round: &Round) -> Result<Sample> {
    let depth = round.row.keys_in_call().unwrap_or(1).min(MAX_DEPTH);
    match read_pages(&dir.join(FILE), depth, round) {
        Ok((seconds, pages)) => Ok(per_operation(seconds, pages)),
        Err(error) => {
            eprintln!("  warning: the device's limit cannot be measured: {error:#}");
            Ok(Sample::new())
        }
    }
}

/// Returns the seconds taken and the pages read.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn read_pages(path: &Path, depth: usize, round: &Round) -> Result<(f64, usize)> {
    use std::mem::ManuallyDrop;
    use std::os::fd::AsRawFd;
    use std::time::Instant;

    use anyhow::{Context, ensure};
    use io_uring::{IoUring, opcode, types};
    use rand::Rng;
    use rustix::fs::{Mode, OFlags, open};

    use crate::os::PAGE_BYTES;

    let file = File::from(open(path, OFlags::DIRECT, Mode::empty()).context("direct I/O")?);
    let file_pages = file.metadata()?.len() / PAGE_BYTES as u64;
    let mut ring = IoUring::new(depth as u32).context("io_uring")?;
    // A map is aligned as direct I/O needs. After an error it is leaked, as reads may be in flight.
    let mut buffers = ManuallyDrop::new(memmap2::MmapMut::map_anon(depth * PAGE_BYTES)?);
    buffers.fill(0);
    let (base, mut random) = (buffers.as_mut_ptr(), round.random());
    let (mut idle, mut pages, start) = (Vec::from_iter(0..depth), 0, Instant::now());
    loop {
        if pages == 0 || start.elapsed().as_secs_f64() < round.seconds {
            for slot in idle.drain(..) {
                let buffer = base.wrapping_add(slot * PAGE_BYTES);
                let read =
                    opcode::Read::new(types::Fd(file.as_raw_fd()), buffer, PAGE_BYTES as u32)
                        .offset(random.random_range(0..file_pages) * PAGE_BYTES as u64);
                // SAFETY: no other read has this slot of the map, which is freed only when none is
                // in flight. The kernel holds the file from the submission on.
                unsafe { ring.submission().push(&read.build().user_data(slot as u64))? };
            }
        } else if idle.len() == depth {
            let seconds = start.elapsed().as_secs_f64();
            drop(ManuallyDrop::into_inner(buffers));
            return Ok((seconds, pages));
        }
        ring.submit_and_wait(1)?;
        for done in ring.completion() {
            ensure!(done.result() == PAGE_BYTES as i32, "a read returned {}", done.result());
            idle.push(done.user_data() as usize);
            pages += 1;
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn read_pages(_: &Path, _: usize, _: &Round) -> Result<(f64, usize)> {
    anyhow::bail!("io_uring needs Linux")
}
