//! A backup that is refreshed beside the running store, and restored.

use skipstone::Error;
use skipstone::fs::MemoryFs;

use super::{COPY, Event, Simulation, State};

pub(super) const BACKUP: &str = "/data/backup";

/// What the backup's folder may hold.
#[derive(Default)]
pub(super) struct Backup {
    /// The state at the last refresh that returned, and at each try since.
    states: Vec<State>,
    has_been_whole: bool,
    is_being_refreshed: bool,
}

impl Simulation {
    pub(super) fn back_up_and_restore(&mut self) {
        self.back_up();
        self.commit();
        if self.back_up() {
            self.expect_copy(Self::read_store_in_copy, self.latest());
            let target = self.calendar.builder_at(&self.disk, COPY);
            self.step(self.latest(), false, |_| target.restore_from(BACKUP).map(drop));
            self.copy = None;
        }
    }

    fn back_up(&mut self) -> bool {
        if !self.backup.has_been_whole {
            self.remove_files_in(BACKUP);
        }
        self.backup.states.iter_mut().for_each(|state| {
            state.entries.retain(|_, value| !self.calendar.has_lapsed(value));
        });
        self.backup.states.push(self.latest());
        self.backup.is_being_refreshed = true;
        // Without the sync, a power cut could leave the store behind its backup, which is then kept.
        let is_done = self
            .step(self.latest(), true, |db| db.sync().and_then(|()| db.backup(BACKUP)).map(drop));
        if is_done {
            (self.backup.states, self.backup.has_been_whole) = (vec![self.latest()], true);
            let cut = self.disk.after_power_cut(self.rng.u64(..));
            self.check_backup(&cut);
        }
        self.backup.is_being_refreshed = false;
        is_done
    }

    /// A refresh leaves the old backup or the new. Only the first may leave one that is refused.
    pub(super) fn check_backup(&mut self, disk: &MemoryFs) {
        if !self.backup.is_being_refreshed {
            return;
        }
        let opened = self.calendar.builder_at(disk, BACKUP).open_read_only();
        match opened.and_then(|db| State::at(&db, &self.calendar)) {
            Ok(found) => assert!(self.backup.states.contains(&found), "a backup holds {found:?}"),
            Err(Error::NotFound(_) | Error::Damaged { .. }) if !self.backup.has_been_whole => {}
            Err(error) => panic!("a backup cannot be read: {error}"),
        }
        self.tally.add(Event::CrashInBackup, 1);
    }
}
