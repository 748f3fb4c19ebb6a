//! Damage that loses no data, and the repair of it.

use std::path::Path;

use skipstone::fs::MemoryFs;

use super::mishaps::swap_back;
use super::{Event, Simulation};
use crate::support::{PATH, files_in, has_extension, overwrite};

/// Where a log's first record starts.
const LOG_HEADER_BYTES: usize = 40;

impl Simulation {
    /// Closes the store with writes in its log, damages it, and repairs it.
    pub(super) fn repair(&mut self) {
        self.reopen_with_room(true);
        (0..3).for_each(|_| self.commit());
        let (is_closed, mut crash) = self.close();
        self.has_room = false;
        if is_closed {
            self.unsabotaged(swap_back);
            self.damage();
            self.is_damaged = true;
            if let Err(error) = self.calendar.builder(&self.disk).repair() {
                self.note(&error);
            }
            crash = self.check_cuts_so_far();
            let disk = crash.as_ref().map_or(&self.disk, |crash| &crash.disk);
            self.unsabotaged(|_| self.finish_repair(disk));
            self.is_damaged = false;
        }
        self.restart(crash);
    }

    /// Flips a bit in a table's footer, in the header of a log's record, and in the manifest.
    fn damage(&mut self) {
        self.disk.clear_hook();
        let files = files_in(&self.disk, PATH);
        let flip = |path: &Path, at: usize| {
            let mut bytes = files[path].clone();
            bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1);
            overwrite(&self.disk, path, &bytes);
        };
        let with = |extension| files.keys().filter(move |path| has_extension(path, extension));
        if let Some(table) = self.rng.choice(Vec::from_iter(with("sst"))) {
            flip(table, files[table].len().saturating_sub(1));
        }
        with("wal").next_back().inspect(|log| flip(log, LOG_HEADER_BYTES));
        // After a failed call, one copy may be all that there is.
        if !self.has_sabotaged() {
            flip(&Path::new(PATH).join(["MANIFEST.a", "MANIFEST.b"][self.rng.usize(..2)]), 20);
        }
        self.saboteur.attach(&self.disk);
    }

    /// A repair that was cut short is run again, and must lose nothing.
    pub(super) fn repair_if_damaged(&mut self, disk: &MemoryFs) {
        if self.is_damaged {
            let was_unfinished = self.finish_repair(disk);
            self.tally.add(Event::CrashInRepair, was_unfinished.into());
        }
    }

    /// Returns whether there was anything left to do.
    fn finish_repair(&self, disk: &MemoryFs) -> bool {
        let report = self.calendar.builder(disk).repair().unwrap();
        assert!(report.is_lossless(), "{report}");
        !report.problems.is_empty()
    }
}
