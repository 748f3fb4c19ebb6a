//! Sits between the store and its disk: takes power cuts, fails calls and ends the process.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use skipstone::fs::{Call, FileSystem, MemoryFs};

/// The code of "too many open files" on Unix.
pub const EMFILE: i32 = 24;

/// What is to go wrong.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    /// How many outcomes of a power cut to try before each call that changes the disk. Before any
    /// other call, the disk is as it is before the next of those.
    pub cuts_per_call: usize,
    /// The number of the one call that fails.
    pub failing_call: Option<u64>,
    /// Whether a sync that fails has written its bytes all the same.
    pub failed_sync_keeps_bytes: bool,
    /// The chance that any call fails, and that the process ends just before it.
    pub failure_chance: f64,
    pub crash_chance: f64,
    /// Whether the workload also has [mishaps](super::mishaps).
    pub has_mishaps: bool,
}

/// The end of the process, and the disk that the next one finds.
pub struct Crash {
    pub disk: MemoryFs,
    pub has_lost_power: bool,
}

pub struct Record {
    rng: Rng,
    calls: u64,
    pub cuts: Vec<MemoryFs>,
    pub crash: Option<Crash>,
    pub failed: Vec<(Call, PathBuf)>,
    /// During a shortage of descriptors, how many more calls may have one.
    pub descriptors_left: Option<usize>,
}

#[derive(Clone)]
pub struct Saboteur {
    pub plan: Plan,
    record: Arc<Mutex<Record>>,
}

impl Saboteur {
    pub fn new(plan: Plan, rng: Rng) -> Self {
        let (cuts, failed) = Default::default();
        let record = Record { rng, calls: 0, cuts, crash: None, failed, descriptors_left: None };
        Self { plan, record: Arc::new(Mutex::new(record)) }
    }

    /// Power cuts are taken under this lock, so one that is not in the record is still to come.
    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    /// The hook holds on to `disk` until it is cleared.
    pub fn attach(&self, disk: &MemoryFs) {
        let (saboteur, hooked) = (self.clone(), disk.clone());
        disk.set_hook(move |call, path| {
            saboteur.before(&hooked, call, path).inspect_err(|_| {
                if call == Call::Sync && saboteur.plan.failed_sync_keeps_bytes {
                    let _ = hooked.reopen(path).and_then(|file| file.sync());
                }
            })
        });
    }

    fn before(&self, disk: &MemoryFs, call: Call, path: &Path) -> io::Result<()> {
        let Record { rng, calls, cuts, crash, failed, descriptors_left } = &mut *self.record();
        let plan = self.plan;
        if !matches!(call, Call::Reopen | Call::Open | Call::Map | Call::Read | Call::List) {
            cuts.extend((0..plan.cuts_per_call).map(|_| disk.after_power_cut(rng.u64(..))));
            if crash.is_none() && rng.f64() < plan.crash_chance {
                *crash = Some(match rng.bool() {
                    true => Crash { disk: disk.after_power_cut(rng.u64(..)), has_lost_power: true },
                    false => Crash { disk: disk.after_kill(), has_lost_power: false },
                });
            }
        }
        if let Some(left) = descriptors_left.as_mut().filter(|_| needs_a_descriptor(call)) {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::from_raw_os_error(EMFILE))?;
        }
        *calls += 1;
        let is_by_chance = rng.f64() < plan.failure_chance;
        if !is_by_chance && plan.failing_call != Some(*calls) {
            return Ok(());
        }
        failed.push((call, path.into()));
        let is_full = is_by_chance && rng.bool();
        let kind = if is_full { ErrorKind::StorageFull } else { ErrorKind::Other };
        Err(io::Error::new(kind, "sabotage"))
    }
}

fn needs_a_descriptor(call: Call) -> bool {
    use Call::{Create, List, Lock, Map, Open, Reopen, SyncDir};
    matches!(call, Create | Reopen | Open | Map | List | SyncDir | Lock)
}
