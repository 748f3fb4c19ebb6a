//! The first writable opening of a store that was copied in, or that is of format 1.
//!
//! It gives the store an ID of its own, and so replaces all the files of the manifest. Wherever that
//! is cut short, the store must open whole the next time, for a reader and for a writer.

use std::collections::HashSet;

use fastrand::Rng;
use skipstone::Result;
use skipstone::fs::MemoryFs;

use super::calendar::Calendar;
use super::saboteur::{Plan, Saboteur};
use super::{State, digest, put_files, recover_and_write};
use crate::support::{Files, PATH, files_in};

pub struct FirstOpening {
    /// It is never opened for writing.
    untouched: MemoryFs,
    pub expected: State,
    calendar: Calendar,
    rng: Rng,
}

impl FirstOpening {
    pub fn of(files: &Files) -> Self {
        let (untouched, calendar) = (MemoryFs::default(), Calendar::default());
        put_files(&untouched, PATH, files);
        let db = calendar.builder(&untouched).open_read_only().unwrap();
        let expected = State::at(&db, &calendar).unwrap();
        Self { untouched, expected, calendar, rng: Rng::with_seed(0) }
    }

    /// Cuts the power before each call, and with more `cuts_in_a_row` during the openings that
    /// follow. Returns the different disks that this left, as they were before they were checked.
    pub fn under_power_cuts(&mut self, cuts_in_a_row: usize) -> Vec<MemoryFs> {
        let (mut disks, mut seen) = (vec![self.untouched.after_kill()], HashSet::new());
        let mut all = Vec::new();
        // Few cuts keep some of the unsynced names and lose others, so it takes many to try those.
        let cuts_per_call = if cuts_in_a_row == 1 { 32 } else { 6 };
        let plan = Plan { cuts_per_call, ..Plan::default() };
        for _ in 0..cuts_in_a_row {
            for disk in std::mem::take(&mut disks) {
                let (saboteur, opened) = self.open(&disk, plan);
                opened.unwrap();
                let cuts = std::mem::take(&mut saboteur.record().cuts);
                disks.extend(cuts.into_iter().filter(|cut| seen.insert(digest(cut))));
            }
            disks.iter().for_each(|disk| self.check(&disk.after_kill()));
            all.extend(disks.iter().map(MemoryFs::after_kill));
        }
        all
    }

    /// Fails each call in turn, and returns how many openings that made fail.
    pub fn under_failing_calls(&mut self) -> usize {
        let mut failures = 0;
        for number in 1.. {
            let disk = self.untouched.after_kill();
            let plan = Plan { failing_call: Some(number), ..Plan::default() };
            let (saboteur, opened) = self.open(&disk, plan);
            if saboteur.record().failed.is_empty() {
                break;
            }
            if let Err(error) = opened {
                assert!(error.to_string().contains("sabotage"), "{error}");
                failures += 1;
            }
            // A failure among the first reads leaves nothing new to check.
            if digest(&disk) != digest(&self.untouched) {
                let cut = disk.after_power_cut(self.rng.u64(..));
                self.check(&cut);
                self.check(&disk);
            }
        }
        failures
    }

    /// Opens and closes the store, with so much memory that it has nothing to flush.
    fn open(&mut self, disk: &MemoryFs, plan: Plan) -> (Saboteur, Result<()>) {
        let saboteur = Saboteur::new(plan, self.rng.fork());
        saboteur.attach(disk);
        let opened = self.calendar.builder(disk).memory_budget(8 << 20).open();
        disk.clear_hook();
        (saboteur, opened.map(drop))
    }

    fn check(&mut self, disk: &MemoryFs) {
        let before = files_in(disk, PATH);
        let reader = self.calendar.builder(disk).memory_budget(8 << 20).open_read_only().unwrap();
        assert!(
            State::at(&reader, &self.calendar).unwrap() == self.expected,
            "a reader misses keys"
        );
        drop(reader);
        assert!(files_in(disk, PATH) == before, "a reader has changed a file");

        let found = match self.rng.u8(..8) {
            0 => recover_and_write(disk, &self.calendar, &mut self.rng),
            _ => {
                let db = self.calendar.builder(disk).memory_budget(8 << 20).open().unwrap();
                State::at(&db, &self.calendar).unwrap()
            }
        };
        assert!(found == self.expected, "the store is not whole");
    }
}
