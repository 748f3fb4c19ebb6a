//! Reading a store while a writer in another process goes on changing its files.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::Duration;

use parking_lot::Mutex;

use super::unlisted;
use crate::catalog::{Catalog, OpenTables};
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::Directory;
use crate::ids::StoreId;
use crate::manifest::{Manifest, StoredManifest};
use crate::store::Store;
use crate::write::replay::{FollowedLog, ReplayedLog, read_logs, replay};

/// How often a reader starts again because the writer has overtaken it.
const MAX_TRIES: usize = 1000;
/// How long it waits before each new start, so that the writer can finish what it is doing.
const PAUSE: Duration = Duration::from_millis(1);

/// Keeps a read-only store up with its writer.
#[derive(Default)]
pub(super) struct Follower(Mutex<Loaded>);

/// What the follower last showed to readers.
#[derive(Default)]
struct Loaded {
    seen: Option<Seen>,
    /// Oldest first. It is empty after a failure, which makes the next try replay them all.
    logs: Vec<FollowedLog>,
}

/// Which store a manifest is of, and how far that had come.
#[derive(PartialEq)]
struct Seen {
    store_id: Option<StoreId>,
    is_at_home: bool,
    edit_number: u64,
    flushed_seq: u64,
    /// Each file's ID by its number. Format 1 has no store ID or edit number, so these stand in.
    files: BTreeMap<u64, u64>,
}

impl Follower {
    pub fn stamp(&self) -> (Option<StoreId>, u64) {
        self.0.lock().seen.as_ref().map_or((None, 0), |seen| (seen.store_id, seen.edit_number))
    }

    /// Shows readers the store as it is on the disk now. It opens only the tables that are new, and
    /// replays only the writes that are.
    pub fn catch_up(&self, store: &Store) -> Result<()> {
        let (Loaded { seen, logs }, directory) = (&mut *self.0.lock(), &*store.directory);
        let mut tables = store.with_catalog(|known| OpenTables::new(&store.table_files, known))?;
        let identity = directory.identity()?;
        beside_writer(directory, |StoredManifest { manifest, .. }| {
            let now = Seen::new(manifest, identity);
            if seen.as_ref().is_some_and(|before| !now.follows(before))
                || renames_a_keyspace(manifest, store)
            {
                let path = directory.path.display();
                return Err(Error::Conflict(format!(
                    "{path} now holds another store, or an older copy of this one; open it again to read that"
                )));
            }
            // The tables come first, since what is opened of those is kept for the next try.
            let catalog = match now.store_id.is_some() && seen.as_ref() == Some(&now) {
                true => store.with_catalog(Catalog::clone)?,
                false => open_beside_writer(directory, manifest, &mut tables)?,
            };
            let followed = follow_logs(store, manifest, std::mem::take(logs))?;
            store.clock.remember(manifest.closed_at_ms);
            let memtables: Vec<_> = followed.iter().map(|log| &log.memtables).collect();
            store.install_loaded(catalog, &memtables)?;
            (*seen, *logs) = (Some(now), followed);
            Ok(())
        })
    }
}

/// As [`Catalog::open`], but fails if a table is missing only because the writer has replaced it.
fn open_beside_writer(
    directory: &Directory,
    manifest: &Manifest,
    tables: &mut OpenTables,
) -> Result<Catalog> {
    let catalog = Catalog::open(manifest, tables)?;
    if catalog.unreadable_tables().next().is_some() {
        let latest = StoredManifest::read(directory)?.manifest;
        let listed: HashSet<u64> = latest.files().map(|file| file.id).collect();
        let replaced = catalog.unreadable_tables().find(|it| !listed.contains(&it.file.id.id));
        if let Some(error) = replaced.and_then(|stored| stored.file.damage()) {
            return Err(error.clone());
        }
    }
    Ok(catalog)
}

/// The logs of `manifest`, replayed on from the `known` ones if that can be done.
fn follow_logs(
    store: &Store,
    manifest: &Manifest,
    mut known: Vec<FollowedLog>,
) -> Result<Vec<FollowedLog>> {
    let directory = &*store.directory;
    // The writer's memtables may be larger than ours. A log that outgrows its room is replayed anew.
    let capacity = |used_bytes: usize| store.budget.memtable_bytes.max(2 * used_bytes);
    known.retain(|log| manifest.logs.contains(&log.id));
    let is_first_part = known.iter().zip(&manifest.logs).all(|(log, listed)| log.id == *listed);
    // If a log has ever been cut back, readers are ahead of it, and would see a batch as it arrives.
    if let Some(last) = known.last_mut()
        && is_first_part
        && last.memtables.last_seq >= store.sequences.visible()
        && last.read_on(directory, manifest).is_some()
        && let Ok(contents) = read_logs(directory, &manifest.logs[known.len()..])
        && let Ok(new) = replay(directory, manifest, &known, contents, capacity)
    {
        known.extend(new.into_iter().map(FollowedLog::from));
        return Ok(known);
    }
    // A writer that lost its last writes has given their sequence numbers to others.
    store.keyspaces().iter().for_each(|keyspace| keyspace.forget_dead_stretches());
    Ok(replay_logs(directory, manifest, capacity)?.into_iter().map(FollowedLog::from).collect())
}

impl Seen {
    fn new(manifest: &Manifest, directory_identity: u64) -> Self {
        Self {
            store_id: manifest.store_id(),
            is_at_home: manifest.is_at_home(directory_identity),
            edit_number: manifest.edit_number,
            flushed_seq: manifest.counters.flushed_seq,
            files: manifest.files().map(|file| (file.number, file.id)).collect(),
        }
    }

    /// Whether this is the store `before`, at the same point or a later one.
    fn follows(&self, before: &Self) -> bool {
        // The first writer gives a copy, or a store of format 1, an ID of its own where it lies.
        let was_given_an_id = !before.is_at_home
            && self.is_at_home
            && before.store_id.zip(self.store_id).is_none_or(|(old, new)| old.is_related_to(new));
        let is_same_file = |(number, id)| self.files.get(number).is_none_or(|now| now == id);
        (self.store_id == before.store_id || was_given_an_id)
            && (before.store_id.is_some() || before.files.iter().all(is_same_file))
            && self.edit_number >= before.edit_number
            && self.flushed_seq >= before.flushed_seq
    }
}

/// A keyspace's ID is never reused, so in one store it always has the same name.
fn renames_a_keyspace(manifest: &Manifest, store: &Store) -> bool {
    let has_other_name =
        |id, name: &str| manifest.keyspaces.get(&id).is_some_and(|now| now.settings.name != name);
    store.keyspaces().iter().any(|keyspace| has_other_name(keyspace.id, &keyspace.name))
}

/// Replays the logs of `manifest`, and checks that no file shows it to be an old copy.
pub(crate) fn replay_logs(
    directory: &Directory,
    manifest: &Manifest,
    capacity: impl Fn(usize) -> usize,
) -> Result<Vec<ReplayedLog>> {
    let contents = read_logs(directory, &manifest.logs)?;
    // Files from a later manifest are to be expected, if the writer has made one since.
    if let Err(error) = unlisted::find(directory, manifest)
        && (!matches!(error, Error::Damaged { .. })
            || position(&StoredManifest::read(directory)?.manifest) == position(manifest))
    {
        return Err(error);
    }
    replay(directory, manifest, &[], contents, capacity)
}

/// What changes with each edit. Format 1 has no edit numbers, so the files stand in for them.
fn position(manifest: &Manifest) -> (u64, Vec<u64>) {
    (manifest.edit_number, manifest.files().map(|file| file.number).collect())
}

/// Runs `read` on the manifest, and again if the writer may have got in its way.
///
/// A file may have been deleted since the manifest was read, or been read while it was being written.
/// So damage counts only if it is met twice in the same place, with no edit in between.
pub(crate) fn beside_writer<R>(
    directory: &Directory,
    mut read: impl FnMut(&StoredManifest) -> Result<R>,
) -> Result<R> {
    let mut last_failure = None;
    for _ in 0..MAX_TRIES {
        let stored = directory.fs().refresh().and_then(|()| StoredManifest::read(directory));
        let read_at = stored.as_ref().ok().map(|stored| position(&stored.manifest));
        let result = stored.and_then(|stored| read(&stored));
        let Err(Error::Damaged { path, offset, .. }) = &result else { return result };
        let failure = Some((read_at, path.clone(), *offset));
        if failure == last_failure {
            return result;
        }
        last_failure = failure;
        std::thread::sleep(PAUSE);
    }
    let cause = format!("its writer changed it during each of {MAX_TRIES} tries");
    Err(io::Error::new(io::ErrorKind::ResourceBusy, cause)).doing("read", &directory.path)
}
