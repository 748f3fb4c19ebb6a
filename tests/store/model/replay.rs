//! Applies a list of operations to a new store and to the model, and compares them as it goes.

use std::ops::RangeBounds;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Builder, Clock, Db, Iter, Keyspace, KeyspaceOptions, ManualClock, Outcome};
use skipstone::{Error, Routing, Snapshot, Transaction};

use super::diff::{Checked, same, same_answers, same_scan, same_walk};
use super::ops::{At, Background, Expect, IngestEnd, Key, Op, Open, Order, Read, Setup};
use super::ops::{Bounds, Space, TransactionStep, Value, Write};
use super::reference::{Model, Pairs};
use crate::support::{builder, count_table_calls};

const MOST_SNAPSHOTS: usize = 4;

/// Adds a write to a batch or a transaction.
macro_rules! add_write {
    ($to:ident, $keyspace:expr, $write:expr) => {
        match $write {
            Write::Insert(key, value) => $to.insert($keyspace, key, value.bytes()),
            Write::InsertWithTtlMs(key, value, ms) => {
                $to.insert_with_ttl($keyspace, key, value.bytes(), Duration::from_millis(*ms))
            }
            Write::Remove(key) => $to.remove($keyspace, key),
            Write::RemovePrefix(prefix) => $to.remove_prefix($keyspace, prefix),
            Write::RemoveRange(bounds) => $to.remove_range($keyspace, bounds.clone()),
            Write::Clear => $to.remove_range($keyspace, ..),
        }
    };
}

pub struct Failure {
    /// How many operations passed. If all did, the failure is in the checks that end every case.
    pub passed: usize,
    pub message: String,
}

/// Runs one case. At its end everything is read once more, before and after reopening.
pub fn run(setup: &Setup, ops: &[Op]) -> Result<(), Failure> {
    let mut passed = 0;
    let result = catch_unwind(AssertUnwindSafe(|| {
        let mut replay = Replay::new(setup)?;
        for op in ops {
            replay.apply(op)?;
            if !matches!(op, Op::Read(..)) {
                replay.keep_in_step()?;
            }
            passed += 1;
        }
        replay.check_snapshots()?;
        replay.check_contents("the store", &replay.db)?;
        replay.reopen(setup.open)
    }));
    let message = match result {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            format!("panic: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default())
        }
    };
    Err(Failure { passed, message })
}

/// What a read is made on.
enum Source<'a> {
    Keyspace,
    Snapshot(&'a Snapshot),
    Transaction(&'a Transaction),
}

struct Replay {
    disk: MemoryFs,
    clock: ManualClock,
    background: Background,
    db: Db,
    keyspaces: [Keyspace; 2],
    /// A read-only store that has been open since the first `CheckReadOnly`.
    follower: Option<Db>,
    model: Model,
    snapshots: Vec<(Snapshot, Model)>,
    scans: Vec<(Iter, Order, Pairs)>,
    folders_used: usize,
    tables_created: Box<dyn Fn() -> u64>,
    tables_created_when_idle: u64,
}

fn small_store(disk: &MemoryFs, clock: &ManualClock, open: Open) -> Builder {
    builder(disk)
        .clock(clock.clone())
        .read_mode(open.read_mode)
        .max_open_files(4)
        .memory_budget(open.budget_kib << 10)
        .memtable_bytes(4 << 10)
}

fn bytes(value: Option<skipstone::Value>) -> Option<Vec<u8>> {
    value.map(Vec::from)
}

impl Replay {
    fn new(setup: &Setup) -> Checked<Self> {
        let (disk, clock) = (MemoryFs::default(), ManualClock::default());
        let db = small_store(&disk, &clock, setup.open).open()?;
        let options =
            KeyspaceOptions::default().filter(setup.policy).routing(setup.routing.clone());
        let options = options.range_filter(setup.range_filter);
        let [main, side] = Space::BOTH.map(|space| db.keyspace_with(space.name(), options.clone()));
        let mut replay = Self {
            tables_created: Box::new(count_table_calls(&disk, Call::Create)),
            tables_created_when_idle: 0,
            disk,
            clock,
            background: setup.background,
            db,
            keyspaces: [main?, side?],
            follower: None,
            model: Model::default(),
            snapshots: Vec::new(),
            scans: Vec::new(),
            folders_used: 0,
        };
        replay.get_in_step()?;
        Ok(replay)
    }

    /// Waits for flushes, and runs compactions if there are new tables. Compaction is paused at all
    /// other times, so nothing overlaps, and the same operations always build the same tables.
    fn keep_in_step(&mut self) -> Checked {
        if self.background == Background::InStep {
            self.db.wait_until_idle()?;
            if (self.tables_created)() != self.tables_created_when_idle {
                self.wait_until_idle()?;
            }
        }
        Ok(())
    }

    /// Runs all the background work that is due.
    fn wait_until_idle(&mut self) -> Checked {
        self.db.resume_compaction();
        self.db.wait_until_idle()?;
        if self.background == Background::InStep {
            self.db.pause_compaction();
            self.tables_created_when_idle = (self.tables_created)();
        }
        Ok(())
    }

    /// A store opens with compaction running.
    fn get_in_step(&mut self) -> Checked {
        if self.background == Background::InStep { self.wait_until_idle() } else { Ok(()) }
    }

    fn keyspace(&self, space: Space) -> &Keyspace {
        &self.keyspaces[space as usize]
    }

    fn apply(&mut self, op: &Op) -> Checked {
        match *op {
            Op::Write(space, ref write) => self.write(space, write)?,
            Op::Batch(ref writes) => self.write_batch(writes)?,
            Op::InsertIfAbsent(space, ref pairs) => self.insert_if_absent(space, pairs)?,
            Op::CompareAndSwap(space, ref key, expect, new) => {
                self.compare_and_swap(space, key, expect, new)?
            }
            Op::InsertIfAbsentWithTtlMs(space, ref key, value, ms) => {
                self.insert_if_absent_with_ttl(space, key, value, ms)?
            }
            Op::ExpireMs(space, ref key, ms) => self.expire(space, key, ms)?,
            Op::Pop(space, ref bounds, order, count) => self.pop(space, bounds, order, count)?,
            Op::Ingest(space, ref pairs, ref write, end) => {
                self.ingest(space, pairs, write, end)?
            }

            Op::Update(space, ref key, new) => self.update(space, key, new)?,
            Op::Transaction(ref steps) => self.transact(steps)?,

            Op::Read(space, at, ref read) => self.read(space, at, read)?,
            Op::TakeSnapshot => {
                if self.snapshots.len() < MOST_SNAPSHOTS {
                    self.snapshots.push((self.db.snapshot(), self.model.clone()));
                }
            }
            Op::DropSnapshot(number) => {
                if let Some(index) = number.checked_rem(self.snapshots.len()) {
                    self.snapshots.remove(index);
                }
            }
            Op::StartScan(space, order) => {
                let expected = self.model.scan(space, |_| true);
                self.scans.push((self.keyspace(space).iter(), order, expected));
            }
            Op::FinishScans => self.finish_scans()?,
            Op::AdvanceClockMs(ms) => {
                self.clock.advance(Duration::from_millis(ms));
                self.model.now_ms = self.clock.now_ms();
            }

            Op::Flush(space) => self.keyspace(space).flush()?,
            Op::Compact(space) => self.keyspace(space).compact()?,
            Op::WaitUntilIdle => self.wait_until_idle()?,
            Op::Reopen(open) => self.reopen(open)?,
            Op::CheckCheckpoint => self.check_checkpoint()?,
            Op::CheckReadOnly => self.check_read_only()?,
            Op::ReshardAndSplit(space, ref routing) => self.reshard_and_split(space, routing)?,
            Op::SetOptions(space, policy, rule, bits, compression) => {
                let options = KeyspaceOptions::default().filter(policy).prefix_filter(rule);
                self.db.keyspace_with(
                    space.name(),
                    options.range_filter(bits).compression(compression),
                )?;
            }
            Op::MoveSlots(from, first, more) => self.move_slots(from, first, more)?,
        }
        Ok(())
    }

    fn write(&mut self, space: Space, write: &Write) -> Checked {
        self.model.write(space, write);
        let keyspace = self.keyspace(space);
        Ok(match write {
            Write::Insert(key, value) => keyspace.insert(key, value.bytes()),
            Write::InsertWithTtlMs(key, value, ms) => {
                keyspace.insert_with_ttl(key, value.bytes(), Duration::from_millis(*ms))
            }
            Write::Remove(key) => keyspace.remove(key),
            Write::RemovePrefix(prefix) => keyspace.remove_prefix(prefix),
            Write::RemoveRange(bounds) => keyspace.remove_range(bounds.clone()),
            Write::Clear => keyspace.clear(),
        }?)
    }

    fn write_batch(&mut self, writes: &[(Space, Write)]) -> Checked {
        let mut batch = self.db.batch();
        for (space, write) in writes {
            self.model.write(*space, write);
            let keyspace = self.keyspace(*space);
            add_write!(batch, keyspace, write);
        }
        Ok(batch.commit()?)
    }

    fn update(&mut self, space: Space, key: &Key, new: Option<Value>) -> Checked {
        let (mut seen, held) = (None, self.model.get(space, key));
        self.keyspace(space).update(key, |old| {
            seen = old.map(Vec::from);
            new.map(Value::bytes)
        })?;
        self.model.compare_and_swap(space, key, held.as_deref(), new);
        same_answers("update", [key], &[seen], &[held])
    }

    /// A commit may succeed only if the transaction would have read the same at that moment, and may
    /// fail only if a keyspace that it read was written to.
    fn transact(&mut self, steps: &[(Space, TransactionStep)]) -> Checked {
        let (mut tx, mut seen, mut reads) = (self.db.transaction(), self.model.clone(), Vec::new());
        let (mut was_read, mut was_written) = ([false; 2], [false; 2]);
        for (space, step) in steps {
            match step {
                TransactionStep::Read(read) => {
                    self.check_read(Source::Transaction(&tx), &seen, *space, read)?;
                    reads.push(seen.read_by(*space, read));
                    was_read[*space as usize] = true;
                }
                TransactionStep::Write(write) => {
                    seen.write(*space, write);
                    add_write!(tx, self.keyspace(*space), write);
                }
                TransactionStep::Meanwhile(op) => {
                    self.apply(op)?;
                    if let Op::Write(space, _) = **op {
                        was_written[space as usize] = true;
                    }
                }
            }
        }
        let is_read_only = tx.size_bytes() == 0;
        match tx.commit() {
            Err(Error::Conflict(_))
                if !is_read_only && (0..2).any(|at| was_read[at] && was_written[at]) =>
            {
                return Ok(());
            }
            committed => committed?,
        }
        let mut reads = reads.into_iter();
        for (space, step) in steps.iter().filter(|_| !is_read_only) {
            match step {
                TransactionStep::Read(read) => same(
                    "a read that was committed",
                    reads.next(),
                    Some(self.model.read_by(*space, read)),
                )?,
                TransactionStep::Write(write) => self.model.write(*space, write),
                TransactionStep::Meanwhile(_) => {}
            }
        }
        Ok(())
    }

    fn insert_if_absent(&mut self, space: Space, pairs: &[(Key, Value)]) -> Checked {
        let offered = pairs.iter().map(|(key, value)| (key, value.bytes()));
        let found = self.keyspace(space).multi_insert_if_absent(offered)?;
        let found: Vec<_> = found.into_iter().map(bytes).collect();
        let mut expected = Vec::new();
        for (key, value) in pairs {
            let held = self.model.get(space, key);
            if held.is_none() {
                self.model.insert(space, key, *value, None);
            }
            expected.push(held);
        }
        same_answers("multi_insert_if_absent", pairs.iter().map(|(key, _)| key), &found, &expected)
    }

    fn compare_and_swap(
        &mut self,
        space: Space,
        key: &Key,
        expect: Expect,
        new: Option<Value>,
    ) -> Checked {
        let expected = match expect {
            Expect::Current => self.model.get(space, key),
            Expect::Absent => None,
            Expect::Value(value) => Some(value.bytes()),
        };
        let (expected, new_bytes) = (expected.as_deref(), new.map(Value::bytes));
        let store = self.keyspace(space).compare_and_swap(key, expected, new_bytes.as_deref())?;
        let model = self.model.compare_and_swap(space, key, expected, new);
        same_answers("compare_and_swap", [key], &[store], &[model])
    }

    fn insert_if_absent_with_ttl(
        &mut self,
        space: Space,
        key: &Key,
        value: Value,
        ms: u64,
    ) -> Checked {
        let ttl = Duration::from_millis(ms);
        let store = self.keyspace(space).insert_if_absent_with_ttl(key, value.bytes(), ttl)?;
        let is_absent = self.model.get(space, key).is_none();
        if is_absent {
            self.model.insert(space, key, value, Some(self.model.now_ms + ms));
        }
        same_answers("insert_if_absent_with_ttl", [key], &[store], &[is_absent])
    }

    fn expire(&mut self, space: Space, key: &Key, ms: Option<u64>) -> Checked {
        let store = self.keyspace(space).expire(key, ms.map(Duration::from_millis))?;
        let entry = self.model.entry(space, key);
        if let Some(entry) = entry {
            self.model.insert(space, key, entry.value, ms.map(|ms| self.model.now_ms + ms));
        }
        same_answers("expire", [key], &[store], &[entry.is_some()])
    }

    fn pop(&mut self, space: Space, bounds: &Bounds, order: Order, count: usize) -> Checked {
        let mut waiting = self.model.scan(space, |key| bounds.contains(key)).into_iter();
        for step in 0..count as u32 {
            let mut scan = self.keyspace(space).range(bounds.clone());
            let (found, expected) = match order.is_from_back(step) {
                true => (scan.next_back(), waiting.next_back()),
                false => (scan.next(), waiting.next()),
            };
            let found = found.transpose()?.map(|(key, value)| (Key(key.into()), value.into()));
            same(&format!("pop {}", step + 1), &found, &expected)?;
            let Some((key, _)) = found else { break };
            self.write(space, &Write::Remove(key))?;
        }
        Ok(())
    }

    fn ingest(
        &mut self,
        space: Space,
        pairs: &[(Key, Value)],
        meanwhile: &Write,
        end: IngestEnd,
    ) -> Checked {
        let mut ingestion = self.keyspace(space).ingestion()?;
        for (key, value) in pairs {
            ingestion.push(key, value.bytes())?;
        }
        self.write(space, meanwhile)?;
        match end {
            IngestEnd::Abandon => return Ok(()),
            IngestEnd::Commit => ingestion.commit()?,
            IngestEnd::CommitReplacing => {
                ingestion.commit_replacing()?;
                self.model.write(space, &Write::Clear);
            }
        }
        pairs.iter().for_each(|(key, value)| self.model.insert(space, key, *value, None));
        Ok(())
    }

    fn read(&self, space: Space, at: At, read: &Read) -> Checked {
        let index = match at {
            At::Latest => None,
            At::Snapshot(number) => number.checked_rem(self.snapshots.len()),
        };
        match index.map(|index| &self.snapshots[index]) {
            Some((snapshot, model)) => {
                self.check_read(Source::Snapshot(snapshot), model, space, read)
            }
            None => self.check_read(Source::Keyspace, &self.model, space, read),
        }
    }

    fn check_read(&self, source: Source, model: &Model, space: Space, read: &Read) -> Checked {
        let keyspace = self.keyspace(space);
        // Calls a method that all three sources have.
        macro_rules! store {
            ($method:ident($($argument:expr)?)) => {
                match source {
                    Source::Keyspace => keyspace.$method($($argument)?),
                    Source::Snapshot(snapshot) => snapshot.$method(keyspace, $($argument)?),
                    Source::Transaction(tx) => tx.$method(keyspace, $($argument)?),
                }
            };
        }
        match read {
            Read::Len => {
                let expected = model.scan(space, |_| true).len() as u64;
                same(
                    "len and is_empty",
                    (store!(len())?, store!(is_empty())?),
                    (expected, expected == 0),
                )
            }
            Read::Get(key) => {
                let expected = model.get(space, key);
                let is_present = expected.is_some();
                same_answers("get", [key], &[bytes(store!(get(key))?)], &[expected])?;
                same_answers("contains_key", [key], &[store!(contains_key(key))?], &[is_present])?;
                same("ttl", store!(ttl(key))?, model.ttl(space, key))?;
                // A snapshot has no `explain`, so this one is always about the latest state.
                let is_found = matches!(keyspace.explain(key)?.outcome, Outcome::Value(_));
                same_answers("explain", [key], &[is_found], &[self.model.get(space, key).is_some()])
            }
            Read::MultiGet(keys) => {
                let expected: Vec<_> = keys.iter().map(|key| model.get(space, key)).collect();
                let found: Vec<_> = store!(multi_get(keys))?.into_iter().map(bytes).collect();
                same_answers("multi_get", keys, &found, &expected)?;
                let expected: Vec<_> = expected.iter().map(Option::is_some).collect();
                same_answers("multi_contains", keys, &store!(multi_contains(keys))?, &expected)
            }
            Read::Range(bounds, order) => {
                let expected = model.scan(space, |key| bounds.contains(key));
                same_scan("the range", store!(range(bounds.clone())), *order, &expected)
            }
            Read::Prefix(prefix, order) => {
                let expected = model.scan(space, |key| key.0.starts_with(&prefix.0));
                same_scan("the prefix", store!(prefix(prefix)), *order, &expected)
            }
            Read::Walk(bounds, is_reversed, steps) => {
                let mut expected = model.scan(space, |key| bounds.contains(key));
                let mut scan = store!(range(bounds.clone()));
                if *is_reversed {
                    expected.reverse();
                    scan = scan.rev();
                }
                same_walk(scan, *is_reversed, steps, &expected)
            }
        }
    }

    fn finish_scans(&mut self) -> Checked {
        self.scans.drain(..).try_for_each(|(scan, order, expected)| {
            same_scan("a scan that was started earlier", scan, order, &expected)
        })
    }

    fn reopen(&mut self, open: Open) -> Checked {
        self.finish_scans()?;
        self.snapshots.clear();
        self.db.clone().close()?;
        let problems = builder(&self.disk).verify()?.problems;
        if !problems.is_empty() {
            return Err(format!("verify found {problems:?}").into());
        }
        self.db = small_store(&self.disk, &self.clock, open).open_existing()?;
        let [main, side] = Space::BOTH.map(|space| self.db.existing_keyspace(space.name()));
        self.keyspaces = [main?, side?];
        self.get_in_step()?;
        self.check_contents("the reopened store", &self.db)
    }

    fn reshard_and_split(&self, space: Space, routing: &Routing) -> Checked {
        self.keyspace(space).reshard_to(routing.clone())?;
        if routing.boundaries().is_none() {
            self.keyspace(space).split_partition(0)?;
        }
        Ok(())
    }

    /// Exports, imports and drops some slots. The import must be refused if the other keyspace has
    /// a different number of slots, or already has keys in these.
    fn move_slots(&mut self, from: Space, first: u16, more: u16) -> Checked {
        let (routing, to, folder) =
            (self.keyspace(from).routing(), from.other(), self.new_folder());
        let Some(count) = routing.slot_count().map(|count| count as u16) else { return Ok(()) };
        let first = first % count;
        let slots = first..=(first + more % (count / 8)).min(count - 1);
        let is_moved = |key: &Key| slots.contains(&routing.slot_of(&key.0).unwrap());

        let exported = self.keyspace(from).export_slots(slots.clone(), &folder)?;
        let expected = self.model.scan(from, is_moved).len();
        same("the number of keys exported", exported.keys as usize, expected)?;
        let fits = self.keyspace(to).routing().slot_count() == routing.slot_count()
            && self.model.scan(to, is_moved).is_empty();
        let imported = self.keyspace(to).import_slots(&folder);
        same(&format!("the success of the import ({imported:?})"), imported.is_ok(), fits)?;
        same("the report of drop_slots", self.keyspace(from).drop_slots(&folder)?, exported)?;
        self.model.move_keys(from, is_moved, fits);
        Ok(())
    }

    fn new_folder(&mut self) -> String {
        self.folders_used += 1;
        format!("/folder{}", self.folders_used)
    }

    fn check_checkpoint(&mut self) -> Checked {
        let folder = self.new_folder();
        self.db.checkpoint(&folder)?;
        let copy = Db::builder(&folder).file_system(self.disk.clone()).clock(self.clock.clone());
        self.check_contents("the checkpoint", &copy.open()?)
    }

    fn check_read_only(&mut self) -> Checked {
        let reader = builder(&self.disk).clock(self.clock.clone()).open_read_only()?;
        self.check_contents("the read-only store", &reader)?;
        let follower = self.follower.get_or_insert(reader).clone();
        follower.catch_up()?;
        self.check_contents("the read-only store that caught up", &follower)
    }

    fn check_snapshots(&self) -> Checked {
        for (number, (snapshot, model)) in self.snapshots.iter().enumerate() {
            for space in Space::BOTH {
                let what = format!("{space:?} in snapshot {number}");
                let scan = snapshot.iter(self.keyspace(space));
                same_scan(&what, scan, Order::Forward, &model.scan(space, |_| true))?;
            }
        }
        Ok(())
    }

    fn check_contents(&self, name: &str, db: &Db) -> Checked {
        Space::BOTH.into_iter().try_for_each(|space| {
            let scan = db.existing_keyspace(space.name())?.iter();
            let expected = self.model.scan(space, |_| true);
            same_scan(&format!("{space:?} in {name}"), scan, Order::Forward, &expected)
        })
    }
}
