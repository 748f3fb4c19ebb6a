//! The calls that a simulation makes, each with its effect on the model.

use std::time::Duration;

use skipstone::fs::MemoryFs;
use skipstone::{Db, Durability, Error, KeyspaceOptions, Result, Routing};

use super::calendar::Calendar;
use super::mishaps::HOUR;
use super::{COPY, Event, Simulation, State};

const KEYSPACES: [&str; 2] = ["a", "b"];

enum Write {
    Insert(String, String),
    InsertWithTtl(String, String, Duration),
    Remove(String),
    RemoveRange(String, String),
}

impl Simulation {
    /// The calls that create files, and that leave the store open with both its keyspaces.
    pub(super) const FILE_MAKERS: [fn(&mut Self); 8] = [
        |this| this.keep(Db::flush),
        |this| this.keep(|db| db.keyspace("a")?.compact()),
        |this| this.ingest(false),
        |this| this.ingest(true),
        Self::change_options,
        Self::reshard,
        Self::checkpoint,
        Self::move_slots,
    ];
    const OTHER_CALLS: [fn(&mut Self); 5] = [
        |this| this.keep(Db::sync),
        Self::insert_if_absent,
        Self::transact,
        |this| {
            let name = this.keyspace();
            this.drop_keyspace(name);
        },
        Self::reopen,
    ];
    /// A plan with one failing call leaves these out, since it is run once for each call to the disk.
    const LONG_CALLS: [fn(&mut Self); 5] = [
        Self::lose_a_conflict,
        Self::write_into_a_map,
        Self::merge_in_slices,
        Self::back_up_and_restore,
        Self::repair,
    ];
    const MISHAPS: [fn(&mut Self); 6] = [
        Self::swap_directories,
        Self::step_clock_forward,
        Self::step_clock_forward,
        Self::step_clock_back,
        Self::start_in_1970,
        Self::run_out_of_descriptors,
    ];

    pub(super) fn work(&mut self, rounds: usize) {
        let mishaps = if self.saboteur.plan.has_mishaps { &Self::MISHAPS[..] } else { &[] };
        let long =
            if self.saboteur.plan.failing_call.is_none() { &Self::LONG_CALLS[..] } else { &[] };
        let mut kinds = [&Self::FILE_MAKERS[..], &Self::OTHER_CALLS, long, mishaps].concat();
        for _ in 0..rounds {
            self.workload_rng.shuffle(&mut kinds);
            for kind in &kinds {
                let is_last = self.saboteur.plan.failing_call.is_some() && self.has_sabotaged();
                for _ in 0..self.workload_rng.usize(1..6) {
                    self.create_keyspaces();
                    self.commit();
                }
                if is_last {
                    return;
                }
                kind(self);
            }
        }
    }

    pub(super) fn latest(&self) -> State {
        self.history.latest().clone()
    }

    fn keyspace(&mut self) -> &'static str {
        KEYSPACES[self.workload_rng.usize(..KEYSPACES.len())]
    }

    fn key(&mut self) -> String {
        format!("{:02}", self.workload_rng.u8(..40))
    }

    /// No two values are the same, and a few are larger than the memtable.
    fn pair(&mut self) -> (String, String) {
        let rng = &mut self.workload_rng;
        let len = if rng.u8(..40) == 0 { 2500 } else { rng.usize(..200) };
        let value = format!("{:x<len$}", rng.u32(..));
        (self.key(), value)
    }

    fn create_keyspaces(&mut self) {
        while let Some(name) =
            KEYSPACES.into_iter().find(|&name| !self.history.latest().partitions.contains_key(name))
        {
            let (mut next, partitions) = (self.latest(), self.workload_rng.usize(1..4));
            next.partitions.insert(name.into(), partitions);
            let options = KeyspaceOptions::default().partitions(partitions);
            self.step(next, false, |db| db.keyspace_with(name, options).map(drop));
        }
    }

    /// A call that changes nothing, and makes all earlier ones durable.
    pub(super) fn keep(&mut self, call: fn(&Db) -> Result<()>) {
        self.step(self.latest(), true, call);
    }

    pub(super) fn commit(&mut self) {
        let is_synced = self.workload_rng.u8(..3) == 0;
        self.commit_as(is_synced);
    }

    pub(super) fn commit_as(&mut self, is_synced: bool) {
        let (mut next, mut writes) = (self.latest(), Vec::new());
        for _ in 0..self.workload_rng.usize(1..7) {
            let (name, (key, value), end) = (self.keyspace(), self.pair(), self.key());
            let write = match self.workload_rng.u8(..16) {
                0 if key < end => {
                    next.take(name, |other| (&*key..&*end).contains(&other));
                    Write::RemoveRange(key, end)
                }
                0..4 => {
                    next.take(name, |other| other == key);
                    Write::Remove(key)
                }
                4..11 if may_expire(&key) => {
                    let ttl = self.workload_rng.u32(1..4) * HOUR;
                    self.calendar.add_lease(name, &key, &value, ttl);
                    next.insert(name, &key, &value);
                    Write::InsertWithTtl(key, value, ttl)
                }
                _ => {
                    next.insert(name, &key, &value);
                    Write::Insert(key, value)
                }
            };
            writes.push((name, write));
        }
        self.step(next, is_synced, |db| {
            let mut batch = db.batch();
            for (name, write) in writes {
                let keyspace = db.existing_keyspace(name)?;
                match write {
                    Write::InsertWithTtl(key, value, ttl) => {
                        batch.insert_with_ttl(&keyspace, key, value, ttl);
                    }
                    Write::Insert(key, value) => batch.insert(&keyspace, key, value),
                    Write::Remove(key) => batch.remove(&keyspace, key),
                    Write::RemoveRange(low, high) => batch.remove_range(&keyspace, low..high),
                }
            }
            batch.set_durability(if is_synced { Durability::Synced } else { Durability::Buffered });
            batch.commit()
        });
    }

    /// Moves a range of keys to the other keyspace, in a transaction that finds them by a scan.
    fn transact(&mut self) {
        let (mut next, low, [from, to]) = (self.latest(), self.key(), KEYSPACES);
        // The model does not know whether a value that has lapsed is there.
        let is_moved = |key: &str| *low <= *key && !may_expire(key);
        let moved = next.take(from, is_moved);
        moved.iter().for_each(|(key, value)| next.insert(to, key, value));
        let is_done = self.step(next, !moved.is_empty(), |db| {
            let (from, to) = (db.existing_keyspace(from)?, db.existing_keyspace(to)?);
            db.transact(|tx| {
                for entry in tx.range(&from, &low..) {
                    let (key, value) = entry?;
                    if is_moved(&crate::support::text(&key)) {
                        tx.remove(&from, &key);
                        tx.insert(&to, key, value);
                    }
                }
                Ok(())
            })
        });
        self.tally.add(Event::Transaction, (is_done && !moved.is_empty()).into());
    }

    /// A transaction loses to a write of what it has read, and must leave no trace.
    fn lose_a_conflict(&mut self) {
        let (mut next, name, (key, value)) = (self.latest(), self.keyspace(), self.pair());
        next.insert(name, &key, &value);
        let mut has_conflicted = false;
        self.step(next, true, |db| {
            let (mut tx, keyspace) = (db.transaction(), db.existing_keyspace(name)?);
            tx.get(&keyspace, &key)?;
            tx.insert(&keyspace, "never committed", "");
            keyspace.insert(key, value)?;
            has_conflicted = matches!(tx.commit().unwrap_err(), Error::Conflict(_));
            Ok(())
        });
        self.tally.add(Event::Conflict, has_conflicted.into());
    }

    /// Even "it was there" must rest on durable writes.
    fn insert_if_absent(&mut self) {
        let (mut next, name, (mut key, value)) = (self.latest(), self.keyspace(), self.pair());
        // The model does not know whether a value that has lapsed is there.
        while may_expire(&key) {
            key = self.key();
        }
        let is_new =
            *next.entries.entry((name.into(), key.clone())).or_insert(value.clone()) == value;
        self.step(next, true, |db| {
            db.keyspace(name)?.insert_if_absent(key, value).map(|answer| assert_eq!(answer, is_new))
        });
    }

    /// The larger loads spill.
    fn ingest(&mut self, replaces: bool) {
        let (mut next, name) = (self.latest(), self.keyspace());
        let pairs: Vec<_> = (0..self.workload_rng.usize(..50)).map(|_| self.pair()).collect();
        next.take(name, |_| replaces);
        pairs.iter().for_each(|(key, value)| next.insert(name, key, value));
        self.step(next, true, |db| {
            let mut load = db.keyspace(name)?.ingestion()?;
            pairs.iter().try_for_each(|(key, value)| load.push(key, value))?;
            if replaces { load.commit_replacing() } else { load.commit() }
        });
    }

    fn change_options(&mut self) {
        let (mut next, name, metadata) = (self.latest(), self.keyspace(), self.key());
        next.metadata.insert(name.into(), metadata.clone());
        let options = KeyspaceOptions::default().metadata(metadata);
        self.step(next, false, |db| db.keyspace_with(name, options).map(drop));
    }

    fn reshard(&mut self) {
        let (mut next, name) = (self.latest(), self.keyspace());
        let partitions = (next.partitions[name] + self.workload_rng.usize(..3)) % 4 + 1;
        next.partitions.insert(name.into(), partitions);
        self.step(next, false, |db| db.keyspace(name)?.reshard(partitions).map(drop));
    }

    pub(super) fn drop_keyspace(&mut self, name: &str) {
        let mut next = self.latest();
        next.take(name, |_| true);
        next.partitions.remove(name);
        next.metadata.remove(name);
        self.step(next, true, |db| db.drop_keyspace(name).map(drop));
    }

    pub(super) fn reopen(&mut self) {
        let (_, crash) = self.close();
        self.restart(crash);
    }

    pub(super) fn reopen_with_room(&mut self, has_room: bool) {
        self.has_room = has_room;
        self.reopen();
    }

    fn checkpoint(&mut self) {
        self.expect_copy(Self::read_store_in_copy, self.latest());
        self.step(self.latest(), false, |db| db.checkpoint(COPY));
        self.copy = None;
    }

    /// Exports some slots, drops them, and imports them again.
    fn move_slots(&mut self) {
        let (name, first) = (self.keyspace(), self.workload_rng.u16(..8192));
        let (slots, routing) = (first..=first + 8000, Routing::default());
        let (with, mut without, mut exported) = (self.latest(), self.latest(), State::default());
        let is_moved = |key: &str| slots.contains(&routing.slot_of(key.as_bytes()).unwrap());
        for (key, value) in without.take(name, is_moved) {
            exported.insert("imported", &key, &value);
        }
        exported.partitions.insert("imported".into(), 1);
        let read = |disk: &MemoryFs, calendar: &Calendar| {
            let db = calendar.builder_at(disk, "/importer").open()?;
            db.keyspace("imported")?.import_slots(COPY)?;
            State::at(&db, calendar)
        };

        self.expect_copy(read, exported);
        let export = |db: &Db| db.keyspace(name)?.export_slots(slots, COPY).map(drop);
        let is_exported = self.step(with.clone(), false, export);
        self.copy = None;
        if is_exported
            && self.step(without, true, |db| db.keyspace(name)?.drop_slots(COPY).map(drop))
        {
            self.step(with, true, |db| db.keyspace(name)?.import_slots(COPY).map(drop));
        }
    }
}

/// These keys get values with and without a time to live, so that each kind lies beneath the other.
fn may_expire(key: &str) -> bool {
    key.ends_with(['0', '1', '2', '3'])
}
