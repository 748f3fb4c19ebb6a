//! What goes wrong around a running store: its directory is swapped for another, the clock steps,
//! and the process runs out of file descriptors.

use std::sync::LazyLock;
use std::time::Duration;

use skipstone::Db;
use skipstone::fs::{FileSystem, MemoryFs};

use super::{Event, Simulation, put_files};
use crate::support::{Files, PATH, files_in, open_roomy};

/// Where the store is while another, the stranger, has its path.
pub(super) const ASIDE: &str = "/data/aside";
/// Where the stranger is otherwise.
const ELSEWHERE: &str = "/stranger";
/// Times are whole hours, so no step is small enough for the store to wait it out.
pub(super) const HOUR: Duration = Duration::from_secs(3600);

static STRANGER: LazyLock<Files> = LazyLock::new(|| {
    let disk = MemoryFs::default();
    let (db, keyspace) = open_roomy(&disk);
    keyspace.ingest([("in a table", "")]).unwrap();
    keyspace.insert("in the log", "").and_then(|()| db.close()).unwrap();
    files_in(&disk, PATH)
});

pub(super) fn add_stranger(disk: &MemoryFs) {
    put_files(disk, ELSEWHERE, &STRANGER);
}

fn exists(disk: &MemoryFs, directory: &str) -> bool {
    disk.list(directory.as_ref()).is_ok()
}

fn rename(disk: &MemoryFs, from: &str, to: &str) {
    disk.rename(from.as_ref(), to.as_ref()).unwrap();
}

/// Undoes a swap, however far it had come, and checks that no byte of the stranger has changed.
pub(super) fn swap_back(disk: &MemoryFs) {
    if !exists(disk, ASIDE) {
        return;
    }
    if !exists(disk, ELSEWHERE) {
        assert!(files_in(disk, PATH) == *STRANGER, "another store's files were changed");
        rename(disk, PATH, ELSEWHERE);
    }
    assert!(!exists(disk, PATH), "the store made a new directory at its old path");
    rename(disk, ASIDE, PATH);
}

impl Simulation {
    /// Renames the store's directory, and then puts the stranger at its path. That lasts until the
    /// next call of this, or until the store is opened again.
    pub(super) fn swap_directories(&mut self) {
        self.unsabotaged(swap_back);
        self.unsabotaged(|disk| rename(disk, PATH, ASIDE));
        self.commit();
        // A crash has put the store back.
        if self.unsabotaged(|disk| exists(disk, ASIDE)) {
            self.unsabotaged(|disk| rename(disk, ELSEWHERE, PATH));
            self.tally.add(Event::Swap, 1);
            self.keep(Db::flush);
        }
    }

    pub(super) fn step_clock_forward(&mut self) {
        let hours = [1, 2, 24 * 365][self.workload_rng.usize(..3)];
        self.set_clock(self.calendar.now() + hours * HOUR);
    }

    /// Steps back by an hour or by a year.
    pub(super) fn step_clock_back(&mut self) {
        let hours = [1, 24 * 365][self.workload_rng.usize(..2)];
        self.set_clock(self.calendar.now() - hours * HOUR);
        self.commit();
        // A merge that began before the step may still drop a value that has returned, which would
        // make an export stale. Reopening ends it.
        self.reopen();
    }

    /// The clock loses its date for a while. The store then goes by some date that it has seen, so
    /// whatever would outlive the latest of those must stay.
    pub(super) fn start_in_1970(&mut self) {
        self.set_clock(self.calendar.latest);
        self.set_clock(Duration::ZERO);
        self.reopen();
        self.keep(|db| db.keyspace("a")?.compact());
        self.set_clock(self.calendar.latest);
    }

    fn set_clock(&mut self, time: Duration) {
        self.calendar.set(time);
        self.history.forget(|value| self.calendar.has_lapsed(value));
        self.keep(Db::sync);
    }

    /// After a few more calls that need a descriptor, all of those fail for a stretch.
    /// [`Simulation::note`] allows no such error once it is over.
    pub(super) fn run_out_of_descriptors(&mut self) {
        for _ in 0..3 {
            let kind = Self::FILE_MAKERS[self.workload_rng.usize(..Self::FILE_MAKERS.len())];
            let left = self.workload_rng.usize(..12);
            self.saboteur.record().descriptors_left = cfg!(unix).then_some(left);
            kind(self);
            (0..3).for_each(|_| self.commit());
            self.saboteur.record().descriptors_left = None;
            self.commit();
        }
    }
}
